"""Seeded jobs that cross scope, aggregate, view, type, format and chunk size, each against plain NumPy.

Other files test each scope with a few aggregates, and each aggregate in one scope. This one tests their product.
"""

import os

import numpy as np
import pytest
from random_job import RandomJob
from support import PATHS, assert_fails, assert_summaries, random_array

JOBS = int(os.environ.get("GPUCLI_TEST_JOBS", "8"))  # On each of the adapter's paths. NumPy gets 30 times as many.
TYPES = ["f4", "f4", "f4", "i4", "i4", "f8", "f2", "u1", "i2", "i8", "u8", "?"]
OPERATORS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "xor": np.bitwise_xor}
OPERATORS["logsumexp"] = np.logaddexp
PERCENTILES = [0, 30, 50, 100]


class Job(RandomJob):
    def __init__(self, seed, has_f64):
        super().__init__(seed)
        self.command = self.pick("reduce", "reduce", "scan", "argmin", "argmax", "stats", "stats")
        self.scope = self.pick("whole", "axes", "axes", "keys", "offsets")
        self.operator = self.pick(*OPERATORS) if self.command in ("reduce", "scan") else None
        needs_f64 = {"f8", *(each for each in TYPES if each[0] != "f" and self.operator == "logsumexp")}
        usable = [each for each in TYPES if has_f64 or each not in needs_f64]
        self.dtype = np.dtype(self.pick(*(each for each in usable if self.operator != "xor" or each[0] != "f")))
        self.is_filtered = False
        self.save_input(lambda shape: self._items(shape, seed))
        self.cut()
        self._map()
        self._filter()

    def _items(self, shape, seed):
        data = random_array(self.dtype, shape, seed, special=self.operator is None)
        return (1 + data / 5000).astype(self.dtype) if self.operator == "prod" and self.dtype.kind == "f" else data

    def _map(self):
        if self.dtype in ("f4", "i4") and self.random.random() < 0.4:
            bias = self.beside("b", lambda shape: self.random.integers(-4, 5, shape).astype("i2"))
            self.words += ["--map", "max(x, b)" if self.dtype == "f4" else "x + b"]
            self.values = (
                np.where(self.values <= bias, bias, self.values)
                if self.dtype == "f4"
                else self.values + bias.astype("i8")
            )

    def _filter(self):
        self.kept = np.ones(self.values.shape, bool)
        if (self.command, self.scope) == ("scan", "axes") or self.random.random() < 0.5:
            return
        self.is_filtered, kind = True, self.pick("mark", "axis", "position")
        if kind == "mark":
            test, self.kept = "m > 0", self.beside("m", lambda shape: self.random.integers(0, 3, shape, "u1")) > 0
        elif kind == "axis":
            test, self.kept = "(index[-1] & 3) != 1", self.coordinates[self.file_axes[-1]] & 3 != 1
        else:
            test, self.kept = "(index & 7) < 5", self.positions(range(len(self.file_shape))) & 7 < 5
        self.words += ["--where", test]


def running(job, items):
    """The inclusive scan of one line, and how far each value may be off."""
    if job.operator in ("min", "max", "xor"):
        return OPERATORS[job.operator].accumulate(items), 0
    if job.operator == "logsumexp":
        totals = np.logaddexp.accumulate(items.astype(np.longdouble))
        return totals, (1e-5 if items.dtype in ("f2", "f4") else 1e-13) * (1 + np.abs(totals))
    if items.dtype.kind != "f":
        return OPERATORS[job.operator].accumulate(items, dtype="u8" if items.dtype.kind == "u" else "i8"), 0
    wide, relative = items.astype(np.longdouble), 1e-14 if items.dtype == "f8" else 2e-6
    totals = OPERATORS[job.operator].accumulate(wide)
    return totals, relative * (np.abs(wide).cumsum() if job.operator == "sum" else np.abs(totals) * 10)


def assert_near(actual, expected, bound):
    if np.any(bound):
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = np.asarray(expected).astype(np.asarray(actual).dtype)
            assert np.all((np.abs(actual - expected) <= bound + 1e-37) | (actual == rounded)), (actual, expected)
    else:
        np.testing.assert_array_equal(actual, expected)


