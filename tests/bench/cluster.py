"""What a cluster adds to each task, and whether the client's memory grows with the data."""

import json

import numpy as np
from harness import GPUCLI, make_file, peak_mebibytes, timed, true_argmin

SHARDS = 1000


def run(folder, scale, table):
    import distributed

    (folder / "shards").mkdir(exist_ok=True)
    shards = np.random.default_rng(0).integers(0, 2**32, (SHARDS, 4096), "u4")
    paths = [folder / "shards" / f"{number:04}.npy" for number in range(SHARDS)]
    for path, shard in zip(paths, shards, strict=True):
        np.save(path, shard)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        words = ["argmin", "--cluster", cluster.scheduler_address, "--format", "json"]
        timed([*GPUCLI, *words, *paths[:20]])
        whole = timed([*GPUCLI, *words, *paths])
        assert [json.loads(line)["index"] for line in whole.out.splitlines()] == shards.argmin(1).tolist()
        each = 1000 * whole.seconds / SHARDS
        table.add(
            "cluster: 1,000 shards, a task each",
            f"{whole.seconds:.2f} s",
            "",
            f"{each:.1f} ms a task",
            "20 ms",
            each < 20,
        )

        peaks = []
        for gib in (1, 16):
            data = make_file(folder / f"{gib}.npy", (gib << 28) // scale)
            assert timed([*GPUCLI, *words, folder / f"{gib}.npy"]).result["index"] == true_argmin(data)
            peaks.append(peak_mebibytes(*words, folder / f"{gib}.npy"))
        table.add(
            "cluster: client's peak memory",
            f"{peaks[1]:.0f} MiB on 16 GiB",
            f"{peaks[0]:.0f} MiB on 1 GiB",
            "",
            "no growth",
            peaks[1] < 1.05 * peaks[0],
        )
