"""The operators of scan and reduce: their types, identities, and how totals merge on the host."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpucli.gpu.assembly import Settings
from gpucli.ground.errors import BadInput
from gpucli.ops.base import field_setting, whole_words
from gpucli.ops.lines import Monoid
from gpucli.values.comparison import rounded
from gpucli.values.layout import Array, DType, Field, parse_type
from gpucli.values.syntax import Number


class Operator(NamedTuple):
    ufunc: np.ufunc
    identity: Callable[[Any, Any], Any]  # From the type's lowest and highest values.
    widens: bool = False
    bitwise: bool = False


OPERATORS = {
    "sum": Operator(np.add, lambda low, high: 0, widens=True),
    "prod": Operator(np.multiply, lambda low, high: 1, widens=True),
    "min": Operator(np.minimum, lambda low, high: high),
    "max": Operator(np.maximum, lambda low, high: low),
    "and": Operator(np.bitwise_and, lambda low, high: -1 if low else high, bitwise=True),
    "or": Operator(np.bitwise_or, lambda low, high: 0, bitwise=True),
    "xor": Operator(np.bitwise_xor, lambda low, high: 0, bitwise=True),
}


class Total(NamedTuple):
    """A partial for each line. A float sum also keeps its rounding error, so that the number of chunks
    costs no accuracy."""

    value: Array
    error: Array | float = 0.0


def result_type(name: str, field: Field, wanted: Field | None) -> Field:
    """The type in which an operator accumulates this field, given any --dtype."""
    operator = OPERATORS[name]
    if operator.bitwise and (field.is_float or (wanted and wanted.is_float)):
        floating = field if field.is_float else wanted or field
        raise BadInput(f"--op {name} needs integers or bool, not {floating.type} floats")
    if wanted is None:
        if field.is_float:
            return parse_type("f64" if field.size == 8 else "f32")
        return parse_type(("u64" if field.stored.kind == "u" else "i64") if operator.widens else field.type)
    if wanted.is_float and wanted.size < 4:
        raise BadInput(f"--dtype {wanted.type} is too narrow to accumulate in; use f32")
    if field.is_float and not wanted.is_float:
        raise BadInput(f"--dtype {wanted.type} would cut {field.type} items to integers; use f32 or f64")
    if wanted.type == "bool" and (operator.widens or field.type != "bool"):
        raise BadInput("--dtype bool is only for bool items, with min, max, and, or, or xor")
    return parse_type(wanted.type)


class Arithmetic:
    """An operator on one field. This class is for those that never round: see float_operators.py for the rest.

    The host works on *partials*, and the GPU on *states*. Here both are simply values of the result's type.
    """

    rounds = False

    def __init__(self, name: str, field: Field, dtype: Field | None = None, skip_nan: bool = False) -> None:
        self.name, self.field = name, field
        self.result = result_type(name, field, dtype)
        operator = OPERATORS[name]  # Not stored, because phases are pickled and lambdas cannot be.
        # f16 is compared as f32, which holds it exactly, and written back as f16.
        self.dtype: DType = self.result.dtype if dtype or operator.widens else field.dtype
        self.output_size = whole_words(self.result.size)  # Of each item that a scan leaves on the GPU.
        self.picks = name in ("min", "max")
        self.skips_nan = skip_nan and self.picks and self.result.is_float
        self.ufunc = {"min": np.fmin, "max": np.fmax}[name] if self.skips_nan else operator.ufunc
        # What no items give, and what --initial defaults to.
        self.empty_value = math.nan if self.skips_nan else operator.identity(*self._range())

    @property
    def state_size(self) -> int:
        return self.output_size

    @property
    def needs_f64(self) -> bool:
        return self.rounds and self.result.size == 8

    @property
    def identity(self) -> Array:
        """The one partial that changes no other."""
        return self.lift(np.array([self.empty_value], self.result.dtype))

    def monoid(self, field: Field | None = None, denormals: str = "none") -> Monoid:
        identity = self.state_bits(self.identity)
        settings: Settings = {
            "MONOID": "operator",
            "OPERATOR": self.name,
            "VALUE": field_setting(field or self.field),
            "RESULT": field_setting(self.result),
            "WIDE_STATE": self.state_size == 8,
            "DOUBLE": self.needs_f64,
            "IDENTITY_LOW": identity & 0xFFFFFFFF,
            "IDENTITY_HIGH": identity >> 32,
            "LARGEST": self.name == "max",
            "SKIP_NAN": self.skips_nan,
            "DENORMALS": denormals,
        }
        return Monoid(settings, np.dtype(f"<u{self.state_size}"), tallies=denormals == "detect")

    def denormal_modes(self, carry: Array | None = None) -> tuple[str, ...]:
        """The `denormals` of each monoid to try, until one tallies no tiny items."""
        return ("none",)

    def from_states(self, states: Array) -> Array:
        return states.astype(f"<u{self.result.size}", copy=False).view(self.result.dtype)

    def to_states(self, partials: Array) -> Array:
        return self.finish(partials).view(f"<u{self.result.size}").astype(f"<u{self.state_size}")

    def state_bits(self, partial: Array) -> int:
        return int.from_bytes(self.to_states(partial).tobytes(), "little")

    def initial(self, number: Number | None) -> Total:
        if number is None:
            value = self.empty_value
        elif self.result.is_float:
            value = rounded(number, "f16" if self.dtype == np.float16 else self.result.type)
        else:
            low, high = self._range()
            if not low <= number <= high or number != int(number):
                raise BadInput(f"--initial must be a whole number from {low} to {high}, to fit {self.result.type}")
            value = int(number)
        return Total(self.lift(np.array([value], self.result.dtype)))

    def lift(self, values: Array) -> Array:
        """Items as partials."""
        return values.astype(self.result.dtype, copy=False)

    def finish(self, partials: Array) -> Array:
        """Partials as values of the result's type."""
        return partials.astype(self.result.dtype, copy=False)

    def combine(self, earlier: Array, later: Array) -> Array:
        return np.asarray(self.ufunc(earlier, later))

    def merge(self, earlier: Total, later: Total) -> Total:
        return Total(self.combine(earlier.value, later.value))

    def resolve(self, total: Total) -> Array:
        """The total's partials, with any error added in."""
        return total.value

    def reduce(self, lines: Array) -> Array:
        """NumPy's reduction of (outer, length, inner) partials, to one for each line."""
        return np.asarray(self.ufunc.reduce(lines, axis=1, dtype=lines.dtype, initial=self.identity[0]).reshape(-1))

    def accumulate(self, lines: Array) -> Array:
        return self.ufunc.accumulate(lines, axis=1, dtype=lines.dtype)

    def _range(self) -> tuple[Any, Any]:
        if self.result.is_float:
            return -math.inf, math.inf
        if self.result.type == "bool":
            return 0, 1
        return np.iinfo(self.result.dtype).min, np.iinfo(self.result.dtype).max
