"""Counts the rows that were left out because a table has a null in them."""

from collections.abc import Sequence

import numpy as np

from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.expr.tree import Condition, Junction, Negation
from gpucli.gpu.recording import Rounds
from gpucli.passes.monoid import NOTHING
from gpucli.passes.reduction import reduce_arrays
from gpucli.plan.phase import Phase, Portion, Work, places_of


class CountNulls(Phase[int]):
    """It counts the rows that fail any of these tests of `Schema.presence`, whatever --where keeps."""

    def __init__(self, presence: tuple[Condition, ...]) -> None:
        self.query = Query((), (Negation(Junction("and", presence)),))

    def start(self) -> int:
        return 0

    def on_gpu(self, work: Work, portions: Sequence[Portion[int]]) -> Rounds[list[int]]:
        awaited = reduce_arrays(work.gpu, "nulls", work.items, self.query, NOTHING, places_of(portions))
        yield
        return [tally.kept for tally in awaited.read()[1]]

    def on_numpy(self, columns: Columns, portion: Portion[int]) -> int:
        return int(np.count_nonzero(self.query.mask(columns)))

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later
