"""Tables as people save them."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def write_arrow(table, path, new=pa.ipc.new_file, rows=700, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=700),
    "parquet, one group": lambda table, path: pq.write_table(table, path, compression="zstd", data_page_size=1024),
    "parquet, no statistics": lambda table, path: pq.write_table(
        table, path, row_group_size=90, write_statistics=False
    ),
    "arrow": write_arrow,
    "arrow, compressed": lambda table, path: write_arrow(table, path, compression="lz4"),
    "arrow stream": lambda table, path: write_arrow(table, path, pa.ipc.new_stream, rows=333),
    "arrow stream, compressed": lambda table, path: write_arrow(table, path, pa.ipc.new_stream, compression="zstd"),
}


def random_table(rows, seed=0):
    """A column of each kind, each with nulls of its own, and `row`, which numbers the rows. Values repeat."""
    generator = np.random.default_rng(seed)

    def some(values, kind=None):
        picks = pa.array(generator.integers(0, len(values), rows), mask=generator.random(rows) < 0.15)
        return pa.array(values, kind).take(picks)

    cents = [Decimal(number).scaleb(-2) for number in range(-3, 12)]
    return pa.table(
        {
            "row": np.arange(rows),
            "flag": some([True, False]),
            "small": some(range(-3, 4), pa.int8()),
            "large": some([0, 5, 2**40, -(2**40)]),
            "real": some([-1.5, 0, 0.25, 3, 1e6], pa.float32()),
            "price": some(cents, pa.decimal128(9, 2)),
            "day": some(np.arange("2024-01-28", "2024-02-04", dtype="M8[D]")),
            "when": some(np.arange(5) * 10**9, pa.timestamp("us", "Europe/Paris")),
            "word": some(["", "a", "B", "b", "ab", "é", "\U0001f600", "\uffff", "a\xa0b", "2024-01-01"]),
            "grade": some(["low", "high", "mid"]).dictionary_encode(),
            "blob": some([b"\0", b"\xff", b""]),
            "list": some([[], [1, None], [3]]),
            "at": some([{"x": 1.0, "tag": None}, {"x": None, "tag": "t"}]),
            "map": some([[("k", 1)], []], pa.map_(pa.string(), pa.int32())),
        }
    )
