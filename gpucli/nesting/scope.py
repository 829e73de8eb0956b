"""One array's aggregates, as they are worked out. A subclass for each kind of scope folds them and hands them back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpucli.expr.selection import Rewrite
from gpucli.expr.tree import Aggregated, Value
from gpucli.io.source import Source
from gpucli.io.write.output import Output, ScratchOutput
from gpucli.nesting.folds import Fold, plan_of
from gpucli.plan.columns import as_sent, is_sent_smaller
from gpucli.plan.in_step import in_step
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.sweep import Sweep
from gpucli.plan.uploads import Uploads
from gpucli.types.elements import Array
from gpucli.types.results import Answer

T = TypeVar("T")

_VALUES_IN_A_BLOCK = 1 << 19


class Block(NamedTuple):
    """The values of some aggregates, for some neighbouring lines or groups."""

    start: int
    length: int
    values: Mapping[Aggregated, Array]
    leading: Sequence[Array] = ()  # Of groups: their keys, and their counts.


class Scope(ABC):
    """It is also the Planner of the programs that it `runs`, since it changes their sweeps."""

    def __init__(self, operation: Operation, planner: Planner, source: Source) -> None:
        self.operation, self.plan, self.source = operation, plan_of(operation, source.schema), source
        self.known: dict[Value, Value] = {}
        self.results: dict[Fold, Source] = {}
        self.planner, self._uploads = planner, Uploads()
        self.gpu_memory, self.host_memory = planner.gpu_memory, planner.host_memory
        self.largest_buffer, self.is_local = planner.largest_buffer, planner.is_local

    @abstractmethod
    def write(self, fold: Fold, output: Output, rewrite: Rewrite | None = None) -> Program[Any]:
        """Its results. All that it needs must have been handed back."""

    @abstractmethod
    def hand_back(self, node: Aggregated) -> Value:
        """What is to stand for it in later trees. Its fold must have its results."""

    def take(self, fold: Fold, results: Source) -> None:
        self.results[fold] = results
        self.known |= {node: self.hand_back(node) for node in fold.nodes if node in self.plan.handed_back}

    def fold_all(self) -> Program[None]:
        for folds in self.plan.depths:
            outputs = [ScratchOutput() for _ in folds]
            yield from self.runs(self.run_in_step([self.write(*pair) for pair in zip(folds, outputs, strict=True)]))
            for fold, output in zip(folds, outputs, strict=True):
                assert output.sink
                self.take(fold, output.sink.source())

    def run_in_step(self, programs: Sequence[Program[Any]]) -> Program[Any]:
        return in_step(programs)

    def answer(self, output: Output) -> Program[Answer]:
        """The command's own, once all is `known`."""
        return self.runs(self.operation.given(self.known, self).answer(self, self.source, output))

    def runs(self, program: Program[T]) -> Program[T]:
        state = None
        while True:
            try:
                sweep = program.send(state)
            except StopIteration as stop:
                result: T = stop.value
                return result
            state = yield self.changed(sweep)
            del sweep  # It may be all that keeps a temporary file.

    def changed(self, sweep: Sweep[Any]) -> Sweep[Any]:
        """Sweeps of the input share their uploads, if there are several and that leaves them room."""
        if not self.plan.reads_twice or not self.is_of_input(sweep):
            return sweep
        size = sum(as_sent(each).nbytes for each in self.source.all_columns if not is_sent_smaller(each))
        if size <= self.gpu_memory // (4 if sweep.phase.holds_results or sweep.phase.wants_large_chunks else 2):
            return sweep._replace(uploads=self._uploads)
        self._uploads.clear()
        return sweep

    def is_of_input(self, sweep: Sweep[Any]) -> bool:
        ours, theirs = self.source, sweep.source
        return ours[:4] == theirs[:4] and ours.further == theirs.further[: len(ours.further)]

    def chunk_limit(self, sweep: Sweep[Any]) -> int:
        return self.planner.chunk_limit(self.changed(sweep))

    def foresee(self, sweep: Sweep[Any]) -> None:
        self.planner.foresee(self.changed(sweep))

    def end(self) -> None:
        """Only the results are still wanted."""
        self._uploads.clear()

    def blocks(self, nodes: Sequence[Aggregated], lead: Aggregated) -> Iterator[Block]:
        """For each line or group that the `lead` has."""
        length, step = self.results[self.plan.fold_of[lead]].length, max(1024, _VALUES_IN_A_BLOCK // (1 + len(nodes)))
        for start in range(0, length, step):
            yield self.block(nodes, lead, start, min(step, length - start))

    def block(self, nodes: Sequence[Aggregated], lead: Aggregated, start: int, length: int) -> Block:
        return Block(start, length, {node: self.values(node, start, length) for node in nodes})

    def values(self, node: Aggregated, start: int, length: int) -> Array:
        fold = self.plan.fold_of[node]
        return fold.values(node, self.results[fold].items(start, length))

    def doubt(self, only_in_where: bool) -> str | None:
        """Why no check can pass: a test against an aggregate that is not finite holds of nothing, or of everything."""
        for node, items in self.plan.tested if self.source.length else ():
            if only_in_where and node.owner != "--where":
                continue
            for block in self.blocks([node, items] if items else [node], items or node):
                values = block.values[node]
                has_items = block.values[items] > 0 if items else self.has_items(block)
                if (is_wrong := ~np.isfinite(values) & has_items).any():
                    at = int(is_wrong.argmax())
                    place = self.place_of(block, at)
                    advice = "" if self.operation.selection.aggregates_skip_nan else "; --skip-nan leaves out NaN"
                    return f"the check fails, because {node.text} in {node.owner} is {values[at]}{place}{advice}"
        return None

    def has_items(self, block: Block) -> Array | bool:
        return True

    def place_of(self, block: Block, at: int) -> str:
        return ""
