"""take, and compact --axis."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_fails, assert_same, npy_bytes, random_array, records


def taken(gpucli, values, indices, *options):
    return gpucli.array("take", values, "--at", np.asarray(indices), *options)


def random_indices(length, shape, seed=0):
    return np.random.default_rng(seed).integers(-length, length, shape)


@pytest.mark.subgroups
def test_sizes(every_path):
    for length, count in [(1, 0), (1, 3), (1024, 1025), (1025, 511), (5000, 1), (5000, 5000)]:
        values, indices = random_array("f4", length), random_indices(length, count)
        assert_same(taken(every_path, values, indices), values[indices])


@given(st.lists(st.sampled_from([1, 2, 5, 33]), min_size=1, max_size=3), st.integers(), st.data())
def test_any_axis(tiny_path, shape, axis, data):
    values, axis = random_array("f4", shape), axis % (2 * len(shape)) - len(shape)
    indices = random_indices(shape[axis], data.draw(st.sampled_from([(), (0,), (1,), (7,), (2, 3)])))
    assert_same(taken(tiny_path, values, indices, "--axis", axis), values.take(indices, axis))


@pytest.mark.parametrize(("shape", "axis"), [((400_000,), 0), ((4000, 100), 0), ((100, 4000), 1), ((2, 200_000), 0)])
@pytest.mark.parametrize("path", [[], pytest.param(["--portable"], marks=pytest.mark.portable), ["--device", "cpu"]])
def test_more_than_gpu_memory_holds(gpucli, path, shape, axis):
    gpucli = gpucli.with_options(*path, "--gpu-memory", "1MiB")
    values, indices = random_array("f4", shape), random_indices(shape[axis], shape[axis] // 2 + 1)
    for each in (indices, np.sort(indices % shape[axis]), indices[:2]):
        assert_same(taken(gpucli, values, each, "--axis", axis), values.take(each, axis))


@pytest.mark.parametrize(("dtype", "index_type"), [("?", "u1"), (">i2", ">i4"), ("f8", "u8"), ("S43", "i2")])
def test_types(gpucli, no_kernels, dtype, index_type):
    values = random_array("u1", 100 * 43).view("S43") if dtype == "S43" else random_array(dtype, 100)
    values = records(id=np.arange(100), name=values) if dtype == "S43" else values
    indices = (random_indices(100, 70_000) % 100).astype(index_type)
    for path in (gpucli, no_kernels):
        assert_same(taken(path, values, indices), values[indices])


def test_it_reorders_aligned_files(gpucli):
    scores, embeddings = random_array("f4", 300), random_array("f4", (300, 8))
    gpucli.result("sort", scores, "--indices", "-o", "order.npy")
    found = gpucli.array("take", embeddings, "--at", "order.npy", "--axis", 0)
    assert_same(found, embeddings[np.argsort(scores, kind="stable")])


def test_choosing_input(tiny_path):
    values, indices = random_array("i4", (300, 7)), np.array([5, -1, 0, 5])
    assert_same(taken(tiny_path, values, indices), values.take(indices))
    assert_same(taken(tiny_path, np.asfortranarray(values), indices), values.take(indices))
    assert_same(taken(tiny_path, values, indices, "--rows", "10:20", "--axis", 0), values[10:20][indices])
    assert_same(taken(tiny_path, values, indices, "--count", 9), values.reshape(-1)[:9][indices])
    assert_same(taken(tiny_path, records(a=values, b=-values), indices, "--field", "b"), -values.take(indices))
    assert_same(taken(tiny_path, values, indices, "--map", "x + index"), values.take(indices) + indices % values.size)


def test_pipes(no_kernels):
    values, indices = np.arange(10, 20), np.array([9, 0])
    for words, piped in [(["-", "--at", indices], values), ([values, "--at", "-"], indices)]:
        (result,) = no_kernels.installed("take", *words, "--format", "json", input=npy_bytes(piped)).results
        assert result["items"] == [19, 10]


@pytest.mark.parametrize("count", [3, 70_000])
@pytest.mark.parametrize("wrong", [np.int64(10), np.int64(-11), np.uint64(2**64 - 1), np.int64(2**32)])
def test_an_index_out_of_range(tiny_path, count, wrong):
    indices = np.zeros(count, wrong.dtype)
    indices[count - 2 :] = wrong
    outcome = tiny_path.run("take", np.zeros(10, "f4"), "--at", indices, "-o", "out.npy")
    assert_fails(outcome, 2, f"index {wrong}", f"position {count - 2}", "length of 10")
    assert not Path("out.npy").exists()


def test_bad_indices(no_kernels):
    assert_fails(no_kernels.run("take", np.zeros(3), "--at", np.zeros(3)), 2, "f64", "integers")
    assert_fails(no_kernels.run("take", np.zeros(3), "--at", np.zeros(3, bool)), 2, "compact --mask")
    assert_fails(no_kernels.run("take", np.zeros(0), "--at", np.array([0])), 2, "out of range")


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_compact_keeps_whole_slices(tiny_path, axis):
    values = random_array("f4", (40, 9, 11))
    for mask in (random_array("?", values.shape[axis]), np.zeros(values.shape[axis], bool)):
        assert_same(tiny_path.array("compact", values, "--mask", mask, "--axis", axis), values.compress(mask, axis))
        assert (tiny_path.last["count"], tiny_path.last["selected"]) == (len(mask), mask.sum())
        found = tiny_path.array("compact", values, "--mask", mask, "--axis", axis, "--indices")
        assert_same(found, np.flatnonzero(mask))


def test_compact_slices_of_some_rows(no_kernels):
    values, mask = random_array("f4", (40, 3)), random_array("?", 40)
    options = "--axis", 0, "--rows", "5:30"
    for each in (mask, mask[5:30]):
        assert_same(no_kernels.array("compact", values, "--mask", each, *options), values[5:30][mask[5:30]])
        found = no_kernels.array("compact", values, "--mask", each, *options, "--indices")
        assert_same(found, 5 + np.flatnonzero(mask[5:30]))
    assert_fails(no_kernels.run("compact", values, "--mask", mask, "--axis", 1), 2, "40", "3")
    assert_fails(no_kernels.run("compact", values, "--where", "x > 0", "--axis", 1), 2, "needs --mask")
