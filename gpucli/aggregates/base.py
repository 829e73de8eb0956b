"""What every aggregate is. It knows no scope, and the drivers in scopes/ know no aggregate."""

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpucli.expr.aggregate_table import AGGREGATES
from gpucli.expr.query import Query
from gpucli.expr.tree import Value
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Recording, Rounds
from gpucli.ground.errors import BadInput
from gpucli.io.write.sinks import ArraySpec
from gpucli.passes.arrays import ArrayPlace, renumbered
from gpucli.passes.items import Items, Rows, in_blocks
from gpucli.passes.lines import EvenLines, Lines, RaggedLines
from gpucli.passes.monoid import NO_CARRY, NOTHING, Carry, Monoid
from gpucli.passes.reduction import reduce_arrays
from gpucli.plan.operation import Tolerance
from gpucli.types.comparison import Number
from gpucli.types.elements import F32, F64, Array, ElementType, mean_type
from gpucli.types.layout import Layout
from gpucli.types.results import Item

ZERO_EXPONENT = -4000  # That of a zero, where a float's exponent is kept apart. As in wgsl/lib/numbers.wgsl.
Locate = Callable[[Array], Array]  # From positions to other positions, in the same order. It leaves -1 as it is.


class Request(NamedTuple):
    """What `reduce`, `scan` or an expression asks of an aggregate, which must use or refuse `wanted` and `initial`."""

    name: str
    query: Query  # It has a value for each of the aggregate's arguments.
    use: Literal["reduce", "inclusive", "exclusive"]
    wanted: ElementType | None = None  # --dtype
    initial: Number | None = None
    skip_nan: bool = False  # The query already leaves NaN out.
    serves: str | None = None  # In an expression: what its passes are called.

    @property
    def label(self) -> str:
        return self.serves or ("reduce" if self.use == "reduce" else "scan")

    def aggregate(self) -> "Aggregate":
        """Made as its row of the table says."""
        module, _, maker = (AGGREGATES[self.name].maker or "").partition(".")
        aggregate: Aggregate = getattr(importlib.import_module(f"{__package__}.{module}"), maker)(self)
        return aggregate

    def real_type(self, takes_initial: bool = False) -> ElementType:
        """For an aggregate whose figure is always a float. It refuses the items and options that such a one lacks."""
        element = self.query.values[0].type
        if element.is_time and element.kind not in AGGREGATES[self.name].times:
            raise BadInput(f"{element.name} items are {element.kind}s, which have no {self.name}")
        if self.wanted not in (None, F32, F64):
            raise BadInput(f"--op {self.name} takes --dtype f32 or f64, not {self.wanted and self.wanted.name}")
        if self.initial is not None and not takes_initial:
            raise BadInput(f"--op {self.name} takes no --initial")
        return self.wanted or mean_type(element)


class Total(NamedTuple):
    """A partial for each line. A float sum also keeps its rounding error, so that many chunks cost no accuracy."""

    partials: Array
    error: Array | float = 0.0


