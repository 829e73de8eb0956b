"""render: a 2-D array as a picture, or as levels from 0 to 1."""

import dataclasses
from collections import abc
from fractions import Fraction

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec
from gpucli.files.source import Source
from gpucli.gpu.assembly import Settings
from gpucli.gpu.recorder import ceil_div
from gpucli.ground.errors import BadInput
from gpucli.ops.base import Items, Operation, Runner, Slack, Work, field_setting
from gpucli.ops.colour_maps import colours
from gpucli.ops.extremes import FindExtremes
from gpucli.ops.percentiles import percentiles
from gpucli.ops.remap import Mapping, Remap
from gpucli.ops.selection import Column, Selection
from gpucli.ops.where import Filter
from gpucli.values.layout import Array, Field, Layout, parse_type
from gpucli.values.results import Answer, Item
from gpucli.values.syntax import Compare, Test

_MAX_COMPONENTS = 64


@dataclasses.dataclass(slots=True)
class RenderAnswer(Answer):
    width: int
    height: int
    low: Item | float | None
    high: Item | float | None


@dataclasses.dataclass(frozen=True)
class Render(Operation):
    field: str | None = None
    scale: str = "linear"
    range: tuple[float, float] | None = None
    percentile: tuple[float, float] | None = None
    gamma: float = 1.0
    invert: bool = False
    component: int | None = None
    magnitude: bool = False
    colour_map: str = "gray"
    answer_type = RenderAnswer
    writes_array = reads_twice = True
    spreads = False

    def needs_f64(self, source: Source) -> bool:
        return not self._passes_through(source) and self._plane(source)[1].field.type == "f64"

    def slack(self, source: Source) -> abc.Mapping[str, Slack]:
        return {"items": Slack(0, 1e-3), "pixels": Slack(0, 4), "low": Slack(1e-5), "high": Slack(1e-5)}

    def run(self, runner: Runner, source: Source, output: Output) -> RenderAnswer:
        if self._passes_through(source):
            return self._pass_through(runner, source, output)
        source, column = self._plane(source)
        height, width = source.shape
        if not source.length:
            raise BadInput(f"shape {source.shape} has no pixels")
        ends = self._range(runner, source, column)
        mapping = Mapping(self.scale, *(ends or (Fraction(1), Fraction(1))), self.gamma, self.invert)
        spec = (
            ArraySpec(np.dtype("u1"), (height, width, 4))
            if output.is_picture
            else ArraySpec(np.dtype("<f4"), source.shape)
        )
        runner.fold(
            Remap(column, mapping, colours(self.colour_map) if output.is_picture else None), source, output.open(spec)
        )
        low, high = (_reported(end, column.field) for end in ends) if ends else (None, None)
        return RenderAnswer(source.length, width, height, low, high)

    def _passes_through(self, source: Source) -> bool:
        is_picture = source.layout.name == "u8" and source.shape[2:] in ((3,), (4,))
        return is_picture and self.component is None and not self.magnitude

    def _pass_through(self, runner: Runner, source: Source, output: Output) -> RenderAnswer:
        if self != Render():
            raise BadInput(
                "a u8 RGB or RGBA array passes through unchanged; to remap it, add --component or --magnitude"
            )
        if not source.length:
            raise BadInput(f"shape {source.shape} has no pixels")
        height, width, _ = source.shape
        if output.is_picture:
            output.copy(source)
        else:
            phase = Remap(
                Column(source.layout.fields[0], Filter()), Mapping("linear", Fraction(0), Fraction(255)), None
            )
            runner.fold(phase, source, output.open(ArraySpec(np.dtype("<f4"), source.shape)))
        return RenderAnswer(height * width, width, height, low=0, high=255)

    def _plane(self, source: Source) -> tuple[Source, Column]:
        """The source as one item for each pixel, and the value to take from each."""
        shape, chosen = source.shape, self.component is not None or self.magnitude
        if len(shape) == 2 and not chosen:
            return source, Selection(self.field).column(source.layout)
        if len(shape) != 3 or source.layout.is_record or not 0 < shape[2] <= _MAX_COMPONENTS:
            raise BadInput(
                f"shape {shape} cannot be rendered: give a 2-D array, or with --component or --magnitude "
                f"a 3-D one of plain items whose last axis has at most {_MAX_COMPONENTS}"
            )
        if not chosen and shape[2] > 1:
            raise BadInput(f"shape {shape} has {shape[2]} values for each pixel; add --component K or --magnitude")
        if not -shape[2] <= (self.component or 0) < shape[2]:
            raise BadInput(f"--component {self.component} is out of range for shape {shape}")
        source = source.with_columns([str(number) for number in range(shape[2])])
        if self.magnitude:
            return source, _Magnitude(source.layout)
        return source, Column(source.layout.fields[self.component or 0], Filter())

    def _range(self, runner: Runner, source: Source, column: Column) -> tuple[Fraction, Fraction] | None:
        if self.range:
            return Fraction(self.range[0]), Fraction(self.range[1])
        usable = Filter().also(column.field, Test("isfinite", ""))
        if self.scale == "log":
            usable = usable.also(column.field, Compare(">", "", Fraction(0)))
        column = column.filtered(usable)
        if self.percentile:
            ends = percentiles(runner, source.in_any_order, column, self.percentile)
            return (ends[0], ends[1]) if ends else None
        found = runner.fold(FindExtremes(column, "render.range"), source.in_any_order)
        return (Fraction(found.low.item()), Fraction(found.high.item())) if found.finite else None


def _reported(end: Fraction, field: Field) -> int | np.floating:
    if not field.is_float and end.denominator == 1:
        return int(end)
    narrow = field.dtype.type(float(end)) if field.is_float else None
    return narrow if narrow is not None and float(narrow) == end else np.float64(end)


class _Magnitude(Column):
    """The length of each item, taken as a vector."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(parse_type("f64" if layout.fields[0].type == "f64" else "f32"), Filter())
        self.components = layout.fields
        self.scratch_bytes = self.field.size

    def on_gpu(self, work: Work) -> Items:
        gpu, items, size = work.gpu, work.items, self.field.size
        output = gpu.scratch("magnitude", size * items.capacity)
        settings: Settings = {
            "FIRST": field_setting(self.components[0]),
            "COMPONENTS": len(self.components),
            "DOUBLE": size == 8,
        }
        gpu.dispatch(
            "render.magnitude",
            gpu.kernel("magnitude", {**settings, "STRIDE": items.stride}),
            ceil_div(items.capacity, gpu.tuning.workgroup_size),
            items.nbytes + size * items.capacity,
            **items.values,
            output=output,
        )
        return Items(output, size, items.capacity)

    def on_numpy(self, items: Array) -> Array:
        parts = [component.values(items).astype(np.float64) for component in self.components]
        return np.asarray(np.hypot.reduce(np.abs(parts), axis=0), self.field.dtype)
