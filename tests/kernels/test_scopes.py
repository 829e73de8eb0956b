"""Several axes, several keys and --offsets. test_random_jobs.py crosses them with every aggregate and view."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import assert_fails, assert_same, assert_summaries, f32, random_array, records

from gpucli.io.storage.base import DiskFile

BOX = np.arange(24, dtype="i4").reshape(2, 3, 4)
AFFINE = """
struct Item { a: u32, b: u32 }
fn identity() -> Item { return Item(1u, 0u); }
fn combine(f: Item, g: Item) -> Item { return Item(f.a * g.a, f.b * g.a + g.b); }
"""


def items(gpucli, *words):
    return gpucli.result(*words)["items"]


def test_several_axes(both):
    assert items(both, "reduce", BOX, "--axis", "1,2") == [66, 210]
    assert items(both, "reduce", BOX, "--axis", -1, "--axis", 1) == [66, 210]
    assert items(both, "argmax", BOX, "--axis", "0,2") == [7, 7, 7]
    assert_same(both.array("reduce", BOX, "--axis", "0,1,2"), np.int64(276))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((300, 5, 7), (0, 2)), ((3, 2, 2600), (0, 2)), ((2, 40, 30, 3, 4), (1, 3)), ((9, 3, 8, 2, 7), (0, 2, 4))],
    ids=["lines outgrow a chunk", "so does their last axis", "within other axes", "three runs of axes"],
)
def test_axes_that_are_not_neighbours(tiny_path, shape, axes):
    data, text = random_array("i4", shape) % 50, ",".join(map(str, axes))
    lines = np.moveaxis(data, axes, range(-len(axes), 0)).reshape(*np.delete(shape, axes), -1)
    assert_same(tiny_path.array("reduce", data, "--axis", text), data.sum(axes))
    assert_same(tiny_path.array("argmin", data, "--axis", text), lines.argmin(-1))


def test_a_line_with_no_item(both):
    floats, where = f32(5, 0, 7, -3, -9, -4).reshape(2, 3), ("--axis", 1, "--where", "x > 0")
    assert items(both, "reduce", floats, *where) == [12, 0]
    assert items(both, "reduce", floats, *where, "--op", "min") == [5, "nan"]
    assert items(both, "argmax", floats, *where) == [2, -1]
    integers = floats.astype("i2")
    assert_fails(both.run("reduce", integers, *where, "--op", "min"), 2, "no item", "--initial")
    assert items(both, "reduce", integers, *where, "--op", "min", "--initial", 6) == [5, 6]
    assert items(both, "reduce", integers, "--axis", 1, "--where", "x != 0", "--op", "max") == [7, -3]
    found = both.array("stats", integers, *where, "--percentiles", 50)
    assert_summaries(found, [np.array([5, 7]), np.array([], int)], [50])
    assert_fails(both.run("stats", np.full((1, 1), 2**60), *where), 2, "f64(x)")
    dates = np.array([[3, 1], [0, 0]], "M8[D]")
    found = both.array("reduce", dates, "--axis", 1, "--where", "x > '1970-01-01'", "--op", "min")
    assert_same(found, np.array(["1970-01-02", "NaT"], "M8[D]"))


def test_offsets(both):
    np.save("at.npy", [0, 2, 2, 3])
    words = np.array([1, 2, 3], "i4"), "--offsets", "at.npy"
    assert items(both, "reduce", *words) == [3, 0, 3]
    assert items(both, "scan", *words) == [1, 3, 3]
    assert items(both, "argmax", *words) == [1, -1, 2]
    assert items(both, "scan", *words, "--exclusive", "--append-total", "--initial", 10) == [10, 11, 13, 10, 10, 13]
    assert items(both, "argmax", np.array([9, 1, 2, 3], "i4"), "--offsets", "at.npy", "--rows", "1:") == [2, -1, 3]
    np.save("none.npy", [0])
    assert items(both, "reduce", f32(), "--offsets", "none.npy") == []


def test_segments_around_pieces_and_chunks(tiny_path):
    sizes = [0] * 400 + [1, 63, 64, 65, 0, 2500, 2501, 0, 0, 1024, 1025, 4097, 6000, *[3] * 500, 0]
    np.save("at.npy", offsets := np.cumsum([0, *sizes]))
    data = random_array("i4", offsets[-1])
    parts, words = np.split(data, offsets[1:-1]), (data, "--offsets", "at.npy")
    assert_same(tiny_path.array("reduce", *words), [part.sum() for part in parts])
    expected = np.concatenate([np.append(0, part.cumsum()) for part in parts])
    assert_same(tiny_path.array("scan", *words, "--exclusive", "--append-total"), expected)
    assert_summaries(tiny_path.array("stats", *words, "--percentiles", 25), parts, [25])


@pytest.mark.parametrize(
    ("offsets", "phrase"),
    [
        ([0, 2, 1, 3], "2 is followed by 1 at position 2"),
        ([1, 2, 3], "start at 0"),
        ([0, 2], "ends at 2, but the input has 3 items"),
        ([0.0, 3.0], "integers"),
        (np.zeros(0, int), "n + 1"),
        ([[0, 1], [2, 3]], "(2, 2)"),
    ],
)
def test_bad_offsets(no_kernels, offsets, phrase):
    assert_fails(no_kernels.run("reduce", f32(1, 2, 3), "--offsets", np.array(offsets)), 2, phrase)


def test_a_users_operator_keeps_its_order_in_every_scope(gpucli):
    Path("affine.wgsl").write_text(AFFINE)
    steps = records(a=random_array("u4", (30, 4, 50)) | 1, b=random_array("u4", (30, 4, 50), 1))
    tiny = gpucli.with_options("--op-file", "affine.wgsl", "--chunk-size", "4KiB")

    def composed(line):
        a, b = 1, 0
        for factor, term in line.reshape(-1).tolist():
            a, b = a * factor % 2**32, (b * factor + term) % 2**32
        return a, b

    assert tiny.array("reduce", steps, "--axis", "0,2").tolist() == [composed(steps[:, at]) for at in range(4)]
    np.save("at.npy", offsets := [0, 0, 70, 4000, 4000, 6000])
    parts = np.split(steps.reshape(-1), offsets[1:-1])
    assert tiny.array("reduce", steps, "--offsets", "at.npy").tolist() == list(map(composed, parts))
    assert tiny.array("scan", steps, "--offsets", "at.npy")[[69, 3999, -1]].tolist() == [
        composed(parts[at]) for at in (1, 2, 4)
    ]


def test_the_names_of_keys(both):
    table = records(t=np.array([7200, 10, 7300, 20]), v=f32(1, 2, 4, 8), shop=np.array([1, 1, 1, 0], "u1"))
    found = both.array("reduce", table, "--by", "hour = t // 3600, shop")
    assert (found.dtype.names, found.tolist()) == (
        ("hour", "shop", "count", "value"),
        [(0, 0, 1, 8), (0, 1, 1, 2), (2, 1, 2, 5)],
    )
    np.save("k,1.npy", [5, 5, 5, 5])
    found = both.array("argmax", table, "--field", "v", "--by", "min(t, 15),shop", "--by", "k,1.npy")
    assert found.dtype.names == ("key0", "shop", "key2", "count", "index", "value")
    assert both.array("reduce", table, "--field", "v", "--by", "s = shop").dtype.names[0] == "s"
    assert both.array("reduce", table, "--field", "v", "--by", "shop == 1").dtype.names[0] == "key"
    assert_fails(both.run("reduce", table, "--by", "count = t, shop"), 2, "'count'")
    assert_fails(both.run("stats", table, "--field", "v", "--by", "t, mean = shop"), 2, "'mean'")
    assert_fails(both.run("reduce", table, "--by", "shop = t, shop"), 2, "two keys named 'shop'")


def test_several_wide_keys_spill_and_merge(both):
    random = np.random.default_rng(0)
    table = records(
        a=random.integers(-3, 3, 9000) << 60, b=random.integers(0, 900, 9000) / 7, v=random.integers(0, 9, 9000)
    )
    keys, owners, counts = np.unique(table[["a", "b"]], return_inverse=True, return_counts=True)
    found = both.array("reduce", table, "--by", "a,b", "--gpu-memory", "1MiB")
    assert_same(
        found, records(a=keys["a"], b=keys["b"], count=counts, value=np.bincount(owners, table["v"]).astype(int))
    )


def test_refusals(no_kernels):
    np.save("at.npy", [0, 24])
    for scopes in (
        ["--axis", 0, "--offsets", "at.npy"],
        ["--by", "x", "--offsets", "at.npy"],
        ["--by", "x", "--axis", 0],
    ):
        assert_fails(no_kernels.run("reduce", BOX, *scopes), 2, "cannot be combined", scopes[0], scopes[2])
    assert_fails(no_kernels.run("reduce", BOX, "--axis", "2,-1"), 2, "twice")
    assert_fails(no_kernels.run("reduce", BOX, "--axis", "1.5"), 2, "'1.5'")
    assert_fails(no_kernels.run("scan", BOX, "--axis", 0, "--where", "x > 0"), 2, "--where")
    assert_fails(no_kernels.run("reduce", BOX, "--op", "mode"), 2, "logsumexp", "'mode'")


def test_a_scalar_is_written_as_a_0_d_array(both):
    assert_same(both.array("reduce", BOX), np.int64(276))
    assert (both.last["value"], both.last["shape"]) == (276, [])
    assert_same(both.array("reduce", f32(), "--op", "max"), np.float32("nan"))
    assert_fails(both.run("reduce", BOX[:0], "--op", "max", "-o", "none.npy"), 2, "--initial")


@pytest.mark.parametrize("scope", [[], ["--axis", 0], ["--by", "k"]], ids=str)
def test_stats_reads_records_once_for_all_their_fields(both, monkeypatch, scope):
    columns = {f"f{at}": random_array("fi"[at % 2] + "4", 3000, at) for at in range(7)}
    keys = np.arange(3000, dtype="i4") % 2
    np.save("r.npy", table := records(**columns, **({"k": keys} if "k" in scope else {})))
    sizes, read = [], DiskFile.read
    monkeypatch.setattr(DiskFile, "read", lambda file, at, into: sizes.append(len(into)) or read(file, at, into))
    results = both.results("stats", "r.npy", *scope, *(["-o", "out.npz"] if scope else []))
    assert table.nbytes <= sum(sizes) < table.nbytes + 2000
    for result, (name, column) in zip(results, columns.items(), strict=True):
        if scope:
            parts = [column[::2], column[1::2]] if "k" in scope else [column]
            assert_summaries(np.load("out.npz")[f"r.{name}"].reshape(-1), parts)
        else:
            assert (result["field"], result["zeros"]) == (name, np.count_nonzero(column == 0))


def test_percentiles_of_each_field(both):
    table = records(
        a=random_array("f4", 5000, special=False), b=random_array("i2", 5000), c=random_array("f8", 5000, 1, False)
    )
    found = [result["p30"] for result in both.results("stats", table, "--percentiles", 30)]
    assert found == pytest.approx([np.percentile(table[name].astype("f8"), 30) for name in "abc"])


@pytest.mark.parametrize("write", [pq.write_table, pa.feather.write_feather], ids=["parquet", "arrow"])
def test_a_wide_table(both, write):
    values = np.arange(70 * 5, dtype="f4").reshape(70, 5)
    write(pa.table({f"c{at}": pa.array(row, mask=row == 333) for at, row in enumerate(values)}), "a")
    results = both.results("stats", "a")
    assert [(each["max"], each["nulls"]) for each in results] == [(row.max(), int(333 in row)) for row in values]
    values[61, 2] += 2
    write(pa.table({f"c{at}": pa.array(row, mask=row == 333) for at, row in enumerate(values)}), "b")
    (result,) = both.run("compare", "a", "b", "--format", "json").results
    assert (result["status"], result["mismatched"], result["index"], result["max_abs"]) == ("differs", 1, 2, 2)
