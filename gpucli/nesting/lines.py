"""The aggregates of each line or segment.

Where lines fit a chunk, each chunk is folded and then worked on while it is there. Otherwise each depth takes a sweep,
and its results become a column that is broadcast.
"""

import itertools
from typing import Any

import numpy as np

from gpucli.expr.selection import Rewrite
from gpucli.expr.tree import FIRST_FURTHER, FIRST_HANDED_BACK, Aggregated, Load, Value, cast
from gpucli.io.source import Source
from gpucli.io.views import broadcast, over_segments
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, ScratchSink
from gpucli.nesting.columns import Handed, NoWork, Step, WithFoldedLines
from gpucli.nesting.folds import Fold
from gpucli.nesting.scope import Block, Scope
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import LinesPhase
from gpucli.plan.sweep import Sweep
from gpucli.scopes.folding import lines_phase, write_folded
from gpucli.scopes.lines import scope_of
from gpucli.types.elements import Array
from gpucli.types.results import Answer


class LinesScope(Scope):
    def __init__(self, operation: Operation, planner: Planner, source: Source) -> None:
        super().__init__(operation, planner, source)
        self.lines = scope_of(operation, source)

    def write(self, fold: Fold, output: Output, rewrite: Rewrite | None = None) -> Program[Any]:
        aggregate = fold.aggregate(self.known, rewrite, self.plan.is_strict(fold))
        return write_folded(self.operation, self, self.source, aggregate, output)

    def hand_back(self, node: Aggregated) -> Value:
        fold, lines = self.plan.fold_of[node], self.lines
        results, name = self.results[fold], f"--fold {list(self.results).index(fold)}"
        if name not in dict(self.source.further):
            if isinstance(lines, Axis):
                shape = tuple(1 if axis in lines.numbers else extent for axis, extent in enumerate(lines.shape))
                column = broadcast(results.at_offset(0, shape), lines.shape)
            else:
                column = over_segments(results, lines.offsets, self.source.shape)
            self.source = self.source.with_further(name, column)
        field = results.layout.find(fold.field_name(node)) or results.layout.fields[0]
        return cast(Load(FIRST_FURTHER + len(self.source.further) - 1, field), node.type)

    def has_items(self, block: Block) -> Array | bool:
        return isinstance(self.lines, Axis) or np.diff(self.lines.offsets.items(block.start, block.length + 1)) != 0

    def place_of(self, block: Block, at: int) -> str:
        return f" in {self.source.line_named(block.start + at, self.operation.axes)}"


class FusedLinesScope(LinesScope):
    """It has no sweeps but the command's own, each chunk of which it folds first."""

    def __init__(self, operation: Operation, planner: Planner, source: Source, keeps_all: bool) -> None:
        super().__init__(operation, planner, source)
        plan, self._is_large = self.plan, False
        handed = [Handed(node, column) for column, node in enumerate(plan.handed_back, FIRST_HANDED_BACK)]
        self.known = {each.node: each.value for each in handed}
        wanted = {plan.fold_of[node] for node in itertools.chain(plan.for_scopes, *plan.tested) if node}
        self._steps: list[Step] = []
        self._sinks: dict[Fold, ScratchSink] = {}
        for fold in (fold for folds in plan.depths for fold in folds):
            phase, dtype = lines_phase(source, self.lines, fold.aggregate(self.known, is_strict=plan.is_strict(fold)))
            if keeps_all or fold in wanted:
                self._sinks[fold] = ScratchSink(ArraySpec(dtype, self.lines.result_shape))
            own = [each for each in handed if plan.fold_of[each.node] is fold]
            self._steps.append(Step(fold, phase, dtype, own, self._sinks.get(fold)))

    def fits(self) -> bool:
        """Whether the command sweeps the input as it lies, in chunks that can have whole lines.

        It finds that out by starting the command's program, with an output that discards.
        """
        lines, source = self.lines, self.source
        has_ranks = any(node.function == "percentile" for node in self.plan.fold_of)
        if not source.length or (isinstance(lines, Axis) and lines.runs > (1 if has_ranks else 2)):
            return False
        for is_large in (False, True):
            self._is_large = is_large
            sweep = self._own_sweep() if self.plan.for_scopes else next(super().answer(Output()), None)
            if not sweep or not isinstance(sweep.phase, WithFoldedLines) or not self.is_of_input(sweep) or sweep.part:
                return False
            inner, chunks = sweep.phase.inner, lines.chunks(self.planner.chunk_limit(sweep))
            may_jump = isinstance(inner, LinesPhase | NoWork)
            if all(
                each.has_whole_lines and (may_jump or not (each.pitch or each.start % inner.grain)) for each in chunks
            ):
                return True
        return False

    def fold_all(self) -> Program[None]:
        if self.plan.for_scopes:
            yield self._own_sweep()
            self._take_results()

    def answer(self, output: Output) -> Program[Answer]:
        answer = yield from super().answer(output)
        self._take_results()
        return answer

    def changed(self, sweep: Sweep[Any]) -> Sweep[Any]:
        is_own = isinstance(sweep.phase, NoWork)
        if not is_own and max(sweep.phase.columns, default=0) < FIRST_HANDED_BACK:
            return sweep
        sweep = sweep._replace(phase=WithFoldedLines(sweep.phase, self.lines, self._steps, self._is_large))
        has_two_runs = isinstance(self.lines, Axis) and self.lines.runs > 1  # Then positions count from 0.
        return sweep._replace(source=sweep.source._replace(first_position=0)) if has_two_runs else sweep

    def _own_sweep(self) -> Sweep[Any]:
        return self.changed(Sweep(NoWork(), self.source))

    def _take_results(self) -> None:
        self.results = {fold: sink.source() for fold, sink in self._sinks.items()}
