"""`mean`, `var` and `std`: the figures of `stats`, but with NaN and infinities carried as NumPy carries them."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpucli.aggregates.base import Request, Total
from gpucli.aggregates.summary import Summary
from gpucli.expr.tree import Comparison
from gpucli.gpu.recording import Recording, Rounds
from gpucli.passes.arrays import ArrayPlace
from gpucli.passes.items import Items, value_settings
from gpucli.passes.monoid import NOTHING, Monoid
from gpucli.passes.reduction import reduce_arrays
from gpucli.plan.operation import Tolerance
from gpucli.types.elements import Array
from gpucli.types.layout import Layout


def moment_of(request: Request) -> "Moments":
    return Moments(request, {"value": request.name})


class Moments(Summary):
    """No items give NaN."""

    def __init__(self, request: Request, wanted: Mapping[str, str]) -> None:
        """`wanted` says which moment each field holds."""
        super().__init__(request.query, label=request.label)
        self.real, self._wanted = request.real_type(), wanted
        self.fields = dict.fromkeys(wanted, Layout.of_type(self.real))

    def for_empty_lines(self) -> Summary:
        return self

    def monoid(self, exactly: bool = False) -> Monoid:
        settings = {
            **value_settings(self.element, self.real),
            "REAL": self.real.name,
            "MEMBERS": ", ".join(f"field_{at}: Bits_{self.real.name}" for at in range(len(self._wanted))),
            "MOMENTS": ", ".join(f"{name}_of(state)" for name in self._wanted.values()),
        }
        size = self.real.size * len(self._wanted)
        return super().monoid()._replace(name="mean_and_spread", settings=settings, finished_size=size)

    def tolerances(self, length: int) -> Mapping[str, Tolerance]:
        tiniest = float(np.finfo(self.real.dtype).smallest_subnormal)
        bounds = {"mean": Tolerance(1e-5, tiniest, "mean magnitude"), "std": Tolerance(1e-5, tiniest)}
        return {field: bounds.get(name, Tolerance(2e-5, tiniest)) for field, name in self._wanted.items()}

    def fold_arrays(
        self, gpu: Recording, items: Items, places: Sequence[ArrayPlace], before: Total | None
    ) -> Rounds[tuple[Array, list[int]]]:
        """A Summary's quick step does not tell the two infinities apart. Where there are any, a second round does."""
        partials, kept = yield from super().fold_arrays(gpu, items, places, before)
        if self.element.is_float and partials["above"].any():
            lowest = self.query.where(Comparison("==", self.query.value, -np.inf))
            awaited = reduce_arrays(gpu, self.label, items, lowest, NOTHING, places)
            yield
            partials["below"] = [tally.kept for tally in awaited.read()[1]]
            partials["above"] -= partials["below"]
        return partials, kept

    def finish(self, partials: Array) -> Sequence[Array]:
        figures = [self.moment(name, partials) for name in self._wanted.values()]
        carried = np.zeros(len(partials))  # The sum of the values that are not finite.
        for count, value in (("below", -np.inf), ("above", np.inf), ("nans", np.nan)):
            carried[partials[count] != 0] += value
        for name, each in zip(self._wanted.values(), figures, strict=True):
            np.copyto(each, carried if name == "mean" else np.nan, where=carried != 0)
        return [each.astype(self.real.dtype) for each in figures]
