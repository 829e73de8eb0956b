"""Rows that keep every column, and the forms that hold them."""

import csv
import datetime
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import assert_fails, assert_same, records
from table_files import WRITERS, random_table, write_arrow

pytestmark = pytest.mark.usefixtures("small_blocks")

TABLE = random_table(1500)
READERS = {"out.parquet": pq.read_table, "out.arrow": pyarrow.feather.read_table}


def written(gpucli, *words, to="out.parquet"):
    gpucli.result(*words, "-o", to)
    return READERS[to](to)


@pytest.mark.parametrize("writer", WRITERS)
def test_rows_move_whole(no_kernels, writer):
    WRITERS[writer](TABLE, "t")
    whole = pq.read_table("t") if "parquet" in writer else TABLE
    to = "out.parquet" if "parquet" in writer else "out.arrow"
    at = np.random.default_rng(0).integers(-1500, 1500, 900)
    jobs = [
        (["cat"], np.arange(1500)),
        (["cat", "--slice", "698:1403:3", "--where", "row != 701"], np.delete(np.arange(698, 1403, 3), 1)),
        (["compact", "--mask", np.arange(1500) % 750 == 749], [749, 1499]),
        (["sort", "--descending", "--rows", "5:"], np.arange(5, 1500)[::-1]),
        (["take", "--at", at, "--axis", 0], at % 1500),
        (["take", "--at", np.full(2000, 3)], np.full(2000, 3)),
        (["compact", "--where", "row < 0"], np.arange(0)),
    ]
    for words, rows in jobs:
        found = written(no_kernels, *words, "t", to=to)
        assert found.schema == whole.schema and found.to_pylist() == whole.take(rows).to_pylist()


def test_pandas_gets_its_frame_back(both):
    frame = pd.DataFrame(
        {
            "n": pd.array([3, None, 1, 2], "Int16"),
            "size": pd.Categorical(["S", "L", None, "S"], ["S", "M", "L"], ordered=True),
            "name": ["-a", None, "c\n", "d"],
            "at": pd.to_datetime([0, 1, None, 3], utc=True).tz_convert("Asia/Tokyo"),
            "cost": [Decimal("1.10"), None, Decimal("2.25"), Decimal("0.07")],
        },
        pd.Index([10, 20, 30, 5], name="id"),
    )
    frame.to_parquet("t", row_group_size=2)
    for to, read in (("out.parquet", pd.read_parquet), ("out.arrow", pd.read_feather)):
        both.result("sort", "t", "--field", "n", "-o", to)
        pd.testing.assert_frame_equal(read(to), frame.sort_values("n"))
    both.result("compact", "t", "--where", "size == 'S'", "-o", "t", "--to", "parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("t"), frame[frame["size"] == "S"])
    for lossy in (["--select", "n"], ["--exclude", "n"], ["--field", "n"], ["--map", "n"], ["t", "--concat"]):
        assert_fails(both.run("cat", "t", *lossy, "-o", "t", "--to", "parquet"), 2, "would replace an input")


@pytest.mark.parametrize("save", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather], ids=["parquet", "arrow"])
def test_an_index_that_is_only_a_range_stays_with_its_rows(no_kernels, save):
    frame = pd.DataFrame({"v": np.arange(1500) % 7}, pd.RangeIndex(2000, -1000, -2, name="year"))
    save(frame, "t")
    no_kernels.result("sort", "t", "--where", "year != 0", "-o", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame.drop(0).sort_values("v", kind="stable"))
    save(frame.set_axis(pd.RangeIndex(1500, name="year")), "other")
    assert no_kernels.run("compare", "t", "other").code == 1
    save(frame.rename_axis(None), "t")
    for command, index in (("cat", frame.index), ("sort", range(1500))):
        no_kernels.result(command, "t", "-o", "out.parquet")
        assert list(pd.read_parquet("out.parquet").index) == list(index)


