"""One cause gets one short message that points to the right thing. All through the installed command."""

import gzip
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import assert_fails, f32, fault, npy_bytes, safetensors_bytes

DATA = f32(1, 2)
NAMES = [f"model.layers.{number}.self_attn.q_proj.weight" for number in range(200)]
MODEL = safetensors_bytes(**dict.fromkeys(NAMES, ("F32", DATA)))


def assert_one_line(outcome, code, *phrases):
    assert outcome.code == code and len(outcome.err.splitlines()) == 1 and len(outcome.err) < 400, outcome.err
    for phrase in phrases:
        assert phrase in outcome.err


def test_a_truncated_checkpoint(gpucli):
    Path("model").write_bytes(MODEL[: -8 * 89])
    for command in ("stats", "info"):
        assert_one_line(gpucli.installed(command, "model"), 2, "truncated", "89 of its 200")
    assert gpucli.result("stats", "model", "--array", NAMES[0])["max"] == 2


def test_many_skipped_members(no_kernels):
    fp8 = dict.fromkeys(NAMES, ("F8_E3M4", np.zeros(2, "u1")))
    Path("model").write_bytes(safetensors_bytes(**fp8, scale=("F32", DATA)))
    assert_one_line(no_kernels.installed("stats", "model"), 0, "skipped", "198 more", "f8_e3m4")
    assert_one_line(no_kernels.run("stats", "model", "--expect", "nan == 0"), 2, "198 more", "--array")
    assert_one_line(no_kernels.run("stats", "model", "--array", "model.*"), 2, "no numeric arrays", "198 more")


@pytest.mark.parametrize(
    ("options", "code", "phrase"),
    [
        (["--axis", 1], 2, "1-D"),
        (["--where", "y > 0"], 2, "unknown name"),
        (["--columns", "a,b,c"], 2, "--columns"),
        (["--device", 99], 3, "no adapter"),
    ],
)
def test_a_mistake_that_every_array_shares(gpucli, options, code, phrase):
    Path("model").write_bytes(MODEL)
    assert_one_line(gpucli.run("argmin", "model", *options, "--format", "json"), code, phrase, "199 more")


def test_files_that_fail_for_themselves_are_each_named(gpucli):
    names = [f"{number}.npy" for number in range(9)]
    lines = gpucli.installed("argmin", *names).err.splitlines()
    assert [line.split(": ")[1] for line in lines] == names


def test_a_pytorch_checkpoint_is_named(gpucli):
    with zipfile.ZipFile("model.pt", "w") as archive:
        for name in ("data.pkl", *(f"data/{number}" for number in range(300))):
            archive.writestr(f"model/{name}", b"\x80\x02")
    assert_one_line(gpucli.run("stats", "model.pt"), 2, "PyTorch")


def test_a_near_miss_suggests_a_member(gpucli):
    Path("model").write_bytes(MODEL)
    typo = NAMES[150].replace("weight", "wieght")
    assert_one_line(gpucli.run("stats", "model", "--array", typo), 2, f"did you mean '{NAMES[150]}'")
    assert_one_line(gpucli.run("stats", "model", "--array", "q_proj"), 2, "'*q_proj*'")


@pytest.mark.parametrize(
    ("typed", "advice", "field", "expected"),
    [
        ("sum", "reduce FILE", "value", 3),
        ("mean", "stats FILE", "mean", 1.5),
        ("min", "reduce FILE --op min", "value", 1),
        ("max", "reduce FILE --op max", "value", 2),
        ("cumsum", "scan FILE", "items", [1, 3]),
    ],
)
def test_habits_point_to_a_command_that_does_the_job(gpucli, typed, advice, field, expected):
    assert_one_line(gpucli.run(typed, DATA), 2, f"'gpucli {advice}'")
    assert gpucli.result(*(DATA if word == "FILE" else word for word in advice.split()))[field] == expected


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("stats cube.npy --layout <i8 --offset 0", "write <i64 for NumPy's <i8"),
        ("reduce labels.npy --dtype <i8", "write <i64"),
        ("stats cube.npy --view >u8", "write >u64"),
        ("cat cube.npy --map softmax(x)", "exp(x - logsumexp(x))"),
        ("cat cube.npy --map y=x*2", "--map takes no name"),
        ("cat cube.npy --map time.dt.month", "the month of the year"),
        ("cat cube.npy --with y=labels.npy --map x[y]", "where(index[1] == y[:, None], x, 0)"),
        ("cat cube.npy --with y=labels.npy --map x-y", "y[:, :, None] would line it up"),
        ("cat cube.npy --with y=labels.npy --map y[:,1:,None]", "--slice cuts all the inputs alike"),
        ("cat cube.npy --with y=labels.npy[:,1:] --map y", "--slice cuts all the inputs alike"),
        (
            "reduce cube.npy --with y=labels.npy --axis 2 --agg hit=argmax(x)==y[...,None]",
            "if it is the same along each line, max(y[",
        ),
        ("reduce cube.npy --op min --op max", "--agg gives several"),
        ("compact cube.npy --where x==max(x) --by index[0]", "cat --by KEY --where"),
    ],
)
def test_a_newcomers_guess_gets_the_right_spelling(no_kernels, words, advice):
    np.save("cube.npy", np.zeros((2, 3, 4)))
    np.save("labels.npy", np.zeros((2, 3), int))
    assert_fails(no_kernels.run(*words.split()), 2, advice)


