"""A table: records that are stored as columns, and may have nulls. Only chosen columns can be read."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.storage.base import Derived, DiskFile, Storage, copy_bytes
from gpucli.io.storage.strided import opaque
from gpucli.io.texts import Texts
from gpucli.types.layout import Field, Layout

BOOLS = Layout.of(np.dtype(bool))
_TILE_BYTES, _FEWEST_TILE_ROWS = 2 << 20, 1 << 14
_TURN = 1 << 20  # Rows.
_MOST_IN_TURN, _MOST_OPEN_COLUMNS = 16, 32  # An open column of a group holds a few pages.


class TableColumn(NamedTuple):
    values: Source  # Of plain items. A null's is arbitrary.
    presence: Source | None  # A bool for each row, unless the file tells that there are no nulls.


class Table(Storage):
    """It stands for all the records until the columns have been chosen. Fields that cannot be read have no size.

    Its rows are stored in *groups*, each of which can be decoded alone, but only from its start.
    """

    is_table = True

    def __init__(self, fields: list[Field], group_sizes: list[int]) -> None:
        self.layout, self.group_sizes, self.length = Layout.packed(fields), group_sizes, sum(group_sizes)
        self.size = self.length * self.layout.stride

    @abstractmethod
    def columns(self, fields: Sequence[Field], keys: Collection[str] = ()) -> list[TableColumn]:
        """These, which will be read together. Text must be `coded`. Any `keys` among them must not be rounded."""

    @abstractmethod
    def distinct(self, fields: Sequence[Field]) -> set[bytes]:
        """The texts of these columns, and perhaps some that no row has. It reads all the rows."""

    @abstractmethod
    def texts(self, field: Field) -> Texts:
        """A column as the host compares it."""

    @abstractmethod
    def is_rounded(self, field: Field) -> bool:
        """Whether the column may have different values that are read as one number."""

    @abstractmethod
    def row_numbers(self) -> Field | None:
        """The column that only tells which rows of an earlier table these were, if there is one."""

    @property
    def source(self) -> Source:
        return Source(self, 0, self.layout, (self.length,))

    def read(self, offset: int, into: memoryview) -> None:
        raise AssertionError("a table's columns must be chosen first")

    def rows_in_turns(self, columns: int) -> list[range] | None:
        """Every row, in an order that goes round several large groups. In the file's order, all lanes wait on one."""
        ways = min(_MOST_IN_TURN, _MOST_OPEN_COLUMNS // columns)
        if ways < 2 or sum(size > _TURN for size in self.group_sizes) < 2:
            return None
        groups = list(itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(self.group_sizes)])))
        turns: list[range] = []
        for first in range(0, len(groups), ways):
            together = groups[first : first + ways]
            for start in range(0, max(map(len, together)), _TURN):
                turns += [group[start : start + _TURN] for group in together if start < len(group)]
        return turns


def unreadable_field(name: str, what: str, holds_numbers: bool) -> Field:
    """It has no size. As for other formats, raw bytes may be numbers and strings are not."""
    return Field(name, 0, np.dtype("V0" if holds_numbers else "S0"), what)


def as_records(columns: dict[str, Source]) -> Source:
    """Sources of plain items, side by side as the fields of records."""
    layout = Layout.packed([source.layout.fields[0]._replace(name=name) for name, source in columns.items()])
    first, *others = columns.values()
    if not others:
        return first._replace(layout=layout)
    return Source(_Interleaved([first, *others], layout.stride), 0, layout, first.shape)


def refusing_nulls(column: TableColumn, name: str, advice: str) -> Source:
    """Its values. Reading a row that is null raises BadInput, so rows that are never read do no harm."""
    if not column.presence:
        return column.values
    return column.values._replace(
        storage=_RefusingNulls(column.values, column.presence, f"column {name!r} has nulls, and {advice}"), offset=0
    )


class _RefusingNulls(Derived):
    refuses_nulls = True

    def __init__(self, values: Source, presence: Source, message: str) -> None:
        super().__init__(values.storage, values.nbytes, values.offset)
        self._values, self._presence, self._message = values, presence, message

    def read(self, offset: int, into: memoryview) -> None:
        stride = self._values.layout.stride
        self._values.read(offset // stride, into)
        if not self._presence.items(offset // stride, len(into) // stride).all():
            raise BadInput(self._message)


class _OfColumns(Storage):
    is_decoded = True

    def __init__(self, columns: list[Source], stride: int) -> None:
        self._columns, self._stride, self.size = columns, stride, columns[0].length * stride
        self.refuses_nulls = any(column.storage.refuses_nulls for column in columns)

    @property
    def identity(self) -> Hashable | None:
        parts = tuple((column.storage.identity, column.offset) for column in self._columns)
        return None if any(identity is None for identity, _ in parts) else (type(self).__name__, parts)

    def files(self) -> list[DiskFile]:
        return list(dict.fromkeys(file for column in self._columns for file in column.storage.files()))


class _AllOf(_OfColumns):
    def read(self, offset: int, into: memoryview) -> None:
        verdicts = functools.reduce(np.logical_and, (column.items(offset, len(into)) for column in self._columns))
        copy_bytes(verdicts.view(np.uint8).data, into)


class _Interleaved(_OfColumns):
    def read(self, offset: int, into: memoryview) -> None:
        start, count = offset // self._stride, len(into) // self._stride
        if not count:
            return
        # `into` may be GPU memory, where scattered writes are slow. So rows are made a cached tile at a time.
        step = min(count, max(_FEWEST_TILE_ROWS, _TILE_BYTES // self._stride))
        tile, fields, at = np.empty(step * self._stride, np.uint8), [], 0
        for column in self._columns:
            size = column.layout.stride
            items = column.storage.borrow(column.offset + start * size, count * size).view(opaque(size))
            fields.append((np.ndarray(step, items.dtype, tile, at, self._stride), items))
            at += size
        for first in range(0, count, step):
            rows = min(step, count - first)
            for field, items in fields:
                field[:rows] = items[first : first + rows]
            copy_bytes(tile[: rows * self._stride].data, into[first * self._stride :][: rows * self._stride])


def logical_and(columns: Sequence[Source]) -> Source:
    """For each row, whether all of these bools are true."""
    first = columns[0]
    return Source(_AllOf(list(columns), 1), 0, first.layout, first.shape) if len(columns) > 1 else first


def all_true(length: int) -> Source:
    return Source(_Ones(length), 0, BOOLS, (length,))


class _Ones(Storage):
    def __init__(self, size: int) -> None:
        self.size = size

    @property
    def identity(self) -> Hashable:
        return "ones"

    def read(self, offset: int, into: memoryview) -> None:
        np.frombuffer(into, np.uint8)[:] = 1
