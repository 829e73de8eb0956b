"""The grammar of expressions: parsed with `ast` against an allow-list, without types."""

import ast
import math
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from gpucli.expr.aggregate_table import IN_EXPRESSIONS
from gpucli.expr.functions import CALLABLE
from gpucli.ground.errors import SLICING_ADVICE, BadInput
from gpucli.ground.text import counted
from gpucli.types.comparison import Number
from gpucli.types.elements import LONG_NAMES, TYPES
from gpucli.types.times import parse_time

_MAX_LENGTH = 4096
_MAX_DEPTH = 32
_MAX_HEIGHT = 128  # `a + b + c` is one level to its reader, but each operator is one to our recursion.
_MAX_SIZE = 50_000  # A chain of comparisons repeats its middle operands, so nested ones double and double again.
_LONGEST_QUOTE = 60

TESTS = ("isnan", "isinf", "isfinite", "isnull")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
PRECEDENCE_ADVICE = "& | ^ bind tighter than comparisons, so add brackets, as in (x > 0) & (x < 5), or write and, or"

_SYMBOLS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.UAdd: "positive",
    ast.USub: "negative",
    ast.Invert: "invert",
    ast.Not: "not",
    ast.And: "and",
    ast.Or: "or",
}
_FUNCTION_NAMES = f"{', '.join([*CALLABLE, *TESTS])}, and casts such as f32"
_TAKE_AGGREGATES = ("--agg", "--map", "--where")
_ABOUT_RESULTS = ("--expect", "--rank")  # Their names are a result's fields, of which some are text.
_NAMED = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)")
PARTS_OF_TIMES = (
    "datetime64[D](t) is the day, i64(datetime64[M](t)) % 12 + 1 the month of the year, "
    "and timedelta64[h](t - datetime64[D](t)) the hour of the day"
)
_FORMULAS = {
    "softmax": "exp(x - logsumexp(x))",
    "log_softmax": "x - logsumexp(x)",
    "sigmoid": "1 / (1 + exp(-x))",
    "relu": "max(x, 0)",
    "dot": "sum(x * y)",
    "avg": "mean(x)",
    "quantile": "percentile(x, 90)",
}
_GRAMMAR = "use names, numbers, arithmetic, comparisons, and, or, not, in, brackets, and functions such as abs or isnan"
_IN_QUOTES = r"""'[^']*'|"[^"]*\""""


