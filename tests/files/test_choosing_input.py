"""FILE[MEMBER], --rows, --shape, the files of --with, and cat."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import (
    SAMPLES,
    assert_fails,
    assert_same,
    f32,
    flip_middle_bit,
    imported,
    npy_bytes,
    random_array,
    records,
    safetensors_bytes,
)

from gpucli.io.storage import base

GRID = random_array("i4", (60, 37))


@pytest.fixture
def bytes_read(monkeypatch):
    """A list whose sum is what has been read from files."""
    sizes, read_at = [], base.read_at
    monkeypatch.setattr(base, "read_at", lambda *arguments: sizes.append(len(arguments[2])) or read_at(*arguments))
    return sizes


def test_a_member_wherever_a_file_goes(gpucli):
    os.mkdir("run[1]")
    np.savez("run[1]/both.npz", **{"a": f32(3, 1, 2), "keep[0]": np.array([True, False, True])})
    a, keep = "run[1]/both.npz[a]", "run[1]/both.npz[keep[0]]"
    result = gpucli.result("argmin", a)
    assert (result["file"], result["array"], result["index"]) == ("run[1]/both.npz", "a", 1)
    assert gpucli.result("compact", a, "--mask", keep)["items"] == [3, 2]
    assert gpucli.result("cat", a, "--with", f"k={keep}", "--where", "k")["items"] == [3, 2]
    assert gpucli.result("info", keep)["dtype"] == "bool"
    assert gpucli.array("run", SAMPLES / "saxpy.wgsl", "-i", a, "-i", a, "--set", "A=1", "--rows", "1:").tolist() == [
        2,
        4,
    ]
    assert_fails(gpucli.run("argmin", "run[1]/both.npz[b]"), 2, "no member 'b'")
    assert_fails(gpucli.run("argmin", a, "--array", "keep*"), 2, "only one")
    assert_fails(gpucli.run("argmin", "absent.npz[b]"), 2, "absent.npz[b]", "no such file")
    Path(a).write_bytes(npy_bytes(f32(0, 5)))
    assert gpucli.result("argmin", a)["index"] == 0
    assert_fails(gpucli.run("argmin", f"{a}[x]"), 2, "archive")


@pytest.mark.parametrize("rows", ["3:10", ":5", "-7:", "10:-45", "50:999", "9:3", ":"])
@pytest.mark.parametrize("form", ["npy", "fortran", "npz", "deflated", "raw"])
def test_rows_are_a_slice(no_kernels, form, rows):
    words = [np.asfortranarray(GRID) if form == "fortran" else GRID]
    if form in ("npz", "deflated"):
        (np.savez if form == "npz" else np.savez_compressed)("grid.npz", GRID)
        words = ["grid.npz"]
    elif form == "raw":
        GRID.tofile("grid.bin")
        words = ["grid.bin", "--layout", "i32", "--shape", "-1,37"]
    wanted = GRID[slice(*(int(end) if end else None for end in rows.split(":")))]
    assert_same(no_kernels.array("cat", *words, "--rows", rows), wanted)
    assert (
        no_kernels.run("cat", *words, "--rows", rows, "--count", 3, "--format", "json").results[0]["items"]
        == wanted.ravel()[:3].tolist()
    )


def test_indices_stay_positions_in_the_file(tiny_path):
    words, part, skipped = [GRID, "--rows", "11:50"], GRID[11:50], 11 * 37
    result = tiny_path.result("argmax", *words, "--count", 900)
    index = skipped + part.ravel()[:900].argmax()
    assert (result["index"], result["coords"], result["count"]) == (index, list(divmod(index, 37)), 900)
    assert_same(tiny_path.array("compact", *words, "--where", "x > 0", "--indices"), skipped + np.flatnonzero(part > 0))
    assert_same(tiny_path.array("sort", *words, "--indices"), skipped + np.argsort(part, None, kind="stable"))
    assert_same(tiny_path.array("argmin", *words, "--axis", 0), 11 + part.argmin(0))
    assert_same(tiny_path.array("argmin", *words, "--axis", 1), part.argmin(1))
    assert_same(tiny_path.array("mask", *words, "--where", "x > 0"), part > 0)


@pytest.mark.parametrize("form", ["bool", "u32", "bits"])
def test_a_mask_covers_the_file_or_the_rows(gpucli, form):
    for rows in ([], ["--rows", "11:50"]):
        gpucli.result("mask", GRID, "--where", "x > 0", "--as", form, "-o", "keep.raw", *rows)
        kept = gpucli.array("compact", GRID, "--mask", "keep.raw", "--rows", "11:50", "--chunk-size", 1000)
        assert_same(kept, GRID[11:50][GRID[11:50] > 0])


def test_bits_that_could_cover_either_are_refused(no_kernels):
    assert_fails(no_kernels.run("compact", np.arange(16), "--rows", "1:", "--mask", np.ones(2, "u1")), 2, "--rows")


def test_rows_of_joined_inputs(no_kernels):
    words = GRID[:20], GRID[20:], "--concat", "--rows", "15:25"
    assert_same(no_kernels.array("cat", *words), GRID[15:25].ravel())
    assert no_kernels.result("argmin", *words)["index"] == 15 * 37 + GRID[15:25].argmin()
    assert_fails(no_kernels.run("cat", GRID, GRID.T, "--concat", "--rows", ":1"), 2, "(60, 37)", "(37, 60)")


def test_rows_of_a_pipe(no_kernels):
    outcome = no_kernels.installed("cat", "-", "--rows", "40:42", "--format", "json", input=npy_bytes(GRID))
    assert (outcome.code, outcome.results[0]["items"]) == (0, GRID[40:42].tolist())
    assert_fails(no_kernels.installed("cat", "-", input=npy_bytes(GRID)[:5000]), 2, "truncated")


@pytest.mark.parametrize("form", ["npy", "fortran", "npz"])
def test_cat_reads_only_what_it_shows(gpucli, bytes_read, form):
    items = random_array("u2", (3000, 300))
    (np.savez if form == "npz" else np.save)("big", np.asfortranarray(items) if form == "fortran" else items)
    path = "big.npz" if form == "npz" else "big.npy"
    result = gpucli.result("cat", path, "--rows", "2000:2002")
    assert (result["items"], result["device"], result["count"]) == (items[2000:2002].tolist(), None, 600)
    assert f"{items[-1, -1]}]" in gpucli.run("cat", path).out
    assert 0 < sum(bytes_read) < items.nbytes / 5


def test_cat_of_a_huge_file_starts_no_device(gpucli):
    with open("huge.bin", "wb") as file:
        file.seek(10**11 - 16)
        file.write(f32(1, 2, 3, 4).tobytes())
    words = "cat", "huge.bin", "--layout", "f32", "--shape", "-1,4", "--rows", "-1:", "--format", "json"
    outcome = gpucli.installed(*words, env={"PYTHONPROFILEIMPORTTIME": "1", "GPUCLI_DEVICE": "no such adapter"})
    assert (outcome.code, outcome.results[0]["items"], outcome.results[0]["device"]) == (0, [[1, 2, 3, 4]], None)
    assert "_cffi_backend" not in imported(outcome)


def test_cat_keeps_the_shape_unless_it_must_not(gpucli):
    assert_same(gpucli.array("cat", GRID.astype(">i4"), "--chunk-size", 100), GRID)
    assert_same(gpucli.array("cat", np.array(2.5)), 2.5)
    assert_same(gpucli.array("cat", np.zeros((0, 3), "u1"), "--map", "x + 1"), np.zeros((0, 3), "i8"))
    assert_same(gpucli.array("cat", GRID, "--where", "x > 0"), GRID[GRID > 0])
    assert gpucli.last["count"] == np.count_nonzero(GRID > 0) and gpucli.last["device"]
    assert_same(gpucli.array("cat", GRID, GRID[0], "--concat"), np.append(GRID, GRID[0]))
    table = records(name=np.array(["a", "bc"]), size=f32(1, 2))
    assert_same(gpucli.array("cat", table), table)
    assert_same(gpucli.array("cat", table, "--field", "size"), f32(1, 2))


def test_a_table_numbers_rows_as_the_file_does(gpucli):
    lines = gpucli.run("cat", GRID[:, :2], "--rows", "41:43").out.splitlines()
    assert [line.split() for line in lines[-2:]] == [[str(row), *map(str, GRID[row, :2])] for row in (41, 42)]


def test_a_check_makes_cat_read_everything(gpucli):
    np.savez("grid.npz", GRID)
    flip_middle_bit("grid.npz")
    assert_fails(gpucli.run("cat", "grid.npz", "--expect", "count > 0"), 2, "CRC")


def test_cat_converts_archives(gpucli):
    halves = np.array([0x3F80, 0xC000], "u2")
    Path("in.safetensors").write_bytes(safetensors_bytes(a=("BF16", halves), b=("I32", GRID)))
    for words, factor in (([], 1), (["--map", "x * 2"], 2)):
        assert gpucli.run("cat", "in.safetensors", "-o", "out.npz", *words).code == 0
        with np.load("out.npz") as written:
            assert_same(written["a"], f32(1, -2) * factor)
            assert written["b"].tolist() == (GRID.astype("i8") * factor).tolist()


def test_bad_rows_and_shapes(no_kernels):
    GRID.tofile("grid.bin")
    raw = "grid.bin", "--layout", "i32"
    for words, cause in [
        ([GRID, "--rows", "5"], "A:B"),
        ([GRID, "--rows", "::2"], "step"),
        ([np.array(1), "--rows", ":1"], "0-D"),
        ([GRID, "--shape", "37,60"], "header"),
        ([*raw, "--shape", "-1,7"], "2,220 items"),
        ([*raw, "--shape", "60,36"], "2,220 items"),
        ([*raw, "--shape", "-1,-1"], "one may be -1"),
    ]:
        assert_fails(no_kernels.run("cat", *words), 2, cause)


def test_shapes_agree_but_for_axes_of_one(no_kernels):
    np.save("b.npy", GRID[None, :, None, :])
    sums = no_kernels.array("cat", GRID, "--with", "b=b.npy", "--map", "x + b", "--rows", "5:9")
    assert_same(sums, 2 * GRID[5:9].astype("i8"))
    np.save("b.npy", GRID.T)
    assert_fails(no_kernels.run("stats", GRID, "--with", "b=b.npy"), 2, "--with b=b.npy", "(37, 60)", "(60, 37)")


def test_archives_pair_by_name(every_path):
    ours = {f"t{size}": random_array("i2" if size % 2 else "u1", size, size) for size in (5, 0, 300, 9001, 33, 64)}
    theirs = {name: random_array(">i4", len(items)) for name, items in reversed(ours.items())}
    np.savez("a.npz", **ours)
    np.savez_compressed("b.npz", **theirs, extra=np.ones(3, complex))
    words = "reduce", "a.npz", "--with", "b=b.npz", "--format", "json"
    sums = [(ours[name].astype("i8") * theirs[name]).sum() for name in ours]
    assert [each["value"] for each in every_path.run(*words, "--map", "x * b").results] == sums
    assert every_path.result(*words, "--map", "x * b", "--concat", "--array", "t*[13]")["value"] == sums[3] + sums[4]
    weighted = [(np.arange(len(items)) * theirs[name]).sum() for name, items in ours.items()]
    assert [each["value"] for each in every_path.run(*words, "--map", "index * b").results] == weighted


def test_a_member_without_a_partner_spoils_no_other(gpucli):
    np.savez("a.npz", p=f32(1), q=f32(2), r=f32(3))
    np.savez("b.npz", p=f32(10), q=f32(1, 2))
    outcome = gpucli.run("reduce", "a.npz", "--with", "b=b.npz", "--map", "x + b", "--format", "json")
    assert (outcome.code, [each["value"] for each in outcome.results]) == (2, [11])
    assert "a.npz[q]: --with b=b.npz: its shape is (2,)" in outcome.err and "a.npz[r]" in outcome.err
    assert_fails(gpucli.run("reduce", f32(1), "--with", "b=b.npz"), 2, "b.npz[p]")
    each_with_p = gpucli.run("reduce", "a.npz", "--with", "b=b.npz[p]", "--map", "x + b", "--format", "json")
    assert [each["value"] for each in each_with_p.results] == [11, 12, 13]


def test_one_compressed_array_beside_many(gpucli):
    np.savez("a.npz", *(GRID ^ number for number in range(30)))
    np.savez_compressed("b.npz", only=GRID)
    outcome = gpucli.run("reduce", "a.npz", "--with", "b=b.npz[only]", "--map", "x ^ b", "--format", "json")
    assert [each["value"] for each in outcome.results] == [number * GRID.size for number in range(30)]


def test_one_array_beside_joined_inputs(no_kernels):
    np.save("b.npy", GRID)
    assert (
        no_kernels.result("reduce", GRID[:9], GRID[9:], "--concat", "--with", "b=b.npy", "--map", "x == b")["value"]
        == GRID.size
    )
    assert_fails(no_kernels.run("reduce", GRID, GRID, "--concat", "--with", "b=b.npy"), 2, "(60, 37)", "(4440,)")


def test_reading_options_go_to_the_files_that_they_suit(no_kernels):
    GRID.tofile("grid.bin")
    np.save("grid.npy", GRID)
    raw, same = ["--layout", "i32", "--shape", "60,37"], ["--map", "x == b", "--op", "and"]
    assert no_kernels.result("reduce", "grid.bin", "--with", "b=grid.npy", *raw, *same)["value"] is True
    assert no_kernels.result("reduce", "grid.npy", "--with", "b=grid.bin", *raw, *same)["value"] is True
    np.save("labels.npy", np.arange(60))
    columns = ",".join(f"c{number}" for number in range(37))
    assert_same(
        no_kernels.array("cat", GRID, "--columns", columns, "--with", "k=labels.npy", "--map", "c1 + k"),
        GRID[:, 1] + np.arange(60),
    )
    np.save("halves.npy", np.array([0x3F80, 0x4000], "u2").view("V2"))
    viewed = no_kernels.result(
        "cat", np.array([1, 2], "f2"), "--with", "b=halves.npy", "--view", "bf16", "--map", "x + b"
    )
    assert viewed["items"] == [2, 4]
    np.save("labels.npy", np.array([1, 2], "i2"))
    words = np.array([0x3F80, 0x4000], "u2"), "--with", "b=labels.npy", "--view", "bf16"
    assert no_kernels.result("cat", *words, "--map", "x + b")["items"] == [2, 4]


def test_with_a_pipe(no_kernels):
    words = "reduce", GRID, -GRID, "--with", "b=-", "--map", "x == b", "--format", "json"
    outcome = no_kernels.installed(*words, input=npy_bytes(GRID))
    assert [each["value"] for each in outcome.results] == [GRID.size, np.count_nonzero(GRID == -GRID)]
    assert_fails(no_kernels.run("reduce", "-", "--with", "b=-"), 2, "only once")
    assert_fails(no_kernels.run("reduce", GRID, "--with", "b=-", "--view", "f32"), 2, "--view", "pipe")


def test_bad_uses_of_with(no_kernels):
    np.save("b.npy", GRID)
    for words, cause in [
        (["--with", "b.npy"], "NAME=FILE"),
        (["--with", "not=b.npy"], "NAME=FILE"),
        (["--with", "x=b.npy"], "in use"),
        (["--with", "b=b.npy", "--with", "b=b.npy"], "in use"),
        (["--with", "b=absent.npy"], "--with b=absent.npy"),
    ]:
        assert_fails(no_kernels.run("stats", GRID, *words), 2, cause)
    assert_fails(no_kernels.run("cat", records(b=GRID, c=GRID), "--with", "b=b.npy", "--map", "b"), 2, "both")


def test_a_check_accounts_for_the_second_input(no_kernels):
    Path("b.npy").write_bytes(npy_bytes(GRID) * 2)
    outcome = no_kernels.run("stats", GRID, "--with", "b=b.npy", "--map", "b", "--expect", "nan == 0")
    assert outcome.code == 2 and "further array" in outcome.err
