import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SIZES,
    TYPES,
    assert_accurate,
    assert_fails,
    assert_rounded,
    assert_same,
    fault,
    random_array,
    records,
    true_products,
)

from gpucli.runtime import devices

UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
INTEGERS = [dtype for dtype in TYPES if "f" not in dtype]


@pytest.mark.subgroups
@pytest.mark.few_lanes
def test_sizes(every_path):
    for size in SIZES:
        data = random_array("u4", size, size)
        assert_same(every_path.array("scan", data, "--dtype", "u32"), data.cumsum(dtype="u4"))
        offsets = every_path.array("scan", data, "--exclusive", "--append-total")
        assert_same(offsets, np.append(np.uint64(0), data.cumsum()))
        assert every_path.last["total"] == every_path.result("reduce", data)["value"] == data.sum()


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("sum", dtype) for dtype in INTEGERS[:-1]]
    + [(op, dtype) for op in list(UFUNCS)[1:] for dtype in ("i1", "i8")]
    + [("and", "?"), ("max", "?"), ("min", "u4")],
)
@pytest.mark.matrix
def test_integer_operators(tiny_path, op, dtype):
    data = random_array(dtype, 3001, special=False)
    if op == "prod":
        data |= 1
    elif op in ("and", "or") and dtype != "?":
        data = np.where(np.arange(3001) % 700 == 699, data, -1 if op == "and" else 0).astype(dtype)
    expected = UFUNCS[op].accumulate(data)
    assert_same(tiny_path.array("scan", data, "--op", op), expected)
    assert tiny_path.last["total"] == tiny_path.result("reduce", data, "--op", op)["value"] == expected[-1]


@pytest.mark.parametrize(("op", "dtype"), [("min", "f2"), ("max", "f4"), ("min", ">f8")])
@pytest.mark.matrix
def test_float_extremes_carry_nan_forward(tiny_path, op, dtype):
    data = random_array(dtype, 3001, special=False)
    data[2500] = np.nan
    scanned = tiny_path.array("scan", data, "--op", op)
    np.testing.assert_array_equal(scanned, UFUNCS[op].accumulate(data), strict=True)
    assert tiny_path.result("reduce", data, "--op", op)["value"] == "nan"
    assert data.dtype.type(tiny_path.result("reduce", data, "--op", op, "--skip-nan")["value"]) == getattr(
        np, f"nan{op}"
    )(data)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.matrix
def test_float_sums_are_accurate_and_repeat(every_path, dtype):
    if dtype == "f8" and not every_path.has_f64:
        assert_fails(every_path.run("scan", np.ones(3)), 3, "shader-f64")
        return
    info = np.finfo(dtype)
    large_then_small = np.append(1, np.full(40_000, 0.49 * np.finfo("f8" if dtype == "f8" else "f4").eps))
    denormals = np.arange(3000) * np.longdouble(info.smallest_subnormal)
    for values in (random_array(dtype, 40_001, special=False), np.full(40_000, 0.1), large_then_small, denormals):
        data = values.astype(dtype)
        scanned = every_path.array("scan", data)
        assert scanned.dtype == np.promote_types(dtype, "f4")
        assert_accurate(scanned, data)
        assert_accurate(scanned.dtype.type(every_path.result("reduce", data)["value"]), data, fold=np.sum)
        assert_same(every_path.array("scan", data), scanned)


def test_infinities_carry_forward(tiny_path):
    data = np.ones(6000, "f4")
    data[[1000, 5000]] = np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(tiny_path.array("scan", data), data.cumsum())


@pytest.mark.parametrize("dtype", ["f4", ">f8"])
@pytest.mark.matrix
def test_float_products_come_back_from_overflow_and_underflow(every_path, dtype):
    if dtype == ">f8" and not every_path.has_f64:
        assert_fails(every_path.run("scan", np.ones(3), "--op", "prod"), 3, "shader-f64")
        return
    result, generator = np.dtype(dtype[-2:]), np.random.default_rng(0)
    for size in (1, 171, 3001):
        large = (generator.uniform(1, 2, size) * 2.0 ** generator.integers(0, 120, size)).astype(result)
        data = np.concatenate([large, -1 / large, -1 / large, large]).astype(dtype)
        expected = true_products(data, result)
        assert_rounded(every_path.array("scan", data, "--op", "prod"), expected)
        for total in (every_path.last["total"], every_path.result("reduce", data, "--op", "prod")["value"]):
            assert_rounded(result.type(total), expected[-1])


def test_float_products_are_nan_only_for_a_reason(tiny_path):
    inf, nan = np.inf, np.nan
    for items, expected in [
        ([3, -0.5, 1e-45, 2.0**120, 0, inf], [3, -1.5, -3e-45, -1.5 * 2.0**-29, -0.0, nan]),
        ([1e-30, 1e-30, -inf, 1e-45, nan, 1], [1e-30, 0, -inf, -inf, nan, nan]),
        ([3e38, 3e38, -0.0, 3e38], [3e38, inf, -0.0, -0.0]),
    ]:
        # Ones between the items put each in a chunk of its own.
        data = np.ones((len(items), 2600), "f4")
        data[:, 0] = items
        assert_same(tiny_path.array("scan", data, "--op", "prod")[2599::2600].copy(), np.array(expected, "f4"))


