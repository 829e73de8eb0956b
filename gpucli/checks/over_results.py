"""Expressions over a result's fields, as `--expect` and `--rank` have them. A field is a number, text or null."""

import functools
import re
import typing
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpucli.expr import syntax
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.syntax import Call, Expression, Literal, Name
from gpucli.expr.tree import Load, Value
from gpucli.expr.typing_rules import Term, Typing, named_literal
from gpucli.ground.errors import BadInput
from gpucli.report.fields import IDENTITY_FIELDS, flattened_fields
from gpucli.types.blocks import GGUF_FORMATS
from gpucli.types.comparison import COMPARISONS, rounded
from gpucli.types.elements import LONG_NAMES, TYPES, Array, DType
from gpucli.types.layout import Layout, parse_type
from gpucli.types.results import SERVER_FIELDS, Answer, Identity, Result

# Not nan, as it is elsewhere: `nan == 0` on a command without that field is a mistake.
_LITERAL_NAMES = ("inf", "pi")
_FIXED_TYPES: dict[object, str] = {int: "i64", int | None: "i64", float | None: "f64"}
# The last is a record's.
_OTHER_TYPES = re.compile(r"text|object|raw bytes|complex\d+|float128|.+ \(unsupported\)|.+:.+")
_QUOTED = "quotes are for a real date or a duration, as in '2024-01-31' or '90s', or to test a field of text with =="


class Text(NamedTuple):
    value: str


# What evaluating needs to know of a field in advance: the name of its type, its text, or None for a null.
Kind = str | Text | None


class Row(NamedTuple):
    result: Result
    values: dict[str, Any]  # By their flattened names.

    @staticmethod
    def of(result: Result, names: Iterable[str]) -> "Row":
        """It has any `shape[N]` among the names."""
        values = flattened_fields(result)
        for name in names:
            if name.startswith("shape["):
                shape, axis = values.get("shape") or (), int(name[6:-1])
                values[name] = shape[axis] if -len(shape) <= axis < len(shape) else None
        return Row(result, values)


class Formula(NamedTuple):
    expression: Expression
    names: list[str]  # Each once.

    @staticmethod
    def of(expression: Expression) -> "Formula":
        return Formula(expression, list(dict.fromkeys(each.name for each in syntax.names(expression))))

    @staticmethod
    def checked(text: str, option: str, answer_type: type[Answer], named: Sequence[str]) -> "Formula":
        """Refuses unknown names, and as many wrong types as can be told before the work. Options add the `named`."""
        formula = Formula.of(syntax.parse(text, option))
        own_fields = dict.fromkeys([*answer_type.field_names(), *named])
        known = [*IDENTITY_FIELDS, *own_fields, *SERVER_FIELDS, *(["nulls"] if answer_type.reports_nulls else [])]
        for name, place in syntax.names(formula.expression):
            field, dot, _ = name.partition(".")
            if name in ("shape", "items"):
                raise place.error(f"{name} is not a number", "shape[0] is the length of the first axis")
            if field not in (own_fields if dot else [*known, *_LITERAL_NAMES]) and not name.startswith("shape["):
                raise place.error(f"unknown name {name!r}", f"the fields are {', '.join(known)}")
        hints = typing.get_type_hints(Identity) | typing.get_type_hints(answer_type)
        hints = {name: hint for name, hint in hints.items() if name in answer_type.field_names() or name not in named}
        texts = [name for name in formula.names if hints.get(name) in (str, str | None)]
        _check_text(formula.expression, texts)
        _check_types_ruled_out(formula.expression)
        fields = [name for name in formula.names if name in known or name not in _LITERAL_NAMES]
        if all(name in texts or hints.get(name) in _FIXED_TYPES for name in fields):
            kinds = ((name, Text("") if name in texts else _FIXED_TYPES[hints[name]]) for name in fields)
            _typed(formula.expression, tuple(kinds))
        return formula

    def of_rows(self, rows: Sequence[Row]) -> list[Any]:
        """A NumPy scalar for each, or None, or a BadInput. Rows whose fields are of the same kinds go together."""
        alike: dict[tuple[tuple[str, Kind], ...], list[int]] = {}
        found: list[Any] = [None] * len(rows)
        for at, row in enumerate(rows):
            try:
                alike.setdefault(self.kinds_in(row), []).append(at)
            except BadInput as failure:
                found[at] = failure
        for kinds, numbers in alike.items():
            columns = {name: [rows[at].values[name] for at in numbers] for name, kind in kinds if isinstance(kind, str)}
            try:
                values: Any = self.of_columns(kinds, columns, len(numbers))
            except BadInput as failure:
                values = [failure] * len(numbers)
            for at, value in zip(numbers, () if values is None else values, strict=False):
                found[at] = value
        return found

    def kinds_in(self, row: Row, but: Collection[str] = ()) -> tuple[tuple[str, Kind], ...]:
        fields = (name for name in self.names if name in row.values or name not in _LITERAL_NAMES)
        return tuple([(name, self._kind_of(name, row)) for name in fields if name not in but])

    def of_columns(self, kinds: tuple[tuple[str, Kind], ...], columns: Mapping[str, Any], length: int) -> Array | None:
        """None if it is null. There must be values for each field that is a number: so many, or one for them all."""
        arrays = {}
        for number, (name, kind) in enumerate(kinds):
            if isinstance(kind, str):
                element, values = TYPES[kind], np.broadcast_to(np.asarray(columns[name], TYPES[kind].dtype), length)
                arrays[number] = element.to_stored(values.copy()) if parse_type(kind).is_widened else values
        with np.errstate(all="ignore"):
            typed = _typed(self.expression, kinds)
            return None if typed is None else evaluate(typed, Columns(arrays, length))

    def _kind_of(self, name: str, row: Row) -> Kind:
        """A field is missing only from within a null record."""
        value, item = row.values.get(name), row.result.item_fields.get(name)
        if value is None and (name in row.values or not any(other.startswith(f"{name}.") for other in row.values)):
            return None
        if type(value) is str:
            return Text(value)
        # A bf16 or fp8 item arrives as f32, but literals must be rounded to its type. An --initial may be no item.
        if item and item.is_widened and value is not None and rounded(float(value), item.type) == value:
            return item.type
        array = np.asarray(value)
        if kind := not array.ndim and _type_name(array.dtype):
            return kind
        raise BadInput(f"{self.expression.place.option}: {name} is not a number, so it cannot be compared")


