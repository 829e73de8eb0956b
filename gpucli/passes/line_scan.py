"""Scans along lines: totals of pieces on the way up, and their prefixes on the way down.

The order of combining depends only on the shape and the tuning. It is the elements' own unless the monoid is a vector,
so any other need not commute.
"""

from typing import NamedTuple

from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import ALIGNMENT, Span, padded
from gpucli.gpu.recording import Recording
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import ceil_div
from gpucli.passes.lines import EvenLines
from gpucli.passes.monoid import NO_CARRY, Carry, Monoid, elements_reader, new_tallies, team_settings
from gpucli.passes.reduction import THREAD_SPAN, Folding, Level, fold_level
from gpucli.passes.tiles import scan_tiles

_ROWS_IN_FLIGHT = 8
_FEW_LINES = 16
_MOST_THREADS = 128  # Of a workgroup of subgroups, whose rows must fit in workgroup memory.


class ScanForm(NamedTuple):
    exclusive: bool = False
    append_total: bool = False  # Each line gets one more item.


class ScannedLines(NamedTuple):
    output: Span
    totals: Span | None  # A State for each line, if they were asked for.
    tallies: Span | None  # One Tally for all the lines, if the monoid keeps any.


def scan_lines(
    gpu: Recording, label: str, bottom: Level, monoid: Monoid, form: ScanForm, carry: Carry, totals_after: Carry | None
) -> ScannedLines:
    """Scans each line into finished results, continuing from `carry`. An item that fails a condition adds nothing.

    The output has the input's shape, with one more item in each line if a total is appended. Given `totals_after`, it
    also finds each line's total as a State, starting from that and not from `carry`.
    """
    size = bottom.lines.count * monoid.state.itemsize
    totals = gpu.buffer(size).part(0, size) if totals_after is not None else None
    if totals_after in (None, NO_CARRY) and not form.append_total and _suits_tiles(gpu.tuning, bottom, monoid):
        return _scan_each_line(gpu, label, bottom, monoid, form.exclusive, carry, totals)
    results = totals or gpu.buffer(monoid.state.itemsize)
    levels: list[Level] = []
    level: Level | None = bottom
    while level:
        levels.append(level)
        folding = _folding(gpu.tuning, level, monoid)
        if not totals and not level.lines.cut(folding.span).above:
            break
        level = fold_level(gpu, label, level, monoid, folding, results, carry=totals_after or NO_CARRY)

    prefixes: Span | None = None
    for level in levels[:0:-1]:
        prefixes = _apply(gpu, label, level, monoid, ScanForm(exclusive=True), NO_CARRY, prefixes, None)
    tallies = new_tallies(gpu, label) if monoid.tallies else None
    return ScannedLines(_apply(gpu, label, bottom, monoid, form, carry, prefixes, tallies), totals, tallies)


def _suits_tiles(tuning: Tuning, level: Level, monoid: Monoid) -> bool:
    """Whether there are just a few long lines, each of which can be bound as a flat array."""
    if not isinstance(level.lines, EvenLines) or (level.query and level.query.conditions):
        return False
    outer, length, inner = level.lines.outer, level.lines.length, level.lines.inner
    is_long = length > tuning.workgroup_size * THREAD_SPAN
    return (
        monoid.is_vector
        and inner == 1
        and not level.items.positions.row_pitch
        and is_long
        and (outer == 1 or (outer <= _FEW_LINES and length % ALIGNMENT == 0 and level.items.can_be_parted))
    )


def _scan_each_line(
    gpu: Recording, label: str, level: Level, monoid: Monoid, exclusive: bool, carry: Carry, totals: Span | None
) -> ScannedLines:
    """A flat scan for each line, since that can read its input just once. Totals leave out the carry."""
    length, count = level.lines.length, level.lines.count
    state_size, line_size = monoid.state.itemsize, length * monoid.output_size(finish=True)
    output, tallies = gpu.buffer(count * line_size), new_tallies(gpu, label) if monoid.tallies else None
    for line in range(count):
        items = level.items.part(line * length, length) if count > 1 else level.items
        own_carry = Carry(carry.states[line * state_size :][:state_size] or carry.states)
        into = output.part(line * line_size, padded(line_size)), tallies
        scanned = scan_tiles(gpu, label, items, level.query, monoid, exclusive, own_carry, into=into)
        if totals:
            gpu.copy(scanned.total, totals.part(line * state_size, state_size))
    return ScannedLines(output, totals, tallies)


def _folding(tuning: Tuning, level: Level, monoid: Monoid) -> Folding:
    """A subgroup takes a piece where its lanes can load neighbours. Otherwise neighbouring threads take neighbours."""
    length, inner = level.lines.length, level.lines.inner
    by_subgroup = tuning.subgroups and monoid.is_vector and not level.number and inner == 1
    team = tuning.min_lanes if by_subgroup and length >= tuning.min_lanes else 1
    return Folding(team, team * THREAD_SPAN)


def _apply(
    gpu: Recording,
    label: str,
    level: Level,
    monoid: Monoid,
    form: ScanForm,
    carry: Carry,
    prefixes: Span | None,
    tallies: Span | None,
) -> Span:
    """Scans each piece of a level from its prefix, into a new buffer. Only level 0 finishes its results."""
    team, span, _ = _folding(gpu.tuning, level, monoid)
    finish, pieces = not level.number, level.lines.cut(span, needs_owners=form.append_total)
    workgroup = min(gpu.tuning.workgroup_size, _MOST_THREADS) if team > 1 else gpu.tuning.workgroup_size
    size = (level.items.capacity + (level.lines.count if form.append_total else 0)) * monoid.output_size(finish)
    output = gpu.buffer(size)
    settings, inputs = elements_reader(gpu, label, level.items, level.query, monoid, False, finish)
    own: Settings = {
        **team_settings(gpu.tuning, subgroups=team > 1),
        "WORKGROUP": workgroup,
        "SPAN": span,
        "ROWS": 2 if monoid.is_costly or level.lines.length <= 4 else _ROWS_IN_FLIGHT,
        "SHAPE": pieces.shape,
        "APPENDS": form.append_total,
        "INTERLEAVED": False,
        "EXCLUSIVE": form.exclusive,
        "TALLY": bool(tallies),
    }
    gpu.dispatch(
        f"{label}.apply.{level.number}",
        gpu.kernel("scan/scan_lines", {**settings, **own}, monoid.user_code),
        ceil_div(pieces.number * team, workgroup),
        level.items.nbytes + size,
        **inputs,
        **pieces.inputs,
        **carry.inputs(monoid),
        prefixes=prefixes or bytes(monoid.state.itemsize),
        tallies=tallies or 0,
        output=output,
    )
    return output
