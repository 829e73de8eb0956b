"""Folds an aggregate over whole arrays: over many small ones at once, or over a large one chunk by chunk."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpucli.aggregates.base import Aggregate, Total
from gpucli.aggregates.best import Best
from gpucli.expr.evaluation import Columns
from gpucli.gpu.recording import Rounds
from gpucli.ground.arithmetic import contiguous_box
from gpucli.io.slicing import Locator
from gpucli.io.source import Source
from gpucli.io.storage.strided import c_strides
from gpucli.passes.lines import EvenLines
from gpucli.plan.chunks import Chunk, flat_chunk
from gpucli.plan.operation import Program
from gpucli.plan.phase import Phase, Portion, Work, places_of
from gpucli.plan.sweep import Sweep
from gpucli.plan.uploads import Uploads
from gpucli.scopes.numpy_fold import fold_chunk
from gpucli.types.elements import Array

_MERGED_AT_ONCE = 64  # A merge takes NumPy about as long for one chunk's partial as for these.


class WholeFigures(NamedTuple):
    kept: int
    values: Sequence[Any]  # A NumPy scalar for each field. A position counts from the source's start.


class Folded(NamedTuple):
    kept: int = 0
    totals: tuple[Total, ...] = ()  # Still to be merged, in order.
    figures: Sequence[Any] | None = None  # Of an array that was finished together with the others of its batch.


class FoldArrays(Phase[Folded]):
    """Arrays that share one of these can share dispatches."""

    def __init__(self, aggregate: Aggregate) -> None:
        self.aggregate, self.query = aggregate, aggregate.query
        self.ignores_chunk_ends, self.splittable = not aggregate.rounds, not aggregate.is_serial

    def figures(
        self, source: Source, uploads: Uploads | None = None, chunks: Sequence[Chunk] | None = None
    ) -> Program[WholeFigures]:
        kept, totals, figures = yield from Sweep(self, source, fixed_chunks=chunks, uploads=uploads).state()
        if figures is None:
            partials = self.aggregate.after_initial(self._joined(totals))
            figures = [each[0] for each in self.aggregate.finish(partials)]
        return WholeFigures(kept, figures)

    def start(self) -> Folded:
        return Folded()

    def on_gpu(self, work: Work, portions: Sequence[Portion[Folded]]) -> Rounds[list[Folded]]:
        chunk, aggregate = portions[0].chunk, self.aggregate
        before = self._joined(portions[0].before.totals) if aggregate.is_serial else None
        partials, counts = yield from self._for(chunk).fold_arrays(work.gpu, work.items, places_of(portions), before)
        if len(portions) == 1:
            return [Folded(counts[0], (self._placed(partials, chunk),))]
        # In a batch, each portion is a whole array.
        figures = zip(*aggregate.finish(aggregate.after_initial(Total(partials))), strict=True)
        return [Folded(kept, (), own) for kept, own in zip(counts, figures, strict=True)]

    def on_numpy(self, columns: Columns, portion: Portion[Folded]) -> Folded:
        kept, partials = fold_chunk(self.aggregate, columns, EvenLines(1, columns.length, 1))
        return Folded(kept, (self._placed(partials, portion.chunk),))

    def merge(self, earlier: Folded, later: Folded) -> Folded:
        if not earlier.totals:
            return later
        totals = earlier.totals + later.totals
        if len(totals) >= _MERGED_AT_ONCE or self.aggregate.is_serial:
            totals = tuple(filter(None, [self._joined(totals)]))
        return Folded(earlier.kept + later.kept, totals)

    def _joined(self, totals: Sequence[Total]) -> Total | None:
        if len(totals) < 2:
            return totals[0] if totals else None
        aggregate, later = self.aggregate, np.concatenate([self.aggregate.resolve(total) for total in totals[1:]])
        return aggregate.add(
            totals[0], Total(aggregate.merged(later, EvenLines(1, len(later), 1)) if len(later) > 1 else later)
        )

    def _for(self, chunk: Chunk) -> Aggregate:
        return self.aggregate

    def _placed(self, partials: Array, chunk: Chunk) -> Total:
        return Total(self.aggregate.located(partials, Locator(chunk.start)))


class SearchFortranOrder(FoldArrays):
    """It reads one such array as it lies, in boxes. Ties still go to the lowest position in C order."""

    def __init__(self, best: Best, stored_shape: tuple[int, ...]) -> None:
        super().__init__(best)
        self.best, self.stored_shape = best, stored_shape

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        while start < stop:
            size = math.prod(contiguous_box(self.stored_shape, start, min(limit, stop - start)))
            yield flat_chunk(start, size)
            start += size

    def on_numpy(self, columns: Columns, portion: Portion[Folded]) -> Folded:
        box = self._box_of(portion.chunk)
        arrays = {number: array.reshape(box).T.reshape(-1) for number, array in columns.arrays.items()}
        return super().on_numpy(columns._replace(arrays=arrays), portion)

    def _for(self, chunk: Chunk) -> Aggregate:
        return Best(self.query, self.best.largest, self.best.fields, self._box_of(chunk))

    def _placed(self, partials: Array, chunk: Chunk) -> Total:
        shape = self.stored_shape[::-1]
        first = int(np.ravel_multi_index(np.unravel_index(chunk.start, shape, order="F"), shape))
        return Total(self.best.located(partials, Locator(first, self._box_of(chunk)[::-1], c_strides(shape))))

    def _box_of(self, chunk: Chunk) -> tuple[int, ...]:
        return contiguous_box(self.stored_shape, chunk.start, chunk.size)
