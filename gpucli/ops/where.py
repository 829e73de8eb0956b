"""`--where` bound to a layout: a mask in NumPy, and key ranges for the GPU."""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpucli.gpu.assembly import Settings
from gpucli.gpu.recorder import Value
from gpucli.ground.errors import BadInput
from gpucli.ops.base import field_setting
from gpucli.ops.keys import key_of, largest_key
from gpucli.values import syntax
from gpucli.values.comparison import Values, evaluate, rounded, whole_neighbours
from gpucli.values.layout import Array, Field, Layout
from gpucli.values.syntax import MIRRORED, Compare, Expression, Logic, Number, Operand, Test

_SHORT_PROGRAM = 40  # Unrolled copies of a longer one take seconds to compile.


class KeyRange(NamedTuple):
    field: Field
    low: int
    high: int


class Filter:
    """All of `conditions`. With none, it keeps every item."""

    def __init__(
        self,
        conditions: tuple[Expression, ...] = (),
        fields: dict[str, Field] | None = None,
        hint: KeyRange | None = None,
    ) -> None:
        self._conditions = conditions
        self._fields = fields or {}
        self._hint = hint

    @staticmethod
    def bind(where: Expression | None, layout: Layout, item: Field | None) -> "Filter":
        """`item` is what `x` means, unless the record has a field of that name."""
        if where is None:
            return Filter()
        fields = {}
        for name in syntax.names(where):
            if field := layout.find(name) or (item if name == "x" else None):
                fields[name] = field.numeric()
            elif name != "inf":
                known = f"the fields are {layout.field_names}" if layout.is_record else "the item is x"
                hint = {"nan": "test for NaN with isnan(x)", "x": f"{known}, and --field makes one of them x"}
                raise BadInput(f"--where: unknown name {name!r}; {hint.get(name, known)}")
        return Filter((where,), fields)

    def __bool__(self) -> bool:
        return bool(self._conditions or self._hint)

    def also(self, field: Field, condition: Expression) -> "Filter":
        """Adds a condition in which the name "" stands for `field`."""
        name = f" {len(self._conditions)}"  # No expression can spell it.
        return Filter((*self._conditions, _renamed(condition, name)), {**self._fields, name: field})

    def without_nan(self, *fields: Field) -> "Filter":
        narrowed = self
        for field in fields:
            if field.is_float:
                narrowed = narrowed.also(field, Logic("not", (Test("isnan", ""),)))
        return narrowed

    def hinted(self, hint: KeyRange) -> "Filter":
        """Lets the GPU also drop keys outside a range that is known to hold all that matters."""
        return Filter(self._conditions, self._fields, hint)

    def mask(self, items: Array) -> Array:
        def look_up(name: str) -> Values | Number:
            field = self._fields.get(name)
            return Values(field.values(items), field.type) if field else math.inf

        kept = evaluate(Logic("and", self._conditions), look_up) if self._conditions else True
        return np.broadcast_to(kept, items.shape)

    def apply(self, items: Array) -> Array:
        return items[self.mask(items)] if self._conditions else items

    @property
    def settings(self) -> Settings:
        if not self:
            return {"FILTERED": False}
        program = self._program
        return {
            "FILTERED": True,
            "RANGES": max(1, len(program.ranges)),
            "MATCHES": " ".join(program.lines),
            "KEEP_LOOPS": len(program.lines) > _SHORT_PROGRAM,
        }

    @property
    def values(self) -> dict[str, Value]:
        return {"ranges": b"".join(self._program.ranges)} if self else {}

    @functools.cached_property
    def _program(self) -> "_Program":
        program = _Program(self._fields)
        terms = [program.condition(condition) for condition in self._conditions]
        if self._hint:
            terms.append(program.within(*self._hint))
        program.lines.append(f"return {program.join('&', terms)};")
        return program


def _renamed(condition: Expression, name: str) -> Expression:
    if isinstance(condition, Logic):
        return Logic(condition.word, tuple(_renamed(term, name) for term in condition.terms))
    return condition._replace(operand=name) if isinstance(condition, Test) else condition._replace(left=name)


class _Program:
    """Builds the body of `matches` one short statement at a time, so that long chains nest nothing."""

    def __init__(self, fields: dict[str, Field]) -> None:
        self.fields = fields
        self.lines: list[str] = []
        self.ranges: list[bytes] = []
        self._keys: dict[Field, str] = {}

    def condition(self, node: Expression) -> str:
        match node:
            case Logic("not", (term,)):
                return self._let(f"!{self.condition(term)}")
            case Logic(word, terms):
                return self.join("&" if word == "and" else "|", [self.condition(term) for term in terms])
            case Test(function, str(name)) if name in self.fields:
                return self._test(function, self.fields[name])
            case Compare("!=", left, right):
                return self._let(f"!{self.condition(Compare('==', left, right))}")
            case Compare(symbol, str(name), right) if name in self.fields:
                return self._compare(symbol, self.fields[name], right)
            case Compare(symbol, left, str(name)) if name in self.fields:
                return self._compare(MIRRORED[symbol], self.fields[name], left)
        return self._let(str(bool(evaluate(node, lambda _: math.inf))).lower())

    def join(self, symbol: str, terms: list[str]) -> str:
        while len(terms) > 1:
            terms = [self._let(f" {symbol} ".join(terms[at : at + 4])) for at in range(0, len(terms), 4)]
        return terms[0]

    def within(self, field: Field, low: int, high: int) -> str:
        low, high = max(low, 0), min(high, largest_key(field))
        low, high = (low, high) if low <= high else (1, 0)
        self.ranges.append(low.to_bytes(8, "little") + high.to_bytes(8, "little"))
        if field not in self._keys:
            self._keys[field] = self._let(f"field_key(raw, {field_setting(field)})")
        return self._let(f"{'wide_' * (field.size == 8)}within({self._keys[field]}, ranges[{len(self.ranges) - 1}])")

    def _let(self, value: str) -> str:
        self.lines.append(f"let t{len(self.lines)} = {value};")
        return f"t{len(self.lines) - 1}"

    def _test(self, function: str, field: Field) -> str:
        if not field.is_float:
            return self._let(str(function == "isfinite").lower())
        low, high = key_of(-math.inf, field), key_of(math.inf, field)
        if function == "isinf":
            return self.join("|", [self.within(field, low, low), self.within(field, high, high)])
        return self.within(field, *((low + 1, high - 1) if function == "isfinite" else (high + 1, 2**64)))

    def _compare(self, symbol: str, field: Field, other: Operand) -> str:
        if isinstance(other, str) and other in self.fields:
            return self._compare_fields(symbol, field, self.fields[other])
        number = math.inf if isinstance(other, str) else other
        if field.is_float:
            below = above = key_of(rounded(number, field.type), field)
            top = key_of(math.inf, field)  # NaN's key lies above.
        else:
            below, above = (whole + key_of(0, field) for whole in whole_neighbours(number))
            top = largest_key(field)
        low = {">": below + 1, ">=": above, "==": above}.get(symbol, 0)
        high = {"<": above - 1, "<=": below, "==": below}.get(symbol, top)
        return self.within(field, low, high)

    def _compare_fields(self, symbol: str, left: Field, right: Field) -> str:
        if symbol == "==":
            return self.join("&", [self._compare_fields(each, left, right) for each in ("<=", ">=")])
        if symbol[0] == ">":
            left, right = right, left
        return self._let(f"precedes(raw, {field_setting(left)}, {field_setting(right)}, {str('=' in symbol).lower()})")
