"""`--expect`: an expression over a result's fields."""

import math
from fractions import Fraction

import numpy as np

from gpucli.comparison import Values, evaluate
from gpucli.errors import BadInput, CheckFailed
from gpucli.expression import Expression, Number, names
from gpucli.layout import Layout
from gpucli.report.values import flattened, plain
from gpucli.results import Fields


def check(expression: Expression, text: str, fields: Fields) -> None:
    values = dict(flattened(fields))
    used = list(dict.fromkeys(names(expression)))
    for name in used:
        # The parts of a null record are null too, if the items have such a field.
        group, _, part = name.partition(".")
        if name not in values and values.get(group, 0) is None and f",{part}:" in f",{fields.get('dtype')}":
            values[name] = None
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
        return Values(array, "bf16" if _is_bf16(name, fields) else field.type)

    if not np.all(evaluate(expression, look_up)):
        found = ", ".join(
            f"{name} is {'null' if values[name] is None else plain(values[name])}" for name in used if name in values
        )
        raise CheckFailed(f"--expect '{text}' is false" + f": {found}" * bool(found))


def _is_bf16(name: str, fields: Fields) -> bool:
    """An item of a bf16 array is reported as f32, but a literal must be rounded as the item was."""
    is_item = name in ("min", "max") or (name == "value" and "index" in fields)
    return is_item and fields.get("dtype") == "bf16"