def _check_text(node: Expression, texts: Collection[str]) -> None:
    """Text may only be tested for equality, with other text."""

    def is_text(side: Expression) -> bool:
        return side.name in texts if isinstance(side, Name) else isinstance(side, Literal) and side.text is not None

    if isinstance(node, Call) and not (node.function in ("==", "!=") and all(map(is_text, node.arguments))):
        for argument in node.arguments:
            _check_text(argument, texts)
    elif isinstance(node, Name) and is_text(node):
        raise node.place.error(f"{node.name} is text, not a number", f"test it as in {node.name} == 'abc', or with in")
    elif isinstance(node, Literal) and node.kind == "text":
        raise node.place.error(f"{node.place.part} is not allowed here", _QUOTED)


def _check_types_ruled_out(node: Expression, is_negated: bool = False) -> None:
    """A misspelt type differs from every `dtype`, so a test that rules it out would always pass."""
    if not isinstance(node, Call):
        return
    for side in node.arguments:
        _check_types_ruled_out(side, is_negated != (node.function in ("not", "invert")))
        rules_out = node.function == ("==" if is_negated else "!=") and _is_of_dtype(node)
        if rules_out and isinstance(side, Literal) and side.text and not _is_only_reported(side.text):
            try:
                parse_type(side.text)
            except BadInput as failure:
                raise side.place.error(f"no dtype is {side.text!r}", f"{failure}, or GGUF's q4_k and its kin") from None


def _is_only_reported(dtype: str) -> bool:
    """Whether a result may have this type, although no option takes it."""
    return any(dtype == format.name for format in GGUF_FORMATS.values()) or bool(_OTHER_TYPES.fullmatch(dtype))


def _is_of_dtype(test: Call) -> bool:
    return any(isinstance(side, Name) and side.name == "dtype" for side in test.arguments)


@functools.lru_cache(64)
def _type_name(dtype: DType) -> str | None:
    field = Layout.of(dtype).fields[0]
    return field.type if field.is_numeric and not dtype.names else None


@functools.lru_cache(64)
def _typed(expression: Expression, kinds: tuple[tuple[str, Kind], ...]) -> Value | None:
    """`kinds` has each field in the order of their columns."""
    loads = {name: Load(column, parse_type(kind)) for column, (name, kind) in enumerate(kinds) if isinstance(kind, str)}

    def look_up(name: Name) -> Term:
        term = loads.get(name.name) or named_literal(name)
        assert term
        return term

    of_numbers = _of_numbers(expression, dict(kinds))
    return of_numbers and Typing(look_up).value(of_numbers)


def _of_numbers(node: Expression, kinds: Mapping[str, Kind]) -> Expression | None:
    """With all text and nulls settled. Arithmetic with a null is null, and only `isnull` holds of one."""
    if not isinstance(node, Call):
        return None if isinstance(node, Name) and kinds.get(node.name, "") is None else node
    texts = [_text_of(argument, kinds) for argument in node.arguments]
    if node.function in ("==", "!=") and None not in texts:
        left, right = map(str, texts if isinstance(node.arguments[0], Name) else texts[::-1])
        return _verdict(
            node, (_is_type(left, right) if _is_of_dtype(node) else left == right) == (node.function == "==")
        )
    arguments = [_of_numbers(argument, kinds) for argument in node.arguments]
    if all(arguments) or node.function in ("and", "or", "not"):
        return node._replace(arguments=tuple(argument or _verdict(node, False) for argument in arguments))
    return _verdict(node, node.function == "isnull") if node.function in (*COMPARISONS, *syntax.TESTS) else None


def _is_type(dtype: str, wanted: str) -> bool:
    """A name that gives no byte order stands for both."""
    name = LONG_NAMES.get(wanted.lstrip("<>"), wanted.lstrip("<>"))
    return dtype in {"<": [name], ">": [f">{name}"]}.get(wanted[:1], [name, f">{name}"])


def _text_of(node: Expression, kinds: Mapping[str, Kind]) -> str | None:
    if isinstance(node, Name):
        return kind.value if isinstance(kind := kinds.get(node.name), Text) else None
    return node.text if isinstance(node, Literal) else None


def _verdict(node: Expression, holds: bool) -> Literal:
    return Literal(Fraction(holds), "bool", node.place)
