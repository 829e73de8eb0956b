"""Sums over several axes, with a broadcast weight and by `--offsets`, and tables of very many columns."""

import subprocess
from functools import partial

import numpy as np
from answers import SUM_ERROR, expect, expect_items
from files import load
from processes import HERE
from torch_kernels import WARMUP_SECONDS

GRID = 721, 1440  # Of a quarter degree, as weather data has.


def weather_file(files):
    """512 grids of f32, which is 2 GiB."""
    shape = max(1, 512 // files.shrink), *GRID

    def write(path):
        grids = np.lib.format.open_memmap(path, "w+", "f4", shape)
        for number, grid in enumerate(grids):
            np.random.default_rng(number).random(dtype="f4", out=grid)

    return files.made("weather.npy", 4 * np.prod(shape), write)


def saved(files, name, make):
    return files.made(f"{name}.npy", 0, lambda path: np.save(path, make()))


def against_plain_sum(bench, options, wanted):
    path = weather_file(bench.files)
    plain = bench.gpucli("reduce", path, repeat=7)
    ours = bench.gpucli("reduce", path, *options, "-o", bench.files.out, repeat=7)
    expect_items("the sums", np.load(bench.files.out).ravel(), wanted.ravel(), SUM_ERROR * wanted.ravel())
    bench.table.within(ours, "plain reduce", plain, 1.15)


def two_axes(axes, bench):
    wanted = load(weather_file(bench.files)).sum(axes, "f8")
    against_plain_sum(bench, ["--axis", ",".join(map(str, axes))], wanted)


def weighted(axes, bench):
    """By the cosine of the latitude."""
    weights = saved(bench.files, "weights", lambda: np.sin(np.linspace(0, np.pi, GRID[0])).astype("f4"))
    by_latitude = load(weather_file(bench.files)).sum(2, "f8") * load(weights)
    options = ["--with", f"w={weights}", "--map", "x * w[:, None]", *(["--axis", "1,2"] if axes else [])]
    against_plain_sum(bench, options, by_latitude.sum(1 if axes else None))


def cub_segments(bench, path, offsets, last_sum):
    build = ["nvcc", "-O3", "-std=c++17", "-arch=native", HERE / "cub_segments.cu", "-o"]
    program = bench.files.made("cub-segments", 0, lambda path: subprocess.run([*build, path], check=True))
    words = path, len(load(path)), offsets, len(load(offsets)) - 1
    _, milliseconds, answer = subprocess.check_output([program, *map(str, words)], text=True).split()
    expect("CUB's last sum", float(answer), last_sum, 1e-4 * last_sum)
    return float(milliseconds)


def segment_kernels(length, bench):
    """2^28 items, which are cut at random places into segments of `length` on average."""
    path = bench.files.uniform(1, "f4")
    count = len(load(path))

    def draw():
        cuts = np.sort(np.random.default_rng(length).integers(0, count, count // length))
        return np.concatenate([[0], cuts, [count]]).astype("i4")

    offsets = saved(bench.files, f"offsets-{length}", draw)
    _, ours = bench.profile("reduce", path, "--offsets", offsets, "-o", bench.files.out, warmup=WARMUP_SECONDS, gib=2)
    bounds = load(offsets)
    wanted = np.where(np.diff(bounds), np.add.reduceat(load(path), bounds[:-1], dtype="f8"), 0)
    expect_items("the sums", load(bench.files.out), wanted, SUM_ERROR * wanted)
    peer = None if bench.options.no_peers else cub_segments(bench, path, offsets, wanted[-1])
    bench.table.kernel(ours, "CUB", peer, 1.5)


def wide_table(command, bench):
    """1,000 rows of f32 in a Parquet file."""

    def timed(columns):
        import pyarrow
        import pyarrow.parquet

        items = np.random.default_rng(0).random((bench.files.fewer(columns), 1000), "f4")
        table = pyarrow.table({f"c{number}": column for number, column in enumerate(items)})
        path = bench.files.made(f"wide-{columns}.parquet", items.nbytes, partial(pyarrow.parquet.write_table, table))
        run = bench.gpucli(command, *[path] * (2 if command == "compare" else 1))
        if command == "stats":
            expect_items("the means", np.array([each["mean"] for each in run.results]), items.mean(1, "f8"), 1e-5)
        else:
            expect("the mismatches", run.result["mismatched"], 0)
        return run

    bench.table.within(timed(8000), "800 columns", timed(800), 10)


ROWS = {
    **{f"scopes/axes/{a},{b}": partial(two_axes, (a, b)) for a, b in ((1, 2), (0, 2), (0, 1))},
    "scopes/weighted/whole": partial(weighted, False),
    "scopes/weighted/1,2": partial(weighted, True),
    **{f"scopes/wide/{command}": partial(wide_table, command) for command in ("stats", "compare")},
}
KERNEL_ROWS = {f"segment-kernels/{length}": partial(segment_kernels, length) for length in (8, 1000, 10**6)}
