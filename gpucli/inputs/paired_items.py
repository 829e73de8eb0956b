"""The two items at one place in the sides of `compare`, with their text and nulls, and a phrase for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpucli.expr.decoding import unrounded
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.schema import SAME_TEXT
from gpucli.expr.tree import Value
from gpucli.ground.text import listing
from gpucli.io.source import Source
from gpucli.io.storage.strided import Strided


def both_items(source: Source, index: int, columns: Columns, numbers: Mapping[str, Sequence[Value]]) -> tuple[Any, ...]:
    """Two records, if several fields are compared. `columns` has the one item that lies at `index` in the file.

    `numbers` has both sides' values for each field that is not text.
    """

    def number(side: Value) -> Any:
        if not all(evaluate(is_present, columns)[0] for is_present in source.schema.presence([side])):
            return None
        (item,) = evaluate(side, columns)
        return item if item != item else evaluate(unrounded(side), columns)[0]

    items = {name: tuple(map(number, sides)) for name, sides in numbers.items()}
    if texts := dict(source.further).get(SAME_TEXT):
        from gpucli.io.texts import SameText

        storage = texts.storage.origin if isinstance(texts.storage, Strided) else texts.storage
        assert isinstance(storage, SameText)
        items |= storage.texts_at(index)
    if len(items) == 1:
        return items.popitem()[1]
    return tuple(np.array(list(zip(*items.values(), strict=True)), [(name, object) for name in items]))


def against(a: Any, b: Any) -> str | None:
    """Of records, it names only the fields that differ."""
    if isinstance(a, np.void):
        sides = ((name, _quoted(a[name]), _quoted(b[name])) for name in a.dtype.names or ())
        return listing([f"{ours} against {theirs} in {name}" for name, ours, theirs in sides if ours != theirs], most=8)
    return None if a is None and b is None else f"{_quoted(a)} against {_quoted(b)}"


def _quoted(item: Any) -> str:
    return "null" if item is None else f"{item!r:.80}" if isinstance(item, str) else str(item)