class Place(NamedTuple):
    """Where a part of an expression stands in the user's text."""

    option: str
    text: str
    start: int
    end: int

    @property
    def part(self) -> str:
        return repr(self.text[self.start : self.end][:_LONGEST_QUOTE])

    @property
    def is_bracketed(self) -> bool:
        return self.text[: self.start].rstrip().endswith("(") and self.text[self.end :].lstrip().startswith(")")

    def error(self, problem: str, advice: str) -> BadInput:
        first = max(0, min(self.start - _LONGEST_QUOTE // 2, len(self.text) - _LONGEST_QUOTE))
        last = first + _LONGEST_QUOTE
        excerpt = f"{'...' if first else ''}{self.text[first:last]}{'...' if last < len(self.text) else ''}"
        return BadInput(f"{self.option}: {problem}, at column {self.start + 1} of {excerpt!r}; {advice}")


class Name(NamedTuple):
    # With any dots, or as in `index[0]` and `s[:,None]`. "inf" and "nan" are names too, since a field may hide them.
    name: str
    place: Place


class Literal(NamedTuple):
    """It has no type: that depends on what it meets."""

    number: Number
    kind: str  # How it was written: "bool", "integer", "float", "date", "duration" or "text".
    place: Place
    text: str | None = None  # If it was in quotes. It may then be a date or a duration too.

    @property
    def is_time(self) -> bool:
        """Then its number is in seconds."""
        return self.kind in ("date", "duration")


class Call(NamedTuple):
    """Of a function, an aggregate, a cast, a test, a comparison's symbol, an operator's name, or and, or, not."""

    function: str
    arguments: tuple["Expression", ...]
    place: Place
    size: int  # Its nodes, counting shared ones each time.

    @property
    def is_aggregate(self) -> bool:
        return _is_aggregate(self.function, len(self.arguments))


Expression = Name | Literal | Call


def parse(text: str, option: str, part: slice = slice(None), known: Mapping[str, Expression] = {}) -> Expression:
    """Raises BadInput, which names the `option` and the place in the text. Names that are `known` stand for those."""
    return _Parser(text, option, part, known).expression()


def parts_of_list(text: str) -> Iterator[slice]:
    """It is cut at the commas that are outside brackets and quotes."""
    start = depth = 0
    for mark in re.finditer(rf"{_IN_QUOTES}|[][(),]", text):
        depth += (mark[0] in ("(", "[")) - (mark[0] in (")", "]"))
        if mark[0] == "," and not depth:
            yield slice(start, mark.start())
            start = mark.end()
    yield slice(start, len(text))


def given_name(text: str) -> tuple[str | None, int]:
    """That of `NAME = EXPR`, if the text has that form, and where the rest starts."""
    named = _NAMED.match(text)
    return (unicodedata.normalize("NFKC", named[1]), named.end()) if named else (None, 0)  # As `ast` reads names.


def parse_number(text: str, option: str) -> Number:
    """One number, exactly as written. It may be an infinity, but not NaN."""
    try:
        parsed = parse(text, option)
    except BadInput:
        parsed = None
    if isinstance(parsed, Literal) and parsed.text is None:
        return parsed.number
    if isinstance(parsed, Name) and parsed.name == "inf":
        return math.inf
    raise BadInput(f"{option} takes a number, not {text[:40]!r}")


def names(expression: Expression) -> Iterator[Name]:
    if isinstance(expression, Name):
        yield expression
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            yield from names(argument)


def texts(expression: Expression) -> Iterator[str]:
    """All that it has in quotes."""
    for call in calls(expression):
        yield from (each.text for each in call.arguments if isinstance(each, Literal) and each.text is not None)


def calls(expression: Expression) -> Iterator[Call]:
    if isinstance(expression, Call):
        yield expression
        for argument in expression.arguments:
            yield from calls(argument)


def aggregates(expression: Expression) -> Iterator[Call]:
    return (call for call in calls(expression) if call.is_aggregate)


def _is_aggregate(function: str, argument_count: int) -> bool:
    """`min` and `max` of several arguments work item by item."""
    return function in IN_EXPRESSIONS and (function not in CALLABLE or argument_count == 1)


def _height(expression: Expression) -> int:
    return 1 + max(map(_height, expression.arguments), default=0) if isinstance(expression, Call) else 0


class _Parser:
    def __init__(self, text: str, option: str, part: slice, known: Mapping[str, Expression]) -> None:
        if len(text[part]) > _MAX_LENGTH:
            raise BadInput(f"{option}: the expression is over {_MAX_LENGTH} characters long")
        self.option, self.known = option, known
        self.text = re.sub(rf"({_IN_QUOTES})|\s", lambda match: match[1] or " ", text).rstrip()
        self.source = self.text[part].strip()  # Python would not accept an indent.
        self.indent = (part.start or 0) + len(self.text[part]) - len(self.text[part].lstrip())
        self.height = 0

    def expression(self) -> Expression:
        depth = 0
        for bracket in re.findall(r"[][(){}]", re.sub(_IN_QUOTES, "", self.source)):
            depth += 1 if bracket in "([{" else -1
            self._check_depth(depth)
        try:
            with warnings.catch_warnings(action="ignore"):
                root = ast.parse(self.source, mode="eval").body
        except (RecursionError, MemoryError):
            raise self._too_deep() from None
        except (SyntaxError, ValueError) as error:
            offset = getattr(error, "offset", None)
            at = self.indent + (min(offset - 1, len(self.source)) if offset else len(self.source))
            raise Place(self.option, self.text, at, at).error(
                "cannot parse this", _advice_on(self.source, self.option)
            ) from None
        return self._converted(root, 0)

    def _converted(self, node: ast.expr, depth: int) -> Expression:
        self._check_depth(depth)
        place = self._place(node)
        match node:
            case ast.Name(name) if name in self.known:
                if self.height + depth + _height(self.known[name]) > _MAX_HEIGHT:
                    raise place.error("too many figures build on one another", "write this one out")
                return self.known[name]
            case ast.Name(name):
                return Name(name, place)
            case ast.Attribute(parent, member) if isinstance(owner := self._converted(parent, depth + 1), Name):
                return Name(f"{owner.name}.{member}", place)
            case ast.Subscript(ast.Name(owner_name), ast.Constant(str(member))):  # For a name with spaces or signs.
                return Name(member if owner_name == "x" else f"{owner_name}.{member}", place)
            case ast.Subscript(ast.Name("index" | "shape" as name), axis) if re.fullmatch(
                "-?[0-9]{1,2}", ast.unparse(axis)
            ):
                return Name(f"{name}[{int(ast.unparse(axis))}]", place)
            case ast.Subscript(parent, ast.Tuple(parts) | parts) if (axes := _new_axes(parts)) and isinstance(
                owner := self._converted(parent, depth + 1), Name
            ):
                array, dot, member = owner.name.partition(".")
                return Name(f"{array}[{axes}]{dot}{member}", place)
            case ast.Constant(int(whole)):
                return Literal(Fraction(whole), "bool" if isinstance(whole, bool) else "integer", place)
            case ast.Constant(float()):
                return Literal(_decimal(self.text[place.start : place.end]), "float", place)
            case ast.Constant(str(text)):
                if time := parse_time(text):
                    return Literal(time.seconds, time.kind, place, text)
                return Literal(Fraction(0), "text", place, text)
            case ast.UnaryOp(sign, operand):
                inner = self._converted(operand, depth + 1)
                signed = _signed(inner, isinstance(sign, ast.USub)) if isinstance(sign, ast.USub | ast.UAdd) else None
                return signed._replace(place=place) if signed else self._call(_OPERATORS[type(sign)], [inner], place)
            case ast.BoolOp(word, terms):
                return self._call(_OPERATORS[type(word)], [self._converted(term, depth + 1) for term in terms], place)
            case ast.BinOp(_, symbol) if type(symbol) in _OPERATORS:
                return self._binary(node, depth)
            case ast.Compare():
                return self._comparisons(node, depth)
            case ast.Call(ast.Name(function), arguments, []):
                function = self._checked_function(function, len(arguments), place)
                inner_depth = depth if function in TESTS else depth + 1  # A test is a level, as a comparison is.
                return self._call(function, [self._converted(each, inner_depth) for each in arguments], place)
            case ast.Call(ast.Subscript(ast.Name(family), ast.Name(unit)), [argument], []) if (
                f"{family}[{unit}]" in TYPES
            ):
                return self._call(f"{family}[{unit}]", [self._converted(argument, depth + 1)], place)
            case ast.Call(ast.Name(function), _, [_, *_]) if function in IN_EXPRESSIONS:
                raise place.error(f"{function} takes no keywords", "--axis, --by or --offsets gives its scope")
            case ast.Subscript(ast.Name("x"), ast.Name(label)):
                advice = f"with --axis 1, sum(where(index[1] == {label}[:, None], x, 0)) picks an item of each row"
                raise place.error(f"{place.part} is not allowed", advice)
            case ast.Subscript(ast.Name(), ast.Slice() | ast.Tuple()):
                raise place.error(f"{place.part} is not allowed", f"a subscript only adds axes; {SLICING_ADVICE}")
        raise place.error(f"{place.part} is not allowed", _GRAMMAR)

    def _binary(self, node: ast.BinOp, depth: int) -> Expression:
        self.height += 1
        if self.height + depth > _MAX_HEIGHT:
            raise self._place(node).error("too many operators follow one another", "bracket them in groups")
        continues_chain = isinstance(node.left, ast.BinOp) and node.left.col_offset == node.col_offset
        left = self._converted(node.left, depth if continues_chain else depth + 1)
        right = self._converted(node.right, depth + 1)
        self.height -= 1
        return self._call(_OPERATORS[type(node.op)], [left, right], self._place(node))

    def _comparisons(self, node: ast.Compare, depth: int) -> Expression:
        place = self._place(node)
        links: list[Expression] = []
        left = self._converted(node.left, depth)
        for relation, side in zip(node.ops, node.comparators, strict=True):
            if links and isinstance(left, Call) and left.function in BITWISE and not left.place.is_bracketed:
                raise left.place.error(f"{left.place.part} would be worked out first", PRECEDENCE_ADVICE)
            if type(relation) in _SYMBOLS:
                right = self._converted(side, depth)
                links.append(self._call(_SYMBOLS[type(relation)], [left, right], place))
                left = right
            elif isinstance(relation, ast.In | ast.NotIn) and side is node.comparators[-1]:
                links.append(self._membership(left, isinstance(relation, ast.In), side, depth))
            else:
                raise place.error(f"{place.part} is not allowed", _GRAMMAR)
        return links[0] if len(links) == 1 else self._call("and", links, place)

    def _membership(self, item: Expression, is_wanted: bool, listed: ast.expr, depth: int) -> Expression:
        place = self._place(listed)
        if isinstance(listed, ast.Tuple | ast.List | ast.Set):
            members = listed.elts
        elif place.is_bracketed:
            members = [listed]
        else:
            raise place.error(f"{place.part} is not a list", "write the numbers in brackets, as in x in (1, 2, 3)")
        word, symbol = ("or", "==") if is_wanted else ("and", "!=")
        tests = [self._call(symbol, [item, self._converted(each, depth + 1)], place) for each in members]
        return self._call(word, tests, place) if tests else Literal(Fraction(not is_wanted), "bool", place)

    def _checked_function(self, name: str, given: int, place: Place) -> str:
        name = LONG_NAMES.get(name, name)
        if name in ("year", "month", "day", "date", "hour", "minute"):
            raise place.error(f"there is no function {name!r}", PARTS_OF_TIMES)
        is_aggregate = _is_aggregate(name, given)
        if is_aggregate and self.option not in _TAKE_AGGREGATES:
            advice = "name it in 'reduce --agg'" if self.option in _ABOUT_RESULTS else "use --map, and save the result"
            raise place.error(f"{place.part} is an aggregate, which only {', '.join(_TAKE_AGGREGATES)} take", advice)
        if not is_aggregate and name not in CALLABLE and name not in TESTS and name not in TYPES:
            raise place.error(f"the function {name[:40]!r} is not allowed", self._advice_on_function(name))
        fewest, most = IN_EXPRESSIONS[name].arguments if is_aggregate else CALLABLE.get(name, (1, 1))
        if not fewest <= given <= most:
            wanted = str(fewest) if fewest == most else f"{fewest} to {most}"
            how = "and --axis, --by or --offsets gives its scope" if is_aggregate else "and works on each item alone"
            raise place.error(f"{name} is given {counted(given, 'argument')}", f"it takes {wanted}, {how}")
        return name

    def _advice_on_function(self, name: str) -> str:
        if self.option not in _TAKE_AGGREGATES:
            return f"there are {_FUNCTION_NAMES}"
        if name in _FORMULAS:
            return f"write it as in {_FORMULAS[name]}"
        if name.startswith("nan") and name[3:] in IN_EXPRESSIONS:
            return f"write {name[3:]}, and add --skip-nan"
        return f"there are {_FUNCTION_NAMES}, and the aggregates {', '.join(IN_EXPRESSIONS)}"

    def _call(self, function: str, arguments: Sequence[Expression], place: Place) -> Call:
        size = 1 + sum(each.size if isinstance(each, Call) else 1 for each in arguments)
        if size > _MAX_SIZE:
            raise place.error("this repeats its operands too often", "simplify its chains of comparisons, or its lists")
        return Call(function, tuple(arguments), place, size)

    def _place(self, node: ast.expr) -> Place:
        start, end = node.col_offset, node.end_col_offset or 0
        if not self.text.isascii():  # Python counts bytes.
            encoded = self.source.encode()
            start, end = len(encoded[:start].decode()), len(encoded[:end].decode())
        return Place(self.option, self.text, self.indent + start, self.indent + end)

    def _check_depth(self, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise self._too_deep()

    def _too_deep(self) -> BadInput:
        return BadInput(f"{self.option}: the expression is nested over {_MAX_DEPTH} levels deep")


def _new_axes(parts: ast.expr | list[ast.expr]) -> str | None:
    """A subscript such as `:, None`, as a Name has it: without spaces, or the dots that lead to a field."""
    spellings = {":": ":", "None": "None", "...": "Ellipsis"}
    texts = [ast.unparse(part) for part in (parts if isinstance(parts, list) else [parts])]
    return ",".join(spellings[text] for text in texts) if spellings.keys() >= set(texts) else None


def _advice_on(unparsed: str, option: str) -> str:
    if option == "--map" and _NAMED.match(unparsed):
        return "--map takes no name, since its value replaces the item; write == to test equality"
    if re.search(r"(?<![<>=!])=(?!=)", unparsed):
        return "write == to test equality"
    if re.search(r"(?<![\d'\"])\d{4}-\d\d-\d\d", unparsed):
        return "put a date in quotes, as in '2024-01-31'"
    if re.search(r"`|[A-Za-z] [A-Za-z]", re.sub(r"\b(and|or|not|in)\b", ",", unparsed)):
        return "write a name that has spaces or signs as x['Trip Distance']"
    return _GRAMMAR


def _signed(operand: Expression, is_negated: bool) -> Literal | None:
    """A number with a sign is one literal. So is `-inf`, even where a field is named inf."""
    if isinstance(operand, Name) and operand.name == "inf":
        operand = Literal(math.inf, "float", operand.place)
    if not isinstance(operand, Literal) or operand.text is not None:
        return None
    number = float(operand.number) if operand.kind == "float" and not operand.number else operand.number
    return Literal(-number if is_negated else number, "float" if operand.kind == "float" else "integer", operand.place)


def _decimal(text: str) -> Fraction:
    digits, _, exponent = text.lower().replace("_", "").partition("e")
    limit = 2 * _MAX_LENGTH  # Past this, every type sees the same number, and powers get expensive.
    return Fraction(digits) * Fraction(10) ** max(-limit, min(int(exponent or 0), limit))
