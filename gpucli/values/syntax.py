"""The grammar of `--where` and `--expect`: parsed with `ast` against a short allow-list."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from gpucli.ground.errors import BadInput

MAX_LENGTH = 4096
MAX_DEPTH = 32
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_SYMBOLS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_TESTS = ("isnan", "isinf", "isfinite")
_GRAMMAR = "use comparisons of names and numbers, and, or, not, brackets, isnan, isinf and isfinite"

Number = Fraction | float  # A float only for the infinities.
Operand = str | Number  # A string is a name. "inf" stays one, since a field may hide the literal.


class Compare(NamedTuple):
    symbol: str
    left: Operand
    right: Operand


class Test(NamedTuple):
    function: str
    operand: Operand


class Logic(NamedTuple):
    word: str  # "and", "or" or "not"
    terms: tuple["Expression", ...]


Expression = Compare | Test | Logic


def parse(text: str, option: str) -> Expression:
    try:
        return _Parser(text).condition()
    except BadInput as error:
        raise BadInput(f"{option}: {error}") from None


def parse_number(text: str, option: str) -> Number:
    try:
        value = _Parser(text).lone_operand()
    except BadInput:
        value = ""
    if isinstance(value, str) and value != "inf":
        raise BadInput(f"{option} takes a number, not {text[:40]!r}")
    return math.inf if isinstance(value, str) else value


def names(expression: Expression) -> Iterator[str]:
    if isinstance(expression, Logic):
        for term in expression.terms:
            yield from names(term)
    else:
        yield from (operand for operand in expression[1:] if isinstance(operand, str))


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise BadInput(f"the expression is over {MAX_LENGTH} characters long")
        self.text = " ".join(text.split())
        depth = 0
        for bracket in re.findall(r"[][(){}]", self.text):
            depth += 1 if bracket in "([{" else -1
            self._check_depth(depth)
        try:
            with warnings.catch_warnings(action="ignore"):
                self.root = ast.parse(self.text, mode="eval").body
        except (RecursionError, MemoryError):
            self._check_depth(MAX_DEPTH + 1)
        except (SyntaxError, ValueError):
            hint = "write == to test equality" if re.search(r"(?<![<>=!])=(?!=)", text) else _GRAMMAR
            raise BadInput(f"cannot parse {self.text[:60]!r}; {hint}") from None

    def condition(self) -> Expression:
        return self._condition(self.root, 0)

    def lone_operand(self) -> Operand:
        return self._operand(self.root, 0)

    def _condition(self, node: ast.expr, depth: int) -> Expression:
        self._check_depth(depth)
        match node:
            case ast.BoolOp(op, values):
                terms = tuple(self._condition(value, depth + 1) for value in values)
                return Logic("and" if isinstance(op, ast.And) else "or", terms)
            case ast.UnaryOp(ast.Not(), operand):
                return Logic("not", (self._condition(operand, depth + 1),))
            case ast.Compare(left, ops, rights) if all(type(op) in _SYMBOLS for op in ops):
                sides = [self._operand(side, depth) for side in (left, *rights)]
                links = (Compare(_SYMBOLS[type(op)], *sides[at : at + 2]) for at, op in enumerate(ops))
                return Logic("and", tuple(links))
            case ast.Call(ast.Name(function), [argument], []) if function in _TESTS:
                return Test(function, self._operand(argument, depth))
            case ast.Name() | ast.Attribute():
                return Compare("!=", self._operand(node, depth), Fraction(0))
        raise self._refusal(node)

    def _operand(self, node: ast.expr, depth: int) -> Operand:
        self._check_depth(depth)
        match node:
            case ast.Name(name):
                return name
            case ast.Attribute(parent, member) if isinstance(owner := self._operand(parent, depth + 1), str):
                return f"{owner}.{member}"
            case ast.Constant(int(whole)):
                return Fraction(whole)
            case ast.Constant(float()):
                return _decimal(ast.get_source_segment(self.text, node) or "")
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                value = self._operand(operand, depth + 1)
                if not isinstance(value, str) or value == "inf":
                    number = math.inf if isinstance(value, str) else value
                    return -number if isinstance(sign, ast.USub) else number
        raise self._refusal(node)

    def _refusal(self, node: ast.expr) -> BadInput:
        part = ast.get_source_segment(self.text, node) or self.text
        return BadInput(f"{part[:60]!r} is not allowed; {_GRAMMAR}")

    @staticmethod
    def _check_depth(depth: int) -> None:
        if depth > MAX_DEPTH:
            raise BadInput(f"the expression is nested over {MAX_DEPTH} levels deep")


def _decimal(text: str) -> Fraction:
    digits, _, exponent = text.lower().replace("_", "").partition("e")
    limit = 2 * MAX_LENGTH  # Past this, every type sees the same number, and powers get expensive.
    return Fraction(digits) * Fraction(10) ** max(-limit, min(int(exponent or 0), limit))
