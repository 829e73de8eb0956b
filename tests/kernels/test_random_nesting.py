"""Seeded expressions with aggregates inside one another, in every scope and view, against NumPy in f64."""

import os
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from random_job import RandomJob
from support import PATHS

JOBS = int(os.environ.get("GPUCLI_TEST_JOBS", "8"))
ROUNDING = 1e-6  # Of one step.
# Each moves by no more than its items do.
STEADY = {
    "mean": np.mean,
    "std": np.std,
    "min": np.min,
    "max": np.max,
    "logsumexp": np.logaddexp.reduce,
    "median": np.median,
    "percentile": lambda items: np.percentile(items, 30),
}
FURTHER_ARGUMENTS = {"percentile": ", 30", "average": ", w"}
OF_NOTHING = {"sum": 0, "norm": 0, "logsumexp": -np.inf, "count": 0, "any": 0, "all": 1, "argmin": -1, "argmax": -1}


class Term(NamedTuple):
    """Its value for each item, or for each line, and how far the promised bounds let that be off."""

    text: str
    values: np.ndarray
    error: np.ndarray


class Job(RandomJob):
    can_be_checked = True

    def __init__(self, seed, has_f64):
        super().__init__(seed)
        self.scope, self.has_f64 = self.pick("whole", "axes", "axes", "keys", "offsets"), has_f64
        self.dtype, self.skips_nan = self.pick("f4", "f4", "f2", *["f8"] * has_f64), self.random.random() < 0.3
        self.save_input(self._items)
        self.cut()
        self.kept = np.ones(self.values.shape, bool)
        self.lines, self.shape, self.keys = self.members()
        self.owners = np.zeros(self.values.size, int)
        for number, line in enumerate(self.lines):
            self.owners[line] = number
        weights = self.beside("w", lambda shape: self.random.integers(1, 9, shape).astype("f4"))
        self.x, self.w = (self._exact(*pair) for pair in (("x", self.values), ("w", weights)))
        self.is_kept = np.ones(self.values.size, bool)
        self.words += ["--skip-nan"] * self.skips_nan

    def _items(self, shape):
        items = self.random.integers(-32, 33, shape) / 8
        items[self.random.random(shape) < self.pick(0, 0, 0.001, 0.2 * self.skips_nan)] = np.nan
        return items.astype(self.dtype)

    def _exact(self, text, values):
        return Term(text, values.reshape(-1).astype("f8"), np.zeros(values.size))

    def of_items(self, depth):
        """It has aggregates `depth` deep."""
        if not depth:
            return self.pick(self.x, self.x, self.w, self.combined(self.x, self.w))
        return self.combined(self.of_items(self.random.integers(depth)), self.handed_back(self.of_lines(depth)))

    def handed_back(self, term):
        return Term(term.text, term.values[self.owners], term.error[self.owners])

    def combined(self, a, b):
        form = self.pick("({} - {})", "({} + {})", "({} * tanh({}))", "max({}, {})", "({} / (1 + abs({})))")
        values = eval(form.format("a", "b"), {"a": a.values, "b": b.values, "tanh": np.tanh, "max": np.maximum})
        error = a.error + b.error * (1 + np.abs(a.values) + a.error) + 3 * ROUNDING * np.abs(values)
        return Term(form.format(a.text, b.text), values, error)

    def of_lines(self, depth):
        name = self.pick(
            *STEADY, "sum", "norm", "var", "average", *["count", "any", "all", "argmin", "argmax"] * int(depth == 1)
        )
        if name in ("count", "any", "all"):
            term = self._exact(f"x > {(bound := self.pick(-4, 0, 3.5))}", self.values > bound)
        else:
            term = self.x if name.startswith("arg") else self.of_items(depth - 1)
        is_taken = self.is_kept & ~(np.isnan(term.values) & self.skips_nan)
        found = [self.of_line(name, term, line[is_taken[line]]) for line in self.lines]
        text = f"{name}({term.text}{FURTHER_ARGUMENTS.get(name, '')})"
        if name not in ("sum", "norm", "var", "average", "mean", "std", "min", "max", "logsumexp"):
            text = f"f32({text})"  # So that it needs no f64.
        values, error = np.array(found, "f8").reshape(-1, 2).T
        return Term(text, values, error + ROUNDING * np.abs(values))

    def of_line(self, name, term, line):
        items, errors = term.values[line], term.error[line]
        if not len(line):
            return OF_NOTHING.get(name, np.nan), 0
        steady = errors.max() + 2e-5 * (1 + np.abs(items).max())
        if name in STEADY:
            return STEADY[name](items), steady + (name == "logsumexp") * 1e-4
        if name.startswith("arg"):
            return self.reported[line[getattr(np, name)(items)]], 0
        return {
            "sum": (items.sum(), errors.sum() + 2e-6 * np.abs(items).sum()),
            "norm": (np.linalg.norm(items), steady * np.sqrt(len(items))),
            "var": (items.var(), steady * (2 * items.std() + steady)),
            "average": (np.average(items, weights=self.w.values[line]), steady),
            "count": (items.sum(), 0),
            "any": (items.any(), 0),
            "all": (items.all(), 0),
        }[name]

    def filter(self):
        """By a test that no rounding can tip."""
        bound = self.handed_back(self.of_lines(self.pick(1, 1, 2)))
        if not np.any(np.abs(self.x.values - 1 / 32 - bound.values) <= bound.error + 1e-5):
            self.words += ["--where", f"x - 0.03125 < {bound.text}"]
            self.can_be_checked = np.isfinite(bound.values).all()
            self.is_kept = self.x.values - 1 / 32 < bound.values


