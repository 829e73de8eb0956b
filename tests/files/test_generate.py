"""`generate`."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from support import assert_fails, assert_same, f32, records

from gpucli.generate import writing

BLOCK = 2**21  # So many items share one random stream.
INTEGER_TYPES = {"u8": "u1", "i8": "i1", "u16": "u2", "i16": "i2", "u32": "u4", "i32": "i4", "u64": "u8", "i64": "i8"}
FLOAT_TYPES = {"f16": "f2", "f32": "f4", "f64": "f8"}


def stream(seed, field=0, block=0):
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(field, block)))


def test_the_result_and_the_defaults(gpucli):
    assert_same(gpucli.array("generate", "zeros", "--shape", "2,3"), np.zeros((2, 3), "f4"))
    expected = {"file": "out.npy", "dtype": "f32", "count": 6, "shape": [2, 3], "device": "numpy"}
    assert gpucli.last.items() >= (expected | {"command": "generate", "kind": "zeros", "seed": 0}).items()
    assert gpucli.run("generate", "zeros", "--shape", 1, "-o", "out.npy", "-q") == (0, "", "")


@pytest.mark.parametrize(
    ("text", "shape"),
    [("1", (1,)), ("0", (0,)), ("3,0,2", (3, 0, 2)), ("1e3", (1000,)), ("4x5", (4, 5)), ("(7,)", (7,))],
)
def test_shapes(gpucli, text, shape):
    expected = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    assert_same(gpucli.array("generate", "arange", "--shape", text), expected)


@pytest.mark.parametrize(("name", "dtype"), (INTEGER_TYPES | FLOAT_TYPES | {"bool": "?"}).items())
def test_zeros_and_arange_of_each_type(gpucli, name, dtype):
    gpucli = gpucli.with_options("--shape", 3000, "--dtype", name)
    assert_same(gpucli.array("generate", "zeros"), np.zeros(3000, dtype))
    assert_same(gpucli.array("generate", "arange"), np.arange(3000).astype(dtype))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--range", -2, 2], f32(-2, -1, 0, 1)),
        (["--range", 5, 8, "--shape", 7], f32(5, 6, 7, 5, 6, 7, 5)),
        (["--range", 5, 80, "--shape", 2], f32(5, 6)),
        (["--range", 65504, 65505, "--dtype", "f16"], np.array([65504], "f2")),
        (["--range", -128, -126, "--dtype", "i8"], np.array([-128, -127], "i1")),
        (["--range", 2**64 - 2, 2**64, "--dtype", "u64"], np.array([2**64 - 2, 2**64 - 1], "u8")),
        (["--range", -(2**63), 2**63, "--dtype", "i64", "--shape", 2], np.array([-(2**63), 1 - 2**63], "i8")),
    ],
)
def test_arange_over_a_range(gpucli, options, expected):
    assert_same(gpucli.array("generate", "arange", *options), expected)


@pytest.mark.parametrize("size", [BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK + 1])
def test_sizes_around_a_block(gpucli, size):
    counted = gpucli.array("generate", "arange", "--shape", size, "--dtype", "u8", "--range", 3, 10)
    assert_same(counted, np.tile(np.arange(3, 10, dtype="u1"), size)[:size])
    blocks = [stream(5, block=block).integers(0, 256, BLOCK, "u1") for block in range(3)]
    drawn = gpucli.array("generate", "integers", "--shape", size, "--dtype", "u8", "--seed", 5)
    assert_same(drawn, np.concatenate(blocks)[:size])


@pytest.mark.parametrize("cores", [1, 2, 64])
@pytest.mark.parametrize("path", ["out.raw", "out.npz"])
def test_values_do_not_depend_on_the_cores(gpucli, monkeypatch, cores, path):
    """A raw file is written by every thread at once, and an archive in order."""
    monkeypatch.setattr(writing, "usable_cores", lambda: cores)
    gpucli.result("generate", "integers", "--shape", 5 * BLOCK + 3, "--dtype", "u8", "-o", path)
    expected = np.concatenate([stream(0, block=block).integers(0, 256, BLOCK, "u1") for block in range(6)])
    actual = np.fromfile(path, "u1") if path == "out.raw" else np.load(path)["out"]
    assert_same(actual, expected[: 5 * BLOCK + 3])


def test_floats_are_numpys_own_draws(gpucli):
    gpucli = gpucli.with_options("--shape", "30,40", "--seed", 9)
    assert_same(gpucli.array("generate", "normal"), stream(9).standard_normal((30, 40), "f4"))
    assert_same(gpucli.array("generate", "normal", "--dtype", "f64"), stream(9).standard_normal((30, 40)))
    assert_same(gpucli.array("generate", "uniform"), stream(9).random((30, 40)).astype("f4"))
    scaled = gpucli.array("generate", "uniform", "--dtype", "f64", "--range", -3, 5)
    np.testing.assert_allclose(scaled, stream(9).uniform(-3, 5, (30, 40)), atol=1e-14)
    halves = gpucli.array("generate", "normal", "--dtype", "f16")
    assert_same(halves, stream(9).standard_normal((30, 40), "f4").astype("f2"))


@pytest.mark.parametrize(
    ("name", "low", "high"), [("f16", 0, 1), ("f16", 0.1, 0.2), ("f32", -3e38, 3e38), ("f64", -1.7e308, 1.7e308)]
)
def test_rounding_never_takes_uniform_out_of_its_range(gpucli, name, low, high):
    values = gpucli.array("generate", "uniform", "--shape", 50_000, "--dtype", name, "--range", low, high).astype("f8")
    assert low <= values.min() < 0.99 * low + 0.01 * high < 0.01 * low + 0.99 * high < values.max() < high


def test_a_range_with_one_number_in_it(gpucli):
    values = gpucli.array("generate", "uniform", "--shape", 99, "--dtype", "f16", "--range", 1, 1.0009)
    assert_same(values, np.ones(99, "f2"))


@pytest.mark.parametrize("kind", ["integers", "uniform"])
@pytest.mark.parametrize(("name", "dtype"), INTEGER_TYPES.items())
def test_integers_fill_their_type(gpucli, kind, name, dtype):
    expected = stream(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 500, dtype, endpoint=True)
    assert_same(gpucli.array("generate", kind, "--shape", 500, "--dtype", name), expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--dtype", "i8", "--range", -2, 2], [-2, -1, 0, 1]),
        (["--dtype", "u8", "--range", 254, 256], [254, 255]),
        (["--dtype", "u64", "--range", 2**64 - 2, 2**64], [2**64 - 2, 2**64 - 1]),
        (["--dtype", "f32", "--range", 1, 2], [1]),
        (["--dtype", "f16"], list(range(2048))),
        (["--dtype", "bool"], [False, True]),
    ],
)
def test_integers_reach_low_and_never_high(gpucli, options, expected):
    assert np.unique(gpucli.array("generate", "integers", "--shape", 50_000, *options)).tolist() == expected


def test_each_field_has_its_own_stream(gpucli):
    expected = records(key=stream(3, 0).integers(0, 999, 50, "u4"), value=stream(3, 1).integers(0, 999, 50, "u4"))
    words = ["generate", "integers", "--shape", 50, "--dtype", "key:u32,value:u32", "--range", 0, 999, "--seed", 3]
    assert_same(gpucli.array(*words), expected)
    gpucli.result(*words, "-o", "pairs.kv")
    assert Path("pairs.kv").read_bytes() == expected.tobytes()


def read_safetensors(path):
    """The header, and the bytes of all tensors."""
    data = Path(path).read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def test_every_form_gets_the_same_values(gpucli):
    expected = stream(0).standard_normal((4, 3), "f4")
    for path in ("x.raw", "x.npz", "x.csv", "x.safetensors"):
        gpucli.result("generate", "normal", "--shape", "4,3", "-o", path)
    assert Path("x.raw").read_bytes() == expected.tobytes()
    assert_same(np.load("x.npz")["x"], expected)
    assert_same(np.loadtxt("x.csv", "f4", delimiter=","), expected)
    header, data = read_safetensors("x.safetensors")
    assert (header["x"]["dtype"], header["x"]["shape"], data) == ("F32", [4, 3], expected.tobytes())


@pytest.mark.parametrize(
    ("name", "stored"), [("bf16", "0000 803f 0040 4040"), ("f8_e4m3", "00 38 40 44"), ("f8_e5m2", "00 3c 40 42")]
)
def test_narrow_floats_stay_so_where_the_form_can_hold_them(gpucli, name, stored):
    words = ["generate", "arange", "--shape", 4, "--dtype", name]
    assert gpucli.result(*words, "-o", "x.raw")["dtype"] == name
    assert Path("x.raw").read_bytes() == bytes.fromhex(stored)
    gpucli.result(*words, "-o", "x.safetensors")
    header, data = read_safetensors("x.safetensors")
    assert (header["x"]["dtype"], data) == (name.upper(), bytes.fromhex(stored))
    outcome = gpucli.run(*words, "-o", "x.npy")
    assert outcome.code == 0 and f"cannot hold {name}, so it got f32" in outcome.err
    assert_same(np.load("x.npy"), f32(0, 1, 2, 3))


def test_a_pipe_gets_the_blocks_in_order_and_the_report_goes_to_stderr(gpucli):
    words = ["generate", "integers", "--shape", 2 * BLOCK + 1, "--dtype", "u8", "-o", "-", "--format", "json"]
    outcome = gpucli.installed(*words)
    expected = np.concatenate([stream(0, block=block).integers(0, 256, BLOCK, "u1") for block in range(3)])
    assert (outcome.code, json.loads(outcome.err)["count"]) == (0, 2 * BLOCK + 1)
    assert_same(np.load(io.BytesIO(outcome.data)), expected[: 2 * BLOCK + 1])


def test_it_stops_quietly_when_its_reader_has_gone(gpucli):
    assert gpucli.unheard("generate", "zeros", "--shape", "1e15", "-o", "-", "--to", "raw") == (0, "", "")


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("ones --shape 3", ["'ones'", "zeros"]),
        ("zeros", ["needs --shape"]),
        ("arange", ["needs --shape"]),
        ("uniform --range 0 5", ["needs --shape"]),
        ("arange --range 0 inf", ["needs --shape"]),
        ("zeros --shape -1", ["whole numbers"]),
        ("zeros --shape 2.5", ["whole numbers"]),
        ("zeros --shape 1,000,000", ["'1,000,000'", "thousands separators"]),
        ("zeros --shape inf", ["whole numbers"]),
        ("zeros --shape many", ["--shape", "'many'"]),
        ("zeros --shape " + "1," * 33, ["up to 32"]),
        ("zeros --shape 1e10,1e10", ["more bytes than a file can hold"]),
        ("zeros --shape 0,1e30", ["more bytes than a file can hold"]),
        ("zeros --shape 3 --seed -1", ["--seed"]),
        ("zeros --shape 3 --dtype c64", ["'c64'"]),
        ("zeros --shape 3 --dtype >f32", ["little-endian"]),
        ("zeros --shape 3 --dtype datetime64[s]", ["does not make datetime64[s]"]),
        ("zeros --shape 3 --dtype f8_e8m0", ["does not make f8_e8m0"]),
        ("zeros --shape 3 --range 0 1", ["zeros takes no --range"]),
        ("normal --shape 3 --range 0 1", ["normal takes no --range"]),
        ("normal --shape 3 --dtype a:f32,b:i32", ["float type, not i32"]),
        ("uniform --shape 3 --range 1 1", ["the lower first"]),
        ("arange --range 5 2", ["the lower first"]),
        ("uniform --shape 3 --range 0 inf", ["finite"]),
        ("uniform --shape 3 --range 0 nan", ["--range takes a number"]),
        ("uniform --shape 3 --range 0 1e5 --dtype f16", ["beyond what f16 holds"]),
        ("uniform --shape 3 --range 0.1 0.10001 --dtype f16", ["no number in it"]),
        ("integers --shape 3 --range 0 2.5", ["whole numbers"]),
        ("arange --range 0 70000 --dtype f16", ["beyond what f16 holds"]),
        ("arange --range -500 0 --dtype f8_e4m3", ["beyond what f8_e4m3 holds"]),
        ("arange --range 0.5 3", ["whole numbers"]),
        ("integers --shape 3 --range 0 257 --dtype u8", ["--range 0 256", "wider --dtype"]),
        ("integers --shape 3 --range 0 3000 --dtype f16", ["--range -2048 2049"]),
        ("arange --range -1 3 --dtype u32", ["--range 0 4294967296"]),
        ("zeros --shape 3 -o out.png", ["only render"]),
        ("zeros --shape 3 -o out.kv", ["u32 pairs"]),
        ("zeros --shape 2,2,2 --to csv", ["2-D"]),
        ("zeros --shape 3 --dtype a:u8,b:f32 --to safetensors", ["plain numbers"]),
        ("zeros --shape 3 -o missing/out.npy", ["cannot write missing/out.npy"]),
    ],
)
def test_refusals(gpucli, line, phrases):
    assert_fails(gpucli.run("generate", "-o", "out.npy", *line.split()), 2, *phrases)
    assert os.listdir() == []


def test_an_output_is_required(gpucli):
    assert_fails(gpucli.run("generate", "zeros", "--shape", 3), 2, "--output")
