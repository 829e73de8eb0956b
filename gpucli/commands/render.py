"""render: a 2-D array as a picture, or as levels from 0 to 1."""

import dataclasses
import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from gpucli.aggregates.extremes import Extremes
from gpucli.expr.evaluation import fixed
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import (
    INPUT,
    POSITION,
    Apply,
    Comparison,
    Load,
    Magnitude,
    Predicate,
    Value,
    with_values_replaced,
)
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec
from gpucli.phases.colour_maps import colours
from gpucli.phases.remap import Remap, ToneCurve
from gpucli.plan.operation import Operation, Planner, Program, Tolerance
from gpucli.plan.sweep import Sweep
from gpucli.plan.uploads import Uploads
from gpucli.scopes.narrowing import FiniteRange, WholeRanks
from gpucli.scopes.whole import FoldArrays
from gpucli.types.elements import F64, I64, ElementType
from gpucli.types.results import Answer, Item

_MAX_COMPONENTS = 64


@dataclasses.dataclass(slots=True)
class RenderAnswer(Answer):
    width: int
    height: int
    low: Item | float | None
    high: Item | float | None


@dataclasses.dataclass(frozen=True)
class Render(Operation):
    """Its levels round. By default the range is that of the finite values, and on a log scale of the positive ones.

    With no such value it is null. If it has no width, every value is at its low end. An array without pixels is an
    error.
    """

    selection: Selection
    scale: str = "linear"
    range: tuple[float, float] | None = None
    percentile: tuple[float, float] | None = None
    gamma: float = 1.0
    invert: bool = False
    component: int | None = None
    magnitude: bool = False
    colour_map: str = "gray"
    answer_type = RenderAnswer
    writes_array = True
    can_spread = False
    copier = "numpy"

    @property
    def reads_twice(self) -> bool:
        return True

    def needs_f64(self, source: Source) -> bool:
        return not self._passes_through(source) and (self._plane(source)[1].type == F64 or super().needs_f64(source))

    def only_copies(self, source: Source, output: Output) -> bool:
        return self._passes_through(source) and output.is_picture

    def tolerance(self, source: Source) -> Mapping[str, Tolerance]:
        return {"items": Tolerance(0, 1e-3), "pixels": Tolerance(0, 4), "low": Tolerance(1e-5), "high": Tolerance(1e-5)}

    def run(self, planner: Planner, source: Source, output: Output) -> Program[RenderAnswer]:
        if self._passes_through(source):
            return (yield from self._pass_through(source, output))
        source, value = self._plane(source)
        if value.type.is_time:
            raise BadInput(f"render needs numbers, not {value.type.name}; --map 'f64(x)' gives the ticks")
        height, width = source.shape
        if not source.length:
            raise BadInput(f"shape {source.shape} has no pixels")
        uploads = None if self.range else Uploads()
        ends = yield from self._range(planner, source.in_any_order, value, uploads)
        curve = ToneCurve(self.scale, *(ends or (Fraction(1), Fraction(1))), self.gamma, self.invert)
        spec = (
            ArraySpec(np.dtype("u1"), (height, width, 4))
            if output.is_picture
            else ArraySpec(np.dtype("<f4"), source.shape)
        )
        remap = Remap(value, curve, colours(self.colour_map) if output.is_picture else None)
        yield from Sweep(remap, source, output.open(spec), uploads=None if source.transposed else uploads).state()
        low, high = (_reported(end, value.type) for end in ends) if ends else (None, None)
        return RenderAnswer(source.length, width, height, low, high)

    def _passes_through(self, source: Source) -> bool:
        is_picture = (
            source.layout.name == "u8" and source.shape[2:] in ((3,), (4,)) and not source.layout.fields[0].encoding
        )
        return is_picture and self.component is None and not self.magnitude

    def _pass_through(self, source: Source, output: Output) -> Program[RenderAnswer]:
        if self != Render(Selection()):
            raise BadInput(
                "a u8 RGB or RGBA array passes through unchanged; to remap it, add --component or --magnitude"
            )
        if not source.length:
            raise BadInput(f"shape {source.shape} has no pixels")
        height, width, _ = source.shape
        if output.is_picture:
            output.copy(source)
        else:
            remap = Remap(Load(INPUT, source.layout.fields[0]), ToneCurve("linear", Fraction(0), Fraction(255)), None)
            yield from Sweep(remap, source, output.open(ArraySpec(np.dtype("<f4"), source.shape))).state()
        return RenderAnswer(height * width, width, height, low=0, high=255)

    def _plane(self, source: Source) -> tuple[Source, Value]:
        """The source as one item for each pixel, and the value to take from each."""
        shape, chosen = source.shape, self.component is not None or self.magnitude
        if len(shape) == 2 and not chosen:
            return source, self.selection.number(source.schema)
        if len(shape) != 3 or source.layout.is_record or not 0 < shape[2] <= _MAX_COMPONENTS:
            raise BadInput(
                f"shape {shape} cannot be rendered: give a 2-D array, or with --component or --magnitude "
                f"a 3-D one of plain items whose last axis has at most {_MAX_COMPONENTS}"
            )
        if not chosen and shape[2] > 1:
            raise BadInput(f"shape {shape} has {shape[2]} values for each pixel; add --component K or --magnitude")
        if not -shape[2] <= (self.component or 0) < shape[2]:
            raise BadInput(f"--component {self.component} is out of range for shape {shape}")
        item = self.selection._replace(field=None).number(source.schema)
        source = source.with_columns([str(number) for number in range(shape[2])])
        components = tuple(_component(item, number, source.schema) for number in range(shape[2]))
        return source, Magnitude(components) if self.magnitude else components[self.component or 0]

    def _range(
        self, planner: Planner, source: Source, value: Value, uploads: Uploads | None
    ) -> Program[tuple[Fraction, Fraction] | None]:
        if self.range:
            return Fraction(self.range[0]), Fraction(self.range[1])
        usable = Query((value,), (Predicate("isfinite", value),))
        if self.scale == "log":
            usable = usable.where(Comparison(">", value, Fraction(0)))
        extremes = Extremes("render.range", usable)
        ranks = WholeRanks(extremes, "render.digits")
        program = (
            ranks.figures(planner, source, uploads)
            if self.percentile
            else FoldArrays(extremes).figures(source, uploads)
        )
        count, (lowest, highest) = yield from program
        if not count:
            return None
        if not self.percentile:
            return Fraction(lowest.item()), Fraction(highest.item())
        places = [Fraction(percent) / 100 * (count - 1) for percent in self.percentile]
        wanted = {rounding(place) for place in places for rounding in (math.floor, math.ceil)}
        values = yield from ranks.values(planner, source, uploads, FiniteRange(count, lowest, highest), wanted)
        low, high = (
            Fraction(values[math.floor(place)].item()) * (1 - place % 1)
            + Fraction(values[math.ceil(place)].item()) * (place % 1)
            for place in places
        )
        return low, high


def _component(item: Value, number: int, schema: Schema) -> Value:
    """A value of each item, as the value of one component of each pixel. The schema has a field for each."""

    def moved(load: Value) -> Value | None:
        if not isinstance(load, Load):
            return None
        if load == POSITION:
            first = Apply("multiply", I64, (POSITION, fixed(len(schema.layout.fields), I64)))
            return Apply("add", I64, (first, fixed(number, I64)))
        return Load(load.column, schema.layout_of(load.column).fields[number])

    return with_values_replaced(item, moved)


def _reported(end: Fraction, element: ElementType) -> int | np.floating:
    if not element.is_float and end.denominator == 1:
        return int(end)
    narrow = element.dtype.type(float(end)) if element.is_float else None
    return narrow if narrow is not None and float(narrow) == end else np.float64(end)
