"""Multi-level passes along the lines of a chunk, for any monoid in wgsl/monoids/."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpucli.files.sinks import Sink
from gpucli.gpu.assembly import Settings
from gpucli.gpu.device import Span
from gpucli.gpu.recorder import Recorder, Value, ceil_div
from gpucli.gpu.tuning import floor_power_of_two
from gpucli.ops.axes import Axis
from gpucli.ops.base import Chunk, Items, Phase, State
from gpucli.ops.where import Filter
from gpucli.values.layout import Array, DType

Shape = tuple[int, int, int]
ORDERED_SPAN = 16  # Items that one thread takes in a row. More would cost float sums their accuracy.
_LOADS_IN_FLIGHT = 4


class Monoid(NamedTuple):
    settings: Settings
    state: DType
    values: Mapping[str, Value] = {}
    tallies: bool = False
    commutes: bool = True
    user_code: str = ""
    finished_size: int = 0  # Of each item that a scan writes, where the monoid rounds its states to something smaller.

    def output_size(self, level: int) -> int:
        """Only the bottom level of a scan writes finished items. Those above it write states."""
        return self.finished_size if self.finished_size and not level else self.state.itemsize

    def output_settings(self, level: int) -> Settings:
        return {"FINISH": bool(self.finished_size) and not level, "OUTPUT_WORDS": self.output_size(level) // 4}


class Tally(NamedTuple):
    kept: int
    nans: int
    infinities: int
    tiny: int


class Carry(NamedTuple):
    """States to fold in first: one for each line, or one for them all."""

    span: Span
    states: int


class Level(NamedTuple):
    """The input of one level."""

    items: Items
    shape: Shape
    filter: Filter
    number: int = 0

    @property
    def lines(self) -> int:
        return self.shape[0] * self.shape[2]

    def settings(self, monoid: Monoid) -> Settings:
        stride = self.items.stride
        return {**monoid.settings, **self.filter.settings, "STRIDE": stride, "FROM_STATES": self.number > 0}

    def values(self, monoid: Monoid, segments: int) -> dict[str, Value]:
        _, length, inner = self.shape
        geometry = {"length": length, "inner": inner, "segments": segments, "all_segments": self.lines * segments}
        return {**monoid.values, **self.filter.values, **self.items.values, **geometry, "states": self.items.span}


class Reduced(NamedTuple):
    levels: list[Level]  # From the items up to the results.
    state: DType
    tally: Span | None

    def read(self, gpu: Recorder) -> tuple[Array, Tally]:
        """One state for each line, and the counters. Without a filter, `kept` is every item."""
        top, bottom = self.levels[-1].items, self.levels[0]
        states, *counters = gpu.read(top.span.part(0, top.capacity * top.stride), *filter(None, [self.tally]))
        tally = read_tally(counters[0] if counters else bytes(16))
        return np.frombuffer(states, self.state), tally if bottom.filter else tally._replace(kept=bottom.items.capacity)


def new_tally(gpu: Recorder, label: str) -> Span:
    return gpu.zeroed(f"{label}.clear", "tally", 16).part(0, 16)


def read_tally(data: bytes) -> Tally:
    return Tally(*np.frombuffer(data, "<u4").tolist())


def reduce_lines(
    gpu: Recorder, label: str, bottom: Level, monoid: Monoid, in_order: bool = False, carry: Carry | None = None
) -> Reduced:
    """Folds each line to one state, after `carry` if there is one. `in_order` prepares for `scan_lines`."""
    tally = new_tally(gpu, label) if monoid.tallies or bottom.filter else None
    levels, workgroup = [bottom], gpu.tuning.reduce_workgroup_size
    while len(levels) == 1 or levels[-1].shape[1] > 1:
        level = levels[-1]
        outer, length, inner = level.shape
        team, steps = _team_and_steps(gpu, level, in_order or not monoid.commutes)
        segments = max(1, ceil_div(length, 4 * team * steps))
        count, size = level.lines * segments, monoid.state.itemsize
        results = gpu.scratch(f"level.{level.number}", count * size)
        quads = team > 1 and not level.number and (outer == 1 or length % 4 == 0)
        shape = {
            "WORKGROUP": workgroup,
            "TEAM": team,
            "STEPS": steps,
            "QUADS": quads,
            "BATCH": _LOADS_IN_FLIGHT * quads,
        }
        extras = {"TALLY": bool(tally) and not level.number, "CARRY": bool(carry) and segments == 1}
        gpu.dispatch(
            f"{label}.level.{level.number}",
            gpu.kernel("reduce", {**level.settings(monoid), **shape, **extras}, monoid.user_code),
            ceil_div(count * team, workgroup),
            level.items.nbytes + count * size,
            **level.values(monoid, segments),
            results=results,
            tally=tally or 0,
            **_carry_values(carry),
        )
        levels.append(Level(Items(results, size, count), (outer, segments, inner), Filter(), len(levels)))
    return Reduced(levels, monoid.state, tally)


def _carry_values(carry: Carry | None) -> dict[str, Value]:
    return {"carry": carry.span, "carries": carry.states} if carry else {}


def _team_and_steps(gpu: Recorder, level: Level, in_order: bool) -> tuple[int, int]:
    """Threads for each segment, and how many times each folds four elements."""
    outer, length, inner = level.shape
    if in_order:
        return 1, ORDERED_SPAN // 4
    team = 1 if inner > 1 else gpu.tuning.reduce_workgroup_size
    if outer > 1:
        team = min(team, floor_power_of_two(length // (4 * _LOADS_IN_FLIGHT)))
    batched = team > 1 and not level.number and (outer == 1 or length % 4 == 0)
    return team, gpu.tuning.reduce_steps if batched else ORDERED_SPAN


def scan_lines(
    gpu: Recorder,
    label: str,
    reduced: Reduced,
    monoid: Monoid,
    exclusive: bool,
    carry: Carry | None,
    append: bool = False,
) -> Span:
    """Walks back down the levels of an in-order reduction. `append` adds each line's total to its end."""
    prefixes: Span | None = None
    for level, above in reversed(list(zip(reduced.levels, reduced.levels[1:], strict=False))):
        bottom, size = not level.number, monoid.output_size(level.number)
        count = level.items.capacity + level.lines * (append and bottom)
        output = gpu.scratch(f"scanned.{level.number}", count * size)
        options = {"PREFIXES": bool(prefixes), "CARRY": bottom and bool(carry), "EXCLUSIVE": exclusive or not bottom}
        settings = {**level.settings(monoid), **monoid.output_settings(level.number), **options, "SPAN": ORDERED_SPAN}
        gpu.dispatch(
            f"{label}.apply.{level.number}",
            gpu.kernel("scan_lines", settings, monoid.user_code),
            ceil_div(above.items.capacity, gpu.tuning.workgroup_size),
            level.items.nbytes + count * size,
            **level.values(monoid, above.shape[1]),
            appended=int(append and bottom),
            output=output,
            prefixes=prefixes or 0,
            **_carry_values(carry),
        )
        prefixes = output
    assert prefixes
    return prefixes


class LinePhase(Phase[State]):
    """A phase over one flat line, or over the lines along an axis."""

    def __init__(self, axis: Axis | None, state_size: int) -> None:
        self.axis = axis
        self.splittable = axis is None
        # Every level together holds fewer states than twice the first.
        per_state = 1 if axis and axis.length < ORDERED_SPAN else ORDERED_SPAN // 2
        self.widest_bytes = ceil_div(state_size, per_state)
        self.scratch_bytes = 2 * self.widest_bytes

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        return self.axis.chunks(limit) if self.axis else super().chunks(start, stop, limit)


def fill(sink: Sink, count: int, value: Array) -> None:
    """The result for lines that hold no items."""
    block = np.repeat(value.reshape(1), min(count, 1 << 20))
    for position in range(0, count, 1 << 20):
        sink.write(position, block[: count - position])
