"""Cuts a huge value into stages, each for a kernel of its own.

Compile time grows faster than a kernel does: 500 divisions in one take a minute. Stages of one shape also share theirs.
"""

import functools
from typing import NamedTuple, TypeGuard, cast

from gpucli.expr.costs import cost_of_step
from gpucli.expr.tree import (
    Comparison,
    Condition,
    Junction,
    Load,
    Value,
    Verdict,
    children,
    with_children,
    with_values_replaced,
)
from gpucli.types.layout import parse_type

_MOST_IN_A_STAGE = 1200
_STORED = 200  # What reading an earlier stage counts as. So a stage binds only a few.
_FIELD = 25  # And loading and testing a field, of which wide records have hundreds.


class Stage(NamedTuple):
    value: Value
    reads: tuple[int, ...] = ()  # The earlier stages that it has as columns, numbered on from the first free one.


@functools.lru_cache(16)
def stages_of(value: Value, first_free_column: int) -> list[Stage]:
    """The last gives the value. Nearly every value is one stage."""
    cutter = _Cutter(first_free_column)
    if cutter.weight(value) <= _MOST_IN_A_STAGE:
        return [Stage(value)]
    cutter.store(cast("Value", cutter.cut(value)))
    return cutter.stages


class _Cutter:
    """While it works, a stage's column is `first` plus its number."""

    def __init__(self, first: int) -> None:
        self.stages: list[Stage] = []
        self._first = first
        self._stored: dict[Value, Load] = {}
        self._cut: dict[Value, Value | Condition] = {}
        self._parts: dict[Value, frozenset[Value]] = {}

    def cut(self, node: Value | Condition) -> Value | Condition:
        """The same, with its heavy parts as stages."""
        if isinstance(node, Value) and node in self._cut:
            return self._cut[node]
        light = with_children(self._in_halves(node) if isinstance(node, Junction) else node, self.cut)
        if self.weight(light) > _MOST_IN_A_STAGE:
            light = with_children(light, self._stored_if_heavy)
        if isinstance(node, Value):
            self._cut[node] = light
        return light

    def store(self, value: Value) -> Load:
        if value not in self._stored:
            earlier = sorted(part for part in self._parts_of(value) if self._is_stage(part))
            renumbered: dict[Value, Value] = {
                load: load._replace(column=column) for column, load in enumerate(earlier, self._first)
            }
            reads = tuple(load.column - self._first for load in earlier)
            self._stored[value] = Load(self._first + len(self.stages), parse_type(value.type.as_computed.name))
            self.stages.append(Stage(with_values_replaced(value, renumbered.get), reads))
        return self._stored[value]

    def weight(self, node: Value | Condition) -> int:
        return sum(map(self._weight_of_step, self._parts_of(node)))

    def _weight_of_step(self, value: Value) -> int:
        if self._is_stage(value):
            return _STORED
        return cost_of_step(value) + (_FIELD if isinstance(value, Load) else 0)

    def _stored_if_heavy(self, node: Value | Condition) -> Value | Condition:
        return self.store(node) if isinstance(node, Value) and self.weight(node) > _STORED else node

    def _in_halves(self, junction: Junction) -> Junction:
        """Only values can be stored, so a heavy junction becomes one of two bools."""
        word, terms = junction
        if len(terms) <= 2 or self.weight(junction) <= _MOST_IN_A_STAGE:
            return junction
        halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
        return Junction(word, tuple(Comparison("!=", Verdict(Junction(word, half)), 0.0) for half in halves))

    def _parts_of(self, node: Value | Condition) -> frozenset[Value]:
        if not isinstance(node, Value):
            return frozenset[Value]().union(*map(self._parts_of, children(node)))
        if node not in self._parts:
            self._parts[node] = frozenset([node]).union(*map(self._parts_of, children(node)))
        return self._parts[node]

    def _is_stage(self, value: Value) -> TypeGuard[Load]:
        return isinstance(value, Load) and value.column >= self._first
