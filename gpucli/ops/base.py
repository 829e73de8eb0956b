"""What an operation is: phases, each the GPU passes for one chunk plus a small state that merges."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import Sink
from gpucli.files.source import Source
from gpucli.gpu.device import Span
from gpucli.gpu.recorder import Recorder, Value
from gpucli.values.layout import Array, DType, Field
from gpucli.values.results import Answer

State = TypeVar("State")


class Chunk(NamedTuple):
    """A box of items, which kernels see as (outer, length, inner). A flat chunk is (1, n, 1)."""

    start: int
    shape: tuple[int, int, int]
    pitch: int = 0  # From one row of `inner` items to the next in the source, if they are apart.

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    def runs(self, first: int, count: int) -> Iterator[tuple[int, int]]:
        """Where `count` of the chunk's items from `first` lie in the source: (start, length) pairs."""
        width = self.shape[2] if self.pitch else self.size
        while count:
            row, column = divmod(first, width)
            length = min(count, width - column)
            yield self.start + row * self.pitch + column, length
            first, count = first + length, count - length


def flat_chunk(start: int, size: int) -> Chunk:
    return Chunk(start, (1, size, 1))


class Items(NamedTuple):
    """Items in GPU memory. `counted` holds their number when an earlier pass decided it."""

    span: Span
    stride: int
    capacity: int
    counted: Span | None = None

    @property
    def nbytes(self) -> int:
        """What a profile can know of the size before the passes have run."""
        return 0 if self.counted else self.capacity * self.stride

    @property
    def values(self) -> dict[str, Value]:
        count = self.counted or self.capacity.to_bytes(4, "little")
        return {"input": self.span, "capacity": self.capacity, "counted": count}


class Rows(NamedTuple):
    """Results in GPU memory, one `dtype` in every `stride` bytes, and how to decode them."""

    span: Span
    stride: int
    dtype: DType
    decode: Callable[[Array], Array] = np.asarray

    def view(self, data: bytes | memoryview, count: int) -> Array:
        return self.decode(np.ndarray((count,), self.dtype, data, strides=(self.stride,)))

    def after(self, skipped: int) -> "Rows":
        offset = skipped * self.stride
        return self._replace(span=self.span.part(offset, self.span.size - offset))


class Work(Protocol):
    """One chunk on the GPU, as the runner hands it to a phase."""

    gpu: Recorder
    chunk: Chunk
    items: Items
    sink: Sink

    def emit(self, rows: Rows, count: int, position: int) -> None:
        """Sends results to the sink. Their buffer may be overwritten afterwards."""

    def fetch(self, name: str, source: Source, start: int, count: int) -> Span:
        """Brings items of another source to the GPU."""


class Phase(ABC, Generic[State]):
    """One sweep over a source. Both `on_` methods return the state of their chunk alone."""

    # GPU bytes for each item besides the input: in all, and in the largest single buffer.
    scratch_bytes = 1
    widest_bytes = 1
    exact = True  # The result does not depend on where chunks end.
    wants_large_chunks = False
    splittable = True  # Ranges may run apart, and be merged afterwards.
    needs_earlier_state = False  # What a chunk writes depends on the chunks before it.

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        for at in range(start, stop, limit):
            yield flat_chunk(at, min(limit, stop - at))

    @abstractmethod
    def start(self) -> State: ...

    @abstractmethod
    def on_gpu(self, work: Work, before: State) -> State: ...

    @abstractmethod
    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: State) -> State: ...

    @abstractmethod
    def merge(self, earlier: State, later: State) -> State: ...

    def settle(self, state: State, chunk: Chunk, sink: Sink) -> State:
        """Runs after each merge, to write out the parts of the state that are final."""
        return state


class Runner(Protocol):
    gpu_memory: int

    def chunk_limit(self, phase: Phase[Any], source: Source) -> int:
        """The most items that `fold` would give this phase at once."""

    def fold(self, phase: Phase[State], source: Source, sink: Sink | None = None, part: range | None = None) -> State:
        """Runs the phase over the source, or over a part of it, and merges the states in order."""


class Shrunk(NamedTuple):
    """An operation and its scale, on items multiplied by a `factor` that rules out overflow."""

    values: "Operation"
    scale: "Operation"
    factor: float


class Slack(NamedTuple):
    """How far `--verify` lets a float stray: `absolute`, plus `relative` times a scale."""

    relative: float
    absolute: float = 0.0
    scale: "Operation | None" = None  # Gives the scale of each value. By default, the value itself.
    shrunk: Shrunk | None = None  # Judges the values whose scale overflows.


class Operation(ABC):
    axis: int | None = None
    writes_array = False  # Even without an axis.
    has_array_fields = True  # `shape` and `items`, though they may be null.
    reads_twice = False
    has_twin = True
    spreads = True  # Without an axis, one array may be shared out among a cluster's workers.

    @property
    @abstractmethod
    def answer_type(self) -> type[Answer]:
        """What `run` returns."""

    @abstractmethod
    def run(self, runner: Runner, source: Source, output: Output) -> Answer: ...

    def needs_f64(self, source: Source) -> bool:
        return False

    @property
    def field_names(self) -> tuple[str, ...]:
        """The answer's fields after `count`, so that --expect can be checked before the work."""
        return self.answer_type.field_names()

    def nested_names(self, source: Source) -> list[str]:
        """The flattened names within any field that is a record, such as `record.key`."""
        return []

    def item_fields(self, source: Source) -> Mapping[str, Field]:
        """The result's fields that hold one of the input's own values."""
        return {}

    def slack(self, source: Source) -> Mapping[str, Slack]:
        """By field name, and under "items" for the array. All else must be equal."""
        return {}


def field_setting(field: Field) -> str:
    """The field as a WGSL constant."""
    kind = "FLOAT" if field.is_float else {"u": "UNSIGNED", "i": "SIGNED", "b": "BOOLEAN"}[field.stored.kind]
    endian = str(field.is_big_endian).lower()
    return f"Field({field.offset}u, {field.size}u, {kind}, {field.fraction_bits}u, {endian})"


def whole_words(size: int) -> int:
    return -(-size // 4) * 4


def read_count(data: bytes) -> int:
    return int.from_bytes(data[:4], "little")
