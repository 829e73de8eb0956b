"""Finds the first items of each line of a box, in stable order.

A few are selected from each piece of a line, and then from those. More, or all of a short line, come from sorting
pieces in workgroup memory. Long lines that are wanted whole are radix-sorted together: by value, and then by line.
"""

from typing import NamedTuple

from gpucli.expr.query import Query
from gpucli.expr.tree import FIRST_FURTHER, INPUT, Load, Value
from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Inputs, Recording, Rounds
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import ceil_div, floor_power_of_two
from gpucli.passes.aligned import Table, sorted_table, table_of
from gpucli.passes.items import Column, Items, reader_for, value_settings
from gpucli.passes.lines import EvenLines, Lines, RaggedLines
from gpucli.passes.reduction import Level
from gpucli.types.elements import ElementType
from gpucli.types.layout import parse_type

_MOST_FEW = 128  # Selecting takes twice as many threads, and every adapter allows 256.
_MOST_ROOM = 1024  # For the candidates that selecting holds in workgroup memory.
_LONGEST_SHARE = 64  # Of a piece, for one thread that selects.
_SMALLEST_TILE, _LARGEST_TILE = 1024, 4096


class Ranked(NamedTuple):
    """For each line in turn, the u32 indices in the chunk of its first `width` items."""

    indices: Span
    width: int


class _Step(NamedTuple):
    """How one level cuts its lines into pieces, and the kernel that finds each piece's first candidates."""

    shader: str
    settings: Settings
    span: int
    pieces_in_workgroup: int = 1


def rank_lines(
    gpu: Recording, label: str, items: Items, lines: Lines, key: Value, descending: bool, wanted: int
) -> Rounds[Ranked]:
    """Ranks at least the first `wanted` items of each line, which is from 1 up to the lines' length.

    NaN comes last in both directions, and the earlier item wins a tie. It ends rounds only for a radix sort. Ragged
    lines are ranked whole, and each one's indices take the place of its items.
    """
    tile = _largest_tile(gpu.tuning, key.type)
    if isinstance(lines, RaggedLines) or (lines.length > tile and 4 * wanted > tile):
        return Ranked((yield from _sorted_together(gpu, label, items, lines, key, descending)), lines.length)
    level, keys = Level(items, lines, Query((key,))), None
    while True:
        step = _step_for(gpu.tuning, key.type, level.lines.length, wanted)
        pieces = level.lines.cut(step.span)
        count = pieces.number * wanted
        indices, first_keys = gpu.buffer(4 * count), gpu.buffer(key.type.gpu_size * count) if pieces.above else None
        settings: Settings
        inputs: Inputs
        if level.query:
            settings, inputs = reader_for(gpu, label, level.items, level.query, quads=False)
        else:
            settings, inputs = {}, {**level.items.inputs, "keys": keys or 0, "indices": level.items.span}
        own: Settings = {
            **value_settings(key.type),
            "FROM_CANDIDATES": not level.query,
            "IS_LAST": not pieces.above,
            "DESCENDING": descending,
            "INTERLEAVED": False,
        }
        gpu.dispatch(
            f"{label}.lines.{level.number}",
            gpu.kernel(step.shader, {**settings, **own, **step.settings}),
            ceil_div(pieces.number, step.pieces_in_workgroup),
            level.items.nbytes + 4 * count,
            **inputs,
            **pieces.inputs,
            span=step.span,
            wanted=wanted,
            first_indices=indices,
            first_keys=first_keys or 0,
        )
        if not pieces.above:
            return Ranked(indices, wanted)
        level = Level(
            Items.of(indices, 4, count), EvenLines(lines.count, count // lines.count, 1), None, level.number + 1
        )
        keys = first_keys


def arranged(gpu: Recording, label: str, ranked: Ranked, lines: EvenLines, wanted: int, as_rows: bool) -> Items:
    """The first `wanted` of each line, as a u32 array of (outer, wanted, inner). It may share memory with `ranked`.

    They are indices in the chunk, or with `as_rows` positions along their lines.
    """
    slots = lines.count * wanted
    if lines.inner == 1 and wanted == ranked.width and not as_rows:
        return Items.of(ranked.indices, 4, slots)
    return _rewritten(gpu, f"{label}.arrange", "rows" if as_rows else "indices", ranked, lines, slots, wanted)


def _largest_tile(tuning: Tuning, element: ElementType) -> int:
    """The most candidates that wgsl/sort/sort_pieces.wgsl can hold, with its gap after every 32."""
    slots = tuning.workgroup_memory // (element.gpu_size + 4) * 32 // 33
    return min(_LARGEST_TILE, floor_power_of_two(slots))


def _power_of_two_from(number: int) -> int:
    """The smallest that is at least this positive number."""
    return floor_power_of_two(2 * number - 1)


def _step_for(tuning: Tuning, element: ElementType, length: int, wanted: int) -> _Step:
    """Selects where few of a long line are wanted, and otherwise sorts."""
    threads = max(32, min(64, tuning.workgroup_size), _power_of_two_from(2 * wanted))
    if wanted <= _MOST_FEW and length > threads:
        room = min(_MOST_ROOM, floor_power_of_two(tuning.workgroup_memory // (4 * element.gpu_size)))
        longest = threads * min(_LONGEST_SHARE, room // wanted)
        return _Step(
            "sort/first_few", {"WORKGROUP": threads, "ROOM": room}, ceil_div(length, ceil_div(length, longest))
        )
    width = max(2, min(_largest_tile(tuning, element), _power_of_two_from(length)))
    slots = max(width, _SMALLEST_TILE)
    settings = {"WORKGROUP": min(tuning.workgroup_size, slots // 8), "WIDTH": width, "TILE": slots}
    return _Step("sort/sort_pieces", settings, width, slots // width)


def _sorted_together(
    gpu: Recording, label: str, items: Items, lines: Lines, key: Value, descending: bool
) -> Rounds[Span]:
    """The indices of all the items, for each line in turn. The second sort is stable, so it keeps the first's order."""
    table = table_of(gpu, label, items, Query((key,)))
    indices = (yield from sorted_table(gpu, label, table, table.values[0], descending, is_tracked=True)).origins
    assert indices
    gives = "segments" if isinstance(lines, RaggedLines) else "lines"
    numbers = _rewritten(gpu, f"{label}.number", gives, Ranked(indices, 0), lines, items.capacity)
    line, index = Load(INPUT, parse_type("u32")), Load(FIRST_FURTHER, parse_type("u32"))
    table = Table(numbers._replace(columns={**numbers.columns, index.column: Column.plain(indices, 4)}), (line, index))
    return (yield from sorted_table(gpu, label, table, line)).table.items.columns[index.column].span


def _rewritten(
    gpu: Recording, label: str, gives: str, ranked: Ranked, lines: Lines, slots: int, wanted: int = 0
) -> Items:
    """Runs wgsl/sort/line_indices.wgsl, which says what it `gives`."""
    output = gpu.buffer(4 * slots)
    gpu.dispatch(
        label,
        gpu.kernel("sort/line_indices", {"GIVES": gives}),
        ceil_div(slots, gpu.tuning.workgroup_size),
        8 * slots,
        slots=slots,
        **lines.cut(slots if isinstance(lines, RaggedLines) else lines.length).inputs,
        ranked=ranked.width,
        wanted=wanted,
        indices=ranked.indices,
        output=output,
    )
    return Items.of(output, 4, slots)
