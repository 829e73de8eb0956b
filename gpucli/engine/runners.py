"""Runners drive programs, by folding each sweep that they ask for. This file has the one that uses NumPy."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

from gpucli.engine.progress import Progress
from gpucli.files.sinks import Sink
from gpucli.gpu.tuning import GIB, Overrides
from gpucli.plan.chunks import Chunk, whole_grains
from gpucli.plan.operation import Program
from gpucli.plan.phase import Segment, State
from gpucli.plan.sweep import Sweep, discarding_sink

T = TypeVar("T")

_NUMPY_CHUNK_ITEMS = 1 << 20


class Runner(ABC):
    """Every runner is also the Planner of the programs that it drives."""

    gpu_memory: int

    @abstractmethod
    def chunk_limit(self, sweep: Sweep[Any]) -> int: ...

    def foresee(self, sweep: Sweep[Any]) -> None:  # noqa: B027 (only a GPU has anything to compile)
        pass

    @abstractmethod
    def fold(self, sweep: Sweep[State]) -> State:
        """The states of the sweep's chunks, merged in order."""

    def drive(self, program: Program[T]) -> T:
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

    def segment(self, chunk: Chunk, first: int = 0) -> Segment[Any]:
        return Segment(chunk, self.sink, self.state, self._sweep.given, first)

    def add(self, chunk: Chunk, state: Any) -> None:
        phase = self._sweep.phase
        self.state = phase.settle(phase.merge(self.state, state), chunk, self.sink)
        if self._progress:
            self._done += chunk.size
            stride = self._sweep.source.layout.stride
            self._progress(self._done * stride, len(self._sweep.positions) * stride)


class NumpyRunner(Runner):
    def __init__(self, overrides: Overrides, progress: Progress | None = None) -> None:
        self.gpu_memory = GIB
        self._chunk_size = overrides.chunk_size
        self._progress = progress

    def chunk_limit(self, sweep: Sweep[Any]) -> int:
        most = _NUMPY_CHUNK_ITEMS * (16 if sweep.phase.wants_large_chunks else 1)
        return whole_grains(min(most, (self._chunk_size or 16 * most) // sweep.source.layout.stride))

    def fold(self, sweep: Sweep[State]) -> State:
        running = RunningSweep(sweep, self._progress)
        for chunk in sweep.chunks(self.chunk_limit(sweep)):
            columns = [column.read(chunk) for column in sweep.columns]
            running.add(chunk, sweep.phase.on_numpy(columns, running.segment(chunk)))
        state: State = running.state
        return state
