"""Small arrays run together, and each comes out as it would alone."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import (
    SIZES,
    assert_accurate,
    assert_rounded,
    assert_same,
    assert_stats,
    f32,
    flip_middle_bit,
    limit_descriptors,
    npy_bytes,
    random_array,
    records,
    rows,
    safetensors_bytes,
    true_products,
)

from gpucli.gpu.device import Device
from gpucli.jobs import local

KINDS = ["f4", "i2", ">u8", "f2"]
ARRAYS = {
    f"a{number}": random_array(KINDS[number % 4], size, size, special=False)
    for number, size in enumerate(np.random.default_rng(0).permutation(SIZES[1:]))
}


def saved_as(form):
    if form == "files":
        for name, array in ARRAYS.items():
            np.save(name, array)
        return [f"{name}.npy" for name in ARRAYS]
    (np.savez_compressed if form == "deflated" else np.savez)("all.npz", **ARRAYS)
    return ["all.npz"]


def count_submissions(monkeypatch):
    calls, submit = [], Device.submit
    monkeypatch.setattr(Device, "submit", lambda *arguments: calls.append(None) or submit(*arguments))
    return calls


@pytest.mark.parametrize("form", ["files", "stored", "deflated"])
@pytest.mark.subgroups
def test_sizes_and_types_in_one_job(every_path, form):
    paths, arrays = saved_as(form), ARRAYS.values()
    found = every_path.results("argmax", *paths)
    assert [each["array"] or each["file"][:-4] for each in found] == list(ARRAYS)
    assert [(each["index"], each["count"]) for each in found] == [(array.argmax(), len(array)) for array in arrays]
    selected = [each["selected"] for each in every_path.results("mask", *paths, "--where", "x > 50")]
    assert selected == [np.count_nonzero(array > 50) for array in arrays]


def test_reduce_stats_and_histogram(tiny_path):
    (path,) = saved_as("stored")
    lowest = tiny_path.results("reduce", path, "--op", "min")
    for array, least, stats in zip(ARRAYS.values(), lowest, tiny_path.results("stats", path), strict=True):
        assert array.dtype.type(least["value"]) == array.min()
        assert_stats(stats, array)
    floats = [name for name, array in ARRAYS.items() if array.dtype == "f4"]
    for name, found in zip(
        floats, tiny_path.results("histogram", path, *(f"--array={n}" for n in floats)), strict=True
    ):
        assert found["counts"] == np.histogram(ARRAYS[name])[0].tolist()


NORMAL = np.random.default_rng(1).normal(size=50_000).astype("f4")
# Some of these need a second round, and some a second level.
NEIGHBOURS = {
    "plain": NORMAL,
    "offset": NORMAL[:9001] + np.float32(1e4),
    "near one": NORMAL[:9001] / 100 + 1,
    "tiny": NORMAL[:333] * np.float32(1e-40),
    "empty": NORMAL[:0],
    "huge": NORMAL[:77] * np.float32(1e35),
    "broken": f32(np.nan, np.inf, 2),
    "constant": np.full(5000, 0.1, "f4"),
}


def assert_sum(result, items):
    if np.isnan(items).any():
        assert result["value"] == "nan"
    else:
        assert_accurate(np.float32(result["value"]), items, fold=np.sum)


def assert_product(result, items):
    assert_rounded(np.float32(result["value"]), true_products(np.append(1, items), "f4")[-1])


def assert_least_number(result, items):
    assert result["index"] == (np.nanargmin(items) if len(items) else None)


@pytest.mark.parametrize(
    ("words", "assert_right"),
    [
        (["stats"], assert_stats),
        (["reduce"], assert_sum),
        (["reduce", "--op", "prod"], assert_product),
        (["argmin", "--skip-nan"], assert_least_number),
    ],
)
def test_a_result_does_not_depend_on_its_neighbours(gpucli, words, assert_right):
    np.savez("all.npz", **NEIGHBOURS)
    for result, (name, items) in zip(gpucli.results(*words, "all.npz"), NEIGHBOURS.items(), strict=True):
        assert_right(result, items)
        assert result == gpucli.result(*words, "all.npz", "--array", name)


def test_stats_far_from_one(tiny_path):
    normal = np.random.default_rng(2).normal(size=700)
    scales = [1e-43, 1e-25, 2.0**-32, 1e-9, 1, 2.0**38, 1e13, 1e33]
    arrays = [((normal + mean) * scale).astype("f4") for scale in scales for mean in (0, 1000)]
    np.savez("all.npz", *arrays)
    for array, found in zip(arrays, tiny_path.results("stats", "all.npz"), strict=True):
        assert_stats(found, array)


def test_arrays_go_to_an_archive(tiny_path):
    grids = {f"g{at}": random_array("i2", (3 + at, 7 + at % 3), at) for at in range(150)}
    grids["fortran"] = np.asfortranarray(grids["g9"])
    np.savez("all.npz", **grids)
    for words, expected in [
        (["argmin", "--axis", 0], lambda grid: grid.argmin(0)),
        (["reduce", "--axis", 1], lambda grid: grid.sum(1)),
        (["mask", "--where", "x < 0"], lambda grid: grid < 0),
        (["mask", "--where", "x < 0", "--as", "bits"], lambda grid: np.packbits(grid < 0, bitorder="little")),
    ]:
        tiny_path.results(*words, "all.npz", "-o", "out.npz")
        with np.load("out.npz") as written:
            assert list(written) == list(grids)
            for name, grid in grids.items():
                assert_same(written[name], expected(grid))


def test_records_and_fortran_order_among_others(gpucli):
    table = records(a=random_array("u1", 900), b=random_array("i8", 900), c=random_array("i2", 900))
    grid = np.asfortranarray(random_array("u1", (40, 30)) // 64)
    np.savez("tables.npz", one=table, two=table[::-1], three=table[5:99])
    found = gpucli.results("argmin", "tables.npz", "--field", "b", "--where", "a < c")
    for each, items in zip(found, (table, table[::-1], table[5:99]), strict=True):
        kept = np.flatnonzero(items["a"] < items["c"])
        assert each["index"] == kept[items["b"][kept].argmin()] and each["record"]["c"] == items["c"][each["index"]]
    np.savez("grids.npz", f=grid, c=np.ascontiguousarray(grid), t=grid[1:].T.copy("F"))
    assert [each["index"] for each in gpucli.results("argmax", "grids.npz")] == [
        grid.argmax(),
        grid.argmax(),
        grid[1:].T.argmax(),
    ]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_bad_input_spoils_no_other(gpucli, compression):
    good = random_array("u4", 30_000)
    with zipfile.ZipFile("some.npz", "w", compression) as archive:
        for name in ("before", "damaged", "after"):
            archive.writestr(f"{name}.npy", npy_bytes(good))
    flip_middle_bit("some.npz")
    Path("short.npy").write_bytes(npy_bytes(good)[:-9])
    np.save("table.npy", records(a=good, b=good, c=good))
    np.save("good.npy", good)
    outcome = gpucli.run("argmax", "short.npy", "some.npz", "missing.npy", "table.npy", "good.npy", "--format", "json")
    assert [(each["array"], each["value"]) for each in outcome.results] == [
        (name, good.max()) for name in ("before", "after", None)
    ]
    subjects = {line.split(": ")[1] for line in outcome.err.splitlines()}
    assert (outcome.code, subjects) == (2, {"short.npy", "some.npz[damaged]", "missing.npy", "table.npy"})


def test_ten_thousand_tensors_take_few_submissions(gpucli, monkeypatch):
    tensors = np.random.default_rng(3).normal(5, 1, (10_000, 100)).astype("f4")
    Path("m.safetensors").write_bytes(safetensors_bytes(**{f"t{at}": ("F32", row) for at, row in enumerate(tensors)}))
    submissions = count_submissions(monkeypatch)
    found = gpucli.results("stats", "m.safetensors")
    assert 0 < len(submissions) < 50
    np.testing.assert_allclose([each["std"] for each in found], tensors.std(1, "f8"), rtol=1e-5)


@pytest.mark.parametrize("limit", [64, 1024])
def test_more_files_than_descriptors(gpucli, limit):
    for number in range(1200):
        np.save(f"{number}.npy", np.array([5, number % 7]))
    paths = [f"{number}.npy" for number in range(1200)]
    outcome = gpucli.installed("argmin", *paths, "--format=csv", preexec_fn=limit_descriptors(limit))
    assert (outcome.code, outcome.err) == (0, "")
    assert [int(row["value"]) for row in rows(outcome.out)] == [min(5, number % 7) for number in range(1200)]


@pytest.mark.parametrize(("order", "options"), [("C", ["--axis", 0]), ("F", [])])
def test_more_temporary_copies_than_descriptors(gpucli, order, options):
    arrays = [np.array(random_array("i4", (3, 4), seed), order=order) for seed in range(300)]
    np.savez_compressed("many.npz", *arrays)
    outcome = gpucli.installed("reduce", "many.npz", *options, "--format=json", preexec_fn=limit_descriptors(128))
    assert (outcome.code, outcome.err) == (0, "")
    found = [result["items" if options else "value"] for result in outcome.results]
    assert found == [array.sum(axis=0 if options else None).tolist() for array in arrays]


def test_a_batch_that_does_not_fit_runs_one_by_one(gpucli, limit_buffers):
    refused = limit_buffers(600_000)
    arrays = [random_array("u4", 50_000, seed) for seed in range(12)]
    np.savez("all.npz", *arrays)
    found = gpucli.results("reduce", "all.npz", "--chunk-size", "1MiB")
    assert refused and [each["value"] for each in found] == [array.sum() for array in arrays]


def test_progress_covers_the_whole_job(gpucli, monkeypatch):
    sizes = [100, 200, 30_000, 300, 400]
    for at, size in enumerate(sizes):
        np.save(f"{at}.npy", np.ones(size, "u4"))
    shown, run = [], local.run_locally
    monkeypatch.setattr(
        "gpucli.cli.starting.run_locally", lambda job, *_: run(job, lambda *figures: shown.append(figures))
    )
    gpucli.results("reduce", *(f"{at}.npy" for at in range(5)), "--chunk-size", "16KiB")
    done, totals = zip(*shown, strict=True)
    assert set(totals) == {sum(Path(f"{at}.npy").stat().st_size for at in range(5))}
    assert list(done) == sorted(done) and len(set(done)) > 5 and done[-1] == 4 * sum(sizes[:3])


def test_an_array_of_nearly_a_chunk_rounds_alike_in_a_batch_and_alone(gpucli):
    """Its items of 12 bytes would fit a software adapter's batch, but alone they make two chunks."""
    data = np.zeros(1_300_000, "f4,f4,f4")
    data["f0"] = np.random.default_rng(3).normal(size=len(data))
    batched, alone = (gpucli.result("reduce", data, "--field", "f0", *more)["value"] for more in ([], ["--timings"]))
    assert batched == alone == pytest.approx(data["f0"].sum(dtype="f8"), abs=0.01)
