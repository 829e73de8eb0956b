"""An array result as Arrow columns."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import pyarrow as pa

from gpucli.io.formats.arrow_types import leaves_of
from gpucli.types.layout import Layout


class ResultTable(ABC):
    schema: pa.Schema
    shape: tuple[int, ...]
    is_plain: bool  # Its one column stands for plain items, in a form that has those.

    @abstractmethod
    def pieces(self, rows: range) -> Iterator[pa.Table]:
        """These rows, in order and a bounded number at a time. Nothing is read before this is called."""

    @functools.cached_property
    def layout(self) -> Layout:
        """It only names the types."""
        fields = [leaf.field for leaf in leaves_of(self.schema)]
        return Layout.plain(fields[0]) if self.is_plain and len(fields) == 1 else Layout.packed(fields)


def coalesced(pieces: Iterable[pa.Table], most_rows: int, most_bytes: int) -> Iterator[pa.Table]:
    """Neighbours are joined, with no copying, until they reach either limit."""
    held: list[pa.Table] = []
    rows = size = 0
    for piece in pieces:
        held.append(piece)
        rows, size = rows + len(piece), size + piece.nbytes
        if rows >= most_rows or size >= most_bytes:
            yield pa.concat_tables(held)
            held, rows, size = [], 0, 0
    if held:
        yield pa.concat_tables(held)
