"""`--expect`: an expression over a result's fields."""

import math
from fractions import Fraction

import numpy as np

from gpucli.comparison import Values, evaluate
from gpucli.errors import BadInput, CheckFailed
from gpucli.expression import Expression, Number, names
from gpucli.layout import Layout
from gpucli.report.values import flattened, plain
from gpucli.results import Result


def check(expression: Expression, text: str, result: Result) -> None:
    values = flattened(result)
    used = list(dict.fromkeys(names(expression)))
    for name in used:
        if name not in values and name != "inf":
            raise BadInput(f"--expect: unknown name {name!r}; the fields are {', '.join(values)}")

    def look_up(name: str) -> Values | Number | None:
        value = values.get(name, math.inf)
        if value is None or name not in values:
            return value  # type: ignore[no-any-return]
        if isinstance(value, int):
            return Fraction(value)
        array = np.array([value])
        field = Layout.of(array.dtype).fields[0]
        if array.ndim > 1 or not field.is_numeric:
            raise BadInput(f"--expect: {name} is not a number, so it cannot be compared")
        return Values(array, result.item_fields.get(name, field).type)  # A bf16 item arrives as f32.

    if not np.all(evaluate(expression, look_up)):
        found = ", ".join(
            f"{name} is {'null' if values[name] is None else plain(values[name])}" for name in used if name in values
        )
        raise CheckFailed(f"--expect '{text}' is false" + f": {found}" * bool(found))
