"""What an operation is: a short program that asks for sweeps, and makes an answer of their states."""

import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from gpucli.expr.nulls import all_of
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Rewrite, Selection
from gpucli.expr.tree import INPUT, Aggregated, Condition, Load, Value, Verdict, aggregates_in, loads_within
from gpucli.io.source import Source
from gpucli.io.write.output import Output, ScratchOutput
from gpucli.plan.chunks import Axis
from gpucli.plan.omissions import nulls_among_matches
from gpucli.plan.segments import Offsets
from gpucli.plan.sweep import Sweep
from gpucli.types.elements import F64, ElementType
from gpucli.types.layout import Field
from gpucli.types.results import Answer, Omission

T = TypeVar("T")
Given = TypeVar("Given", bound=Hashable)
SomeOperation = TypeVar("SomeOperation", bound="Operation")

BYTES_FOR_A_PERCENTILE = 16 << 10  # The counts of the two buckets around it: see scopes/narrowing.py.
_LARGEST_STATE = 80  # That of wgsl/monoids/summary.wgsl.

# It yields each sweep, and is sent that sweep's state. So the runtime can advance many programs together.
Program = Generator[Sweep[Any], Any, T]


class Planner(Protocol):
    """What a program may ask of whatever will run its sweeps."""

    gpu_memory: int
    largest_buffer: int
    host_memory: int  # What a program may hold for its phases' `on_numpy`. 0 unless NumPy does the work.
    is_local: bool  # Otherwise ranges of a sweep run in other processes, which cannot write to what it is `given`.

    def chunk_limit(self, sweep: Sweep[Any]) -> int:
        """How many items the sweep can take at once. Only a phase that ignores chunk ends may get more."""

    def foresee(self, sweep: Sweep[Any]) -> None:
        """Lets the kernels of a sweep like this one compile while earlier ones run."""


class Tolerance(NamedTuple):
    """How far `--verify` lets a float stray: `absolute`, plus `relative` times a scale."""

    relative: float
    absolute: float = 0.0
    scale: Literal["itself", "sum of magnitudes", "mean magnitude"] = "itself"  # Those are of its finite items.


def once_for_each(method: Callable[[SomeOperation, Given], T]) -> Callable[[SomeOperation, Given], T]:
    """Keeps a method's results with its operation. Arrays share dispatches only if they get the very same phase."""

    name = f"{method.__name__} by argument"

    @functools.wraps(method)
    def remembering(operation: SomeOperation, given: Given) -> T:
        known: dict[Given, T] = vars(operation).setdefault(name, {})
        found = known.get(given)
        if found is None:
            found = known[given] = method(operation, given)
        return found

    return remembering


