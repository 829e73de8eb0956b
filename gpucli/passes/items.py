"""Items in GPU memory, and how a kernel gets at a query's values in them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import Span, padded
from gpucli.gpu.recording import Inputs, Recording
from gpucli.ground.arithmetic import ceil_div
from gpucli.values.expressions import Comparison, Condition, Load, Magnitude, Value, with_value_replaced
from gpucli.values.key_tests import as_key_test, fits_inline
from gpucli.values.layout import parse_type
from gpucli.values.query import Query
from gpucli.values.types import Array, DType, ElementType
from gpucli.values.wgsl_load import PACKED_BITS, generate_load
from gpucli.values.wgsl_types import declarations


class Column(NamedTuple):
    span: Span
    stride: int  # Bytes from one item to the next, or PACKED_BITS.


class Items(NamedTuple):
    """Columns of equal length. `counted` holds that length when an earlier pass decided it."""

    columns: tuple[Column, ...]
    capacity: int
    counted: Span | None = None

    @staticmethod
    def of(span: Span, stride: int, capacity: int, counted: Span | None = None) -> "Items":
        return Items((Column(span, stride),), capacity, counted)

    @property
    def span(self) -> Span:
        return self.columns[0].span

    @property
    def stride(self) -> int:
        return self.columns[0].stride

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(column.stride for column in self.columns)

    @property
    def known_count(self) -> int:
        """What a profile can know of the length before the passes have run."""
        return 0 if self.counted else self.capacity

    @property
    def nbytes(self) -> int:
        count = self.known_count
        return sum(ceil_div(count, 8) if stride == PACKED_BITS else count * stride for stride in self.strides)

    @property
    def inputs(self) -> Inputs:
        """For wgsl/lib/count.wgsl and wgsl/columns/."""
        spans = {f"column_{number}": column.span for number, column in enumerate(self.columns)}
        return {**spans, "capacity": self.capacity, "counted": self.counted or self.capacity.to_bytes(4, "little")}


class Rows(NamedTuple):
    """Results in GPU memory, one `dtype` in every `stride` bytes, and how to decode them."""

    span: Span
    stride: int
    dtype: DType
    decode: Callable[[Array], Array] = np.asarray

    def view(self, data: bytes | memoryview, count: int) -> Array:
        return self.decode(np.ndarray((count,), self.dtype, data, strides=(self.stride,)))

    def after(self, skipped: int) -> "Rows":
        return self._replace(span=self.span.after(skipped * self.stride))


class Reader(NamedTuple):
    """What a kernel that includes wgsl/lib/items.wgsl must be given."""

    settings: Settings
    inputs: Inputs


def whole_words(size: int) -> int:
    return padded(size, 4)


def value_settings(element: ElementType, *others: ElementType) -> Settings:
    """For wgsl/lib/value.wgsl."""
    return {"VALUE": element.name, "TYPES": declarations([element, *others])}


def reader_for(gpu: Recording, label: str, items: Items, query: Query, quads: bool) -> Reader:
    """Whatever is too costly to repeat within a kernel first gets a pass of its own, and becomes one more column."""
    for value in query.values:
        if isinstance(value, Magnitude):
            items, stored = _with_column(items, _evaluate(gpu, f"{label}.magnitude", items, value), value.type.name)
            conditions = tuple(with_value_replaced(condition, value, stored) for condition in query.conditions)
            query = Query(tuple(stored if each == value else each for each in query.values), conditions, query.payload)
    inline: list[Condition] = []
    for condition in query.conditions:
        if fits_inline(as_key_test(condition)):
            inline.append(condition)
        else:
            items, verdict = _with_column(items, _interpret(gpu, f"{label}.interpret", items, condition), "bool")
            inline.append(Comparison("!=", verdict, 0.0))
    return _inline_reader(items, query._replace(conditions=tuple(inline)), quads)


def _inline_reader(items: Items, query: Query, quads: bool) -> Reader:
    load = generate_load(query, items.strides, quads)
    payload_words = ceil_div(query.payload.size, 4) if query.payload else 0
    return Reader(
        {"LOAD": load.wgsl, "QUADS": quads, "FILTERED": bool(query.conditions)},
        {**items.inputs, "ranges": load.ranges, "payload_words": payload_words},
    )


def _with_column(items: Items, span: Span, type_name: str) -> tuple[Items, Load]:
    field = parse_type(type_name)
    return items._replace(columns=(*items.columns, Column(span, field.size))), Load(len(items.columns), field)


def _evaluate(gpu: Recording, label: str, items: Items, value: Value) -> Span:
    settings, inputs = _inline_reader(items, Query((value,)), quads=False)
    output = gpu.buffer(items.capacity * value.type.size)
    gpu.dispatch(
        label,
        gpu.kernel("evaluate", {**settings, **value_settings(value.type)}),
        ceil_div(items.capacity, gpu.tuning.workgroup_size),
        items.nbytes + items.known_count * value.type.size,
        **inputs,
        output=output,
    )
    return output


def _interpret(gpu: Recording, label: str, items: Items, condition: Condition) -> Span:
    from gpucli.values.steps import steps_for

    table, output = steps_for(condition, items.strides), gpu.buffer(items.capacity)
    gpu.dispatch(
        label,
        gpu.kernel("interpret", {"OPERANDS": table.wgsl}),
        ceil_div(items.capacity, 4 * gpu.tuning.workgroup_size),
        items.nbytes + items.known_count,
        **items.inputs,
        steps=table.steps,
        ranges=table.ranges,
        first_step=table.first_step,
        output=output,
    )
    return output
