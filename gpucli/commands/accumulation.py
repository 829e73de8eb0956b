"""What scan and reduce share: the options that choose an aggregate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from gpucli.aggregates.base import Aggregate, Request
from gpucli.expr.evaluation import Columns, evaluate, fixed
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Rewrite, Selection
from gpucli.io.source import Source
from gpucli.plan.operation import Operation, Program, Tolerance, once_for_each
from gpucli.plan.segments import Offsets
from gpucli.types.comparison import Number, rounded
from gpucli.types.elements import F64
from gpucli.types.layout import Field


@dataclass(frozen=True)
class Accumulation(Operation):
    """The items are combined in order, after any `initial`.

    No items give that, or else null for min and max, or else the identity. Integers wrap in the result's type. Float
    sums and products round. NaN carries forward, unless it is skipped. Of 0.0 and -0.0, min and max may give either.
    """

    selection: Selection
    axes: tuple[int, ...] = ()
    offsets: Offsets | None = None
    operator: str = "sum"
    dtype: Field | None = None
    initial: Number | None = None

    @property
    def use(self) -> Literal["reduce", "inclusive", "exclusive"]:
        return "reduce"

    def aggregate_of(self, source: Source) -> Program[Aggregate]:
        """It is a program, because a user's operator takes a GPU to make."""
        yield from ()
        return self._aggregate(source.schema)

    def needs_f64(self, source: Source) -> bool:
        return self._aggregate(source.schema).needs_f64 or super().needs_f64(source)

    @once_for_each
    def item_fields(self, schema: Schema) -> Mapping[str, Field]:
        picks_an_item = self._aggregate(schema).picks and not self.dtype
        return dict.fromkeys(("value", "total"), self.selection.number_field(schema)) if picks_an_item else {}

    def tolerance(self, source: Source) -> Mapping[str, Tolerance]:
        tolerance = self._aggregate(source.schema).tolerances(source.length).get("value")
        return dict.fromkeys(("items", "value", "total"), tolerance) if tolerance else {}

    def rewritten(self, rewrite: Rewrite) -> Self:
        initial = self.initial
        if initial is not None:
            initial = float(evaluate(rewrite(fixed(rounded(initial, "f64"), F64)), Columns({}, 1))[0])
        return replace(self, selection=self.selection._replace(rewrite=rewrite), dtype=None, initial=initial)

    @once_for_each
    def _aggregate(self, schema: Schema) -> Aggregate:
        query, wanted = self.selection.number_query(schema), self.dtype.element if self.dtype else None
        return Request(self.operator, query, self.use, wanted, self.initial, self.selection.skip_nan).aggregate()
