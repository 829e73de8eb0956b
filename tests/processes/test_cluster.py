"""A real scheduler and two worker processes on loopback, each with its own adapter where drivers allow."""

import glob
import logging
import os
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import distributed
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from format_samples import WRITERS
from support import (
    SAMPLES,
    Gpucli,
    assert_accurate,
    assert_fails,
    assert_same,
    assert_stats,
    f32,
    flip_middle_bit,
    random_array,
    records,
)

from gpucli.cluster import client as cluster_client

SHARDS = [random_array("i4", size, size) for size in (5001, 0, 13, 30_003, 777)]
JOINED = np.concatenate(SHARDS)


@pytest.fixture(scope="module")
def two_adapters(tmp_path_factory):
    """Lists each Vulkan driver twice."""
    listed = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES")
    installed = glob.glob("/usr/share/vulkan/icd.d/*.json") + glob.glob("/etc/vulkan/icd.d/*.json")
    drivers = listed.split(":") if listed else installed
    copies = [shutil.copy(driver, tmp_path_factory.mktemp("drivers")) for driver in drivers]
    environment = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), ":".join(drivers + copies))
    listing = Gpucli().installed("devices", "--format", "json", env=environment).results
    return environment, [str(each["index"]) for each in listing if each["backend"] == "Vulkan"]


@pytest.fixture(scope="module")
def dask(two_adapters):
    environment, adapters = two_adapters
    local = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    workers = {
        number: {
            "cls": distributed.Nanny,
            "options": {
                **local,
                "nthreads": 2,
                "silence_logs": logging.CRITICAL,
                "env": environment | {"GPUCLI_DEVICE": adapters[-number]},
            },
        }
        for number in (0, 1)
    }
    scheduler = {"cls": distributed.Scheduler, "options": {**local, "port": 0}}
    with (
        distributed.SpecCluster(workers, scheduler) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def remote(gpucli, dask):
    return gpucli.with_options("--cluster", dask.scheduler.address, "--chunk-size", "16KiB")


def test_aggregates_in_expressions(remote):
    spread = np.abs(JOINED.astype("i8") - JOINED.min())
    found = remote.result("reduce", *SHARDS, "--concat", "--agg", "min(x), s = sum(abs(x - min)), median(x), argmax(x)")
    assert [found[name] for name in ("s", "median", "argmax")] == [spread.sum(), np.median(JOINED), JOINED.argmax()]
    assert_same(remote.array("cat", *SHARDS, "--concat", "--map", "x - min(x)"), spread)
    by_key = "--by", "x & 3", "--agg", "max(x), n = count(x > 0)", "--expect", "n < count"
    groups = [JOINED[key == JOINED & 3] for key in range(4)]
    expected = [(key, len(each), each.max(), (each > 0).sum()) for key, each in enumerate(groups)]
    assert remote.array("reduce", *SHARDS, "--concat", *by_key).tolist() == expected
    lowest = np.array([each.min() for each in groups], "i8")
    assert_same(remote.array("cat", JOINED, "--by", "x & 3", "--map", "x - min(x)"), JOINED - lowest[JOINED & 3])
    outcome = remote.run("reduce", np.eye(3), "--axis", 1, "--agg", "argmax(x)", "--expect", "argmax < 2")
    assert outcome.code == 1 and "first for line 2" in outcome.err


NEGATIVE = np.flatnonzero(JOINED[:9999] < 0)
COUNTS, EDGES = np.histogram(JOINED, 99)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["argmin"], {"index": JOINED.argmin(), "value": JOINED.min(), "count": len(JOINED)}),
        (
            ["argmax", "--where", "x < 0", "--count", 9999],
            {"index": NEGATIVE[JOINED[NEGATIVE].argmax()], "value": JOINED[NEGATIVE].max(), "count": len(NEGATIVE)},
        ),
        (["reduce", "--op", "xor"], {"value": np.bitwise_xor.reduce(JOINED)}),
        (["histogram", "--bins", 99], {"counts": COUNTS.tolist(), "edges": EDGES.tolist(), "outside": 0}),
        (["mask", "--where", "x > 0"], {"selected": np.count_nonzero(JOINED > 0), "count": len(JOINED)}),
        (["scan"], {"total": JOINED.sum(), "shape": [len(JOINED)]}),
    ],
    ids=["argmin", "argmax", "reduce", "histogram", "mask", "scan"],
)
def test_results_are_right_and_equal_local_ones(gpucli, remote, words, expected):
    found, local = (each.result(*words, *SHARDS, "--concat") for each in (remote, gpucli))
    assert {name: found[name] for name in expected} == expected
    assert found | {"device": ""} == local | {"device": ""}


