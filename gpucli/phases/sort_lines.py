"""The phase of `sort --axis`, for chunks of whole lines."""

import numpy as np

from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Query
from gpucli.gpu.recording import Rounds
from gpucli.passes.compaction import gather, payload_rows, position_rows
from gpucli.passes.line_ranks import arranged, rank_lines
from gpucli.passes.lines import EvenLines
from gpucli.plan.chunks import Axis
from gpucli.plan.phase import CountingPhase, LinesPhase, Pending, Portion, Work
from gpucli.plan.segments import Segments
from gpucli.types.host_sort import order_of_keys
from gpucli.types.keys import narrow_keys


class SortLines(LinesPhase[int], CountingPhase):
    """It writes the payloads of the first `width` items of each line, or with no payload their positions along it.

    The order is stable, with NaN last. Its query must keep every item.
    """

    dry_runs_all_rounds = True

    def __init__(self, axis: Axis | Segments, query: Query, descending: bool, width: int) -> None:
        """The query's value is the key."""
        super().__init__(axis)
        self.query, self.descending, self.width = query, descending, width

    def on_chunk(self, work: Work, portion: Portion[int]) -> Rounds[int]:
        gpu, lines, payload = work.gpu, EvenLines(*portion.chunk.shape), self.query.payload
        width = min(self.width, lines.length)  # A dry run may try parts of lines.
        ranked = yield from rank_lines(gpu, "sort", work.items, lines, self.query.value, self.descending, width)
        order = arranged(gpu, "sort", ranked, lines, width, as_rows=not payload)
        if payload:
            rows = payload_rows(gather(gpu, "sort.gather", work.items, payload, order), payload)
        else:
            rows = position_rows(order, 0)
        work.deliver(rows, order.capacity, portion.sink, portion.chunk.first_line * self.width)
        return portion.chunk.size

    def on_numpy(self, columns: Columns, portion: Portion[int]) -> Pending[int]:
        shape, payload = portion.chunk.shape, self.query.payload
        keys = narrow_keys(evaluate(self.query.value, columns), self.query.value.type, self.descending)
        order = order_of_keys(keys.reshape(shape).swapaxes(1, 2)).swapaxes(1, 2)[:, : self.width]
        items = np.take_along_axis(payload.values(columns).reshape(shape), order, 1) if payload else order
        position = portion.chunk.first_line * self.width
        return Pending(columns.length, lambda _: portion.sink.write(position, items.reshape(-1)))
