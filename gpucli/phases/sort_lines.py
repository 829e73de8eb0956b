"""The phase of `sort --axis`, for chunks of whole lines."""

import numpy as np

from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Query
from gpucli.gpu.recording import Rounds
from gpucli.passes.compaction import gather, payload_rows, position_rows
from gpucli.passes.line_ranks import arranged, rank_lines
from gpucli.plan.chunks import Axis, Chunk
from gpucli.plan.phase import AxisPhase, Pending, Segment, StatelessPhase, Work, writing_at
from gpucli.types.host_sort import order_of_keys
from gpucli.types.keys import narrow_keys


class SortLines(AxisPhase[None], StatelessPhase):
    """It writes the payloads of the first `width` items of each line, or with no payload their positions along it.

    The order is stable, with NaN last. Its query must keep every item.
    """

    dry_runs_all_rounds = True

    def __init__(self, axis: Axis, query: Query, descending: bool, width: int, skipped_rows: int) -> None:
        """The query's value is the key. `skipped_rows` are those that --rows left out before the start of each line."""
        super().__init__(axis)
        self.query, self.descending, self.width, self.skipped_rows = query, descending, width, skipped_rows

    def on_chunk(self, work: Work, segment: Segment[None]) -> Rounds[None]:
        gpu, shape, payload = work.gpu, segment.chunk.shape, self.query.payload
        width = min(self.width, shape[1])  # A dry run may try parts of lines.
        ranked = yield from rank_lines(gpu, "sort", work.items, shape, self.query.value, self.descending, width)
        order = arranged(gpu, "sort", ranked, shape, width, as_rows=not payload)
        if payload:
            rows = payload_rows(gather(gpu, "sort.gather", work.items, payload, order), payload)
        else:
            rows = position_rows(order, self.skipped_rows)
        work.deliver(rows, order.capacity, segment.sink, self._position(segment.chunk))

    def on_numpy(self, columns: Columns, segment: Segment[None]) -> Pending[None]:
        shape, payload = segment.chunk.shape, self.query.payload
        keys = narrow_keys(evaluate(self.query.value, columns), self.query.value.type, self.descending)
        order = order_of_keys(keys.reshape(shape).swapaxes(1, 2)).swapaxes(1, 2)[:, : self.width]
        items = (
            np.take_along_axis(payload.values(columns).reshape(shape), order, 1)
            if payload
            else order + self.skipped_rows
        )
        return writing_at(self._position(segment.chunk), items.reshape(-1), segment.sink)

    def _position(self, chunk: Chunk) -> int:
        return self.axis.first_line(chunk) * self.width
