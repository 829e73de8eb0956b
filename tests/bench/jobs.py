"""One job or more for each command, on uniform f32: its words, the one-liners that it replaces, and its check."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import answers
import numpy as np
from answers import blocks, expect, expect_items
from comparing import largest_gap
from files import GIB, in_parallel
from groups import check_sums, check_unique, keys_file


class Job(NamedTuple):
    words: str  # With the names of INPUTS, `out` and `count` in braces.
    peers: dict[str, str]  # Python, in which each input is a mapped array. The first is NumPy's quickest one-liner.
    check: Callable  # Takes the inputs' arrays in the order of `words`, the result, and any array that was written.


def count_in(files, gib):
    return int(gib * GIB) // 4 // files.shrink


def indices_file(files, gib):
    def draw(items, positions):
        return np.random.default_rng(positions[0] + 3).integers(0, count_in(files, gib), len(items))

    return files.derived("indices", files.uniform(gib, "f4"), "i4", draw)


def labels_file(files, gib):
    """Runs of 20."""
    return files.derived("labels", files.uniform(gib, "f4"), "u4", lambda items, positions: positions // 20 % 7)


INPUTS = {
    "x": lambda files, gib: files.uniform(gib, "f4"),
    "y": lambda files, gib: files.disturbed(gib),
    "short_rows": lambda files, gib: files.uniform(gib, "f4", columns=4),
    "long_rows": lambda files, gib: files.uniform(gib, "f4", columns=min(1024, count_in(files, gib))),
    "few_keys": lambda files, gib: keys_file(files, "1000", gib),
    "many_keys": lambda files, gib: keys_file(files, "2^24", gib),
    "tokens": lambda files, gib: keys_file(files, "tokens", gib),
    "indices": indices_file,
    "labels": labels_file,
}


def lower_half(items):
    return items < 0.5


def check_blocks(function, items, written, tolerance=None):
    """For a result whose every item or row comes from the input's at the same position."""
    pairs = zip(blocks(written), blocks(items), strict=True)
    in_parallel(lambda pair: expect_items("the items", pair[0], function(pair[1]), tolerance), pairs)


def check_percentiles(x, result):
    """By ranks, which is much quicker than np.percentile."""
    for name, share in (("p50", 0.5), ("p99", 0.99)):
        value, rank = np.float64(result[name]), share * (len(x) - 1)
        counts = answers.by_blocks(lambda block, value=value: ((block < value).sum(), (block <= value).sum()), x)
        below, up_to = np.sum(counts, axis=0)
        expect(f"whether {name} has its rank", below <= math.ceil(rank) and math.floor(rank) < up_to, True)


def check_close(x, y, result):
    expect("the result", (result["status"], result["max_abs"], result["max_abs_index"]), ("close", *largest_gap(x, y)))


def check_top(x, result):
    candidates = np.flatnonzero(x >= x[result["items"][-1]])
    expect("the positions", result["items"], candidates[np.argsort(-x[candidates], kind="stable")[:10]].tolist())


def check_levels(rows, result, written):
    low, high = rows.min(), rows.max()
    check_blocks(lambda block: (block - low) / (high - low), rows.ravel(), written.ravel(), tolerance=1e-5)


def check_uniform(result, written):
    stats = answers.joined_stats(answers.by_blocks(answers.partial_stats, written))
    expect("whether they lie in [0, 1)", 0 <= stats["min"] <= stats["max"] < 1, True)
    expect("the mean", stats["mean"], 0.5, 2 / math.sqrt(len(written)))


def on_threads(of_a_block, of_them_all):
    """The script of a user who has tuned it. The first text has the slice `at`, and the second the list `parts`."""
    return (
        "import os; from concurrent.futures import ThreadPoolExecutor; "
        "blocks = [slice(start, start + 2**20) for start in range(0, count, 2**20)]; "
        f"parts = list(ThreadPoolExecutor(os.cpu_count()).map(lambda at: {of_a_block}, blocks)); "
        f"{of_them_all}"
    )


def check_sum_of_a_map(x, result):
    total = sum(answers.by_blocks(lambda block: (np.exp(block) * np.log1p(block)).sum(dtype="f8"), x))
    expect("value", result["value"], total, 1e-5 * total)


def sum_by(keys, **other_peers):
    duckdb = (
        f"import duckdb; rows = dict(k=np.asarray({keys}), v=np.asarray(x)); "
        "np.save(out, duckdb.sql('select k, sum(v) as s from rows group by k order by k').fetchnumpy()['s'])"
    )
    return Job(
        f"reduce {{x}} --by {{{keys}}} -o {{out}}",
        {"np.bincount": f"np.save(out, np.bincount({keys}, x))", "DuckDB": duckdb, **other_peers},
        lambda x, keys, result, written: check_sums(keys, x, written),
    )


def argmax_of(rows):
    return Job(
        f"argmax {{{rows}}} --axis 1 -o {{out}}",
        {"argmax": f"np.save(out, {rows}.argmax(1))"},
        lambda rows, result, written: check_blocks(lambda block: block.argmax(1), rows, written),
    )


