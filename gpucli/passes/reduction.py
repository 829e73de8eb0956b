"""Reductions of any monoid, level by level: of arrays, and along lines.

The order of combining depends only on the shape and the tuning, so float results repeat. An empty line gives the
identity.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpucli.expr.costs import affordable_copies
from gpucli.expr.query import Query
from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Download, Recording
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import ceil_div, floor_power_of_two
from gpucli.passes.arrays import ArrayPlace, array_table
from gpucli.passes.items import Items
from gpucli.passes.lines import Lines
from gpucli.passes.monoid import NO_CARRY, TALLY_SIZE, Carry, Monoid, Tally, elements_reader, new_tallies, read_tallies
from gpucli.types.elements import Array, DType

THREAD_SPAN = 64  # Elements that a thread folds, four at a time. More would cost float sums their accuracy.
_LOADS_IN_FLIGHT = 4
_SMALL_TEAM = 32  # A usual subgroup, whose lanes can join their shares without barriers.
_FEWEST_COPIES = 12  # Of a load, for which folding by quads is worth its time to compile.
_COPIES_ABREAST = 20  # Of a load, in wgsl/reduce/reduce_abreast.wgsl.


class Level(NamedTuple):
    """The input of one level: a query's items at level 0, and States above it."""

    items: Items
    lines: Lines
    query: Query | None
    number: int = 0


class Folding(NamedTuple):
    """How a level's lines are cut into pieces, and how many threads share each."""

    team: int  # Threads for each piece. With more than one, the monoid must commute.
    span: int  # The most positions in a piece.
    interleaved: bool = False  # A line's pieces take turns. Then too, the monoid must commute.


class Reduction(NamedTuple):
    """Where a reduction leaves its results."""

    results: Span  # One for each line.
    tallies: Span | None  # One for each array, or one for all the lines of a box. None if nothing needed counting.
    lengths: Sequence[int]  # How many items each tally saw.
    is_filtered: bool

    def download_tallies(self, gpu: Recording) -> "AwaitedTallies":
        return AwaitedTallies(gpu.download(self.tallies) if self.tallies else None, self.lengths, self.is_filtered)


class AwaitedTallies(NamedTuple):
    """A reduction's tallies, which can be read once the round has run."""

    download: Download | None
    lengths: Sequence[int]
    is_filtered: bool

    def read(self) -> list[Tally]:
        """Without a condition, every item counts as kept."""
        if not self.download:
            return list(map(Tally, self.lengths))
        tallies = read_tallies(self.download.data)
        if self.is_filtered:
            return tallies
        return [Tally(length, *tally[1:]) for length, tally in zip(self.lengths, tallies, strict=True)]


class AwaitedStates(NamedTuple):
    """A reduction's States and tallies, which can be read once the round has run. It must not `finish`."""

    states: Download
    dtype: DType
    tallies: AwaitedTallies

    @staticmethod
    def of(gpu: Recording, reduction: Reduction, monoid: Monoid) -> "AwaitedStates":
        return AwaitedStates(gpu.download(reduction.results), monoid.state, reduction.download_tallies(gpu))

    def read(self) -> tuple[Array, list[Tally]]:
        return np.frombuffer(self.states.data, self.dtype), self.tallies.read()


