import statistics
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SIZES, TYPES, assert_fails, assert_same, random_array


def check_stats(gpucli, data):
    result = gpucli.result("stats", data)
    finite = data[np.isfinite(data)]
    assert (result["count"], result["nan"], result["inf"]) == (data.size, np.isnan(data).sum(), np.isinf(data).sum())
    assert (data.dtype.type(result["min"]), data.dtype.type(result["max"])) == (finite.min(), finite.max())
    exact = [Fraction(value) for value in finite.tolist()]
    assert abs(Fraction(result["mean"]) - statistics.mean(exact)) <= statistics.mean(map(abs, exact)) / 10**5
    assert result["std"] == pytest.approx(statistics.pstdev(exact), rel=1e-5, abs=0)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.matrix
def test_stats_types(tiny_path, dtype):
    data = random_array(dtype, 3001)
    if dtype == ">f8" and not tiny_path.has_f64:
        assert_fails(tiny_path.run("stats", data), 3, "shader-f64")
    else:
        check_stats(tiny_path, data)


def test_stats_when_the_mean_dwarfs_the_spread(every_path):
    noise = np.random.default_rng(0).integers(0, 3, 9001)
    outlier = np.append(-1e6, 1e6 + noise / 8)
    for data in (2**62 + noise, (1e8 + 8 * noise).astype("f4"), outlier.astype("f4"), np.full(99, 0.1, "f4")):
        check_stats(every_path, data)
    for scale in (1e38, 1e-30, 1e-45):
        check_stats(every_path, (noise * scale).astype("f4"))


def test_stats_of_nothing_finite(tiny_path):
    result = tiny_path.result("stats", np.array([np.nan, np.inf, 5], "f4"), "--where", "x != 5")
    assert [result[name] for name in ("count", "nan", "inf", "min", "max", "mean", "std")] == [2, 1, 1] + [None] * 4


def check_histogram(gpucli, data, bins, ends=None, *options):
    finite = data[np.isfinite(data)].astype("u1" if data.dtype == bool else data.dtype.newbyteorder("="))
    counts, edges = np.histogram(finite, bins, ends)
    assert_same(
        gpucli.array("histogram", data, "--bins", bins, *(["--range", *ends] if ends else []), *options), counts
    )
    assert gpucli.last["counts"] == counts.tolist()
    assert_same(np.array(gpucli.last["edges"], edges.dtype), edges)
    assert (gpucli.last["nan"], gpucli.last["outside"]) == (
        np.isnan(data).sum(),
        (~np.isnan(data)).sum() - counts.sum(),
    )


@pytest.mark.subgroups
def test_histogram_sizes(every_path):
    for size in SIZES:
        check_histogram(every_path, random_array("u4", size, size), 256)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.matrix
def test_histogram_types(tiny_path, dtype):
    check_histogram(tiny_path, random_array(dtype, 3001, special="f" not in dtype), 7)
    check_histogram(tiny_path, random_array(dtype, 3001), 10, (-100.5, 120.0))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@given(bins=st.sampled_from([1, 3, 100, 509, 3000]), low=st.floats(-1000, 1000), width=st.floats(5, 1e6))
def test_items_on_and_beside_edges(gpucli, dtype, bins, low, width):
    edges = np.histogram_bin_edges(np.zeros(0, dtype), bins, (low, low + width))
    data = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)]).astype(dtype)
    check_histogram(gpucli, data, bins, (low, low + width))


@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.subgroups
def test_large_integers_fall_where_numpy_rounds_them(tiny_path, dtype):
    data = 2**62 + np.arange(40_960, step=16, dtype=dtype)
    check_histogram(tiny_path, data, 4, (float(2**62 + 4096), float(2**62 + 20480)))


@pytest.mark.parametrize(
    ("dtype", "bins", "ends"),
    [("f2", 4, None), ("f2", 5000, (-1.0, 1.0)), ("f2", 7, (-1e6, 1e6)), ("f4", 99, (1e8, 1e8 + 64))],
)
def test_edges_that_the_type_cannot_hold_are_made_in_f64(tiny_path, dtype, bins, ends):
    every_f16 = np.arange(2**16, dtype="u2").view("f2")
    data = every_f16[np.isfinite(every_f16)] if dtype == "f2" else (1e8 + 8 * np.arange(-3, 12)).astype("f4")
    result = tiny_path.result("histogram", data, "--bins", bins, *(["--range", *ends] if ends else []))
    counts, edges = np.histogram(data.astype("f8"), bins, ends)
    assert (result["counts"], result["edges"]) == (counts.tolist(), edges.tolist())


def test_many_bins_in_little_memory(gpucli):
    check_histogram(gpucli, random_array("u4", 50_000), 200_000, None, "--gpu-memory", "1MiB")


def test_the_most_bins(gpucli):
    data = random_array("u4", 50_000)
    np.save("data.npy", data)
    assert gpucli.run("histogram", "data.npy", "--bins", 2**24, "-o", "out.npy").code == 0
    assert_same(np.load("out.npy"), np.histogram(data, 2**24)[0])


@pytest.mark.subgroups
def test_clamp_and_where(tiny_path):
    data = np.array([-np.inf, -5, 0, 1, 2, 7, 8, np.inf, np.nan], "f4")
    result = tiny_path.result("histogram", data, "--bins", 2, "--range", 0, 2, "--clamp", "--where", "x != 8")
    assert [result[name] for name in ("counts", "outside", "nan", "count")] == [[2, 3], 2, 1, 8]
    check_histogram(tiny_path, np.full(9000, 3, "f4"), 10)


def test_histogram_refusals(gpucli):
    data = np.ones(3, "f4")
    assert_fails(gpucli.run("histogram", data, "--bins", 2**24 + 1), 2, "--bins")
    assert_fails(gpucli.run("histogram", data, "--range", 2, 1), 2, "--range")
    assert_fails(gpucli.run("histogram", data, "--range", 1e16, 1e16 + 8, "--bins", 99), 2, "fewer --bins")
    assert_fails(gpucli.run("histogram", data * 1e30), 2, "give a wider --range")
    assert_fails(gpucli.run("histogram", np.array([-1e308, 1e308])), 2, "narrower --range")


@pytest.mark.parametrize("option", ["--map", "--where"])
def test_a_histogram_of_bytes_loses_no_item_to_an_expression_with_loops(gpucli, option):
    """Each power is a loop, and lavapipe silently ends a thread's loops after 65,535 turns in all."""
    data, exponents = random_array("u1", 70_000), range(9993, 10_000)
    text = f"u8({' + '.join(f'x ** {exponent}' for exponent in exponents)})"
    mapped = np.array([sum(pow(byte, exponent, 256) for exponent in exponents) % 256 for byte in range(256)])[data]
    words, counted = (text, mapped) if option == "--map" else (f"{text} > 0", data[mapped > 0])
    result = gpucli.result("histogram", data, option, words, "--bins", 4, "--range", 0, 256)
    assert result["counts"] == np.histogram(counted, 4, (0, 256))[0].tolist()