class Operation(ABC):
    """A command with its options. One serves all the inputs of a job, and may be pickled for a cluster's workers.

    Each subclass states its rules for ties, NaN and empty input. Unless it says otherwise, an empty input is no error,
    reported positions are those in the file, in C order, and the result is the same on every device and with any
    chunks. What *rounds* promises less: the bounds in docs/answers.md, and the same bytes for the same device and
    options. Float arithmetic in a user's expression rounds, in any operation.
    """

    selection: Selection
    axes: tuple[int, ...] = ()
    offsets: Offsets | None = None
    figure_names: tuple[str, ...] = ()  # Those that its options add to its answers, as `named`.
    writes_array = False  # Even without a scope.
    filters_lines = False  # Along an axis too, it can leave items out.
    writes_items = False  # Its array is made of its input's own items, and so of a table's whole rows.
    has_array_fields = True  # `shape` and `items`, though they may be null.
    keeps_rows = False  # Its array has the rows of its input, unless --where picks among them.
    leaves_out_nulls = True  # Of its `count` and its array, which are then of just the kept items.
    gives_labels = False  # Its answers can be `labelled`.
    takes_text = False  # Its item may be a table's text.
    has_twin = True  # Its phases can run on NumPy.
    can_batch = False  # With some options: `batches` says whether with these.
    can_spread = True  # Likewise, for `spreads`.
    copier: str | None = None  # The `device` of a result that was only copied.

    @property
    @abstractmethod
    def answer_type(self) -> type[Answer]:
        """What `run` returns."""

    @abstractmethod
    def run(self, planner: Planner, source: Source, output: Output) -> Program[Answer]:
        """The program for one input. It opens `output` at most once, and only if it `gives_array`."""

    def answer(self, planner: Planner, source: Source, output: Output) -> Program[Answer]:
        """`run`, with any nulls put in their places, and then the count of the rows that have some."""
        schema, selection = source.schema, self.selection
        if not schema.may_have_nulls:
            return (yield from self.run(planner, source, output))
        from gpucli.plan.counting import counting_nulls

        if present := self.items_present(schema):
            answer = yield from self._with_null_flags(present, planner, source, output)
        else:
            answer = yield from self.run(planner, source, output)
            if self.leaves_out_nulls and not selection.has_expressions and not selection.skip_nan:
                answer.nulls = source.length - answer.count
        if answer.nulls is None:
            answer.nulls = yield from Sweep(counting_nulls(schema), source).state()
        return answer

    def _with_null_flags(
        self, present: Sequence[Condition], planner: Planner, source: Source, output: Output
    ) -> Program[Answer]:
        from gpucli.plan.null_items import write_with_null_flags

        own, marked = ScratchOutput(), ScratchOutput()
        answer = yield from self.run(planner, source, own)
        marker = self.null_marker(self.selection._replace(instead=Verdict(all_of(present))))
        answer.count = (yield from marker.run(planner, source, marked)).count
        values, marks = own.array(), marked.array()
        assert values and marks
        write_with_null_flags(values, marks, self.leaves_out_nulls, output)
        return answer

    @property
    def moves_rows(self) -> bool:
        """Whether its array is some of the input's rows as they are, or else of their --field.

        For a schema that `wants_positions`, `run` must then write where those rows are instead.
        """
        return self.writes_items and self.selection.map is None

    @property
    def moves_whole_rows(self) -> bool:
        return self.moves_rows and self.selection.field is None

    def values_written(self, schema: Schema) -> Sequence[Value]:
        """If its array has an item for each kept row: the numbers without which that is null."""
        return self.selection.written(schema) if self.writes_items else ()

    def items_present(self, schema: Schema) -> Sequence[Condition]:
        """If such an item may be null: that it is not."""
        return () if schema.wants_positions else schema.presence(self.values_written(schema))

    def has_null_figures(self, schema: Schema) -> bool:
        """Whether its groups' records have a `null_flag` for any figure."""
        return False

    def null_marker(self, selection: Selection) -> "Operation":
        """What writes a bool for each such item, null or not. The selection has that bool `instead`."""
        return dataclasses.replace(self, selection=selection)  # type: ignore[type-var]

    def keys(self, schema: Schema) -> Mapping[str, Value]:
        """What it groups or orders the items by."""
        return self.selection.keys(schema)

    def fields_used(self, schema: Schema) -> set[Load]:
        """What it needs of each item, of the input and of those beside it."""
        selection, layout = self.selection, schema.layout
        uses_item = self.uses_item and not schema.wants_positions
        if item := selection.item(schema):
            own = [item] if uses_item or selection.field is not None else []
        else:
            own = list(layout.fields) if uses_item else []
        in_keys = loads_within(self.keys(schema).values())
        return selection.expressions(schema).loads | in_keys | {Load(INPUT, field) for field in own}

    def fields_aggregated(self, schema: Schema) -> set[Load]:
        """What the aggregates in its expressions need besides."""
        return loads_within(tree for node in self.aggregates(schema) for tree in node.trees)

    def for_items(self, schema: Schema) -> Sequence[Value | Condition]:
        """What the user's expressions compute of each item."""
        query = self.selection.expressions(schema)
        return [*query.conditions, *query.values]

    def for_scopes(self, schema: Schema) -> Sequence[Value]:
        """And what they compute once for each scope."""
        return ()

    @once_for_each
    def aggregates(self, schema: Schema) -> list[Aggregated]:
        """All those in its expressions. Each comes after any that it needs."""
        if not self.selection.has_aggregates:
            return []
        return aggregates_in([*self.for_items(schema), *self.for_scopes(schema)], at_any_depth=True)

    def given(self, known: Mapping[Value, Value], found: Any) -> "Operation":
        """Itself for one array, once nesting/ has `found` its aggregates. `known` is as for a Selection."""
        return dataclasses.replace(self, selection=self.selection._replace(known=known))  # type: ignore[type-var]

    def fields_carried(self, schema: Schema) -> set[Load]:
        """Those that it uses only as part of whole rows. No option names them, so their nulls must not drop a row."""
        selection = self.selection
        named = selection.expressions(schema).loads | loads_within(self.keys(schema).values())
        if (item := selection.item(schema)) and (selection.field is not None or not self.writes_items):
            named.add(Load(INPUT, item))
        return self.fields_used(schema) - named

    def text_pairs(self, schema: Schema) -> Sequence[tuple[Field, Field]]:
        """For an operation with two sides: the text and the decimals that the host must hold against each other."""
        return ()

    @property
    def keeps_metadata(self) -> bool:
        """Whether an archive that it writes is still the model or the data that it read."""
        return False

    @property
    def converts_floats(self) -> bool:
        """Whether it writes its input's floats as another type."""
        return False

    @property
    def reads_every_item(self) -> bool:
        """Of those that --rows and --count leave."""
        return True

    @property
    def uses_item(self) -> bool:
        """Whether it needs the stored item, and not only what expressions make of it."""
        return self.selection.map is None

    @property
    def field_names(self) -> tuple[str, ...]:
        """The answer's fields after `count`."""
        return (*self.answer_type.field_names(), *self.figure_names)

    @property
    def has_lines(self) -> bool:
        return bool(self.axes or self.offsets)

    @property
    def has_scope(self) -> bool:
        """Other than the whole array."""
        return self.has_lines or bool(self.selection.by)

    @property
    def batches(self) -> bool:
        """Whether small arrays may run together. Any array that it writes must then have a known shape."""
        return self.can_batch and not self.selection.by and not self.offsets and len(self.axes) < 2

    @property
    def spreads(self) -> bool:
        """Whether one array may be shared out among a cluster's workers."""
        return self.can_spread and not self.has_lines and not self.hands_back_by_key

    @property
    def hands_back_by_key(self) -> bool:
        """Whether each item needs an aggregate of its group."""
        return bool(self.selection.by) and self.selection.has_aggregates_for_items

    @property
    def reads_twice(self) -> bool:
        """Whether a pipe must first be copied to a temporary file."""
        return False

    @property
    def gives_array(self) -> bool:
        """Whether there is an array result, with these options."""
        return self.writes_array or self.has_scope

    @property
    def null_fields(self) -> tuple[str, ...]:
        """Those that the options leave null in every answer, because the array has taken their place."""
        if self.selection.by:
            return tuple(name for name in self.field_names if name != "groups")
        return self.field_names if self.has_lines else ()

    @property
    def line_fields(self) -> tuple[str, ...]:
        """What its array has for each line or group, besides a count. With lines, a single one is the whole item."""
        keys = tuple(key.name for key in self.selection.by)
        return (*keys, *self.scope_figures) if self.has_scope and self.scope_figures else ()

    @property
    def writes_groups(self) -> bool:
        """Whether its array has a record for each group, which starts with the `keys`."""
        return bool(self.line_fields) and not self.has_lines

    @property
    def scope_figures(self) -> tuple[str, ...]:
        """Those that it gives for each line or group, if it has a scope."""
        return ()

    def line_counter(self) -> "Operation | None":
        """What gives the count of each of its lines, if its own array has no such field."""
        return None

    def further_bytes(self, source: Source) -> int:
        """Memory that an array needs beyond what its size suggests, where that can be large. It bounds a batch."""
        if not self.selection.has_aggregates:
            return 0
        nodes = self.aggregates(source.schema)
        return self.bytes_of_states(source, len(nodes)) + BYTES_FOR_A_PERCENTILE * sum(
            node.fraction is not None for node in nodes
        )

    def bytes_of_states(self, source: Source, count: int) -> int:
        """At most, for so many aggregates of each line."""
        lines = math.prod(Axis.of(source.shape, *self.axes).result_shape) if self.axes and count else 0
        return _LARGEST_STATE * count * lines

    @once_for_each
    def arithmetic_types(self, schema: Schema) -> frozenset[ElementType]:
        """The float types in which the user's expressions do arithmetic. It raises any error in their types."""
        return self.selection.expressions(schema).arithmetic_types

    def needs_f64(self, source: Source) -> bool:
        """Whether an adapter must have `shader-f64` for this input."""
        return self.selection.has_expressions and F64 in self.arithmetic_types(source.schema)

    def only_copies(self, source: Source, output: Output) -> bool:
        """Whether the input goes to the output as it is, so that no GPU has a part in it."""
        return False

    def takes_fields_apart(self, schema: Schema) -> bool:
        """Whether each field of these records gets a result of its own."""
        return False

    def unpaired(self, status: str) -> Answer:
        """For an operation with two sides: the answer where one is "missing" an array, or has another "shape"."""
        raise NotImplementedError

    def fault_in(self, answer: Answer, source: Source | None) -> str | None:
        """Why the answer fails, for an operation that is itself a check.

        Arrays with the same fault share a message. So it may quote items only if it is given their `source`.
        """
        return None

    def omissions(self, answer: Answer, schema: Schema) -> Sequence[Omission]:
        """What the answer's figures leave out. `--expect` holds those figures to account for it."""
        return nulls_among_matches(answer, self.selection)

    def figures_lacking(self, schema: Schema) -> Collection[str]:
        """Those that mean nothing for this input, which is text. `--expect` passes over them."""
        return ()

    def nested_names(self, source: Source) -> list[str]:
        """The flattened names within any field that is a record, such as `record.key`."""
        return []

    def item_fields(self, schema: Schema) -> Mapping[str, Field]:
        """The result's fields that hold one of the input's own values."""
        return {}

    def tolerance(self, source: Source) -> Mapping[str, Tolerance]:
        """By field name; in the answer or the array's records; "items" is a plain array. All else must be equal."""
        return {}

    def rewritten(self, rewrite: Rewrite) -> "Operation":
        """For --verify, if a tolerance has a scale: the same work on what this makes of each number."""
        raise NotImplementedError
