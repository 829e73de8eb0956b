import sys

import numpy as np
import pytest
from PIL import Image
from support import assert_fails, assert_same, random_array

DATA = random_array("f4", (37, 53), special=False)
DATA[0, :3] = np.nan, np.inf, -np.inf
FINITE = np.where(np.isfinite(DATA), DATA, np.nan).astype("f8")


def levels(values, low, high):
    return np.clip((values - low) / (high - low), 0, 1)


def symlog(values):
    return np.sign(values) * np.log1p(np.abs(values))


@pytest.mark.parametrize("path", [[], ["--device", "cpu"]])
def test_png_pixels(gpucli, path):
    assert gpucli.installed("render", DATA, *path, "--chunk-size", 1000, "-o", "out.png").code == 0
    pixels, shown = np.asarray(Image.open("out.png")), np.isfinite(DATA)
    assert pixels.shape == (37, 53, 4)
    assert_same(pixels[..., 3], shown * np.uint8(255))
    expected = 255 * levels(FINITE, np.nanmin(FINITE), np.nanmax(FINITE))
    assert np.abs(pixels[..., :3] - expected[..., None])[shown].max() <= 0.501


def test_a_perceptual_map_grows_lighter(gpucli):
    gpucli.result("render", np.arange(16, dtype="i2")[None], "--cmap", "viridis", "-o", "out.png")
    picture = Image.open("out.png")
    assert np.all(np.diff(np.asarray(picture.convert("L"), int)) > 0)
    assert picture.getpixel((0, 0)) == (68, 1, 84, 255)


def test_scales(tiny_path):
    def check(expected, *options):
        np.testing.assert_allclose(tiny_path.array("render", DATA, *options), expected, atol=1e-5)

    check(1 - levels(FINITE, -50, 80) ** 2.2, "--range", -50, 80, "--gamma", 2.2, "--invert")
    check(levels(symlog(FINITE), symlog(-3), symlog(200)), "--scale", "symlog", "--range", -3, 200)
    positive = FINITE[FINITE > 0]
    check(levels(np.log(np.maximum(FINITE, 1e-99)), np.log(positive.min()), np.log(positive.max())), "--scale", "log")
    ends = np.nanpercentile(FINITE, [2, 97.5])
    check(levels(FINITE, *ends), "--percentile", 2, 97.5)
    assert [tiny_path.last[name] for name in ("width", "height", "low", "high")] == pytest.approx([53, 37, *ends])


@pytest.mark.parametrize("scale", ["linear", "log", "symlog"])
@pytest.mark.parametrize("data", [2**60 + np.arange(5), 1 + np.arange(5) * 2.0**-40], ids=["i64", "f64"])
def test_narrow_ranges_keep_their_contrast(gpucli, data, scale):
    remapped = gpucli.array("render", data[None], "--scale", scale, "--verify")
    np.testing.assert_allclose(remapped, [np.arange(5) / 4], atol=1e-5)


def test_components_and_magnitude(tiny_path):
    vectors = random_array("f4", (20, 30, 3), special=False) * np.float32(1e30)
    wide = vectors.astype("f8")
    for options, values in ((["--component", -1], wide[..., 2]), (["--magnitude"], np.linalg.norm(wide, axis=2))):
        expected = levels(values, values.min(), values.max())
        np.testing.assert_allclose(tiny_path.array("render", vectors, *options), expected, atol=1e-5)


@pytest.mark.parametrize("channels", [3, 4])
def test_pictures_pass_through(gpucli, channels):
    picture = random_array("u1", (300, 7, channels))
    assert gpucli.result("render", picture, "-o", "out.png")["device"] == "numpy"  # No GPU had a part in it.
    assert_same(np.asarray(Image.open("out.png")), picture)


def test_flat_and_blank_arrays(gpucli):
    assert gpucli.array("render", np.full((1, 2), 7, "u1")).tolist() == [[0, 0]]
    assert np.isnan(gpucli.array("render", np.full((1, 2), np.nan, "f4"))).all() and gpucli.last["low"] is None


def test_refusals(gpucli, monkeypatch):
    assert_fails(gpucli.run("render", DATA[0]), 2, "2-D")
    assert_fails(gpucli.run("render", np.zeros((2, 2, 2))), 2, "--component", "--magnitude")
    assert_fails(gpucli.run("render", np.zeros((2, 2, 2)), "--component", 2), 2, "out of range")
    assert_fails(gpucli.run("render", DATA, "--scale", "log", "--range", -1, 1), 2, "above 0")
    assert_fails(gpucli.run("render", DATA, "-o", "out.jpg"), 2, ".png")
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert_fails(gpucli.run("render", DATA, "-o", "out.png"), 2, "pip install pillow")


def test_a_slice_of_more_axes(no_kernels):
    steps = np.stack([-DATA, DATA]).repeat(2, -1)
    assert_same(no_kernels.array("render", steps, "--slice", "1,:,::2"), no_kernels.array("render", DATA))
