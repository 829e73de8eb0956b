"""`--device cpu`: its threads, and the shortcuts that only it takes. The other files run it beside the kernels."""

import errno
import io
import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from support import assert_fails, assert_same, assert_summaries, random_array, records

from gpucli.ground import cores
from gpucli.io.source import Source
from gpucli.io.storage.base import DiskFile, InMemory, ScratchFile
from gpucli.phases import sorted_runs
from gpucli.runtime import numpy_runner
from gpucli.types.layout import Layout

FLOATS = np.random.default_rng(0).lognormal(0, 8, 60_000) * np.resize([1, -1], 60_000)
KEYS = np.random.default_rng(1).integers(50, size=len(FLOATS))


@pytest.fixture
def threads(no_kernels, monkeypatch):
    """The command with this many threads, and with many chunks for each."""

    def with_threads(count):
        monkeypatch.setattr(numpy_runner, "usable_cores", lambda: count)
        return no_kernels.with_options("--chunk-size", "8KiB")

    return with_threads


def stable_order(values, descending):
    """NaN goes last in both directions."""
    _, ranks = np.unique(values, return_inverse=True)
    return np.lexsort((-ranks if descending else ranks, np.isnan(values)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "line",
    [
        "reduce",
        "stats",
        "scan -o out.npy",
        "scan --by keys.npy -o out.npy",
        "reduce --by keys.npy -o out.npy",
        "stats --by keys.npy -o out.npy",
        "compare other.npy --rtol 1e9",
    ],
)
def test_floats_do_not_depend_on_threads_or_memory(threads, line, dtype):
    np.save("keys.npy", KEYS)
    np.save("other.npy", (FLOATS * 1.01).astype(dtype))
    command, *words = line.split()
    seen = set()
    for count, memory in [(1, "2GiB"), (3, "1MiB"), (16, "2GiB")]:
        result = threads(count).result(command, FLOATS.astype(dtype), *words, "--gpu-memory", memory)
        seen.add((repr(result), Path("out.npy").read_bytes() if "-o" in words else None))
    assert len(seen) == 1


def test_a_pipe_gets_its_chunks_in_order(no_kernels):
    data = random_array("i4", 300_000)
    np.save("data.npy", data)
    for words, expected in [(["scan"], data.cumsum()), (["sort"], np.sort(data))]:
        line = *words, "-", "-o", "-", "--chunk-size", "16KiB"
        outcome = no_kernels.installed(*line, input=Path("data.npy").read_bytes())
        assert_same(np.load(io.BytesIO(outcome.out.encode(errors="surrogateescape"))), expected)


def test_an_error_on_a_thread_is_reported_and_leaves_no_output(threads, monkeypatch):
    read = DiskFile.read

    def fails_part_way(file, offset, into):
        if offset > FLOATS.nbytes // 2:
            raise OSError(errno.EIO, "Input/output error")
        read(file, offset, into)

    monkeypatch.setattr(DiskFile, "read", fails_part_way)
    assert_fails(threads(8).run("scan", FLOATS, "-o", "out.npy"), 3, "Input/output error")
    assert os.listdir() == ["input5.npy"]


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("awkward", [[0.0], [0.0, -0.0], [np.nan, -np.nan], [-0.0, 0.0, -np.nan, np.nan, np.inf]])
def test_sorting_keeps_the_order_of_zeros_and_of_nans(no_kernels, awkward, dtype, descending):
    data = random_array(dtype, 5000, special=False)
    data[::7] = np.resize(np.array(awkward, dtype), len(data[::7]))
    order, flags = stable_order(data, descending), ["--descending"] * descending
    for chunk_size in ("4KiB", "1MiB"):
        assert_same(no_kernels.array("sort", data, *flags, "--chunk-size", chunk_size), data[order])
    assert_same(no_kernels.array("sort", data, *flags, "--top", 2400, "--indices"), order[:2400])


@pytest.mark.parametrize("descending", [False, True])
def test_wide_keys_that_differ_only_in_their_lowest_bits(no_kernels, descending):
    data = np.random.default_rng(0).integers(40, size=(3, 2000)) + np.resize([-(2**63), 0, 2**63 - 40], 2000)
    flags = ["--indices", *["--descending"] * descending]
    assert_same(no_kernels.array("sort", data, *flags), stable_order(data.ravel(), descending))
    assert_same(no_kernels.array("sort", data, *flags, "--axis", 1), [stable_order(row, descending) for row in data])


@pytest.mark.parametrize("odd_key", [None, -1, 2**30], ids=["all in a table", "one negative", "one huge"])
@pytest.mark.parametrize("key_count", [1, 3, 700, 20_000])
def test_chunks_whose_keys_suit_a_table_mix_with_others(threads, key_count, odd_key):
    keys, items = np.random.default_rng(0).integers(key_count, size=30_000) * 2, random_array("i2", 30_000)
    if odd_key:
        keys[12_345] = odd_key
    np.save("keys.npy", keys)
    distinct, slots, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums, gpucli = np.bincount(slots, items).astype("i8"), threads(4).with_options("--chunk-size", "64KiB")
    assert_same(gpucli.array("unique", keys), records(value=distinct, count=counts))
    assert_same(gpucli.array("reduce", items, "--by", "keys.npy"), records(key=distinct, count=counts, value=sums))
    largest = np.maximum.reduceat(items[np.argsort(keys)], counts.cumsum() - counts)
    assert_same(gpucli.array("reduce", items, "--by", "keys.npy", "--op", "max")["value"], largest)
    np.testing.assert_allclose(gpucli.array("reduce", items.astype("f4"), "--by", "keys.npy")["value"], sums, 1e-6)


@pytest.mark.parametrize("memory", ["1MiB", "2GiB"], ids=["by windows", "held"])
@pytest.mark.parametrize(("shape", "axis"), [((150_000,), 0), ((3, 500, 100), 1), ((5, 30_011), 0), ((50_000, 3), 1)])
def test_threads_take_from_every_chunk(threads, shape, axis, memory):
    data, indices = random_array("f4", shape), np.random.default_rng(0).integers(-shape[axis], shape[axis], shape[axis])
    found = threads(4).array("take", data, "--at", indices, "--axis", axis, "--gpu-memory", memory)
    assert_same(found, data.take(indices, axis))


def test_threads_take_a_value_that_has_aggregates(threads):
    data, indices = np.arange(9000).reshape(90, 100), np.arange(9000)[::-1]
    assert_same(threads(4).array("take", data, "--at", indices, "--map", "x - max(x)"), indices - 8999)


@pytest.mark.parametrize("lengths", [[1024] * 5, [1023, 1, 1, 5000, 1, 1142, 1024], [1] * 3000, [9000]])
def test_threads_join_runs_across_chunks(threads, lengths):
    """A chunk has 1,024 items."""
    values = np.arange(len(lengths)) % 2
    expected = records(value=values, length=np.array(lengths))
    assert_same(threads(4).array("rle", values.repeat(lengths)), expected)
    with_gaps = np.insert(values.repeat(lengths), 1000, np.full(2500, 7))
    assert_same(threads(4).array("rle", with_gaps, "--where", "x != 7"), expected)


@pytest.mark.parametrize("scale", ["linear", "log", "symlog"])
@pytest.mark.parametrize("data", [2**60 + np.arange(5), 1 + np.arange(5) * 2.0**-40], ids=["i64", "f64"])
def test_a_narrow_range_keeps_its_contrast(no_kernels, data, scale):
    np.testing.assert_allclose(no_kernels.array("render", data[None], "--scale", scale), [np.arange(5) / 4], atol=1e-5)


def test_a_sum_that_is_not_finite_keeps_its_count(no_kernels):
    np.save("keys.npy", np.arange(6) // 2)
    found = no_kernels.array("reduce", np.array([np.nan, 1, np.inf, 1, 2, 3], "f4"), "--by", "keys.npy")
    np.testing.assert_array_equal([found["count"], found["value"]], [[2, 2, 2], [np.nan, np.inf, 5]])


def test_figures_share_a_sort_only_with_those_that_keep_the_same_items(threads):
    data = np.where(np.arange(len(FLOATS)) % 7, FLOATS, np.nan)
    np.save("keys.npy", KEYS)
    np.save("other.npy", FLOATS)
    figures = "a = sum(x), b = sum(y), c = max(x), d = mean(y)"
    found = threads(4).array(
        "reduce", data, "--with", "y=other.npy", "--by", "keys.npy", "--agg", figures, "--skip-nan"
    )
    for record in found:
        x, y = data[record["key"] == KEYS], FLOATS[record["key"] == KEYS]
        assert [record[name] for name in "abcd"] == pytest.approx([np.nansum(x), y.sum(), np.nanmax(x), y.mean()])
    assert len(found) == 50


def test_a_table_grows_with_the_keys_and_is_written_in_pieces(no_kernels):
    keys = np.append(np.arange(0, 250_000, 2), np.arange(800_000, 925_000))
    assert_same(no_kernels.array("unique", keys.repeat(2), "--chunk-size", "1MiB")["value"], keys)
    assert no_kernels.last["groups"] == len(keys)


def test_many_runs_of_sparse_keys_are_cut_in_few_reads(threads, monkeypatch):
    run_count, slice_count = 50, 250  # At most: an entry is three times the size of an item, and slices are not full.
    keys = np.random.default_rng(0).integers(2**60, size=run_count * 1024)
    reads, read = [], ScratchFile.read
    monkeypatch.setattr(ScratchFile, "read", lambda *given: reads.append(None) or read(*given))
    assert_same(threads(2).array("unique", keys)["value"], np.unique(keys))
    assert len(reads) < run_count * (2 + slice_count)  # For its samples, its bounds, and its part of each slice.


@pytest.mark.parametrize("limit", [8, 1000, 100_000])
@pytest.mark.parametrize("key_count", [1, 30, 2**40])
def test_probing_runs_and_streaming_them_give_the_same_slices(monkeypatch, key_count, limit):
    lengths = [0, 7 * limit + 3, 1, 0, limit, 2 * limit - 1]
    keys = np.concatenate([np.sort(np.random.default_rng(n).integers(key_count, size=n, dtype="u8")) for n in lengths])
    runs, found = Source(InMemory(keys.tobytes()), 0, Layout.of(keys.dtype), keys.shape), []
    for longest_step in (0, keys.nbytes):
        monkeypatch.setattr(sorted_runs, "_LONGEST_STEP_READ_THROUGH", longest_step)
        found.append(sorted_runs.slices_by_key(runs, lengths, np.asarray, limit))
    assert found[0] == found[1]
    own = [np.sort(np.concatenate([keys[part.start : part.stop] for part in each])) for each in found[0]]
    assert_same(np.concatenate(own), np.sort(keys))
    assert all(len(each) <= limit or each[0] == each[-1] for each in own)
    assert all(earlier[-1] < later[0] for earlier, later in itertools.pairwise(own))


@pytest.mark.parametrize("bins", [1, 16, 17, 1000])
@pytest.mark.parametrize(("dtype", "low", "high"), [("f4", -3.3, 7.1), ("f8", 1e15, 1e15 + 4096), ("i4", -77, 1001)])
def test_items_on_and_beside_the_edges_of_bins(no_kernels, dtype, low, high, bins):
    edges = np.histogram_bin_edges(np.zeros(1, dtype), bins, (low, high))
    data = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)]).astype(dtype)
    result = no_kernels.result("histogram", data, "--bins", bins, "--range", low, high)
    assert result["counts"] == np.histogram(data, bins, (low, high))[0].tolist()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_a_spread_is_right_when_the_sampled_items_are_unlike_the_rest(no_kernels, dtype):
    data = (np.arange(100_000) % 3 + 2**22).astype(dtype)
    data[::61] = 0
    result = no_kernels.result("stats", data)
    assert (result["mean"], result["std"]) == pytest.approx((data.mean(dtype="f8"), data.std(dtype="f8")), rel=1e-11)
    assert_summaries(no_kernels.array("stats", data.reshape(1, -1), "--axis", 1), [data])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_an_extreme_of_zero_is_positive_as_on_a_gpu(no_kernels, dtype):
    result = no_kernels.result("stats", np.array([-0.0, np.nan, -0.0], dtype))
    assert (repr(result["min"]), repr(result["max"])) == ("0.0", "0.0")


@pytest.mark.parametrize("scale", [1e-300, 1e-101, 1, 1e101, 1e300])
def test_gaps_whose_squares_leave_the_range(no_kernels, scale):
    gaps = np.arange(3000.0)
    outcome = no_kernels.run("compare", 2 * gaps * scale, gaps * scale, "--format", "json")
    assert outcome.results[0]["rmse"] == pytest.approx(np.sqrt(np.mean(gaps**2)) * scale, rel=1e-12, abs=0)


@pytest.mark.parametrize(("quota", "expected"), [("max 100000", 64), ("150000 100000", 2), ("9900000 100000", 64)])
def test_a_containers_quota_limits_the_threads(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(cores, "open", lambda _: io.StringIO(quota), raising=False)
    assert cores.usable_cores.__wrapped__() == expected