def test_expressions_and_second_inputs(remote):
    np.save("b.npy", other := JOINED[::-1].astype("f4"))
    words, rows = [JOINED, "--with", "b=b.npy", "--rows", "1001:"], slice(1001, None)
    mapped = (JOINED.astype("i8") % 7 + np.arange(len(JOINED)))[rows]
    assert_same(remote.array("cat", *words, "--map", "x % 7 + index"), mapped)
    assert_same(
        remote.array("scan", *words, "--map", "x % 7 + index", "--where", "b > 0"), mapped[other[rows] > 0].cumsum()
    )
    assert_same(remote.array("cat", *words), JOINED[rows])
    assert remote.last["device"] is None
    # The device's rounding decides which items are kept, so the test is that --verify allows for it.
    assert 0 < remote.result("stats", *words, "--where", "exp(log(abs(b))) < abs(b)", "--verify")["count"] < len(mapped)
    assert remote.result("reduce", *words, "--map", "+".join(["x"] * 120))["value"] == 120 * JOINED[rows].sum()
    in_tasks = remote.run("argmin", JOINED, JOINED, "--with", "b=b.npy", "--map", "b", "--format", "json")
    assert [each["index"] for each in in_tasks.results] == [other.argmin()] * 2


def test_scopes_and_views(remote):
    grid = JOINED[:30_000].reshape(100, 300)
    np.save("w.npy", weights := np.arange(100, dtype="i2"))
    words, part = (
        (grid, "--with", "w=w.npy", "--map", "x * w[:, None]"),
        (grid * weights[:, None].astype("i8"))[::3, 5:],
    )
    assert remote.result("reduce", *words, "--slice", "::3,5:")["value"] == part.sum()
    assert remote.result("argmax", *words, "--slice", "::3,5:")["coords"] == [
        3 * (part.argmax() // 295),
        5 + part.argmax() % 295,
    ]
    assert_same(
        remote.array("compact", grid, "--slice", ":,1", "--where", "x > 0", "--indices"),
        1 + 300 * np.flatnonzero(grid[:, 1] > 0),
    )
    assert_same(remote.array("reduce", grid, "--offsets", np.arange(0, 30_001, 300)), grid.sum(1))
    assert_same(
        remote.array("reduce", grid.reshape(100, 30, 10), "--axis", "0,2"), grid.reshape(100, 30, 10).sum((0, 2))
    )
    assert_same(
        remote.array("reduce", grid, "--by", "index[0] // 50, index[1] // 100")["value"],
        grid.reshape(2, 50, 3, 100).sum((1, 3)).reshape(-1),
    )
    assert_same(remote.array("reduce", grid), grid.sum())


@pytest.mark.parametrize("key_count", [3, 20_000])
def test_groups_in_ranges(remote, key_count):
    distinct, counts = np.unique(JOINED.astype("i8") % key_count, return_counts=True)
    found = remote.array("unique", *SHARDS, "--concat", "--map", f"x % {key_count}")
    assert_same(found, records(value=distinct, count=counts))
    assert (remote.last["groups"], remote.last["count"]) == (len(distinct), len(JOINED))

    np.save("keys.npy", keys := random_array("u4", len(JOINED), special=False) % key_count)
    counts, sums = np.bincount(keys), np.bincount(keys, JOINED).astype("i8")
    present = np.flatnonzero(counts)
    expected = records(key=present.astype("u4"), count=counts[present], value=sums[present])
    assert_same(remote.array("reduce", JOINED, "--by", "keys.npy"), expected)
    order = np.lexsort((JOINED, keys))
    firsts = order[np.searchsorted(keys[order], present)]
    assert_same(remote.array("argmin", JOINED, "--by", "keys.npy")["index"], firsts)
    means = remote.array("stats", JOINED, "--by", "keys.npy")["mean"]
    np.testing.assert_allclose(means, expected["value"] / expected["count"], atol=1e-3)


def test_percentiles_in_ranges(remote):
    result = remote.result("stats", *SHARDS, "--concat", "--percentiles", "25,50")
    assert [result["p25"], result["p50"]] == np.percentile(JOINED, [25, 50]).tolist()


def test_groups_and_ranks_in_one_task(remote):
    evens, odds = JOINED[::2], JOINED[1::2]
    assert_same(remote.array("scan", JOINED, "--by", "index % 2")[1::2], odds.cumsum())
    medians = remote.array("stats", JOINED, "--by", "index % 2", "--percentiles", 50)["p50"]
    assert medians.tolist() == [np.median(evens), np.median(odds)]
    np.save("at.npy", [5, -1, 30_000])
    assert_same(remote.array("take", JOINED, "--at", "at.npy"), JOINED[[5, -1, 30_000]])


def test_compare(remote):
    changed = JOINED.copy()
    changed[[20_000, 30_000]] ^= 3, 16
    np.savez("a.npz", same=JOINED, changed=JOINED, lost=JOINED)
    np.savez("b.npz", same=JOINED, changed=changed)
    outcome = remote.run("compare", "a.npz", "b.npz", "--format", "json")
    found = [[each[name] for name in ("status", "mismatched", "index", "max_abs")] for each in outcome.results]
    assert (outcome.code, found) == (
        1,
        [["equal", 0, None, 0], ["differs", 2, 20_000, 16], ["missing", None, None, None]],
    )
    assert_fails(remote.run("compare", "a.npz", "-"), 2, "pipe")


def test_arrays_are_written_by_the_workers(remote):
    shards = [*SHARDS, "--concat"]
    assert_same(
        remote.array("scan", *shards, "--exclusive", "--append-total", "--initial", 3),
        np.append(0, JOINED.cumsum()) + 3,
    )
    assert_same(remote.array("scan", *shards, "--where", "x > 0"), JOINED[JOINED > 0].cumsum())
    assert_same(remote.array("compact", *shards, "--where", "x > 0", "--indices"), np.flatnonzero(JOINED > 0))
    assert_same(remote.array("compact", *shards, "--mask", JOINED < 9), JOINED[JOINED < 9])
    assert_same(
        remote.array("mask", *shards, "--where", "x > 0", "--as", "bits"), np.packbits(JOINED > 0, bitorder="little")
    )
    assert f"..., {str(JOINED.cumsum()[-4:].tolist())[1:]}" in " ".join(remote.run("scan", *shards).out.split())


def test_one_file_splits_and_floats_repeat(remote):
    grid = np.asfortranarray(random_array("f4", (300, 301), special=False).round(-2))
    assert remote.result("argmax", grid)["index"] == grid.argmax()
    stats, scanned = remote.result("stats", grid), remote.array("scan", grid)
    assert_stats(stats, grid)
    assert_accurate(scanned, grid)
    assert remote.result("stats", grid, "--verify") == stats | {"ok": True}
    assert_same(remote.array("scan", grid), scanned)


def test_any_command_runs_one_input_a_task(remote):
    np.savez_compressed("two.npz", a=SHARDS[2], b=SHARDS[4])
    outcome = remote.run("rle", SHARDS[0], "missing.npy", "two.npz", "--format", "json")
    expected = [(len(SHARDS[at]), 1 + np.count_nonzero(np.diff(SHARDS[at]))) for at in (0, 2, 4)]
    assert (outcome.code, [(result["count"], result["runs"]) for result in outcome.results]) == (2, expected)
    assert_same(remote.array("sort", JOINED), np.sort(JOINED))
    assert_same(remote.array("argmin", JOINED.reshape(2, -1), "--axis", 0), JOINED.reshape(2, -1).argmin(0))


def test_items_and_shapes(remote):
    kept = JOINED[JOINED > 2.1e9]
    few = remote.result("compact", *SHARDS, "--concat", "--where", "x > 2.1e9")
    many = remote.result("compact", *SHARDS, "--concat", "--where", "x > 0")
    assert (few["items"], many["items"], many["shape"]) == (kept.tolist(), None, [(JOINED > 0).sum()])
    assert remote.result("scan", JOINED, "--show", "all")["items"] == JOINED.cumsum().tolist()
    assert remote.result("sort", JOINED, "--top", 3)["items"] == np.sort(JOINED)[:3].tolist()


def test_a_conversion_maps_only_the_floats(remote):
    np.savez("model.npz", w=np.float32([1, 7e4]), ids=[0, 70000])
    assert remote.run("cat", "model.npz", "--dtype", "f16", "--map", "min(x, 9)", "-o", "out.npz").code == 0
    assert {name: each.tolist() for name, each in np.load("out.npz").items()} == {"w": [1, 9], "ids": [0, 70000]}


def test_encoded_outputs(remote):
    np.savez("two.npz", a=SHARDS[0], b=SHARDS[3])
    for command, expected in (("scan", np.cumsum), ("sort", np.sort)):  # In ranges, and a task each.
        assert "out.npz" in remote.run(command, "two.npz", "-o", "out.npz").out
        with np.load("out.npz") as written:
            assert_same(written["a"], expected(SHARDS[0]))
            assert_same(written["b"], expected(SHARDS[3]))
        remote.result(command, "two.npz", "--array", "a", "-o", "out.csv")
        assert np.loadtxt("out.csv", "i8").tolist() == expected(SHARDS[0]).tolist()
    assert "wrote  out.npy: i32" in remote.run("sort", "two.npz", "--array", "a", "-o", "out.npy").out
    assert sorted(os.listdir()) == ["out.csv", "out.npy", "out.npz", "two.npz"]


def test_decoding_text_and_narrow_types(remote):
    stored, words = (np.arange(30_000) % 99).astype("i2"), [f"word {number}" for number in range(30_000)]
    for path, names in (("a.h5", words), ("b.h5", [*words[:-1], "other"])):
        with h5py.File(path, "w") as file:
            file["names"], file["v"] = names, stored
            file["v"].attrs.update(scale_factor=0.5, _FillValue=98)
        pq.write_table(pa.table({"name": names}), f"{path}.parquet", 7000)
    assert_same(remote.array("cat", "a.h5[v]"), np.where(stored == 98, np.nan, stored / 2))
    for sides in (("a.h5[names]", "b.h5"), ("a.h5.parquet", "b.h5.parquet")):
        assert remote.run("compare", *sides, "--format", "json").results[0]["index"] == 29_999
    for command in ("cat", "sort"):
        remote.result(command, np.arange(9000, dtype="f4") // 40, "--map", "bf16(x)", "-o", "out.safetensors")
        assert remote.result("reduce", "out.safetensors")["dtype"] == "bf16"
        assert_same(remote.array("cat", "out.safetensors"), np.arange(9000, dtype="f4") // 40)


def test_tables_keep_their_text_and_nulls(remote):
    table = pa.table({"k": ["b", None, "a"] * 3000, "v": [1, 2, None] * 3000})
    pq.write_table(table, "t", 2000)
    found = remote.result("reduce", "t", "--by", "k", "--agg", "sum(v)")["items"]
    assert [tuple(each.values()) for each in found] == [("a", 3000, 0), ("b", 3000, 3000), (None, 3000, 6000)]
    remote.result("unique", "t", "--field", "k", "-o", "out.csv")
    assert Path("out.csv").read_text().split() == ["value,count", "a,3000", "b,3000", ",3000"]
    remote.result("compact", "t", "--where", "k != 'b'", "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"k": ["a"] * 3000, "v": [None] * 3000}
    assert remote.result("scan", "t", "--field", "v", "--count", 4)["items"] == [1, 3, None, 4]
    assert remote.result("argmax", f"{SAMPLES}/climate.nc[usual]")["labels"].keys() == {"lat", "lon"}
    assert remote.result("reduce", f"{SAMPLES}/climate.nc[usual]", "--axis", "lat", "--map", "lon")["items"][1] == 270


def test_checks_see_what_workers_would_miss(remote):
    np.savez("stored.npz", a=JOINED)
    flip_middle_bit("stored.npz")
    np.savez("mixed.npz", a=f32(1), z=np.zeros(1, "c8"))
    for command in ("stats", "sort"):
        assert_fails(remote.run(command, "stored.npz"), 2, "CRC")
        assert remote.run(command, "mixed.npz", "--expect", "count > 0").code == 2


@pytest.mark.parametrize("error", [OSError(5, "Input/output error"), TimeoutError("the disk timed out"), KeyError("k")])
def test_a_tasks_own_error_is_not_a_lost_scheduler(remote, dask, error):
    def sabotage():
        from gpucli.cluster import tasks as cluster_tasks

        def fail(*_):
            raise error

        cluster_tasks.sound, cluster_tasks._placement = cluster_tasks._placement, fail

    def repair():
        from gpucli.cluster import tasks as cluster_tasks

        cluster_tasks._placement = cluster_tasks.sound

    dask.run(sabotage)
    try:
        outcome = remote.installed("argmin", JOINED)
    finally:
        dask.run(repair)
    assert outcome.code == 3 and len(outcome.err.splitlines()) == 1
    assert "on a worker" in outcome.err and str(error.args[-1]) in outcome.err and "scheduler" not in outcome.err


def test_what_is_not_covered(remote):
    assert_fails(remote.run("sort", *SHARDS, "--concat"), 2, "not covered")
    for words in (["scan"], ["stats", "--percentiles", 50]):
        assert_fails(remote.run(*words, *SHARDS, "--concat", "--by", "x % 2"), 2, "not covered", "--by")
    np.save("side.npy", JOINED % 2)
    for command, option in (("take", "--at"), ("compact", "--mask")):
        with open("side.npy", "rb") as file:
            assert_fails(remote.installed(command, JOINED, option, "-", stdin=file), 2, "shared storage")
    assert_fails(remote.run("reduce", JOINED, "--by", "-"), 2, "shared storage")
    assert_fails(remote.run("scan", JOINED, "--op-file", SAMPLES / "min_max.wgsl"), 2, "not covered")
    assert_fails(remote.run("scan", JOINED, "--timings"), 2, "not covered")
    assert_fails(remote.run("scan", "-"), 2, "shared storage")
    os.mkfifo("pipe")
    for output in (os.devnull, "-", "pipe"):
        assert_fails(remote.run("scan", JOINED, "-o", output), 2, "regular file")


def test_a_file_that_workers_cannot_see(remote):
    np.save("data.npy", JOINED)
    with open("data.npy", "rb") as file:
        private = f"/proc/self/fd/{os.dup2(file.fileno(), 900)}"
        assert_fails(remote.run("scan", private, "-o", "out.npy"), 2, "worker", private)
        os.close(900)
    assert os.listdir() == ["data.npy"]


def test_a_version_mismatch(remote, monkeypatch):
    monkeypatch.setattr(cluster_client, "__version__", "0.0.0")
    assert_fails(remote.run("argmin", JOINED), 3, "version mismatch", "0.0.0")


def test_a_killed_worker_changes_nothing(remote, dask):
    data = np.tile(JOINED, 40)
    victim = min(dask.run(os.getpid).values())
    with remote.start("scan", data, "-o", "out.npy") as process:
        # Once the second round has begun to write.
        while not any(any(path.read_bytes()[128:4096]) for path in Path().glob(".gpucli-*")):
            assert process.poll() is None
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        assert (process.communicate(timeout=120)[1], process.returncode) == (b"", 0)
    assert_same(np.load("out.npy"), data.cumsum())


def test_a_local_cluster(gpucli, two_adapters):
    outcome = gpucli.installed(
        "argmin", *SHARDS, "--concat", "--cluster", "local", "--format", "json", env=two_adapters[0]
    )
    assert (outcome.code, outcome.err) == (0, "")
    assert outcome.results[0]["index"] == JOINED.argmin()


def test_an_unreachable_scheduler(gpucli):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert_fails(gpucli.installed("scan", JOINED, "--cluster", address, "-o", "out.npy"), 3, address)
    assert os.listdir() == ["input1.npy"]


def test_tls_without_certificates(gpucli):
    assert_fails(gpucli.installed("argmin", JOINED, "--cluster", "tls://127.0.0.1:1"), 2, "TLS configuration")


def test_the_missing_extra(gpucli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert_fails(gpucli.run("argmin", JOINED, "--cluster", "local"), 2, "pip install distributed")


@pytest.mark.parametrize("format", WRITERS)
def test_other_formats(remote, format):
    WRITERS[format]("data", JOINED)
    found = remote.result("reduce", "data")
    assert (found["value"], found["nulls"]) == (JOINED.sum(), {"parquet": 1, "arrow": 0}.get(format))
    assert_same(remote.array("sort", "data", "--indices")[: len(JOINED)], np.argsort(JOINED, kind="stable"))
