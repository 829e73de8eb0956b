"""A Parquet file, as a table."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from gpucli.ground.errors import BadInput
from gpucli.io.contents import Contents, ReadOptions
from gpucli.io.formats.arrow_columns import ArrowTable
from gpucli.io.formats.arrow_types import Leaf
from gpucli.io.opening import InputFile
from gpucli.io.signatures import PARQUET_MAGIC
from gpucli.io.storage.base import COPY_BLOCK, Storage, StorageReader
from gpucli.io.storage.block_cache import as_damage
from gpucli.io.tables import unreadable_field

_INT96_UNIT = "us"  # That of Spark, which writes them. In nanoseconds, dates such as 9999-12-31 would wrap round.


def contents(file: InputFile, options: ReadOptions) -> Contents:
    storage = file.seekable()
    if storage.peek(max(4, (storage.size or 0) - 4), 4) != PARQUET_MAGIC:
        raise BadInput("truncated: this Parquet file ends without its footer; fetch or save it again")
    return _Parquet(storage).contents()


class _Parquet(ArrowTable):
    format, damaged = "parquet", "cannot read this Parquet file"

    def __init__(self, storage: Storage) -> None:
        with as_damage(self.damaged):
            file = pq.ParquetFile(StorageReader(storage), coerce_int96_timestamp_unit=_INT96_UNIT)
            self._footer = footer = file.metadata
            sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
            if sum(sizes) != footer.num_rows:
                raise ValueError("its row groups do not add up to its number of rows")
            super().__init__(storage, file.schema_arrow, sizes)

    def refined(self, leaf: Leaf) -> Leaf:
        """pyarrow gives intervals as plain bytes."""
        if (
            leaf.field.type == "fixed_size_binary"
            and self._footer.schema.column(leaf.number).converted_type == "INTERVAL"
        ):
            return leaf._replace(field=unreadable_field(leaf.field.name, "interval", holds_numbers=True))
        return leaf

    def batches(self, leaves: Sequence[Leaf], groups: range, size: int) -> Iterator[pa.RecordBatch]:
        reader = pq.ParquetReader()
        reader.open(
            self.file(),
            metadata=self._footer,
            buffer_size=COPY_BLOCK if self.group_sizes[groups[0]] > size else 0,  # Or it reads a group's column whole.
            pre_buffer=False,
            coerce_int96_timestamp_unit=_INT96_UNIT,
            page_checksum_verification=True,
        )
        yield from reader.iter_batches(size, list(groups), [leaf.number for leaf in leaves], use_threads=False)

    def may_have_nulls(self, leaf: Leaf) -> bool:
        if not leaf.is_nullable:
            return False
        for group in range(len(self.group_sizes)):
            statistics = self._footer.row_group(group).column(leaf.number).statistics
            if statistics is None or statistics.null_count != 0:
                return True
        return False