def test_float_products_with_every_option(tiny_path):
    data = (2.0 ** np.random.default_rng(0).uniform(-15, 15, (1500, 3))).astype("f2")
    expected = np.stack([true_products(np.append(-3, column), "f4") for column in data.T], axis=1)
    prod = tiny_path.with_options("--op", "prod", "--initial", -3)
    assert_rounded(prod.array("scan", data, "--axis", 0, "--exclusive", "--append-total"), expected)
    assert_rounded(prod.array("reduce", data, "--axis", 0), expected[-1])
    integers = np.arange(-40, 40, dtype="i8")
    kept = np.append(-3, integers[integers != 0])
    assert_rounded(prod.array("scan", integers, "--dtype", "f32", "--where", "x != 0"), true_products(kept, "f4")[1:])


def test_a_products_exponent_may_pass_32_bits(gpucli):
    data = np.repeat([2.0**1000, 2.0**-1000, 3], [2_200_000, 2_200_000, 1])
    assert gpucli.result("reduce", data, "--op", "prod", "--chunk-size", "64MiB")["value"] == 3


def test_sums_keep_negative_zeros_as_numpy_does(every_path):
    data = np.append(np.full(20_000, -0.0), [0.0, -0.0, 2]).astype("f4")
    assert_same(every_path.array("scan", data), data.cumsum())
    assert_same(every_path.array("scan", data.reshape(83, -1), "--axis", 1), data.reshape(83, -1).cumsum(1))
    beside_denormals = np.append(np.full(2998, -0.0), [-1e-45, 1e-45]).astype("f4")
    assert_same(every_path.array("scan", beside_denormals), beside_denormals.cumsum())
    for words in (["reduce", data[:9]], ["reduce", data[:0]]):
        assert str(every_path.result(*words)["value"]) == "0.0"
    assert str(every_path.result("scan", data[:0])["total"]) == "0.0"


@pytest.mark.parametrize(("dtype", "name", "result"), [("i2", "u8", "u1"), ("i1", "u32", "u4"), ("i8", "f32", "f4")])
def test_dtype(tiny_path, dtype, name, result):
    data = np.random.default_rng(0).integers(-100, 100, 3000).astype(dtype)
    assert_same(tiny_path.array("scan", data, "--dtype", name), data.cumsum(dtype=result))


@given(size=st.integers(0, 9000), threshold=st.integers(-130, 130), initial=st.integers(-9, 9))
@pytest.mark.subgroups
def test_where_field_and_initial(every_path, size, threshold, initial):
    data = records(gate=random_array("i1", size, size), amount=random_array(">i4", size))
    kept = data["amount"][data["gate"].astype(int) > threshold]
    options = ["--field", "amount", "--where", f"gate > {threshold}", "--initial", initial]
    assert_same(every_path.array("scan", data, *options), initial + kept.cumsum())
    for result, name in ((every_path.last, "total"), (every_path.result("reduce", data, *options), "value")):
        assert (result[name], result["count"]) == (initial + kept.sum(), len(kept))


@pytest.mark.parametrize("shape", [(3, 3001), (3001, 3), (70, 64), (7, 33, 19), (2, 0), (0, 2)])
def test_axes(every_path, shape):
    data, floats = random_array("i2", shape), random_array("f4", shape, special=False)
    for axis in range(len(shape)):
        assert_same(every_path.array("scan", data, "--axis", axis), data.cumsum(axis))
        assert_same(every_path.array("reduce", data, "--axis", axis, "--initial", -5), data.sum(axis, initial=-5))
        padding = [(int(each == axis), 0) for each in range(len(shape))]
        offsets = every_path.array("scan", data, "--axis", axis, "--exclusive", "--append-total")
        assert_same(offsets, np.pad(data.cumsum(axis), padding))
        assert_accurate(every_path.array("scan", np.asfortranarray(floats), "--axis", axis), floats, axis)


def test_skip_nan_along_an_axis(tiny_path):
    data = np.array([[np.nan, np.nan], [np.nan, 4], [1, 2]], "f4")
    np.testing.assert_array_equal(
        tiny_path.array("reduce", data, "--axis", 1, "--skip-nan", "--op", "min"), [np.nan, 4, 1]
    )
    assert tiny_path.array("reduce", data, "--axis", 1, "--skip-nan").tolist() == [0, 4, 3]


def test_empty(tiny_path):
    empty = np.zeros(0, "i4")
    values = {op: tiny_path.result("reduce", empty, "--op", op)["value"] for op in UFUNCS}
    assert values == {"sum": 0, "prod": 1, "min": None, "max": None, "and": -1, "or": 0, "xor": 0}
    assert tiny_path.result("reduce", empty, "--op", "min", "--initial", 7)["value"] == 7
    assert tiny_path.array("scan", np.array([2], "f4"), "--op", "min", "--exclusive").tolist() == [math.inf]