def reduce_arrays(
    gpu: Recording, label: str, items: Items, query: Query, monoid: Monoid, places: Sequence[ArrayPlace]
) -> AwaitedStates:
    """Folds each array's matching items to one State, and downloads those with a Tally for each.

    The arrays' lines must be 0, 1, 2 and so on, and the monoid must commute. No array's result depends on the
    others.
    """
    assert monoid.commutes
    size = monoid.state.itemsize
    team = min(gpu.tuning.reduce_workgroup_size, floor_power_of_two((gpu.tuning.workgroup_memory - TALLY_SIZE) // size))
    tallies = new_tallies(gpu, label, len(places)) if monoid.tallies or query.conditions else None
    results = gpu.buffer(len(places) * size).part(0, len(places) * size)
    reduction = Reduction(results, tallies, [place.length for place in places], bool(query.conditions))
    number = 0
    level_query: Query | None = query
    while places:
        folding = Folding(team, team * (4 * gpu.tuning.reduce_steps if level_query else THREAD_SPAN))
        table = array_table(places, folding.span)
        partials = gpu.buffer(table.all_pieces * size)
        fold = _fold_for(monoid, level_query, by_quads=bool(level_query))
        settings, inputs = elements_reader(gpu, label, items, level_query, monoid, fold == "quads", finish=False)
        shape = _fold_settings(gpu.tuning, monoid, folding, level_query, fold, bool(tallies))
        gpu.dispatch(
            f"{label}.level.{number}",
            gpu.kernel("reduce/reduce", {**settings, **shape, "SHAPE": "arrays", "WORKGROUP": team}),
            table.all_pieces,
            items.nbytes + table.all_pieces * size,
            **inputs,
            **table.inputs,
            **NO_CARRY.inputs(monoid),
            results=results,
            partials=partials,
            tallies=tallies or 0,
        )
        items, places = Items.of(partials, size, table.all_pieces), table.unfinished
        number, level_query = number + 1, None
    return AwaitedStates.of(gpu, reduction, monoid)


def reduce_lines(
    gpu: Recording, label: str, bottom: Level, monoid: Monoid, carry: Carry = NO_CARRY, finish: bool = False
) -> Reduction:
    """Folds each line's matching items to one State, after the carry. With `finish`, to the result that users get.

    Results lie as (outer, inner). A monoid that does not commute gets each line's items in their order.
    """
    is_filtered = bool(bottom.query and bottom.query.conditions)
    tallies = new_tallies(gpu, label) if monoid.tallies or is_filtered else None
    size = bottom.lines.count * monoid.output_size(finish)
    results = gpu.buffer(size).part(0, size)
    level: Level | None = bottom
    while level:
        folding = _fastest_folding(gpu.tuning, level) if monoid.commutes else Folding(1, THREAD_SPAN)
        level = fold_level(gpu, label, level, monoid, folding, results, tallies, carry, finish)
    return Reduction(results, tallies, [bottom.items.capacity], is_filtered)


def fold_level(
    gpu: Recording,
    label: str,
    level: Level,
    monoid: Monoid,
    folding: Folding,
    results: Span,
    tallies: Span | None = None,
    carry: Carry = NO_CARRY,
    finish: bool = False,
) -> Level | None:
    """Folds each piece of a level. Returns the level above, whose lines are made of those States.

    If each line was one piece it returns None, and the lines are in `results`. Only then do `carry` and `finish` apply.
    Only a level of items adds to `tallies`.
    """
    inner, size, workgroup = level.lines.inner, monoid.state.itemsize, gpu.tuning.reduce_workgroup_size
    pieces = level.lines.cut(folding.span)
    count = pieces.number
    partials = gpu.buffer(count * size if pieces.above else size)
    is_bottom = level.query is not None
    is_cheap = not monoid.is_costly and affordable_copies(level.query, _COPIES_ABREAST) == _COPIES_ABREAST
    abreast = is_bottom and inner % 4 == 0 and max(level.items.strides, default=0) <= 4 and is_cheap
    fold = _fold_for(monoid, level.query, by_quads=abreast or (is_bottom and inner == 1 and monoid.commutes))
    settings, inputs = elements_reader(gpu, label, level.items, level.query, monoid, fold == "quads", finish)
    shape = _fold_settings(gpu.tuning, monoid, folding, level.query, fold, bool(tallies))
    gpu.dispatch(
        f"{label}.level.{level.number}",
        gpu.kernel(
            "reduce/reduce_abreast" if abreast else "reduce/reduce",
            {**settings, **shape, "SHAPE": pieces.shape},
            monoid.user_code,
        ),
        ceil_div(count // 4 if abreast else count * folding.team, workgroup),
        level.items.nbytes + count * (size if pieces.above else monoid.output_size(finish)),
        **inputs,
        **pieces.inputs,
        **carry.inputs(monoid),
        results=results,
        partials=partials,
        tallies=tallies or 0,
    )
    return Level(Items.of(partials, size, count), pieces.above, None, level.number + 1) if pieces.above else None


def _fastest_folding(tuning: Tuning, level: Level) -> Folding:
    """For a monoid that commutes."""
    length = level.lines.length
    if level.lines.inner > 1:
        return Folding(1, THREAD_SPAN, interleaved=True)
    # Each thread gets a batch of loads. Beyond a subgroup, joining costs barriers, so then each gets a whole span.
    wanted = max(min(_SMALL_TEAM, length // (4 * _LOADS_IN_FLIGHT)), length // THREAD_SPAN)
    team = min(tuning.reduce_workgroup_size, floor_power_of_two(wanted))
    if team * THREAD_SPAN < length and team < tuning.reduce_workgroup_size:
        team *= 2  # So that the line stays in one piece.
    return Folding(team, team * (4 * tuning.reduce_steps if level.query else THREAD_SPAN))


def _fold_for(monoid: Monoid, query: Query | None, by_quads: bool) -> str:
    """Which of wgsl/reduce/fold_*.wgsl a thread uses. `by_quads` is whether the items' layout allows that one."""
    if query and monoid.own_fold:
        return monoid.own_fold
    if monoid.is_huge or affordable_copies(query, _FEWEST_COPIES) < _FEWEST_COPIES:
        return "one_by_one"
    return "quads" if by_quads else "singles"


def _fold_settings(
    tuning: Tuning, monoid: Monoid, folding: Folding, query: Query | None, fold: str, has_tallies: bool
) -> Settings:
    """For wgsl/reduce/reduce.wgsl and wgsl/reduce/reduce_abreast.wgsl."""
    is_bottom = query is not None
    can_shuffle = tuning.subgroups and monoid.is_vector and tuning.fixed_lanes
    items_in_a_load = 1 if fold == monoid.own_fold else 4
    loads = affordable_copies(query, items_in_a_load * _LOADS_IN_FLIGHT) // items_in_a_load
    return {
        "WORKGROUP": tuning.reduce_workgroup_size,
        "TEAM": folding.team,
        "SPAN": folding.span,
        "INTERLEAVED": folding.interleaved,
        "APPENDS": False,
        "FOLD": fold,
        "BATCH": 1 if monoid.is_costly else max(1, loads),
        "SHUFFLED": min(folding.team, tuning.fixed_lanes) if can_shuffle else 1,
        "BEGINS_LINES": is_bottom and monoid.begins_lines,
        "TALLY": is_bottom and has_tallies,
    }