class Aggregate(ABC):
    """A way to fold items into figures. It is pickled for a cluster's workers, and shared among threads.

    A GPU folds items into the *States* of its monoid, and the host into *partials*: an array with one for each line.
    """

    label: str  # Of its passes, in a profile.
    query: Query  # The items that count, and the values that it takes of each.
    fields: Mapping[str, Layout]  # The name and type of each figure.
    identity: Array  # The one partial that changes no other.
    initial: Array | None = None  # One that comes before each line.
    rounds = False  # Otherwise its figures do not depend on the order of combining.
    needs_f64 = False
    picks = False  # Its figure is one of the items.
    is_serial = False  # Only a GPU can combine it, so each chunk starts from the total of the earlier ones.
    has_own_positions = False  # See `with_own_positions`.
    slot_ufunc: np.ufunc | None = None  # If its partials may be combined one by one in any order: with what.

    # On a GPU.

    @abstractmethod
    def monoid(self, exactly: bool = False) -> Monoid:
        """If it tallies tiny items, the work must be done again `exactly`."""

    def gpu_operands(self, values: Sequence[Value]) -> Sequence[Value]:
        """What the monoid must be given of the query's values. `fold` gets the query's own, and not these."""
        return values

    def from_states(self, states: Array) -> Array:
        return states

    def to_states(self, partials: Array) -> Array:
        return partials

    def needs_exactness(self, before: Array) -> bool:
        """Whether the partials that come before the items are themselves too tiny for the faster monoid."""
        return False

    # In NumPy. No line is empty.

    @abstractmethod
    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        """From flat values, and then any payload, to partials."""

    @abstractmethod
    def merged(self, partials: Array, lines: Lines) -> Array:
        """From the partials along each line, which are in the order of their items, to one."""

    @abstractmethod
    def finish(self, partials: Array) -> Sequence[Array]:
        """An array for each of the `fields`."""

    def tolerances(self, length: int) -> Mapping[str, Tolerance]:
        """For --verify, by field, over at most so many items. All other figures must be equal."""
        return {}

    # Only for an aggregate that gives positions, or that has no figure for an empty line.

    def located(self, partials: Array, locate: Locate) -> Array:
        """With their positions changed. A fold gives positions along the lines of its chunk."""
        return partials

    def with_own_positions(self) -> "Aggregate":
        """For a scope whose lines say nothing of where an item lies: one that reads each item's flat position."""
        return self

    def for_empty_lines(self) -> "Aggregate":
        """For a scope in which a line may have no item, and must have figures all the same."""
        return self

    def of_nothing(self) -> Item | None:
        """Its first figure for a whole array of no items."""
        figure: Item = self.finish(self.after_initial(None))[0][0]
        return figure

    # All the rest follows from those. An aggregate may have a quicker way.

    @functools.cached_property
    def gpu_query(self) -> Query:
        return self.query._replace(values=tuple(self.gpu_operands(self.query.values)))

    def fold_arrays(
        self, gpu: Recording, items: Items, places: Sequence[ArrayPlace], before: Total | None
    ) -> Rounds[tuple[Array, list[int]]]:
        """The partials of whole arrays, and how many items each kept. `before` is for one that `is_serial`."""
        awaited = reduce_arrays(gpu, self.label, items, self.gpu_query, self.monoid(), places)
        yield
        states, tallies = awaited.read()
        if again := [at for at, tally in enumerate(tallies) if tally.tiny]:
            awaited = reduce_arrays(
                gpu, self.label, items, self.gpu_query, self.monoid(True), renumbered(places, again)
            )
            yield
            states = states.copy()
            states[again] = awaited.read()[0]
        return self.from_states(states), [tally.kept for tally in tallies]

    def lift(self, values: Sequence[Array]) -> Array:
        """A partial for each item."""
        return self.fold(values, EvenLines(len(values[0]), 1, 1))

    def combine(self, earlier: Array, later: Array) -> Array:
        """Partial by partial. The two broadcast."""
        pairs = np.stack(np.broadcast_arrays(earlier, later))
        if not pairs.size:
            return np.asarray(pairs[0])
        return self.merged(pairs.reshape(-1), EvenLines(1, 2, pairs.size // 2)).reshape(pairs.shape[1:])

    def accumulate(self, partials: Array, lines: Lines) -> Array:
        """The inclusive running partials along each line, in the shape that `lines.shaped` gives."""
        is_first = np.zeros(len(partials) + 1, bool)
        is_first[lines.bounds] = True
        totals = self._accumulate_pairs(lines.end_to_end(partials), is_first[:-1])
        if isinstance(lines, RaggedLines):
            return totals
        return totals.reshape(lines.outer, lines.inner, lines.length).swapaxes(1, 2)

    def reduce_slots(self, partials: Array, slots: Array, size: int) -> Array:
        """To one partial for each of `size` slots, given each one's slot. Only if it has a `slot_ufunc`."""
        assert self.slot_ufunc
        totals = np.repeat(self.identity, size)
        self.slot_ufunc.at(totals, slots, partials)
        return totals

    def add(self, earlier: Total, later: Total) -> Total:
        return Total(self.combine(earlier.partials, later.partials))

    def resolve(self, total: Total) -> Array:
        """The total's partials, with any error added in."""
        return total.partials

    def after_initial(self, total: Total | None) -> Array:
        if total is None:
            return self.identity if self.initial is None else self.initial
        return self.resolve(total) if self.initial is None else self.combine(self.initial, self.resolve(total))

    def carry(self, total: Total | None) -> Carry:
        """For a kernel to start each line from."""
        is_nothing = total is None and self.initial is None
        return NO_CARRY if is_nothing else Carry(self.to_states(self.after_initial(total)).tobytes())

    def spec(self, shape: tuple[int, ...] | None, scattered: bool = False) -> ArraySpec:
        """Of an array of its `results`."""
        layout, *others = self.fields.values()
        return ArraySpec.of_records(self.fields, shape) if others else ArraySpec.of(layout, shape, scattered)

    def results(self, partials: Array) -> Array:
        """One figure as a plain array, and several as records."""
        figures = self.finish(partials)
        return figures[0] if len(figures) == 1 else self._spec.records(figures)

    def rows(self, finished: Span, locate: Locate = np.asarray) -> Rows:
        """The `results`, from what a kernel that was told to finish has written."""
        if size := self.monoid().finished_size:
            return Rows(finished, size, self._spec.dtype)
        state = self.monoid().state
        decode = in_blocks(
            lambda states: self.results(self.located(self.from_states(states), locate)), self._spec.dtype
        )
        return Rows(finished, state.itemsize, state, decode)

    @functools.cached_property
    def _spec(self) -> ArraySpec:
        return self.spec(None)

    def _accumulate_pairs(self, partials: Array, is_first: Array) -> Array:
        """By scanning the totals of pairs: a tree, which keeps float sums accurate."""
        totals, paired = partials.copy(), len(partials) // 2 * 2
        if paired:
            earlier, later = partials[:paired:2], partials[1::2]
            pairs = np.where(is_first[1::2], later, self.combine(earlier, later))
            totals[1::2] = self._accumulate_pairs(pairs, is_first[:paired:2] | is_first[1::2])
            totals[2::2] = np.where(is_first[2::2], partials[2::2], self.combine(totals[1:-1:2], partials[2::2]))
        return totals


class Count(Aggregate):
    """It has no figure, since every scope counts its items."""

    def __init__(self, label: str, query: Query) -> None:
        self.label, self.query, self.fields, self.identity = label, query, {}, np.zeros(1, NOTHING.state)

    def monoid(self, exactly: bool = False) -> Monoid:
        return NOTHING

    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        return np.zeros(lines.count, NOTHING.state)

    def merged(self, partials: Array, lines: Lines) -> Array:
        return self.fold((), lines)

    def finish(self, partials: Array) -> Sequence[Array]:
        return []
