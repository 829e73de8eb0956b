"""The phase that writes out a value of each item. `cat --map` is just that, and `--verify` uses it too."""

from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import Value
from gpucli.gpu.recording import Rounds
from gpucli.passes.compaction import payload_rows
from gpucli.passes.items import evaluated
from gpucli.plan.phase import Pending, Portion, StatelessPhase, Work, writing_at


class WriteValues(StatelessPhase):
    """Each goes to its item's own position in the sink."""

    def __init__(self, label: str, value: Value) -> None:
        self.label, self.query = label, Query((value,))

    def on_chunk(self, work: Work, portion: Portion[None]) -> Rounds[None]:
        value, chunk = self.query.value, portion.chunk
        rows = payload_rows(evaluated(work.gpu, self.label, work.items, value), Payload.computed_as(value))
        work.deliver(rows, chunk.size, portion.sink, chunk.start)
        yield

    def on_numpy(self, columns: Columns, portion: Portion[None]) -> Pending[None]:
        return writing_at(portion.chunk.start, evaluate(self.query.value, columns), portion.sink)
