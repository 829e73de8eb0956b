"""The typed tree: what a job computes from the items of its columns.

A *value* is a number for each item, and a *condition* a verdict on each. evaluation.py gives a tree's meaning in
NumPy, and wgsl_expressions.py writes it for a GPU.
"""

import functools
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeVar

from gpucli.types.comparison import Number
from gpucli.types.elements import BOOL, ElementType, real_type
from gpucli.types.layout import Field, parse_type
from gpucli.types.words import Words

# The numbers of the columns. Any further inputs, as from --with, follow from FIRST_FURTHER.
INPUT, POSITIONS, FIRST_FURTHER = range(3)
FIRST_HANDED_BACK = 1 << 20  # From this one on, nothing stores them: nesting/columns.py makes them for each chunk.


class Load(NamedTuple):
    """A field of a column, as it is stored."""

    column: int
    field: Field

    @property
    def type(self) -> ElementType:
        return self.field.element


POSITION = Load(POSITIONS, parse_type("i64"))  # Flat, in the file. Nothing stores this column: it is counted out.


class Fixed(NamedTuple):
    """The same number for every item."""

    type: ElementType
    bits: int


class Cast(NamedTuple):
    """Integers wrap, and floats round to the nearest. A float that becomes an integer is cut, and saturates."""

    type: ElementType
    operand: "Value"


class Apply(NamedTuple):
    """A row of functions.py. Its operands have its own type, unless that row says otherwise."""

    function: str
    type: ElementType
    operands: tuple["Value", ...]


class Verdict(NamedTuple):
    """A condition as a bool."""

    condition: "Condition"
    type: ElementType = BOOL


class Magnitude(NamedTuple):
    """The length of a vector whose components share a type."""

    components: tuple["Value", ...]

    @property
    def type(self) -> ElementType:
        return real_type(self.components[0].type)


@dataclass(frozen=True)
class Aggregated:
    """An aggregate of the item's own scope. It is a leaf: its own operands are not among a tree's `children`.

    nesting/ works it out, and puts a Fixed or a Load in its place. So no kernel or evaluation ever meets one.
    """

    function: str
    type: ElementType
    operands: tuple["Value", ...]
    conditions: tuple["Condition", ...]  # Which items it takes.
    fraction: Fraction | None = None  # Of a percentile.
    text: str = field(default="", compare=False)  # As it was typed.
    owner: str = field(default="", compare=False)  # The figure or the option in which it stands.
    nesting: int = field(default=1, compare=False)  # How many aggregates deep it is.

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "_hash"}  # Another process has other hashes.

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.function, self.operands, self.conditions, self.fraction))

    @functools.cached_property
    def needs(self) -> list["Aggregated"]:
        """Those that must be worked out before it."""
        return aggregates_in(self.trees)

    @property
    def trees(self) -> tuple["Value | Condition", ...]:
        return (*self.conditions, *self.operands)


Value = Load | Fixed | Cast | Apply | Verdict | Magnitude | Aggregated


class Comparison(NamedTuple):
    """Exact between values of any types. A literal is first rounded to the type of a float."""

    symbol: str
    left: Value
    right: Value | Number


class Predicate(NamedTuple):
    function: str  # "isnan", "isinf" or "isfinite". Or "isnull", of what is not known to have nulls: that is false.
    operand: Value


class KeyBetween(NamedTuple):
    """Whether the order key lies in a closed range."""

    operand: Value
    low: int
    high: int


class Junction(NamedTuple):
    word: Literal["and", "or"]
    terms: tuple["Condition", ...]


class Negation(NamedTuple):
    term: "Condition"


class Constant(NamedTuple):
    holds: bool


Condition = Comparison | Predicate | KeyBetween | Junction | Negation | Constant
Node = TypeVar("Node", bound=Value | Condition)


def cast(value: Value, element: ElementType) -> Value:
    return value if value.type == element else Cast(element, value)


def children(node: Value | Condition) -> tuple[Value | Condition, ...]:
    match node:
        case Cast(_, operand) | Predicate(_, operand) | KeyBetween(operand):
            return (operand,)
        case Apply(_, _, operands) | Magnitude(operands):
            return operands
        case Verdict(term) | Negation(term):
            return (term,)
        case Junction(_, terms):
            return terms
        case Comparison(_, left, right):
            return (left, right) if isinstance(right, Value) else (left,)
        case Load() | Fixed() | Constant() | Aggregated():
            return ()


def values_within(roots: Iterable[Value | Condition]) -> set[Value]:
    """The roots, and all that they are computed from."""
    found: set[Value] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if isinstance(node, Value):
            if node in found:
                continue
            found.add(node)
        pending += children(node)
    return found


def loads_within(roots: Iterable[Value | Condition]) -> set[Load]:
    return {value for value in values_within(roots) if isinstance(value, Load)}


def words_of(value: Value) -> Words | None:
    """If it is the codes of a table's text."""
    return value.field.words if isinstance(value, Load) else None


def texts_compared(roots: Iterable[Value | Condition]) -> list[Value]:
    """Those that are held against another column of text."""
    found: list[Value] = []
    for node in roots:
        is_pair = isinstance(node, Comparison) and isinstance(node.right, Value) and words_of(node.left)
        found += loads_within([node]) if is_pair else texts_compared(children(node))
    return found


def aggregates_in(roots: Iterable[Value | Condition], at_any_depth: bool = False) -> list[Aggregated]:
    """Each once, in the order in which they were written. With `at_any_depth`, each comes after those that it needs."""
    found: dict[Aggregated, None] = {}

    def visit(node: Value | Condition) -> None:
        if isinstance(node, Aggregated) and node not in found:
            for inner in node.needs if at_any_depth else ():
                visit(inner)
            found[node] = None
        for child in children(node):
            visit(child)

    for root in roots:
        visit(root)
    return list(found)


def aggregates_compared(roots: Iterable[Value | Condition]) -> list[Aggregated]:
    """Those in a comparison that items are in too, as in `x > 2 * std(x)`."""
    found: list[Aggregated] = []
    for node in roots:
        if not isinstance(node, Comparison | KeyBetween):
            found += aggregates_compared(children(node))
        elif loads_within([node]):
            found += aggregates_in([node])
    return found


def with_children(node: Node, change: Callable[[Any], Value | Condition]) -> Node:
    """The node, with `change` applied to each of its children."""

    def changed(member: Any) -> Any:
        if isinstance(member, Value | Condition):
            return change(member)
        return tuple(map(change, member)) if type(member) is tuple else member  # Or it is a type, a name or a number.

    return node if isinstance(node, Aggregated) else type(node)(*map(changed, node))


def with_values_replaced(node: Node, replacement: Callable[[Value], Value | None]) -> Node:
    """The tree, with each value for which there is a replacement swapped for that."""
    if isinstance(node, Value) and (new := replacement(node)):
        return typing.cast("Node", new)
    return with_children(node, lambda child: with_values_replaced(child, replacement))


def with_aggregates_replaced(node: Node, known: Mapping[Value, Value]) -> Node:
    return with_values_replaced(node, lambda value: known[value] if isinstance(value, Aggregated) else None)
