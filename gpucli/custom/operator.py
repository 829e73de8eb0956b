"""scan and reduce with a user's associative operator, from `--op-file`. The order of items is kept."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucli.commands.reduce import ReduceAnswer
from gpucli.commands.scan import ScanAnswer
from gpucli.custom import reflection
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Payload, Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import INPUT, Load, Value, cast
from gpucli.gpu.assembly import Settings
from gpucli.gpu.device import WgpuError
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Rounds
from gpucli.ground.arithmetic import round_up
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec
from gpucli.passes.compaction import compact
from gpucli.passes.items import Items, Rows
from gpucli.passes.line_scan import ScanForm, scan_lines
from gpucli.passes.monoid import Carry, Monoid
from gpucli.passes.reduction import AwaitedStates, Level, reduce_lines
from gpucli.phases.filling import fill
from gpucli.plan.chunks import Axis, Chunk, flat_chunk
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import ChunkPhase, Segment, Work
from gpucli.plan.sweep import Sweep, discarding_sink
from gpucli.types.comparison import Number, rounded
from gpucli.types.elements import TYPES, Array, DType
from gpucli.types.layout import Layout, parse_type

_SIGNATURE = "it must declare the type Item, fn identity() -> Item and fn combine(a: Item, b: Item) -> Item"


class OperatorFile(NamedTuple):
    path: str
    text: str

    def item_type(self) -> reflection.Type:
        module = reflection.Module(self.text)
        declared = (
            module.has("Item", "alias", "struct") and module.has("identity", "fn") and module.has("combine", "fn")
        )
        if not declared or module.bindings() or module.has("main", "fn"):
            raise BadInput(f"{self.path}: {_SIGNATURE}, and no bindings or main")
        item = module.type_of("Item")
        if (module.signature("identity"), module.signature("combine")) != ([item], [item] * 3):
            raise BadInput(f"{self.path}: {_SIGNATURE}")
        if item.element_size or any(re.search(r"[.[]", s.name) or s.type in ("bool", "f16") for s in item.scalars):
            raise BadInput(f"{self.path}: Item must be a 32- or 64-bit scalar, or a struct or vector of such")
        return item

    def linked(self, source: str) -> str:
        """In the source, USER_name means the user's `name`.

        Where declarations clash ours give way, and the user's lines keep their numbers.
        """
        clashing = reflection.declared_names(self.text) & reflection.declared_names(source)
        source = re.sub(r"\w+", lambda word: f"gpucli_{word[0]}" if word[0] in clashing else word[0], source)
        return f"{self.text}\n{source.replace('USER_', '')}"

    def refusal(self, error: WgpuError) -> BadInput:
        return reflection.compile_failure(self.path, error)


@dataclass(frozen=True)
class UserAccumulation(Operation):
    """`combine` always gets the earlier items first, so it need not commute.

    No items give `initial`, or else `identity()`. How the items are grouped depends on the device and the options, and
    shows if the operator rounds. NaN is the operator's own affair.
    """

    file: OperatorFile
    selection: Selection
    initial: tuple[Number, ...] = ()
    axis: int | None = None
    is_scan: bool = False  # Otherwise it reduces.
    exclusive: bool = False
    append_total: bool = False
    has_twin = False

    @property
    def answer_type(self) -> type[ScanAnswer | ReduceAnswer]:
        return ScanAnswer if self.is_scan else ReduceAnswer

    @property
    def gives_array(self) -> bool:
        return self.is_scan or super().gives_array

    @property
    def reads_twice(self) -> bool:
        return self.is_scan and self.selection.by is not None

    def nested_names(self, source: Source) -> list[str]:
        members = () if self.null_fields else self.file.item_type().scalars
        return [f"{self.field_names[-1]}.{member.name}" for member in members if member.name]

    def needs_f64(self, source: Source) -> bool:
        try:
            members = self.file.item_type().scalars
        except BadInput:  # Reported once the compiler has had its say.
            return False
        return any(member.type.endswith("64") for member in members) or super().needs_f64(source)

    def run(self, planner: Planner, source: Source, output: Output) -> Program[ScanAnswer | ReduceAnswer]:
        axis = None if self.axis is None else Axis.of(source.shape, self.axis)
        nothing, one_empty_chunk = source.first(0), [flat_chunk(0, 0)]
        yield from Sweep(_Compile(self.file), nothing, fixed_chunks=one_empty_chunk).state()
        phase = _InOrder(self, source.schema, axis)
        if self.initial:
            first = self._initial(phase)
        else:
            _, identity = yield from Sweep(_FindIdentity(phase), nothing, fixed_chunks=one_empty_chunk).state()
            assert identity is not None
            first = identity
        if self.selection.by is not None:
            return (yield from self._within_groups(planner, source, phase, Carry(first.tobytes()), output))
        sweep = Sweep(phase, source, given=first)
        if axis:
            shape = axis.shape_with(axis.length + self.append_total) if self.is_scan else axis.reduced_shape
            sink = output.open(ArraySpec(phase.dtype, shape, axis.is_scattered(planner.chunk_limit(sweep))))
            if not axis.length:
                fill(sink, phase.decode(first))
            return self.answer_type((yield from sweep._replace(sink=sink).state()).kept)
        length = None if phase.query.conditions else (source.length + self.append_total,)
        sink = output.open(ArraySpec(phase.dtype, length)) if self.is_scan else discarding_sink()
        kept, last = yield from sweep._replace(sink=sink).state()
        total = phase.decode(first if last is None else last)
        if self.append_total:
            sink.write(kept, total)
        return self.answer_type(kept, total[0])

    def _within_groups(
        self, planner: Planner, source: Source, phase: "_InOrder", initial: Carry, output: Output
    ) -> Program[ScanAnswer | ReduceAnswer]:
        from gpucli.custom.grouped import UserFold
        from gpucli.scopes.groups.running import ScanByKey, write_running_totals
        from gpucli.scopes.groups.totals import write_groups

        label = "scan" if self.is_scan else "reduce"
        fold = UserFold(label, self.selection.key(source.schema), phase.query, phase.monoid, phase.dtype, initial)
        if self.is_scan:
            by_key = ScanByKey(fold, self.exclusive, initial, Layout.of(phase.dtype), phase.rows)
            kept, groups = yield from write_running_totals(planner, source, by_key, output)
        else:
            kept, groups = yield from write_groups(planner, source, fold, output)
        return self.answer_type(kept, groups=groups)

    def _initial(self, phase: "_InOrder") -> Array:
        members = phase.item.scalars
        if len(self.initial) not in (1, len(members)):
            raise BadInput(f"--initial takes one number, or {len(members)} with commas: one for each member of Item")
        data = bytearray(phase.state.itemsize)
        for number, member in zip(self.initial * len(members), members, strict=False):
            field = parse_type(member.type)
            limits = None if field.is_float else np.iinfo(field.dtype)
            if limits and (not limits.min <= number <= limits.max or number % 1):
                raise BadInput(f"--initial {float(rounded(number, 'f64')):g} does not fit {member.type}")
            value = rounded(number, member.type) if field.is_float else int(number)
            data[member.offset : member.offset + field.size] = np.array(value, field.dtype).tobytes()
        return np.frombuffer(data, phase.state)


class _SoFar(NamedTuple):
    """The state after a chunk. Only the GPU can combine, so it includes everything earlier."""

    kept: int = 0
    totals: Array | None = None  # Of the lines that are still open.


class _GpuOnly(ChunkPhase[_SoFar]):
    """Chunks run one after another, each from the totals of the one before."""

    splittable = False
    query = Query()

    def start(self) -> _SoFar:
        return _SoFar()

    def on_numpy(self, columns: Columns, segment: Segment[_SoFar]) -> _SoFar:
        raise AssertionError("a user's operator has no NumPy twin")

    def merge(self, earlier: _SoFar, later: _SoFar) -> _SoFar:
        return later


class _Compile(_GpuOnly):
    """Lets the compiler have its say on the file, before any complaint of ours."""

    def __init__(self, file: OperatorFile) -> None:
        self.file = file

    def on_chunk(self, work: Work, segment: Segment[_SoFar]) -> Rounds[_SoFar]:
        work.gpu.check(self.file)
        yield
        return _SoFar()


class _FindIdentity(_GpuOnly):
    """Its state has what `identity()` returns, which is the reduction of a line of no items."""

    def __init__(self, phase: "_InOrder") -> None:
        self.monoid = phase.monoid

    def on_chunk(self, work: Work, segment: Segment[_SoFar]) -> Rounds[_SoFar]:
        no_states = Items.of(work.gpu.buffer(self.monoid.state.itemsize), self.monoid.state.itemsize, 0)
        reduction = reduce_lines(work.gpu, "identity", Level(no_states, (1, 0, 1), None), self.monoid)
        identity = work.gpu.download(reduction.results)
        yield
        return _SoFar(0, np.frombuffer(identity.data, self.monoid.state))


class _InOrder(_GpuOnly):
    """The scan or reduction itself, flat or along an axis. It is given the State that each line starts from."""

    ignores_chunk_ends = False

    def __init__(self, operation: UserAccumulation, schema: Schema, axis: Axis | None) -> None:
        self.operation, self.axis = operation, axis
        self.item = operation.file.item_type()
        self.state, self.dtype = _dtypes(self.item, round_up(self.item.size, self.item.alignment))
        types = [TYPES[scalar.type] for scalar in self.item.scalars]
        selection = operation.selection
        values = _values_of_members(self.item, schema, selection, operation.file.path)
        # Before a scan, --where keeps the payload of each item that matches.
        is_computed = selection.computed(schema) is not None
        self.payload = selection.payload(schema) if is_computed else Payload(0, schema.layout)
        self.query = selection.query(schema, *values)._replace(values=tuple(map(cast, values, types)))
        kept = [self.payload.value_once_written] * len(values) if is_computed else values
        self.query_of_kept = Query(tuple(map(cast, kept, types)))
        members = [
            f"bitcast<{element.name}>({'joined_words' if element.size == 8 else 'u32'}(value_{number}(item)))"
            for number, element in enumerate(types)
        ]
        settings: Settings = {"MEMBERS": ", ".join(members), "HAS_64_BITS": any(each.size == 8 for each in types)}
        self.monoid = Monoid("user", settings, self.state, commutes=False, is_costly=True, user_code=operation.file)

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        return self.axis.chunks(limit) if self.axis else super().chunks(start, stop, limit)

    def decode(self, states: Array) -> Array:
        return states.astype(self.dtype)

    def on_chunk(self, work: Work, segment: Segment[_SoFar]) -> Rounds[_SoFar]:
        before = segment.before
        carry = Carry((segment.given if before.totals is None else before.totals).tobytes())
        ends = bool(self.axis and self.axis.ends_lines(segment.chunk))
        accumulate = self._scan if self.operation.is_scan else self._reduce
        kept, totals = yield from accumulate(work, segment, carry, ends)
        return _SoFar(before.kept + kept, None if ends else totals)

    def _reduce(self, work: Work, segment: Segment[_SoFar], carry: Carry, ends: bool) -> Rounds[_SoFar]:
        gpu, bottom = work.gpu, Level(work.items, segment.chunk.shape, self.query)
        reduction = reduce_lines(gpu, "reduce", bottom, self.monoid, carry)
        if self.axis and ends:
            work.deliver(self.rows(reduction.results), bottom.lines, segment.sink, self.axis.first_line(segment.chunk))
            tallies = reduction.download_tallies(gpu)
            yield
            return _SoFar(tallies.read()[0].kept)
        awaited = AwaitedStates.of(gpu, reduction, self.monoid)
        yield
        totals, (tally,) = awaited.read()
        return _SoFar(tally.kept, totals)

    def _scan(self, work: Work, segment: Segment[_SoFar], carry: Carry, ends: bool) -> Rounds[_SoFar]:
        gpu, chunk, items, append = work.gpu, segment.chunk, work.items, self.operation.append_total
        kept = counted = None
        query = self.query
        if self.query.conditions:
            kept = compact(gpu, "scan.where", items, self.query._replace(payload=self.payload))
            items, query, counted = kept.items, self.query_of_kept, kept.download_count(gpu)
        bottom = Level(items, chunk.shape, query)
        form = ScanForm(self.operation.exclusive, append and bool(self.axis), ends)
        scanned = scan_lines(gpu, "scan", bottom, self.monoid, form, carry, None if ends else carry)
        totals = gpu.download(scanned.totals) if scanned.totals else None
        yield
        count = kept.read_count(counted) if kept and counted else chunk.size
        runs = self.axis.output_runs(chunk, append) if self.axis else [(segment.before.kept, count)]
        work.deliver_runs(self.rows(scanned.output), segment.sink, runs)
        return _SoFar(count, np.frombuffer(totals.data, self.state) if totals else None)

    def rows(self, states: Span) -> Rows:
        return Rows(states, self.state.itemsize, self.state, self.decode)


def _dtypes(item: reflection.Type, size: int) -> tuple[DType, DType]:
    """Item as WGSL lays it out, and packed."""
    names, offsets = [s.name for s in item.scalars], [s.offset for s in item.scalars]
    formats = [parse_type(scalar.type).dtype for scalar in item.scalars]
    if names == [""]:
        return formats[0], formats[0]
    spaced = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    return spaced, np.dtype(list(zip(names, formats, strict=True)))


def _values_of_members(item: reflection.Type, schema: Schema, selection: Selection, path: str) -> list[Value]:
    """The value for each member of Item: the one number for all, else a field by name, else by position."""
    layout = schema.layout
    named = [field for scalar in item.scalars if (field := layout.find(scalar.name))]
    values: list[Value]
    if selection.map or selection.item(schema):
        values = [selection.number(schema)] * len(item.scalars)
    elif len(named) == len(item.scalars) or (not named and len(layout.fields) == len(item.scalars)):
        values = [Load(INPUT, field.numeric()) for field in named or layout.fields]
    else:
        members = ", ".join(scalar.name or scalar.type for scalar in item.scalars)
        raise BadInput(f"Item in {path} ({members}) does not match the fields {layout.field_names}; try --field")
    for scalar, value in zip(item.scalars, values, strict=True):
        given, wanted = value.type, TYPES[scalar.type]
        if given.is_time or not np.can_cast(given.dtype, wanted.dtype) or (given.size == 8 and given != wanted):
            member = f"Item.{scalar.name}" if scalar.name else "Item"
            raise BadInput(
                f"{member} in {path} is {scalar.type}, which cannot hold the input's {given.name}; "
                f"a cast in --map, as in {scalar.type}(x), converts it"
            )
    return values
