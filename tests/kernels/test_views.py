"""--slice, a --with that broadcasts, and index[N]. test_random_jobs.py crosses them with every scope."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Gpucli, assert_fails, assert_same, f32, npy_bytes, random_array, records, sparse_npy

from gpucli.io.formats import hdf5
from gpucli.io.storage import chunk_grid
from gpucli.io.storage.base import DiskFile

BOX = np.arange(24, dtype="i4").reshape(2, 3, 4)
GRID = random_array("i4", (60, 90)) % 1000
PART, PART_TEXT = np.s_[7:50:3, 20:], "7:50:3,20:"
POSITIONS = np.arange(GRID.size).reshape(GRID.shape)[PART]


@pytest.mark.parametrize("text", ["1,::2,1:3", ":,-1", "...,2", "1,2,3", "[0:1]", "5:,:", ":,1:2,::9", "-2,...,:-1"])
@pytest.mark.parametrize("order", "CF")
def test_slices_are_numpys(no_kernels, text, order):
    expected = eval(f"BOX[{text.strip('[]')}]")
    assert_same(no_kernels.array("cat", np.asarray(BOX, order=order), "--slice", text), expected)
    assert Gpucli().result("info", BOX, "--slice", text)["shape"] == list(expected.shape)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["--slice", "::-1"], "positive steps"),
        (["--slice", "::0"], "positive steps"),
        (["--slice", "0,0,0,0"], "4 axes"),
        (["--slice", "0,3"], "index 3 is out of range for axis 1"),
        (["--slice", "0,,1"], "as in 20:60"),
        (["--slice", "...,..."], "as in 20:60"),
        (["--slice", "0", "--rows", ":1"], "only one"),
    ],
)
def test_bad_slices(no_kernels, words, phrase):
    assert_fails(no_kernels.run("cat", BOX, *words), 2, phrase)


def test_reported_positions_are_those_in_the_file(both):
    part, words = GRID[PART], (GRID, "--slice", PART_TEXT)
    result, index = both.result("argmin", *words), POSITIONS.flat[part.argmin()]
    assert (result["index"], result["coords"]) == (index, [index // 90, index % 90])
    assert_same(both.array("compact", *words, "--where", "x < 99", "--indices"), POSITIONS[part < 99])
    assert_same(both.array("sort", *words, "--indices"), POSITIONS.flat[part.argsort(None, "stable")])
    assert_same(both.array("sort", *words, "--indices", "--axis", 0), 7 + 3 * part.argsort(0, "stable"))
    assert_same(both.array("cat", *words, "--map", "index"), POSITIONS)
    assert_same(both.array("cat", *words, "--map", "index[0] * 90 + index[-1]"), POSITIONS)
    assert_same(both.array("cat", BOX, "--slice", ":,2,1:", "--map", "index[1]"), np.array([[1, 2, 3]] * 2))
    changed = GRID.copy()
    changed[[8, 10], [30, 21]] += 5
    outcome = both.run("compare", changed, *words, "--format", "json")
    assert [outcome.results[0][name] for name in ("mismatched", "coords", "max_abs_index")] == [1, [10, 21], 921]
    assert f"{changed[10, 21]} against {GRID[10, 21]}" in outcome.err


def test_a_mask_may_cover_the_file_or_the_slice(both):
    marks, words = GRID % 3 == 0, (GRID, "--slice", PART_TEXT, "--mask")
    for mask in (marks, marks[PART], np.packbits(marks, bitorder="little")):
        assert_same(both.array("compact", *words, mask), GRID[PART][marks[PART]])
    rows = np.arange(60) % 2 == 0
    assert_same(both.array("compact", *words, rows, "--axis", 0), GRID[PART][rows[7:50:3]])
    assert_same(both.array("compact", *words, rows, "--axis", 0, "--indices"), np.arange(10, 50, 6))


def test_slices_of_pipes_and_tables(no_kernels):
    outcome = no_kernels.installed(
        "cat", "-", "--slice", PART_TEXT, "--format", "json", "--show", "all", input=npy_bytes(GRID)
    )
    assert outcome.results[0]["items"] == GRID[PART].tolist()
    pq.write_table(pa.table({"v": [1, None, 3, 4, None, 6, 7], "s": list("abcdefg")}), "t")
    result = no_kernels.result("reduce", "t", "--field", "v", "--slice", "::2")
    assert (result["value"], result["nulls"]) == (11, 1)
    pq.write_table(pa.table({"v": [1, None, 3, 4, None, 6, 7], "s": list("aXcdefY")}), "u")
    outcome = no_kernels.run("compare", "t", "u", "--slice", "::2", "--format", "json")
    assert (outcome.code, outcome.results[0]["index"]) == (1, 6) and "'Y'" in outcome.err


def test_only_what_a_slice_needs_is_read(no_kernels, monkeypatch):
    sparse_npy("big.npy", "u1", 1 << 30)[[5 << 20, 900 << 20]] = 1, 2
    sizes, read = [], DiskFile.read
    monkeypatch.setattr(DiskFile, "read", lambda file, at, into: sizes.append(len(into)) or read(file, at, into))
    assert no_kernels.result("reduce", "big.npy", "--slice", f"::{1 << 20}")["value"] == 3 and sum(sizes) < 1 << 16

    with h5py.File("grid.h5", "w") as file:
        file.create_dataset("x", data=GRID, chunks=(10, 10), compression="gzip")
    boxes, decode = [], hdf5._Dataset.decode
    monkeypatch.setattr(chunk_grid, "_BLOCK_SIZE", 1)
    monkeypatch.setattr(hdf5._Dataset, "decode", lambda array, box: boxes.append(box) or decode(array, box))
    assert_same(no_kernels.array("cat", "grid.h5", "--slice", "::25,12:28"), GRID[::25, 12:28])
    assert len(boxes) == 6


def test_broadcasting(both):
    np.save("s.npy", f32(10, 100))
    words = "cat", f32(1, 2, 3, 4).reshape(2, 2), "--with", "s=s.npy", "--map"
    assert both.result(*words, "x * s")["items"] == [[10, 200], [30, 400]]
    assert both.result(*words, "x * s[:, None]")["items"] == [[10, 20], [300, 400]]
    assert both.result(*words, "s[..., None] + s[None, :]")["items"] == [[20, 110], [110, 200]]
    np.save("r.npy", records(a=np.arange(3, dtype="i2"), b=np.arange(3) * 100, c=f32(0, 0, 0)))
    assert_same(
        both.array("cat", BOX, "--with", "r=r.npy", "--map", "x + r.b[:, None]"), BOX + np.arange(3)[:, None] * 100
    )
    pq.write_table(pa.table({"w": [1, 0, 0, 2], "name": list("abcd")}), "t")
    assert both.result("reduce", BOX, "--with", "t=t", "--map", "x * t.w")["value"] == (BOX * [1, 0, 0, 2]).sum()


@pytest.mark.matrix
@pytest.mark.parametrize("shape", [(), (7, 1, 1, 1), (9, 1, 1), (7, 1, 13, 1), (9, 1, 11), (1, 9, 13, 11)], ids=str)
def test_each_chunk_finds_its_part_of_a_broadcast(tiny_path, shape):
    data, small = random_array("i4", (7, 9, 13, 11)), random_array("i2", shape)
    np.save("s.npy", small)
    words, sums = (data, "--with", "s=s.npy", "--map", "x + s"), data.astype("i8") + small
    assert_same(tiny_path.array("cat", *words), sums)
    assert_same(tiny_path.array("reduce", *words, "--axis", 0), sums.sum(0))  # Its chunks' rows lie apart.


def test_other_commands_take_a_broadcast(both):
    np.save("s.npy", small := np.arange(60)[:, None] * 7 % 11)
    words, sums = (GRID, "--with", "s=s.npy", "--map", "x + s"), GRID + small
    assert_same(both.array("sort", *words, "--axis", 0), np.sort(sums, 0))
    assert_same(both.array("take", *words, "--at", np.array([3, 0]), "--axis", 1), sums[:, [3, 0]])
    assert_same(
        both.array("mask", GRID, "--with", "s=s.npy", "--where", "s > 5"), np.broadcast_to(small > 5, GRID.shape)
    )
    assert (
        both.array("reduce", GRID, "--with", "s=s.npy", "--by", "s")["count"].tolist()
        == (np.bincount(small.flat) * 90).tolist()
    )
    np.savez("m.npz", a=GRID, b=-GRID)
    assert [each["value"] for each in both.results("reduce", "m.npz", *words[1:])] == [sums.sum(), (small - GRID).sum()]


def test_a_broadcast_array_goes_up_at_its_own_size(gpucli):
    np.save("s.npy", np.ones(90, "i4"))
    passes = gpucli.result("reduce", GRID, "--with", "s=s.npy", "--map", "x * s", "--timings")["passes"]
    assert [row["bytes"] for row in passes if row["pass"] == "upload"] == [GRID.nbytes + 360]


def test_what_cannot_broadcast(no_kernels):
    np.save("s.npy", f32(1, 2))

    def mapped(data, text):
        return no_kernels.run("cat", data, "--with", "s=s.npy", "--map", text)

    assert_fails(mapped(BOX[0].T[:2], "x * s"), 2, "(2,)", "(2, 3)", "s[:, None]")
    assert_fails(mapped(f32(1, 2), "x * s[:, None]"), 2, "(2, 1)", "(2,)")
    assert_fails(mapped(f32(1), "x * s"), 2, "cannot broadcast")
    assert_fails(mapped(f32(1, 2), "x * s[:, :]"), 2, "does not fit")
    assert_fails(mapped(f32(1, 2), "x[:, None] * s"), 2, "only a --with")
    assert_fails(mapped(f32(1, 2), "s * index[1]"), 2, "index[1]", "1-D")
    assert_fails(no_kernels.run("reduce", BOX[:, :, :2], "--by", "s.npy"), 2, "shape")
    assert (
        no_kernels.run("compare", np.ones((2, 2), "f4"), f32(1, 1), "--format", "json").results[0]["status"] == "shape"
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_concat_with_an_axis_joins_rows(both, axis):
    words = GRID[:13], GRID[13:], "--concat", "--axis", axis
    assert_same(both.array("reduce", *words), GRID.sum(axis, "i8"))
    assert_same(both.array("argmin", *words), GRID.argmin(axis))
    assert_same(both.array("scan", *words), GRID.cumsum(axis, "i8"))
    assert_same(both.array("sort", *words), np.sort(GRID, axis))
    assert_same(both.array("reduce", *words, "--slice", PART_TEXT), GRID[PART].sum(axis, "i8"))
    assert_fails(both.run("reduce", GRID, GRID.T, "--concat", "--axis", axis), 2, "rows of one shape")


def test_a_slice_of_joined_members_and_their_partners(both):
    np.savez("x.npz", a=GRID[:13], b=GRID[13:])
    np.savez("w.npz", a=-GRID[:13] // 7, b=-GRID[13:] // 7)
    words = "x.npz", "--concat", "--with", "w=w.npz", "--map", "x + w"
    assert_same(both.array("cat", *words, "--slice", PART_TEXT), (GRID + -GRID // 7)[PART].ravel().astype("i8"))
    assert_same(both.array("reduce", *words, "--axis", 0), (GRID + -GRID // 7).sum(0, "i8"))


def test_a_table_that_broadcasts_minds_only_the_nulls_of_columns_in_use(both):
    pq.write_table(pa.table({"c": [1.0, 5.0], "d": [1, None]}), "s.parquet")
    words = np.array([[1.0, 2], [3, 4]]), "--with", "s=s.parquet", "--map"
    assert_same(both.array("cat", *words, "where(x > 1, s.c, x)"), np.array([[1.0, 5], [1, 5]]))
    assert_fails(both.run("cat", *words, "where(x > 1, s.d, 0)"), 2, "column 'd' has nulls", "broadcasts")
    assert_fails(both.run("cat", *words, "s.e"), 2, "s.c, s.d")


def test_an_empty_axis_under_a_condition_gives_nan(both):
    words = np.zeros((2, 0), "f4"), "--axis", 1, "--op", "min"
    assert_same(both.array("reduce", *words, "--where", "x > 0"), f32(np.nan, np.nan))
    assert_fails(both.run("reduce", *words), 2, "--initial")


def test_columns_of_a_wide_table_share_dispatches_and_name_only_their_own_type(both):
    columns = {f"c{at}": GRID[:, at % 90].astype(["i4", "f4", "i2"][at % 3]) + at for at in range(101)}
    pq.write_table(pa.table(columns), "wide.parquet")
    np.save("wide.npy", np.rec.fromarrays(list(columns.values()), names=list(columns)))
    for path in ("wide.parquet", "wide.npy"):
        results = both.run("stats", path, "--percentiles", 50, "--format", "json").results
        assert [each["dtype"] for each in results[:3]] == ["c0:i32", "c1:f32", "c2:i16"]
        found = [(each["field"], each["min"], each["p50"]) for each in results]
        assert found == [(name, items.min(), np.median(items)) for name, items in columns.items()]


def test_a_baseline_that_names_every_field_of_wide_records_is_of_the_same_work(gpucli, monkeypatch):
    monkeypatch.setattr("gpucli.inputs.fields._WIDEST_TYPE", 3)  # A profile of each of 101 fields would take seconds.
    items = np.zeros(5, [(f"c{at}", "f4") for at in range(4)])
    words = "profile", "stats", items, "--repeat", 1, "--warmup", 0
    rows = "".join(f'"{{0}}",c{at},gpu,stats.level.0,1000000000\n' for at in range(4))
    for type, code in (("f32", 0), ("f64", 2)):
        with open("old.csv", "w") as file:
            file.write("dtype,field,kind,pass,median_ns\n" + rows.format(",".join(f"c{at}:{type}" for at in range(4))))
        outcome = gpucli.run(*words, "--baseline", "old.csv", "--format", "json")
        assert (outcome.code, "of other work" in outcome.err) == (code, bool(code))
