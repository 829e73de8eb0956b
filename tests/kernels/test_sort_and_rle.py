import itertools
import os
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SIZES, TYPES, assert_fails, assert_same, random_array, records, stable_order


@pytest.mark.subgroups
@pytest.mark.few_lanes
def test_sort_sizes(every_path):
    for size in SIZES[:-4]:
        data = random_array("u4", size, size)
        assert_same(every_path.array("sort", data), np.sort(data))


@pytest.mark.parametrize(("dtype", "descending"), [*zip(TYPES, itertools.cycle([False, True])), ("f4", True)])
@pytest.mark.few_lanes
@pytest.mark.tiny_on_opengl
def test_sort_types(tiny_path, dtype, descending):
    data, options = random_array(dtype, 3001), ["--descending"] * descending
    assert_same(tiny_path.array("sort", data, *options), data[stable_order(data, descending)])


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.matrix
@pytest.mark.subgroups
@pytest.mark.few_lanes
def test_indices_are_stable(every_path, dtype):
    data = random_array(dtype, 9001)
    assert_same(every_path.array("sort", data, "--indices", "--descending"), stable_order(data, descending=True))
    assert_same(every_path.array("sort", np.zeros_like(data), "--indices"), np.arange(9001))


@pytest.mark.few_lanes
def test_records_sort_on_one_field(tiny_path):
    pairs = records(key=random_array("u4", 3001) % 50, value=random_array("u4", 3001, 1))
    assert_same(tiny_path.array("sort", pairs), pairs[stable_order(pairs["key"])])
    wide = records(name=np.arange(3001).astype("S7"), rank=random_array(">i2", 3001), score=random_array("f4", 3001))
    kept = wide[wide["score"] > 0]
    assert_same(
        tiny_path.array("sort", wide, "--field", "rank", "--where", "score > 0"), kept[stable_order(kept["rank"])]
    )
    assert tiny_path.last["count"] == len(kept)


@given(
    top=st.sampled_from([0, 1, 100, 5000, 10**6]),
    spread=st.sampled_from([1, 300, 2**31]),
    chunk=st.sampled_from([40_000, 10**6]),
)
def test_top(gpucli, top, spread, chunk):
    data = np.random.default_rng(top).integers(-spread, spread, 30_000).astype("f4")
    data[::11] = np.nan
    kept = np.flatnonzero(data != 0)
    order = gpucli.array(
        "sort", data, "--top", top, "--indices", "--descending", "--where", "x != 0", "--chunk-size", chunk
    )
    assert_same(order, kept[stable_order(data[kept], descending=True)][:top])
    assert gpucli.last["count"] == len(kept)
    assert_same(gpucli.array("sort", data, "--top", top, "--chunk-size", chunk), np.sort(data, kind="stable")[:top])


def test_long_records_move_whole(gpucli):
    data = random_array("u1", 9 * 300_005, special=False).view([("label", "u4"), ("pixels", "u1", 300_001)])
    assert_same(gpucli.array("sort", data), data[stable_order(data["label"])])
    assert_same(gpucli.array("compact", data, "--where", "label > 1e9"), data[data["label"] > 10**9])
    assert_fails(gpucli.run("rle", data), 2, "--field")


def test_digits_that_agree_are_skipped(gpucli):
    passes = gpucli.result("sort", random_array("u4", 5000) & 0xFF00, "--timings")["passes"]
    assert [row["pass"] for row in passes if "scatter" in row["pass"]] == ["sort.scatter.1"]


@pytest.mark.parametrize("order", ["random", "rising", "falling"])
def test_spilling_leaves_nothing_behind(gpucli, order, monkeypatch):
    data = {
        "random": random_array("u4", 400_000),
        "rising": np.arange(200_000) // 7,
        "falling": -np.arange(200_000) // 7,
    }[order]
    os.mkdir("spill")
    monkeypatch.setenv("TMPDIR", "spill")
    folders, make = set(), tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: folders.add(dir) or make(dir=dir))
    assert_same(gpucli.array("sort", data, "--indices", "--gpu-memory", "1MiB"), stable_order(data))
    assert folders == {"spill"} and os.listdir("spill") == []


def check_runs(gpucli, data, kept, *options):
    bits = [item.tobytes() for item in kept.reshape(-1, 1)]
    lengths = np.array([len(list(run)) for _, run in itertools.groupby(bits)], "i8")
    assert_same(gpucli.array("rle", data, *options), records(value=kept[lengths.cumsum() - 1], length=lengths))
    assert (gpucli.last["runs"], gpucli.last["count"]) == (len(lengths), len(kept))


@pytest.mark.subgroups
@pytest.mark.few_lanes
def test_rle_sizes(every_path):
    for size in SIZES:
        generator = np.random.default_rng(size)
        data = (generator.random(size) < [0.5, 0.01, 0.0003][size % 3]).cumsum().astype("u4")
        check_runs(every_path, data, data)


@pytest.mark.parametrize("dtype", ["?", ">u2", "f4", ">f8"])
@pytest.mark.few_lanes
def test_rle_compares_bits(tiny_path, dtype):
    values = np.array([0.0, -0.0, np.nan, -np.nan, 1] if "f" in dtype else [0, 1, 0, 1, 1], dtype)
    data = np.repeat(values[np.random.default_rng(0).integers(0, 5, 900)], 5)
    check_runs(tiny_path, data, data)


@pytest.mark.subgroups
@pytest.mark.few_lanes
def test_rle_after_where(tiny_path):
    data = np.repeat(np.array([1, 9, 1, 9, 2], "i2"), [10, 6000, 10, 3, 4])
    check_runs(tiny_path, data, data[data != 9], "--where", "x != 9")


@pytest.mark.few_lanes
def test_rle_of_records_ignores_padding(tiny_path):
    data = np.random.default_rng(0).integers(0, 256, 12 * 2000, "u1").view(np.dtype("u1,i4,i2", align=True))
    data["f0"], data["f1"], data["f2"] = 1, np.arange(2000) // 900, 3
    assert tiny_path.array("rle", data).tolist() == [((1, 0, 3), 900), ((1, 1, 3), 900), ((1, 2, 3), 200)]
    assert tiny_path.array("rle", data, "--field", "f2").tolist() == [(3, 2000)]
