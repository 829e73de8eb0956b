"""`norm` and `average`. Their sums keep an exponent apart, so only a result can overflow or underflow."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpucli.aggregates.base import ZERO_EXPONENT, Aggregate, Request
from gpucli.expr.tree import Value, cast
from gpucli.passes.items import value_settings
from gpucli.passes.lines import Lines
from gpucli.passes.monoid import Monoid
from gpucli.plan.operation import Tolerance
from gpucli.types.elements import F64, Array
from gpucli.types.layout import Layout

_SCALED = np.dtype([("factor", "<f8"), ("exponent", "<i4")])  # factor * 2^exponent
_SURELY_NORMAL = 2.0**-900  # What underflowed beside a sum this large does not show.


class _ScaledSums(Aggregate):
    """A partial has a scaled sum for each of `sums`."""

    rounds = True
    name: str  # Of its monoid.
    sums: tuple[str, ...]

    def __init__(self, request: Request) -> None:
        self.label, self.query, self.real = request.label, request.query, request.real_type()
        self.fields, self.needs_f64 = {"value": Layout.of_type(self.real)}, self.real == F64
        self.identity = self._partials([_scaled(np.zeros(1), 0)] * len(self.sums))
        scaled = np.dtype([("factor", self.real.dtype), ("exponent", "<i4")], align=True)
        self._state = np.dtype([(name, scaled) for name in self.sums])

    def monoid(self, exactly: bool = False) -> Monoid:
        settings = {**value_settings(self.real), "REAL": self.real.name}
        return Monoid(
            self.name,
            settings,
            self._state,
            is_vector=len(self.sums) == 1,
            is_costly=True,
            finished_size=self.real.size,
        )

    def gpu_operands(self, values: Sequence[Value]) -> Sequence[Value]:
        return [cast(value, self.real) for value in values]

    def from_states(self, states: Array) -> Array:
        return states.astype(self.identity.dtype)

    def to_states(self, partials: Array) -> Array:
        return partials.astype(self._state)

    def merged(self, partials: Array, lines: Lines) -> Array:
        return self._partials([_summed(partials[name], lines) for name in self.sums])

    def _sum_of_products(self, a: Array | float, b: Array, lines: Lines) -> Array:
        totals = lines.reduce(np.add, np.multiply(a, b, dtype=np.float64))
        if self.real != F64 or (np.isfinite(totals) & (np.abs(totals) > _SURELY_NORMAL)).all():
            return _scaled(totals, 0)
        (a, a_exponents), (b, b_exponents) = (np.frexp(np.asarray(each, np.float64)) for each in (a, b))
        return _summed(_scaled(a * b, a_exponents + b_exponents), lines)

    def _partials(self, sums: Sequence[Array]) -> Array:
        partials = np.empty(len(sums[0]), [(name, _SCALED) for name in self.sums])
        for name, each in zip(self.sums, sums, strict=True):
            partials[name] = each
        return partials


class Norm(_ScaledSums):
    """The L2 norm. No items give 0, and NaN carries."""

    name, sums = "norm", ("squares",)

    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        return self._partials([self._sum_of_products(values[0], values[0], lines)])

    def finish(self, partials: Array) -> Sequence[Array]:
        factors, exponents = partials["squares"]["factor"], partials["squares"]["exponent"]
        return [np.ldexp(np.sqrt(factors * (1 + (exponents & 1))), exponents >> 1).astype(self.real.dtype)]

    def tolerances(self, length: int) -> Mapping[str, Tolerance]:
        return {"value": Tolerance(1e-5, float(np.finfo(self.real.dtype).smallest_subnormal))}


class Average(_ScaledSums):
    """The mean of the first value, with the second as its weight. No items, or no weight, give NaN."""

    name, sums = "average", ("total", "weight")

    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        items, weights = values
        return self._partials([self._sum_of_products(each, weights, lines) for each in (items, 1.0)])

    def finish(self, partials: Array) -> Sequence[Array]:
        total, weight = partials["total"], partials["weight"]
        means = np.ldexp(total["factor"] / weight["factor"], total["exponent"] - weight["exponent"])
        return [np.where(weight["factor"], means, np.nan).astype(self.real.dtype)]

    def tolerances(self, length: int) -> Mapping[str, Tolerance]:
        return {"value": Tolerance(1e-5, float(np.finfo(self.real.dtype).smallest_subnormal), "mean magnitude")}


def _scaled(factors: Array, exponents: Array | int) -> Array:
    """With a factor from a half up to 1, unless it is zero or not finite."""
    scaled = np.empty(factors.shape, _SCALED)
    scaled["factor"], shifts = np.frexp(factors)
    scaled["exponent"] = np.where(factors, exponents + shifts, ZERO_EXPONENT)
    return scaled


def _summed(terms: Array, lines: Lines) -> Array:
    top = lines.reduce(np.maximum, terms["exponent"])
    aligned = np.ldexp(lines.shaped(terms["factor"]), lines.shaped(terms["exponent"]) - lines.spread(top))
    return _scaled(lines.reduce(np.add, aligned), top)
