"""Parquet and Arrow files."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Gpucli, assert_fails, assert_same, random_array, records
from table_files import WRITERS, write_arrow

ROWS = 3000
KEY, PRICE = np.arange(ROWS, dtype="i4") * 7 % 5, random_array("f4", ROWS, special=False)
HAS_PRICE, HAS_SIZE = np.arange(ROWS) % 11 != 3, np.arange(ROWS) % 1000 != 999
SIZE = np.arange(ROWS, dtype="i8")[::-1].copy()
SALES = pa.table(
    {
        "key": KEY,
        "name": [None if row % 2 else "text" for row in range(ROWS)],
        "price": pa.array(PRICE, mask=~HAS_PRICE),
        "size": pa.array(SIZE, mask=~HAS_SIZE),
    }
)


pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def sales(gpucli):
    WRITERS["parquet"](SALES, "t")


@pytest.mark.parametrize("writer", WRITERS)
def test_every_type_with_and_without_nulls(no_kernels, writer):
    codes = ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8"]
    columns = {code.replace("?", "flag"): random_array(code, ROWS) for code in codes}
    columns |= {code[:2]: (SIZE * 999 - 5000).astype(code) for code in ("M8[us]", "m8[ns]")}
    columns |= {"day": (SIZE - 9).astype("M8[D]")}
    plain = {name: pa.array(items) for name, items in columns.items()}
    gappy = {f"{name}_": pa.array(items, mask=~HAS_PRICE) for name, items in columns.items()}
    nested = pa.StructArray.from_arrays([pa.array([[1]] * ROWS), plain["f4"]], ["list", "x"], mask=pa.array(~HAS_SIZE))
    others = {
        "at": nested,
        "coded": plain["i4"].dictionary_encode(),
        "zoned": plain["M8"].cast(pa.timestamp("us", "+02:00")),
    }
    WRITERS[writer](pa.table({**others, **plain, **gappy}), "t")
    expected = columns | {f"{name}_": items[HAS_PRICE] for name, items in columns.items()}
    expected |= {"at.x": columns["f4"][HAS_SIZE], "coded": columns["i4"], "zoned": columns["M8"]}
    chunks = "--chunk-size", "5000"
    for name, items in expected.items():
        assert_same(no_kernels.array("cat", "t", "--field", name, "--where", "not isnull(x)", *chunks), items)
        assert no_kernels.last["nulls"] == ROWS - len(items)


@pytest.mark.parametrize("writer", WRITERS)
def test_lanes_decode_any_part(gpucli, writer):
    WRITERS[writer](SALES, "t")
    found = gpucli.result("argmax", "t", "--field", "price", "--rows", "801:2900", "--chunk-size", "1200")
    part = np.where(HAS_PRICE, PRICE, -np.inf)[801:2900]
    assert (found["index"], found["nulls"]) == (801 + part.argmax(), np.isinf(part).sum())
    assert found["dtype"] == "key:i32,name:text,price:f32,size:i64"


@pytest.mark.parametrize("sizes", [[1500, 1500], [301, 0, 5, 300, 2394], [1000] * 3 + [1] * 14 + [599, 600, 601]])
def test_large_groups_are_read_in_turns_where_order_does_not_matter(both, sizes):
    rows = np.arange(sum(sizes))
    table = pa.table({"key": rows % 7, "square": pa.array(rows**2, mask=rows % 9 == 0)})
    with pq.ParquetWriter("t", table.schema) as writer:
        for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
            writer.write_table(table.slice(stop - size, size))
    rows = rows[rows % 9 != 0]
    square = "t", "--field", "square"
    found = both.result("reduce", *square)
    assert (found["value"], found["count"] + found["nulls"]) == ((rows**2).sum(), sum(sizes))
    assert both.result("reduce", "t", *square, "--concat")["value"] == 2 * (rows**2).sum()
    assert both.result("reduce", *square, "--where", "index < 700")["value"] == (rows[rows < 700] ** 2).sum()
    assert_same(both.array("reduce", *square, "--by", "key")["value"], np.bincount(rows % 7, rows**2).astype("i8"))
    assert [each["max"] for each in both.run("stats", "t", "--format", "json").results] == [6, rows[-1] ** 2]


def test_only_nulls_in_the_columns_used_leave_a_row_out(both, sales):
    outcome = both.run("stats", "t", "--format", "json")
    assert [(each["field"], each["count"], each["nulls"]) for each in outcome.results] == [
        ("key", ROWS, 0),
        ("name", ROWS // 2, ROWS // 2),
        ("price", HAS_PRICE.sum(), (~HAS_PRICE).sum()),
        ("size", ROWS - 3, 3),
    ]
    whole = HAS_PRICE & HAS_SIZE
    found = both.result("reduce", "t", "--field", "size", "--where", "price > 0", "--expect", "nulls > 3")
    assert (found["value"], found["nulls"]) == (SIZE[whole & (PRICE > 0)].sum(), (~whole).sum())
    assert_same(both.array("mask", "t", "--where", "not price > 0"), HAS_PRICE & (PRICE <= 0))
    assert both.result("mask", "t", "--where", "index < 5")["selected"] == 5
    assert_same(both.array("compact", "t", "--where", "size > 5", "--indices"), np.flatnonzero(HAS_SIZE & (SIZE > 5)))


def test_every_command(both, sales):
    size, price = SIZE[HAS_SIZE], PRICE[HAS_PRICE]
    assert_same(both.array("scan", "t", "--field", "size", "--where", "not isnull(x)"), size.cumsum())
    assert_same(both.array("histogram", "t", "--field", "price"), np.histogram(price)[0])
    assert_same(both.array("unique", "t", "--field", "key")["count"], np.bincount(KEY))
    assert_same(both.array("rle", "t", "--field", "size")["value"], size)
    assert_same(
        both.array("reduce", "t", "--field", "size", "--by", "key")["value"],
        np.bincount(KEY[HAS_SIZE], size).astype("i8"),
    )
    assert both.result("stats", "t", "--field", "size", "--percentiles", 50)["p50"] == np.median(size)
    order = np.flatnonzero(HAS_PRICE)[np.argsort(price, kind="stable")]
    order = np.append(order, np.flatnonzero(~HAS_PRICE))
    assert_same(both.array("sort", "t", "--field", "price", "--indices"), order)
    price = np.where(HAS_PRICE, PRICE, np.nan)
    assert_same(both.array("take", "t", "--field", "price", "--at", np.array([5, 3, -1])), price[[5, 3, -1]])
    rows = both.array("sort", "t", "--field", "price", "--exclude", "name", "--exclude", "s*")
    assert_same(rows, records(key=KEY, price=price)[order])


def test_tables_beside_other_inputs(no_kernels, sales):
    pq.write_table(pa.table({"keep": KEY == 1}), "mask")
    np.save("ones.npy", np.ones(ROWS, "i8"))
    found = no_kernels.result("reduce", "ones.npy", "--with", "t=t", "--map", "x * t.size")
    assert (found["value"], found["nulls"]) == (SIZE[HAS_SIZE].sum(), 3)
    assert no_kernels.result("compact", "ones.npy", "--mask", "mask")["selected"] == (KEY == 1).sum()
    assert no_kernels.result("reduce", "ones.npy", "--by", "./mask")["groups"] == 2
    assert no_kernels.result("reduce", "ones.npy")["nulls"] is None
    write_arrow(SALES.filter(HAS_SIZE), "full")
    found = no_kernels.result("argmin", "full", "t", "--concat", "--field", "size", "--rows", "-100:")
    assert (found["index"], found["nulls"]) == (2 * ROWS - 5, 1)
    assert_fails(no_kernels.run("reduce", "t", "ones.npy", "--concat"), 2, "only to tables")
    assert_fails(no_kernels.run("scan", "t", "--field", "size", "--axis", 0), 2, "nulls")
    pq.write_table(SALES.select(["size"]), "at")
    assert_fails(no_kernels.run("take", "ones.npy", "--at", "at"), 2, "has nulls")


def test_compare_does_not_let_a_null_hide_a_difference(both):
    def compared(*columns):
        pq.write_table(pa.table(dict(zip("ab", columns, strict=True))), "other")
        (found,) = both.run("compare", "t", "other", "--format", "json").results
        return found["status"], found["index"], found["count"], found["nulls"], found["max_abs"]

    write_arrow(pa.table({"a": [1, None, 3], "b": [4, 5, 6]}), "t")
    assert compared([1, None, 3], [4, 5, 6]) == ("equal", None, 2, 1, 0)
    assert compared([1, 0, 3], [4, 5, 6]) == ("differs", 1, 2, 1, 0)
    assert compared([1, None, 3], [4, 9, 6]) == ("differs", 1, 2, 1, 4)
    assert compared([1, None, 3], [4, 5, None]) == ("differs", 2, 1, 2, 0)
    assert both.result("compare", "t", np.array([4, 5, 6]), "--field", "b")["status"] == "equal"


def test_each_column_of_a_row_with_a_null_counts_towards_the_figures(both):
    rng = np.random.default_rng(2)
    b = rng.normal(size=(2, 3000))
    a, nulls = b + rng.normal(size=b.shape) / 100, rng.random(b.shape) < 0.3
    nulls[0, :1500], nulls[1, 7], a[1, 7] = True, False, 1000  # Whole chunks have no row without a null.
    for name, side in (("a", a), ("b", b)):
        write_arrow(pa.table({key: pa.array(side[at], mask=nulls[at]) for at, key in enumerate("uv")}), name)
    found, gaps = both.result("compare", "a", "b", "--atol", "inf"), (a - b)[~nulls]
    assert (found["status"], found["max_abs_index"], found["count"]) == ("close", 7, (~nulls.any(0)).sum())
    expected = abs(gaps).max(), np.sqrt(np.mean(gaps**2)), np.linalg.norm(gaps) / np.linalg.norm(b[~nulls])
    assert (found["max_abs"], found["rmse"], found["rel_l2"]) == pytest.approx(expected, 1e-5)
    assert both.run("compare", "a", "b", "--atol", "inf", "--expect", "max_abs < 1 and nulls > 0").code == 1


def test_other_columns_are_not_read(no_kernels):
    pq.write_table(SALES, "t", use_dictionary=False, write_page_checksum=True)
    start = pq.read_metadata("t").row_group(0).column(2).data_page_offset
    data = bytearray(Path("t").read_bytes())
    data[start + 2000] ^= 1
    Path("t").write_bytes(data)
    assert no_kernels.result("reduce", "t", "--field", "key")["value"] == KEY.sum()
    assert_fails(no_kernels.run("reduce", "t", "--field", "price"), 2, "Parquet", "checksum")


def test_columns_that_cannot_be_read(no_kernels):
    pq.write_table(pa.table({"name": ["a"], "v": [[1.0]], "n": [1], "m": [2]}), "t")
    for words in (["reduce", "--field", "name"], ["rle", "--field", "name"], ["scan", "--field", "name"]):
        assert_fails(no_kernels.run(*words, "t"), 2, "'name' has type text")
    assert_fails(no_kernels.run("sort", "t", "--field", "v"), 2, "'v' has type list")
    assert_fails(no_kernels.run("rle", "t"), 2, "name (text)", "--exclude 'name'")
    outcome = no_kernels.run("stats", "t", "--expect", "nan == 0")
    assert outcome.code == 2 and "could not read v (list)" in outcome.err
    assert_fails(no_kernels.run("compare", "t", "t"), 2, "cannot compare list in 'v'", "--exclude")
    assert no_kernels.result("compare", "t", "t", "--exclude", "v")["status"] == "equal"


@pytest.mark.parametrize("writer", ["parquet", "arrow", "arrow stream"])
def test_empty_piped_and_truncated(no_kernels, writer):
    WRITERS[writer](SALES.slice(0, 0), "t")
    assert no_kernels.result("stats", "t", "--field", "price")["count"] == 0
    WRITERS[writer](SALES.replace_schema_metadata({"by": "me"}), "t")
    assert Gpucli().result("info", "t")["metadata"] == {"by": "me"}
    data = Path("t").read_bytes()
    piped = no_kernels.installed("reduce", "-", "--field", "key", "--format", "json", input=data)
    assert piped.results[0]["value"] == KEY.sum()
    Path("t").write_bytes(data[:-100])
    assert_fails(no_kernels.run("reduce", "t", "--field", "key"), 2, "truncated")


@pytest.mark.parametrize("start", [b"PAR1", b"ARROW1", b"\xff\xff\xff\xff\x40\0\0\0\x10"])
def test_key_value_records_may_start_like_a_table(no_kernels, start):
    Path("pairs.bin").write_bytes(start.ljust(16, b"\0"))
    assert_fails(no_kernels.run("argmin", "pairs.bin"), 2, "--layout")
    assert no_kernels.result("argmin", "pairs.bin", "--layout", "kv")["dtype"] == "key:u32,value:u32"


def test_what_other_writers_do(no_kernels):
    ends = np.array(["0001-01-01", "9999-12-31"], "M8[us]")
    table = pa.table({"Valid To": ends, "nothing": [None, None]})
    pq.write_table(table, "spark", use_deprecated_int96_timestamps=True)
    assert_same(no_kernels.array("cat", "spark", "--map", "x['Valid To']"), ends)
    assert no_kernels.run("stats", "spark", "--expect", "nulls == 0").code == 1
    write_arrow(SALES, "polars")
    data = Path("polars").read_bytes()
    Path("polars").write_bytes(data[:8] + bytes([4, 0, 0, 0]) + data[12:])  # Its first message has no marker.
    assert no_kernels.result("reduce", "polars", "--field", "key")["value"] == KEY.sum()


@pytest.mark.parametrize("claimed", [77, 2**48])
def test_a_batch_that_claims_another_length(no_kernels, claimed):
    write_arrow(pa.table({"v": np.zeros(333, "f4")}), "t", compression="lz4")
    Path("t").write_bytes(Path("t").read_bytes().replace((333).to_bytes(8, "little"), claimed.to_bytes(8, "little"), 1))
    assert_fails(no_kernels.run("stats", "t"), 2, "corrupt")


@pytest.mark.parametrize("writer", ["parquet", "parquet, no statistics", "arrow, compressed"])
def test_no_row_is_dropped_for_a_null_that_no_option_is_about(both, writer):
    WRITERS[writer](pa.table({"fare": [10.0, 500, 20], "n": [1, None, 2]}), "t")
    top, gate = ["sort", "t", "--field", "fare", "--top", 1, "--descending"], ["--expect", "selected == 0"]
    np.save("at.npy", [1])
    assert (
        both.result(*top)["items"] == both.result("take", "t", "--at", "at.npy")["items"] == [{"fare": 500, "n": None}]
    )
    assert both.run("compact", "t", "--where", "fare > 100", *gate).code == 1
    assert both.run("cat", "t", "--expect", "nulls == 0").code == 1
    for command in ("rle", "argmax"):
        assert_fails(both.run(command, "t"), 2, "column 'n' has nulls")
    assert both.result(*top, "--exclude", "n")["items"] == [{"fare": 500}]
    assert both.result(*top, "--indices")["items"] == [1]
    assert both.result("compact", "t", "--where", "n > 0")["selected"] == 2
    assert both.result("reduce", "t", "--exclude", "fare")["value"] == 3
    found = both.result("argmax", "t", "--field", "fare", "--where", "fare > 0 or n > 0")
    assert found["record"] == {"fare": 500, "n": None}


def test_exclude_takes_a_struct_or_its_members(no_kernels):
    pq.write_table(pa.table({"v": [2, 1], "name": ["a", "b"], "at": [{"x": 1, "y": 2}] * 2}), "t")
    assert no_kernels.result("sort", "t", "--exclude", "name", "--exclude", "at")["items"] == [{"v": 1}, {"v": 2}]
    assert Gpucli().result("info", "t", "--exclude", "at.y")["dtype"] == "v:i64,name:text,at.x:i64"
    assert no_kernels.result("cat", "t", "t", "--concat", "--exclude", "[na]*")["shape"] == [4]
    assert_fails(no_kernels.run("cat", "t", "--exclude", "*"), 2, "leaves none")


def test_excluding_a_column_keeps_one_whose_name_goes_on_with_a_dot(no_kernels):
    pq.write_table(pa.table({"price": [1], "price.usd": [2]}), "t")
    assert no_kernels.result("cat", "t", "--exclude", "price")["items"] == [{"price.usd": 2}]


def test_exclude_leaves_out_fields_and_members_too(no_kernels):
    pairs = records(secret=[7, 8], v=np.array([1, 2], ">i2"))
    assert_same(no_kernels.array("cat", pairs, "--exclude", "secret"), records(v=np.array([1, 2], "i2")))
    np.savez("a.npz", w=[1], step=[2], z=[1j])
    np.savez("b.npz", w=[1], step=[3], further=[4])
    excluded = "--exclude", "step", "--exclude", "[fz]*"
    assert no_kernels.result("compare", "a.npz", "b.npz", *excluded)["array"] == "w"
    assert_fails(no_kernels.run("stats", "a.npz", "--exclude", "*"), 2, "--exclude leaves no")


@pytest.mark.parametrize(
    "column",
    [
        pa.ListArray.from_arrays([0, 2], pa.array([1.0, np.nan]).dictionary_encode()),
        pa.DictionaryArray.from_arrays([0], pa.array([[np.nan]])),
        pa.array([[("a", np.nan)]], pa.map_(pa.string(), pa.float32())),
    ],
    ids=["list of dictionary", "dictionary of lists", "map"],
)
def test_numbers_within_any_nesting_leave_a_check_incomplete(both, column):
    write_arrow(pa.table({"x": [1.0], "nested": column, "words": [["a"]]}), "t")
    outcome = both.run("stats", "t", "--expect", "nan == 0")
    assert outcome.code == 2 and "could not read nested" in outcome.err
    assert both.run("stats", "t", "--expect", "nan == 0", "--exclude", "nested").code == 0


def test_a_stream_that_was_cut_between_batches_leaves_a_check_incomplete(no_kernels):
    stream, batch = io.BytesIO(), pa.record_batch({"v": [1.0]})
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write(batch)
        Path("cut").write_bytes(stream.getvalue())
    Path("whole").write_bytes(stream.getvalue())
    assert [no_kernels.run("stats", name, "--expect", "nan == 0").code for name in ("whole", "cut")] == [0, 2]


@pytest.mark.parametrize(("kind", "mark"), [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json")])
def test_the_files_of_a_versioned_table_are_not_the_table(both, kind, mark):
    files = [f"table/data/year=2024/{age}.parquet" for age in ("old", "new")]
    for path in map(Path, [*files, f"table/{mark}"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [10, 20]}), path)
    assert_fails(both.run("reduce", *files, "--concat", "--field", "x"), 2, kind, "old files")
    assert_fails(both.run("reduce", "table", "--field", "x"), 2, kind, "old files")
    assert both.result("reduce", files[1], "--field", "x")["value"] == 30


def test_a_table_of_pandas_without_missing_values_passes_the_gate(both):
    frame = pd.DataFrame({"fare": [1.5, 2], "n": [1, 2], "vendor": ["a", "b"], "at": pd.to_datetime([0, 1])}, [5, 3])
    frame.astype({"vendor": "category"}).to_parquet("t")
    assert both.run("stats", "t", "--expect", "nan == 0").code == 0
    frame.assign(fare=np.nan).to_parquet("t")
    assert both.run("stats", "t", "--expect", "nan == 0").code == 1
