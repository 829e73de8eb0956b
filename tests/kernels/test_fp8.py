"""The floats of one byte, against ml_dtypes."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import assert_fails, assert_same, assert_same_values, assert_stats, on_both, safetensors_bytes

TYPES = {
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "f8_e5m2": ml_dtypes.float8_e5m2,
    "f8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "f8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8_e8m0": ml_dtypes.float8_e8m0fnu,
}
EVERY_CODE = np.arange(256, dtype="u1")
each_type = pytest.mark.parametrize("name", TYPES)


def saved(name, codes):
    """Writes the file `q`, and returns its values."""
    Path("q").write_bytes(safetensors_bytes(w=(name.upper(), codes)))
    with np.errstate(invalid="ignore"):
        return codes.view(TYPES[name]).astype("f4")


@each_type
@on_both
def test_all_256_values(gpucli, name, device):
    gpucli, values = gpucli.with_options("--device", device), saved(name, EVERY_CODE)
    assert_same_values(gpucli.array("cat", "q"), values)
    assert gpucli.last["dtype"] == name
    assert_same_values(gpucli.array("cat", "q", "--map", "f32(x)"), values)  # A kernel decodes these.
    stats = gpucli.result("stats", "q")
    assert_stats(stats, values)
    assert stats["inf"] == (2 if name == "f8_e5m2" else 0)


@each_type
@on_both
def test_a_cast_rounds_as_ml_dtypes_does(gpucli, name, device):
    values = saved(name, EVERY_CODE).astype("f8")
    steps = np.unique(np.abs(values[np.isfinite(values)]))
    last_gap = steps[-1] if name == "f8_e8m0" else steps[-1] - steps[-2]
    marks = np.concatenate([steps, (steps[1:] + steps[:-1]) / 2, [steps[-1] + last_gap / 2, 0, 1e-44, 3e38]]).astype(
        "f4"
    )
    near = np.concatenate(
        [marks, np.nextafter(marks, np.inf), np.nextafter(marks, -np.inf), [np.inf, np.nan]], dtype="f4"
    )
    floats = np.concatenate([near, -near])
    with np.errstate(invalid="ignore"):
        expected = floats.astype(TYPES[name]).astype("f4")
    assert_same_values(gpucli.array("cat", floats, "--map", f"{name}(x)", "--device", device), expected)


@pytest.mark.parametrize("name", ["f8_e4m3fnuz", "f8_e8m0"])
def test_every_kind_of_command(gpucli, name):
    gpucli = gpucli.with_options("--workgroup-size", 32, "--chunk-size", "2KiB")
    codes = np.random.default_rng(0).integers(100, 156, (3, 1001), "u1")
    codes[1, 7] = 0xFF if name == "f8_e8m0" else 0x80
    values = saved(name, codes)
    flat = values.reshape(-1)
    numbers = flat[~np.isnan(flat)]
    assert gpucli.result("argmin", "q")["index"] == flat.argmin()
    assert gpucli.result("argmin", "q", "--skip-nan")["value"] == pytest.approx(numbers.min(), rel=1e-7)
    total = gpucli.result("reduce", "q", "--skip-nan")["value"]
    assert total == pytest.approx(numbers.sum(dtype="f8"), abs=2e-6 * np.abs(numbers).sum(dtype="f8"))
    assert_same_values(gpucli.array("sort", "q", "--descending"), -np.sort(-flat))
    assert_same_values(gpucli.array("compact", "q", "--where", "x > 2"), flat[flat > 2])
    assert_same(gpucli.array("histogram", "q", "--bins", 7), np.histogram(numbers, 7)[0])
    assert_same(gpucli.array("unique", "q")["count"], np.unique(flat, return_counts=True)[1])
    assert gpucli.result("compare", "q", values)["status"] == "equal"


def test_literals_round_to_the_type_but_do_not_overflow(tiny_path):
    saved("f8_e4m3", np.array([0.1, 448, -448, np.nan], "f4").astype(TYPES["f8_e4m3"]).view("u1"))
    assert tiny_path.array("mask", "q", "--where", "x == 0.1").tolist() == [True, False, False, False]
    assert tiny_path.array("mask", "q", "--where", "-1000 < x < 1000").tolist() == [True, True, True, False]
    assert tiny_path.array("mask", "q", "--where", "x >= 1000").tolist() == [False] * 4
    saved("f8_e8m0", np.array([0, 127], "u1"))
    assert tiny_path.array("mask", "q", "--where", "x > 0").tolist() == [True, True]


def test_checks_look_at_fp8_weights(no_kernels):
    saved("f8_e4m3", np.array([0x38, 0x7F], "u1"))  # 1 and NaN.
    assert no_kernels.run("stats", "q", "--expect", "nan == 0").code == 1
    assert no_kernels.run("stats", "q", "--expect", "max < 1000", "--expect", "min == 1.01 and nan == 1").code == 0


@pytest.mark.parametrize("name", ["f8_e4m3", "f8_e5m2"])
def test_what_numpy_saved_needs_a_view(no_kernels, name):
    np.save("a.npy", np.array([1.5, -2], TYPES[name]))
    assert_fails(no_kernels.run("argmin", "a.npy"), 2, f"--view {name}")
    assert no_kernels.result("argmin", "a.npy", "--view", name)["value"] == -2
