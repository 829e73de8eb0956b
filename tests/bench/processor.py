"""`--device cpu` as whole processes on 1 GiB of f32, against the fastest NumPy one-liner for each job.

The targets are for 16 cores. With fewer, as under `taskset -c 0,1`, gpucli should only keep up.
"""

from functools import partial

import answers
from answers import expect
from commands import ARGMIN, MAPPED, warm_up
from comparing import ALLCLOSE, largest_gap
from files import load
from groups import BINCOUNT, UNIQUE, check_sums, check_unique, keys_file, values_file

from gpucli.ground.cores import usable_cores

CPU = "--device", "cpu"
MANY_CORES = 16
MOST_FACTOR, MOST_EXTRA_SECONDS = 1.25, 0.15  # With fewer.

STATS = MAPPED + "print(a.min(), a.max(), a.mean(), a.std())"
HISTOGRAM = MAPPED + "print(np.histogram(a))"
COMPRESS = MAPPED + "np.save(sys.argv[2], a.compress(a < 0.5))"  # Several times as fast as a[a < 0.5].
CUMSUM = MAPPED + "np.save(sys.argv[2], a.cumsum())"  # Its sums stop growing at 2^24, but it is the fastest.
SORT = "import sys, numpy as np; a = np.load(sys.argv[1]); a.sort(); np.save(sys.argv[2], a)"
ARRAY_EQUAL = ALLCLOSE.replace("allclose", "array_equal")


def against(bench, ours, name, code, arguments, least):
    warm_up(bench, "import numpy")
    peer = bench.python(code, *arguments, repeat=3)
    if not peer or not least or usable_cores() >= MANY_CORES:
        bench.table.faster(ours, name, peer, least)
        return
    most = MOST_FACTOR * peer.seconds + MOST_EXTRA_SECONDS
    cells = f"{name} {peer.seconds:.3f} s", f"{peer.seconds / ours.seconds:.2f}x as fast", f"{most:.3f} s"
    bench.table.add(f"{ours.seconds:.3f} s", *cells, met=ours.seconds <= most, mebibytes=ours.mebibytes)


def printed(command, check, name, code, least, bench):
    path = bench.files.uniform(1, "f4")
    ours = bench.gpucli(command, path, *CPU, repeat=5)
    check(load(path), ours.result)
    against(bench, ours, name, code, [path], least)


def written(words, check, name, code, least, bench):
    path, out = bench.files.uniform(1, "f4"), bench.files.out
    ours = bench.gpucli(*words, path, "-o", out, *CPU)
    check(load(path), ours.result, load(out))
    against(bench, ours, name, code, [path, out], least)


def compare(bench):
    paths = bench.files.uniform(1, "f4"), bench.files.disturbed(1)
    ours = bench.gpucli("compare", *paths, "--rtol", 1e-5, "--atol", 1e-8, *CPU)
    found = tuple(ours.result[field] for field in ("status", "max_abs", "max_abs_index"))
    expect("the result", found, ("close", *largest_gap(*map(load, paths))))
    against(bench, ours, "np.allclose", ALLCLOSE.format("'c'"), paths, 3)


def compare_equal(bench):
    path = bench.files.uniform(1, "f4")
    paths = path, bench.files.derived("copy", path, "f4", lambda items, positions: items)
    ours = bench.gpucli("compare", *paths, *CPU)
    expect("the status", ours.result["status"], "equal")
    against(bench, ours, "np.array_equal", ARRAY_EQUAL.format("'c'"), paths, None)


def sum_by_key(spread, least, bench):
    keys, values, out = keys_file(bench, spread), values_file(bench), bench.files.out
    ours = bench.gpucli("reduce", values, "--by", keys, "-o", out, *CPU)
    check_sums(bench, keys, values)
    against(bench, ours, "np.bincount", BINCOUNT, [keys, values, out], least)


def unique(spread, bench):
    keys, out = keys_file(bench, spread), bench.files.out
    ours = bench.gpucli("unique", keys, "-o", out, *CPU, repeat=1)
    check_unique(keys, out)
    bench.table.faster(ours, "np.unique", bench.python(UNIQUE, keys, out), None)


check_lower_half = partial(answers.check_compact, keeps=lambda items: items < 0.5)

ROWS = {
    "cpu/argmin": partial(printed, "argmin", answers.check_argmin, "argmin", MAPPED + ARGMIN, 1),
    "cpu/stats": partial(printed, "stats", answers.check_stats, "min, max, mean, std", STATS, 3),
    "cpu/histogram": partial(printed, "histogram", answers.check_histogram, "np.histogram", HISTOGRAM, 3),
    "cpu/compact": partial(written, ["compact", "--where", "x < 0.5"], check_lower_half, "compress", COMPRESS, 3),
    "cpu/compare": compare,
    "cpu/compare-equal": compare_equal,
    "cpu/sum-1000": partial(sum_by_key, "1000", 3),
    "cpu/sum-2^24": partial(sum_by_key, "2^24", None),
    **{f"cpu/unique-{spread}": partial(unique, spread) for spread in ("tokens", "distinct")},
    "cpu/scan": partial(written, ["scan"], answers.check_scan, "cumsum", CUMSUM, 1.5),
    "cpu/sort": partial(written, ["sort"], answers.check_sort, "sort", SORT, 1.5),
}
