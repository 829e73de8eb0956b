"""What -o writes besides plain .npy: CSV, archives and matrices."""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from support import SAMPLES, assert_fails, assert_same, f32, npy_bytes, on_terminal, random_array, records

GRID = random_array("i2", (5, 7))
ALL = ["--where", "1 < 2"]


def output_of(outcome):
    assert outcome.code == 0, outcome.err
    return outcome.data


def load_safetensors(data):
    """As the format's own reader does, this demands data with no gaps."""
    size = int.from_bytes(data[:8], "little")
    table, body = json.loads(data[8 : 8 + size]), data[8 + size :]
    extents = sorted(entry["data_offsets"] for entry in table.values())
    assert [begin for begin, _ in extents] + [len(body)] == [0] + [end for _, end in extents] and size % 8 == 0
    arrays = {}
    for name, entry in table.items():
        dtype = np.dtype(
            "?" if entry["dtype"] == "BOOL" else f"{entry['dtype'][0].lower()}{int(entry['dtype'][1:]) // 8}"
        )
        assert entry["data_offsets"][0] % dtype.itemsize == 0
        arrays[name] = np.frombuffer(body[slice(*entry["data_offsets"])], dtype).reshape(entry["shape"])
    return arrays


LOADERS = {"npz": lambda data: dict(np.load(io.BytesIO(data))), "safetensors": load_safetensors}


@pytest.mark.parametrize("dtype", ["?", "u8", ">i2", "f2", "f4", "f8"])
def test_csv_gives_the_items_back(no_kernels, dtype):
    data = random_array(dtype, 70_001)
    if data.dtype.kind == "f":
        data = np.random.default_rng(0).integers(0, 256, data.nbytes, "u1").view(dtype)
    assert no_kernels.installed("compact", data, *ALL, "-o", "out.csv")[::2] == (0, "")
    np.testing.assert_array_equal(np.loadtxt("out.csv", dtype), data)


@pytest.mark.parametrize("shape", [(5, 7), (3, 40_001), (40_001, 1)])
def test_csv_has_a_line_for_each_row(gpucli, shape):
    data = random_array("i2", shape)
    gpucli.result("scan", data, "--axis", 1, "-o", "out.csv")
    assert_same(np.loadtxt("out.csv", "i8", delimiter=",", ndmin=2), data.cumsum(1))


def test_csv_of_records_has_a_header_and_keeps_text_as_text(gpucli):
    data = np.array(
        [(0.1, "=1+1", (1, 2), [3, 4]), (-np.inf, 'é, "b"', (5, 6), [7, 8])],
        [("-x", "f4"), ("name", "U8"), ("at", [("a", "u1"), ("b", ">i2")]), ("v", "u2", 2)],
    )
    text = output_of(gpucli.installed("compact", data, *ALL, "-o", "-", "--to", "csv")).decode()
    assert list(csv.reader(io.StringIO(text))) == [
        ["'-x", "name", "at.a", "at.b", "v.0", "v.1"],
        ["0.1", "'=1+1", "1", "2", "3", "4"],
        ["-inf", 'é, "b"', "5", "6", "7", "8"],
    ]
    gpucli.result("rle", f32(), "-o", "empty.csv")
    assert Path("empty.csv").read_text() == "value,length\n"


def test_csv_may_go_to_a_terminal(gpucli):
    assert on_terminal(gpucli, "scan", f32(1, 2), "-o", "-", "--to", "csv", "--quiet").split() == ["1.0", "3.0"]


@pytest.mark.parametrize("form", LOADERS)
def test_archives_take_many_results(gpucli, no_kernels, form):
    members = {"flags": GRID[0] > 0, "layer.0/w": GRID[1].astype("f8"), "none": f32(), "größe": GRID[2].astype("f2")}
    np.savez("in.npz", **members)
    os.mkdir("folder")
    np.save("folder/plain.v2.npy", GRID[3])
    words = ["sort", "in.npz", "folder/plain.v2.npy", "-"]
    outcome = gpucli.installed(*words, "-o", f"out.{form}", input=npy_bytes(GRID[4]))
    assert outcome.code == 0 and f"wrote out.{form}" in outcome.out
    piped = output_of(no_kernels.installed(*words, "-o", "-", "--to", form, input=npy_bytes(GRID[4])))
    expected = members | {"plain.v2": GRID[3], "stdin": GRID[4]}
    for written in map(LOADERS[form], (Path(f"out.{form}").read_bytes(), piped)):
        assert list(written) == list(expected)
        for name, array in expected.items():
            assert_same(written[name], np.sort(array))
    assert gpucli.run("stats", f"out.{form}", "--expect", "nan == 0")[::2] == (0, "")


