"""`--expect`: expressions over a result's fields, all of which must hold."""

import functools
import typing
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpucli.expr import syntax
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.syntax import Call, Expression, Literal, Name
from gpucli.expr.tree import Condition, Load
from gpucli.expr.typing_rules import Term, named_literal, typed_condition
from gpucli.ground.errors import BadInput, CheckFailed, Failure
from gpucli.ground.text import counted
from gpucli.report.fields import ARRAY_FIELDS, IDENTITY_FIELDS, flattened_fields
from gpucli.report.values import plain
from gpucli.types.comparison import COMPARISONS, rounded
from gpucli.types.elements import TYPES, Array, DType
from gpucli.types.layout import Layout, parse_type
from gpucli.types.results import SERVER_FIELDS, Answer, Result

# Not nan, as it is elsewhere: `nan == 0` on a command without that field is a mistake.
_LITERAL_NAMES = ("inf",)
_FIXED_TYPES: dict[object, str] = {int: "i64", int | None: "i64", float | None: "f64"}
_CHECK_THE_ARRAY = "to check the array, pipe '-o -' into 'gpucli stats - --expect ...'"
_CHECK_A_FIELD = "to check the records, pipe '-o -' into 'gpucli stats - --field {} --expect \"max ...\"'"
_LEFT_OUT = {"inf": "infinite item", "nulls": "null"}
_NULL_FOR_DATES = frozenset({"mean", "std"})


class Finding(NamedTuple):
    """What `--expect` makes of one result."""

    failures: list[Failure]
    passed_over: list[str]  # The parts of expressions that cannot take its dates, as they were typed.
    is_judged: bool  # Otherwise all was passed over.


class _Expectation(NamedTuple):
    text: str
    condition: Expression
    names: list[str]


class _Row(NamedTuple):
    result: Result
    values: dict[str, Any]  # By their flattened names.


_Verdict = bool | BadInput


class Expectations:
    def __init__(
        self, texts: Sequence[str], answer_type: type[Answer], named: Sequence[str], always_null: Sequence[str]
    ) -> None:
        """Refuses unknown names and wrong types. `always_null` are the fields that a scope leaves so."""
        own_fields, of_finite_items = (*answer_type.field_names(), *named), answer_type.figures_of_finite_items
        self._always_null = always_null
        self._expectations = [_expectation(text, syntax.parse(text, "--expect")) for text in texts]
        known = [*IDENTITY_FIELDS, *own_fields, *SERVER_FIELDS, "nulls"]
        used = {name: place for each in self._expectations for name, place in syntax.names(each.condition)}
        for name, place in used.items():
            field, dot, _ = name.partition(".")
            if name in ARRAY_FIELDS:
                raise _not_a_number(name)
            if field not in (own_fields if dot else [*known, *_LITERAL_NAMES]):
                raise place.error(f"unknown name {name!r}", f"the fields are {', '.join(known)}")
        for each in self._expectations:
            _check_types(each.condition, answer_type)
            _check_is_a_test(each.condition)
            _check_inf_is_a_count(each.condition, (*of_finite_items, *named) if of_finite_items else ())
        self.names = frozenset(used)
        # Such as `record.key`. Only each input's type can tell whether they exist.
        self.nested_names = tuple(name for name in used if "." in name)

    def judge(self, results: Sequence[Result]) -> list[Finding]:
        """Many at once, because evaluating an expression takes longer than all else that is done for a result."""
        rows = [_Row(result, flattened_fields(result)) for result in results]
        by_expectation = [_verdicts(each, rows) for each in self._expectations]
        return [self._finding(row, verdicts) for row, *verdicts in zip(rows, *by_expectation, strict=True)]

    def _finding(self, row: _Row, verdicts: list[_Verdict]) -> Finding:
        judged, passed_over = list(zip(self._expectations, verdicts, strict=True)), []
        if row.result.is_incidental_date:
            terms = [_expectation(each.text, term) for each in self._expectations for term in _terms(each.condition)]
            judged = []
            for term in terms:
                (verdict,) = _verdicts(term, [row])
                if isinstance(verdict, BadInput) or not _NULL_FOR_DATES.isdisjoint(term.names):
                    passed_over.append(term.condition.place.part)
                else:
                    judged.append((term, verdict))
        failures = [failure for each, verdict in judged if (failure := self._failure(each, verdict, row))]
        return Finding(failures, passed_over, bool(judged))

    def _failure(self, expectation: _Expectation, verdict: _Verdict, row: _Row) -> Failure | None:
        text, condition, _ = expectation
        if isinstance(verdict, BadInput):
            return verdict
        advice = self._always_null and self._advice_on_null_fields(condition, row.result)
        if not verdict:
            message = f"--expect '{text}' is false{_evidence(condition, row.values)}"
            return CheckFailed(f"{message}; {advice}" if advice else message)
        if advice:
            return BadInput(f"--expect '{text}' checks nothing; {advice}")
        return self._failure_by_omission(expectation, row.result)

    def _failure_by_omission(self, expectation: _Expectation, result: Result) -> Failure | None:
        """A figure vouches only for the items that it covers. Naming a kind of item in any --expect accepts those."""
        for kind, number, figures in result.omissions:
            named = [figure for figure in figures if figure in expectation.names]
            if named and kind not in self.names:
                left_out = f"{number:,} NaN" if kind == "nan" else counted(number, _LEFT_OUT[kind])
                return CheckFailed(
                    f"--expect '{expectation.text}' fails, because {left_out} {'was' if number == 1 else 'were'} left "
                    f"out of {named[0]}; to accept that, add --expect '{kind} <= {number}'"
                )
        return None

    def _advice_on_null_fields(self, condition: Expression, result: Result) -> str | None:
        for name, _ in syntax.names(condition):
            if name.partition(".")[0] in self._always_null:
                columns = (result.first_array and result.first_array.dtype.names) or ()
                way = _CHECK_A_FIELD.format(name) if name in columns else _CHECK_THE_ARRAY
                return f"--offsets, --axis and --by leave {name} null, so {way}"
        return None


