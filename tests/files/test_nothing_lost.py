"""What -o writes is what its name says, keeps its type, and costs no input a part of itself."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from checkpoint_files import save, tensor
from support import assert_fails, assert_same, f32, npy_bytes, records, safetensors_bytes

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
GRID = np.array([[3, -1.5, 2], [0.25, 8, -4]])
NARROW = {"BF16": BF16, "F8_E4M3": E4M3}


def only_tensor(path):
    ((_, found),) = safetensors.deserialize(Path(path).read_bytes())
    return found["dtype"], found["shape"], bytes(found["data"])


def assert_refused_and_intact(gpucli, words, path, phrase):
    before = Path(path).read_bytes()
    outcome = gpucli.run(*words)
    assert outcome.code == 2 and phrase in outcome.err, outcome
    assert Path(path).read_bytes() == before


@pytest.mark.parametrize(
    "suffix",
    ["h5", "hdf5", "nc", "zarr", "pt", "pth", "gguf", "mat", "json", "orc", "csv.gz", "H5"],
)
def test_no_format_goes_under_anothers_suffix(no_kernels, suffix):
    assert_fails(no_kernels.run("cat", f32(1), "-o", f"out.{suffix}"), 2, "--to")
    assert not os.path.exists(f"out.{suffix}")
    no_kernels.result("cat", f32(1), "-o", f"out.{suffix}", "--to", "npy")
    assert Path(f"out.{suffix}").read_bytes() == npy_bytes(f32(1))


@pytest.mark.parametrize("output", [["out.tsv"], ["out.txt"], ["out", "--to", "tsv"]])
def test_tab_separated_text(no_kernels, output):
    no_kernels.result("cat", GRID, "-o", *output)
    assert Path(output[0]).read_text() == "3.0\t-1.5\t2.0\n0.25\t8.0\t-4.0\n"
    no_kernels.result("cat", records(n=[1], name=["a, b"]), "-o", *output)
    assert Path(output[0]).read_text() == "n\tname\n1\ta, b\n"


def test_a_bin_file_gets_raw_items_of_any_type(no_kernels):
    no_kernels.result("mask", GRID, "--where", "x > 2", "-o", "keep.bin")
    no_kernels.result("compact", GRID, "--mask", "keep.bin", "-o", "out.bin")
    assert np.fromfile("out.bin").tolist() == [3, 8]


def test_a_checkpoint_is_not_replaced_by_one_of_its_tensors(both):
    save("t.pt", {"w": tensor(f32(1)), "b": tensor(f32(2))})
    assert_refused_and_intact(both, ["cat", "t.pt[w]", "-o", "t.pt"], "t.pt", ".pt files")
    assert_refused_and_intact(both, ["cat", "t.pt[w]", "-o", "t.pt", "--to", "npz"], "t.pt", "b would not be written")
    save("t.pt", {"w": tensor(f32(1)), "epoch": 3})
    assert_refused_and_intact(both, ["cat", "t.pt", "-o", "t.pt", "--to", "npz"], "t.pt", "epoch")


@pytest.mark.parametrize(
    "line",
    [
        "cat a.npz[w] -o a.npz",
        "cat a.npz --array w -o link.npz",
        "cat a.npz --exclude b -o a.npz",
        "reduce a.npz --concat --by x -o a.npz",
        "cat x.npy --with b=a.npz[b] --map x+b -o a.npz",
        "take x.npy --at a.npz[b] -o a.npz",
        "run copy.wgsl --inout a.npz[w]:a.npz",
    ],
)
def test_an_archive_is_replaced_only_by_all_of_its_members(gpucli, line):
    np.savez("a.npz", w=[1], b=[0])
    np.save("x.npy", [5])
    os.symlink("a.npz", "link.npz")
    Path("copy.wgsl").touch()
    assert_refused_and_intact(gpucli, line.split(), "a.npz", "would not be written back")


def test_nothing_that_went_unread_is_replaced(no_kernels):
    np.savez("a.npz", w=f32(1), labels=["cat"])
    assert_refused_and_intact(no_kernels, ["cat", "a.npz", "-o", "a.npz"], "a.npz", "labels would not")
    Path("twice.npy").write_bytes(2 * npy_bytes(f32(1)))
    assert_refused_and_intact(no_kernels, ["scan", "twice.npy", "-o", "twice.npy"], "twice.npy", "further array")
    Path("m").mkdir()
    for name in "ab":
        Path(f"m/{name}.safetensors").write_bytes(safetensors_bytes(**{name: ("F32", f32(1))}))
    shard = "m/b.safetensors"
    assert_refused_and_intact(no_kernels, ["cat", "m[a]", "-o", shard], shard, "b would not")


def test_a_false_expect_leaves_the_input_that_it_would_replace(no_kernels):
    np.save("a.npy", f32(1, 2))
    outcome = no_kernels.run("compact", "a.npy", "--where", "x > 5", "-o", "a.npy", "--expect", "selected > 0")
    assert outcome.code == 1 and "a.npy was not written" in outcome.err
    assert_same(np.load("a.npy"), f32(1, 2))


def test_an_input_is_replaced_whole_once_the_output_is_on_disk(no_kernels, monkeypatch):
    Path("m.safetensors").write_bytes(original := safetensors_bytes(w=("F32", f32(1)), b=("F32", f32(2))))
    held_when_synced = []
    monkeypatch.setattr(os, "fsync", lambda _: held_when_synced.append(Path("m.safetensors").read_bytes()))
    no_kernels.results("cat", "m.safetensors", "-o", "other.safetensors")
    no_kernels.results("cat", "m.safetensors", "--map", "x * 2", "-o", "m.safetensors", "--expect", "count == 1")
    assert held_when_synced == [original]
    with safetensors.safe_open("m.safetensors", "np") as file:
        assert (file.metadata(), file.get_tensor("w"), file.get_tensor("b")) == ({"format": "pt"}, 2, 4)


def test_what_stands_for_a_whole_archive_lacks_none_of_its_numbers(no_kernels):
    np.savez("a.npz", w=f32(1), z=[1j], labels=["cat"])
    for words in (["cat", "a.npz", "-o", "b.safetensors"], ["reduce", "a.npz", "--concat"]):
        outcome = no_kernels.run(*words)
        assert outcome.code == 2 and "incomplete: could not read z" in outcome.err
        assert os.listdir() == ["a.npz"] or "--concat" in words
        assert no_kernels.run(*words, "--exclude", "z").code == 0


@pytest.mark.parametrize("name", ["BF16", "F8_E4M3", "F8_E5M2", "F8_E8M0"])
def test_a_copy_keeps_the_type_and_every_bit(both, name):
    bits = np.arange(2**16, dtype="u2") if name == "BF16" else np.arange(256, dtype="u1")
    Path("a.safetensors").write_bytes(safetensors_bytes(w=(name, bits)))
    both.result("cat", "a.safetensors", "-o", "copy.safetensors")
    assert only_tensor("copy.safetensors") == (name, [len(bits)], bits.tobytes())
    both.result("cat", "a.safetensors", "-o", "copy.raw")
    assert Path("copy.raw").read_bytes() == bits.tobytes()


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cat --where x>0 --verify", GRID[GRID > 0]),
        ("sort", np.sort(GRID, None)),
        ("take --at at.npy --axis 1", GRID[:, [2, 0]]),
        ("compact --mask at.npy --axis 0", GRID[:1]),
        ("reduce --op max --axis 0", GRID.max(0)),
        ("scan --op min", np.minimum.accumulate(GRID.ravel())),
    ],
)
def test_items_stay_narrow(both, name, line, expected):
    Path("a").write_bytes(safetensors_bytes(w=(name, GRID.astype(NARROW[name]))))
    np.save("at.npy", [2, 0])
    command, *options = line.split()
    assert both.run(command, "a", *options, "-o", "out.safetensors").code == 0
    assert only_tensor("out.safetensors") == (name, list(expected.shape), expected.astype(NARROW[name]).tobytes())


@pytest.mark.parametrize("name", NARROW)
def test_a_cast_is_written_as_its_type_but_a_sum_as_f32(both, name):
    items, cast = f32(0.1, -300, np.nan), f"{name.lower()}(x)"
    both.result("cat", items, "--map", cast, "-o", "cast.safetensors")
    assert only_tensor("cast.safetensors") == (name, [3], items.astype(NARROW[name]).tobytes())
    both.result("scan", "cast.safetensors", "-o", "sums.safetensors")
    assert only_tensor("sums.safetensors")[0] == "F32"
    assert both.array("cat", "cast.safetensors").dtype == "f4"


def test_what_a_narrow_type_cannot_hold_is_written_as_f32(no_kernels):
    Path("a").write_bytes(safetensors_bytes(w=("F8_E4M3", np.ones(2, E4M3))))
    for options, expected in ((["--exclusive"], f32(-np.inf, 1)), (["--initial", 1.01], f32(1.01, 1.01))):
        no_kernels.result("scan", "a", "--op", "max", *options, "-o", "out.raw")
        assert Path("out.raw").read_bytes() == expected.tobytes()


def test_narrow_fields_of_records(no_kernels):
    items = np.array([2, 2, 0.5, 8], BF16)
    items.tofile("a.raw")
    reading = "a.raw", "--layout", "bf16"
    no_kernels.result("cat", *reading, "--columns", "a,b", "--matrix", "-o", "out.safetensors")
    assert only_tensor("out.safetensors") == ("BF16", [2, 2], items.tobytes())
    for command, expected in (("rle", [(2, 2), (0.5, 1), (8, 1)]), ("unique", [(0.5, 1), (2, 2), (8, 1)])):
        no_kernels.result(command, *reading, "-o", "out.raw")
        assert Path("out.raw").read_bytes() == np.array(expected, [("value", BF16), ("n", "i8")]).tobytes()


def test_a_trace_replaces_only_a_trace(no_kernels):
    profile = ["profile", "argmin", "--warmup", 0, "--repeat", 1, "--trace"]
    np.save("a.npy", GRID)
    np.save("b.npy", GRID)
    Path("baseline.json").write_text('{"command": "argmin"}')
    for path in ("a.npy", "b.npy", "baseline.json"):
        assert_refused_and_intact(no_kernels, [*profile, path, "b.npy"], path, "not a trace")
    Path("trace").touch()
    for _ in ("over an empty file", "over a trace"):
        no_kernels.result(*profile, "trace", "b.npy")
        assert json.loads(Path("trace").read_text())["traceEvents"]
