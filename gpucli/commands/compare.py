"""compare: whether two arrays match, where they first do not, and how far apart they are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

from gpucli.aggregates.differences import NO_NUMBERS, Differences, FindDifferences, Pair
from gpucli.expr import syntax
from gpucli.expr.decoding import decoded
from gpucli.expr.evaluation import fixed
from gpucli.expr.nulls import all_of
from gpucli.expr.query import Query
from gpucli.expr.schema import SAME_TEXT, Schema
from gpucli.expr.selection import Selection
from gpucli.expr.time_rules import in_unit
from gpucli.expr.tree import (
    FIRST_FURTHER,
    INPUT,
    Apply,
    Comparison,
    Condition,
    Constant,
    Junction,
    Load,
    Negation,
    Predicate,
    Value,
    Verdict,
    cast,
    loads_within,
)
from gpucli.ground.errors import BadInput
from gpucli.inputs.field_pairs import paired_fields, unlike_time_units
from gpucli.inputs.paired_items import against, both_items
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.plan.chunks import flat_chunk
from gpucli.plan.operation import Operation, Planner, Program, Tolerance, once_for_each
from gpucli.plan.sweep import Sweep
from gpucli.types.comparison import rounded
from gpucli.types.elements import F32, F64, TYPES, ElementType, real_type
from gpucli.types.layout import Field
from gpucli.types.results import Answer, Item, Role, coordinates
from gpucli.types.times import UNITS

_F16 = TYPES["f16"]


@dataclass(slots=True)
class CompareAnswer(Answer):
    """From `max_abs` to `cosine`, all is over the pairs in which both are finite. `a` and `b` are the items at `index`.

    With `shape` or `missing`, nothing was compared.
    """

    other: Annotated[str, Role.TITLE]
    status: str
    mismatched: int | None = None
    index: int | None = None
    coords: Annotated[list[int] | None, Role.COORDINATES_IN_DETAIL] = None
    max_abs: float | None = None
    max_abs_index: Annotated[int | None, Role.DETAIL] = None
    max_rel: Annotated[float | None, Role.DETAIL] = None
    rmse: Annotated[float | None, Role.DETAIL] = None
    rel_l2: float | None = None
    cosine: Annotated[float | None, Role.DETAIL] = None
    a: Annotated[Item | str | None, Role.PAIR] = None
    b: Annotated[Item | str | None, Role.PAIR] = None

    csv_tail = ("nulls", "rel_l2", "cosine", "a", "b")
    rough_figures: ClassVar[Mapping[str, str]] = {name: name for name in ("max_rel", "rmse", "rel_l2", "cosine")}

    def located_in(self, shape: tuple[int, ...]) -> "CompareAnswer":
        return self if self.index is None else replace(self, coords=coordinates(self.index, shape))


@dataclass(frozen=True)
class Compare(Operation):
    """The input is A, and its first further column is B.

    The two zeros match, and so do any two NaN. Without a tolerance the test is exact for any two types, and with one it
    is np.isclose's. Each index is the first of its kind. Empty arrays are equal. The figures for the gaps round.
    Text must be the same whatever the tolerance, and has no part in those figures.
    """

    selection: Selection
    other: str  # B, as it was typed.
    rtol: float = 0.0
    atol: float = 0.0
    answer_type = CompareAnswer
    has_array_fields = False
    can_batch = True

    def run(self, planner: Planner, source: Source, output: Output) -> Program[CompareAnswer]:
        found = yield from Sweep(self._phase(source.schema), source).state()
        status = "differs" if found.mismatched else "close" if found.gap else "equal"
        answer = CompareAnswer(found.kept, self.other, status, found.mismatched, max_rel=found.ratio)
        if found.first_mismatch is not None:
            answer.index = source.locator(source.first_position + found.first_mismatch)
            answer.a, answer.b = self._first_items(found, answer.index, source)
        if found.gap_position is not None and self._pairs(source.schema):
            answer.max_abs, answer.max_abs_index = found.gap, source.locator(source.first_position + found.gap_position)
            answer.rmse = found.root_mean_square
            answer.rel_l2, answer.cosine = found.norms.rel_l2_and_cosine(found.gap, found.squares)
        elif found.kept and not found.mismatched and not self._pairs(source.schema):  # Equal text meets any bound.
            answer.max_abs = answer.max_rel = answer.rmse = answer.rel_l2 = 0.0
            answer.cosine = 1.0
        return answer

    def unpaired(self, status: str) -> CompareAnswer:
        return CompareAnswer(0, self.other, status)

    def fault_in(self, answer: Answer, source: Source | None) -> str | None:
        assert isinstance(answer, CompareAnswer)
        if not answer.mismatched:
            return None
        has_bound = (self.rtol or self.atol) and math.isfinite(self.atol)
        fault = f"differs from {self.other}" + (" by more than the tolerance" if has_bound else "")
        items = source and (unlike_time_units(source.schema) or against(answer.a, answer.b))
        return f"{fault}, first with {items}" if items else fault

    def _first_items(self, found: Differences, index: int, source: Source) -> tuple[Any, ...]:
        """The sweep has found two plain numbers. Anything else is read again, unless it came through a pipe."""
        assert found.first_mismatch is not None
        schema, pairs = source.schema, self._pairs(source.schema)
        if unlike_time_units(schema):
            return None, None
        is_plain = len(pairs) == 1 and not schema.may_have_nulls and SAME_TEXT not in dict(schema.further)
        if is_plain and found.first_pair and (source.is_read_once or pairs[0] == _in_one_unit(pairs[0].exact)):
            return found.first_pair
        if source.is_read_once:
            return None, None
        names = [ours.name for ours, _ in self._fields(schema) if ours.is_numeric] or [""]
        columns = Sweep(self._phase(schema), source).read(flat_chunk(found.first_mismatch, 1))
        return both_items(source, index, columns, dict(zip(names, pairs, strict=False)))

    def tolerance(self, source: Source) -> Mapping[str, Tolerance]:
        tiniest = math.ulp(0.0)
        rounding = dict.fromkeys(("max_rel", "rmse", "rel_l2"), Tolerance(1e-5, tiniest))
        return {"max_abs": Tolerance(1e-15), **rounding, "cosine": Tolerance(0, 1e-5)}

    @once_for_each
    def arithmetic_types(self, schema: Schema) -> frozenset[ElementType]:
        return frozenset().union(*(query.arithmetic_types for query in self._phase(schema).queries))

    @once_for_each
    def _phase(self, schema: Schema) -> FindDifferences:
        pairs = self._pairs(schema)
        matches = Junction("and", (*map(self._is_close, pairs), *_besides_numbers(schema)))
        among_nulls = self._among_nulls(schema, pairs) if schema.may_have_nulls else None
        kept = tuple(self.selection.conditions(schema))
        measured = [(_in_one_unit(pair), (*kept, *schema.presence(pair))) for pair in pairs] or [(NO_NUMBERS, kept)]
        return FindDifferences(measured, matches, (*kept, schema.has_no_null) if among_nulls else kept, among_nulls)

    def _among_nulls(self, schema: Schema, pairs: list[Pair]) -> Query:
        """Rows with nulls are left out of the count. But their nulls must agree, and the rest must match."""
        terms = _besides_numbers(schema)
        for pair in pairs:
            has_a, has_b = (all_of(schema.presence([side])) for side in pair)
            has_neither = Junction("and", (Negation(has_a), Negation(has_b)))
            terms.append(Junction("or", (has_neither, Junction("and", (has_a, has_b, self._is_close(pair))))))
        is_left_out = Negation(schema.has_no_null)
        return Query((Verdict(Junction("and", tuple(terms))),), (*self.selection.conditions(schema), is_left_out))

    def fields_used(self, schema: Schema) -> set[Load]:
        used = loads_within(self.selection.conditions(schema))
        for column in (INPUT, FIRST_FURTHER):
            layout, mapped = schema.layout_of(column), self._mapped(schema, column)
            if self.selection.field is not None and layout.is_record:
                used.add(Load(column, layout.field(self.selection.field)))
            elif not mapped:
                used.update(Load(column, field) for field in layout.fields)
            used |= loads_within([mapped] if mapped else [])
        return used

    def for_items(self, schema: Schema) -> Sequence[Value | Condition]:
        sides = (self._mapped(schema, column) for column in (INPUT, FIRST_FURTHER))
        return [*self.selection.conditions(schema), *filter(None, sides)]

    def fields_carried(self, schema: Schema) -> set[Load]:
        return set()  # It pairs null with null.

    @once_for_each
    def text_pairs(self, schema: Schema) -> Sequence[tuple[Field, Field]]:
        is_exact = not self.rtol and not self.atol
        return [pair for pair in self._fields(schema) if pair[0].is_text or (is_exact and _has_exact_decimals(*pair))]

    def _mapped(self, schema: Schema, column: int) -> Value | None:
        """An archive's members of text are compared as they are."""
        layout = schema.layout_of(column)
        return self.selection.mapped(schema, column) if layout.is_record or not layout.fields[0].is_text else None

    def _fields(self, schema: Schema) -> list[tuple[Field, Field]]:
        """The pairs of stored fields, unless --map takes their place."""
        if self._mapped(schema, INPUT) and self._mapped(schema, FIRST_FURTHER):
            return []
        return paired_fields(schema, self.selection.field)

    @once_for_each
    def _pairs(self, schema: Schema) -> list[Pair]:
        """Of numbers: one, or for whole records one for each such field."""
        other_name = schema.further[0][0]
        for name in syntax.names(self.selection.map) if self.selection.map else ():
            if name.name.partition(".")[0] == other_name and not schema.layout.find(name.name):
                raise name.place.error(f"{other_name} would hold B against itself", "--map applies to each side, as x")
        if unlike_time_units(schema):  # No figure would mean anything.
            return []
        a, b = self._mapped(schema, INPUT), self._mapped(schema, FIRST_FURTHER)
        if a and b:
            return [Pair(a, b)]
        numeric = (pair for pair in self._fields(schema) if pair[0].is_numeric)
        return [Pair(decoded(Load(INPUT, ours)), decoded(Load(FIRST_FURTHER, theirs))) for ours, theirs in numeric]

    def _is_close(self, pair: Pair) -> Condition:
        both_nan = Junction("and", tuple(Predicate("isnan", side) for side in pair))  # Before a conversion makes NaT.
        if pair.exact != pair:
            has_no_nan = (Negation(Predicate("isnan", side)) for side in pair)
            return Junction("or", (both_nan, Junction("and", (*has_no_nan, self._is_close(pair.exact)))))
        a, b = pair = _in_one_unit(pair)
        reasons: list[Condition] = [Comparison("==", a, b)]
        if self.rtol or self.atol:
            within = Comparison("<=", pair.gap_as(_type_of_difference(a.type, b.type)), self._tolerance(b))
            reasons.append(Junction("and", (Predicate("isfinite", a), Predicate("isfinite", b), within)))
        return Junction("or", (*reasons, both_nan))

    def _tolerance(self, b: Value) -> Value:
        """atol + rtol * |b|, rounded at each step as np.isclose rounds it."""
        element = _type_in_isclose(b.type)
        real = real_type(element)

        def step(function: str, number: float, operand: Value) -> Value:
            operands = fixed(rounded(number, element.name), real), cast(operand, real)
            return cast(Apply(function, real, operands), element)

        if not self.rtol:
            return fixed(rounded(self.atol, element.name), element)
        relative = step("ieee_multiply", self.rtol, Apply("abs", real, (cast(b, real),)))
        return step("ieee_add", self.atol, relative) if self.atol else relative


