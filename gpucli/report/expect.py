"""`--expect`: expressions over a result's fields, all of which must hold."""

import math
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from gpucli.ground.errors import BadInput, CheckFailed, Failure
from gpucli.report.fields import ARRAY_FIELDS, IDENTITY_FIELDS, flattened_fields
from gpucli.report.quick_pass import quick_pass
from gpucli.report.values import plain
from gpucli.values import syntax
from gpucli.values.comparison import Values, holds
from gpucli.values.layout import Layout
from gpucli.values.results import SERVER_FIELDS, Result
from gpucli.values.syntax import Expression, Number

_CHECK_THE_ARRAY = "to check the array, pipe '-o -' into 'gpucli stats - --expect ...'"


class Expectations:
    def __init__(self, texts: Sequence[str], own_fields: Collection[str], has_axis: bool) -> None:
        """Refuses unknown names, given the command's own fields. With --axis those are always null."""
        self._always_null = own_fields if has_axis else ()
        self._conditions = [(text, syntax.parse(text, "--expect")) for text in texts]
        known = [*IDENTITY_FIELDS, *own_fields, *SERVER_FIELDS]
        used = dict.fromkeys(name for _, condition in self._conditions for name in syntax.names(condition))
        for name in used:
            field, dot, _ = name.partition(".")
            if name in ARRAY_FIELDS:
                raise _not_a_number(name)
            if field not in (own_fields if dot else [*known, "inf"]):
                raise BadInput(f"--expect: unknown name {name!r}; the fields are {', '.join(known)}")
        # Such as `record.key`. Only each input's type can tell whether they exist.
        self.nested_names = tuple(name for name in used if "." in name)
        self._quick_passes = [quick_pass(condition, {"count", *own_fields}) for _, condition in self._conditions]

    def failures(self, result: Result) -> list[Failure]:
        failures: list[Failure] = []
        for (text, condition), passes in zip(self._conditions, self._quick_passes, strict=True):
            if passes(result):
                continue
            values = flattened_fields(result)
            try:
                if _holds(condition, values, result):
                    self._refuse_null_fields(condition)
                else:
                    failures.append(CheckFailed(f"--expect '{text}' is false{_evidence(condition, values)}"))
            except BadInput as failure:
                failures.append(failure)
        return failures

    def _refuse_null_fields(self, condition: Expression) -> None:
        for name in syntax.names(condition):
            if name.partition(".")[0] in self._always_null:
                raise BadInput(f"--expect: {name} is null with --axis, so it checks nothing; {_CHECK_THE_ARRAY}")


def _holds(condition: Expression, values: dict[str, Any], result: Result) -> bool:
    def look_up(name: str) -> Values | Number | None:
        if name not in values:
            if name == "inf":
                return math.inf
            if any(other.startswith(f"{name}.") for other in values):
                raise _not_a_number(name)
        value = values.get(name)  # Missing only from within a null record.
        if value is None:
            return None
        if isinstance(value, int):
            return Fraction(value)
        array = np.array([value])
        field = Layout.of(array.dtype).fields[0]
        if array.ndim > 1 or not field.is_numeric:
            raise _not_a_number(name)
        return Values(array, result.item_fields.get(name, field).type)  # A bf16 item arrives as f32.

    return bool(np.all(holds(condition, look_up)))


def _evidence(condition: Expression, values: dict[str, Any]) -> str:
    names = [name for name in dict.fromkeys(syntax.names(condition)) if name in values]
    found = ", ".join(f"{name} is {'null' if values[name] is None else plain(values[name])}" for name in names)
    return f": {found}" if found else ""


def _not_a_number(name: str) -> BadInput:
    return BadInput(f"--expect: {name} is not a number, so it cannot be compared")