@pytest.mark.parametrize("form", LOADERS)
def test_large_members_follow_small_ones(gpucli, form):
    small, large = GRID[0], random_array("u1", 4_500_001)
    np.savez("in.npz", small=small, large=large)
    assert gpucli.run("scan", "in.npz", "-o", f"out.{form}").code == 0
    written = LOADERS[form](Path(f"out.{form}").read_bytes())
    assert_same(written["small"], small.cumsum())
    assert_same(written["large"], large.cumsum())


def test_an_archive_appears_whole_or_not_at_all(gpucli):
    np.savez("in.npz", grid=GRID, flat=GRID[0])
    Path("out.npz").write_bytes(b"earlier")
    outcome = gpucli.installed("reduce", "in.npz", "--axis", 1, "-o", "out.npz")
    assert outcome.code == 2 and "out.npz was not written" in outcome.err and "wrote" not in outcome.out
    assert_fails(gpucli.run("scan", "in.npz", "missing.npy", "-o", "out.npz"), 2, "missing.npy")
    assert_fails(gpucli.run("scan", "in.npz", "in.npz", "-o", "out.npz"), 2, "several results named grid, flat")
    assert sorted(os.listdir()) == ["in.npz", "out.npz"] and Path("out.npz").read_bytes() == b"earlier"
    assert gpucli.run("scan", "in.npz", "-o", "in.npz", "--verify").code == 0
    assert_same(np.load("in.npz")["grid"], GRID.cumsum())


def test_to_overrules_the_suffix(no_kernels):
    for form, name, expected in [("raw", "a.npy", f32(1, 3).tobytes()), ("npy", "b.csv", npy_bytes(f32(1, 3)))]:
        assert no_kernels.installed("scan", f32(1, 2), "-o", name, "--to", form)[::2] == (0, "")
        assert Path(name).read_bytes() == expected
    assert output_of(no_kernels.installed("compact", GRID, *ALL, "-o", "-", "--to", "raw")) == GRID.tobytes()


def test_matrix_reverses_columns(gpucli):
    points = random_array(">f4", (3001, 3), special=False)
    words = ["compact", points, "--columns", "x,y,z", "--where", "y > 0", "--matrix", "--chunk-size", 9999]
    kept = points[points[:, 1] > 0].astype("<f4")
    assert gpucli.installed(*words, "-o", "out.npy").code == 0
    assert Path("out.npy").read_bytes() == npy_bytes(kept) == output_of(gpucli.installed(*words, "-o", "-"))
    gpucli.result(*words, "-o", "out.csv", "--verify")
    assert_same(np.loadtxt("out.csv", "f4", delimiter=","), kept)


def test_matrix_drops_padding(gpucli):
    spaced = np.zeros(3, {"names": ["a", "b"], "formats": ["i2", "i2"], "offsets": [2, 6], "itemsize": 12})
    spaced["a"], spaced["b"] = [3, 1, 2], [4, 5, 6]
    assert_same(gpucli.array("sort", spaced, "--matrix"), np.array([[1, 5], [2, 6], [3, 4]], "i2"))


def test_run_and_render_take_the_same_forms(gpucli):
    gpucli.result("run", SAMPLES / "saxpy.wgsl", "-i", f32(1, 2), "-i", f32(1, 1), "--set", "A=2", "-o", "out.csv")
    assert Path("out.csv").read_text() == "3.0\n5.0\n"
    gpucli.result("render", np.array([[0, 4], [2, 1]]), "-o", "levels.png", "--to", "csv")
    assert Path("levels.png").read_text() == "0.0,1.0\n0.5,0.25\n"


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["scan", np.zeros((2, 2, 2)), "--axis", 0, "-o", "out.csv"], "3-D"),
        (["scan", GRID, GRID, "-o", "out.csv"], ".npz"),
        (["scan", GRID, "--to", "csv"], "-o"),
        (["rle", GRID, "-o", "out.safetensors"], "--matrix"),
        (["sort", records(a=f32(1), b=np.ones(1, "i4")), "--matrix", "-o", "out.npy"], "a:f32,b:i32"),
    ],
)
def test_refusals(gpucli, words, phrase):
    assert_fails(gpucli.installed(*words), 2, phrase)
    assert not list(Path().glob("out*"))
