"""The runner that uses NumPy, on all cores.

Threads work on several chunks at once, and the caller's thread merges their states in order. Chunks have the same size
however many threads there are, so a float's rounding does not depend on the machine.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from gpucli.expr.evaluation import Columns, FloatArithmetic, applied
from gpucli.gpu.tuning import GIB, MIB, Overrides
from gpucli.ground.cores import usable_cores
from gpucli.plan.chunks import Chunk, whole_grains
from gpucli.plan.phase import Pending, State
from gpucli.plan.sweep import Sweep
from gpucli.runtime.progress import Progress
from gpucli.runtime.runners import Runner, RunningSweep
from gpucli.runtime.threads import array_threads

_CHUNK_ITEMS = 1 << 20  # With fewer, threads queue for the GIL. With more, temporary arrays leave the caches.
_MOST_APPENDED = 64 * MIB  # By one chunk. Its temporary arrays take several times as much.
_FEW_ITEMS = 1 << 18  # To have so many, a chunk may append four times that. Several figures by key need it.
_MEMORY_FOR_CHUNKS = 2 * GIB  # Of all that are under way, unless --gpu-memory says otherwise.
_NOT_YET_KNOWN: Any = object()  # Stands for the earlier state, so that a phase which looks at it fails at once.


class NumpyRunner(Runner):
    def __init__(
        self, overrides: Overrides, progress: Progress | None = None, float_arithmetic: FloatArithmetic = applied
    ) -> None:
        self.gpu_memory = GIB  # What programs plan by. Here --gpu-memory bounds only what changes no result.
        self._chunk_size, self._memory = overrides.chunk_size, overrides.gpu_memory or _MEMORY_FOR_CHUNKS
        self.host_memory = self._memory // 2
        self._progress, self._float_arithmetic = progress, float_arithmetic

    def chunk_limit(self, sweep: Sweep[Any]) -> int:
        most = _CHUNK_ITEMS * (16 if sweep.phase.wants_large_chunks else 1)
        if sweep.phase.appended_size:
            fitting = _MOST_APPENDED // sweep.phase.appended_size
            most = min(most, max(fitting, min(4 * fitting, _FEW_ITEMS)))
        return whole_grains(min(most, (self._chunk_size or 16 * most) // sweep.item_size))

    def fold(self, sweep: Sweep[State]) -> State:
        running, limit = RunningSweep(sweep, self._progress), self.chunk_limit(sweep)
        is_read_in_order = any(each.storage.sequential for each in sweep.columns.values())

        def work_on(chunk: Chunk, columns: Columns | None = None) -> State | Pending[State]:
            columns, portion = columns or sweep.read(chunk), running.portion(chunk)._replace(before=_NOT_YET_KNOWN)
            return sweep.phase.on_numpy(columns._replace(float_arithmetic=self._float_arithmetic), portion)

        room = self._chunks_at_once(sweep, limit)
        if room > 1:
            tasks = (
                (chunk, functools.partial(work_on, chunk, sweep.read(chunk) if is_read_in_order else None))
                for chunk in sweep.chunks(limit)
            )
            _Pipeline(running, room).run(tasks)
        else:
            for chunk in sweep.chunks(limit):
                _merge(running, chunk, work_on(chunk))
        state: State = running.state
        return state

    def _chunks_at_once(self, sweep: Sweep[Any], limit: int) -> int:
        # Any other arithmetic is --verify's, which asks a device, and only one thread may do that.
        if len(sweep.positions) <= limit or self._float_arithmetic is not applied:
            return 1
        scratch = max(sweep.phase.numpy_scratch, 2 * sweep.phase.appended_size)
        fitting = self._memory // (limit * (sweep.item_size + scratch))
        return min(fitting, 2 * usable_cores())  # Twice, so that no thread waits for the merging.


def _merge(running: RunningSweep, chunk: Chunk, outcome: Any) -> None:
    if isinstance(outcome, Pending):
        outcome.write(running.state)
        outcome = outcome.state
    running.add(chunk, outcome)


class _Pipeline:
    """A chunk is computed on a thread, merged here in its turn, and then written on a thread."""

    def __init__(self, running: RunningSweep, room: int) -> None:
        """`room` is the most chunks that may be in memory."""
        self._running, self._room, self._threads = running, room, _threads(usable_cores())
        self._computing: deque[tuple[Chunk, Future[Any]]] = deque()
        self._writing: set[Future[None]] = set()

    def run(self, tasks: Iterable[tuple[Chunk, Callable[[], Any]]]) -> None:
        try:
            for chunk, task in tasks:
                self._computing.append((chunk, self._threads.submit(task)))
                while len(self._computing) + len(self._writing) >= self._room:
                    self._advance()
            while self._computing or self._writing:
                self._advance()
        finally:  # After a failure, no thread may go on using files that the caller will close.
            unfinished = [*self._writing, *(future for _, future in self._computing)]
            wait([future for future in unfinished if not future.cancel()])

    def _advance(self) -> None:
        """Waits until a write has ended, or the next chunk can be merged."""
        oldest = {self._computing[0][1]} if self._computing else set()
        done = wait(oldest | self._writing, return_when=FIRST_COMPLETED).done
        for write in done - oldest:
            self._writing.remove(write)
            write.result()
        if done & oldest:
            chunk, future = self._computing.popleft()
            outcome = future.result()
            if isinstance(outcome, Pending) and not self._running.sink.ordered:
                self._writing.add(self._threads.submit(outcome.write, self._running.state))
                outcome = outcome.state
            _merge(self._running, chunk, outcome)


@functools.cache
def _threads(count: int) -> ThreadPoolExecutor:
    return array_threads(count, "numpy")
