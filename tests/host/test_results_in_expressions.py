"""`--expect` on lines, groups, text and shapes, and `--rank`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SAMPLES, assert_fails, f32, records, safetensors_bytes

GRID = np.array([[1, 2, 3], [0, 0, 0], [4, np.nan, 0], [0, 0, 0]], "f4")
TABLE = records(shop=np.array([7, 3, 7, 3, 9]), sold=f32(1, 5, 3, 7, 2))


@pytest.mark.parametrize(
    ("words", "expected", "failure"),
    [
        (["stats", GRID, "--axis", 1], "zeros < count", "2 of 4 lines, first for line 1: zeros is 3, count is 3"),
        (["stats", GRID, "--axis", 1, "--rows", "2:"], "zeros < count", "1 of 2 lines, first for line 3:"),
        (["stats", GRID.reshape(2, 2, 3), "--axis", -1], "nan == 0", "first for line (1, 0): nan is 1"),
        (["stats", GRID, "--axis", 1], "count == 12", None),  # It names no figure of the lines.
        (["stats", GRID, "--axis", 1], "max < 5", "max leaves items out for 1 of 4 lines, first for line 2"),
        (["stats", GRID, "--axis", 1], "max < 5 and nan <= 1", None),
        (["stats", GRID[:2], "--axis", 0, "--percentiles", 50], "p50 < 1.5", "1 of 3 lines, first for line 2"),
        (["reduce", GRID, "--axis", 1], "value < 7", "first for line 2: value is nan"),
        (["reduce", GRID, "--axis", 1], "count == 3 or value > 99", None),
        (["reduce", GRID, "--axis", 1, "--skip-nan"], "count == 3 or value == 4", None),
        (["reduce", GRID, "--axis", 1, "--where", "x > 1"], "count > 0 or value > 0", "line 1: count is 0, value is 0"),
        (["reduce", GRID, "--axis", 1, "--agg", "z = count(x == 0)", "--where", "x < 4"], "z < count", "3 of 4 lines"),
        (["reduce", GRID, "--axis", 0, "--op", "median", "--skip-nan"], "value + count >= 4", "1 of 3 lines"),
        (["argmax", GRID, "--axis", 1], "index < count - 1", "first for line 0: index is 2, count is 3"),
        (["argmin", TABLE, "--by", "shop"], "value < 5", "1 of 3 groups, first for key 3: value is 5"),
        (["reduce", TABLE, "--by", "shop", "--agg", "mean(sold)"], "mean_sold * count < 13 and groups == 3", None),
        (["reduce", TABLE, "--by", "shop", "--where", "sold > 99"], "value > 0", "there is no group to judge"),
        (["stats", GRID[:0], "--axis", 1], "nan == 0", "there is no line to judge"),
        (["unique", TABLE["shop"]], "value < 9 or count > 1", "first for value 9"),
        (["stats", GRID], "dtype == 'f32' and dtype == 'float32' and file != '2024'", None),
        (["stats", GRID], "dtype in ('f16', 'bf16')", "dtype is f32"),
        (["stats", GRID.astype(">f8")], "'f64' == dtype and dtype not in ('<f64', 'complex64')", None),
        (["stats", GRID.astype(">f8")], "dtype != 'float64'", "dtype is >f64"),
        (["argmax", GRID, "--axis", 1], "value < 9", "leave value null; each line or group has index"),
        (["stats", GRID], "array == 'w' or array != 'w'", "array is null"),
        (["compare", GRID, GRID + 1e-3, "--atol", 1], "status in ('equal', 'close')", None),
        (["compare", GRID, GRID + 1e-3, "--atol", 1], "status not in ('close',)", "status is close"),
        (["reduce", GRID, "--axis", 0], "shape[0] == 3 and shape[-1] == 3", None),
        (["cat", GRID], "shape[2] >= 0", "shape[2] is null"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_expect(no_kernels, words, expected, failure):
    outcome = no_kernels.run(*words, "--expect", expected, "--format", "json")
    assert (outcome.code, outcome.results[0]["ok"]) == ((1, False) if failure else (0, True)), outcome.err
    assert (failure or "") in outcome.err and bool(outcome.err) == bool(failure)


def test_every_line_is_judged_and_the_array_still_written(no_kernels):
    data = np.ones((200_000, 2), "i1")
    data[[70_000, 199_999]] = 0
    outcome = no_kernels.run("reduce", data, "--axis", 1, "--expect", "value > 0", "-o", "sums.npy")
    assert outcome.code == 1 and "2 of 200,000 lines, first for line 70000" in outcome.err
    assert np.array_equal(np.load("sums.npy"), data.sum(1))


def test_lines_of_narrow_floats_of_tables_and_of_a_users_operator(gpucli, no_kernels):
    assert no_kernels.result(
        "reduce", f32(0.1)[None], "--axis", 1, "--agg", "m = max(bf16(x))", "--expect", "m == 0.1"
    )["ok"]
    pq.write_table(pa.table({"k": [1, 1], "v": [1.0, None]}), "t.parquet")
    outcome = no_kernels.run("stats", "t.parquet", "--by", "k", "--expect", "nan == 0")
    assert outcome.code == 1 and "1 null was left out" in outcome.err
    words = "reduce", GRID[:2], "--axis", 1, "--op-file", SAMPLES / "min_max.wgsl", "--expect"
    assert "first for line 0: value.high is 3" in gpucli.run(*words, "value.high < 3").err
    assert_fails(gpucli.run(*words, "value.middle < 3", "-q")._replace(out=""), 2, "value.middle")


@pytest.mark.parametrize(
    ("expected", "phrase"),
    [
        ("dtype", "dtype is text"),
        ("dtype > 'a'", "dtype is text"),
        ("dtype == 3", "dtype is text"),
        ("dtype != 'fp32'", "no dtype is 'fp32'"),
        ("dtype not in ('f16', 'f4')", "write f32 instead of f4"),
        ("not (dtype == 'F32' or nan > 0)", "no dtype is 'F32'"),
        ("max == 'abc'", "'abc'"),
        ("shape == 3", "shape[0]"),
    ],
)
def test_text_is_only_tested_for_equality(no_kernels, expected, phrase):
    assert_fails(no_kernels.run("stats", "absent.npy", "--expect", expected), 2, phrase, "column")


def test_info_is_a_check_too(gpucli):
    tensors = {"w": ("BF16", np.zeros((4, 2), "u2")), "b": ("F32", f32(1, 2, 3))}
    Path("m.safetensors").write_bytes(safetensors_bytes(**tensors))
    outcome = gpucli.run("info", "m.safetensors", "--expect", "dtype == 'bf16'", "--format", "json", "--quiet")
    assert outcome.code == 1 and [(each["array"], each["ok"]) for each in outcome.results] == [("b", False)]
    results = gpucli.results("info", "m.safetensors", "--expect", "shape[0] >= 3", "--rank=-count")
    assert [each["array"] for each in results] == ["b", "w"] and "served" not in results[0]


def test_rank(no_kernels):
    np.savez(
        "a.npz",
        low=f32(-5),
        empty=f32(),
        big=np.array([2**60]),
        nan=f32(np.nan),
        bigger=np.array([2**60 + 1]),
        same=f32(-5),
    )
    words = "reduce", "a.npz", "--op", "max", "--rank", "value"
    assert [each["array"] for each in no_kernels.results(*words)] == ["nan", "bigger", "big", "low", "same", "empty"]
    outcome = no_kernels.run(*words, "--top", 2, "--expect", "not value < 0", "--format", "json")
    assert (
        outcome.code == 1 and [each["array"] for each in outcome.results] == ["nan", "bigger"] and "low" in outcome.err
    )
    assert "6 arrays" in no_kernels.run(*words, "--top", 1).out
    np.savez("b.npz", a=f32(1), b=f32(2), c=f32(3))
    np.savez("c.npz", a=f32(2), b=f32(9))
    assert [
        each["array"]
        for each in no_kernels.run("compare", "b.npz", "c.npz", "--rank", "max_abs", "--format", "json").results
    ] == ["b", "a", "c"]
    assert [
        each["field"] for each in no_kernels.results("stats", TABLE, "--rank", "-(max - min) - count", "--top", 1)
    ] == ["shop"]


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["--top", 3], "needs --rank"),
        (["--rank", "largest"], "unknown name"),
        (["--rank", "dtype"], "is text"),
        (["--rank", "max", "--axis", 0], "gpucli sort"),
    ],
)
def test_a_faulty_rank(no_kernels, words, phrase):
    assert_fails(no_kernels.run("stats", "absent.npy", *words), 2, phrase)


def test_a_table_has_a_column_for_what_is_ranked_or_expected(no_kernels):
    np.savez("a.npz", near=f32(1, 1), far=f32(3, 3))
    np.savez("b.npz", near=f32(1, 1), far=f32(0.5, 0.5))
    for words, has_column in (([], False), (["--rank", "rmse"], True), (["--expect", "rmse < 3"], True)):
        table = no_kernels.run("compare", "a.npz", "b.npz", "--atol", 9, *words).out
        assert ("rmse" in table.splitlines()[1].split()) == has_column
