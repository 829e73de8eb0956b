"""Runners drive programs, by folding each sweep that they ask for."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

from gpucli.gpu.tuning import GIB
from gpucli.io.write.sinks import Sink
from gpucli.plan.chunks import Chunk
from gpucli.plan.operation import Program
from gpucli.plan.phase import Portion, State
from gpucli.plan.sweep import Sweep, discarding_sink
from gpucli.runtime.progress import Progress

T = TypeVar("T")


class Runner(ABC):
    """Every runner is also the Planner of the programs that it drives."""

    gpu_memory: int
    largest_buffer = GIB
    host_memory = 0
    is_local = True

    @abstractmethod
    def chunk_limit(self, sweep: Sweep[Any]) -> int: ...

    def foresee(self, sweep: Sweep[Any]) -> None:  # noqa: B027 (only a GPU has anything to compile)
        pass

    @abstractmethod
    def fold(self, sweep: Sweep[State]) -> State:
        """The states of the sweep's chunks, merged in order."""

    def drive(self, program: Program[T]) -> T:
        """Runs the program to its answer."""
        state = None
        while True:
            try:
                sweep = program.send(state)
            except StopIteration as stop:
                answer: T = stop.value
                return answer
            state = self.fold(sweep)
            del sweep  # It may be all that keeps a temporary file.


class RunningSweep:
    """The state of one sweep, as its chunks come in."""

    def __init__(self, sweep: Sweep[Any], progress: Progress | None) -> None:
        self.sink: Sink = sweep.sink or discarding_sink()
        self.state = sweep.first_state
        self._sweep, self._progress, self._done = sweep, progress, 0

    def portion(self, chunk: Chunk, first: int = 0) -> Portion[Any]:
        return Portion(chunk, self.sink, self.state, self._sweep.given, first, self._sweep.ends_with(chunk))

    def add(self, chunk: Chunk, state: Any) -> None:
        phase = self._sweep.phase
        self.state = phase.settle(phase.merge(self.state, state), chunk, self.sink)
        if self._progress:
            self._done += chunk.size
            size_of = self._sweep.source.layout.bytes_in_file
            self._progress(size_of(self._done), size_of(len(self._sweep.positions)))
