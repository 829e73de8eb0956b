"""Passes that move items: stable compaction, and gathering by position."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.expr.costs import affordable_copies
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import Value
from gpucli.expr.wgsl_load import PACKED_BITS
from gpucli.gpu.assembly import Settings
from gpucli.gpu.recording import Download, Inputs, Recording
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.timeline import GpuPass
from gpucli.passes.items import Items, Rows, affordable, reader_for, whole_words
from gpucli.passes.monoid import COUNTING
from gpucli.passes.tiles import STATUS_BITS, TileKernel, run_tiles
from gpucli.types.elements import Array, DType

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
        """Once the round has run. Call it once: it also adds the bytes written to the pass's profile."""
        count = int.from_bytes(download.data, "little")
        self.record.nbytes += count * self.items.stride
        return count


class Picking(NamedTuple):
    """Which item goes to each slot of a gather: see wgsl/select/gather.wgsl."""

    order: str  # "same", "listed" or "taken".
    inputs: Inputs
    index_size: int  # The bytes that are read to tell, for profiles.


def payload_rows(items: Items, payload: Payload) -> Rows:
    """Decodes items that are this payload in whole words, as `compact` and `gather` write it."""
    return Rows(items.span, items.stride, payload.layout.stored, payload.layout.decode)


def position_rows(positions: Items, first: int, locate: Callable[[Array], Array] = np.asarray) -> Rows:
    """Positions within a chunk, which become 64-bit positions in the file as they are written."""
    return Rows(positions.span, 4, np.dtype("<u4"), lambda inside: locate(np.add(inside, first, dtype=np.int64)))


def suffixed(payload: Payload, suffix: str) -> DType:
    """The records of wgsl/select/records.wgsl: a payload in whole words, and then a number of the type `suffix`."""
    formats, offsets = [payload.layout.stored, np.dtype(suffix)], [0, whole_words(payload.size)]
    return np.dtype({"names": ["value", "suffix"], "formats": formats, "offsets": offsets})


def selection_rows(tuning: Tuning, items: Items, query: Query) -> int:
    """ROWS of wgsl/select/selection.wgsl: a thread holds so many items at once."""
    if all(stride in (PACKED_BITS, 1, 2, 4, 8) for stride in items.strides):
        rows = tuning.select_rows // ceil_div(max(items.strides, default=0) or 1, 4)
    else:
        rows = min(tuning.select_rows, _ROWS_OF_RECORDS)
    return affordable_copies(query, max(1, rows))


def run_selection(
    gpu: Recording,
    shader: str,
    label: str,
    items: Items,
    query: Query,
    record_size: int,
    settings: Settings,
    inputs: Inputs,
) -> Compacted:
    """Runs a kernel that is built on wgsl/select/selection.wgsl. Its output has room for a record of every item."""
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
    """Keeps the payloads of the matching items in order, or without a payload their u32 positions in the chunk.

    Payloads are padded to whole words. The query's values play no part. The result has the input's capacity, and may
    have no items.
    """
    payload, query = query.payload, query._replace(values=())
    if payload and payload.size > _LONG_RECORD:
        kept = compact(gpu, label, items, query._replace(payload=None))
        return kept._replace(items=gather(gpu, f"{label}.gather", items, payload, kept.items))
    size = whole_words(payload.size) if payload else 4
    return run_selection(gpu, "select/compact", label, items, query, size, {"KEEPS": "matches"}, {})


def last_of_each_key(gpu: Recording, label: str, items: Items, keys: Sequence[Value]) -> Compacted:
    """The u32 positions at which runs of the same order keys end. There must be some items."""
    types = enumerate(key.type.wgsl_name for key in keys)
    same = " & ".join(f"same_{T}(key_{T}(value_{at}(item)), key_{T}(value_{at}(next)))" for at, T in types)
    return run_selection(
        gpu, "select/compact", label, items, Query(tuple(keys)), 4, {"KEEPS": "lasts", "SAME": same}, {}
    )


def gather(
    gpu: Recording,
    label: str,
    items: Items,
    payload: Payload,
    positions: Items | None,
    first_position: int | None = None,
) -> Items:
    """Copies the payloads at `positions`, or all, each in whole words.

    Positions are u32 and count within the chunk. They may repeat, and their number may still be on the GPU. Given
    `first_position`, which is the chunk's, each payload is followed by its int64 position in the file.
    """
    counting = positions or items
    picking = Picking("listed", {"positions": positions.span}, 4) if positions else Picking("same", {}, 0)
    size = whole_words(payload.size) + (0 if first_position is None else 8)
    output = Items.of(gpu.buffer(counting.capacity * size), size, counting.capacity, counting.counted)
    return gather_into(gpu, label, items, payload, picking, output, first_position or 0)


def gather_into(
    gpu: Recording, label: str, items: Items, payload: Payload, picking: Picking, output: Items, first_position: int = 0
) -> Items:
    """Fills the output's slots as `picking` says, and returns it. A slot that picks no item keeps what it had.

    The output's stride is the payload in whole words, or 8 more for its position, counted from `first_position`.
    """
    size = output.stride
    threads = size // 4 if size > _LONG_RECORD else 1
    items, query = affordable(gpu, label, items, Query(payload=payload))
    gathered = items._replace(capacity=output.capacity, counted=output.counted)
    settings, inputs = reader_for(gpu, label, gathered, query, quads=False)
    own: Settings = {"WORDS": size // 4, "ORDER": picking.order, "THREADS_PER_RECORD": threads}
    gpu.dispatch(
        label,
        gpu.kernel("select/gather", {**settings, **own}),
        ceil_div(output.capacity * threads, gpu.tuning.workgroup_size),
        output.known_count * (payload.size + size + picking.index_size),
        **inputs,
        **picking.inputs,
        first_position=first_position,
        output=output.span,
    )
    return output
