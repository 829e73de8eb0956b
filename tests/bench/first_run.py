"""Whole commands on 1 GiB of f32 with an empty driver cache, against the same with a full one."""

from functools import partial

import answers
from driver_cache import with_empty_cache
from files import load
from processes import summary

HALF = ["--where", "x < 0.5"]


def lower_half(items):
    return items < 0.5


def compare(words, check, most, bench, writes=False):
    path, out = bench.files.uniform(1, "f4"), bench.files.out
    words = [*words, path, *(["-o", out] if writes else [])]
    full = bench.gpucli(*words, repeat=1)
    empty = summary([with_empty_cache(bench, *words) for _ in range(bench.repeats(1))])
    check(load(path), empty.result, *([load(out)] if writes else []))
    answers.expect("the result with a full cache", full.result, empty.result)
    bench.table.within(empty, "full cache", full, most)


to_file = partial(compare, writes=True)
ROWS = {
    "first-run/argmin": partial(compare, ["argmin"], answers.check_argmin, 1.5),
    "first-run/reduce": partial(compare, ["reduce"], answers.check_reduce, 1.5),
    "first-run/stats": partial(compare, ["stats"], answers.check_stats, 1.5),
    "first-run/histogram": partial(compare, ["histogram"], answers.check_histogram, 1.5),
    "first-run/mask": partial(to_file, ["mask", *HALF], partial(answers.check_mask, keeps=lower_half), 1.5),
    "first-run/compact": partial(to_file, ["compact", *HALF], partial(answers.check_compact, keeps=lower_half), 1.5),
    "first-run/scan": partial(to_file, ["scan"], answers.check_scan, 2),
    "first-run/sort": partial(to_file, ["sort", "--indices"], answers.check_sort_indices, 2),
    "first-run/rle": partial(to_file, ["rle"], answers.check_rle, 1.5),
}