def test_select(no_kernels):
    pq.write_table(TABLE, "t")
    found = written(no_kernels, "compact", "t", "--where", "row < 9", "--select", "word,l*", "--select", "at")
    assert found.to_pylist() == TABLE.select(["word", "large", "list", "at"])[:9].to_pylist()
    assert written(no_kernels, "cat", "t", "--select", "at.x").to_pydict() == {
        "at.x": TABLE.flatten()["at.x"].to_pylist()
    }
    assert_same(no_kernels.array("sort", records(a=[2, 1], b=[3, 4]), "--select", "b"), records(b=[4, 3]))
    assert_fails(no_kernels.run("cat", "t", "--select", "wrod"), 2, "'wrod' matches none")
    assert_fails(no_kernels.run("cat", "t", "--select", "word", "--map", "row"), 2, "whole rows")
    assert_fails(no_kernels.run("cat", np.arange(3), "--select", "a"), 2, "i64")


def test_forms_without_nulls(no_kernels):
    day, cost = datetime.date(2024, 1, 31), Decimal("0.10")
    columns = {"f": [1.5, None], "day": [None, day], "word": ["é", "abc"], "cost": [cost, None], "at": [{"x": 1}] * 2}
    pq.write_table(pa.table({**columns, "n": [None, 1], "list": [[1, 2], None], "zero": ["a\0", ""]}), "t")
    wanted = {"f": [1.5, np.nan], "day": np.array(["NaT", day], "M8[D]"), "word": ["é", "abc"], "cost": [0.1, np.nan]}
    found = no_kernels.array("cat", "t", "--select", ",".join(columns))
    for name, values in (wanted | {"at.x": [1, 1]}).items():
        np.testing.assert_array_equal(found[name], np.array(values), strict=True)
    for name in ("n", "list", "zero"):
        assert_fails(no_kernels.run("cat", "t", "--select", name, "-o", "lossy.npy"), 2, f"column '{name}'", ".parquet")
    assert not Path("lossy.npy").exists()
    no_kernels.result("cat", "t", "--exclude", "zero", "-o", "out.csv")
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == [
        ["f", "day", "word", "cost", "at.x", "n", "list"],
        ["1.5", "", "é", "0.10", "1", "", "[1, 2]"],
        ["", "2024-01-31", "abc", "", "1", "1", ""],
    ]
    first, _ = no_kernels.result("cat", "t", "--exclude", "zero")["items"]
    assert first == {"f": 1.5, "day": None, "word": "é", "cost": 0.1, "at.x": 1, "n": None, "list": [1, 2]}
    pq.write_table(TABLE, "t")
    assert "1499" in no_kernels.run("cat", "t").out


@pytest.mark.parametrize("to", READERS)
def test_any_records_make_a_table(no_kernels, to):
    hours = np.array(["2024-01-01T09", "NaT"], "M8[h]")
    items = records(b=[True, False], big=np.array([1, 2], ">i2"), f=np.array([np.inf, 2], "f2"), t=hours, s=["a", "é"])
    wanted = {"b": [True, False], "big": [1, 2], "f": [np.inf, 2], "t": hours.tolist(), "s": ["a", "é"]}
    assert written(no_kernels, "cat", items, to=to).to_pydict() == wanted
    nested = np.array([((1,), [2, 3])], [("at", [("x", "u1")]), ("v", "i4", 2)])
    assert written(no_kernels, "cat", nested, to=to).to_pylist() == [{"at": {"x": 1}, "v": [2, 3]}]
    assert written(no_kernels, "scan", np.arange(3), to=to).to_pydict() == {"value": [0, 1, 3]}
    assert_fails(no_kernels.run("cat", np.eye(2), "-o", to), 2, "1-D")
    assert_fails(no_kernels.run("cat", records(t=np.zeros(1, "m8[M]")), "-o", to), 2, "no type for 't'")


@pytest.mark.parametrize("times", [np.array([1001, "NaT"], "M8[ns]"), np.array(["9999-12-31"], "M8[us]")], ids=str)
def test_int96_loses_nothing(no_kernels, times):
    pq.write_table(pa.table({"t": times}), "t", use_deprecated_int96_timestamps=True)
    assert written(no_kernels, "cat", "t", "t", "--concat") == pa.table({"t": np.tile(times, 2)})


