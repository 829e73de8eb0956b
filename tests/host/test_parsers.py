"""Whatever the readers and parsers are given, they answer or refuse cleanly."""

import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import npy_bytes, npy_with_header, safetensors_bytes


def archive(save):
    buffer = io.BytesIO()
    save(buffer, a=np.arange(6), b=np.ones((2, 2), "f4", order="F"))
    return buffer.getvalue()


SEEDS = [
    npy_bytes(np.zeros((2, 3), "u1,>f4", order="F")),
    archive(np.savez),
    archive(np.savez_compressed),
    safetensors_bytes(w=("BF16", np.arange(6, dtype="u2").reshape(2, 3))),
]
LITERALS = st.recursive(
    st.sampled_from(
        [0, 1, 2, -1, 2**62, 2**70, True, None, 1.5, "", "a", "<f4", "|b1", "V0", "S0", "O", "<f16", "(2,)u1"]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.lists(inner, max_size=3).map(tuple),
    max_leaves=6,
)
many = settings(max_examples=300)


def assert_clean(gpucli, *words):
    outcome = gpucli.run(*words, "--device", "cpu", "--format", "json")
    assert outcome.code in (0, 1, 2), outcome.err
    assert outcome.results or outcome.err.startswith("gpucli: ")


def words_from(*tokens):
    return st.lists(st.sampled_from(tokens), max_size=9).map("".join) | st.text(max_size=20)


@pytest.mark.parametrize("seed", SEEDS, ids=["npy", "npz", "deflated", "safetensors"])
@many
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=2), st.integers(0, 2)), min_size=1, max_size=3))
def test_damaged_files(gpucli, seed, edits):
    data = bytearray(seed)
    for place, inserted, removed in edits:
        at = int(place * len(data))
        data[at : at + removed] = inserted
    Path("data").write_bytes(data)
    assert_clean(gpucli, "argmin", "data")


@many
@given(descr=LITERALS, shape=LITERALS | st.just((2,)), fortran=st.sampled_from([False, True, 0]))
def test_npy_headers(gpucli, descr, shape, fortran):
    Path("data").write_bytes(
        npy_with_header(repr({"descr": descr, "shape": shape, "fortran_order": fortran}), bytes(64))
    )
    assert_clean(gpucli, "sort", "data")


@many
@given(layout=words_from("u32", "f4", "bf16", "bool", ">", "<", ":", ",", "a", "b", " ", "float64", "\0"))
def test_layouts(gpucli, layout):
    Path("data").write_bytes(bytes(48))
    assert_clean(gpucli, "argmin", "data", f"--layout={layout}")


@many
@given(
    text=words_from(
        "x", "index", " < ", "==", " and ", " not ", "(", ")", "isnan", "-", "1", "0x", "e999", ".", "inf", "j", "'"
    )
)
def test_expressions(gpucli, text):
    for option in ("--where", "--expect"):
        assert_clean(gpucli, "argmin", np.arange(3, dtype="f2"), f"{option}={text}")
