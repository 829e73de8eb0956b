"""A phase: what one sweep does with each chunk, on a GPU and in NumPy, and how the states of chunks merge."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.expr.tree import POSITIONS
from gpucli.gpu.recording import Recording, Rounds
from gpucli.io.write.sinks import Sink
from gpucli.passes.arrays import ArrayPlace
from gpucli.passes.items import Items, Rows
from gpucli.plan.chunks import Axis, Chunk, flat_chunk
from gpucli.plan.segments import Segments
from gpucli.types.elements import Array

State = TypeVar("State")


class Portion(NamedTuple, Generic[State]):
    """One array's chunk, with what its sweep brought along."""

    chunk: Chunk
    sink: Sink
    before: State  # Of all the array's earlier chunks.
    given: Any = None
    first: int = 0  # Where its items start on the GPU.
    is_last: bool = True  # Of its sweep.


class Pending(NamedTuple, Generic[State]):
    """What `on_numpy` gives if it has something to write: the chunk's own state, and the rest of its work."""

    state: State
    write: Callable[[State], None]  # It is given the state of all the earlier chunks.


def writing_at(position: int, items: Array, sink: Sink) -> Pending[None]:
    """For a phase without a state."""
    return Pending(None, lambda _: sink.write(position, items))


class Delivery(NamedTuple):
    """The first `length` of some rows on the GPU, and where they go."""

    rows: Rows
    length: int
    sink: Sink
    position: int


class Work(NamedTuple):
    """Items that are on the GPU, and the means to record work on them."""

    gpu: Recording
    items: Items
    deliveries: list[Delivery]
    shared: dict[Any, Any] | None = None  # Where phases that take turns on these items leave work for each other.

    def deliver(self, rows: Rows, count: int, sink: Sink, position: int) -> None:
        """Sends final results straight to a sink, at the end of this round."""
        self.deliveries.append(Delivery(rows, count, sink, position))

    def deliver_runs(self, rows: Rows, sink: Sink, runs: Sequence[tuple[int, int]]) -> None:
        """Rows that lie end to end here, and at each (position, length) in the sink."""
        for position, length in runs:
            self.deliver(rows, length, sink, position)
            rows = rows.after(length)


def places_of(portions: Sequence[Portion[Any]]) -> list[ArrayPlace]:
    """For a pass that takes each portion as one line."""
    return [ArrayPlace(portion.first, portion.chunk.size, line) for line, portion in enumerate(portions)]


class Phase(ABC, Generic[State]):
    """It takes any number of portions at once. Both `on_` methods give the state of each chunk alone.

    Many arrays and threads share one phase, so what it knows of an array is in the state or in `portion.given`. An
    empty array has no chunks, unless its sweep fixes some, so its state is `start()`. A query may keep nothing of a
    chunk.
    """

    query: Query  # All that it reads of the items.
    ignores_chunk_ends = True  # The result does not depend on them, so resident data may come in larger chunks.
    wants_large_chunks = False  # Each further chunk costs it more than the memory would, as with a sort.
    splittable = True  # Ranges may run apart, and be merged afterwards.
    needs_earlier_state = False  # What a chunk writes depends on the chunks before it.
    grain = 1  # Each of its chunks must start on a multiple of so many items. It is at most GRAIN.
    numpy_scratch = 48  # About the most bytes of temporary arrays that it has for each item.
    dry_runs_all_rounds = False  # Its passes assume the worst of downloads that a dry run leaves empty.
    holds_results = False  # Between chunks, its state keeps up to half of the GPU's memory.
    # If what ranges write can simply be joined end to end: the most bytes that it writes for an item.
    appended_size = 0

    @functools.cached_property
    def columns(self) -> frozenset[int]:
        """The numbers of those that it reads. No other is uploaded."""
        return self.query.columns

    @property
    def takes_many(self) -> bool:
        """Otherwise each array of a batch gets dispatches of its own. Kernels know the positions of only one."""
        return POSITIONS not in self.columns

    @property
    def shared(self) -> "Phase[State] | None":
        """What stands for it where several phases take turns on each chunk. None if it cannot."""
        return None if self.holds_results else self

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        """In the order in which they are merged. None has over `limit` items."""
        for at in range(start, stop, limit):
            yield flat_chunk(at, min(limit, stop - at))

    def largest_chunk(self, limit: int) -> Chunk | None:
        """For a dry run, if the first chunk may be smaller than later ones."""
        return None

    @abstractmethod
    def start(self) -> State:
        """The state of no items."""

    @abstractmethod
    def on_gpu(self, work: Work, portions: Sequence[Portion[State]]) -> Rounds[list[State]]:
        """A portion's state must not depend on which others are with it."""

    @abstractmethod
    def on_numpy(self, columns: Columns, portion: Portion[State]) -> State | Pending[State]:
        """It runs for many chunks at once, on threads. So it has no `portion.before`, and must not write yet."""

    @abstractmethod
    def merge(self, earlier: State, later: State) -> State:
        """States come in the order of their items. If it is `splittable`, `later` may be of many chunks."""

    def settle(self, state: State, chunk: Chunk, sink: Sink) -> State:
        """Runs after each merge, to write out the parts of the state that are final."""
        return state

    def has_given_up(self, state: State) -> bool:
        """Whether its program will try another way, so that the GPU must skip the remaining chunks."""
        return False

    def dry_run(self, work: Work, portion: Portion[State]) -> None:
        """Records work that is never run, from which the runtime learns what memory and kernels a chunk needs.

        The first round serves, unless the phase `dry_runs_all_rounds`.
        """
        for _ in self.on_gpu(work, [portion]):
            if not self.dry_runs_all_rounds:
                break


class ChunkPhase(Phase[State]):
    """A phase whose passes take one chunk. In a batch, several such still share uploads and submissions."""

    takes_many = False

    def on_gpu(self, work: Work, portions: Sequence[Portion[State]]) -> Rounds[list[State]]:
        (portion,) = portions
        return [(yield from self.on_chunk(work, portion))]

    @abstractmethod
    def on_chunk(self, work: Work, portion: Portion[State]) -> Rounds[State]:
        """`work.items` are exactly the chunk's."""


class StatelessPhase(ChunkPhase[None]):
    """All that it does is write."""

    def start(self) -> None:
        return None

    def merge(self, earlier: None, later: None) -> None:
        return None


class NumpyPhase(StatelessPhase):
    """Its program must ask for it only where NumPy does the work."""

    def on_chunk(self, work: Work, portion: Portion[None]) -> Rounds[None]:
        raise AssertionError(f"{type(self).__name__} has no kernel")


class CountingPhase(ChunkPhase[int]):
    """Its state is a count, usually of the items that it has written."""

    def start(self) -> int:
        return 0

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later


class LinesPhase(ChunkPhase[State]):
    """A phase over the lines along some axes, or over segments. A line's parts come one after another."""

    splittable = False

    def __init__(self, scope: Axis | Segments) -> None:
        self.scope = scope

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        return self.scope.chunks(limit)

    def largest_chunk(self, limit: int) -> Chunk | None:
        return self.scope.largest_chunk(limit)
