"""Passes that move items: stable compaction, and gathering by position."""

import numpy as np

from gpucli.gpu.assembly import Settings
from gpucli.gpu.device import Span
from gpucli.gpu.recorder import Recorder, Value, ceil_div
from gpucli.ops.base import Items, Rows, read_count, whole_words
from gpucli.ops.selection import Payload
from gpucli.ops.tiles import COUNTING, TileKernel, run_tiles
from gpucli.ops.where import Filter
from gpucli.values.layout import DType

_LONG_RECORD = 32  # Bytes. One thread should not loop over more.


def payload_settings(payload: Payload | None, stride: int) -> Settings:
    offset, size = (payload.offset, payload.size) if payload else (0, 0)
    return {"PAYLOAD_OFFSET": offset, "PAYLOAD_SIZE": size, "WORDS": stride // 4}


def payload_rows(items: Items, payload: Payload) -> Rows:
    return Rows(items.span, items.stride, payload.layout.stored, payload.layout.decode)


def position_rows(positions: Items, first: int) -> Rows:
    """Positions within a chunk, which become 64-bit positions in the file as they are written."""
    return Rows(positions.span, 4, np.dtype("<u4"), lambda inside: np.add(inside, first, dtype=np.int64))


def suffixed(payload: Payload, suffix: str) -> DType:
    """The records of wgsl/lib/payload.wgsl."""
    formats, offsets = [payload.layout.stored, np.dtype(suffix)], [0, whole_words(payload.size)]
    return np.dtype({"names": ["value", "suffix"], "formats": formats, "offsets": offsets})


def selection_rows(gpu: Recorder, items: Items) -> int:
    return max(1, gpu.tuning.select_rows // (2 if items.stride == 8 else 1))


class Selected:
    """The output of a kernel built on wgsl/lib/selection.wgsl. Its count is still on the GPU."""

    def __init__(
        self,
        gpu: Recorder,
        shader: str,
        name: str,
        items: Items,
        stride: int,
        settings: Settings,
        values: dict[str, Value],
    ) -> None:
        rows = selection_rows(gpu, items)
        output = gpu.scratch(f"{name}.output", items.capacity * stride)
        tile_size = rows * gpu.tuning.workgroup_size
        kernel = TileKernel(
            shader, {**settings, "ROWS": rows}, {**values, "output": output}, items, tile_size, COUNTING, 30
        )
        total, self.label = run_tiles(gpu, name, kernel)
        self.items = Items(output, stride, items.capacity, total)
        self.count_span = total.part(0, 4)
        self._gpu = gpu

    def count_from(self, data: bytes) -> int:
        """Takes what was read from `count_span`."""
        count = read_count(data)
        self._gpu.add_bytes(self.label, count * self.items.stride)
        return count

    def read_count(self) -> int:
        return self.count_from(*self._gpu.read(self.count_span))


def compact(
    gpu: Recorder,
    name: str,
    items: Items,
    filter: Filter,
    payload: Payload | None,
    mask: tuple[Span, int] | None = None,
) -> Selected:
    """Keeps the payload of matching items, or without one their u32 positions.

    `mask` is a buffer of marks, and the number of bits in each.
    """
    if payload and payload.size > _LONG_RECORD:
        kept = compact(gpu, name, items, filter, None, mask)
        kept.items = gather(gpu, f"{name}.gather", items, payload, kept.items)
        return kept
    stride = whole_words(payload.size) if payload else 4
    settings = {**filter.settings, **payload_settings(payload, stride), "MASK_BITS": mask[1] if mask else 0}
    return Selected(gpu, "compact", name, items, stride, settings, {**filter.values, "mask": mask[0] if mask else 0})


def gather(
    gpu: Recorder,
    label: str,
    items: Items,
    payload: Payload,
    positions: Items | None,
    first_position: int | None = None,
) -> Items:
    """Copies the payloads at `positions`, or all. With `first_position`, each is followed by its int64 position."""
    stride = whole_words(payload.size) + (0 if first_position is None else 8)
    order = positions or items
    output = gpu.scratch(label, order.capacity * stride)
    threads = stride // 4 if stride > _LONG_RECORD else 1
    settings = {**payload_settings(payload, stride), "STRIDE": items.stride, "BY_POSITION": bool(positions)}
    gpu.dispatch(
        label,
        gpu.kernel("gather", {**settings, "THREADS_PER_RECORD": threads}),
        ceil_div(order.capacity * threads, gpu.tuning.workgroup_size),
        order.nbytes // order.stride * (payload.size + stride + 4 * bool(positions)),
        **{**order.values, "input": items.span},
        positions=order.span,
        first_position=first_position or 0,
        output=output,
    )
    return Items(output, stride, order.capacity, order.counted)
