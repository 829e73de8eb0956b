"""The aggregates that are one operator on the items themselves, such as sum and min."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpucli.aggregates.base import Aggregate, Locate, Request
from gpucli.aggregates.best import PickedItem
from gpucli.expr.aggregate_table import AGGREGATES
from gpucli.expr.tree import Comparison, Value, Verdict, cast
from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import Span
from gpucli.ground.errors import BadInput
from gpucli.passes.items import Rows, value_settings
from gpucli.passes.lines import Lines, RaggedLines
from gpucli.passes.monoid import Monoid
from gpucli.types.comparison import Number, rounded
from gpucli.types.elements import BOOL, Array, DType, ElementType, sum_type
from gpucli.types.layout import Layout
from gpucli.types.results import Item
from gpucli.types.times import NOT_A_TIME


class _Operation(NamedTuple):
    ufunc: np.ufunc
    wgsl: str  # Combines `a` and `b` of type {T}, in wgsl/monoids/exact.wgsl.
    identity: Callable[[Any, Any], Any]  # From the type's lowest and highest values.
    widens: bool = False  # Integers are accumulated in 64 bits.
    bitwise: bool = False


_OPERATIONS = {
    "sum": _Operation(np.add, "add_{T}(a, b)", lambda low, high: 0, widens=True),
    "prod": _Operation(np.multiply, "multiply_{T}(a, b)", lambda low, high: 1, widens=True),
    "min": _Operation(np.minimum, "pick(a, b, false)", lambda low, high: high),
    "max": _Operation(np.maximum, "pick(a, b, true)", lambda low, high: low),
    "and": _Operation(np.bitwise_and, "a & b", lambda low, high: -1 if low else high, bitwise=True),
    "or": _Operation(np.bitwise_or, "a | b", lambda low, high: 0, bitwise=True),
    "xor": _Operation(np.bitwise_xor, "a ^ b", lambda low, high: 0, bitwise=True),
}


def result_type(name: str, element: ElementType, wanted: ElementType | None) -> ElementType:
    """The type in which an operator accumulates these elements, given any --dtype."""
    operator = _OPERATIONS[name]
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
        return sum_type(element) if element.is_float or operator.widens else element
    if wanted.is_float and wanted.size < 4:
        raise BadInput(f"--dtype {wanted.name} is too narrow to accumulate in; use f32")
    if element.is_float and not wanted.is_float:
        raise BadInput(f"--dtype {wanted.name} would cut {element.name} items to integers; use f32 or f64")
    if wanted == BOOL and (operator.widens or element != BOOL):
        raise BadInput("--dtype bool is only for bool items, with min, max, and, or, or xor")
    return wanted


def _type_for_times(name: str, element: ElementType, wanted: ElementType | None) -> ElementType:
    allowed = [each for each in _OPERATIONS if element.kind in AGGREGATES[each].times]
    if name not in allowed:
        advice = f"use --op {' or '.join(allowed)}, or work on the ticks with --map 'i64(x)'"
        raise BadInput(f"{element.name} items are {element.kind}s, which have no {name}; {advice}")
    if wanted not in (None, element):
        raise BadInput(f"--dtype is not for {element.kind}s; cast them, as in --map '{wanted and wanted.name}(x)'")
    return element


def of_tests(request: Request) -> Aggregate:
    """`any`, `all` or `count`. For the first two, any number but 0 is true."""
    value = request.query.value
    if value.type.is_time or (request.name == "count" and value.type != BOOL):
        raise BadInput(f"--op {request.name} needs bools, not {value.type.name}; give a test, as in --map 'x > 0'")
    test = value if value.type == BOOL else Verdict(Comparison("!=", value, 0.0))
    name = {"any": "or", "all": "and", "count": "sum"}[request.name]
    return request._replace(name=name, query=request.query._replace(values=(test,))).aggregate()


class Operator(Aggregate):
    """This is for those that never round: float_operators.py has the rest. Partials are values of the result's type.

    Integers wrap. NaN carries, unless it is skipped. Of 0.0 and -0.0, min and max may give either.
    """

    def __init__(self, request: Request) -> None:
        name, self.query, use, wanted, initial, skip_nan, _ = self.request = request
        self.label, self.element = request.label, self.query.value.type
        self.result = result_type(name, self.element, wanted)
        operation = _OPERATIONS[name]  # Not stored, because lambdas cannot be pickled.
        # f16 is compared as f32, which holds it exactly, and written back as f16.
        self.dtype: DType = self.result.dtype if wanted or operation.widens else self.element.dtype
        self.picks, self.needs_f64 = name in ("min", "max"), self.rounds and self.result.size == 8
        self.skips_nan = skip_nan and self.picks and self.result.has_nan
        self.ufunc = {"min": np.fmin, "max": np.fmax}[name] if self.skips_nan else operation.ufunc
        self.slot_ufunc = None if self.rounds else self.ufunc
        nan = NOT_A_TIME if self.element.is_time else math.nan
        self.empty_value = nan if self.skips_nan else operation.identity(*self._range())
        self.identity = self._partial(self.empty_value)
        if initial is not None:
            self.initial = self._partial(self._checked_initial(initial))
        # An exclusive min or max starts from an infinity, which most fp8 types lack.
        starts_apart = initial is not None or (use == "exclusive" and self.element.minifloat)
        gives_items = self.picks and not wanted and not starts_apart
        self.fields = {"value": Layout.of_type(self.element) if gives_items else Layout.of(self.dtype)}

    def gpu_operands(self, values: Sequence[Value]) -> Sequence[Value]:
        return [cast(values[0], self.result)]

    def monoid(self, exactly: bool = False) -> Monoid:
        combined = _OPERATIONS[self.request.name].wgsl.format(T=self.result.wgsl_name)
        return Monoid(
            "exact",
            {**self._state_settings(), "COMBINED": combined, "SKIP_NAN": self.skips_nan},
            np.dtype(f"<u{self.result.gpu_size}"),
            is_exact=not self.result.is_float,  # Equal floats may differ in their bits.
            is_vector=True,
        )

    def from_states(self, states: Array) -> Array:
        return states.astype(f"<u{self.result.size}", copy=False).view(self.result.dtype)

    def to_states(self, partials: Array) -> Array:
        values = partials.astype(self.result.dtype, copy=False)
        return values.view(f"<u{self.result.size}").astype(f"<u{self.result.gpu_size}")

    def rows(self, finished: Span, locate: Locate = np.asarray) -> Rows:
        return Rows(finished, self.result.gpu_size, self.result.dtype)

    def lift(self, values: Sequence[Array]) -> Array:
        return values[0].astype(self.result.dtype, copy=False)

    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        return self.merged(self.lift(values), lines)

    def merged(self, partials: Array, lines: Lines) -> Array:
        return lines.reduce(self.ufunc, partials)

    def combine(self, earlier: Array, later: Array) -> Array:
        return np.asarray(self.ufunc(earlier, later))

    def accumulate(self, partials: Array, lines: Lines) -> Array:
        if isinstance(lines, RaggedLines):
            return super().accumulate(partials, lines)
        if lines.count == 1:  # NumPy lets go of the GIL for a flat array, but not for a few lines.
            return lines.shaped(self.ufunc.accumulate(partials, dtype=partials.dtype.type))
        return self.ufunc.accumulate(lines.shaped(partials), axis=1, dtype=partials.dtype.type)

    def finish(self, partials: Array) -> Sequence[Array]:
        return [partials.astype(self.dtype, copy=False)]

    def of_nothing(self) -> Item | None:
        if self.request.initial is not None:
            return super().of_nothing()
        return None if self.picks else np.array([self.empty_value], self.dtype)[0]

    def for_empty_lines(self) -> Aggregate:
        """The identity of min or max would pass for an item."""
        if not self.picks or self.skips_nan or self.initial is not None:
            return self
        return PickedItem(self.gpu_query, self.request.name == "max", self.fields["value"], self.label)

    def _partial(self, value: Any) -> Array:
        return self.lift([np.array([value], self.result.dtype)])

    def _checked_initial(self, number: Number) -> Any:
        if self.result.kind == "date":
            raise BadInput("--initial is not for dates; bound them instead, as in --map \"min(x, '2024-01-01')\"")
        if self.result.is_float:
            return rounded(number, "f16" if self.dtype == np.float16 else self.result.name)
        low, high = self._range()
        if not low <= number <= high or number != int(number):
            raise BadInput(f"--initial must be a whole number from {low} to {high}, to fit {self.result.name}")
        return int(number)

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
