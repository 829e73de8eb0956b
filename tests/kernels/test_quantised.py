"""Quantised blocks, decoded in the kernel's load: GGUF's against the gguf package, and scaled weights against NumPy."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from gguf_files import BLOCK_TYPES, random_blocks, save, values_of
from support import assert_same, assert_same_values, assert_stats, on_both, safetensors_bytes

from gpucli.io.storage.quantised import Quantised

E4M3 = ml_dtypes.float8_e4m3fn


@pytest.fixture
def only_kernels_decode(monkeypatch):
    monkeypatch.setattr(Quantised, "read", lambda *_: pytest.fail("the host decoded blocks"))


@on_both
def test_every_type_gives_the_values_of_the_gguf_package(gpucli, device, request):
    if device == "wgpu":
        request.getfixturevalue("only_kernels_decode")
    blocks = {name: random_blocks(name, (40, 512), special=True) for name in BLOCK_TYPES}
    save("m.gguf", **{name: (name, data) for name, data in blocks.items()})
    results = gpucli.results("cat", "m.gguf", "-o", "out.npz", "--device", device, "--chunk-size", "8KiB")
    assert [(each["dtype"], each["shape"]) for each in results] == [(name, [40, 512]) for name in BLOCK_TYPES]
    for name, actual in np.load("out.npz").items():
        assert_same_values(actual, values_of(name, blocks[name]))


def test_a_batch_of_several_types_and_a_tensor_of_several_chunks(gpucli, only_kernels_decode):
    shapes = [("q4_k", (3, 256)), ("q6_k", (1, 256)), ("q4_k", (17, 512)), ("q6_k", (0, 256)), ("q6_k", (700, 256))]
    tensors = {f"t{at}": (name, random_blocks(name, shape, seed=at)) for at, (name, shape) in enumerate(shapes)}
    save("m.gguf", norm=np.ones(5, "f4"), **tensors)
    norm, *results = gpucli.results("stats", "m.gguf", "--chunk-size", "128KiB")
    assert norm["dtype"] == "f32"
    for result, tensor in zip(results, tensors.values(), strict=True):
        assert_stats(result, values_of(*tensor))


def test_chunks_and_rows_that_start_inside_a_block(gpucli, only_kernels_decode):
    blocks = random_blocks("q5_0", (5, 7, 96))
    save("m.gguf", w=("q5_0", blocks))
    values, tiny = values_of("q5_0", blocks), gpucli.with_options("--chunk-size", 1000)
    assert_same(tiny.array("cat", "m.gguf"), values)
    assert_same(tiny.array("cat", "m.gguf", "--slice", "2,3,5:90"), values[2, 3, 5:90])
    assert_same(tiny.array("cat", "m.gguf", "--rows", "1:4", "--count", 1501), values[1:4].reshape(-1)[:1501])
    assert_same(tiny.array("argmax", "m.gguf", "--axis", 0), values.argmax(0))  # Its chunks are parts of rows.


def test_other_commands_take_blocks_for_f32(both):
    blocks = random_blocks("q8_0", (9, 64))
    values = values_of("q8_0", blocks)
    save("m.gguf", w=("q8_0", blocks))
    save("half.gguf", w=values.astype("f2"))
    assert_same(both.array("sort", "m.gguf", "--indices"), np.argsort(values, None, kind="stable"))
    result = both.result("compare", "half.gguf", "m.gguf", "--atol", "inf")
    assert result["max_abs"] == np.abs(values.astype("f2") - values.astype("f8")).max()


def test_views_of_blocks(no_kernels):
    blocks = random_blocks("iq4_nl", (6, 64))
    values = values_of("iq4_nl", blocks)
    save("m.gguf", w=("iq4_nl", blocks), plain=values[0])
    assert_same(no_kernels.array("cat", "m.gguf[w]", "--slice", "::2,3:40:5"), values[::2, 3:40:5])
    assert_same(no_kernels.array("cat", "m.gguf[w]", "--transpose", "w"), values.T)
    assert_same(no_kernels.array("cat", "m.gguf", "--concat"), np.append(values, values[0]))
    assert no_kernels.last["dtype"] == "f32"


@pytest.mark.parametrize("scale", [np.nan, np.inf, -np.inf])
def test_a_scale_that_is_not_finite_fails_the_gate(both, scale):
    blocks = random_blocks("q4_k", (4, 256))
    blocks[2, :2] = np.array([scale], "<f2").view("u1")
    save("m.gguf", w=("q4_k", blocks))
    outcome = both.run("stats", "m.gguf", "--expect", "nan == 0", "--chunk-size", "128KiB", "--format", "json")
    assert outcome.code == 1
    assert_stats(outcome.results[0], values_of("q4_k", blocks))


@on_both
def test_weights_times_their_scales(gpucli, device, request):
    if device == "wgpu":
        request.getfixturevalue("only_kernels_decode")
    generator, tensors, expected = np.random.default_rng(0), {}, {}
    for name, type_name, shape, of_scales, tile in [
        ("whole", "F8_E4M3", (3, 128), (), (3, 128)),
        ("rows", "I8", (5, 7), (5, 1), (1, 7)),
        ("blocks", "F8_E4M3", (2, 130, 384), (2, 2, 3), (128, 128)),
    ]:
        codes = generator.integers(0, 256, shape, "u1").view(E4M3 if type_name != "I8" else "i1")
        scales = np.asarray(generator.lognormal(0, 3, of_scales), "f4")
        scales.reshape(-1)[1:5] = [1e-42, np.nan, 3e38, -np.inf][: scales.size - 1]
        spread = np.kron(np.atleast_2d(scales), np.ones(tile, "f4"))[..., : shape[-2], : shape[-1]]
        with np.errstate(all="ignore"):
            expected[f"{name}.weight"] = codes.astype("f4") * spread
        ending = "_inv" if name == "blocks" else ""
        tensors |= {f"{name}.weight": (type_name, codes), f"{name}.weight_scale{ending}": ("F32", scales)}

    pairs, exponents = generator.integers(0, 256, (2, 128, 16), "u1"), np.arange(256, dtype="u1").reshape(2, 128)
    levels = np.stack([pairs & 15, pairs >> 4], -1).view(ml_dtypes.float4_e2m1fn).astype("f4").reshape(2, 128, 32)
    with np.errstate(all="ignore"):
        expected["up"] = (levels * exponents.view(ml_dtypes.float8_e8m0fnu).astype("f4")[..., None]).reshape(2, -1)
    Path("q").write_bytes(safetensors_bytes(**tensors, up_blocks=("U8", pairs), up_scales=("U8", exponents)))

    results = gpucli.results("cat", "q", "--dequantize", "-o", "out.npz", "--device", device, "--chunk-size", "64KiB")
    assert [each["dtype"] for each in results] == ["f8_e4m3", "i8", "f8_e4m3", "mxfp4"]
    assert list(np.load("out.npz")) == list(expected)
    for name, actual in np.load("out.npz").items():
        assert_same_values(actual, expected[name])
