"""How a device's array becomes the result that users get. pyarrow is imported only once that is needed."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpucli.io.source import Source
from gpucli.io.storage.base import DiskFile
from gpucli.io.tables import Table
from gpucli.io.write.output import Output
from gpucli.types.layout import Field, Layout


class Presentation(ABC):
    @abstractmethod
    def write(self, array: Source, narrow: Layout | None, output: Output) -> None:
        """`narrow` is as for `Output.copy`."""

    @property
    def files_kept_whole(self) -> Sequence[DiskFile]:
        """A table's file, if the result is rows of that alone, with every column."""
        return ()


@dataclass(frozen=True)
class WholeRows(Presentation):
    """The array has positions, and the result is a table's rows there."""

    table: Table
    names: tuple[str, ...]
    is_plain: bool

    @property
    def files_kept_whole(self) -> Sequence[DiskFile]:
        files = self.table.files()
        return files if len(files) == 1 and len(self.names) == len(self.table.layout.fields) else []

    def write(self, array: Source, narrow: Layout | None, output: Output) -> None:
        from gpucli.io.formats.arrow_columns import ArrowTable
        from gpucli.io.rows.gathering import RowsAt

        assert isinstance(self.table, ArrowTable)
        output.copy_table(RowsAt(self.table, self.names, array, self.is_plain))


@dataclass(frozen=True)
class TextAndNulls(Presentation):
    """The array has records, with codes for text, and a `null_flag` for any field that may be null."""

    texts: Mapping[str, Field]  # A table's column, with its words, for each field of codes.
    is_plain: bool = False  # Each record stands for one plain item.

    def write(self, array: Source, narrow: Layout | None, output: Output) -> None:
        from gpucli.io.rows.from_numpy import FromNumbers

        output.copy_table(FromNumbers(array, self.texts, self.is_plain))


@dataclass(frozen=True)
class SomeFields(Presentation):
    """For --select, of records that are no table."""

    names: tuple[str, ...]

    def write(self, array: Source, narrow: Layout | None, output: Output) -> None:
        fields = [array.layout.field(name) for name in self.names]
        kept = Layout.packed([narrow.field(name) for name in self.names]).narrow if narrow else None
        output.copy(array.with_fields(fields), kept)
