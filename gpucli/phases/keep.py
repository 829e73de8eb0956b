"""The phase that writes out the items which a query keeps, or their positions."""

import numpy as np

from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.gpu.recording import Rounds
from gpucli.io.slicing import Locator
from gpucli.passes.compaction import compact, payload_rows, position_rows
from gpucli.plan.phase import CountingPhase, Pending, Portion, Work


class Keep(CountingPhase):
    """They stay in order. Without a payload it writes their positions in the file. Its state counts them."""

    needs_earlier_state = True

    def __init__(self, label: str, query: Query, locator: Locator = Locator()) -> None:
        self.label, self.query, self.locator = label, query, locator

    def on_chunk(self, work: Work, portion: Portion[int]) -> Rounds[int]:
        kept, payload = compact(work.gpu, self.label, work.items, self.query), self.query.payload
        counted = kept.download_count(work.gpu)
        yield
        count = kept.read_count(counted)
        rows = (
            payload_rows(kept.items, payload)
            if payload
            else position_rows(kept.items, work.items.positions.first, self.locator)
        )
        work.deliver(rows, count, portion.sink, portion.before)
        return count

    def on_numpy(self, columns: Columns, portion: Portion[int]) -> Pending[int]:
        positions, payload = np.flatnonzero(self.query.mask(columns)), self.query.payload
        kept = payload.values(columns).take(positions) if payload else self.locator(positions + columns.first_position)
        return Pending(len(kept), lambda before: portion.sink.write(before, kept))
