"""cat: the chosen items, as they are or as --map and --dtype make them."""

from dataclasses import dataclass
from fractions import Fraction

from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Payload, Query
from gpucli.expr.schema import ROWS, Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import POSITION, Cast, Comparison, Junction, Load, Negation, Predicate, Value
from gpucli.ground.errors import BadInput
from gpucli.ground.text import counted, listing
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec
from gpucli.phases.keep import Keep
from gpucli.plan.counting import CountMatches
from gpucli.plan.evaluation import WriteValues
from gpucli.plan.operation import Operation, Planner, Program, once_for_each
from gpucli.plan.phase import NumpyPhase, Pending, Phase, Portion, writing_at
from gpucli.plan.segments import Offsets
from gpucli.plan.sweep import Sweep
from gpucli.plan.uploads import Uploads
from gpucli.types.elements import ElementType
from gpucli.types.results import Answer


@dataclass(frozen=True)
class Cat(Operation):
    """It keeps the input's shape, unless a condition leaves items out. A scope is only for its aggregates.

    Floats are rounded to any `dtype`, and other items stay as they are. A finite one that overflows is an error.
    """

    selection: Selection
    axes: tuple[int, ...] = ()
    offsets: Offsets | None = None
    is_checked: bool = False  # Then it reads even what is not shown.
    dtype: ElementType | None = None
    answer_type = Answer
    writes_array = writes_items = keeps_rows = filters_lines = can_batch = True
    leaves_out_nulls = False

    @property
    def batches(self) -> bool:
        return super().batches and not self.selection.where

    @property
    def moves_rows(self) -> bool:
        return super().moves_rows and not self.converts_floats

    @property
    def converts_floats(self) -> bool:
        return self.dtype is not None

    @property
    def keeps_metadata(self) -> bool:
        return self.converts_floats or not (self.selection.map or self.selection.where)

    @property
    def reads_twice(self) -> bool:
        return self.converts_floats  # First for what would overflow.

    def only_copies(self, source: Source, output: Output) -> bool:
        schema = source.schema
        return not self.selection.where if schema.wants_positions else isinstance(self._phase(schema), _Copy)

    def run(self, planner: Planner, source: Source, output: Output) -> Program[Answer]:
        if source.schema.wants_positions:
            return Answer((yield from self._positions(source, output)))
        phase, layout = self._phase(source.schema), self._payload(source.schema).item_layout
        uploads = None
        if overflows := self._overflows(source.schema):
            uploads = Uploads()
            if count := (yield from Sweep(overflows, source, uploads=uploads).state()):
                raise BadInput(
                    f"{counted(count, 'finite item')} would overflow {layout.name}; "
                    "choose a wider --dtype, or bound them with clip() in --map"
                )
        if isinstance(phase, Keep):
            sink = output.open(ArraySpec.of(layout, None))
            return Answer((yield from Sweep(phase, source, sink, uploads=uploads).state()))
        sink = output.open(ArraySpec.of(layout, source.shape))
        # What will not be shown is not read, but for a check, for nulls, and from a pipe, which may be cut short.
        if isinstance(phase, _Copy) and not (self.is_checked or source.storage.refuses_nulls or source.is_read_once):
            for part in sink.wanted(0, source.length):
                yield from Sweep(phase, source, sink, part=part).state()
        else:
            yield from Sweep(phase, source, sink, uploads=uploads).state()
        return Answer(source.length)

    def _positions(self, source: Source, output: Output) -> Program[int]:
        positions = dict(source.further)[ROWS]
        if not self.selection.where:
            output.refer_to(positions)
            return source.length
        keeping = Keep("cat", self.selection.query(source.schema), source.locator)
        return (yield from Sweep(keeping, source, output.open(ArraySpec.of(positions.layout, None))).state())

    @once_for_each
    def _payload(self, schema: Schema) -> Payload:
        value = self._to_convert(schema)
        return Payload.computed_as(Cast(self.dtype, value)) if self.dtype and value else self.selection.payload(schema)

    def _to_convert(self, schema: Schema) -> Value | None:
        if self.dtype is None:
            return None
        layout = self.selection.payload(schema).item_layout
        floats = [field.name for field in layout.leaves() if field.is_float and field.element != self.dtype]
        if floats and layout.is_record:
            raise BadInput(f"--dtype converts plain items, not records; choose one of {listing(floats)} with --field")
        return self.selection.number(schema) if floats else None

    @once_for_each
    def _overflows(self, schema: Schema) -> CountMatches | None:
        value, dtype = self._to_convert(schema), self.dtype
        if not value or not dtype or dtype.largest >= value.type.largest:
            return None
        largest = Fraction(dtype.largest)
        # The first test spares NumPy the cast. What lies a little beyond still rounds to the largest.
        tests = (
            Junction("or", (Comparison(">", value, largest), Comparison("<", value, -largest))),
            Negation(Predicate("isfinite", Cast(dtype, value))),
            Predicate("isfinite", value),
        )
        return CountMatches("cat.overflows", self.selection.query(schema, value).where(*tests).conditions)

    @once_for_each
    def _phase(self, schema: Schema) -> Phase[None] | Keep:
        payload = self._payload(schema)
        if self.selection.where:
            return Keep("cat", self.selection.query(schema)._replace(payload=payload))
        value = payload.computed
        if value is None or (isinstance(value, Load) and value != POSITION and not self.selection.has_aggregates):
            return _Copy(payload)
        return WriteValues("cat.map", value)


class _Copy(NumpyPhase):
    """It writes stored items, or a field of them. See `only_copies`."""

    def __init__(self, payload: Payload) -> None:
        self.query, self.payload = Query(payload=payload), payload

    def on_numpy(self, columns: Columns, portion: Portion[None]) -> Pending[None]:
        payload, start = self.payload, portion.chunk.start
        if payload.computed:
            return writing_at(start, payload.values(columns), portion.sink)
        return Pending(None, lambda _: portion.sink.copy(start, payload.stored(columns), payload.layout))
