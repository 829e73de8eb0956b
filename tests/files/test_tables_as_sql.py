"""Nulls, text and decimals in filters, groups and sorts, against DuckDB."""

import random
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_fails
from table_files import TPCH, WRITERS, lineitem, random_table, tpch_rows

pytestmark = pytest.mark.usefixtures("small_blocks")

TABLE = random_table(1500)
TESTS = {
    "flag": "flag",
    "small > 0": "small > 0",
    "small + large <= 5": "small + large <= 5",
    "small in (1, 2)": "small in (1, 2)",
    "real != 3": "real != 3",
    "price == 0.07": "price = 0.07",
    "0 < price < real": "0 < price and price < real",
    "day >= '2024-02-01'": "day >= '2024-02-01'",
    "word == 'a\xa0b'": "word = 'a\xa0b'",
    "word not in ('', '2024-01-01', 'absent')": "word not in ('', '2024-01-01', 'absent')",
    "grade != 'mid'": "grade != 'mid'",
    "at.tag == word": '"at".tag = word',
    "isnull(word)": "word is null",
    "isnull(small * real)": "small * real is null",
    "isnull(flag or small > 0)": "(flag or small > 0) is null",
    "where(flag, small, large) > 0": "case when flag then small else large end > 0",
}
KEYS = ["flag", "small", "large", "real", "day", "word", "grade", "blob"]


def random_test(generator, depth):
    """For gpucli, and in SQL."""
    if not depth:
        return generator.choice(list(TESTS.items()))
    word = generator.choice(["and", "or", "or not", "and not"])
    sides = zip(random_test(generator, depth - 1), random_test(generator, generator.randrange(depth)), strict=True)
    return tuple(f"({left}) {word} ({right})" for left, right in sides)


def sql(query, table=TABLE):
    return duckdb.from_arrow(table).query("t", query).fetchall()


def rows_written(gpucli, *words):
    gpucli.last = gpucli.result(*words, "-o", "out.parquet")
    return list(zip(*pq.read_table("out.parquet").to_pydict().values(), strict=True))


def seeds(count):
    """Each runs on NumPy, and the first two on an adapter too, which compiles new kernels for each."""
    return pytest.mark.parametrize(
        ("seed", "device"), [(0, "wgpu"), (1, "wgpu"), *((at, "cpu") for at in range(count))]
    )


@pytest.fixture
def on_table(gpucli, seed, device):
    list(WRITERS.values())[seed % len(WRITERS)](TABLE, "t")
    return gpucli.with_options("--device", device, "--chunk-size", "16000")


@seeds(24)
def test_filters(on_table, seed):
    ours, theirs = random_test(random.Random(seed), seed % 3 + 1)
    found = rows_written(on_table, "compact", "t", "--where", ours, "--select", "row")
    assert found == sql(f"select row from t where {theirs} order by row")
    assert rows_written(on_table, "cat", "t", "--map", ours) == sql(f"select {theirs} from t order by row")


@seeds(14)
def test_groups(on_table, seed):
    generator = random.Random(seed)
    keys, (ours, theirs) = ",".join(generator.sample(KEYS, seed % 3 + 1)), random_test(generator, 0)
    figures = "sum(small), min(large), n = count(not isnull(word))"
    found = rows_written(on_table, "reduce", "t", "--by", keys, "--where", ours, "--agg", figures)
    wanted = f"{keys}, count(*), coalesce(sum(small), 0), min(large), count(word)"
    assert found == sql(f"select {wanted} from t where {theirs} group by all order by all")


@seeds(len(KEYS))
def test_sorts_and_distinct_values(on_table, seed):
    key, order = KEYS[(seed + 5) % len(KEYS)], ["--descending"] * (seed % 2)
    wanted = sql(f"select row from t where row != 7 order by {key} {'desc' * len(order)} nulls last, row")
    words = "sort", "t", "--field", key, *order, "--where", "row != 7"
    assert rows_written(on_table, *words, "--select", "row") == wanted
    assert rows_written(on_table, *words, "--top", 1400, "--indices") == wanted[:1400]
    assert rows_written(on_table, "unique", "t", "--field", key) == sql(
        f"from t select {key}, count(*) group by all order by 1"
    )


@pytest.mark.parametrize(("query", "device"), [(1, "cpu"), (6, "cpu"), (6, "wgpu")])
def test_tpch(gpucli, query, device):
    pq.write_table(lineitem(5000), "lineitem.parquet")
    options, text = TPCH[query]
    found = tpch_rows(gpucli.result("reduce", "lineitem.parquet", *options, "--device", device))
    wanted = duckdb.sql(text.format("lineitem.parquet")).fetchall()
    assert found == [
        [each if isinstance(each, str) else pytest.approx(float(each), 1e-13) for each in row] for row in wanted
    ]


def test_a_null_keeps_its_place(both):
    pq.write_table(pa.table({"k": ["a", None, "a", None], "v": [3, 1, None, 2]}), "t")

    def items(*words):
        return both.result(*words, "t")["items"]

    assert items("cat", "--field", "v") == [3, 1, None, 2] and items("cat", "--field", "k") == ["a", None, "a", None]
    assert items("cat", "--map", "where(isnull(v), 0, v)") == [3, 1, 0, 2]
    assert items("scan", "--field", "v") == [3, 4, None, 6]
    assert items("scan", "--field", "v", "--exclusive", "--append-total") == [0, 3, None, 4, 6]
    assert items("scan", "--field", "v", "--by", "k") == [3, 1, None, 3]
    assert items("cat", "--map", "v - min(v)", "--by", "k") == [0, 0, None, 1]
    assert items("compact", "--map", "v", "--where", "index > 0") == [1, None, 2]
    assert items("sort", "--map", "v") == [1, 2, 3, None]
    assert items("take", "--map", "v", "--at", np.array([2, 0])) == [None, 3]
    assert_fails(both.run("cat", "t", "--field", "v", "-o", "v.npy"), 2, "nulls", ".parquet")
    assert not Path("v.npy").exists()


