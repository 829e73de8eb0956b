import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SIZES, TYPES, assert_fails, assert_same, random_array, records


@pytest.mark.subgroups
def test_sizes(every_path):
    for size in SIZES[1:]:
        data = random_array("u4", size, size) | 1
        data[[-1, size // 2][size % 2]] = 0
        result = every_path.result("argmin", data)
        assert (result["index"], result["value"], result["count"]) == (data.argmin(), 0, size)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.matrix
def test_types(tiny_path, dtype):
    for special in (False, True):
        data = random_array(dtype, 5003, special=special)
        for command in ("argmin", "argmax"):
            result = tiny_path.result(command, data)
            assert result["index"] == getattr(np, command)(data)
            np.testing.assert_equal(data.dtype.type(result["value"]), data[result["index"]])


@pytest.mark.parametrize("types", [("u4", "u4"), ("i1", ">f8"), ("f4", "i2"), ("i8", "u8")])
@pytest.mark.matrix
def test_records_compare_field_by_field(tiny_path, types):
    generator = np.random.default_rng(1)
    data = records(
        **{name: generator.integers(0, 9, 3001).astype(type) for name, type in zip("ab", types, strict=True)}
    )
    rows = data.tolist()
    for command, best in (("argmin", min(rows)), ("argmax", max(rows))):
        result = tiny_path.result(command, data)
        assert (result["index"], result["record"]) == (rows.index(best), {"a": best[0], "b": best[1]})


@pytest.mark.subgroups
def test_count_then_where_then_skip_nan(every_path):
    data = records(t=np.arange(6000, dtype="i2"), loss=random_array("f4", 6000), name=np.full(6000, "abc"))
    result = every_path.result(
        "argmax", data, "--field", "loss", "--count", 5000, "--where", "t >= 70 and not x > 90", "--skip-nan"
    )
    kept = np.flatnonzero((data["t"] >= 70) & (data["t"] < 5000) & (data["loss"] <= 90))
    index = kept[data["loss"][kept].argmax()]
    assert (result["index"], result["count"]) == (index, len(kept))
    assert result["record"] == {"t": index, "loss": result["value"], "name": "abc"}


def test_nothing_to_pick_from(tiny_path):
    data = np.arange(4, dtype="u4")
    for words in ([data[:0]], [data, "--count", 0], [data, "--where", "x > 9"]):
        result = tiny_path.result("argmin", *words)
        assert [result[name] for name in ("count", "index", "coords", "value", "record")] == [0, None, None, None, None]
    data.tofile("pairs.kv")
    assert tiny_path.result("argmin", "pairs.kv", "--count", 0)["record"] == {"key": 2**32 - 1, "value": 2**32 - 1}
    assert "empty" in tiny_path.run("argmin", "pairs.kv", "--count", 0).out
    assert tiny_path.result("argmin", "pairs.kv", "--count", 10**30)["count"] == 2


@given(shape=st.lists(st.integers(1, 23), min_size=2, max_size=3), seed=st.integers(0, 99))
def test_fortran_ties_go_by_c_order(tiny_path, shape, seed):
    data = np.asfortranarray(np.random.default_rng(seed).random(shape) > 0.02, "i4")
    result = tiny_path.result("argmin", data, "--chunk-size", 400)
    assert (result["index"], result["coords"]) == (data.argmin(), list(np.unravel_index(data.argmin(), shape)))


@pytest.mark.parametrize("shape", [(3, 5000), (5000, 3), (70, 64), (7, 33, 19), (2, 1500, 2)])
def test_axes(every_path, shape):
    data = random_array("f4", shape, special=False).round(-2)
    data.flat[::997] = np.nan
    for axis in range(-1, len(shape) - 1):
        assert_same(every_path.array("argmin", data, "--axis", axis), data.argmin(axis))


def test_lines_with_nothing_to_pick(tiny_path):
    data = np.array([[np.nan, np.nan], [np.nan, -np.inf], [1, 2]], "f4")
    assert tiny_path.array("argmax", data, "--axis", 1, "--skip-nan").tolist() == [-1, 1, 1]
    assert tiny_path.array("argmax", data[:0], "--axis", 0).tolist() == [-1, -1]
    assert tiny_path.array("argmax", data[2], "--axis", 0).shape == ()


def test_refusals(gpucli):
    data = np.zeros((2, 2), "i4")
    assert_fails(gpucli.run("argmin", np.zeros(2, "i4,i4,i4")), 2, "--field", "f0, f1, f2")
    assert_fails(gpucli.run("argmin", np.zeros(2, "i4,c8")), 2, "complex64")
    assert_fails(gpucli.run("argmin", data, "--axis", 2), 2, "out of range")
    assert_fails(gpucli.run("argmin", data, "-o", "out.npy"), 2, "--axis")
    assert_fails(gpucli.run("argmin", data, "--axis", 0, "--count", 1), 2, "--count")
