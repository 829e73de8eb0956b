"""The phase that only counts the items which pass some conditions."""

from collections.abc import Sequence

import numpy as np

from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.tree import Condition, Negation
from gpucli.gpu.recording import Rounds
from gpucli.passes.monoid import NOTHING
from gpucli.passes.reduction import reduce_arrays
from gpucli.plan.phase import Phase, Portion, Work, places_of


class CountMatches(Phase[int]):
    def __init__(self, label: str, conditions: Sequence[Condition]) -> None:
        self.label, self.query = label, Query((), tuple(conditions))

    def start(self) -> int:
        return 0

    def on_gpu(self, work: Work, portions: Sequence[Portion[int]]) -> Rounds[list[int]]:
        awaited = reduce_arrays(work.gpu, self.label, work.items, self.query, NOTHING, places_of(portions))
        yield
        return [tally.kept for tally in awaited.read()[1]]

    def on_numpy(self, columns: Columns, portion: Portion[int]) -> int:
        return int(np.count_nonzero(self.query.mask(columns)))

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later


def counting_nulls(schema: Schema) -> CountMatches:
    """It counts the rows with a null in any column that is used, whatever --where keeps."""
    return CountMatches("nulls", [Negation(schema.has_no_null)])
