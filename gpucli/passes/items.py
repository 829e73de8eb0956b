"""Items in GPU memory, and how a kernel gets at a query's values in them."""

import struct
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gpucli.expr.costs import NEGLIGIBLE, cost_of, is_fused
from gpucli.expr.query import Query
from gpucli.expr.stages import stages_of
from gpucli.expr.tree import (
    INPUT,
    POSITIONS,
    Comparison,
    Junction,
    Load,
    Magnitude,
    Value,
    Verdict,
    with_values_replaced,
)
from gpucli.expr.wgsl_load import Addressing, generate_load
from gpucli.expr.wgsl_types import declarations
from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import Span, padded
from gpucli.gpu.recording import Inputs, Recording
from gpucli.ground.arithmetic import ceil_div
from gpucli.types.elements import Array, DType, ElementType
from gpucli.types.layout import parse_type

NO_POSITION = 0xFFFFFFFF  # As in wgsl/lib/position.wgsl.
_DECODED_AT_ONCE = 3 << 19  # Bytes. With fewer, lanes queue for the GIL.


class Column(NamedTuple):
    span: Span
    addressing: Addressing
    digits: bytes = b""  # If its addressing has any.

    @staticmethod
    def plain(span: Span, stride: int) -> "Column":
        return Column(span, Addressing(stride))

    @property
    def stride(self) -> int:
        return self.addressing.stride


class Positions(NamedTuple):
    """Where a chunk's items lie in their file: see wgsl/load/positions.wgsl."""

    first: int = 0
    row_width: int = 1
    row_pitch: int = 0

    @property
    def packed(self) -> bytes:
        return struct.pack("<2QI", self.first, self.row_pitch, self.row_width)


class Items(NamedTuple):
    """Columns of equal length. `counted` holds that length when an earlier pass decided it."""

    columns: Mapping[int, Column]  # By number. Only those that are read have been uploaded.
    capacity: int
    counted: Span | None = None
    positions: Positions = Positions()

    @staticmethod
    def of(span: Span, stride: int, capacity: int, counted: Span | None = None) -> "Items":
        """A single column, as the input."""
        return Items({INPUT: Column.plain(span, stride)}, capacity, counted)

    @property
    def span(self) -> Span:
        return self.columns[INPUT].span

    @property
    def stride(self) -> int:
        return self.columns[INPUT].stride

    @property
    def strides(self) -> list[int]:
        return [column.stride for column in self.columns.values()]

    @property
    def can_be_parted(self) -> bool:
        """Whether a `part` may start at any multiple of ALIGNMENT items."""
        return not any(column.digits or column.addressing.blocks for column in self.columns.values())

    def part(self, first: int, length: int) -> "Items":
        """The `length` items from `first` on.

        They must be neighbours in the file, and not `counted`. No column may be packed, broadcast or in blocks, and
        each must be aligned for a binding at `first`.
        """
        columns = {
            number: each._replace(span=each.span.part(first * each.stride, padded(length * each.stride)))
            for number, each in self.columns.items()
        }
        return Items(columns, length, positions=Positions(self.positions.first + first))

    @property
    def known_count(self) -> int:
        """What a profile can know of the length before the passes have run."""
        return 0 if self.counted else self.capacity

    @property
    def nbytes(self) -> int:
        """Of the known count, in all the columns that are not broadcast."""
        whole = (column.addressing for column in self.columns.values() if column.addressing.blocks or not column.digits)
        return sum(addressing.size_of(self.known_count) for addressing in whole)

    @property
    def inputs(self) -> Inputs:
        """For wgsl/load/item_count.wgsl and wgsl/load/."""
        return {
            **{f"column_{number}": column.span for number, column in self.columns.items()},
            "capacity": self.capacity,
            "counted": self.counted or self.capacity.to_bytes(4, "little"),
            "chunk_positions": self.positions.packed,
            "digits": b"".join([column.digits for column in self.columns.values()]),
        }


class Rows(NamedTuple):
    """Results in GPU memory, one `dtype` in every `stride` bytes, and how to decode them."""

    span: Span
    stride: int
    dtype: DType
    decode: Callable[[Array], Array] = np.asarray

    def view(self, data: bytes | memoryview, count: int) -> Array:
        """Decodes the first `count` rows of downloaded bytes. The result may share their memory."""
        return self.decode(np.ndarray((count,), self.dtype, data, strides=(self.stride,)))

    def after(self, skipped: int) -> "Rows":
        return self._replace(span=self.span.after(skipped * self.stride))


