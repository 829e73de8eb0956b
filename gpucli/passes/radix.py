"""A stable radix sort of one chunk, with 8-bit digits."""

from typing import NamedTuple

import numpy as np

from gpucli.expr.query import Query
from gpucli.expr.tree import INPUT, Load
from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Input, Recording
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import ceil_div, floor_power_of_two
from gpucli.passes.digits import RADIX, digit_settings
from gpucli.passes.items import Items, reader_for
from gpucli.passes.monoid import COUNTING, team_settings
from gpucli.passes.tiles import scan_tiles
from gpucli.types.elements import Array
from gpucli.types.keys import order_keys, value_of
from gpucli.types.layout import Field

_MAX_BANKS = 16  # Each takes RADIX words of workgroup memory: see wgsl/sort/ranking.wgsl.


class Order(NamedTuple):
    """The field of each item to sort by. NaN comes last in both directions, and the two zeros tie."""

    field: Field
    descending: bool = False

    @property
    def query(self) -> Query:
        return Query((Load(INPUT, self.field),))

    def keys(self, items: Array) -> Array:
        """On the host: unsigned keys that rise in this order."""
        return order_keys(self.field.values(items), self.field.element, self.descending)


class Sorting(NamedTuple):
    """Items of 4 or 8 bytes, and what moves with them."""

    items: Items
    order: Order
    is_tracked: bool  # Whether their positions move too.
    positions: Span | None = None  # A u32 for each item, which may be any word. By default 0, 1, 2 and so on.


def radix_sort(gpu: Recording, unsorted: Sorting, counts: Array) -> Sorting:
    """Sorts stably, in a pass for each digit on which the keys differ. If they differ in none, it may return the input.

    `counts` must be what `count_digits` found for these items and this order, which also tells how many there are. The
    result has that exact length as its capacity. Its positions say where each item was, or are the given ones, moved
    along.
    """
    count = int(counts[0].sum())
    sorting = unsorted._replace(items=Items.of(unsorted.items.span, unsorted.items.stride, count))
    # A digit on which all keys agree moves nothing.
    places = [place for place, digits in enumerate(counts) if digits.max() < count]
    if sorting.is_tracked and not sorting.positions and not places:
        places = [0]  # Only a pass can write the positions.
    for place in places:
        sorting = _sort_digit(gpu, sorting, place, counts[place])
    return sorting


def _sort_digit(gpu: Recording, sorting: Sorting, place: int, counts: Array) -> Sorting:
    """One stable pass, by the digit at `place`. `counts` are that digit's."""
    items, order, is_tracked, positions = sorting
    tuning, shape = gpu.tuning, _tile_shape(gpu.tuning, items.stride)
    tiles = ceil_div(items.capacity, tile_size(tuning, items.stride))
    reader = reader_for(gpu, "sort", items, order.query, quads=False)
    settings = {**reader.settings, **digit_settings(order.field.element, order.descending), **shape}
    inputs: dict[str, Input] = {**reader.inputs, "place": place, "tiles": tiles}
    if tuning.subgroups:
        inputs["statuses"] = gpu.zeroed("sort.clear", 4 * (RADIX * tiles + 1))
        inputs["digit_starts"] = (np.cumsum(counts) - counts).astype("<u4").tobytes()
    else:
        table = Items.of(gpu.buffer(4 * RADIX * tiles), 4, RADIX * tiles)
        counting = gpu.kernel("sort/sort_counts", settings)
        gpu.dispatch(f"sort.counts.{place}", counting, tiles, items.nbytes + table.nbytes, **inputs, counts=table.span)
        inputs["tile_starts"] = scan_tiles(gpu, "sort.starts", table, None, COUNTING).output
    origin = ("carried" if positions else "new") if is_tracked else "none"
    own: Settings = {
        **team_settings(tuning, tuning.subgroups),
        "CHAINED": tuning.subgroups,
        "POSITIONS": origin,
        "STRIDE": items.stride,
        "REACH": tuning.sort_reach,
        "LAST_ITEM": _last_item(order, items.stride),
    }
    output, moved = gpu.buffer(items.nbytes), gpu.buffer(4 * items.capacity) if is_tracked else None
    gpu.dispatch(
        f"sort.scatter.{place}",
        gpu.kernel("sort/sort_scatter", {**settings, **own}),
        tiles,
        2 * items.nbytes + items.capacity * {"none": 0, "new": 4, "carried": 8}[origin],
        **inputs,
        output=output,
        positions=positions or 0,
        sorted_positions=moved or 0,
    )
    return Sorting(Items.of(output, items.stride, items.capacity), order, is_tracked, moved)


def tile_size(tuning: Tuning, stride: int) -> int:
    """In items. Unlike other kernels' tiles, it is not always a power of two."""
    shape = _tile_shape(tuning, stride)
    return shape["WORKGROUP"] * shape["ROWS"]


def _tile_shape(tuning: Tuning, stride: int) -> dict[str, int]:
    """The largest tile within the tuning that fits in workgroup memory, as switches of wgsl/sort/sort_scatter.wgsl."""
    bank_width = tuning.min_lanes if tuning.subgroups else 32
    workgroup = max(32, min(tuning.sort_workgroup_size, _MAX_BANKS * bank_width))
    rows = tuning.sort_rows * 4 // stride
    while True:
        banks = workgroup // bank_width
        board = max(banks * RADIX, workgroup * rows * stride // 4)
        # Beside the board: `displacements`, `tile_digits`, some single words, `team_totals` and any `bank_peers`.
        others = 2 * RADIX + 16 + (banks if tuning.subgroups else workgroup + banks * RADIX)
        if 4 * (board + others) <= tuning.workgroup_memory:
            return {"WORKGROUP": workgroup, "ROWS": rows, "MAX_BANKS": banks, "BOARD_WORDS": board}
        workgroup, rows = (workgroup, rows - 1) if rows > 4 else (floor_power_of_two(workgroup - 1), rows)


def _last_item(order: Order, stride: int) -> str:
    """An item that sorts after or with every other, as WGSL."""
    field, element = order.field, order.field.element
    last = value_of(0 if order.descending and not element.has_nan else element.all_bits, element)
    stored = element.to_stored(np.array([last])).tobytes()[:: -1 if field.is_big_endian else 1]
    words = np.frombuffer((bytes(field.offset) + stored).ljust(stride, b"\0"), "<u4")
    return f"Stored({', '.join(f'{word}u' for word in words)})"