def test_other_habits(gpucli):
    assert_one_line(gpucli.run("help"), 2, "gpucli --help")
    assert_one_line(gpucli.run("profile", "sum", DATA), 2, "reduce")
    for words in (["stats", DATA, "--json"], ["--json", "stats", DATA]):
        assert_one_line(gpucli.run(*words), 2, "--format json")


def test_help_marks_what_is_required(gpucli):
    wide = {"COLUMNS": "200"}
    mask = gpucli.installed("mask", "--help", env=wide).out
    assert re.search(r"--where .*\[required\]", mask) and re.search(r"FILE\.\.\. .*\[required\]", mask)
    assert re.search(r"--mask .*Required without --where", gpucli.installed("compact", "--help", env=wide).out)


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (gzip.compress(np.random.default_rng(0).bytes(9999)), "gzip"),
        (pickle.dumps(np.zeros(9999)), "pickle"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2) + bytes(99), "PyTorch"),  # How its older form begins.
        (pickle.dumps(bytes(79_999), 4), "pickle"),
    ],
    ids=["gzip", "pickle", "older PyTorch", "one long string"],
)
def test_a_bin_file_that_is_something_else(gpucli, data, phrase):
    Path("data.bin").write_bytes(data + bytes(-len(data) % 8))
    assert_fails(gpucli.run("argmin", "data.bin"), 2, phrase)


@pytest.mark.parametrize("key", [0, 0x8B1F, 0x088B1F, 0x0280, 0x2E0480])
def test_a_bin_file_needs_a_layout_whatever_it_looks_like(gpucli, key):
    np.array([key, 1, key + 1, 2] * 50, "<u4").tofile("pairs.bin")
    assert_fails(gpucli.run("argmin", "pairs.bin"), 2, "--layout")
    assert gpucli.result("argmin", "pairs.bin", "--layout", "kv")["record"] == {"key": key, "value": 1}


@pytest.mark.parametrize(
    ("data", "format"),
    [(npy_bytes(DATA), ".npy"), (MODEL, "safetensors"), (b"PK\x03\x04", "zip"), (gzip.compress(b"abc"), "gzip")],
    ids=["npy", "safetensors", "zip", "gzip"],
)
def test_layout_on_a_file_with_a_header(no_kernels, data, format):
    Path("data").write_bytes(data)
    assert_fails(no_kernels.run("stats", "data", "--layout", "u8"), 2, f"{format} header", "--offset")
    assert no_kernels.result("stats", "data", "--layout", "u8", "--offset", 0)["count"] == len(data)


def test_view(gpucli):
    assert gpucli.result("sort", np.asfortranarray([[1, -2], [0, 3]], "f4"), "--view", "i32")["items"][0] == -(2**30)
    parts = ["--view", "re:f32,im:f32", "--field"]
    assert_one_line(gpucli.run("stats", np.array([1 + 5j], "c8")), 2, "--view 're:f32,im:f32' with --field")
    assert gpucli.result("stats", np.array([1 + 5j], "c8"), *parts, "im")["max"] == 5
    assert_fails(gpucli.run("stats", DATA, "--view", "bf16"), 2, "same size", "f32")
    assert_fails(gpucli.run("stats", DATA, "--view", "u32", "--layout", "u32"), 2, "--view")


def test_wgpus_own_errors_take_one_line(gpucli):
    Path("model").write_bytes(MODEL)
    bad_shader = fault("""
from gpucli.gpu.device import Device
compile = Device.module
Device.module = lambda device, source, trusted: compile(device, source + "\\n fn f() { nonsense(); }", trusted)
""")
    outcome = gpucli.installed("argmin", "model", "--array", "*.1?.*", "--portable", env=bad_shader)
    assert_one_line(outcome, 3, "nonsense", "--device")
    assert "\\" not in outcome.err and "│" not in outcome.err