def _has_exact_decimals(*sides: Field) -> bool:
    """Against a float, a decimal is its nearest f64."""
    are_exact = (
        side.is_decimal or (side.element.kind in ("signed", "unsigned") and not side.encoding) for side in sides
    )
    return any(side.is_decimal for side in sides) and all(are_exact)


def _besides_numbers(schema: Schema) -> list[Condition]:
    """What else must hold for two items to match."""
    if unlike_time_units(schema):
        return [Constant(False)]
    columns = enumerate(schema.further, FIRST_FURTHER)
    return [Comparison("!=", Load(at, layout.fields[0]), 0.0) for at, (name, layout) in columns if name == SAME_TEXT]


def _in_one_unit(pair: Pair) -> Pair:
    """Times compare only with their own kind, in the finer of their units."""
    ours, theirs = pair.a.type, pair.b.type
    if not ours.is_time and not theirs.is_time:
        return pair
    if ours.kind == theirs.kind:
        unit = max(ours.unit, theirs.unit, key=UNITS.index)
        if (a := in_unit(pair.a, unit)) and (b := in_unit(pair.b, unit)):
            return Pair(a, b)
    raise BadInput(f"cannot compare {ours.name} with {theirs.name}; cast both with --map, as in 'i64(x)'")


def _type_in_isclose(element: ElementType) -> ElementType:
    """np.isclose makes f64 of an integer B. A type that NumPy lacks would have reached it as f32."""
    if not element.is_float:
        return F64
    return element if element == _F16 else real_type(element)


def _type_of_difference(a: ElementType, b: ElementType) -> ElementType:
    candidates = (_F16, F32, F64)
    return next((each for each in candidates if each.holds_exactly(a) and each.holds_exactly(_type_in_isclose(b))), F64)
