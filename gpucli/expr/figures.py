"""The figures of `reduce --agg`: their names and their expressions."""

import keyword
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpucli.expr import syntax
from gpucli.expr.syntax import Call, Expression, Name, Place
from gpucli.ground.errors import BadInput

ITEM = "--item"  # What `--op` takes of each item, whatever the fields are called. No expression can spell this name.


class Figure(NamedTuple):
    name: str
    expression: Expression  # Any earlier figure that it names has been written out.
    place: Place

    @staticmethod
    def of_operator(function: str) -> "Figure":
        """What `--op` means by an aggregate."""
        place = Place("--op", function, 0, len(function))
        return Figure("value", Call(function, (Name(ITEM, place),), place, 2), place)

    @staticmethod
    def of_count() -> "Figure":
        """What `--expect` means by a line's `count`."""
        place = Place("--expect", "count()", 0, len("count()"))
        return Figure("count", Call("count", (), place, 1), place)


def parse_figures(texts: Sequence[str], taken: Collection[str]) -> tuple[Figure, ...]:
    """`taken` are the names that the result already has."""
    figures: list[Figure] = []
    known: dict[str, Expression] = {}
    for text in texts:
        for part in syntax.parts_of_list(text):
            name, rest = syntax.given_name(text[part])
            expression = syntax.parse(text, "--agg", slice(part.start + rest, part.stop), known)
            place = Place("--agg", " ".join(text.split("\n")), part.stop - len(text[part].lstrip()), part.stop)
            figure = Figure(name or _own_name(expression, place), expression, place)
            if figure.name in (*taken, *known, "x", "index") or keyword.iskeyword(figure.name):
                raise name_is_taken(figure)
            figures.append(figure)
            known[figure.name] = expression
    return tuple(figures)


def name_is_taken(figure: Figure) -> BadInput:
    return figure.place.error(
        f"the name {figure.name!r} is already in use", f"give the figure another, as in 'my_{figure.name} = ...'"
    )


def _own_name(expression: Expression, place: Place) -> str:
    match expression:
        case Call(function, (Name(column),)) if expression.is_aggregate and column.replace(".", "_").isidentifier():
            return function if column == "x" else f"{function}_{column.replace('.', '_')}"
    raise place.error(
        f"{place.part} needs a name", f"write it as in {'total = ' + place.text[place.start : place.end]!r:.70}"
    )
