"""log(sum(exp(x))), which overflows only if its result does."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpucli.aggregates.base import Aggregate, Request
from gpucli.expr.tree import Apply, Value, cast
from gpucli.passes.items import value_settings
from gpucli.passes.lines import Lines
from gpucli.passes.monoid import Monoid
from gpucli.plan.operation import Tolerance
from gpucli.types.comparison import rounded
from gpucli.types.elements import F64, Array
from gpucli.types.layout import Layout

_PARTIAL = np.dtype([("power", "<f8"), ("factor", "<f8")])


class LogSumExp(Aggregate):
    """A partial holds the sum as factor * e^power, for a whole power. No items give -inf, and NaN carries."""

    rounds = True

    def __init__(self, request: Request) -> None:
        self.label, self.query, self.real = request.label, request.query, request.real_type(takes_initial=True)
        self.fields, self.needs_f64 = {"value": Layout.of_type(self.real)}, self.real == F64
        self.identity = np.array([(-np.inf, 0)], _PARTIAL)
        if request.initial is not None:
            self.initial = self.lift([np.array([rounded(request.initial, self.real.name)])])

    def monoid(self, exactly: bool = False) -> Monoid:
        state = np.dtype([("power", self.real.dtype), ("factor", self.real.dtype)])
        settings = {**value_settings(self.real), "REAL": self.real.name}
        return Monoid("logsumexp", settings, state, is_vector=True, is_costly=True)

    def gpu_operands(self, values: Sequence[Value]) -> Sequence[Value]:
        value = cast(values[0], self.real)
        power = Apply("round", self.real, (value,))
        return [power, Apply("exp", self.real, (Apply("subtract", self.real, (value, power)),))]

    def from_states(self, states: Array) -> Array:
        return states.astype(_PARTIAL)

    def to_states(self, partials: Array) -> Array:
        return partials.astype(self.monoid().state)

    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        return _sums(values[0].astype(self.real.dtype, copy=False), 1.0, lines)

    def merged(self, partials: Array, lines: Lines) -> Array:
        return _sums(partials["power"], lines.shaped(partials["factor"]), lines)

    def finish(self, partials: Array) -> Sequence[Array]:
        return [(partials["power"] + np.log(partials["factor"])).astype(self.real.dtype)]

    def tolerances(self, length: int) -> Mapping[str, Tolerance]:
        bound = 1e-13 if self.needs_f64 else 1e-5  # The sum's relative error is its logarithm's absolute one.
        return {"value": Tolerance(bound, bound)}


def _sums(powers: Array, factors: Array | float, lines: Lines) -> Array:
    sums = np.empty(lines.count, _PARTIAL)
    highest = sums["power"] = np.rint(lines.reduce(np.maximum, powers))
    terms = factors * np.exp(np.subtract(lines.shaped(powers), lines.spread(highest), dtype=np.float64))
    sums["factor"] = np.where(np.isfinite(highest), lines.reduce(np.add, terms), 1)
    return sums
