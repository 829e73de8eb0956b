"""Passes that move items: stable compaction, and gathering by position."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Download, Inputs, Recording
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.timeline import GpuPass
from gpucli.passes.items import Items, Rows, affordable, reader_for, whole_words
from gpucli.passes.monoid import COUNTING
from gpucli.passes.tiles import STATUS_BITS, TileKernel, run_tiles
from gpucli.values.costs import affordable_copies
from gpucli.values.query import Payload, Query
from gpucli.values.types import DType
from gpucli.values.wgsl_load import PACKED_BITS

_LONG_RECORD = 32  # Bytes. One thread should not loop over more.
_ROWS_OF_RECORDS = 4  # Each row repeats the code that loads a record's fields.


class Compacted(NamedTuple):
    """What a selection kept. Its count is still on the GPU, where later passes can use it."""

    items: Items
    record: GpuPass

    def download_count(self, gpu: Recording) -> Download:
        assert self.items.counted
        return gpu.download(self.items.counted)

    def read_count(self, download: Download) -> int:
        count = int.from_bytes(download.data, "little")
        self.record.nbytes += count * self.items.stride
        return count


def payload_rows(items: Items, payload: Payload) -> Rows:
    return Rows(items.span, items.stride, payload.layout.stored, payload.layout.decode)


def position_rows(positions: Items, first: int) -> Rows:
    """Positions within a chunk, which become 64-bit positions in the file as they are written."""
    return Rows(positions.span, 4, np.dtype("<u4"), lambda inside: np.add(inside, first, dtype=np.int64))


def suffixed(payload: Payload, suffix: str) -> DType:
    """The records of wgsl/lib/records.wgsl."""
    formats, offsets = [payload.layout.stored, np.dtype(suffix)], [0, whole_words(payload.size)]
    return np.dtype({"names": ["value", "suffix"], "formats": formats, "offsets": offsets})


def selection_rows(tuning: Tuning, items: Items, query: Query) -> int:
    """A thread holds so many items at once."""
    if all(stride in (PACKED_BITS, 1, 2, 4, 8) for stride in items.strides):
        rows = tuning.select_rows // ceil_div(max(items.strides, default=0) or 1, 4)
    else:
        rows = min(tuning.select_rows, _ROWS_OF_RECORDS)
    return affordable_copies(query, max(1, rows))


def select(
    gpu: Recording,
    shader: str,
    label: str,
    items: Items,
    query: Query,
    record_size: int,
    settings: Settings,
    inputs: Inputs,
) -> Compacted:
    """Runs a kernel that is built on wgsl/lib/selection.wgsl."""
    rows, output = selection_rows(gpu.tuning, items, query), gpu.buffer(items.capacity * record_size)
    reader = reader_for(gpu, label, items, query, quads=False)
    kernel = TileKernel(
        shader,
        {**reader.settings, **settings, "ROWS": rows, "WORDS": record_size // 4},
        {**reader.inputs, **inputs, "output": output},
        items,
        rows * gpu.tuning.workgroup_size,
        COUNTING,
        STATUS_BITS,
    )
    total, record = run_tiles(gpu, label, kernel)
    return Compacted(Items.of(output, record_size, items.capacity, total), record)


def compact(gpu: Recording, label: str, items: Items, query: Query) -> Compacted:
    """Keeps the payloads of the matching items in order, or without a payload their u32 positions."""
    payload, query = query.payload, query._replace(values=())
    if payload and payload.size > _LONG_RECORD:
        kept = compact(gpu, label, items, query._replace(payload=None))
        return kept._replace(items=gather(gpu, f"{label}.gather", items, payload, kept.items))
    return select(gpu, "compact", label, items, query, whole_words(payload.size) if payload else 4, {}, {})


def gather(
    gpu: Recording,
    label: str,
    items: Items,
    payload: Payload,
    positions: Items | None,
    first_position: int | None = None,
) -> Items:
    """Copies the payloads at `positions`, or all. With `first_position`, each is followed by its int64 position."""
    return _gather(
        gpu, label, items, payload, positions or items, positions.span if positions else None, first_position
    )


def gather_at(gpu: Recording, label: str, items: Items, payload: Payload, positions: Sequence[int]) -> Items:
    """The same, at a few positions that the host knows."""
    return _gather(gpu, label, items, payload, Items({}, len(positions)), np.array(positions, "<u4").tobytes(), None)


def _gather(
    gpu: Recording,
    label: str,
    items: Items,
    payload: Payload,
    order: Items,
    positions: Span | bytes | None,
    first_position: int | None,
) -> Items:
    """`order` tells how many there are to copy."""
    size = whole_words(payload.size) + (0 if first_position is None else 8)
    output = gpu.buffer(order.capacity * size)
    threads = size // 4 if size > _LONG_RECORD else 1
    items, query = affordable(gpu, label, items, Query(payload=payload))
    gathered = items._replace(capacity=order.capacity, counted=order.counted)
    settings, inputs = reader_for(gpu, label, gathered, query, quads=False)
    own: Settings = {"WORDS": size // 4, "BY_POSITION": bool(positions), "THREADS_PER_RECORD": threads}
    gpu.dispatch(
        label,
        gpu.kernel("gather", {**settings, **own}),
        ceil_div(order.capacity * threads, gpu.tuning.workgroup_size),
        order.known_count * (payload.size + size + (4 if positions else 0)),
        **inputs,
        positions=positions or 0,
        first_position=first_position or 0,
        output=output,
    )
    return Items.of(output, size, order.capacity, order.counted)
