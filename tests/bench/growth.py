"""Awkward inputs at one size and at ten times that, which should take at most ten times as long."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from answers import expect, expect_items
from files import load

sys.path.append(str(Path(__file__).parents[1]))  # For the writer of checkpoints, which the tests have too.


def uniform(*shape):
    return np.random.default_rng(0).random(shape, "f4")


def stats_of(bench, name, arrays, write):
    run = bench.gpucli("stats", bench.files.made(name, 2 * sum(each.nbytes for each in arrays), write))
    means = np.array([each.mean(dtype="f8") for each in arrays])
    expect_items("the means", np.array([each["mean"] for each in run.results]), means, 1e-5)
    return run


def zipped_zarr(bench, count):
    """Each array has a group of its own."""
    import zarr

    arrays = uniform(count, 100)

    def write(path):
        with zarr.storage.ZipStore(path, mode="w") as store:
            for number, array in enumerate(arrays):
                zarr.create_array(store, name=f"{number:06}/x", data=array)

    return stats_of(bench, f"zarr-{count}.zip", arrays, write)


def hdf5_chunks_of_one_item(bench, count):
    import h5py

    items = uniform(count)

    def write(path):
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset("x", items.shape, items.dtype, chunks=(1,))
            for start in range(0, count, 1000):
                dataset[start : start + 1000] = items[start : start + 1000]

    return stats_of(bench, f"tiny-chunks-{count}.h5", [items], write)


def transposed_and_sliced(bench, count):
    """As torch.rand(count, 1000).t()[:500]. argmin needs its items in order."""
    from checkpoint_files import save, tensor

    items = uniform(count, 1000)
    view = tensor(items, shape=(500, count), strides=(1, 1000))
    run = bench.gpucli("argmin", bench.files.made(f"view-{count}.pt", items.nbytes, lambda path: save(path, view)))
    expect("index", run.result["index"], items.T[:500].argmin())
    return run


def by_sparse_keys(command, bench, count):
    """Each key has about two items."""
    groups = np.random.default_rng(1).integers(count // 2, size=count)
    keys = bench.files.made(f"sparse-keys-{count}.npy", 8 * count, lambda path: np.save(path, groups * 0x96E3779B9))
    values = bench.files.made(f"values-{count}.npy", 4 * count, lambda path: np.save(path, uniform(count)))
    run = bench.gpucli(command, values, "--by", keys, "-o", bench.files.out, repeat=1)
    written, items = load(bench.files.out), load(values)
    if command == "argmin":
        lowest = np.full(count // 2, np.inf, "f4")
        np.minimum.at(lowest, groups, items)
        expect_items("the lowest", items[written["index"]], lowest[np.isfinite(lowest)])
    elif command == "scan":  # No item is negative, so a group's total is its highest.
        totals = np.zeros(count // 2, "f4")
        np.maximum.at(totals, groups, written)
        expect_items("the totals", totals, np.bincount(groups, items, count // 2), 1e-4)
    else:
        expect_items("the sums", written["value"], np.bincount(groups, items)[np.bincount(groups) > 0], 1e-4)
    return run


def tenfold(timed, count, bench):
    count = bench.files.fewer(count)
    small = timed(bench, count)
    bench.table.within(timed(bench, 10 * count), "a tenth of the size", small, 10)


ROWS = {
    "growth/zipped-zarr": partial(tenfold, zipped_zarr, 150),
    "growth/hdf5-tiny-chunks": partial(tenfold, hdf5_chunks_of_one_item, 100_000),
    "growth/transposed-view": partial(tenfold, transposed_and_sliced, 10_000),
    **{
        f"growth/{command}-by-sparse-keys": partial(tenfold, partial(by_sparse_keys, command), 20_000_000)
        for command in ("reduce", "scan", "argmin")
    },
}
