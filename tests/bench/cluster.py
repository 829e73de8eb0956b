"""What a cluster adds to each task, and whether the client's memory grows with the data."""

from contextlib import contextmanager

import numpy as np
from answers import check_argmin, expect
from files import load

SHARDS = 1000


@contextmanager
def two_workers():
    """Gives the words of an argmin on them."""
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield ["argmin", "--cluster", cluster.scheduler_address]


def tasks(bench):
    shards = np.random.default_rng(0).integers(0, 2**32, (bench.files.fewer(SHARDS), 4096), "u4")

    def write(folder):
        folder.mkdir()
        for number, shard in enumerate(shards):
            np.save(folder / f"{number:04}.npy", shard)

    paths = sorted(bench.files.made("shards", shards.nbytes, write).iterdir())
    with two_workers() as argmin:
        bench.once(*argmin, *paths[:20])
        whole = bench.once(*argmin, *paths)
    expect("the indices", [result["index"] for result in whole.results], shards.argmin(1).tolist())
    each = 1000 * whole.seconds / len(shards)
    bench.table.add(f"{whole.seconds:.2f} s", "", f"{each:.1f} ms a shard", "20 ms", each < 20)


def client_memory(bench):
    peaks = []
    with two_workers() as argmin:
        for path in (bench.files.uniform(1), bench.files.uniform(16)):
            run = bench.once(*argmin, path)
            check_argmin(load(path), run.result)
            peaks.append(run.mebibytes)
    small, large = peaks
    bench.table.add(f"{large:.0f} MiB on 16 GiB", f"{small:.0f} MiB on 1 GiB", "", "no growth", large < 1.05 * small)


ROWS = {"cluster/tasks": tasks, "cluster/memory": client_memory}
