"""Small inputs that other tools get wrong, with their answers written out."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_fails, assert_same, f32, npy_bytes, npy_with_header, records, safetensors_bytes, sparse_npy

from gpucli.plan.sweep import Sweep

nan, inf = np.nan, np.inf


PAIRS = records(key=np.array([3, 3, 8, 3], "u4"), value=np.array([9, 4, 0, 4], "u4"))
WIDE = np.array([2**32 + 1, 2, 2**53 + 1])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["argmin", f32(2, nan, -1, nan)], {"index": 1, "value": "nan"}),
        (["argmax", f32(2, nan, -1, nan)], {"index": 1}),
        (["argmin", f32(2, nan, -1, nan), "--skip-nan"], {"index": 2, "count": 2}),
        (["argmax", f32(2, nan, -1, nan), "--skip-nan"], {"index": 0}),
        (["argmax", f32(-1, -0.0, 0.0)], {"index": 1}),
        (["argmin", f32(0, 1e-45, -1e-45)], {"index": 2, "value": -1e-45}),
        (["argmin", np.full(300, inf, "f4")], {"index": 0, "value": "inf"}),
        (["argmin", np.full(300, 2**32 - 1, "u4")], {"index": 0}),
        (["argmin", WIDE], {"index": 1}),
        (["argmax", WIDE], {"value": 9007199254740993}),
        (["argmin", np.array([[5, 0, 7], [3, 9, 4]], "i4", order="F")], {"index": 1, "coords": [0, 1]}),
        (["argmin", np.array([256, 1, 2], ">i4")], {"index": 1}),
        (["reduce", np.array([256, 1, 2], ">i4")], {"value": 259}),
        (["argmin", PAIRS], {"index": 1, "record": {"key": 3, "value": 4}, "value": None}),
        (["scan", np.full(3, 2**30, "i4")], {"total": 3221225472}),
    ],
)
@pytest.mark.tiny_on_opengl
def test_fields(tiny_path, words, expected):
    result = tiny_path.result(*words)
    assert {name: result[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["scan", f32(-3, -2, -5), "--op", "max"], [-3, -2, -2]),
        (["scan", np.array([1, 2, 3], "i4"), "--initial", 10], [11, 13, 16]),
        (["scan", np.array([1, 2, 3], "i4"), "--initial", 10, "--exclusive"], [10, 11, 13]),
        (["mask", np.array([2, 3], "i4"), "--where", "x >= 2.5"], [False, True]),
        (["mask", np.array([1, 255], "u1"), "--where", "x < 256"], [True, True]),
        (["mask", f32(0.1), "--where", "x == 0.1"], [True]),
        (["mask", f32(nan, 1), "--where", "x != 1"], [True, False]),
        (["sort", f32(1, -nan, 0.0, -0.0, -inf), "--indices"], [4, 2, 3, 0, 1]),
    ],
)
@pytest.mark.tiny_on_opengl
def test_arrays(tiny_path, words, expected):
    assert tiny_path.array(*words).tolist() == expected


@pytest.mark.portable
def test_a_long_float_scan_does_not_stall(gpucli):
    assert gpucli.array("scan", np.ones(20_000_000, "f4"))[-1] == gpucli.last["total"] == 20_000_000


@pytest.mark.portable
def test_positions_past_f32_precision(gpucli):
    assert gpucli.result("argmax", np.arange(2**25 + 1, dtype="u4"))["index"] == 33554432


def test_positions_past_32_bits(gpucli, monkeypatch):
    sparse_npy("huge.npy", "u1", 2**32 + 8)[2**32 + 5] = 1
    (result,) = gpucli.run("argmax", "huge.npy", "--device", "auto", "--format", "json").results
    assert (result["index"], result["count"]) == (4294967301, 2**32 + 8)

    # Without a GPU that ran on NumPy. A software adapter is slow, so it gets just the chunks on either side of 2**32.
    chunks = Sweep.chunks
    monkeypatch.setattr(Sweep, "chunks", lambda *given: iter(list(chunks(*given))[-2:]))
    assert gpucli.result("argmax", "huge.npy")["index"] == 4294967301


def test_python_2_shape(gpucli):
    header = "{'descr': '<i4', 'fortran_order': False, 'shape': (4L,), }"
    Path("old.npy").write_bytes(npy_with_header(header, np.array([4, 3, 1, 2], "<i4").tobytes()))
    assert gpucli.result("argmin", "old.npy")["index"] == 2


@pytest.mark.parametrize(
    ("words", "field", "expected"),
    [
        (["sort", f32(3, 1, 2), "--top", 2, "--indices"], "items", [1, 2]),
        (["scan", np.arange(200, dtype="f4"), "--op", "prod"], "items", [0.0] * 200),
        (["reduce", np.arange(200, dtype="f4"), "--op", "prod"], "value", 0.0),
        (["reduce", f32(1e-30, 1e-30, 1e30, 1e30), "--op", "prod"], "value", 1.0),
        (["scan", f32(-0.0, -0.0, 2)], "items", [-0.0, -0.0, 2.0]),
        (["histogram", np.array([-5e4, 1, 5e4], "f2"), "--bins", 4], "counts", [1, 0, 1, 1]),
    ],
)
@pytest.mark.parametrize("device", ["wgpu", "cpu"])
def test_through_the_installed_command(gpucli, words, field, expected, device):
    (result,) = gpucli.installed(*words, "--format", "json", "--device", device).results
    assert repr(result[field]) == repr(expected)  # The two zeros differ so.


def test_a_git_lfs_pointer(gpucli):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345678901\n"
    assert len(pointer) == 136
    for name in ("model.bin", "pairs.kv", "model.safetensors"):
        Path(name).write_text(pointer)
        assert_fails(gpucli.installed("argmin", name), 2, "Git LFS")


def test_a_type_that_numpy_does_not_know(gpucli):
    Path("fp8.npy").write_bytes(npy_bytes(np.array([7, 3], "u1")).replace(b"|u1", b"<f1"))
    outcome = gpucli.installed("argmin", "fp8.npy")
    assert_fails(outcome, 2, "<f1", "--view f8_e5m2")
    assert "corrupt" not in outcome.err
    assert gpucli.result("argmin", "fp8.npy", "--view", "u8")["value"] == 3


@pytest.mark.parametrize("name", ["model.safetensors", "model.bin", "model"])
def test_a_safetensors_header_that_starts_with_a_space(gpucli, name):
    data = safetensors_bytes(w=("F32", f32(2, 1)))
    Path(name).write_bytes((int.from_bytes(data[:8], "little") + 5).to_bytes(8, "little") + b" \n   " + data[8:])
    assert gpucli.installed("argmin", name, "--format", "json").results[0]["index"] == 1


@pytest.mark.tiny_on_opengl
def test_integers_compute_as_i64(every_path):
    np.save("b.npy", np.array([5], "u1"))
    assert_same(every_path.array("cat", np.array([3], "u1"), "--with", "b=b.npy", "--map", "x - b"), np.array([-2]))
    for text, wanted in (("x // 2", [-4, 3]), ("x % 2", [1, 1])):
        assert every_path.result("cat", np.array([-7, 7], "i4"), "--map", text)["items"] == wanted


@pytest.mark.tiny_on_opengl
def test_bitwise_operators_on_bools_are_logic(every_path):
    result = every_path.result("mask", np.array([-1, 3, 9], "i4"), "--where", "~(x > 0) | (x > 5)")
    assert result["items"] == [True, False, True]
