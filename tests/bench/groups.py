"""`--by` and `unique` on 2^28 rows, beyond jobs.py. The u32 keys and the f32 values are in files of their own."""

from functools import lru_cache, partial

import numpy as np
from answers import SUM_ERROR, expect, expect_items
from files import load
from large_files import MAPPED, warm_up
from torch_kernels import WARMUP_SECONDS, milliseconds, on_device

BINCOUNT = MAPPED + "np.save(sys.argv[3], np.bincount(a, np.load(sys.argv[2], mmap_mode='c')))"
DUCKDB = MAPPED + (
    "import duckdb; rows = dict(k=np.asarray(a), v=np.asarray(np.load(sys.argv[2], mmap_mode='c'))); "
    "found = duckdb.sql('select k, {} from rows group by k order by k').fetchnumpy(); "
    "np.save(sys.argv[3], np.array(list(found.values())[1:]))"
)
MOMENTS = "min(v), max(v), avg(v), stddev_pop(v)"
UNIQUE = MAPPED + "np.save(sys.argv[2], np.rec.fromarrays(np.unique(a, return_counts=True)))"


def keys_file(files, spread, gib=1):
    """Each kind of key is made from uniform random words and their positions."""
    most = 2**24 // files.shrink
    make = {
        "1000": lambda words, positions: words % 1000,
        "2^24": lambda words, positions: words % most,
        "one": lambda words, positions: words * 0,
        "skewed": lambda words, positions: np.where(words // most < 0.99 * 2**32 / most, 7, words % most),
        "distinct": lambda words, positions: positions * 2654435761 % (16 * most),
        # A vocabulary of 50,257 tokens whose frequencies fall with their ranks, as words' do.
        "tokens": lambda words, positions: 50258 ** (words / 2**32) - 1,
    }[spread]

    def draw(items, positions):
        return make(np.random.default_rng(positions[0] + 2).integers(0, 2**32, len(items), "u4"), positions)

    return files.derived(f"keys-{spread}", files.uniform(gib, "f4"), "u4", draw)


def values_file(bench):
    return bench.files.uniform(1, "f4")


@lru_cache(maxsize=4)
def totals_by_key(keys_path, values_path=None):
    """The keys that occur, their counts, and any sums. Several rows hold their answers against the same."""
    keys = load(keys_path)
    counts = np.bincount(keys)
    present = np.flatnonzero(counts)
    return present, counts[present], np.bincount(keys, load(values_path))[present] if values_path else None


def check_sums(keys, values, written):
    present, counts, sums = totals_by_key(keys.filename, values.filename)
    expect_items("the keys", written["key"], present)
    expect_items("the counts", written["count"], counts)
    expect_items("the sums", written["value"], sums, SUM_ERROR * sums)


def check_unique(keys, written):
    present, counts, _ = totals_by_key(keys.filename)
    expect_items("the values", written["value"], present)
    expect_items("the counts", written["count"], counts)


def whole_sum(spread, bench):
    keys, values, out = keys_file(bench.files, spread), values_file(bench), bench.files.out
    ours = bench.gpucli("reduce", values, "--by", keys, "-o", out)
    check_sums(load(keys), load(values), load(bench.files.out))
    warm_up(bench, "import duckdb, numpy")
    for name, code in {"np.bincount": BINCOUNT, "DuckDB": DUCKDB.format("sum(v)")}.items():
        bench.table.faster(ours, name, bench.python(code, keys, values, out))


def spilled_sum(bench):
    """With a GPU that holds a small part of the groups."""
    keys, values = keys_file(bench.files, "distinct"), values_file(bench)
    memory = max(1, 1024 // bench.files.shrink)
    ours = bench.once("reduce", values, "--by", keys, "--gpu-memory", f"{memory}MiB", "-o", bench.files.out)
    check_sums(load(keys), load(values), load(bench.files.out))
    bench.table.faster(ours, "", None)


def first_group(keys, values):
    return load(values)[load(keys) == load(keys)[0]].astype("f8")


def whole_stats(spread, options, aggregates, bench):
    """Only the first row's group is checked."""
    keys, values, out = keys_file(bench.files, spread), values_file(bench), bench.files.out
    ours = bench.gpucli("stats", values, "--by", keys, *options, "-o", out)
    written, wanted = load(out), first_group(keys, values)
    found = written[np.searchsorted(written["key"], load(keys)[0])]
    expect("the count", found["count"], len(wanted))
    expect("the mean", found["mean"], wanted.mean(), SUM_ERROR)
    if options:
        expect("the median", found["p50"], np.median(wanted), 1e-12)
    bench.table.faster(ours, "DuckDB", bench.python(DUCKDB.format(aggregates), keys, values, out))


def whole_scan(bench):
    keys, values, out = keys_file(bench.files, "1000"), values_file(bench), bench.files.out
    ours = bench.gpucli("scan", values, "--by", keys, "-o", out)
    wanted = first_group(keys, values).cumsum()
    expect_items("the first row's group", load(out)[load(keys) == load(keys)[0]], wanted, SUM_ERROR * wanted)
    bench.table.faster(ours, "", None)


def whole_unique(spread, least, bench):
    keys, out = keys_file(bench.files, spread), bench.files.out
    ours = bench.gpucli("unique", keys, "-o", out)
    check_unique(load(keys), load(out))
    bench.table.faster(ours, "np.unique", bench.python(UNIQUE, keys, out), least)


def sum_kernels(spread, most, bench):
    import torch

    keys, values = keys_file(bench.files, spread), values_file(bench)
    _, ours = bench.profile("reduce", values, "--by", keys, "-o", bench.files.out, warmup=WARMUP_SECONDS, gib=2)
    check_sums(load(keys), load(values), load(bench.files.out))
    peer = None
    if not bench.options.no_peers:
        index, x = on_device(np.load(keys).view("i4")), on_device(np.load(values))
        sums = torch.zeros(int(index.max()) + 1, device=x.device)
        peer = milliseconds(lambda: sums.zero_().index_add_(0, index, x), x)
    bench.table.kernel(ours, "index_add", peer, most)


ROWS = {
    **{f"groups/sum/{spread}": partial(whole_sum, spread) for spread in ("one", "skewed", "distinct")},
    **{f"groups/unique/{spread}": partial(whole_unique, spread, 6) for spread in ("2^24", "distinct")},
    "groups/sum/spilled": spilled_sum,
    "groups/stats/1000": partial(whole_stats, "1000", [], MOMENTS),
    "groups/stats/2^24": partial(whole_stats, "2^24", [], MOMENTS),
    "groups/medians/1000": partial(whole_stats, "1000", ["--percentiles", 50], f"{MOMENTS}, median(v)"),
    "groups/scan/1000": whole_scan,
}
KERNEL_ROWS = {
    f"group-kernels/{spread}": partial(sum_kernels, spread, most)
    for spread, most in {"1000": 0.3, "2^24": 1.1, "one": None, "skewed": None}.items()
}
