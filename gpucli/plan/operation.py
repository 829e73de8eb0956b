"""What an operation is: a short program that asks for sweeps, and makes an answer of their states."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from gpucli.files.output import Output
from gpucli.files.source import Source
from gpucli.plan.sweep import Sweep
from gpucli.values.layout import Field, Layout
from gpucli.values.results import Answer

T = TypeVar("T")
SomeOperation = TypeVar("SomeOperation", bound="Operation")

# It yields each sweep, and is sent that sweep's state. So the engine can advance many programs together.
Program = Generator[Sweep[Any], Any, T]


class Planner(Protocol):
    """What a program may ask of whatever will run its sweeps."""

    gpu_memory: int

    def chunk_limit(self, sweep: Sweep[Any]) -> int:
        """How many items the sweep can take at once. Only a phase that ignores chunk ends may get more."""

    def foresee(self, sweep: Sweep[Any]) -> None:
        """Lets the kernels of a sweep like this one compile while earlier ones run."""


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
    batches = False  # Small arrays may run together. Any array that it writes must have a known shape.

    @property
    @abstractmethod
    def answer_type(self) -> type[Answer]:
        """What `run` returns."""

    @abstractmethod
    def run(self, planner: Planner, source: Source, output: Output) -> Program[Answer]: ...

    @property
    def field_names(self) -> tuple[str, ...]:
        """The answer's fields after `count`, so that --expect can be checked before the work."""
        return self.answer_type.field_names()

    @property
    def bytes_for_each_array(self) -> int:
        """Memory that an array needs however short it is, where that can be large. It bounds a batch."""
        return 0

    def needs_f64(self, source: Source) -> bool:
        return False

    def only_copies(self, source: Source, output: Output) -> bool:
        """Whether the input goes to the output as it is, so that no GPU has a part in it."""
        return False

    def nested_names(self, source: Source) -> list[str]:
        """The flattened names within any field that is a record, such as `record.key`."""
        return []

    def item_fields(self, layout: Layout) -> Mapping[str, Field]:
        """The result's fields that hold one of the input's own values."""
        return {}

    def slack(self, source: Source) -> Mapping[str, Slack]:
        """By field name, and under "items" for the array. All else must be equal."""
        return {}


def once_for_each_layout(method: Callable[[SomeOperation, Layout], T]) -> Callable[[SomeOperation, Layout], T]:
    """Keeps a method's results with its operation. Arrays share dispatches only if they get the very same phase."""

    name = f"{method.__name__} by layout"

    @functools.wraps(method)
    def remembering(operation: SomeOperation, layout: Layout) -> T:
        known: dict[Layout, T] = vars(operation).setdefault(name, {})
        found = known.get(layout)
        if found is None:
            found = known[layout] = method(operation, layout)
        return found

    return remembering
