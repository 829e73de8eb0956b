import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import COMPARISONS
from support import SIZES, TYPES, assert_fails, assert_same, random_array, records


@pytest.mark.subgroups
@pytest.mark.few_lanes
def test_sizes(every_path):
    for size in SIZES:
        data = random_array("u4", size, size)
        mask, where = data < 2**31, ["--where", "x < 0x80000000"]
        assert_same(every_path.array("mask", data, *where), mask)
        assert (every_path.last["selected"], every_path.last["count"]) == (mask.sum(), size)
        assert_same(every_path.array("mask", data, *where, "--as", "u32"), mask.astype("u4"))
        assert_same(every_path.array("mask", data, *where, "--as", "bits"), np.packbits(mask, bitorder="little"))
        assert_same(every_path.array("compact", data, *where), data[mask])
        assert (every_path.last["selected"], every_path.last["count"]) == (mask.sum(), size)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.matrix
def test_types(tiny_path, dtype):
    data = random_array(dtype, (61, 83))
    mask = ((data > -50) & (data <= 100) & (data != 0)) | np.isnan(data) | np.isinf(data)
    assert_same(tiny_path.array("compact", data, "--where", "-50 < x <= 100 and x != 0 or not isfinite(x)"), data[mask])


@pytest.mark.parametrize("dtype", ["i1", "u8", "i8"])
@given(
    symbol=st.sampled_from(list(COMPARISONS)),
    literal=st.sampled_from(
        ["0", "-0.5", "1.0", "127", "-128.5", "1e30", "-1e999", "9007199254740993.0", "18446744073709551615"]
    ),
)
def test_integers_compare_exactly(tiny_path, dtype, symbol, literal):
    info = np.iinfo(dtype)
    values = [
        v for v in (info.min, -1, 0, 1, 127, 2**53, 2**53 + 1, info.max - 1, info.max) if info.min <= v <= info.max
    ]
    expected = [COMPARISONS[symbol](value, Fraction(literal)) for value in values]
    assert tiny_path.array("mask", np.array(values, dtype), "--where", f"x {symbol} {literal}").tolist() == expected


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@given(
    symbol=st.sampled_from(list(COMPARISONS)),
    literal=st.sampled_from(["0", "-0.0", "0.1", "1e-45", "1e39", "inf", "-inf"]),
)
def test_float_literals_are_rounded_first(tiny_path, dtype, symbol, literal):
    data = np.array([np.nan, -np.inf, -1e-45, -0.0, 0.0, 1e-45, 0.1, 0.2, np.inf], dtype)
    with np.errstate(over="ignore"):
        expected = COMPARISONS[symbol](data.dtype.type(float(literal)), data)
    assert_same(tiny_path.array("mask", data, "--where", f"{literal} {symbol} x"), expected)


def test_fields_compare_exactly_with_each_other(tiny_path):
    integers, floats = (
        [-(2**63), -3, 0, 2**53, 2**53 + 1, 2**63 - 1],
        [math.nan, -math.inf, -3, -2.5, -0.0, 1e-45, 2**53, 2**63],
    )
    data = np.array([(a, b) for a in integers for b in floats], [("a", "i8"), ("b", ">f4")])
    for symbol in ("<", ">=", "!="):
        expected = [COMPARISONS[symbol](a, b) for a, b in data.tolist()]
        assert tiny_path.array("mask", data, "--where", f"a {symbol} b").tolist() == expected


def test_the_longest_expression(gpucli):
    data, where = np.arange(900, dtype="u2"), " or ".join(f"x=={value}" for value in range(0, 820, 2))
    assert_same(gpucli.array("mask", data, "--where", where), (data % 2 == 0) & (data < 820))


def test_mask_keeps_the_shape_unless_counted(tiny_path):
    data = np.asfortranarray(random_array("i2", (37, 301)))
    assert_same(tiny_path.array("mask", data, "--where", "x > 0"), np.ascontiguousarray(data > 0))
    assert_same(tiny_path.array("mask", data, "--where", "x > 0", "--count", 400), data.ravel()[:400] > 0)
    shown = tiny_path.run("mask", data, "--where", "x > 0", "--as", "u32").out
    flags = (data > 0).astype(int).ravel().tolist()
    assert f"{str(flags[:4])[:-1]}, ..., {str(flags[-4:])[1:]}" in shown and str(sum(flags)) in shown


@pytest.mark.parametrize("form", ["bool", "u32", "bits"])
def test_compact_by_another_files_mask(tiny_path, form):
    times, clusters = random_array("u4", 7001), random_array("i2", 7001, seed=1)
    for name in ("keep.npy", "keep.raw"):
        tiny_path.result("mask", times, "--where", "x > 3e9", "--as", form, "-o", name)
        assert_same(tiny_path.array("compact", clusters, "--mask", name), clusters[times > 3e9])
    assert_same(
        tiny_path.array("compact", clusters, "--mask", name, "--count", 999, "--indices"),
        np.flatnonzero(times[:999] > 3e9),
    )


def test_compact_records(tiny_path):
    data = records(id=random_array(">u2", 3000), tag=np.arange(3000).astype("S5"), x=random_array("f8", 3000))
    assert_same(tiny_path.array("compact", data, "--where", "x > 0"), data[data["x"] > 0])
    assert_same(tiny_path.array("compact", data, "--where", "x > 0", "--field", "id"), data["id"][data["x"] > 0])


def test_refusals(gpucli):
    data = np.arange(100)
    assert_fails(gpucli.run("compact", data, "--mask", np.ones(99, bool)), 2, "99", "100")
    assert_fails(gpucli.run("compact", data, "--mask", np.ones(100)), 2, "f64")
    assert_fails(gpucli.run("compact", data, "--mask", "missing.npy"), 2, "missing.npy")
    assert_fails(gpucli.run("compact", data), 2, "--where", "--mask")
    assert_fails(gpucli.run("mask", data), 2, "--where")
    for where, cause in [
        ("y > 0", "'y'"),
        ("x = 1", "=="),
        ("x @ 1 > 0", "x @ 1"),
        ("x == nan", "isnan"),
        ("open('f')", "not allowed"),
    ]:
        assert_fails(gpucli.run("mask", data, "--where", where), 2, cause)
