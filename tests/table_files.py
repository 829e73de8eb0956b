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


def lineitem(rows, seed=0):
    """The columns of TPC-H's table that its queries 1 and 6 read, in its types, with about its distributions."""
    generator = np.random.default_rng(seed)

    def decimals(hundredths):
        words = np.column_stack([hundredths, np.zeros_like(hundredths)])
        return pa.Array.from_buffers(pa.decimal128(15, 2), rows, [None, pa.py_buffer(words)])

    quantity, days = generator.integers(1, 51, rows), generator.integers(0, 2405, rows)
    shipped = np.datetime64("1992-01-01") + days + generator.integers(1, 122, rows)
    is_open = shipped > np.datetime64("1995-06-17")
    is_unreceived = shipped + generator.integers(1, 31, rows) > np.datetime64("1995-06-17")
    return pa.table(
        {
            "l_quantity": decimals(100 * quantity),
            "l_extendedprice": decimals(quantity * generator.integers(90_000, 210_000, rows)),
            "l_discount": decimals(generator.integers(0, 11, rows)),
            "l_tax": decimals(generator.integers(0, 9, rows)),
            "l_returnflag": pa.array(list("ARN")).take(np.where(is_unreceived, 2, generator.integers(0, 2, rows))),
            "l_linestatus": pa.array(list("FO")).take(is_open.astype("i1")),
            "l_shipdate": shipped,
        }
    )


_DISCOUNTED = "l_extendedprice * (1 - l_discount)"
_FIGURES = {
    "sum_qty": "sum(l_quantity)",
    "sum_base_price": "sum(l_extendedprice)",
    "sum_disc_price": f"sum({_DISCOUNTED})",
    "sum_charge": f"sum({_DISCOUNTED} * (1 + l_tax))",
    "avg_qty": "mean(l_quantity)",
    "avg_price": "mean(l_extendedprice)",
    "avg_disc": "mean(l_discount)",
}
_KEYS, _SHIPPED = "l_returnflag, l_linestatus", "l_shipdate <= '1998-09-02'"
_REVENUE = "sum(l_extendedprice * l_discount)"
_SOLD = (
    "l_shipdate >= '1994-01-01' and l_shipdate < '1995-01-01' "
    "and l_discount >= 0.05 and l_discount <= 0.07 and l_quantity < 24"
)
# For each query: the options of `reduce`, and its SQL for a file.
TPCH = {
    1: (
        ["--where", _SHIPPED, "--by", _KEYS, "--agg", ", ".join(f"{name} = {text}" for name, text in _FIGURES.items())],
        f"select {_KEYS}, count(*), {', '.join(_FIGURES.values())} from '{{}}' where {_SHIPPED} "
        "group by all order by all",
    ),
    6: (["--where", _SOLD, "--agg", f"revenue = {_REVENUE}"], f"select {_REVENUE} from '{{}}' where {_SOLD}"),
}


def tpch_rows(result):
    return [list(each.values()) for each in result["items"]] if result["items"] else [[result["revenue"]]]
