"""logsumexp at the ends of its range. test_random_jobs.py takes it through every scope."""

import numpy as np
import pytest
from support import assert_fails, f32

INF, NAN = np.inf, np.nan
LINES = [[-1000, -1000], [3e38, -3e38], [-3e38, -3e38], [-INF, -INF], [-INF, 2], [INF, INF], [INF, NAN], [1e-40, 0.3]]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nothing_overflows_unless_the_result_does(both, dtype):
    lines = np.array(LINES, dtype)
    with np.errstate(all="ignore"):
        expected = np.logaddexp.reduce(lines, axis=1)
    actual = both.array("reduce", lines, "--axis", 1, "--op", "logsumexp")
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("scope", [[], ["--axis", 0], ["--by", "x > 9"], ["--offsets", "offsets.npy"]], ids=str)
def test_many_small_terms_beside_a_large_one(both, scope):
    data = np.append(np.linspace(-14, -6, 30_000, dtype="f4"), f32(0))
    np.save("offsets.npy", [0, len(data)])
    found = both.array(
        "reduce", data, "--op", "logsumexp", *scope, "--verify" if "wgpu" in both.options else "--skip-nan"
    )
    found = found["value"] if found.dtype.names else found
    assert found.item() == pytest.approx(np.log(np.exp(data.astype("f8")).sum()), abs=1e-6)


def test_types_and_the_initial_value(both):
    assert both.array("reduce", np.array([1, 2], "i2"), "--op", "logsumexp").dtype == "f8"
    assert both.result("reduce", f32(), "--op", "logsumexp")["value"] == "-inf"
    found = both.array("scan", f32(2, 3), "--op", "logsumexp", "--initial", 1.5, "--exclusive", "--append-total")
    np.testing.assert_allclose(found, np.logaddexp.accumulate(f32(1.5, 2, 3)), rtol=1e-6, strict=True)
    assert_fails(both.run("reduce", f32(1), "--op", "logsumexp", "--dtype", "i32"), 2, "f32 or f64")
    assert_fails(both.run("reduce", np.zeros(1, "M8[s]"), "--op", "logsumexp"), 2, "dates")
