"""stats: percentiles, zeros, a record for each line, and a result for each field."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SIZES,
    TYPES,
    assert_fails,
    assert_percentiles,
    assert_summaries,
    f32,
    npy_bytes,
    random_array,
    records,
    rows,
    safetensors_bytes,
)

PERCENTILES = (0, 1, 50, 99.9, 100)
OPTIONS = "--percentiles", "0,1,50,99.9,100"
NAMES = "p0", "p1", "p50", "p99_9", "p100"


def assert_right(result, values):
    finite = values[np.isfinite(values)]
    assert result["zeros"] == (values == 0).sum()
    if len(finite):
        assert_percentiles([result[name] for name in NAMES], finite, PERCENTILES)
    else:
        assert [result[name] for name in NAMES] == [None] * len(NAMES)


def lines_of(values, axis):
    moved = np.moveaxis(values, axis, -1)
    return moved.reshape(int(np.prod(moved.shape[:-1])), moved.shape[-1])


@pytest.mark.tiny_on_opengl
def test_small_inputs(every_path):
    result = every_path.result("stats", np.array([1, 2, 3, 10], "i4"), "--percentiles", "50,90")
    assert (result["p50"], result["p90"], result["zeros"]) == (2.5, 7.9, 0)
    result = every_path.result("stats", f32(-np.inf, -0.0, 0, np.nan, 3e38, -3e38), "--percentiles", "50")
    assert (result["p50"], result["zeros"]) == (0, 2)


@pytest.mark.subgroups
def test_sizes(every_path):
    for size in SIZES[::3]:
        values = random_array("f4", size)
        assert_right(every_path.result("stats", values, *OPTIONS), values)


@pytest.mark.parametrize("dtype", TYPES)
def test_types(gpucli, no_kernels, dtype):
    values = random_array(dtype, 5000)
    for path in (gpucli, no_kernels):
        assert_right(path.result("stats", values, *OPTIONS, "--chunk-size", "4KiB"), values)


@given(st.lists(st.floats(width=32), min_size=1, max_size=12), st.integers(1, 5000))
def test_any_floats_with_many_ties(tiny_path, pool, size):
    values = np.random.default_rng(size).choice(f32(*pool), size)
    assert_right(tiny_path.result("stats", values, *OPTIONS), values)


@pytest.mark.subgroups
def test_where_and_map(tiny_path):
    values = random_array("i2", 3000)
    result = tiny_path.result("stats", values, *OPTIONS, "--where", "x > 5", "--map", "x % 100")
    assert_right(result, values[values > 5] % 100)


def test_each_tensor_of_a_checkpoint(gpucli):
    tensors = {f"t{size}": random_array("f4", size, size) for size in (0, 1, 7, 1000, 1001, 70_000)}
    tensors["nothing_finite"], tensors["constant"] = f32(np.nan, np.inf), f32(2, 2, 2)
    Path("m.safetensors").write_bytes(safetensors_bytes(**{name: ("F32", each) for name, each in tensors.items()}))
    results = gpucli.run("stats", "m.safetensors", *OPTIONS, "--format", "json").results
    assert [result["array"] for result in results] == list(tensors)
    for result in results:
        assert_right(result, tensors[result["array"]])


@pytest.mark.parametrize(("memory", "uploads"), [("64MiB", 1), ("1MiB", 4)])
def test_an_input_that_fits_is_uploaded_once(gpucli, memory, uploads):
    values = random_array("f4", 500_000)
    result = gpucli.result("stats", values, *OPTIONS, "--gpu-memory", memory, "--chunk-size", "256KiB", "--timings")
    assert_right(result, values)
    assert sum(row["bytes"] for row in result["passes"] if row["pass"] == "upload") == uploads * values.nbytes


def test_more_ranks_than_gpu_memory_can_count_at_once(gpucli):
    values, wanted = random_array("f4", 20_000, special=False), range(101)
    result = gpucli.result("stats", values, "--percentiles", ",".join(map(str, wanted)), "--gpu-memory", "1MiB")
    assert_percentiles([result[f"p{each}"] for each in wanted], values, wanted)


def test_a_pipe(no_kernels):
    values = random_array("f4", 3000)
    (result,) = no_kernels.installed("stats", "-", *OPTIONS, "--format", "json", input=npy_bytes(values)).results
    assert_right(result, values)


def test_checks_and_csv_know_the_new_fields(no_kernels):
    values = np.arange(101)
    assert no_kernels.run("stats", values, *OPTIONS, "--expect", "p50 == 50 and zeros == 1").code == 0
    assert no_kernels.run("stats", values, *OPTIONS, "--expect", "p99_9 < 99").code == 1
    assert_fails(no_kernels.run("stats", values, "--expect", "p50 == 50"), 2, "p50")
    (row,) = rows(no_kernels.run("stats", values, "--percentiles", "050.0,.5", "--format", "csv").out)
    assert list(row.items())[-5:-1] == [("zeros", "1"), ("p50", "50.0"), ("p0_5", "0.5"), ("nulls", "")]


@pytest.mark.parametrize("text", ["101", "-1", "median", "", "50,", "1e1", "0.00000001", "nan"])
def test_bad_percentiles(no_kernels, text):
    assert_fails(no_kernels.run("stats", f32(1), "--percentiles", text), 2, "--percentiles", "0 to 100")


@pytest.mark.parametrize("percentiles", [(), PERCENTILES])
@pytest.mark.matrix
def test_lines(tiny_path, percentiles):
    shapes = [(50, 7), (3, 33, 5), (2, 3000), (1500, 3), (4, 0), (5,)]
    for shape, axis in [(each, number) for each in shapes for number in range(len(each))]:
        values = random_array("f4", shape)
        if len(lines := lines_of(values, axis)) > 1000 and percentiles:
            continue
        found = tiny_path.array("stats", values, "--axis", axis, *(OPTIONS if percentiles else ()))
        assert found.shape == shape[:axis] + shape[axis + 1 :]
        assert_summaries(found.reshape(-1), lines, percentiles)


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f8"])
def test_lines_of_other_types(gpucli, no_kernels, dtype):
    values = random_array(dtype, (20, 300))
    for path in (gpucli, no_kernels):
        assert_summaries(path.array("stats", values, "--axis", -1, *OPTIONS), values, PERCENTILES)


def test_a_result_for_each_field(gpucli):
    table = records(id=np.arange(4), name=np.array(list("abcd")), score=f32(1, np.nan, 0, 2))
    outcome = gpucli.run("stats", table, "--percentiles", 50, "--format", "json")
    assert (outcome.code, len(outcome.err.splitlines())) == (0, 1) and "name" in outcome.err
    found = [(each["field"], each["nan"], each["max"], each["p50"]) for each in outcome.results]
    assert found == [("id", 0, 3, 1.5), ("score", 1, 2, 1)]
    checked = gpucli.run("stats", table, "--expect", "nan == 0", "--quiet")
    assert checked.code == 1 and "field score" in checked.err and "field id" not in checked.err
    assert gpucli.result("stats", table, "--field", "score")["field"] == "score"
    assert gpucli.result("stats", table["score"])["field"] is None


@pytest.mark.parametrize("dtypes", [["f4"] * 9, ["u1", "f8", "i2", ">i4"] * 3])
def test_each_field_of_wide_records(gpucli, dtypes):
    columns = {f"c{at}": random_array(dtype, 100, at, special=False) for at, dtype in enumerate(dtypes)}
    results = gpucli.run("stats", records(**columns), "--format", "json").results
    for result, (name, column) in zip(results, columns.items(), strict=True):
        assert (result["field"], column.dtype.type(result["max"])) == (name, column.max())


@pytest.mark.parametrize("form", ["csv", "json"])
def test_each_field_has_its_own_baseline(gpucli, form):
    profile = "profile", "stats", records(a=f32(1, 2), b=f32(3, 4)), "--repeat", 1, "--warmup", 0
    Path("old").write_text((saved := gpucli.run(*profile, "--format", form)).out)
    old = rows(saved.out) if form == "csv" else [row for result in saved.results for row in result["passes"]]
    judged = rows(gpucli.run(*profile, "--baseline", "old", "--tolerance", 1e9, "--format", "csv").out)
    expected = {row["field"]: int(row["median_ns"]) for row in old if row["pass"] == "dispatch"}
    assert {row["field"]: int(row["baseline_ns"]) for row in judged if row["pass"] == "dispatch"} == expected
    assert list(expected) == ["a", "b"]


def test_a_check_does_not_pass_over_a_field_that_it_cannot_read(no_kernels):
    table = records(id=np.arange(2), wave=np.array([1j, np.nan]))
    outcome = no_kernels.run("stats", table, "--expect", "nan == 0")
    assert outcome.code == 2 and "wave" in outcome.err and "--field" in outcome.err


def test_each_field_by_a_key(no_kernels):
    table = records(k=np.array([1, 0, 1]), a=f32(1, 2, 3), b=np.array([4, 5, 8]))
    assert no_kernels.run("stats", table, "--by", "k", "-o", "out.npz").code == 0
    with np.load("out.npz") as written:
        assert {name: written[name]["mean"].tolist() for name in written} == {"input3.a": [2, 2], "input3.b": [5, 6]}
    assert_fails(no_kernels.run("stats", table, "--by", "k", "-o", "out.npy"), 2, "--field")
    assert not Path("out.npy").exists()