RUNS = (
    "at = np.flatnonzero(np.append(True, labels[1:] != labels[:-1])); "
    "np.save(out, np.rec.fromarrays([labels[at], np.diff(at, append=len(labels))]))"
)
THREADS = {
    "argmin": on_threads("at.start + x[at].argmin()", "print(parts[x[parts].argmin()])"),
    "map": on_threads("(np.exp(x[at]) * np.log(abs(x[at]) + 1)).sum()", "print(np.sum(parts, dtype='f8'))"),
    "by": on_threads("np.bincount(few_keys[at], x[at], 1000)", "np.save(out, sum(parts))"),
    "stats": on_threads(
        "(x[at].min(), x[at].max(), x[at].mean(), x[at].var())",
        "low, high, mean, var = np.array(parts, 'f8').T; "
        "print(low.min(), high.max(), mean.mean(), np.sqrt(var.mean() + mean.var()))",
    ),
    "histogram": on_threads(
        "(x[at].min(), x[at].max())",
        "ends = np.min(parts), np.max(parts); " + on_threads("np.histogram(x[at], range=ends)[0]", "print(sum(parts))"),
    ),
    "compare": on_threads("np.allclose(x[at], y[at])", "assert all(parts)"),
    "top": on_threads(
        "at.start + x[at].argpartition(-10)[-10:]", "top = np.concatenate(parts); print(top[x[top].argsort()[-10:]])"
    ),
}
JOBS = {
    "argmin": Job("argmin {x}", {"argmin": "print(x.argmin())", "threads": THREADS["argmin"]}, answers.check_argmin),
    "argmax-map": Job(
        "argmax {x} --with y={y} --map abs(x-y)",
        {"argmax": "print(abs(x - y).argmax())"},
        lambda x, y, result: expect("index", result["index"], largest_gap(x, y)[1]),
    ),
    "argmax-long-rows": argmax_of("long_rows"),
    "argmax-short-rows": argmax_of("short_rows"),
    "reduce": Job("reduce {x}", {"sum": "print(x.sum())"}, answers.check_reduce),
    "reduce-map": Job(
        "reduce {x} --map exp(x)*log(abs(x)+1)",
        {"sum": "print((np.exp(x) * np.log(abs(x) + 1)).sum())", "threads": THREADS["map"]},
        check_sum_of_a_map,
    ),
    "reduce-by-1000": sum_by("few_keys", threads=THREADS["by"]),
    "reduce-by-2^24": sum_by("many_keys"),
    "stats": Job(
        "stats {x}",
        {"four figures": "print(x.min(), x.max(), x.mean(), x.std())", "threads": THREADS["stats"]},
        answers.check_stats,
    ),
    "percentiles": Job(
        "stats {x} --percentiles 50,99", {"np.quantile": "print(np.quantile(x, [0.5, 0.99]))"}, check_percentiles
    ),
    "histogram": Job(
        "histogram {x}",
        {"np.histogram": "print(np.histogram(x))", "threads": THREADS["histogram"]},
        answers.check_histogram,
    ),
    "unique": Job(
        "unique {tokens} -o {out}",
        {
            "np.bincount": "np.save(out, np.bincount(tokens))",
            "np.unique": "np.save(out, np.unique(tokens, return_counts=True))",
        },
        lambda tokens, result, written: check_unique(tokens, written),
    ),
    "compare": Job(
        "compare {x} {y} --rtol 1e-5 --atol 1e-8",
        {"np.allclose": "assert np.allclose(x, y)", "threads": THREADS["compare"]},
        check_close,
    ),
    "mask": Job(
        "mask {x} --where x<0.5 -o {out}",
        {"x < 0.5": "np.save(out, x < 0.5)"},
        partial(answers.check_mask, keeps=lower_half),
    ),
    "compact": Job(
        "compact {x} --where x<0.5 -o {out}",
        {"compress": "np.save(out, x.compress(x < 0.5))"},  # Several times as fast as x[x < 0.5].
        partial(answers.check_compact, keeps=lower_half),
    ),
    "take": Job(
        "take {x} --at {indices} -o {out}",
        {"take": "np.save(out, x.take(indices))"},
        lambda x, indices, result, written: check_blocks(x.take, indices, written),
    ),
    "sort": Job("sort {x} -o {out}", {"np.sort": "np.save(out, np.sort(x))"}, answers.check_sort),
    "top-10": Job(
        "sort {x} --top 10 --descending --indices",
        {"argpartition": "print(x.argpartition(-10)[-10:])", "threads": THREADS["top"]},
        check_top,
    ),
    # NumPy's f32 sums stop growing at 2^24, but that is its quickest form.
    "scan": Job("scan {x} -o {out}", {"cumsum": "np.save(out, x.cumsum())"}, answers.check_scan),
    "rle": Job("rle {labels} -o {out}", {"flatnonzero": RUNS}, answers.check_rle),
    "cat-map": Job(
        "cat {x} --map f16(x) -o {out}",
        {"astype": "np.save(out, x.astype('f2'))"},
        lambda x, result, written: check_blocks(lambda block: block.astype("f2"), x, written),
    ),
    "render": Job(
        "render {long_rows} -o {out}",
        {"scaling": "low = long_rows.min(); np.save(out, (long_rows - low) / (long_rows.max() - low))"},
        check_levels,
    ),
    "generate": Job(
        "generate uniform --shape {count} -o {out}",
        {"random": "np.save(out, np.random.default_rng(0).random(count, 'f4'))"},
        check_uniform,
    ),
}