def test_what_other_writers_give_arrow_files(no_kernels):
    grades = pa.chunked_array([pa.array([word] * 700).dictionary_encode() for word in "abc"])
    views = pa.array(["a long text, which a view only points to"] * 2100, pa.string_view())
    nested = {
        "coded": pa.DictionaryArray.from_arrays([0] * 2100, views[:1]),
        "list": pa.LargeListArray.from_arrays(range(2101), views),
        "at": pa.StructArray.from_arrays([views], ["tag"]),
    }
    table = pa.table({"grade": grades, "view": views, **nested, "row": np.arange(2100)})
    write_arrow(table, "t", pa.ipc.new_stream)
    found = written(no_kernels, "sort", "t", "--field", "row", "--descending", "--where", "view != ''", to="out.arrow")
    assert found.to_pylist() == table.to_pylist()[::-1]
    assert no_kernels.result("cat", "t", "--count", 1)["items"][0]["coded"] == views[0].as_py()
    assert no_kernels.result("compare", "t", "t", "--exclude", "list")["status"] == "equal"


def test_a_uuid_is_its_usual_text(no_kernels):
    one = uuid.UUID(int=2**100 + 1)
    pq.write_table(table := pa.table({"id": pa.array([one.bytes, None, bytes(16)], pa.uuid())}), "t")
    assert no_kernels.result("cat", "t", "--where", f"id == '{one}'")["items"] == [{"id": str(one)}]
    assert written(no_kernels, "sort", "t") == table.take([2, 0, 1])


def test_csv_keeps_line_breaks(no_kernels):
    texts = ["a\nb", "c\rd\te", "C:\\new", "\t=1", "\x1b", None]
    pq.write_table(pa.table({"text": texts}), "t")
    no_kernels.result("cat", "t", "-o", "out.csv")
    with open("out.csv", newline="") as file:
        assert [text for (text,) in csv.reader(file)] == ["text", *texts[:3], "'\t=1", "\\x1b", ""]


@pytest.mark.parametrize("width", [1, 3, 700])
def test_csv_keeps_the_rows_of_a_matrix_of_text_and_nulls(no_kernels, width):
    texts, at = ["a,b", None, "c"], np.random.default_rng(0).integers(0, 3, (2100 // width, width))
    pq.write_table(pa.table({"text": texts}), "t")
    no_kernels.result("take", "t", "--field", "text", "--at", at, "-o", "out.csv")
    with open("out.csv", newline="") as file:
        assert list(csv.reader(file)) == [[texts[each] or "" for each in row] for row in at]


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 7)], ids=str
)
@pytest.mark.parametrize("writer", ["parquet", "parquet, one group", "arrow stream"])
def test_lists_of_one_length_are_an_array(no_kernels, kind, writer):
    vectors = np.arange(1500 * 7, dtype="f4").reshape(-1, 7)
    WRITERS[writer](pa.table({"word": TABLE["word"], "v": pa.array(list(vectors), kind), "n": vectors[:, 0]}), "t")
    assert_same(no_kernels.array("cat", "t[v]", "--chunk-size", 1000), vectors)
    found = no_kernels.array("reduce", "t[v]", "--axis", 1, "--slice", "600:,2:", "--op", "max")
    assert_same(found, vectors[600:, -1])
    assert no_kernels.result("reduce", "t[n]", "--op", "max")["value"] == vectors[-1, 0]


@pytest.mark.parametrize(
    ("lists", "cause"),
    [([[1], [2, 3], []], "one of 2"), ([[1], None], "nulls"), ([[1], [None]], "nulls"), ([["a"]], "lists of text")],
)
def test_lists_that_are_no_array(no_kernels, lists, cause):
    pq.write_table(pa.table({"v": lists}), "t")
    assert_fails(no_kernels.run("reduce", "t[v]"), 2, cause)
