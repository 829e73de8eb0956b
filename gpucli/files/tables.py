"""A table: records that are stored as columns, and may have nulls. Only chosen columns can be read."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.files.boxes import opaque
from gpucli.files.source import Source, concatenate
from gpucli.files.storage import DiskFile, Storage, copy_bytes
from gpucli.ground.errors import BadInput
from gpucli.values.layout import Field, Layout


class Column(NamedTuple):
    values: Source  # Of plain items. A null's is arbitrary.
    presence: Source | None  # A bool for each row, unless the file tells that there are no nulls.


class Table(Storage):
    """It stands for all the records until the columns have been chosen. Fields that cannot be read have no size."""

    is_table = True

    def __init__(self, fields: list[Field], length: int) -> None:
        self.layout, self.length = Layout.packed(fields), length
        self.size = length * self.layout.stride

    @abstractmethod
    def columns(self, fields: Sequence[Field]) -> list[Column]:
        """These, which will be read together."""

    @property
    def source(self) -> Source:
        return Source(self, 0, self.layout, (self.length,))

    def read(self, offset: int, into: memoryview) -> None:
        raise AssertionError("a table's columns must be chosen first")


def unreadable_field(name: str, what: str, holds_numbers: bool) -> Field:
    return Field(name, 0, np.dtype("V0" if holds_numbers else "S0"), what)


def as_records(columns: dict[str, Source]) -> Source:
    """Sources of plain items, side by side as the fields of records."""
    layout = Layout.packed([source.layout.fields[0]._replace(name=name) for name, source in columns.items()])
    first, *others = columns.values()
    return (
        Source(_Interleaved([first, *others], layout), 0, layout, first.shape)
        if others
        else first._replace(layout=layout)
    )


class _Interleaved(Storage):
    is_decoded = True

    def __init__(self, columns: list[Source], layout: Layout) -> None:
        self._columns, self._stride, self.size = columns, layout.stride, columns[0].length * layout.stride
        self._offsets = [field.offset for field in layout.fields]

    @property
    def identity(self) -> Hashable | None:
        parts = tuple((column.storage.identity, column.offset) for column in self._columns)
        return None if any(identity is None for identity, _ in parts) else parts

    def files(self) -> list[DiskFile]:
        return list(dict.fromkeys(file for column in self._columns for file in column.storage.files()))

    def read(self, offset: int, into: memoryview) -> None:
        start, count = offset // self._stride, len(into) // self._stride
        records = np.empty(len(into), np.uint8)  # `into` may be GPU memory, where scattered writes are slow.
        for column, at in zip(self._columns, self._offsets, strict=True) if count else ():
            dtype = opaque(column.layout.stride)
            np.ndarray(count, dtype, records, at, self._stride)[:] = column.items(start, count).view(dtype)
        copy_bytes(records.data, into)


class JoinedTables(Table):
    def __init__(self, parts: Sequence[tuple[str, Storage]]) -> None:
        """Each has a name, for errors. They must all be tables."""
        self._parts: list[tuple[str, Table]] = []
        for name, part in parts:
            if not isinstance(part, Table):
                raise BadInput(f"--concat joins tables only to tables, and {name} is not one")
            if self._parts and part.layout != self._parts[0][1].layout:
                first_name, first = self._parts[0]
                raise BadInput(
                    f"--concat needs the same columns, but {first_name} has {first.layout.name:.200} "
                    f"and {name} has {part.layout.name:.200}"
                )
            self._parts.append((name, part))
        super().__init__(list(self._parts[0][1].layout.fields), sum(part.length for _, part in self._parts))

    def files(self) -> list[DiskFile]:
        return [file for _, part in self._parts for file in part.files()]

    def columns(self, fields: Sequence[Field]) -> list[Column]:
        return [_end_to_end(parts) for parts in zip(*(part.columns(fields) for _, part in self._parts), strict=True)]


def _end_to_end(parts: Sequence[Column]) -> Column:
    values = concatenate([("", part.values) for part in parts])
    if not any(part.presence for part in parts):
        return Column(values, None)
    return Column(values, concatenate([("", part.presence or all_true(part.values.length)) for part in parts]))


def all_true(length: int) -> Source:
    return Source(_Ones(length), 0, Layout.of(np.dtype(bool)), (length,))


class _Ones(Storage):
    def __init__(self, size: int) -> None:
        self.size = size

    @property
    def identity(self) -> Hashable:
        return "ones"

    def read(self, offset: int, into: memoryview) -> None:
        np.frombuffer(into, np.uint8)[:] = 1