def in_blocks(decode: Callable[[Array], Array], dtype: DType) -> Callable[[Array], Array]:
    """The same decoding to records of this type, in blocks whose temporary arrays stay in the processor's cache."""
    whole = np.dtype(f"V{dtype.itemsize}")  # NumPy would copy records a field at a time.

    def decoding(stored: Array) -> Array:
        records, step = np.empty(len(stored), whole), max(1, _DECODED_AT_ONCE // stored.itemsize)
        for start in range(0, len(stored), step):
            records[start : start + step] = decode(stored[start : start + step]).view(whole)
        return records.view(dtype)

    return decoding


class Reader(NamedTuple):
    """What a kernel that includes wgsl/load/items.wgsl must be given."""

    settings: Settings
    inputs: Inputs


def whole_words(size: int) -> int:
    """The bytes that so many take in a kernel's output: a multiple of four, and at least four."""
    return padded(size, 4)


def value_settings(element: ElementType, *others: ElementType) -> Settings:
    """For wgsl/load/value.wgsl: `element` is the kernel's Value, and the others only get their functions."""
    return {"VALUE": element.wgsl_name, "TYPES": declarations([element, *others])}


def reader_for(gpu: Recording, label: str, items: Items, query: Query, quads: bool) -> Reader:
    """How a kernel loads the query from these items: with `quads` four at a time, and otherwise one.

    A costly query makes it record passes of its own first, as `affordable` does. Their results last only as long as the
    Reader's inputs are kept.
    """
    return _fused_reader(*affordable(gpu, label, items, query), quads)


def affordable(gpu: Recording, label: str, items: Items, query: Query) -> tuple[Items, Query]:
    """The same items and an equivalent query, which a kernel can afford to repeat.

    Whatever is too costly gets a pass of its own, and becomes one more column.
    """
    if is_fused(query):
        return items, query
    for value in dict.fromkeys(query.outputs):
        if cost_of(Query((value,))) <= NEGLIGIBLE:
            continue
        step = "magnitude" if isinstance(value, Magnitude) else "map"
        items, stored = with_column(items, evaluated(gpu, f"{label}.{step}", items, value), value.type)
        payload = query.payload
        query = Query(
            tuple(stored if each == value else each for each in query.values),
            tuple(with_values_replaced(condition, {value: stored}.get) for condition in query.conditions),
            payload._replace(computed=stored) if payload and payload.computed == value else payload,
        )
    if cost_of(Query((), query.conditions)) > NEGLIGIBLE:
        verdict = Verdict(Junction("and", query.conditions))
        items, stored = with_column(items, evaluated(gpu, f"{label}.test", items, verdict), verdict.type)
        query = query._replace(conditions=(Comparison("!=", stored, 0.0),))
    return items, query


def evaluated(gpu: Recording, label: str, items: Items, value: Value) -> Items:
    """The value of each item, in whole words, as a single column. A huge expression takes several passes."""
    first_free = _first_free_column(items)
    stages = stages_of(value, first_free)
    last_readers = {earlier: number for number, stage in enumerate(stages) for earlier in stage.reads}
    results: dict[int, Items] = {}
    for number, stage in enumerate(stages):
        read = {column: results[each].columns[INPUT] for column, each in enumerate(stage.reads, first_free)}
        results = {earlier: kept for earlier, kept in results.items() if last_readers[earlier] > number}
        results[number] = _evaluated_at_once(gpu, label, items._replace(columns={**items.columns, **read}), stage.value)
    return results[len(stages) - 1]


def _evaluated_at_once(gpu: Recording, label: str, items: Items, value: Value) -> Items:
    settings, inputs = _fused_reader(items, Query((value,)), quads=False)
    size = value.type.gpu_size
    output = gpu.buffer(items.capacity * size)
    gpu.dispatch(
        label,
        gpu.kernel("map/evaluate", {**settings, **value_settings(value.type)}),
        ceil_div(items.capacity, gpu.tuning.workgroup_size),
        items.nbytes + items.known_count * size,
        **inputs,
        output=output,
    )
    return Items.of(output, size, items.capacity, items.counted)


def _fused_reader(items: Items, query: Query, quads: bool) -> Reader:
    load = generate_load(query, tuple((number, column.addressing) for number, column in items.columns.items()), quads)
    payload_words = ceil_div(query.payload.size, 4) if query.payload else 0
    return Reader(
        {"LOAD": load.wgsl, "QUADS": quads, "FILTERED": bool(query.conditions)},
        {**items.inputs, "constants": load.constants, "payload_words": payload_words},
    )


def _first_free_column(items: Items) -> int:
    return 1 + max([POSITIONS, *items.columns])


def with_column(items: Items, values: Items, element: ElementType) -> tuple[Items, Load]:
    """The items with `values` beside them, and what loads those."""
    number = _first_free_column(items)
    columns = {**items.columns, number: values.columns[INPUT]}
    return items._replace(columns=columns), Load(number, parse_type(element.as_computed.name))
