"""Holds each line or group of a result to an `--expect` that names one of their figures."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.checks.over_results import Formula, Row
from gpucli.expr.keys import as_meant
from gpucli.expr.tree import words_of
from gpucli.ground.errors import BadInput
from gpucli.ground.text import counted
from gpucli.io.source import Source
from gpucli.plan.operation import Operation
from gpucli.report.values import plain
from gpucli.types.elements import Array
from gpucli.types.layout import Field, Layout
from gpucli.types.results import null_flag

_AT_ONCE = 1 << 16
Test = Callable[[Mapping[str, Array], int], Array]  # Of some fields, for so many lines: which of those fail.


class Lines(NamedTuple):
    """An array result with a record or an item for each line or group."""

    operation: Operation
    input: Source
    array: Source
    narrow: Layout | None  # Its type, if the array has bf16 or fp8 widened.
    counts: Source | None  # Of each line's items, where those are wanted and the array lacks them.

    def falsity(self, formula: Formula, row: Row) -> str | None:
        """For how many it is false, and the first of those. Fields that they lack are the result's."""
        own = [
            name for name in formula.names if name == "count" or name.partition(".")[0] in self.operation.line_fields
        ]
        kinds = (*((name, self._field(name, self.narrow).type) for name in own), *formula.kinds_in(row, but=own))

        keys = self.operation.keys(self.input.schema) if self.operation.writes_groups else {}
        if text := next((name for name in own if name in keys and words_of(keys[name])), None):
            raise BadInput(f"--expect cannot test {text}, which is text; choose among the groups with --where")
        flags = [flag for flag in map(null_flag, own) if self.array.layout.find(flag)]

        def fails(columns: Mapping[str, Array], length: int) -> Array:
            verdicts = formula.of_columns(kinds, {**row.values, **columns}, length)
            is_false = np.ones(length, bool) if verdicts is None else verdicts == 0
            return functools.reduce(np.logical_or, (columns[flag] for flag in flags), is_false)

        names = [*own, *flags]
        fails({name: self._values(name, 0, 0) for name in names}, 0)  # Wrong types are an error, even with no lines.
        return self.failing(names, fails)

    def failing(self, names: Sequence[str], test: Test) -> str | None:
        """In words: how many fail, which is the first, and what those fields are there. None if all pass."""
        failing, first = 0, None
        for start in range(0, self.array.length, _AT_ONCE):
            length = min(_AT_ONCE, self.array.length - start)
            fails = test({name: self._values(name, start, length) for name in names}, length)
            failing += int(np.count_nonzero(fails))
            if first is None and failing:
                first = start + int(fails.argmax())
        if first is None:
            return None
        found = {name: self._values(name, first, 1)[0] for name in names}
        evidence = ", ".join(f"{name} is {_in_words(value)}" for name, value in as_meant(found, {}).items())
        return f"{failing:,} of {counted(self.array.length, self.noun)}, first for {self._named(first)}: {evidence}"

    @property
    def noun(self) -> str:
        return "line" if self.operation.has_lines else "group"

    def _named(self, number: int) -> str:
        if self.operation.has_lines:
            return self.input.line_named(number, self.operation.axes)
        keys = self.operation.keys(self.input.schema)
        found = {name: self._values(name, number, 1)[0] for name in keys}
        return ", ".join(f"{name} {_in_words(value)}" for name, value in as_meant(found, keys).items())

    def _values(self, name: str, start: int, length: int) -> Array:
        source = self.counts if name == "count" and self.counts else self.array
        return self._field(name).values(source.items(start, length))

    def _field(self, name: str, narrow: Layout | None = None) -> Field:
        if name == "count" and self.counts:
            return self.counts.layout.fields[0]
        layout, within = narrow or self.array.layout, name
        if len(self.operation.line_fields) == 1 and self.operation.has_lines:  # The array is that one figure.
            within = name.partition(".")[2]
        field = layout.find(within) if within or layout.is_record else layout.fields[0]
        if not field or not field.is_numeric:
            raise BadInput(f"--expect: {name} is not a number of each {self.noun}; they have {layout.name:.200}")
        return field


def _in_words(value: object) -> object:
    return "null" if value is None else repr(value) if isinstance(value, str) else plain(value)
