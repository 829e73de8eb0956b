"""The operators of scan and reduce: their types, identities, and how totals merge on the host."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpucli.comparison import rounded
from gpucli.errors import BadInput
from gpucli.expression import Number
from gpucli.gpu.assembly import Settings
from gpucli.layout import Array, DType, Field, parse_type
from gpucli.ops.base import Slack, field_setting, whole_words
from gpucli.ops.keys import scalar_bits
from gpucli.ops.lines import Monoid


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
_TINY = {"f32": 2.0**-63, "f64": 2.0**-959}  # As is_tiny in wgsl/monoids/operator.wgsl.
_BLOCK = 16


class Total(NamedTuple):
    """A value for each line. Float sums are held as f64 with their rounding error, so that the number
    of chunks costs no accuracy."""

    value: Array
    error: Array | float = 0.0


class Arithmetic:
    """An operator on one field, with the type in which it accumulates."""

    def __init__(self, name: str, field: Field, dtype: Field | None = None, skip_nan: bool = False) -> None:
        self.name, self.field = name, field
        self.result = parse_type(self._result_type(dtype))
        # f16 is compared as f32, which holds it exactly, and written back as f16.
        self.dtype: DType = self.result.dtype if dtype or self.operator.widens else field.dtype
        self.state_size = whole_words(self.result.size)
        self.rounds = self.result.is_float and self.operator.widens
        self.sums_floats = self.rounds and name == "sum"
        self.picks = name in ("min", "max")
        self.skips_nan = skip_nan and self.picks and self.result.is_float
        self.ufunc = {"min": np.fmin, "max": np.fmax}[name] if self.skips_nan else self.operator.ufunc
        self.identity = np.array(
            [math.nan if self.skips_nan else self.operator.identity(*self._range())], self.result.dtype
        )

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.name]  # Not stored, because phases are pickled and lambdas cannot be.

    @property
    def needs_f64(self) -> bool:
        return self.rounds and self.result.size == 8

    def monoid(self, field: Field | None = None, denormals: str = "detect") -> Monoid:
        """Float sums `detect` items so small that flushing would matter, and are then run to `keep` them."""
        identity = scalar_bits(self.identity[0], self.result)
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
            "DENORMALS": denormals if self.sums_floats else "none",
        }
        return Monoid(settings, np.dtype(f"<u{self.state_size}"), tallies=settings["DENORMALS"] == "detect")

    def denormals_beside(self, carry: Array) -> str:
        tiny = self.sums_floats and np.any((carry != 0) & (np.abs(carry) < _TINY[self.result.type]))
        return "keep" if tiny else "detect"

    def from_states(self, states: Array) -> Array:
        return states.astype(f"<u{self.result.size}", copy=False).view(self.result.dtype)

    def to_states(self, values: Array) -> Array:
        return values.view(f"<u{self.result.size}").astype(f"<u{self.state_size}")

    def initial(self, number: Number | None) -> Total:
        if number is None:
            return Total(self.identity)
        if self.result.is_float:
            value = rounded(number, "f16" if self.dtype == np.float16 else self.result.type)
            return Total(np.array([value], self.result.dtype))
        low, high = self._range()
        if not low <= number <= high or number != int(number):
            raise BadInput(f"--initial must be a whole number from {low} to {high}, to fit {self.result.type}")
        return Total(np.array([int(number)], self.result.dtype))

    def merge(self, earlier: Total | None, later: Total | None) -> Total | None:
        if earlier is None or later is None:
            return earlier or later
        if not self.sums_floats:
            return Total(self.ufunc(earlier.value, later.value))
        a, b = earlier.value.astype(np.float64), later.value.astype(np.float64)
        total = a + b
        lost = np.where(np.abs(a) >= np.abs(b), (a - total) + b, (b - total) + a)
        return Total(total, earlier.error + later.error + np.where(np.isfinite(total), lost, 0.0))

    def resolve(self, *totals: Total | None) -> Array:
        """The combination of these totals, in the result's type."""
        merged = None
        for total in totals:
            merged = self.merge(merged, total)
        assert merged
        value = merged.value + merged.error if self.sums_floats else merged.value
        return value.astype(self.result.dtype, copy=False)

    def lift(self, values: Array) -> Array:
        values = values.astype(self.result.dtype, copy=False)
        return values.astype(np.float64, copy=False) if self.sums_floats else values

    def reduce(self, lines: Array) -> Array:
        """NumPy's reduction of lifted (outer, length, inner) values."""
        if self.sums_floats:  # NumPy sums pairwise only along a contiguous axis.
            return np.asarray(np.ascontiguousarray(lines.swapaxes(1, 2)).sum(axis=2).reshape(-1))
        return np.asarray(self.ufunc.reduce(lines, axis=1, dtype=lines.dtype, initial=self.identity[0]).reshape(-1))

    def accumulate(self, lines: Array) -> Array:
        outer, length, inner = lines.shape
        if not self.sums_floats or length <= _BLOCK:
            return self.ufunc.accumulate(lines, axis=1, dtype=lines.dtype)
        # In blocks, because one long np.cumsum misses the promised accuracy.
        blocks = np.pad(lines, [(0, 0), (0, -length % _BLOCK), (0, 0)]).reshape(outer, -1, _BLOCK, inner).cumsum(2)
        blocks[:, 1:] += self.accumulate(blocks[:, :-1, -1])[:, :, None]
        return blocks.reshape(outer, -1, inner)[:, :length]

    def slack(self, count: int) -> Slack:
        if self.sums_floats:
            return Slack(1e-14 if self.result.size == 8 else 2e-6)
        info = np.finfo(self.result.dtype)
        return Slack(count * float(info.eps), float(info.tiny), multiplies=True)

    def _range(self) -> tuple[Any, Any]:
        if self.result.is_float:
            return -math.inf, math.inf
        if self.result.type == "bool":
            return 0, 1
        return np.iinfo(self.result.dtype).min, np.iinfo(self.result.dtype).max

    def _result_type(self, wanted: Field | None) -> str:
        field, widens = self.field, self.operator.widens
        if self.operator.bitwise and (field.is_float or (wanted and wanted.is_float)):
            floating = field if field.is_float else wanted or field
            raise BadInput(f"--op {self.name} needs integers or bool, not {floating.type} floats")
        if wanted is None:
            if field.is_float:
                return "f64" if field.size == 8 else "f32"
            return ("u64" if field.stored.kind == "u" else "i64") if widens else field.type
        if wanted.is_float and wanted.size < 4:
            raise BadInput(f"--dtype {wanted.type} is too narrow to accumulate in; use f32")
        if field.is_float and not wanted.is_float:
            raise BadInput(f"--dtype {wanted.type} would cut {field.type} items to integers; use f32 or f64")
        if wanted.type == "bool" and (widens or field.type != "bool"):
            raise BadInput("--dtype bool is only for bool items, with min, max, and, or, or xor")
        return wanted.type
