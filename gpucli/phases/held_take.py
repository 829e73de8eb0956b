"""NumPy's shortcut for take: it holds the whole input in memory, and so looks at each index only once."""

import math
from collections.abc import Callable

import numpy as np

from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Payload, Query
from gpucli.io.source import Source
from gpucli.io.storage.strided import as_slices, boxes_filling, opaque
from gpucli.io.views import counting
from gpucli.io.write.sinks import Sink
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Program
from gpucli.plan.phase import NumpyPhase, Pending, Portion, writing_at
from gpucli.plan.sweep import Sweep
from gpucli.types.elements import Array

IndicesAt = Callable[[range], Array]  # Gives those at some positions, once it has checked them. Threads share it.


def take_from_memory(
    source: Source, axis: Axis, payload: Payload, count: int, indices_at: IndicesAt, sink: Sink
) -> Program[None]:
    """There are `count` indices, and the output must have some items."""
    items = np.zeros(source.length, payload.layout.dtype)
    yield from Sweep(_Hold(payload, items), source).state()
    shape = axis.outer, count, axis.inner
    picking = _Pick(items.reshape(axis.outer, axis.length, axis.inner), shape, indices_at)
    yield from Sweep(picking, counting(math.prod(shape)), sink).state()


class _Hold(NumpyPhase):
    def __init__(self, payload: Payload, items: Array) -> None:
        self.query, self._payload, self._items = Query(payload=payload), payload, items

    def on_numpy(self, columns: Columns, portion: Portion[None]) -> None:
        self._items[portion.chunk.start :][: portion.chunk.size] = self._payload.values(columns)


class _Pick(NumpyPhase):
    """Its chunks are of the output, and it reads nothing of its source."""

    query = Query()

    def __init__(self, items: Array, shape: tuple[int, ...], indices_at: IndicesAt) -> None:
        self._dtype, self._shape, self._indices_at = items.dtype, shape, indices_at
        self._items = items.view(opaque(items.itemsize))
        self.appended_size = items.itemsize

    def on_numpy(self, columns: Columns, portion: Portion[None]) -> Pending[None]:
        picked = np.empty(portion.chunk.size, self._items.dtype)
        for box, part in boxes_filling(picked, portion.chunk.start, self._shape):
            (outer, _, inner), indices = as_slices(box), self._indices_at(box[1])
            if len(box[2]) == self._shape[2]:
                self._items[outer].take(indices, axis=1, out=part, mode="wrap")  # The default mode copies twice.
            else:
                part[...] = self._items[outer, indices, inner]
        return writing_at(portion.chunk.start, picked.view(self._dtype), portion.sink)
