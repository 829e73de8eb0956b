"""The operators of scan and reduce: their types, identities, and how totals merge on the host."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpucli.expr.tree import Value, cast
from gpucli.gpu.assembly import Settings
from gpucli.ground.errors import BadInput
from gpucli.passes.items import value_settings
from gpucli.passes.monoid import Carry, Monoid
from gpucli.types.comparison import Number, rounded
from gpucli.types.elements import BOOL, TYPES, Array, DType, ElementType, real_type
from gpucli.types.times import NOT_A_TIME


class Operator(NamedTuple):
    ufunc: np.ufunc
    wgsl: str  # Combines `a` and `b` of type {T}, in wgsl/monoids/exact.wgsl.
    identity: Callable[[Any, Any], Any]  # From the type's lowest and highest values.
    widens: bool = False  # Integers are accumulated in 64 bits.
    bitwise: bool = False


OPERATORS = {
    "sum": Operator(np.add, "add_{T}(a, b)", lambda low, high: 0, widens=True),
    "prod": Operator(np.multiply, "multiply_{T}(a, b)", lambda low, high: 1, widens=True),
    "min": Operator(np.minimum, "pick(a, b, false)", lambda low, high: high),
    "max": Operator(np.maximum, "pick(a, b, true)", lambda low, high: low),
    "and": Operator(np.bitwise_and, "a & b", lambda low, high: -1 if low else high, bitwise=True),
    "or": Operator(np.bitwise_or, "a | b", lambda low, high: 0, bitwise=True),
    "xor": Operator(np.bitwise_xor, "a ^ b", lambda low, high: 0, bitwise=True),
}


class Total(NamedTuple):
    """A partial for each line. A float sum also keeps its rounding error, so that many chunks cost no accuracy."""

    value: Array
    error: Array | float = 0.0


def result_type(name: str, element: ElementType, wanted: ElementType | None) -> ElementType:
    """The type in which an operator accumulates these elements, given any --dtype."""
    operator = OPERATORS[name]
    if element.is_time:
        return _type_for_times(name, element, wanted)
    if wanted and wanted.is_time:
        raise BadInput(
            f"--dtype {wanted.name} is not for {element.name} items; cast them, as in --map '{wanted.name}(x)'"
        )
    if operator.bitwise and (element.is_float or (wanted and wanted.is_float)):
        floating = element if element.is_float else wanted or element
        raise BadInput(f"--op {name} needs integers or bool, not {floating.name}")
    if wanted is None:
        if element.is_float:
            return real_type(element)
        return TYPES["u64" if element.kind == "unsigned" else "i64"] if operator.widens else element
    if wanted.is_float and wanted.size < 4:
        raise BadInput(f"--dtype {wanted.name} is too narrow to accumulate in; use f32")
    if element.is_float and not wanted.is_float:
        raise BadInput(f"--dtype {wanted.name} would cut {element.name} items to integers; use f32 or f64")
    if wanted == BOOL and (operator.widens or element != BOOL):
        raise BadInput("--dtype bool is only for bool items, with min, max, and, or, or xor")
    return wanted


def _type_for_times(name: str, element: ElementType, wanted: ElementType | None) -> ElementType:
    allowed = ("min", "max") if element.kind == "date" else ("sum", "min", "max")
    if name not in allowed:
        advice = f"use --op {' or '.join(allowed)}, or work on the ticks with --map 'i64(x)'"
        raise BadInput(f"{element.name} items are {element.kind}s, which have no {name}; {advice}")
    if wanted not in (None, element):
        raise BadInput(f"--dtype is not for {element.kind}s; cast them, as in --map '{wanted and wanted.name}(x)'")
    return element


class Arithmetic:
    """An operator on elements of one type. This is for those that never round: float_operators.py has the rest.

    The host works on *partials*, and the GPU on *states*. Here both are simply values of the result's type.
    """

    rounds = False

    def __init__(self, name: str, element: ElementType, wanted: ElementType | None, skip_nan: bool) -> None:
        self.name, self.element = name, element
        self.result = result_type(name, element, wanted)
        operator = OPERATORS[name]  # Not stored, because phases are pickled and lambdas cannot be.
        # f16 is compared as f32, which holds it exactly, and written back as f16.
        self.dtype: DType = self.result.dtype if wanted or operator.widens else element.dtype
        self.picks = name in ("min", "max")
        self.skips_nan = skip_nan and self.picks and self.result.has_nan
        self.ufunc = {"min": np.fmin, "max": np.fmax}[name] if self.skips_nan else operator.ufunc
        # What no items give, and what --initial defaults to.
        nan = NOT_A_TIME if element.is_time else math.nan
        self.empty_value = nan if self.skips_nan else operator.identity(*self._range())

    @property
    def needs_f64(self) -> bool:
        return self.rounds and self.result.size == 8

    @property
    def identity(self) -> Array:
        """The one partial that changes no other."""
        return self.lift(np.array([self.empty_value], self.result.dtype))

    def operand(self, value: Value) -> Value:
        """What the monoids must be given of each item."""
        return cast(value, self.result)

    def monoid(self, exactly: bool = False) -> Monoid:
        """If it tallies tiny items, the work must be done again `exactly`."""
        combined = OPERATORS[self.name].wgsl.format(T=self.result.wgsl_name)
        return Monoid(
            "exact",
            {**self._state_settings(), "COMBINED": combined, "SKIP_NAN": self.skips_nan},
            np.dtype(f"<u{self.result.gpu_size}"),
            is_exact=not self.result.is_float,  # Equal floats may differ in their bits.
            is_vector=True,
        )

    def needs_exactness(self, carry: Array) -> bool:
        """Whether the partials that come before the items are themselves too tiny for the faster monoid."""
        return False

    def from_states(self, states: Array) -> Array:
        return states.astype(f"<u{self.result.size}", copy=False).view(self.result.dtype)

    def to_states(self, partials: Array) -> Array:
        return self.finish(partials).view(f"<u{self.result.size}").astype(f"<u{self.result.gpu_size}")

    def as_carry(self, partials: Array) -> Carry:
        return Carry(self.to_states(partials).tobytes())

    def initial(self, number: Number | None) -> Total:
        if number is None:
            value = self.empty_value
        elif self.result.kind == "date":
            raise BadInput("--initial is not for dates; bound them instead, as in --map \"min(x, '2024-01-01')\"")
        elif self.result.is_float:
            value = rounded(number, "f16" if self.dtype == np.float16 else self.result.name)
        else:
            low, high = self._range()
            if not low <= number <= high or number != int(number):
                raise BadInput(f"--initial must be a whole number from {low} to {high}, to fit {self.result.name}")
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
        return np.asarray(
            self.ufunc.reduce(lines, axis=1, dtype=lines.dtype.type, initial=self.identity[0]).reshape(-1)
        )

    def accumulate(self, lines: Array) -> Array:
        """The inclusive running partials, along the middle axis."""
        if lines.size == lines.shape[1]:  # NumPy lets go of the GIL for a flat array, but not for a few lines.
            return self.ufunc.accumulate(lines.reshape(-1), dtype=lines.dtype.type).reshape(lines.shape)
        return self.ufunc.accumulate(lines, axis=1, dtype=lines.dtype.type)

    @property
    def allows_any_order(self) -> bool:
        """Whether a chunk's partials may be combined one by one, without a tree."""
        return not self.rounds

    def reduce_slots(self, partials: Array, slots: Array, size: int) -> Array:
        """To one partial for each of `size` slots, given each one's slot. Only if it `allows_any_order`."""
        totals = np.repeat(self.identity, size)
        self.ufunc.at(totals, slots, partials)
        return totals

    def reduce_groups(self, partials: Array, starts: Array) -> Array:
        """To one partial for each stretch of them."""
        return self.ufunc.reduceat(partials, starts, dtype=partials.dtype.type)

    def accumulate_groups(self, partials: Array, starts: Array) -> Array:
        """Running totals that begin anew at each start."""
        is_first = np.zeros(len(partials), bool)
        is_first[starts] = True
        return self._accumulate_pairs(partials, is_first)

    def _accumulate_pairs(self, partials: Array, is_first: Array) -> Array:
        """By scanning the totals of pairs: a tree, which keeps float sums accurate."""
        totals, paired = partials.copy(), len(partials) // 2 * 2
        if paired:
            earlier, later = partials[:paired:2], partials[1::2]
            pairs = np.where(is_first[1::2], later, self.combine(earlier, later))
            totals[1::2] = self._accumulate_pairs(pairs, is_first[:paired:2] | is_first[1::2])
            totals[2::2] = np.where(is_first[2::2], partials[2::2], self.combine(totals[1:-1:2], partials[2::2]))
        return totals

    def _state_settings(self) -> Settings:
        """For wgsl/monoids/value_state.wgsl."""
        high, low = divmod(int(self.to_states(self.identity)[0]), 1 << 32)
        return {**value_settings(self.result), "IDENTITY_LOW": low, "IDENTITY_HIGH": high}

    def _range(self) -> tuple[Any, Any]:
        if self.result.is_float:
            return -math.inf, math.inf
        if self.result == BOOL:
            return 0, 1
        if self.result.is_time:
            return NOT_A_TIME + 1, -(NOT_A_TIME + 1)
        return np.iinfo(self.result.dtype).min, np.iinfo(self.result.dtype).max
