"""A stable radix sort of one chunk, with 8-bit digits, and the digit counts that plan it."""

from typing import NamedTuple

import numpy as np

from gpucli.gpu.assembly import Settings
from gpucli.gpu.device import Span
from gpucli.gpu.recorder import Recorder, Value, ceil_div
from gpucli.gpu.tuning import Tuning, floor_power_of_two
from gpucli.ops.base import Items, field_setting
from gpucli.ops.keys import largest_key, order_keys, scalar_bits, value_of
from gpucli.ops.tiles import COUNTING, lane_settings, scan_tiles
from gpucli.ops.where import Filter
from gpucli.values.layout import Array, Field

RADIX = 256
_MAX_SQUADS = 16


class Order(NamedTuple):
    field: Field
    descending: bool = False

    @property
    def settings(self) -> Settings:
        return {"KEY": field_setting(self.field), "DESCENDING": self.descending}

    def keys(self, items: Array) -> Array:
        return order_keys(self.field.values(items), self.field, self.descending)


class Bucket(NamedTuple):
    """The keys that share their digits above `place`, and how many keys come before them."""

    place: int
    low: int
    high: int
    before: int = 0

    @staticmethod
    def whole(field: Field) -> "Bucket":
        return Bucket(field.size - 1, 0, largest_key(field))

    def holding(self, rank: int, counts: Array) -> tuple["Bucket", int]:
        """Given this bucket's digit counts: the part that holds the key of this rank, and its size."""
        ends = self.before + np.cumsum(counts[self.place])
        digit, width = int(np.searchsorted(ends, rank, side="right")), 1 << 8 * self.place
        size, low = int(counts[self.place, digit]), self.low + digit * width
        return Bucket(self.place - 1, low, low + width - 1, int(ends[digit]) - size), size


def count_digits(
    gpu: Recorder, label: str, items: Items, order: Order, filter: Filter, bucket: Bucket | None = None
) -> Array:
    """Counts by (place, digit), over the matching items."""
    places, steps = order.field.size, gpu.tuning.histogram_steps
    counts = gpu.zeroed(f"{label}.clear", "digit_counts", 4 * places * RADIX)
    options = {"STRIDE": items.stride, "QUADS": True, "PLACES": places, "STEPS": steps, "BOUNDED": bool(bucket)}
    gpu.dispatch(
        label,
        gpu.kernel("digit_counts", {**order.settings, **filter.settings, **options}),
        ceil_div(items.capacity, 4 * steps * gpu.tuning.workgroup_size),
        items.nbytes,
        **items.values,
        **filter.values,
        low=bucket.low if bucket else 0,
        high=bucket.high if bucket else 0,
        counts=counts,
    )
    return np.frombuffer(gpu.read(counts)[0], "<u4").reshape(places, RADIX).astype(np.int64)


def radix_sort(
    gpu: Recorder, items: Items, order: Order, positions: Span | None, tracked: bool
) -> tuple[Items, Items | None]:
    """Sorts items of 4 or 8 bytes. When `tracked`, `positions` (by default 0, 1, 2...) move with them."""
    counts = count_digits(gpu, "sort.digits", items, order, Filter())
    count = int(counts[0].sum())
    items = Items(items.span, items.stride, count)
    # A digit on which all keys agree moves nothing.
    places = [place for place, digits in enumerate(counts) if digits.max() < count]
    if tracked and not positions and not places:
        places = [0]
    for turn, place in enumerate(places):
        output = gpu.scratch(f"sort.items.{turn % 2}", count * items.stride)
        moved = gpu.scratch(f"sort.positions.{turn % 2}", 4 * count) if tracked else None
        mode = "none" if not tracked else "carried" if positions else "new"
        buffers: dict[str, Value] = {"output": output, "positions": positions or 0, "sorted_positions": moved or 0}
        _sort_digit(gpu, items, order, place, counts[place], mode, buffers)
        items, positions = items._replace(span=output), moved
    return items, Items(positions, 4, count) if positions else None


def _sort_digit(
    gpu: Recorder, items: Items, order: Order, place: int, counts: Array, mode: str, buffers: dict[str, Value]
) -> None:
    shape = _tile_shape(gpu.tuning, items.stride)
    tiles = ceil_div(items.capacity, shape["WORKGROUP"] * shape["ROWS"])
    settings = {**order.settings, **shape, "STRIDE": items.stride}
    values = {**items.values, "place": place, "tiles": tiles}
    if gpu.tuning.subgroups:
        values["statuses"] = gpu.zeroed("sort.clear", "statuses", 4 * (RADIX * tiles + 1))
        values["digit_starts"] = (np.cumsum(counts) - counts).astype("<u4").tobytes()
    else:
        table = Items(gpu.scratch("sort.counts", 4 * RADIX * tiles), 4, RADIX * tiles)
        counting = gpu.kernel("sort_counts", settings)
        gpu.dispatch(f"sort.counts.{place}", counting, tiles, items.nbytes + table.nbytes, **values, counts=table.span)
        values["tile_starts"] = scan_tiles(gpu, "sort.starts", table, COUNTING.result, COUNTING, exclusive=True).output
    options: Settings = {
        "CHAINED": gpu.tuning.subgroups,
        "POSITIONS": mode,
        "PLAIN_SUM": True,
        "REACH": gpu.tuning.sort_reach,
        "LAST_ITEM": _last_item(order, items.stride),
    }
    kernel = gpu.kernel("sort_scatter", {**settings, **lane_settings(gpu.tuning), **options})
    traffic = 2 * items.nbytes + items.capacity * {"none": 0, "new": 4, "carried": 8}[mode]
    gpu.dispatch(f"sort.scatter.{place}", kernel, tiles, traffic, **values, **buffers)


def _tile_shape(tuning: Tuning, stride: int) -> dict[str, int]:
    """The largest tile within the tuning that fits in workgroup memory."""
    squad = tuning.min_lanes if tuning.subgroups else 32
    workgroup = max(32, min(tuning.sort_workgroup_size, _MAX_SQUADS * squad))
    rows = tuning.sort_rows * 4 // stride
    while True:
        counts = workgroup // squad * RADIX
        board = max(counts, workgroup * rows * stride // 4)
        others = 2 * RADIX + 16 + (workgroup // squad if tuning.subgroups else workgroup + counts)
        if 4 * (board + others) <= tuning.workgroup_memory:
            return {"WORKGROUP": workgroup, "ROWS": rows, "MAX_SQUADS": workgroup // squad, "BOARD_WORDS": board}
        workgroup, rows = (workgroup, rows - 1) if rows > 4 else (floor_power_of_two(workgroup - 1), rows)


def _last_item(order: Order, stride: int) -> str:
    """An item that sorts after or with every other, as WGSL."""
    field = order.field
    value = np.nan if field.is_float else value_of(0 if order.descending else largest_key(field), field)
    stored = scalar_bits(value, field).to_bytes(field.size, "big" if field.is_big_endian else "little")
    words = np.frombuffer((bytes(field.offset) + stored).ljust(stride, b"\0"), "<u4")
    return f"Stored({', '.join(f'{word}u' for word in words)})"