def _check_is_a_test(node: Expression) -> None:
    """Arithmetic whose comparison was forgotten would nearly always pass. A bare name does mean `!= 0`."""
    if isinstance(node, Call) and node.function in ("and", "or", "not", "invert", *syntax.BITWISE):
        for argument in node.arguments:
            _check_is_a_test(argument)
    elif not isinstance(node, Name) and not (isinstance(node, Call) and node.function in (*COMPARISONS, *syntax.TESTS)):
        raise node.place.error(f"{node.place.part} is a number, not a test", "compare it with something")


def _check_inf_is_a_count(condition: Expression, figures: Collection[str]) -> None:
    """Where a result has the field `inf`, `max < inf` would hold an item against the number of infinities."""
    for call in syntax.calls(condition):
        names = _distinct_names(call) if call.function in COMPARISONS else []
        if "inf" in names and (figure := next((name for name in names if name in figures), None)):
            raise call.place.error(
                f"inf here is the number of infinite items, and {figure} is always finite",
                "to rule out infinities, write 'inf == 0'",
            )


def _terms(condition: Expression) -> list[Expression]:
    """The parts that must each hold."""
    if isinstance(condition, Call) and condition.function == "and":
        return [term for argument in condition.arguments for term in _terms(argument)]
    return [condition]


def _expectation(text: str, condition: Expression) -> _Expectation:
    return _Expectation(text, condition, _distinct_names(condition))


def _distinct_names(condition: Expression) -> list[str]:
    return list(dict.fromkeys(each.name for each in syntax.names(condition)))


def _check_types(condition: Expression, answer_type: type[Answer]) -> None:
    """Unless it names a field whose type depends on the input. Then each result's own types are checked."""
    hints, types = typing.get_type_hints(answer_type), []
    for name in _distinct_names(condition):
        if name in hints or name not in _LITERAL_NAMES:
            if hints.get(name) not in _FIXED_TYPES:
                return
            types.append((name, _FIXED_TYPES[hints[name]]))
    _typed(condition, tuple(types))


