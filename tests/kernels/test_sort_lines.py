"""sort --axis, whole and with --top."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_fails, assert_same, random_array, records, stable_order

# Around a thread's share, a workgroup, a tile and a piece.
LENGTHS = [1, 2, 3, 31, 32, 33, 64, 65, 257, 768, 1023, 1024, 1025, 2049, 4097, 9000]


def check(gpucli, values, axis, top=None, descending=False):
    order = stable_order(values, descending, axis)
    order = order.take(range(values.shape[axis])[:top], axis)
    options = ["--axis", axis, *(["--top", top] if top is not None else []), *["--descending"] * descending]
    assert_same(gpucli.array("sort", values, *options, "--indices"), order)
    assert_same(gpucli.array("sort", values, *options), np.take_along_axis(values, order, axis))


@pytest.mark.subgroups
def test_top_at_all_sizes(every_path):
    for length in LENGTHS:
        check(every_path, random_array("f4", (3, length)), 1, top=10, descending=True)


@pytest.mark.parametrize("length", [2, 5, 768, 1025, 5000])
@pytest.mark.subgroups
def test_whole_lines_are_stable(tiny_path, length):
    check(tiny_path, random_array("f4", (7, length)).round(), 1)


@pytest.mark.parametrize("path", [[], pytest.param(["--portable"], marks=pytest.mark.portable)])
def test_long_lines(gpucli, path):
    values = random_array("f4", (3, 70_001))
    for top in (None, 1, 128, 129, 2000):
        check(gpucli.with_options(*path), values, 1, top)
    check(gpucli.with_options(*path), values.T.copy(), 0)


@pytest.mark.parametrize("kind", ["rising", "falling", "equal", "nan", "every 64th"])
def test_top_of_awkward_lines(gpucli, kind):
    ramp = np.arange(20_000, dtype="f4")
    line = {"rising": ramp, "falling": -ramp, "equal": 0 * ramp, "nan": ramp + np.nan, "every 64th": ramp % 64}[kind]
    check(gpucli, np.stack([line, line[::-1]]), 1, top=10, descending=True)


extents = st.sampled_from([0, 1, 3, 4, 40, 1000])
shapes = st.lists(extents, min_size=1, max_size=3).filter(lambda shape: np.prod(shape) <= 20_000)


@given(shapes, st.integers(), st.sampled_from([None, 0, 2, 5000]))
def test_any_axis(tiny_path, shape, axis, top):
    check(tiny_path, random_array("f4", shape), axis % (2 * len(shape)) - len(shape), top)


@pytest.mark.parametrize("dtype", ["?", ">i2", "u8", "f2", ">f8"])
def test_types(gpucli, dtype):
    values = random_array(dtype, (5, 300))
    check(gpucli, values, 1, descending=True)
    check(gpucli, values, 1, top=5)


def test_records_map_rows_and_fortran_order(tiny_path):
    values = random_array("i2", (1500, 3)) % 50 - 25
    table = records(id=np.arange(values.size).reshape(values.shape), v=values)
    order = stable_order(values, axis=0)
    assert_same(tiny_path.array("sort", table, "--axis", 0, "--field", "v"), np.take_along_axis(table, order, 0))
    assert_same(tiny_path.array("sort", np.asfortranarray(values), "--axis", 0, "--indices"), order)
    found = tiny_path.array("sort", values, "--axis", 0, "--map", "abs(x)", "--rows", "9:", "--indices", "--top", 4)
    assert_same(found, 9 + stable_order(np.abs(values[9:]), axis=0)[:4])


def test_bad_input(no_kernels):
    values = np.zeros((2, 3))
    assert_fails(no_kernels.run("sort", values, "--axis", 2), 2, "--axis")
    assert_fails(no_kernels.run("sort", values, "--axis", 1, "--where", "x > 0"), 2, "--axis", "--where")
