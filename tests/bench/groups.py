"""`--by`, `unique` and percentiles on 2^28 rows, with u32 keys and f32 values in files of their own."""

from functools import cache, partial

import numpy as np
from answers import SUM_ERROR, expect, expect_items
from commands import MAPPED, warm_up
from driver_cache import with_empty_cache
from files import load
from torch_kernels import WARMUP_SECONDS, milliseconds, on_device

BINCOUNT = MAPPED + "np.save(sys.argv[3], np.bincount(a, np.load(sys.argv[2], mmap_mode='c')))"
DUCKDB = MAPPED + (
    "import duckdb; rows = dict(k=np.asarray(a), v=np.asarray(np.load(sys.argv[2], mmap_mode='c'))); "
    "found = duckdb.sql('select k, {} from rows group by k order by k').fetchnumpy(); "
    "np.save(sys.argv[3], np.array(list(found.values())[1:]))"
)
MOMENTS = "min(v), max(v), avg(v), stddev_pop(v)"
UNIQUE = MAPPED + "np.save(sys.argv[2], np.rec.fromarrays(np.unique(a, return_counts=True)))"
QUANTILE = MAPPED + "print(*np.quantile(a, [0.5, 0.99]))"


def keys_file(bench, spread):
    """Each kind of key is made from uniform random words and their positions."""
    most = 2**24 // bench.files.shrink
    make = {
        "1000": lambda words, positions: words % 1000,
        "2^24": lambda words, positions: words % most,
        "one": lambda words, positions: words * 0,
        "skewed": lambda words, positions: np.where(words // most < 0.99 * 2**32 / most, 7, words % most),
        "distinct": lambda words, positions: positions * 2654435761 % (16 * most),
        # A vocabulary of 50,257 tokens whose frequencies fall with their ranks, as words' do.
        "tokens": lambda words, positions: 50258 ** (words / 2**32) - 1,
    }[spread]
    return bench.files.derived(f"keys-{spread}", bench.files.uniform(1), "u4", make)


def values_file(bench):
    """Not the uniform floats themselves, which come from the same random bits as the keys."""
    return bench.files.derived("values", bench.files.uniform(1, "f4"), "f4", lambda items, positions: items[::-1])


def check_sums(bench, keys, values):
    written = load(bench.files.out)
    counts, sums = np.bincount(load(keys)), np.bincount(load(keys), load(values))
    present = np.flatnonzero(counts)
    expect_items("the keys", written["key"], present)
    expect_items("the counts", written["count"], counts[present])
    expect_items("the sums", written["value"], sums[present], SUM_ERROR * sums[present])


def whole_sum(spread, least, bench):
    keys, values, out = keys_file(bench, spread), values_file(bench), bench.files.out
    ours = bench.gpucli("reduce", values, "--by", keys, "-o", out)
    check_sums(bench, keys, values)
    warm_up(bench, "import duckdb, numpy")
    for name, code in {"np.bincount": BINCOUNT, "DuckDB": DUCKDB.format("sum(v)")}.items():
        bench.table.faster(ours, name, bench.python(code, keys, values, out), least)


def served_sum(bench):
    keys, values, out = keys_file(bench, "1000"), values_file(bench), bench.files.out
    with bench.server():
        ours = bench.gpucli("reduce", values, "--by", keys, "-o", out, repeat=5)
        check_sums(bench, keys, values)  # Stopping the server removes the output, as any command does here.
    expect("resident", ours.result["resident"], True)
    bench.table.faster(ours, "DuckDB", bench.python(DUCKDB.format("sum(v)"), keys, values, out))


def spilled_sum(bench):
    """With a GPU that holds a small part of the groups."""
    keys, values = keys_file(bench, "distinct"), values_file(bench)
    memory = max(1, 1024 // bench.files.shrink)
    ours = bench.once("reduce", values, "--by", keys, "--gpu-memory", f"{memory}MiB", "-o", bench.files.out)
    check_sums(bench, keys, values)
    bench.table.faster(ours, "", None)


def first_group(keys, values):
    return load(values)[load(keys) == load(keys)[0]].astype("f8")


def whole_stats(spread, options, aggregates, bench):
    """Only the first row's group is checked."""
    keys, values, out = keys_file(bench, spread), values_file(bench), bench.files.out
    ours = bench.gpucli("stats", values, "--by", keys, *options, "-o", out)
    written, wanted = load(out), first_group(keys, values)
    found = written[np.searchsorted(written["key"], load(keys)[0])]
    expect("the count", found["count"], len(wanted))
    expect("the mean", found["mean"], wanted.mean(), SUM_ERROR)
    if options:
        expect("the median", found["p50"], np.median(wanted), 1e-12)
    bench.table.faster(ours, "DuckDB", bench.python(DUCKDB.format(aggregates), keys, values, out))


def whole_scan(bench):
    keys, values, out = keys_file(bench, "1000"), values_file(bench), bench.files.out
    ours = bench.gpucli("scan", values, "--by", keys, "-o", out)
    wanted = first_group(keys, values).cumsum()
    expect_items("the first row's group", load(out)[load(keys) == load(keys)[0]], wanted, SUM_ERROR * wanted)
    bench.table.faster(ours, "", None)


def first_run(command, bench):
    """The answer is checked against that with a full driver cache, and by the other rows."""
    keys, values, out = keys_file(bench, "1000"), values_file(bench), bench.files.out
    words = {
        "sum": ["reduce", values, "--by", keys, "-o", out],
        "unique": ["unique", keys, "-o", out],
        "percentiles": ["stats", values, "--percentiles", "50,99"],
    }[command]
    full, empty = bench.gpucli(*words, repeat=1), with_empty_cache(bench, *words)
    expect("the result with a full cache", full.result, empty.result)
    bench.table.within(empty, "full cache", full, 2)


def whole_unique(spread, least, bench):
    keys, out = keys_file(bench, spread), bench.files.out
    ours = bench.gpucli("unique", keys, "-o", out)
    check_unique(keys, out)
    bench.table.faster(ours, "np.unique", bench.python(UNIQUE, keys, out), least)


def check_unique(keys, out):
    counts, written = np.bincount(load(keys)), load(out)
    expect_items("the values", written["value"], np.flatnonzero(counts))
    expect_items("the counts", written["count"], counts[counts > 0])


@cache
def median_and_99th(path):
    return np.percentile(load(path).astype("f8"), [50, 99], overwrite_input=True)


def percentiles(bench):
    path = bench.files.uniform(1, "f4")
    ours = bench.gpucli("stats", path, "--percentiles", "50,99", repeat=5)
    for name, wanted in zip(("p50", "p99"), median_and_99th(path), strict=True):
        expect(name, ours.result[name], wanted, 1e-12)
    bench.table.faster(ours, "np.quantile", bench.python(QUANTILE, path), 12)


def sum_kernels(spread, most, bench):
    import torch

    keys, values = keys_file(bench, spread), values_file(bench)
    _, ours = bench.profile("reduce", values, "--by", keys, "-o", bench.files.out, warmup=WARMUP_SECONDS, gib=2)
    check_sums(bench, keys, values)
    peer = None
    if not bench.options.no_peers:
        index, x = on_device(np.load(keys).view("i4")), on_device(np.load(values))
        sums = torch.zeros(int(index.max()) + 1, device=x.device)
        peer = milliseconds(lambda: sums.zero_().index_add_(0, index, x), x)
    bench.table.kernel(ours, "index_add", peer, most)


ROWS = {
    "groups/sum/1000": partial(whole_sum, "1000", 4),
    "groups/sum/2^24": partial(whole_sum, "2^24", 4),
    **{f"groups/sum/{spread}": partial(whole_sum, spread, None) for spread in ("one", "skewed", "distinct")},
    **{f"groups/unique/{spread}": partial(whole_unique, spread, 6) for spread in ("tokens", "2^24", "distinct")},
    "groups/sum/served": served_sum,
    "groups/sum/spilled": spilled_sum,
    "groups/stats/1000": partial(whole_stats, "1000", [], MOMENTS),
    "groups/stats/2^24": partial(whole_stats, "2^24", [], MOMENTS),
    "groups/medians/1000": partial(whole_stats, "1000", ["--percentiles", 50], f"{MOMENTS}, median(v)"),
    "groups/scan/1000": whole_scan,
    "groups/percentiles": percentiles,
    **{f"groups/first-run/{command}": partial(first_run, command) for command in ("sum", "unique", "percentiles")},
}
KERNEL_ROWS = {
    f"group-kernels/{spread}": partial(sum_kernels, spread, most)
    for spread, most in {"1000": 0.3, "2^24": 1.1, "one": None, "skewed": None}.items()
}
