"""The runner that uses NumPy."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

from gpucli.engine.progress import Progress
from gpucli.engine.runners import Runner, RunningSweep
from gpucli.gpu.tuning import GIB, MIB, Overrides
from gpucli.plan.chunks import Chunk, whole_grains
from gpucli.plan.phase import State
from gpucli.plan.sweep import Sweep
from gpucli.values.evaluation import FloatArithmetic, applied

T = TypeVar("T")

_NUMPY_CHUNK_ITEMS = 1 << 20
_MOST_APPENDED = 64 * MIB  # By one chunk. Its temporary arrays take several times as much.
_MOST_THREADS = 8


class NumpyRunner(Runner):
    def __init__(
        self, overrides: Overrides, progress: Progress | None = None, float_arithmetic: FloatArithmetic = applied
    ) -> None:
        self.gpu_memory = GIB
        self._chunk_size = overrides.chunk_size
        self._progress, self._float_arithmetic = progress, float_arithmetic

    def chunk_limit(self, sweep: Sweep[Any]) -> int:
        most = _NUMPY_CHUNK_ITEMS * (16 if sweep.phase.wants_large_chunks else 1)
        if sweep.phase.appended_size:
            most = min(most, _MOST_APPENDED // sweep.phase.appended_size)
        return whole_grains(min(most, (self._chunk_size or 16 * most) // sweep.item_size))

    def fold(self, sweep: Sweep[State]) -> State:
        running, limit = RunningSweep(sweep, self._progress), self.chunk_limit(sweep)

        def work_on(chunk: Chunk) -> tuple[Chunk, State]:
            columns = sweep.read(chunk)._replace(float_arithmetic=self._float_arithmetic)
            return chunk, sweep.phase.on_numpy(columns, running.segment(chunk))

        needs_order = running.sink.ordered or any(each.source.storage.sequential for each in sweep.columns.values())
        with ExitStack() as cleanup:
            outcomes: Iterator[tuple[Chunk, State]] = map(work_on, sweep.chunks(limit))
            if sweep.phase.chunks_are_independent and not needs_order and len(sweep.positions) > limit:
                threads = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
                cleanup.callback(threads.shutdown, cancel_futures=True)
                outcomes = threads.map(work_on, sweep.chunks(limit))
            for chunk, outcome in outcomes:
                running.add(chunk, outcome)
        state: State = running.state
        return state
