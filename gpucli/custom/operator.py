"""scan and reduce with a user's associative operator, from `--op-file`. The order of items is kept."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucli.aggregates.base import Aggregate, Total
from gpucli.commands.accumulation import Accumulation
from gpucli.commands.reduce import Reduce
from gpucli.commands.scan import Scan
from gpucli.custom import reflection
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import INPUT, Load, Value, cast
from gpucli.gpu.assembly import Settings
from gpucli.gpu.device import WgpuError
from gpucli.gpu.recording import Recording, Rounds
from gpucli.ground.arithmetic import round_up
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.passes.arrays import ArrayPlace
from gpucli.passes.items import Items
from gpucli.passes.lines import EvenLines, Lines
from gpucli.passes.monoid import Monoid
from gpucli.passes.reduction import AwaitedStates, Level, reduce_lines
from gpucli.plan.chunks import flat_chunk
from gpucli.plan.operation import Operation, Program
from gpucli.plan.phase import ChunkPhase, Portion, Work
from gpucli.plan.sweep import Sweep
from gpucli.types.comparison import Number, rounded
from gpucli.types.elements import TYPES, Array, DType
from gpucli.types.layout import Field, Layout, parse_type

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
class _WithUserOperator(Accumulation):
    """`combine` always gets the earlier items first, so it need not commute.

    No items give the initial value, or else `identity()`. How the items are grouped depends on the device and the
    options, and shows if the operator rounds. NaN is the operator's own affair.
    """

    file: OperatorFile = dataclasses.field(kw_only=True)
    first: tuple[Number, ...] = ()  # --initial

    has_twin = can_batch = False

    def aggregate_of(self, source: Source) -> Program[Aggregate]:
        nothing, one_empty_chunk = source.first(0), [flat_chunk(0, 0)]
        yield from Sweep(_Try(self.file), nothing, fixed_chunks=one_empty_chunk).state()
        aggregate = _UserAggregate(self, source.schema)
        identity = yield from Sweep(_Try(self.file, aggregate.monoid()), nothing, fixed_chunks=one_empty_chunk).state()
        aggregate.identity = aggregate.initial = aggregate.as_state(self.first) if self.first else identity
        return aggregate

    def nested_names(self, source: Source) -> list[str]:
        members = () if self.null_fields else self.file.item_type().scalars
        return [f"{self.field_names[-1]}.{member.name}" for member in members if member.name]

    def needs_f64(self, source: Source) -> bool:
        try:
            members = self.file.item_type().scalars
        except BadInput:  # Reported once the compiler has had its say.
            return False
        return any(member.type.endswith("64") for member in members) or Operation.needs_f64(self, source)

    def item_fields(self, schema: Schema) -> Mapping[str, Field]:
        return {}


@dataclass(frozen=True)
class UserReduce(_WithUserOperator, Reduce):
    pass


@dataclass(frozen=True)
class UserScan(_WithUserOperator, Scan):
    pass


class _UserAggregate(Aggregate):
    """Each total has the initial value and all the earlier items in it. So that value also stands for no items."""

    rounds = is_serial = True

    def __init__(self, operation: _WithUserOperator, schema: Schema) -> None:
        self.label, self.item = "reduce" if operation.use == "reduce" else "scan", operation.file.item_type()
        state, self.dtype = _dtypes(self.item, round_up(self.item.size, self.item.alignment))
        self.fields, self.types = {"value": Layout.of(self.dtype)}, [TYPES[each.type] for each in self.item.scalars]
        values = _values_of_members(self.item, schema, operation.selection, operation.file.path)
        self.query = operation.selection.query(schema, *values)
        members = [
            f"bitcast<{element.name}>({'joined_words' if element.size == 8 else 'u32'}(value_{number}(item)))"
            for number, element in enumerate(self.types)
        ]
        settings: Settings = {"MEMBERS": ", ".join(members), "HAS_64_BITS": any(each.size == 8 for each in self.types)}
        self._monoid = Monoid("user", settings, state, commutes=False, is_costly=True, user_code=operation.file)

    def monoid(self, exactly: bool = False) -> Monoid:
        return self._monoid

    def gpu_operands(self, values: Sequence[Value]) -> Sequence[Value]:
        return list(map(cast, values, self.types))

    def fold_arrays(
        self, gpu: Recording, items: Items, places: Sequence[ArrayPlace], before: Total | None
    ) -> Rounds[tuple[Array, list[int]]]:
        bottom = Level(items, EvenLines(1, items.capacity, 1), self.gpu_query)
        awaited = AwaitedStates.of(
            gpu, reduce_lines(gpu, self.label, bottom, self._monoid, self.carry(before)), self._monoid
        )
        yield
        states, (tally,) = awaited.read()
        return states, [tally.kept]

    def combine(self, earlier: Array, later: Array) -> Array:
        return later

    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        raise AssertionError("NumPy cannot run a user's operator")

    def merged(self, partials: Array, lines: Lines) -> Array:
        raise AssertionError("NumPy cannot run a user's operator")

    def finish(self, partials: Array) -> Sequence[Array]:
        return [partials.astype(self.dtype)]

    def as_state(self, numbers: tuple[Number, ...]) -> Array:
        members, state = self.item.scalars, self._monoid.state
        if len(numbers) not in (1, len(members)):
            raise BadInput(f"--initial takes one number, or {len(members)} with commas: one for each member of Item")
        data = bytearray(state.itemsize)
        for number, member in zip(numbers * len(members), members, strict=False):
            field = parse_type(member.type)
            limits = None if field.is_float else np.iinfo(field.dtype)
            if limits and (not limits.min <= number <= limits.max or number % 1):
                raise BadInput(f"--initial {float(rounded(number, 'f64')):g} does not fit {member.type}")
            value = rounded(number, member.type) if field.is_float else int(number)
            data[member.offset : member.offset + field.size] = np.array(value, field.dtype).tobytes()
        return np.frombuffer(data, state)


class _Try(ChunkPhase[Any]):
    """Lets the compiler have its say on the file. Given its monoid, its state is what `identity()` returns."""

    splittable, query = False, Query()

    def __init__(self, file: OperatorFile, monoid: Monoid | None = None) -> None:
        self.file, self.monoid = file, monoid

    def start(self) -> None:
        return None

    def on_chunk(self, work: Work, portion: Portion[Any]) -> Rounds[Array | None]:
        gpu, monoid = work.gpu, self.monoid
        if not monoid:
            gpu.check(self.file)
            return None
        no_states = Level(
            Items.of(gpu.buffer(monoid.state.itemsize), monoid.state.itemsize, 0), EvenLines(1, 0, 1), None
        )
        identity = gpu.download(reduce_lines(gpu, "identity", no_states, monoid).results)
        yield
        return np.frombuffer(identity.data, monoid.state)

    def on_numpy(self, columns: Columns, portion: Portion[Any]) -> None:
        raise AssertionError("NumPy cannot run a user's operator")

    def merge(self, earlier: Any, later: Any) -> Any:
        return later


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