def test_either_side_of_an_or_will_do_and_a_null_key_is_the_last_group(both):
    pq.write_table(pa.table({"a": [1, None], "b": [None, 9]}), "t")
    assert both.result("mask", "t", "--where", "a > 0 or b > 5")["items"] == [True, True]
    pq.write_table(pa.table({"k": ["b", None, "a", "b"], "v": [1, 2, 3, 4]}), "t")
    found = both.result("reduce", "t", "--by", "k", "--agg", "sum(v)")["items"]
    assert [tuple(each.values()) for each in found] == [("a", 1, 3), ("b", 2, 5), (None, 1, 2)]


def test_checks_name_groups_and_pass_over_text(no_kernels):
    pq.write_table(pa.table({"k": ["b", None, "a"], "n": [0, 0, None], "v": [1, 2, 3]}), "t")

    def failure(*words):
        outcome = no_kernels.run(*words)
        assert outcome.code == 1
        return outcome.err

    assert "key 'a':" in failure("reduce", "t", "--field", "v", "--by", "k", "--expect", "value < 3")
    assert "k 'a', n null:" in failure("reduce", "t", "--field", "v", "--by", "k,n", "--expect", "value < 3")
    assert "key is null" in failure("reduce", "t", "--field", "v", "--by", "n", "--expect", "key == 0")
    assert "min_n is null" in failure("reduce", "t", "--by", "k", "--agg", "min(n)", "--expect", "min_n >= 0")
    assert no_kernels.run("unique", "t", "--field", "k", "--expect", "value < 9").code == 2
    text, *_ = no_kernels.results("stats", "t", "--expect", "min >= 0 and count > 1 and nulls < 2")
    assert (text["field"], text["count"], text["nulls"], text["min"], text["ok"]) == ("k", 2, 1, None, True)
    assert "field k" in failure("stats", "t", "--exclude", "n", "--expect", "nan == 0 and nulls == 0")
    assert no_kernels.run("stats", "t", "--field", "k", "--expect", "max < 9").code == 2
    for faulty in ("k > 'a'", "k == 1", "k + 1 > 0", "k", "v == 'a'", "'a' == 'a'", "max(k) == 'a'"):
        assert_fails(no_kernels.run("mask", "t", "--where", faulty), 2, "--where", "text")
    assert_fails(no_kernels.run("mask", "t", "--where", "isnull('k')"), 2, "--where", "quotes")
    assert_fails(no_kernels.run("reduce", "t", "--field", "v", "--by", "'k'"), 2, "--by", "quotes")


def test_many_different_texts(no_kernels, monkeypatch):
    monkeypatch.setattr("gpucli.io.formats.arrow_blocks._MOST_ROWS", 20_000)
    names = pa.array([f"user {number * 7919 % 70_001}" for number in range(70_001)])
    pq.write_table(pa.table({"name": names}), "t", row_group_size=30_000)
    assert no_kernels.array("unique", "t")["value"].tolist() == sorted(names.to_pylist())
    pq.write_table(pa.table({"name": names}), "t", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    assert no_kernels.result("mask", "t", "--where", "name in ('user 5', 'user 70000', 'user')")["selected"] == 2


@pytest.mark.parametrize("kind", [pa.decimal128(15, 2), pa.decimal128(38, 18), pa.decimal256(60, 30)], ids=str)
def test_a_decimal_is_its_nearest_f64(no_kernels, kind):
    generator = random.Random(0)
    digits = [generator.randrange(-(10**size), 10**size) for size in range(kind.precision + 1) for _ in range(20)]
    decimals = [Decimal("0.07"), *(Decimal(f"{each}e-{kind.scale}") for each in digits)]
    pq.write_table(pa.table({"d": pa.array(decimals, kind)}), "t", row_group_size=100)
    assert no_kernels.result("cat", "t", "--map", "d", "--show", "all")["items"] == list(map(float, decimals))
    assert no_kernels.result("mask", "t", "--where", "d == 0.07", "--count", 1)["selected"] == 1


def test_decimals_that_one_f64_stands_for_are_never_taken_for_one(no_kernels):
    for name, last in (("a", 2**53), ("b", 2**53 + 1)):
        pq.write_table(pa.table({"id": pa.array([Decimal(1), Decimal(last)], pa.decimal128(38, 0))}), name)
    (found,) = no_kernels.run("compare", "a", "b", "--format", "json").results
    assert (found["status"], found["index"], found["b"]) == ("differs", 1, str(2**53 + 1))
    assert [no_kernels.run("compare", name, np.array([1, 2**53])).code for name in "ab"] == [0, 1]
    assert no_kernels.result("cat", "b")["items"] == [{"id": 1}, {"id": str(2**53 + 1)}]
    assert no_kernels.result("unique", "a")["groups"] == 2
    assert_fails(no_kernels.run("unique", "b"), 2, "too many digits")
    assert_fails(no_kernels.run("cat", "b", "-o", "b.npy"), 2, "digits", ".parquet")
