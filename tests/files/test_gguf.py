"""GGUF files as the gguf package writes them: their headers, plain types and parts, and damage to them."""

import os
import struct
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf_files import BLOCK_TYPES, random_blocks, save, type_named, values_of
from support import assert_fails, assert_same, f32

from gpucli.io.formats import gguf_header

PLAIN = {name: np.arange(6, dtype=code).reshape(2, 3) for name, code in {"f16": "f2", "f64": "f8", "i8": "i1"}.items()}
PLAIN |= {"f32": f32(1, 2), "i16": np.ones((1, 2, 3), "i2"), "i32": np.arange(3, dtype="i4"), "i64": np.array([2**60])}
Q8 = random_blocks("q8_0", (2, 64))


def with_settings(writer):
    writer.add_custom_alignment(8192)
    writer.add_token_list(["é" * (number % 9) for number in range(9000)])  # Longer than the first read.
    writer.add_array("nested", [[1.5, 2.5], [3.5]])
    writer.add_float32("eps", 1e-5)
    writer.add_bool("tied", True)


def names_in(gpucli, *words):
    return [each["array"] for each in gpucli.results("stats", *words, "--expect", "nan == 0")]


@pytest.mark.parametrize("order", [gguf.GGUFEndian.LITTLE, gguf.GGUFEndian.BIG])
def test_plain_types_are_read_as_themselves(no_kernels, order):
    save("m", with_settings, {"endianess": order}, **PLAIN)
    results = no_kernels.results("cat", "m", "-o", "out.npz", "--expect", "count > 0")
    assert [each["dtype"].lstrip(">") for each in results] == list(PLAIN)
    for name, actual in np.load("out.npz").items():
        assert_same(actual, PLAIN[name])


def test_info(gpucli):
    halves = f32([1, -2.5]).astype(ml_dtypes.bfloat16)
    save("m", with_settings, w=("q8_0", Q8), b=("bf16", halves.view("u1")))
    w, b = gpucli.results("info", "m", "--expect", "dtype != 'q4_k'")
    assert [w[name] for name in ("format", "dtype", "shape", "bytes")] == ["gguf", "q8_0", [2, 64], Q8.size]
    assert (b["dtype"], gpucli.result("cat", "m[b]")["items"]) == ("bf16", [[1, -2.5]])
    wanted = {"general.architecture": "llama", "eps": "1e-05", "tokenizer.ggml.tokens": "an array of 9,000"}
    assert w["metadata"].items() >= wanted.items()
    assert_fails(gpucli.run("info", "m", "--expect", "dtype != 'q4k'"), 2, "no dtype is 'q4k'")


def test_other_types_are_unread_numbers(no_kernels):
    known = {*BLOCK_TYPES, *PLAIN, "bf16", "q8_1"}  # No file has the last, whose size the package gets wrong.
    others = [each.name.lower() for each in gguf.GGMLQuantizationType if each.name.lower() not in known]
    save("m", w=f32(1), **{name: (name, random_blocks(name, (2, 256))) for name in others})
    outcome = no_kernels.run("stats", "m")
    assert outcome.code == 0 and "iq2_xxs (unsupported)" in outcome.err and "belong to no tensor" not in outcome.err
    outcome = no_kernels.run("stats", "m", "--expect", "nan == 0")
    assert outcome.code == 2 and "the check is incomplete" in outcome.err
    assert names_in(no_kernels, "m", "--array", "w") == ["w"]


def test_a_split_model_is_one_archive(no_kernels):
    os.mkdir("d")
    save("d/m.gguf", options={"split_max_tensors": 1}, a=f32(1), b=("q8_0", Q8), c=f32(2))
    parts = [f"d/m-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
    for paths in (parts[:1], parts[1:2], parts, ["d"]):
        assert names_in(no_kernels, *paths) == ["a", "b", "c"]
    assert_same(no_kernels.array("cat", f"{parts[0]}[b]"), values_of("q8_0", Q8))
    os.rename(parts[2], "alone.gguf")
    assert_fails(no_kernels.run("stats", parts[0]), 2, "missing", "m-00003-of-00003.gguf")
    assert_fails(no_kernels.run("stats", "d"), 2, "missing")
    assert_fails(no_kernels.run("stats", "alone.gguf"), 2, "part 3 of 3")
    save(parts[2])
    assert_fails(no_kernels.run("stats", parts[0]), 2, "2 of the model's 3 tensors")


def test_a_file_that_is_cut_anywhere_is_refused(gpucli):
    save("whole", lambda writer: writer.add_token_list(["a", "bc"]), w=("q4_0", random_blocks("q4_0", (16, 32))))
    data = Path("whole").read_bytes()
    for size in [*range(4, 200, 5), len(data) - 1]:
        Path("m.gguf").write_bytes(data[:size])
        assert_fails(gpucli.run("info", "m.gguf"), 2, "truncated")


def header(*entries, settings=b"", counts=None, version=3):
    """Each entry is the extents, the type and the offset of a tensor."""
    data = b"GGUF" + struct.pack("<I2Q", version, *counts or (len(entries), bool(settings))) + settings
    for number, (extents, kind, offset) in enumerate(entries):
        data += struct.pack(f"<QcI{len(extents)}QIQ", 1, b"%d" % number, len(extents), *extents, kind, offset)
    return data + bytes(-len(data) % 32 + 64)


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (header(counts=(2**60, 0)), "claims more"),
        (header(counts=(0, 2**60)), "claims more"),
        (header(settings=struct.pack("<Q", 2**63)), "claims more"),
        (header(settings=struct.pack("<Qc2IQ", 1, b"k", 9, 8, 2**40)), "claims more"),
        (header(settings=struct.pack("<Qc2I3Q", 1, b"k", 9, 8, 2, 2**64 - 1, 0)), "claims more"),
        (header(settings=struct.pack("<QcI", 1, b"k", 9) + struct.pack("<IQ", 9, 1) * 2000), "corrupt"),
        (header(settings=struct.pack("<Q17s2I", 17, b"general.alignment", 4, 0)), "alignment"),
        (header(((2**40,), 0, 0)), "claims more"),
        (header(((2**63, 0), 0, 0)), "no valid shape"),
        (header(((48,), type_named("q8_0"), 0)), "not whole blocks"),
        (header(((16,), 0, 0), ((8,), 0, 32)), "overlap"),
        (header(version=1), "version 1"),
        (b"tjgg" + bytes(99), "before GGUF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_corrupt_header_is_refused(gpucli, data, phrase):
    Path("m.gguf").write_bytes(data)
    assert_fails(gpucli.run("info", "m.gguf"), 2, phrase)


def test_a_header_has_a_limit(gpucli, monkeypatch):
    monkeypatch.setattr(gguf_header, "_SIZES_TO_TRY", (100, 1000))
    save("m", with_settings, w=f32(1))
    assert_fails(gpucli.run("info", "m"), 2, "over the limit")


def test_nothing_is_misread_or_lost(no_kernels):
    save("m.gguf", w=("q8_0", Q8))
    data = Path("m.gguf").read_bytes()
    assert_fails(no_kernels.run("stats", "m.gguf", "--layout", "f32"), 2, "GGUF header")
    assert_fails(no_kernels.run("cat", "m.gguf", "-o", "m.gguf", "--to", "safetensors"), 2, "vocabulary")
    assert Path("m.gguf").read_bytes() == data
    Path("more.gguf").write_bytes(data + b"\xff" * 64)
    assert "belong to no tensor" in no_kernels.run("stats", "more.gguf", "--expect", "nan == 0").err