@pytest.mark.subgroups
@pytest.mark.few_lanes
def test_look_back_falls_back_when_tiles_never_answer(gpucli, monkeypatch):
    tune = devices.tune
    monkeypatch.setattr(devices, "tune", lambda *given: tune(*given)._replace(spins=0))
    data = random_array("u4", 30_001)
    assert_same(gpucli.array("scan", data), data.cumsum())
    assert_same(gpucli.array("compact", data, "--where", "x > 2e9"), data[data > 2e9])
    assert_same(gpucli.array("sort", data), np.sort(data))


@pytest.mark.tuned_path
@pytest.mark.subgroups
def test_many_tiles_in_flight(gpucli):
    data = random_array("u4", 6_000_011)
    assert_same(gpucli.array("scan", data), data.cumsum())
    assert_same(gpucli.array("compact", data, "--where", "x > 2e9"), data[data > 2e9])
    assert_same(gpucli.array("sort", data[:2_000_003], "--indices"), data[:2_000_003].argsort(kind="stable"))


@pytest.mark.parametrize("size", [1, 3, 1024])
def test_any_workgroup_size(gpucli, size):
    data, gpucli = random_array("u4", 20_001), gpucli.with_options("--workgroup-size", size)
    assert_same(gpucli.array("scan", data), data.cumsum())
    assert_same(gpucli.array("sort", data), np.sort(data))
    assert gpucli.result("stats", data)["max"] == data.max()


def test_refusals(gpucli):
    floats, integers = np.ones((2, 0), "f4"), np.ones(2, "u1")
    assert_fails(gpucli.run("reduce", floats, "--op", "xor"), 2, "xor", "f32")
    assert_fails(gpucli.run("reduce", floats, "--op", "min", "--axis", 1), 2, "--initial")
    assert_fails(gpucli.run("scan", floats, "--dtype", "i32"), 2, "integers")
    assert_fails(gpucli.run("scan", integers, "--dtype", "u4"), 2, "u32")
    assert_fails(gpucli.run("scan", integers, "--append-total"), 2, "--exclusive")
    assert_fails(gpucli.run("scan", np.zeros(2, "u4,u4")), 2, "--field")
    for initial in ("-1", "0.5", "inf", "ten"):
        assert_fails(gpucli.run("scan", integers, "--initial", initial), 2, "--initial")


@pytest.mark.subgroups
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_float_scans_look_back_in_a_fixed_order(gpucli, dtype):
    """The path of GPUs that start workgroups in order. Lavapipe does so when it has one thread."""
    in_order = fault("""
from gpucli.runtime import devices
tune = devices.tune
devices.tune = lambda *given: tune(*given)._replace(starts_in_order=True, scan_rows=2)
""")
    items = np.random.default_rng(5).integers(-3, 4, 300_001).astype(dtype)  # Every order gives exact sums.
    words = "scan", items, "--workgroup-size", 32, "--timings", "--format", "json", "-o", "out.npy"
    outcome = gpucli.installed(*words, env=in_order | {"LP_NUM_THREADS": "1"})
    assert (outcome.code, outcome.err) == (0, "") and '"scan.tree.0"' in outcome.out
    assert_same(np.load("out.npy"), items.cumsum(dtype="f8" if dtype == "f8" else "f4"))


@pytest.mark.parametrize("shape", [(5, 1), (9, 3), (3, 63), (7, 257), (2, 4099), (65, 8), (4097, 4), (3, 130, 12)])
@pytest.mark.subgroups
@pytest.mark.few_lanes
def test_float_lines_of_awkward_sizes(tiny_path, shape):
    """Rows that start within a quad, lines that fill one piece or just spill over, and lines that lie four abreast."""
    data = random_array("f4", shape, special=False)
    for axis in range(len(shape)):
        assert_accurate(tiny_path.array("reduce", data, "--axis", axis), data, axis, np.sum)
        assert_accurate(tiny_path.array("scan", data, "--axis", axis), data, axis)
        assert_same(tiny_path.array("argmax", data, "--axis", axis), data.argmax(axis))


@pytest.mark.subgroups
@pytest.mark.parametrize("length", [255, 256, 257, 2047, 2048, 2049, 140_001, 1 << 17])
@pytest.mark.few_lanes
def test_row_sizes_around_a_subgroups_piece(gpucli, length):
    data = random_array("u2", (3, length))
    offsets = gpucli.array("scan", data, "--axis", 1, "--exclusive", "--append-total")
    assert_same(offsets, np.pad(data.cumsum(1), [(0, 0), (1, 0)]))
    assert_same(gpucli.array("reduce", data, "--axis", 1), data.sum(1))
    for chunk_size in ("100000", "16MiB"):
        assert_same(
            gpucli.array("scan", data, "--axis", 1, "--initial", 5, "--chunk-size", chunk_size), data.cumsum(1) + 5
        )
