"""Finds the runs of items with equal bits."""

import numpy as np

from gpucli.expr.query import Payload, Query
from gpucli.gpu.recording import Inputs, Recording
from gpucli.ground.arithmetic import ceil_div
from gpucli.passes.compaction import Compacted, run_selection, selection_rows
from gpucli.passes.items import Items, whole_words
from gpucli.types.elements import Array, DType
from gpucli.types.layout import Layout


def find_runs(gpu: Recording, label: str, items: Items, payload: Payload) -> Compacted:
    """A record for each run, in order: its payload in whole words, and then its length as a u32.

    Payloads are compared by their bits, apart from padding. So the two zeros differ, and equal NaNs form a run. No
    items give no runs.
    """
    tuning, size = gpu.tuning, whole_words(payload.size) + 4
    query = Query(payload=payload)
    tiles = ceil_div(items.capacity, selection_rows(tuning, items, query) * tuning.workgroup_size) or 1
    seam_count = tiles * tuning.workgroup_size // (tuning.min_lanes if tuning.subgroups else 1)
    seams = gpu.buffer(8 * seam_count)
    significant = significance(payload.layout.stored)
    inputs: Inputs = {"seams": seams, "significant": significant.tobytes()}
    runs = run_selection(gpu, "select/runs", label, items, query, size, {"PADDED": not significant.all()}, inputs)
    gpu.dispatch(
        f"{label}.mend",
        gpu.kernel("select/runs_mend", {"WORDS": size // 4}),
        ceil_div(seam_count, tuning.workgroup_size),
        16 * seam_count,
        seam_count=seam_count,
        run_count=runs.items.counted or 0,
        seams=seams,
        output=runs.items.span,
    )
    return runs


def significance(dtype: DType) -> Array:
    """0xff for each byte of an item that belongs to a field, and 0 for padding."""
    if dtype.subdtype:
        return np.resize(significance(dtype.base), dtype.itemsize)
    if dtype.names is None:
        return np.full(dtype.itemsize, 0xFF, "u1")
    marks = np.zeros(dtype.itemsize, "u1")
    for field in Layout.of(dtype).fields:
        marks[field.offset : field.offset + field.size] |= significance(field.stored)
    return marks
