"""Parquet, and Arrow's IPC file."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping

import pyarrow as pa

from gpucli.ground.errors import BadInput, one_line
from gpucli.io.rows.from_numpy import FromNumbers
from gpucli.io.rows.result_table import ResultTable, coalesced
from gpucli.io.source import Source
from gpucli.io.write.destination import DestinationWriter
from gpucli.io.write.encoder import Encoder
from gpucli.types.results import ArrayResult

_GROUP_ROWS, _GROUP_BYTES = 1 << 20, 128 << 20


class _OfColumns(Encoder):
    takes_tables = True

    def check_array(self, array: ArrayResult) -> None:
        if len(array.shape) > 1:
            raise BadInput(f"Parquet and Arrow hold 1-D records or items, but the result is {array.shape}; use .npy")

    def write(self, arrays: Mapping[str, Source], file: DestinationWriter) -> None:
        (source,) = arrays.values()
        self.write_table(FromNumbers(source), file)

    def write_table(self, table: ResultTable, file: DestinationWriter) -> None:
        groups = coalesced(table.pieces(range(math.prod(table.shape))), _GROUP_ROWS, _GROUP_BYTES)
        try:
            self._write_groups(table.schema, groups, pa.PythonFile(file, "w"))
        except pa.ArrowException as error:
            if isinstance(error, MemoryError):
                raise
            raise BadInput(f"pyarrow cannot write these columns ({one_line(error)}); leave some out") from error

    @abstractmethod
    def _write_groups(self, schema: pa.Schema, groups: Iterable[pa.Table], file: pa.NativeFile) -> None:
        """If that fails, it must not end the file: the reader of a pipe would take it for whole."""


class Parquet(_OfColumns):
    def _write_groups(self, schema: pa.Schema, groups: Iterable[pa.Table], file: pa.NativeFile) -> None:
        import pyarrow.parquet as pq

        writer = pq.ParquetWriter(file, schema)
        try:
            for group in groups:  # With one dictionary, pandas gets its categories back in their order.
                writer.write_table(group.unify_dictionaries(), _GROUP_ROWS)
        except BaseException:
            file.close()
            writer.is_open = False
            raise
        writer.close()


class Arrow(_OfColumns):
    def _write_groups(self, schema: pa.Schema, groups: Iterable[pa.Table], file: pa.NativeFile) -> None:
        """A column has one dictionary for the whole file, which may only grow."""
        writer = pa.ipc.new_file(file, schema, options=pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True))
        last_row: list[pa.Table] = []
        for group in groups:
            group = pa.concat_tables([*last_row, group]).unify_dictionaries().slice(len(last_row))
            writer.write_table(group)
            last_row = [group.slice(len(group) - 1)]
        writer.close()
