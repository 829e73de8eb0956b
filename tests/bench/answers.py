"""Checks gpucli's answers with NumPy, a block at a time on all cores, to the error bounds in docs/answers.md.

Each `check_` function takes the input's items, gpucli's JSON result and, if it was kept, the array that it wrote.
`keeps` is a `--where` as a function from items to flags. The items hold no NaN, infinity or negative zero.
"""

import itertools
import math

import numpy as np
from files import in_parallel

_BLOCK = 1 << 20
SUM_ERROR = 2e-6  # Of the sum of magnitudes.
MOMENT_ERROR = 1e-5


class WrongAnswer(Exception):
    pass


def expect(what, got, wanted, tolerance=0):
    if not (abs(got - wanted) <= tolerance if tolerance else got == wanted):
        raise WrongAnswer(f"{what} is {str(got)[:200]}, not {str(wanted)[:200]}")


def expect_items(what, got, wanted, tolerance=None):
    expect(f"the shape of {what}", np.shape(got), np.shape(wanted))
    wrong = got != wanted if tolerance is None else ~(np.abs(got - wanted) <= tolerance)
    if wrong.any():
        at = wrong.argmax()
        raise WrongAnswer(f"one of {what} is {str(got[at])[:200]}, not {str(wanted[at])[:200]}")


def blocks(data):
    return [data[start : start + _BLOCK] for start in range(0, len(data), _BLOCK)]


def by_blocks(function, data):
    return in_parallel(function, blocks(data))


def _starts(sizes):
    return [0, *itertools.accumulate(sizes)]


def _sum(block):
    return block.sum(dtype="f8" if block.dtype.kind == "f" else None).item()


def _sum_error(data):
    return SUM_ERROR * sum(by_blocks(lambda block: _sum(np.abs(block)), data)) if data.dtype.kind == "f" else 0


def true_argmin(data):
    start = int(np.argmin(by_blocks(np.min, data))) * _BLOCK
    return start + int(data[start : start + _BLOCK].argmin())


def check_argmin(data, result):
    expect("index", result["index"], true_argmin(data))


def check_reduce(data, result):
    expect("value", result["value"], sum(by_blocks(_sum, data)), _sum_error(data))


def partial_stats(block):
    wide = block.astype("f8")
    return len(block), float(block.min()), float(block.max()), float(wide.sum()), float(np.einsum("i,i", wide, wide))


def joined_stats(partials):
    counts, lows, highs, sums, squares = zip(*partials, strict=True)
    count = sum(counts)
    mean = math.fsum(sums) / count
    std = math.sqrt(max(0, math.fsum(squares) / count - mean**2))
    return {"count": count, "nan": 0, "inf": 0, "min": min(lows), "max": max(highs), "mean": mean, "std": std}


def stats_errors(wanted):
    """How far each figure may be off. The extremes are exact, but print with only the digits of an f32."""
    errors = {field: 2**-23 * abs(wanted[field]) for field in ("min", "max")}
    return errors | {
        "mean": MOMENT_ERROR * math.hypot(wanted["mean"], wanted["std"]),
        "std": MOMENT_ERROR * wanted["std"],
    }


def expect_stats(what, result, wanted, tolerance=1):
    errors = stats_errors(wanted)
    for field, value in wanted.items():
        expect(f"{field} of {what}", result[field], value, tolerance * errors.get(field, 0))


def check_stats(data, result):
    expect_stats("the items", result, joined_stats(by_blocks(partial_stats, data)))


def check_histogram(data, result):
    """For the default of 10 bins over the items' range. It counts by comparisons, as np.histogram is slow."""
    extremes = np.array(by_blocks(lambda block: (block.min(), block.max()), data))
    edges = np.histogram_bin_edges(extremes, 10)[:-1]
    edges = edges if data.dtype.kind == "f" else np.ceil(edges).astype(data.dtype)
    at_least = np.sum(by_blocks(lambda block: [np.count_nonzero(block >= edge) for edge in edges], data), axis=0)
    expect("counts", result["counts"], (-np.diff(at_least, append=0)).tolist())


def _selected(data, keeps):
    return by_blocks(lambda block: int(np.count_nonzero(keeps(block))), data)


def check_mask(data, result, written=None, *, keeps):
    expect("selected", result["selected"], sum(_selected(data, keeps)))
    if written is not None:
        pairs = zip(blocks(written), blocks(data), strict=True)
        in_parallel(lambda pair: expect_items("the flags", pair[0], keeps(pair[1])), pairs)


def check_compact(data, result, written=None, *, keeps):
    starts = _starts(_selected(data, keeps))
    expect("selected", result["selected"], starts[-1])
    if written is None:
        return

    def check(numbered):
        at, block = numbered
        expect_items("the kept items", written[starts[at] : starts[at + 1]], block.compress(keeps(block)))

    expect("the length", len(written), starts[-1])
    in_parallel(check, enumerate(blocks(data)))


def check_scan(data, result, written=None, *, dtype=None):
    """Floats must not be negative. `dtype` is an unsigned type at which the sums wrap."""
    is_float, starts = data.dtype.kind == "f", _starts(by_blocks(_sum, data))
    total = starts[-1] % (np.iinfo(dtype).max + 1) if dtype else starts[-1]
    expect("total", result["total"], total, _sum_error(data))
    if written is None:
        return

    def check(job):
        got, block, start = job
        sums = block.cumsum(dtype="f8" if is_float else None) + start
        expect_items("the sums", got, sums.astype(dtype) if dtype else sums, SUM_ERROR * sums if is_float else None)

    in_parallel(check, zip(blocks(written), blocks(data), starts[:-1], strict=True))


def check_rle(data, result, written=None):
    def changes(start):
        """Whether each item of a block differs from the one after it."""
        block = data[start : start + _BLOCK + 1]
        return block[1:] != block[:-1]

    runs = 1 + sum(in_parallel(lambda start: int(np.count_nonzero(changes(start))), range(0, len(data), _BLOCK)))
    expect("runs", result["runs"], runs)
    if written is None:
        return

    # Runs are right if there are as many as NumPy finds, and they expand to the input.
    def check(job):
        block, start = job
        expect("whether every run has items", block["length"].min() > 0, True)
        expanded = np.repeat(block["value"], block["length"])
        expect_items("the expanded runs", expanded, data[start : start + len(expanded)])

    starts = _starts(by_blocks(lambda block: _sum(block["length"]), written))
    expect("the number of runs and items", (len(written), starts[-1]), (runs, len(data)))
    in_parallel(check, zip(blocks(written), starts[:-1], strict=True))


def check_sort(data, result, written):
    """Records sort on their first field, stably."""
    wanted = data[data[data.dtype.names[0]].argsort(kind="stable")] if data.dtype.names else np.sort(data)
    pairs = zip(blocks(written), blocks(wanted), strict=True)
    in_parallel(lambda pair: expect_items("the sorted items", *pair), pairs)


def check_sort_indices(data, result, written):
    """Pairs of (item, position) that strictly rise hold no position twice, so they are the stable order."""

    def rises(start):
        order = written[start : start + _BLOCK + 1]
        items = data.take(order)
        tied = (items[1:] == items[:-1]) & (order[1:] > order[:-1])
        return order.min() >= 0 and np.all((items[1:] > items[:-1]) | tied)

    expect("the length", len(written), len(data))
    expect("whether the order is sorted and stable", all(in_parallel(rises, range(0, len(data), _BLOCK))), True)
