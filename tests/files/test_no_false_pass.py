"""A check does not pass on data that its figures leave out, and no option goes unused."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_fails, f32, records, rows


def expecting(*texts):
    return [word for text in texts for word in ("--expect", text)]


def table(path="t.parquet", **columns):
    pq.write_table(pa.table(columns), path)
    return path


def test_an_infinity_does_not_pass_a_bound(both):
    gate = "stats", f32(1, np.inf), *expecting("nan == 0", "max < 1000")
    outcome = both.run(*gate)
    assert outcome.code == 1 and "1 infinite item was left out of max" in outcome.err
    assert both.run(*gate, *expecting("inf <= 1")).code == 0
    assert both.run("stats", f32(1, -np.inf), *expecting("min > -inf")).code == 1


@pytest.mark.parametrize("figure", ["min", "max", "mean", "std", "p50"])
def test_each_kind_that_a_figure_leaves_out_must_be_accepted(no_kernels, figure):
    check = "stats", table(v=[1, np.nan, np.inf, None]), "--percentiles", 50, *expecting(f"{figure} < 9")
    for kind in ("nan", "inf", "nulls"):
        others = [f"{other} <= 1" for other in ("nan", "inf", "nulls") if other != kind]
        outcome = no_kernels.run(*check, *expecting(*others))
        assert outcome.code == 1 and f"add --expect '{kind} <= 1'" in outcome.err
    assert no_kernels.run(*check, *expecting("nan + inf + nulls == 3")).code == 0


def test_counts_need_no_acceptance(no_kernels):
    assert no_kernels.run("stats", f32(1, np.nan, np.inf), *expecting("count == 3 and zeros == 0")).code == 0
    assert no_kernels.run("stats", f32(1, np.inf), "--where", "isfinite(x)", *expecting("max < 2")).code == 0


@pytest.mark.parametrize("text", ["max < inf", "inf > abs(min)", "0 < p50 < inf", "nan == 0 and mean != inf"])
def test_a_figure_is_not_compared_with_the_count_of_infinities(no_kernels, text):
    assert_fails(no_kernels.run("stats", f32(-1), "--percentiles", 50, *expecting(text)), 2, "'inf == 0'")


def test_a_null_may_be_a_nan_of_pandas(both):
    table(v=[1.0, None], n=[1, None], t=pa.array([0, None], pa.timestamp("s")))
    for command, field in (("stats", "v"), ("stats", "t"), ("histogram", "v")):
        outcome = both.run(command, "t.parquet", "--field", field, *expecting("nan == 0"))
        assert outcome.code == 1 and "1 null was left out of nan" in outcome.err
    assert both.run("stats", "t.parquet", "--field", "n", *expecting("nan == 0")).code == 0
    assert both.run("stats", "t.parquet", *expecting("nan == 0")).code == 1
    assert both.run("stats", "t.parquet", *expecting("nan == 0", "nulls < 2")).code == 0


@pytest.mark.parametrize(
    ("test", "code"),
    [("isnan(a)", 1), ("not isfinite(a)", 1), ("a > 5 or b > 5", 1), ("a > 5", 0), ("a > 5 or a < 0", 0)],
)
def test_a_null_hides_no_row_from_a_test_that_would_find_it(no_kernels, test, code):
    table(a=[1.0, None], b=[1, 9])
    for command in (["mask"], ["compact", "--indices"]):
        assert no_kernels.run(*command, "t.parquet", "--where", test, *expecting("selected == 0")).code == code


def test_other_ways_to_count_nan_mind_nulls_too(no_kernels):
    table(v=[1.0, None])
    assert no_kernels.run("stats", "t.parquet", "--where", "isnan(v)", *expecting("count == 0")).code == 1
    assert no_kernels.run("reduce", "t.parquet", "--map", "isnan(v)", *expecting("value == 0")).code == 1
    assert no_kernels.run("stats", "t.parquet", "--where", "not isnan(v)", *expecting("count == 1")).code == 0


def test_a_null_hides_no_gap_in_another_column(no_kernels):
    sides = table("a", v=[1, 2], n=[1, None]), table("b", v=[1, 900], n=[1, None])
    assert no_kernels.run("compare", *sides, "--atol", "inf", *expecting("max_abs < 1")).code == 1
    assert no_kernels.run("compare", *sides, "--atol", "inf", *expecting("max_abs < 1", "nulls <= 1")).code == 1


def test_no_bytes_are_no_pass(no_kernels):
    Path("empty.kv").touch()
    raw = "stats", "empty.kv", "--layout", "f32"
    assert_fails(no_kernels.run(*raw, *expecting("nan == 0")), 2, "no bytes")
    assert_fails(no_kernels.run("argmin", "empty.kv", "--verify"), 2, "no bytes")
    assert_fails(no_kernels.run("compare", "empty.kv", "empty.kv"), 2, "no bytes")
    assert_fails(
        no_kernels.installed("stats", "-", "--layout", "f32", *expecting("nan == 0"), input=b""), 2, "no bytes"
    )
    assert [no_kernels.run(*raw, *expecting(text)).code for text in ("count >= 0", "count > 0")] == [0, 1]
    assert no_kernels.run(*raw).code == no_kernels.run("stats", f32(), *expecting("nan == 0")).code == 0


@pytest.mark.parametrize(
    ("command", "option", "values"),
    [
        ("scan", "--axis", (0, 1)),
        ("sort", "--axis", (0, 1)),
        ("take", "--axis", (0, 1)),
        ("compact", "--axis", (0, 1)),
        ("reduce", "--op", ("min", "max")),
        ("cat", "--rows", ("0:1", "1:2")),
        ("cat", "--count", (1, 2)),
        ("cat", "--layout", ("f32", "u32")),
        ("compare", "--rtol", (0, 1)),
        ("compare", "--atol", (0, 1)),
    ],
)
def test_a_second_value_is_refused(no_kernels, command, option, values):
    np.save("a.npy", np.ones((2, 2), "i4"))
    np.save("keep.npy", [1, 0])
    needed = {"take": ["--at", "a.npy"], "compact": ["--mask", "keep.npy"], "compare": ["a.npy"], "cat": []}
    words = command, "a.npy", *needed.get(command, ()), *(["--offset", 0] if option == "--layout" else [])
    assert_fails(no_kernels.run(*words, option, values[0], option, values[1]), 2, f"{option} takes one value")
    assert no_kernels.run(*words, option, values[0], option, values[0]).code == 0


def test_a_field_that_the_map_never_reads_is_refused(both):
    points = records(x=f32(1, 2), y=f32(10, 20))
    assert_fails(both.run("stats", points, "--field", "y", "--map", "abs(x)"), 2, "never reads --field y")
    assert_fails(both.run("compare", points, points, "--field", "y", "--map", "x"), 2, "never reads --field y")
    assert both.result("stats", points, "--field", "y", "--map", "abs(y)")["max"] == 20


@pytest.mark.parametrize(("dtype", "low"), [("i8", 2**60 + 1), ("i8", -(2**63)), ("u8", 2**64 - 3)])
def test_a_percentile_on_an_item_is_that_item(both, dtype, low):
    items, bounds = np.array([low + 2, low], dtype), expecting("min <= p0 and p100 <= max")
    found = both.result("stats", items, "--percentiles", "0,10,50,100", *bounds)
    assert [found[name] for name in ("p0", "p10", "p50", "p100")] == [low, low, low + 1, low + 2]


def test_ok_is_each_results_own_verdict(both):
    np.savez("a.npz", good=f32(1), bad=f32(np.nan))
    np.savez("b.npz", good=f32(1), bad=f32(2), further=f32(3))

    def verdicts(*words):
        return [result["ok"] for result in both.run(*words, "--format", "json").results]

    assert verdicts("stats", "a.npz") == [None, None]
    assert verdicts("stats", "a.npz", *expecting("nan == 0")) == [True, False]
    assert verdicts("argmin", "a.npz", "--verify") == [True, True]
    assert verdicts("compare", "a.npz", "b.npz") == [True, False, False]
    report = rows(both.run("compare", "a.npz", "b.npz", "--format", "csv").out)
    assert [list(row.items())[-1] for row in report] == [("ok", "true"), ("ok", "false"), ("ok", "false")]


def test_ok_is_false_where_the_check_is_incomplete_and_null_without_one(gpucli):
    with open("twice.npy", "wb") as file:
        np.save(file, f32(1))
        np.save(file, f32(np.nan))
    outcome = gpucli.run("stats", "twice.npy", *expecting("nan == 0"), "--format", "json")
    assert (outcome.code, outcome.results[0]["ok"]) == (2, False)
    for words in (["info", "twice.npy"], ["generate", "zeros", "--shape", 1, "-o", "z.npy"], ["devices"]):
        assert json.loads(gpucli.run(*words, "--format", "json").out.splitlines()[0])["ok"] is None