def _verdicts(expectation: _Expectation, rows: Sequence[_Row]) -> list[_Verdict]:
    """Rows whose fields have the same types are evaluated together, with a column for each field."""
    alike: dict[tuple[str | BadInput | None, ...], list[int]] = {}
    for at, row in enumerate(rows):
        alike.setdefault(tuple([_type_of(name, row) for name in expectation.names]), []).append(at)
    verdicts: dict[int, _Verdict] = {}
    for types, numbers in alike.items():
        try:
            holds = _holds(expectation, types, [rows[at].values for at in numbers])
        except BadInput as failure:
            holds = [failure] * len(numbers)
        verdicts.update(zip(numbers, holds, strict=True))
    return [verdicts[at] for at in range(len(rows))]


def _type_of(name: str, row: _Row) -> str | BadInput | None:
    """None for a null. A field is missing only from within a null record."""
    value = row.values.get(name)
    if value is None:
        has_members = name not in row.values and any(other.startswith(f"{name}.") for other in row.values)
        return _not_a_number(name) if has_members else None
    array, item = np.asarray(value), row.result.item_fields.get(name)
    # A bf16 or fp8 item arrives as f32, but literals must be rounded to its own type. An --initial may lie between two.
    if item and item.is_widened and rounded(float(value), item.type) == value:
        return item.type
    return (not array.ndim and _type_name(array.dtype)) or _not_a_number(name)


@functools.lru_cache(64)
def _type_name(dtype: DType) -> str | None:
    field = Layout.of(dtype).fields[0]
    return field.type if field.is_numeric and not dtype.names else None


def _holds(
    expectation: _Expectation, types: Sequence[str | BadInput | None], rows: list[dict[str, Any]]
) -> list[_Verdict]:
    known: list[tuple[str, str | None]] = []
    arrays: dict[int, Array] = {}
    for name, type in zip(expectation.names, types, strict=True):
        if isinstance(type, BadInput):
            raise type
        if type:
            field, values = parse_type(type), np.array([row[name] for row in rows], TYPES[type].dtype)
            arrays[len(known)] = field.element.to_stored(values) if field.is_widened else values
        if name in rows[0] or name not in _LITERAL_NAMES:
            known.append((name, type))
    with np.errstate(all="ignore"):
        return list(evaluate(_typed(expectation.condition, tuple(known)), Columns(arrays, len(rows))).tolist())


@functools.lru_cache(64)
def _typed(condition: Expression, types: tuple[tuple[str, str | None], ...]) -> Condition:
    """`types` has each field in the order of their columns, with None for a null."""
    loads = {name: Load(column, parse_type(type)) for column, (name, type) in enumerate(types) if type}

    def look_up(name: Name) -> Term:
        term = loads.get(name.name) or named_literal(name)
        assert term
        return term

    nulls = {name for name, type in types if not type}
    return typed_condition(_without_nulls(condition, nulls) or _false(condition), look_up)


def _without_nulls(node: Expression, nulls: set[str]) -> Expression | None:
    """Arithmetic with a null is null, which None stands for. A comparison or a test of one is false."""
    if not isinstance(node, Call):
        return None if isinstance(node, Name) and node.name in nulls else node
    arguments = [_without_nulls(argument, nulls) for argument in node.arguments]
    if all(arguments) or node.function in ("and", "or", "not"):
        return node._replace(arguments=tuple(argument or _false(node) for argument in arguments))
    return _false(node) if node.function in (*COMPARISONS, *syntax.TESTS) else None


def _false(node: Expression) -> Literal:
    return Literal(Fraction(0), "bool", node.place)


def _evidence(condition: Expression, values: dict[str, Any]) -> str:
    names = [name for name in _distinct_names(condition) if name in values]
    found = ", ".join(f"{name} is {'null' if values[name] is None else plain(values[name])}" for name in names)
    return f": {found}" if found else ""


def _not_a_number(name: str) -> BadInput:
    return BadInput(f"--expect: {name} is not a number, so it cannot be compared")
