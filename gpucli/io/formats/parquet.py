"""A Parquet file, as a table."""

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from gpucli.ground.errors import BadInput
from gpucli.io.contents import Contents, ReadOptions
from gpucli.io.formats.arrow_columns import ArrowTable
from gpucli.io.formats.arrow_types import Leaf, within_column
from gpucli.io.formats.arrow_values import as_numpy
from gpucli.io.formats.joined_tables import with_pandas_index
from gpucli.io.opening import InputFile
from gpucli.io.signatures import PARQUET_MAGIC
from gpucli.io.storage.base import COPY_BLOCK, Storage, StorageReader
from gpucli.io.storage.block_cache import as_damage
from gpucli.io.tables import unreadable_field

_INT96_UNIT = "us"  # That of Spark, which writes them. In nanoseconds, dates such as 9999-12-31 would wrap round.
_LARGEST_DICTIONARY = 1 << 20  # Bytes, as most writers have it.
_TEXT_BYTES = 16 << 20  # In a batch that is to become codes.


def contents(file: InputFile, options: ReadOptions) -> Contents:
    return table_in(file.seekable()).contents()


def table_in(storage: Storage) -> ArrowTable:
    if storage.peek(max(4, (storage.size or 0) - 4), 4) != PARQUET_MAGIC:
        raise BadInput("truncated: this Parquet file ends without its footer; fetch or save it again")
    return with_pandas_index(_Parquet(storage))


class _Parquet(ArrowTable):
    format, damaged = "parquet", "cannot read this Parquet file"

    def __init__(self, storage: Storage, int96_unit: str = _INT96_UNIT) -> None:
        self._int96_unit = int96_unit
        with as_damage(self.damaged):
            file = pq.ParquetFile(StorageReader(storage), coerce_int96_timestamp_unit=self._int96_unit)
            self._footer = footer = file.metadata
            sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
            if sum(sizes) != footer.num_rows:
                raise ValueError("its row groups do not add up to its number of rows")
            super().__init__(storage, file.schema_arrow, sizes)

    def refined(self, leaf: Leaf) -> Leaf:
        """pyarrow gives intervals as plain bytes."""
        if (
            leaf.field.type == "fixed_size_binary"
            and self._footer.schema.column(leaf.numbers[0]).converted_type == "INTERVAL"
        ):
            return leaf._replace(field=unreadable_field(leaf.field.name, "interval", holds_numbers=True))
        return leaf

    def batches(self, leaves: Sequence[Leaf], groups: range, size: int) -> Iterator[list[pa.Array]]:
        reader, numbers = pq.ParquetReader(), [number for leaf in leaves for number in leaf.numbers]
        coded = {leaf: self._chunks(leaf, groups) for leaf in leaves if leaf.field.words and leaf.field.is_numeric}
        for chunk in (chunk for chunks in coded.values() for chunk in chunks if chunk.total_uncompressed_size):
            size = max(1, min(size, _TEXT_BYTES * chunk.num_values // chunk.total_uncompressed_size or size))
        reader.open(
            self.file(),
            metadata=self._footer,
            read_dictionary=[
                leaf.numbers[0] for leaf in coded if len(leaf.path) == 1 and all(map(_is_codes, coded[leaf]))
            ],
            buffer_size=COPY_BLOCK if self.group_sizes[groups[0]] > size else 0,  # Or it reads a group's column whole.
            pre_buffer=False,
            coerce_int96_timestamp_unit=self._int96_unit,
            page_checksum_verification=True,
        )
        for batch in reader.iter_batches(size, list(groups), numbers, use_threads=len(leaves) > 1):
            yield list(map(within_column, leaves, batch.columns))

    def for_whole_rows(self, names: Collection[str]) -> ArrowTable:
        """INT96 is read in nanoseconds if it has any, which takes a look at all of those columns."""
        schema, leaves = self._footer.schema, (self.leaves[name] for name in names)
        times = [
            each for each in leaves if each.field.is_numeric and schema.column(each.numbers[0]).physical_type == "INT96"
        ]
        if not times or not self.length:
            return self
        finer, groups = _Parquet(self.storage, "ns"), range(len(self.group_sizes))
        has_nanoseconds = is_far = False
        for leaf in times:
            for both in zip(*(table.batches([leaf], groups, 1 << 16) for table in (self, finer)), strict=True):
                coarse, fine = (as_numpy(leaf, [array.drop_null()])[0].view("i8") for (array,) in both)
                has_nanoseconds |= bool((coarse * 1000 != fine).any())  # Both wrap round alike.
                is_far |= bool((abs(coarse) >= 2**63 // 1000).any())
        if has_nanoseconds and is_far:
            raise BadInput(
                "its INT96 times have both nanoseconds and far dates, which no other type holds; --exclude them"
            )
        return finer if has_nanoseconds else self

    def may_have_nulls(self, leaf: Leaf) -> bool:
        if not leaf.declared.nullable:
            return False
        statistics = (chunk.statistics for chunk in self._chunks(leaf, range(len(self.group_sizes))))
        return any(each is None or each.null_count != 0 for each in statistics)

    def _chunks(self, leaf: Leaf, groups: range) -> list[pq.ColumnChunkMetaData]:
        return [self._footer.row_group(group).column(leaf.numbers[0]) for group in groups]


def _is_codes(chunk: pq.ColumnChunkMetaData) -> bool:
    """Only those are so small. Of plain text, pyarrow would make a dictionary that grows with the group."""
    if chunk.physical_type != "BYTE_ARRAY":
        return False
    is_small = chunk.total_uncompressed_size < 3 * chunk.num_values + _LARGEST_DICTIONARY
    return bool(is_small) and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
