"""An Arrow IPC file (also called Feather) or stream, as a table. Columns that are not compressed are read in place."""

import mmap
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa

from gpucli.ground.errors import BadInput
from gpucli.io.contents import Contents, ReadOptions
from gpucli.io.formats.arrow_columns import ArrowTable
from gpucli.io.formats.arrow_types import Leaf, stored, within_column
from gpucli.io.formats.joined_tables import with_pandas_index
from gpucli.io.opening import InputFile
from gpucli.io.signatures import ARROW_MAGIC, ends_with
from gpucli.io.source import Source
from gpucli.io.storage.base import Extent, Joined, Storage
from gpucli.io.storage.block_cache import as_damage
from gpucli.io.unread import Unread, trailing
from gpucli.types.layout import Layout

T = TypeVar("T")

_MAGIC_SIZE = 8  # With its padding. A stream follows it.
_NO_COLUMNS = pa.schema([])
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_NOT_ENDED = Unread("this Arrow stream has no end marker, so it may have been cut short", True, "close its writer")


def contents(file: InputFile, options: ReadOptions) -> Contents:
    table = _Arrow(file.seekable())
    remark = trailing(table.storage, table.end) if table.has_ended else _NOT_ENDED
    return with_pandas_index(table).contents()._replace(remarks=[remark] if remark else [])


class _Arrow(ArrowTable):
    """A file's groups are its batches. A stream has no index of those, so it is one group."""

    format, damaged = "arrow", "this Arrow file is corrupt, truncated or unsupported"
    has_ended = True

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._is_stream = storage.peek(0, len(ARROW_MAGIC)) != ARROW_MAGIC
        if not self._is_stream and not ends_with(storage, ARROW_MAGIC):
            raise BadInput("truncated: this Arrow file ends without its footer; fetch or save it again")
        with as_damage(self.damaged):
            schema = self._open(self.file()).schema
            mapped = storage.mapped()
            if self._is_stream:
                batch_sizes, self.end = _sizes_in_stream(mapped, 0)
                group_sizes = [sum(batch_sizes)]
                self.has_ended = mapped[self.end - len(_END_OF_STREAM) : self.end] == _END_OF_STREAM
            else:
                group_sizes, self.end = self._sizes_in_file(mapped), len(mapped)
            super().__init__(storage, schema, group_sizes)

    def batches(self, leaves: Sequence[Leaf], groups: range, size: int) -> Iterator[list[pa.Array]]:
        reader = self._open(self.file(), leaves)
        for batch in reader if self._is_stream else map(reader.get_batch, groups):
            batch.validate()  # pyarrow takes the sizes of buffers on trust.
            yield list(map(within_column, leaves, batch.columns))

    def may_have_nulls(self, leaf: Leaf) -> bool:
        return bool(leaf.declared.nullable)

    def in_place(self, leaf: Leaf) -> Source | None:
        """Reading through a map of the file copies nothing, so the buffers' addresses tell where they lie."""
        if not leaf.is_stored_as_read:
            return None
        mapped = self.storage.mapped()
        whole, size, extents = pa.py_buffer(mapped), leaf.field.size, []
        reader = self._open(whole, [leaf])
        batches = reader if self._is_stream else map(reader.get_batch, range(reader.num_record_batches))
        for batch in _leaving_no_pages(mapped, batches):
            batch.validate()
            if len(array := stored(within_column(leaf, batch.column(0)))):
                start = array.buffers()[1].address - whole.address + array.offset * size
                if array.null_count or not 0 <= start <= whole.size - len(array) * size:
                    return None
                extents.append(Extent(self.storage, start, len(array) * size))
        return Source(Joined(extents), 0, Layout.plain(leaf.field), (self.length,))

    def _open(self, source: pa.NativeFile | pa.Buffer, leaves: Sequence[Leaf] = ()) -> pa.RecordBatchReader:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[leaf.path[0] for leaf in leaves] or None)
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(source, options=options)

    def _sizes_in_file(self, mapped: mmap.mmap) -> list[int]:
        first_column = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[0])
        reader = pa.ipc.open_file(pa.py_buffer(mapped), options=first_column)
        with suppress(pa.ArrowException, OSError):  # A file should hold a whole stream, but those of Polars do not.
            sizes, _ = _sizes_in_stream(mapped, _MAGIC_SIZE)
            if len(sizes) == reader.num_record_batches:
                return sizes
        return list(map(len, _leaving_no_pages(mapped, map(reader.get_batch, range(reader.num_record_batches)))))


def _sizes_in_stream(mapped: mmap.mmap, start: int) -> tuple[list[int], int]:
    """Also where it ends. Reading a batch with no columns tells its size, and decompresses nothing."""
    source = pa.BufferReader(pa.py_buffer(mapped))
    source.seek(start)
    messages = _leaving_no_pages(mapped, pa.ipc.MessageReader.open_stream(source))
    batches = (message for message in messages if message.type == "record batch")
    return [pa.ipc.read_record_batch(message, _NO_COLUMNS).num_rows for message in batches], source.tell()


def _leaving_no_pages(mapped: mmap.mmap, batches: Iterable[T]) -> Iterator[T]:
    """Looking at a batch's header maps the pages around it too, and those would add up to much of the file."""
    for number, batch in enumerate(batches, 1):
        yield batch
        if sys.platform != "win32" and number % 32 == 0:
            mapped.madvise(mmap.MADV_DONTNEED)
