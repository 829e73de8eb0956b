"""scan and reduce with a user's associative operator, from `--op-file`. The order of items is kept."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucli.custom import reflection
from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.gpu.assembly import Settings
from gpucli.gpu.recorder import Recorder
from gpucli.ground.errors import BadInput
from gpucli.ops.axes import Axis
from gpucli.ops.base import Chunk, Operation, Rows, Runner, Work, field_setting, flat_chunk, whole_words
from gpucli.ops.compaction import compact
from gpucli.ops.lines import Carry, Level, LinePhase, Monoid, fill, reduce_lines, scan_lines
from gpucli.ops.reduce import ReduceAnswer
from gpucli.ops.scan import ScanAnswer, emit_runs, output_runs
from gpucli.ops.selection import Payload, Selection
from gpucli.ops.where import Filter
from gpucli.values.comparison import rounded
from gpucli.values.layout import Array, DType, Field, Layout, parse_type
from gpucli.values.syntax import Number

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


@dataclass(frozen=True)
class UserAccumulation(Operation):
    file: OperatorFile
    selection: Selection
    initial: tuple[Number, ...] = ()
    axis: int | None = None
    writes_array: bool = False  # scan rather than reduce.
    exclusive: bool = False
    append_total: bool = False
    has_twin = False

    @property
    def answer_type(self) -> type[ScanAnswer | ReduceAnswer]:
        return ScanAnswer if self.writes_array else ReduceAnswer

    def nested_names(self, source: Source) -> list[str]:
        members = self.file.item_type().scalars if self.axis is None else ()
        return [f"{self.field_names[0]}.{member.name}" for member in members if member.name]

    def needs_f64(self, source: Source) -> bool:
        try:
            return any(scalar.type.endswith("64") for scalar in self.file.item_type().scalars)
        except BadInput:  # Reported once the compiler has had its say.
            return False

    def run(self, runner: Runner, source: Source, output: Output) -> ScanAnswer | ReduceAnswer:
        axis = None if self.axis is None else Axis.of(source.shape, self.axis)
        runner.fold(_Compile(self.file), source.first(0))
        phase = _InOrder(self, source.layout, axis)
        first = self._initial(phase) if self.initial else runner.fold(_Identity(phase), source.first(0)).totals
        assert first is not None
        phase.first = first
        if axis:
            shape = axis.with_appended(self.append_total).shape if self.writes_array else axis.reduced_shape
            scattered = axis.is_scattered(runner.chunk_limit(phase, source))
            sink = output.open(ArraySpec(phase.dtype, shape, scattered))
            if not axis.length:
                fill(sink, math.prod(shape), phase.decode(phase.first))
            return self.answer_type(runner.fold(phase, source, sink).kept)
        length = None if phase.filter else (source.length + self.append_total,)
        sink = output.open(ArraySpec(phase.dtype, length)) if self.writes_array else Sink(ArraySpec(phase.dtype, None))
        kept, last = runner.fold(phase, source, sink)
        total = phase.decode(phase.first if last is None else last)
        if self.append_total:
            sink.write(kept, total)
        return self.answer_type(kept, total[0])

    def _initial(self, phase: "_InOrder") -> Array:
        members = phase.item.scalars
        if len(self.initial) not in (1, len(members)):
            raise BadInput(f"--initial takes one number, or {len(members)} with commas: one for each member of Item")
        data = bytearray(phase.state.itemsize)
        for number, member in zip(self.initial * len(members), members, strict=False):
            field = parse_type(member.type)
            if not field.is_float and not (
                np.iinfo(field.dtype).min <= number <= np.iinfo(field.dtype).max and not number % 1
            ):
                raise BadInput(f"--initial {float(rounded(number, 'f64')):g} does not fit {member.type}")
            value = rounded(number, member.type) if field.is_float else int(number)
            data[member.offset : member.offset + field.size] = np.array(value, field.dtype).tobytes()
        return np.frombuffer(data, phase.state)


class Reached(NamedTuple):
    """The state after a chunk. Only the GPU can combine, so it includes everything earlier."""

    kept: int = 0
    totals: Array | None = None


class _GpuOnly(LinePhase[Reached]):
    def start(self) -> Reached:
        return Reached()

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Reached) -> Reached:
        raise AssertionError("a user's operator has no NumPy twin")

    def merge(self, earlier: Reached, later: Reached) -> Reached:
        return later


class _Once(_GpuOnly):
    """Runs on one empty chunk."""

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        yield flat_chunk(0, 0)


class _Compile(_Once):
    def __init__(self, file: OperatorFile) -> None:
        super().__init__(None, 1)
        self.file = file

    def on_gpu(self, work: Work, before: Reached) -> Reached:
        with reflection.compile_errors(self.file.path):
            work.gpu.device.module(self.file.text, trusted=False)
        return before


class _Identity(_Once):
    def __init__(self, phase: "_InOrder") -> None:
        super().__init__(None, phase.state.itemsize)
        self.phase = phase

    def on_gpu(self, work: Work, before: Reached) -> Reached:
        with reflection.compile_errors(self.phase.operation.file.path):
            reduced = reduce_lines(work.gpu, "identity", Level(work.items, (1, 0, 1), Filter()), self.phase.monoid)
        return Reached(0, reduced.read(work.gpu)[0])


class _InOrder(_GpuOnly):
    exact = False

    def __init__(self, operation: UserAccumulation, layout: Layout, axis: Axis | None) -> None:
        self.operation, self.layout = operation, layout
        self.item = operation.file.item_type()
        size = -(-self.item.size // self.item.alignment) * self.item.alignment
        super().__init__(axis, size)
        self.widest_bytes = max(size * (1 + operation.append_total), whole_words(layout.stride))
        self.scratch_bytes += 3 * self.widest_bytes
        fields = _match(self.item, layout, operation.selection, operation.file.path)
        self.filter = operation.selection.filter(layout)
        self.filter = self.filter.without_nan(*fields) if operation.selection.skip_nan else self.filter
        self.state, self.dtype = _dtypes(self.item, size)
        loads = [
            f"load_{s.type}(raw, {field_setting(field)})" for s, field in zip(self.item.scalars, fields, strict=True)
        ]
        double = any(scalar.type.endswith("64") for scalar in self.item.scalars)
        settings: Settings = {"MONOID": "user", "MEMBERS": ", ".join(loads), "DOUBLE": double}
        self.monoid = Monoid(settings, self.state, commutes=False, user_code=operation.file.text)
        self.first: Array = np.empty(0, self.state)

    def decode(self, states: Array) -> Array:
        return states.astype(self.dtype)

    def on_gpu(self, work: Work, before: Reached) -> Reached:
        with reflection.compile_errors(self.operation.file.path):
            return self._on_gpu(work, work.gpu, work.chunk, before)

    def _on_gpu(self, work: Work, gpu: Recorder, chunk: Chunk, before: Reached) -> Reached:
        scans = self.operation.writes_array
        name, bottom, selected = ("scan" if scans else "reduce", Level(work.items, chunk.shape, self.filter), None)
        if scans and self.filter:
            selected = compact(gpu, "scan.where", work.items, self.filter, Payload(0, self.layout))
            bottom = Level(selected.items, chunk.shape, Filter())
        earlier = self.first if before.totals is None else before.totals
        carry = Carry(gpu.table("carry", earlier.tobytes()), len(earlier))
        reduced = reduce_lines(gpu, name, bottom, self.monoid, carry=carry)
        ends = bool(self.axis and self.axis.ends_lines(chunk))
        append = self.operation.append_total
        output = (
            scan_lines(gpu, name, reduced, self.monoid, self.operation.exclusive, carry, append and ends)
            if scans
            else None
        )
        totals, tally = reduced.read(gpu)
        kept = selected.read_count() if selected else tally.kept
        if output:
            runs = output_runs(self.axis, chunk, append) if self.axis else [(before.kept, kept)]
            emit_runs(work, Rows(output, self.state.itemsize, self.state, self.decode), runs)
        elif self.axis and ends:
            work.sink.write(self.axis.first_line(chunk), self.decode(totals))
        return Reached(before.kept + kept, None if ends else totals)


def _dtypes(item: reflection.Type, size: int) -> tuple[DType, DType]:
    """Item as WGSL lays it out, and packed."""
    names, offsets = [s.name for s in item.scalars], [s.offset for s in item.scalars]
    formats = [parse_type(scalar.type).dtype for scalar in item.scalars]
    if names == [""]:
        return formats[0], formats[0]
    spaced = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    return spaced, np.dtype(list(zip(names, formats, strict=True)))


def _match(item: reflection.Type, layout: Layout, selection: Selection, path: str) -> list[Field]:
    """The field for each member of Item: the one scalar for all, else by name, else by position."""
    named = [field for scalar in item.scalars if (field := layout.find(scalar.name))]
    if single := selection.item(layout):
        fields = [single] * len(item.scalars)
    elif len(named) == len(item.scalars):
        fields = named
    elif not named and len(layout.fields) == len(item.scalars):
        fields = list(layout.fields)
    else:
        members = ", ".join(scalar.name or scalar.type for scalar in item.scalars)
        raise BadInput(f"Item in {path} ({members}) does not match the fields {layout.field_names}; try --field")
    for scalar, field in zip(item.scalars, fields, strict=True):
        if not np.can_cast(field.numeric().dtype, parse_type(scalar.type).dtype) or (
            field.size == 8 and field.type != scalar.type
        ):
            member = f"Item.{scalar.name}" if scalar.name else "Item"
            raise BadInput(f"{member} in {path} is {scalar.type}, which cannot hold the input's {field.type}")
    return fields
