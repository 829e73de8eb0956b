"""The figures of `stats` for one flat array of any length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucli.aggregates.extremes import Extremes
from gpucli.aggregates.moments import FindMoments
from gpucli.aggregates.percentiles import CountInBuckets, Percentile, foreseeable, values_at_ranks
from gpucli.expr.query import Query
from gpucli.io.source import Source
from gpucli.plan.operation import Planner, Program
from gpucli.plan.sweep import Sweep, Uploads
from gpucli.types.elements import missing


class FlatStats:
    """Arrays that share one of these can share dispatches."""

    def __init__(self, query: Query, percentiles: Sequence[Percentile]) -> None:
        self._moments, self._counting = FindMoments(query), CountInBuckets(query, "stats.ranks")
        self._percentiles, self._element = percentiles, query.value.type

    def figures(self, planner: Planner, source: Source) -> Program[tuple[Any, ...]]:
        """count, nan, inf, min, max, mean, std, zeros, and each percentile. Those of finite items may be None."""
        sweep = Sweep(self._moments, source, uploads=Uploads() if self._percentiles else None)
        if self._percentiles:
            planner.foresee(foreseeable(self._counting, sweep))
        found, sums, zeros = yield from sweep.state()
        if not sums:
            return (*found, None, None, zeros, *[None] * len(self._percentiles))
        percentiles = (yield from self._percentiles_of(planner, sweep, found)) if self._percentiles else ()
        mean_and_std = (None, None) if self._element.kind == "date" else sums.mean_and_std(found.finite)
        return (*found, *mean_and_std, zeros, *percentiles)

    def record(self, planner: Planner, source: Source) -> Program[tuple[Any, ...]]:
        """The same as a record of an array has them, with NaN or NaT for None."""
        count, nan, inf, *figures = yield from self.figures(planner, source)
        no_item = missing(self._element)
        stand_ins = [no_item, no_item, np.nan, np.nan, 0, *[no_item] * len(self._percentiles)]
        return count, nan, inf, *(b if a is None else a for a, b in zip(figures, stand_ins, strict=True))

    def _percentiles_of(self, planner: Planner, sweep: Sweep[Any], found: Extremes) -> Program[list[Any]]:
        places = [percentile.place_among(found.finite) for percentile in self._percentiles]
        ranks = {each for rank, past in places for each in (rank, rank + bool(past))}
        values = yield from values_at_ranks(planner, self._counting, sweep, found, ranks)
        return [
            percentile.figure(values[rank], values[rank + bool(past)], past)
            for percentile, (rank, past) in zip(self._percentiles, places, strict=True)
        ]
