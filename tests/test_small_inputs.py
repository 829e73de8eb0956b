"""Small inputs that other tools get wrong, with their answers written out."""

from pathlib import Path

import numpy as np
import pytest
from support import npy_with_header, records, sparse_npy

nan, inf = np.nan, np.inf


def f32(*values):
    return np.array(values, "f4")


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
def test_arrays(tiny_path, words, expected):
    assert tiny_path.array(*words).tolist() == expected


@pytest.mark.portable
def test_a_long_float_scan_does_not_stall(gpucli):
    assert gpucli.array("scan", np.ones(20_000_000, "f4"))[-1] == gpucli.last["total"] == 20_000_000


@pytest.mark.portable
def test_positions_past_f32_precision(gpucli):
    assert gpucli.result("argmax", np.arange(2**25 + 1, dtype="u4"))["index"] == 33554432


def test_positions_past_32_bits(gpucli):
    sparse_npy("huge.npy", "u1", 2**32 + 8)[2**32 + 5] = 1
    result = gpucli.result("argmax", "huge.npy")
    assert (result["index"], result["count"]) == (4294967301, 2**32 + 8)


def test_python_2_shape(gpucli):
    header = "{'descr': '<i4', 'fortran_order': False, 'shape': (4L,), }"
    Path("old.npy").write_bytes(npy_with_header(header, np.array([4, 3, 1, 2], "<i4").tobytes()))
    assert gpucli.result("argmin", "old.npy")["index"] == 2
