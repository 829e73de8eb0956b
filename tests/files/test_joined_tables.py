"""Directories of Parquet files, and tables under --concat."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Gpucli, assert_fails
from table_files import random_table

pytestmark = pytest.mark.usefixtures("small_blocks")


def save(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_a_partitioned_directory_is_one_table(both):
    table = random_table(1500).drop_columns(["map"])
    pq.write_to_dataset(table, "t", ["small", "word"])
    for name in ("_SUCCESS", ".part.crc", "README.md", "_temporary/0.parquet"):
        Path("t", name).parent.mkdir(exist_ok=True)
        Path("t", name).touch()
    both.result("sort", "t", "--field", "row", "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == table.to_pylist()
    wanted = table.group_by("word").aggregate([("small", "sum")]).sort_by("word").to_pydict()
    found = both.result("reduce", "t", "--by", "word", "--agg", "sum(small)")["items"]
    assert [(each["key"], each["sum_small"]) for each in found] == list(zip(*wanted.values(), strict=True))


def test_what_folders_say(no_kernels):
    save("t/zip=01234/day=2024-01-31/n=-5/000000_0", v=[1])
    save("t/zip=99/day=2024-02-01/n=7/a.parquet", v=[2], n=[8])
    assert Gpucli().result("info", "t")["dtype"] == "v:i64,zip:text,day:datetime64[D],n:i64"
    assert no_kernels.result("cat", "t", "--where", "day < '2024-02-01'", "--field", "zip")["items"] == ["01234"]
    assert no_kernels.result("cat", "t", "--field", "n")["items"] == [-5, 8]
    Path("t/more.csv").write_text("v\n3\n")
    assert no_kernels.run("stats", "t", "--expect", "nulls == 0").code == 2
    Path("t/zip=99/empty.parquet").touch()
    assert_fails(no_kernels.run("stats", "t"), 2, "zip=99/empty.parquet")


def test_types_promote(both):
    save("t/one.parquet", v=np.array([1, 2], "i2"), w=pa.array(["a", "b"]).dictionary_encode(), gone=[None, None])
    save("t/two.parquet", new=[0.5], gone=[1], w=pa.array(["a"], pa.large_string()), v=[70000])
    assert both.result("reduce", "t/one.parquet", "t/two.parquet", "--concat", "--field", "v")["value"] == 70003
    assert both.result("cat", "t", "--where", "w == 'a'")["items"] == [
        {"v": 1, "w": "a", "gone": None, "new": None},
        {"v": 70000, "w": "a", "gone": 1, "new": 0.5},
    ]


def test_types_that_do_not(no_kernels):
    save("t/one.parquet", a=[1], b=[2], c=[2**53 + 1])
    save("t/two.parquet", a=[3], b=["x"], c=[0.5])
    files = "t/one.parquet", "t/two.parquet", "--concat"
    for words in (["reduce", "t", "--field", "a"], ["reduce", *files, "--field", "b"], ["cat", *files]):
        assert_fails(no_kernels.run(*words), 2, "'b' is int64 in", "one.parquet", "string in", "two.parquet")
    assert no_kernels.result("reduce", *files, "--field", "a")["value"] == 4
    assert no_kernels.result("reduce", "t", "--exclude", "b", "--field", "a")["value"] == 4
    assert_fails(no_kernels.run("reduce", *files, "--field", "c"), 2, "'c' of t/one.parquet does not fit")


def test_compare_ignores_an_index_that_only_one_side_has(no_kernels):
    frame = pd.DataFrame({"v": [1, 2, 4], "w": list("abc")}, [5, 3, 9])
    frame.to_parquet("indexed")
    frame.reset_index(drop=True).to_parquet("plain")
    frame.set_axis([5, 3, 8]).to_parquet("other")
    frame.set_axis(list("xyz")).to_parquet("named")
    pairs = ("indexed", "plain"), ("plain", "indexed"), ("indexed", "other"), ("named", "plain")
    assert [no_kernels.run("compare", *pair).code for pair in pairs] == [0, 0, 1, 2]


@pytest.mark.parametrize("index", [pd.Index([5, 3, 9], name="v"), pd.RangeIndex(2000, 2003, name="v")])
def test_compare_heeds_an_index_that_is_named_like_a_column(no_kernels, index):
    pd.DataFrame({"v": [1, 2, 4]}, index).to_parquet("indexed")
    pd.DataFrame({"v": [1, 2, 4]}).to_parquet("plain")
    assert_fails(no_kernels.run("compare", "indexed", "plain"), 2, "__index_level_0__")