def assert_within(actual, term, chosen=slice(None)):
    actual, values, error = np.asarray(actual, "f8").reshape(-1), term.values[chosen], term.error[chosen]
    assert actual.shape == values.shape
    is_right = (np.abs(actual - values) <= error) | (actual == values) | (np.isnan(actual) & np.isnan(values))
    assert is_right.all(), (term.text, np.flatnonzero(~is_right)[:3], actual[~is_right][:3], values[~is_right][:3])


def check(gpucli, job):
    command = job.pick("figures", "figures", "cat", "cat", "mask", "reduce")
    if command == "mask" or job.random.random() < 0.3:
        job.filter()
    filled = [any(job.is_kept[line]) or not job.keys for line in job.lines]
    terms = [job.of_lines(job.pick(1, 2, 3)) for _ in range(job.pick(1, 3))]
    mapped = job.combined(job.x, job.handed_back(terms[0]))
    words = [
        job.path,
        *job.words,
        *(job.pick([], ["--verify"]) if "cpu" not in gpucli.options and job.can_be_checked else []),
    ]
    print(command, job.file_shape, job.dtype, *words, mapped.text, *(term.text for term in terms[1:]))
    if command == "figures":
        actual = gpucli.array(
            "reduce", *words, "--agg", ", ".join(f"f{at} = {each.text}" for at, each in enumerate(terms))
        )
        assert gpucli.last["count"] == job.is_kept.sum() and (job.keys or actual.shape == job.shape)
        for at, term in enumerate(terms):
            assert_within(actual[f"f{at}"] if actual.dtype.names else actual, term, filled)
        for name, keys in job.keys.items():
            np.testing.assert_array_equal(actual[name], keys[filled])
    elif command == "mask" and "--where" in words:
        np.testing.assert_array_equal(gpucli.array("mask", *words), job.is_kept.reshape(job.values.shape))
    elif command == "reduce" and not job.skips_nan:
        actual = gpucli.array("reduce", *words, "--map", mapped.text)
        sums = [job.of_line("sum", mapped, line[job.is_kept[line]]) for line in job.lines]
        assert_within(actual["value"] if job.keys else actual, Term(mapped.text, *np.reshape(sums, (-1, 2)).T), filled)
    else:
        actual = gpucli.array("cat", *words, "--map", mapped.text)
        assert "--where" in words or actual.shape == job.values.shape
        assert_within(actual, mapped, job.is_kept)


@pytest.mark.parametrize(
    ("path", "seed"),
    [
        pytest.param(path, 1000_000 * number + seed, marks=PATHS[path][1])
        for number, path in enumerate(PATHS)
        for seed in range({"numpy": 12 * JOBS, "tuned-tiny": JOBS // 2}.get(path, JOBS // 4))
    ],
)
def test_a_random_expression(gpucli, path, seed):
    gpucli = gpucli.with_options(*PATHS[path][0])
    with warnings.catch_warnings(action="ignore"):
        job = Job(seed, gpucli.has_f64)
        check(gpucli, job)
