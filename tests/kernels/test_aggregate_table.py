"""Every row of the table of aggregates. A new row fails here until it has its plain NumPy below."""

import os
import subprocess
import sys

import numpy as np
import pytest

from gpucli.expr.aggregate_table import AGGREGATES, REDUCE_OPERATORS, SCAN_OPERATORS

IN_NUMPY = {
    **{name: getattr(np, name) for name in ("sum", "prod", "min", "max", "any", "all", "mean", "var", "std")},
    **{name: getattr(np, name) for name in ("argmin", "argmax", "median")},
    **{name: getattr(np, f"bitwise_{name}").reduce for name in ("and", "or", "xor")},
    "count": np.count_nonzero,
    "norm": np.linalg.norm,
    "logsumexp": lambda items: np.logaddexp.reduce(items.astype("f8")),
}
LINES = np.random.default_rng(3).choice([-3, -1, 0, 1, 2, 5], (3, 7))


def items_for(name):
    """Floats, unless it takes none."""
    return LINES > 0 if name == "count" else LINES.astype("f4" if AGGREGATES[name].in_expressions else "i2")


def running(name, items):
    return np.array([IN_NUMPY[name](items[: end + 1]) for end in range(len(items))], "f8")


@pytest.mark.parametrize("name", REDUCE_OPERATORS)
def test_each_in_every_scope(both, name):
    items = items_for(name)
    expected = np.array([IN_NUMPY[name](line) for line in items], "f8")
    in_the_file = expected + (7 * np.arange(3) if name.startswith("arg") else 0)
    np.save("offsets.npy", [0, 7, 14, 21])
    words = "reduce", items, "--op", name
    np.testing.assert_allclose(both.array(*words), IN_NUMPY[name](items.ravel()), 1e-5)
    np.testing.assert_allclose(both.array(*words, "--axis", 1), expected, 1e-5)
    np.testing.assert_allclose(both.array(*words, "--offsets", "offsets.npy"), in_the_file, 1e-5)
    np.testing.assert_allclose(both.array(*words, "--by", "index[0]")["value"], in_the_file, 1e-5)


@pytest.mark.parametrize("name", SCAN_OPERATORS)
def test_each_running_figure_and_its_total(both, name):
    items = items_for(name)
    flat, by_line = running(name, items.ravel()), np.array([running(name, line) for line in items])
    words = "scan", items, "--op", name
    np.testing.assert_allclose(both.array(*words, "--axis", 1), by_line, 1e-5, 1e-6)
    np.testing.assert_allclose(both.array(*words, "--by", "index[0]"), by_line.ravel(), 1e-5, 1e-6)
    for chunks in ([], ["--chunk-size", 32]):
        result = both.result(*words, "--exclusive", "--append-total", *chunks)
        found = np.array([*result["items"][1:], result["total"]], "f8")
        np.testing.assert_allclose(found, [*flat, flat[-1]], 1e-5, 1e-6)


@pytest.mark.parametrize("name", [name for name in REDUCE_OPERATORS if AGGREGATES[name].in_expressions])
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f8", "m8[s]", "M8[s]"])
def test_its_row_says_what_it_takes_and_gives(gpucli, name, dtype):
    """An expression is typed from the row alone, and --op by the aggregate itself."""
    words = "reduce", abs(LINES).astype(dtype), "--axis", 1, "--device", "cpu"
    as_operator = gpucli.run(*words, "--op", name, "-o", "op.npy")
    assert gpucli.run(*words, "--agg", f"figure = {name}(x)", "-o", "agg.npy").code == as_operator.code
    if as_operator.code == 0:
        np.testing.assert_array_equal(np.load("agg.npy"), np.load("op.npy"), strict=True)


@pytest.mark.subgroups
def test_each_scans_where_tiles_look_back_in_order(gpucli):
    """The path of GPUs that start workgroups in order, which needs more of a monoid. Lavapipe does so on one thread."""
    for name in SCAN_OPERATORS:
        np.save(f"{name}.npy", np.resize(items_for(name), 5000))
    script = f"""
from gpucli.cli.app import main
from gpucli.runtime import devices
tune = devices.tune
devices.tune = lambda *given: tune(*given)._replace(starts_in_order=True, scan_rows=2)
for name in {SCAN_OPERATORS}:
    assert main(["scan", name + ".npy", "--op", name, "--workgroup-size", "32", "--verify", "-o", "out.npy"]) == 0, name
"""
    variables = {"LP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=os.environ | variables)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_count_can_accumulate_in_floats(both):
    found = both.array("scan", LINES > 0, "--axis", 1, "--op", "count", "--dtype", "f32")
    np.testing.assert_array_equal(found, (LINES > 0).cumsum(1, "f4"), strict=True)
