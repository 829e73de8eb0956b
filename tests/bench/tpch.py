"""TPC-H's queries 1 and 6 on 60 million rows of Parquet, beside DuckDB."""

import sys
from functools import partial
from pathlib import Path

from answers import expect

sys.path.append(str(Path(__file__).parents[1]))  # For the table and the queries, which the tests have too.

ROWS_OF_TABLE, GROUP = 60_000_000, 1 << 20
MOST_OVER_DUCKDB = 1.5
PEER = "import duckdb, json, sys; print(json.dumps({'rows': duckdb.sql(sys.argv[1]).fetchall()}, default=float))"


def table(files):
    import pyarrow.parquet as pq
    from table_files import lineitem

    rows = ROWS_OF_TABLE // files.shrink

    def write(path):
        with pq.ParquetWriter(path, lineitem(1).schema, store_decimal_as_integer=True) as writer:
            for start in range(0, rows, GROUP):
                writer.write_table(lineitem(min(GROUP, rows - start), seed=start))

    return files.made(f"lineitem-{rows}.parquet", 12 * rows, write)


def query(number, bench):
    from table_files import TPCH, tpch_rows

    path, (options, text) = table(bench.files), TPCH[number]
    ours, peer = bench.gpucli("reduce", path, *options, repeat=5), bench.python(PEER, text.format(path), repeat=5)
    for found, wanted in zip(tpch_rows(ours.result), peer.result["rows"], strict=True) if peer else ():
        for got, each in zip(found, wanted, strict=True):
            expect("a figure", got, each, 1e-11 * each if isinstance(each, float) else 0)
    bench.table.within(ours, "DuckDB", peer, MOST_OVER_DUCKDB)


ROWS = {f"tpch/{number}": partial(query, number) for number in (1, 6)}