def check_scan(gpucli, job, lines):
    actual, items = gpucli.array("scan", job.path, *job.words), job.values.reshape(-1)
    assert actual.shape == (job.values.shape if job.scope == "axes" else (job.kept.sum(),))
    places = job.kept.cumsum() - 1
    for line in lines:
        assert_near(actual.reshape(-1)[places[line]], *running(job, items[line]))


def check_reduce(gpucli, job, parts, shape):
    picks, has_empty_line = job.operator in ("min", "max"), not all(map(len, parts))
    if picks and has_empty_line and (job.values.dtype.kind != "f" or (job.scope == "axes" and not job.values.size)):
        return assert_fails(gpucli.run("reduce", job.path, *job.words, "-o", "out.npy"), 2, "--initial")
    actual = gpucli.array("reduce", job.path, *job.words)
    assert actual.shape == shape
    for value, items in zip((actual["value"] if job.scope == "keys" else actual).reshape(-1), parts, strict=True):
        if len(items):
            totals, bound = running(job, items)
            assert_near(value, totals[-1], np.atleast_1d(bound)[-1])
        else:
            np.testing.assert_array_equal(value, np.nan if picks else OPERATORS[job.operator].identity)
    return actual


def check_best(gpucli, job, lines, parts, shape):
    best = np.argmax if job.command == "argmax" else np.argmin
    expected = [job.reported[line[best(items)]] if len(line) else -1 for line, items in zip(lines, parts, strict=True)]
    if job.scope == "whole":
        assert gpucli.result(job.command, job.path, *job.words)["index"] == (expected[0] if len(lines[0]) else None)
        return None
    actual = gpucli.array(job.command, job.path, *job.words)
    np.testing.assert_array_equal(actual["index"] if job.scope == "keys" else actual, np.reshape(expected, shape))
    if job.scope == "keys":
        np.testing.assert_array_equal(actual["value"], [items[best(items)] for items in parts])
    return actual


def check_stats(gpucli, job, parts, shape, keys):
    percentiles = job.pick([], PERCENTILES)
    words = "stats", job.path, *job.words, *(["--percentiles", ",".join(map(str, percentiles))] if percentiles else [])
    names = ["count", "nan", "inf", "min", "max", "mean", "std", "zeros", *(f"p{each}" for each in percentiles)]
    is_widened = job.scope in ("axes", "offsets") and (job.is_filtered or not all(map(len, parts)))
    if is_widened and job.dtype in ("i8", "u8") and any(np.any(np.abs(each * 1.0) >= 2**53) for each in parts):
        return assert_fails(gpucli.run(*words, "-o", "out.npy"), 2, "cannot hold")
    if job.scope == "whole":
        result = gpucli.result(*words)
        ends = job.values.dtype if result["min"] is not None else "f8"
        dtype = [(name, ends if name in ("min", "max") else "f8") for name in names]
        actual = np.array([tuple(np.nan if result[name] is None else result[name] for name in names)], dtype)
    else:
        actual = gpucli.array(*words)
        assert actual.shape == shape and actual.dtype.names == (*keys, *names)
    assert_summaries(actual[names].reshape(-1), parts, percentiles)
    return actual


def check(gpucli, seed):
    job = Job(seed, gpucli.has_f64)
    job.words += ["--op", job.operator] if job.operator else []
    job.words += job.pick([], [], ["--verify"]) if "cpu" not in gpucli.options else []
    lines, shape, keys = job.members()
    print(job.command, job.file_shape, job.dtype, job.path, *job.words)
    parts = [job.values.reshape(-1)[line] for line in lines]
    if job.command == "scan":
        return check_scan(gpucli, job, lines)
    if job.command == "reduce":
        actual = check_reduce(gpucli, job, parts, shape)
    elif job.command == "stats":
        actual = check_stats(gpucli, job, parts, shape, keys)
    else:
        actual = check_best(gpucli, job, lines, parts, shape)
    for name, expected in (keys | {"count": list(map(len, lines))}).items() if keys else ():
        np.testing.assert_array_equal(actual[name], expected)
    return None


@pytest.mark.parametrize(
    ("path", "seed"),
    [
        pytest.param(path, 1000_000 * number + seed, marks=PATHS[path][1])
        for number, path in enumerate(PATHS)
        for seed in range({"numpy": 30 * JOBS, "tuned": JOBS // 2, "portable": JOBS // 4}.get(path, JOBS))
    ],
)
def test_a_random_job(gpucli, path, seed):
    check(gpucli.with_options(*PATHS[path][0]), seed)
