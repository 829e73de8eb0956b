"""Brings a small array to where the work is done, for later sweeps to be `given`."""

from typing import Any

from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import INPUT, Value
from gpucli.gpu.recording import Rounds
from gpucli.io.source import Source
from gpucli.passes.items import Items, evaluated
from gpucli.plan.chunks import flat_chunk
from gpucli.plan.operation import Program
from gpucli.plan.phase import ChunkPhase, Portion, Work
from gpucli.plan.sweep import Sweep
from gpucli.plan.uploads import Uploads
from gpucli.types.elements import Array


def fetched(source: Source, value: Value | None = None, uploads: Uploads | None = None) -> Program[Items | Array]:
    """The stored items, or a value of each: on the GPU, or for NumPy on the host. They must fit a buffer."""
    whole = [flat_chunk(0, source.length)]
    found: Items | Array = yield from Sweep(Fetch(source, value), source, fixed_chunks=whole, uploads=uploads).state()
    return found


class Fetch(ChunkPhase[Any]):
    """Its sweep must be one chunk. Its state is that chunk's items, where the work is done."""

    splittable = False

    def __init__(self, source: Source, value: Value | None = None) -> None:
        self.query = Query((value,)) if value else Query(payload=Payload(0, source.layout))

    def start(self) -> None:
        return None

    def on_chunk(self, work: Work, portion: Portion[Any]) -> Rounds[Items]:
        items = evaluated(work.gpu, "fetch", work.items, self.query.value) if self.query.values else work.items
        yield
        return items

    def on_numpy(self, columns: Columns, portion: Portion[Any]) -> Array:
        return evaluate(self.query.value, columns) if self.query.values else columns.arrays[INPUT]

    def merge(self, earlier: Any, later: Any) -> Any:
        return later
