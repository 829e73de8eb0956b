"""A check exits 0 only if it looked at every number that it was given. Mostly through the installed command."""

import io
import os
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import (
    EXECUTABLE,
    SAMPLES,
    assert_fails,
    f32,
    fault,
    flip_middle_bit,
    npy_bytes,
    records,
    safetensors_bytes,
)

nan, inf = np.nan, np.inf
CLEAN, DIRTY = f32(1, 2), f32(1, nan)
GATE = ["--expect", "nan == 0"]
BF16_WITH_NAN = np.array([0x3F80, 0x7FC0], "<u2").view("V2")


def npz_bytes(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def zip_bytes(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members:
            archive.writestr(name, data)
    return buffer.getvalue()


def repeated_in_zip():
    with pytest.warns(UserWarning, match="Duplicate name"):
        return zip_bytes(("a.npy", npy_bytes(DIRTY)), ("a.npy", npy_bytes(CLEAN)))


# Each has one clean array that can be read, and numbers that cannot.
UNREAD = {
    "fp8": (lambda: safetensors_bytes(q=("F8_E3M4", np.array([0x38, 0x7F], "u1")), a=("F32", CLEAN)), "f8_e3m4"),
    "packed": (lambda: safetensors_bytes(q=("F4", np.zeros(2, "u1")), a=("F32", CLEAN)), "f4"),
    "complex": (lambda: npz_bytes(z=DIRTY.astype("c8"), a=CLEAN), "complex64"),
    "raw bytes": (lambda: npz_bytes(w=BF16_WITH_NAN, a=CLEAN), "--view bf16"),
    "dates": (lambda: npz_bytes(t=np.array(["NaT"], "M8[10s]"), a=CLEAN), "datetime64[10s]"),
    "pickled arrays": (lambda: npz_bytes(state={"w": DIRTY}, a=CLEAN), "state"),
    "pickled floats": (lambda: npz_bytes(column=DIRTY.astype(object), a=CLEAN), "column"),
    "pickled scalars": (lambda: npz_bytes(column=np.array(list(DIRTY), object), a=CLEAN), "column"),
    "pickled lists": (lambda: npz_bytes(history={"loss": [1.0, 0.5]}, a=CLEAN), "history"),
    "pickled NaN": (lambda: npz_bytes(best={"loss": nan}, a=CLEAN), "best"),
    "pickled masked array": (lambda: npz_bytes(state={"w": np.ma.array(DIRTY)}, a=CLEAN), "state"),
    "np.save after np.savez": (lambda: npz_bytes(a=CLEAN) + npy_bytes(DIRTY), "further array"),
    "blob in a zip": (lambda: zip_bytes(("w.raw", DIRTY.tobytes()), ("a.npy", npy_bytes(CLEAN))), "w.raw"),
    "second np.save": (lambda: npy_bytes(CLEAN) + npy_bytes(DIRTY), "further array"),
    "appended items": (lambda: npy_bytes(CLEAN) + DIRTY.tobytes(), "more data"),
    "second np.save in a zip": (lambda: zip_bytes(("a.npy", npy_bytes(CLEAN) + npy_bytes(DIRTY))), "further array"),
    "second np.savez": (lambda: npz_bytes(a=DIRTY) + npz_bytes(a=CLEAN), "precedes"),
    "repeated member": (repeated_in_zip, "only the last"),
    "repeated tensor": (
        lambda: safetensors_bytes(b=("F32", DIRTY), a=("F32", CLEAN)).replace(b'"b"', b'"a"'),
        "only the last",
    ),
    "bytes of no tensor": (lambda: safetensors_bytes(a=("F32", CLEAN)) + DIRTY.tobytes(), "no tensor"),
}


@pytest.mark.parametrize("case", UNREAD)
def test_unread_numbers_fail_a_check_and_are_otherwise_noted(gpucli, no_kernels, case):
    make, phrase = UNREAD[case]
    Path("data").write_bytes(make())
    words = ["stats", "data", "--format", "json"]
    for outcome, code in ((no_kernels.run(*words, *GATE), 2), (gpucli.run(*words), 0)):
        assert (outcome.code, [result["max"] for result in outcome.results]) == (code, [2])
        assert len(outcome.err.splitlines()) == 1 and phrase in outcome.err


def test_bytes_saved_as_a_string_are_not_text(no_kernels):
    np.savez("data.npz", w=DIRTY.tobytes(), names=np.array([b"a", b"bcd"]), a=CLEAN)
    outcome = no_kernels.run("stats", "data.npz", *GATE)
    assert outcome.code == 2 and "could not read w (binary strings);" in outcome.err


def test_only_exact_names_narrow_a_check_past_unread_data(no_kernels):
    Path("joined").write_bytes(npz_bytes(b=DIRTY) + npz_bytes(a=CLEAN))
    Path("repeated").write_bytes(repeated_in_zip())
    codes = [
        no_kernels.run("stats", *words, *GATE).code
        for words in (["joined", "--array=*"], ["repeated", "--array=a"], ["joined", "--array=a"])
    ]
    assert codes == [2, 2, 0]


def test_a_field_that_is_always_null_cannot_pass(gpucli):
    outcome = gpucli.run("scan", DIRTY, "--axis", 0, "--expect", "not isnan(total)")
    assert outcome.code == 2 and "checks nothing" in outcome.err
    assert gpucli.run("argmin", DIRTY, "--axis", 0, "--expect", "value > 0").code == 1
    assert gpucli.run("reduce", DIRTY, "--axis", 0, "--expect", "count == 2").code == 0


def test_text_and_settings_are_only_noted(no_kernels):
    np.savez(
        "a.npz",
        a=CLEAN,
        names=["x"],
        settings={"rate": 0.1, "sizes": [3, 4], "step": np.int64(7)},
        none=np.zeros(0, "c8"),
    )
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("about.json", '{"by": "é"}')
    Path("b.npy").write_bytes(npy_bytes(CLEAN) + b"saved at noon\n")
    outcome = no_kernels.run("stats", "a.npz", "b.npy", *GATE)
    skipped, followed = outcome.err.splitlines()
    assert outcome.code == 0 and "text is appended" in followed
    assert all(name in skipped for name in ("names", "settings", "none", "about.json"))


def test_every_kind_of_check_minds_unread_numbers(gpucli):
    np.savez("data.npz", z=DIRTY.astype("c8"), a=CLEAN)
    profile = ["profile", "stats", "data.npz", "--repeat", 1, "--warmup", 0]
    Path("old.csv").write_text(gpucli.run(*profile, "--format", "csv").out)
    Path("mask.npy").write_bytes(npy_bytes(CLEAN > 0) * 2)
    saxpy = ["run", SAMPLES / "saxpy.wgsl", "-i", "data.npz", "-i", CLEAN, "-o", "out.npy"]
    for words in (
        ["stats", "data.npz", "--verify"],
        [*profile, "--baseline", "old.csv", "--tolerance", 1e9],
        ["stats", "data.npz", CLEAN, "--concat", *GATE],
        ["stats", "data.npz", "--array", "*", *GATE],
        ["scan", "data.npz", "-o", "out.npy", "--expect", "total == 3"],
        ["compact", CLEAN, "--mask", "mask.npy", "--expect", "selected == 2"],
        [*saxpy, "--expect", "count == 2"],
    ):
        outcome = gpucli.run(*words)
        assert outcome.code == 2 and outcome.out and "check is incomplete" in outcome.err, words
    assert not Path("out.npy").exists()
    assert gpucli.run("stats", "data.npz", "--array", "a", *GATE)[::2] == (0, "")


def test_the_advice_to_view_works_and_spares_other_members(gpucli):
    np.savez("data.npz", w=BF16_WITH_NAN, half=DIRTY.astype("f2"), a=CLEAN)
    outcome = gpucli.run("stats", "data.npz", "--view", "bf16", *GATE, "--format", "json")
    assert outcome.code == 1
    assert [(each["dtype"], each["nan"]) for each in outcome.results] == [("bf16", 1), ("f16", 1), ("f32", 0)]


def test_the_advice_to_view_holds_across_files(gpucli):
    np.savez("raw.npz", w=BF16_WITH_NAN[:1])
    outcome = gpucli.installed(
        "stats", DIRTY.astype("f2"), "raw.npz", CLEAN, "--view", "bf16", *GATE, "--format", "json"
    )
    assert outcome.code == 1 and [each["dtype"] for each in outcome.results] == ["f16", "bf16", "f32"]


def test_no_advice_leads_a_check_past_a_nan(gpucli):
    Path("fp8").write_bytes(UNREAD["fp8"][0]())
    assert "--view" not in gpucli.run("stats", "fp8", *GATE).err
    complex_numbers = DIRTY.astype(">c16")
    view = re.search("--view '(.*?)'", gpucli.run("stats", complex_numbers, *GATE).err)[1]
    assert gpucli.run("stats", complex_numbers, "--view", view, "--field", "re", *GATE).code == 1


def test_a_second_array_on_a_pipe(gpucli):
    outcome = gpucli.installed("stats", "-", *GATE, input=npy_bytes(CLEAN) + npy_bytes(DIRTY))
    assert outcome.code == 2 and "further array" in outcome.err
    with gpucli.start("stats", "-", stdin=-1) as process:  # Without a check, a writer may keep the pipe open.
        process.stdin.write(npy_bytes(CLEAN))
        process.stdin.flush()
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_a_pause_on_a_non_blocking_pipe_is_not_its_end(gpucli):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    with gpucli.start("stats", "-", "--layout", "f32", *GATE, stdin=reader) as process:
        os.write(writer, CLEAN.tobytes())
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(2)
        os.write(writer, DIRTY.tobytes())
        os.close(writer)
        assert process.wait(60) == 1
    os.close(reader)


def test_a_file_that_claims_to_be_empty_is_still_read(gpucli):
    outcome = gpucli.installed("stats", "/proc/version", "--layout", "u8", "--format", "json")
    assert outcome.results[0]["count"] == len(Path("/proc/version").read_bytes())


def test_a_pointer_is_not_the_data(no_kernels):
    Path("weights").write_text("version https://git-lfs.github.com/spec/v1\n")
    outcome = no_kernels.run("stats", "weights", "--layout", "u8", *GATE)
    assert outcome.code == 2 and "Git LFS" in outcome.err


def test_a_checksum_is_completed_after_scattered_reads(gpucli):
    np.savez("data.npz", a=np.zeros((300, 300), "u1"))
    flip_middle_bit("data.npz")
    few_pieces = fault("from gpucli.io.formats import npz; npz._MAX_UNJOINED_PIECES = 5")
    assert_fails(gpucli.installed("reduce", "data.npz", "--axis", 0, "--chunk-size", 9999, env=few_pieces), 2, "CRC")


@pytest.mark.parametrize("reader", ["head -1", "grep -q nan"])
def test_a_failure_after_2000_clean_arrays_reaches_the_shell(gpucli, reader):
    np.savez("data.npz", *[CLEAN] * 2000, DIRTY)
    script = f"$0 stats data.npz --expect 'nan == 0' --device cpu | {reader}; exit ${{PIPESTATUS[0]}}"
    done = subprocess.run(["bash", "-c", script, EXECUTABLE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "gpucli: data.npz[arr_2000]: --expect 'nan == 0' is false: nan is 1\n")


@pytest.mark.parametrize("format", ["table", "json", "csv"])
def test_a_check_outlasts_its_reader(no_kernels, format):
    stats = no_kernels.with_options("--format", format, *GATE)
    assert stats.unheard("stats", CLEAN, CLEAN) == (0, "", "")
    assert stats.unheard("stats", CLEAN, DIRTY, streams=("stdout", "stderr")).code == 1
    assert stats.unheard("stats", CLEAN, "missing.npy").code == 2


def test_a_check_outlasts_the_reader_of_its_output(gpucli):
    for form in ("npy", "csv"):
        assert gpucli.unheard("scan", DIRTY, "-o", "-", "--to", form, "--expect", "total == 3").code == 1


def test_other_commands_stop_with_the_highest_code_so_far(gpucli, no_kernels):
    assert no_kernels.unheard("stats", "missing.npy", CLEAN).code == 2
    assert gpucli.unheard("info", "missing.npy", CLEAN, "--format", "json", streams=("stdout", "stderr")).code == 2
    assert no_kernels.unheard("stats", CLEAN, "missing.npy", "--format", "json") == (0, "", "")
    assert no_kernels.unheard("scan", CLEAN, DIRTY, "-o", "both.npz", "--format", "json") == (0, "", "")
    assert len(np.load("both.npz")) == 2
    assert no_kernels.unheard("profile", "stats", CLEAN, "--warmup", 0, "--trace", "trace.json") == (0, "", "")
    assert "traceEvents" in Path("trace.json").read_text()


def test_another_pipe_that_closes_has_lost_output(gpucli):
    reader, writer = os.pipe()
    with gpucli.start("scan", np.ones(100_000), "-o", f"/dev/fd/{writer}", pass_fds=[writer]) as process:
        os.close(writer)
        os.read(reader, 1)
        os.close(reader)
        assert process.wait(60) == 3 and b"broken pipe" in process.stderr.read()


def test_every_expect_counts(gpucli):
    assert gpucli.installed("stats", DIRTY, *GATE, "--expect", "inf == 0").code == 1
    assert gpucli.run("stats", f32(inf), *GATE, "--expect", "inf == 0").code == 1
    assert gpucli.run("stats", CLEAN, *GATE, "--expect", "inf == 0").code == 0


def test_every_where_counts(gpucli):
    outcome = gpucli.run("compact", np.arange(9), "--where", "x > 2", "--where", "x < 5", "--format", "json")
    assert outcome.results[0]["items"] == [3, 4]


def test_every_array_counts(no_kernels):
    np.savez("data.npz", **{"a.w": DIRTY, "a.b": CLEAN, "b.w": CLEAN, "b[0]": CLEAN, "b0": CLEAN})

    def chosen(*names):
        options = [word for name in names for word in ("--array", name)]
        outcome = no_kernels.run("stats", "data.npz", *options, *GATE, "--format", "json")
        return outcome.code, [result["array"] for result in outcome.results]

    assert chosen("a.w", "a.b") == (1, ["a.w", "a.b"])
    assert chosen("b.w", "*.w") == (1, ["b.w", "a.w"])
    assert chosen("b[0]") == (0, ["b[0]"])
    assert chosen("c*", "a.b") == (2, [])


@pytest.mark.parametrize(
    ("words", "option"),
    [
        (["run", SAMPLES / "saxpy.wgsl", "-i", CLEAN, "--set", "A=1", "--set", "A=2"], "--set"),
        (["stats", records(a=DIRTY, b=CLEAN), "--field", "a", "--field", "b", *GATE], "--field"),
        (["compact", CLEAN, "--mask", CLEAN > 1, "--mask", CLEAN > 0], "--mask"),
        (["profile", "stats", CLEAN, "--baseline", "a.csv", "--baseline", "b.csv"], "--baseline"),
    ],
)
def test_a_repeat_that_would_be_dropped_is_refused(gpucli, words, option):
    assert_fails(gpucli.run(*words), 2, option)


@pytest.mark.parametrize("condition", ["nans == 0", "record.key == 0", "not items < 0"])
def test_a_bad_name_in_expect_is_refused_before_the_work(gpucli, condition):
    with gpucli.start("scan", "-", "--expect", condition, "-o", "out.npy", stdin=-1) as process:  # No input comes.
        assert process.wait(60) == 2 and b"--expect" in process.stderr.read()


def test_a_nested_name_is_held_against_the_inputs_type(gpucli):
    pairs = records(key=CLEAN, value=CLEAN)
    assert_fails(gpucli.run("argmin", pairs, "--expect", "record.ky == 1"), 2, "record.key")
    extremes = ["reduce", CLEAN, "--op-file", SAMPLES / "min_max.wgsl", "--expect"]
    assert gpucli.run(*extremes, "value.high == 2").code == 0
    assert_fails(gpucli.run(*extremes, "value.top == 2"), 2, "value.high")
    assert gpucli.run("argmin", pairs, "--expect", "not record").code == 2


def forced_total(value):
    """Replaces what the GPU's reduction gives."""
    return fault(f"""
import numpy as np
from gpucli.aggregates.base import Aggregate
def forced(aggregate, gpu, items, places, before):
    yield
    return aggregate.lift([np.array([float("{value}")])]), [places[0].length]
Aggregate.fold_arrays = forced
""")


@pytest.mark.parametrize(
    ("op", "items", "wrong"),
    [
        ("prod", [2, 3], 0),
        ("prod", [2, 3], nan),
        ("prod", [2, 3], inf),
        ("prod", [2, 3], 6.00001),
        ("prod", [0, 3e38, 3e38], nan),
        ("prod", [3e38, 3e38], 1),
        ("sum", [0.5, 0.1], 0.60001),
        ("sum", [1, inf], 1),
        ("sum", [1, inf], -inf),
        ("sum", [3e38, 3e38, -3e38], 0),
        ("sum", [3e38, 3e38, nan], inf),
    ],
)
def test_verify_catches_a_wrong_total(gpucli, op, items, wrong):
    outcome = gpucli.installed("reduce", f32(*items), "--op", op, "--verify", env=forced_total(wrong))
    assert_fails(outcome, 1, "--verify: value")


@pytest.mark.parametrize(
    ("op", "items", "right"),
    [
        # Whether these two overflow depends on the order of the additions.
        ("sum", f32(3e38, 3e38, -3e38, -3e38), (0, "inf", "-inf", "nan")),
        ("sum", np.array([1e308, -1e308, 1e308, -1e308] * 9), (0, "inf", "-inf", "nan")),
        ("sum", f32(1, inf, -inf), ("nan",)),
        ("prod", f32(1e30, 1e30, 1e-30, 1e-30, 0, inf), ("nan",)),
    ],
)
def test_verify_passes_right_totals_near_the_limits(gpucli, op, items, right):
    for command, field in (("reduce", "value"), ("scan", "total")):
        assert gpucli.result(command, items, "--op", op, "--verify")[field] in right


def test_verify_names_the_first_wrong_item_and_writes_nothing(gpucli):
    flip_one = fault("""
import numpy as np
from gpucli.commands import mask
verdicts = mask._Verdicts.on_gpu
def flipped(phase, work, segments):
    selected = yield from verdicts(phase, work, segments)
    segments[0].sink.write(1, np.array([False]))
    return selected
mask._Verdicts.on_gpu = flipped
""")
    outcome = gpucli.installed("mask", CLEAN, "--where", "x > 0", "--verify", "-o", "out.npy", env=flip_one)
    assert_fails(outcome, 1, "item 1 is False")
    assert not Path("out.npy").exists()


def test_verify_on_numpy_says_that_it_is_not_independent(gpucli):
    outcome = gpucli.installed("stats", CLEAN, DIRTY, "--verify", "--device", "cpu")
    assert outcome.code == 0 and len(outcome.err.splitlines()) == 1 and "not an independent check" in outcome.err


def in_mid_read(name, action):
    """Acts on the file, which is open for update as `file`, just after the command first reads a chunk."""
    return fault(f"""
import os
preadv, pending = os.preadv, [True]
def disturbed(descriptor, buffers, offset):
    got = preadv(descriptor, buffers, offset)
    if got >= 8192 and pending and pending.pop():
        with open({name!r}, "r+b") as file:
            {action}
    return got
os.preadv = disturbed
""")


LONG = np.arange(40_000, dtype="f4")
REWRITE = "file.seek(1000); file.write(bytes(100))"
APPEND = "file.seek(0, 2); file.write(bytes(400))"


@pytest.mark.parametrize(
    ("name", "action", "words"),
    [
        ("data.npy", REWRITE, ["scan", "data.npy", "-o", "out.npy"]),
        ("data.npy", APPEND, ["scan", "data.npy", "-o", "out.csv"]),
        ("data.npy", REWRITE, ["scan", "data.npy", "--verify"]),
        ("data.npy", REWRITE, ["stats", "data.npy", "mask.npy", "--concat", "--view", "u32"]),
        ("mask.npy", REWRITE, ["compact", "data.npy", "--mask", "mask.npy", "-o", "out.npy"]),
        ("data.npz", REWRITE, ["stats", "data.npz"]),
        ("data.raw", REWRITE, ["stats", "data.raw", "--layout", "f32"]),
        ("data.raw", "file.write(bytes(200_000))", ["stats", "data.raw", "--layout", "f32"]),
        ("data.npy", REWRITE, ["run", SAMPLES / "saxpy.wgsl", "-i", "data.npy", "-i", "data.npy", "-o", "out.npy"]),
    ],
)
def test_an_input_that_changes_gives_one_error_and_no_output(gpucli, name, action, words):
    np.save("data.npy", LONG)
    np.save("mask.npy", LONG.view("u4"))
    Path("data.npz").write_bytes(npz_bytes(a=LONG, b=LONG, c=LONG))
    LONG.tofile("data.raw")
    before = sorted(os.listdir())
    chunks = [] if words[0] == "run" else ["--chunk-size", "16KiB"]
    outcome = gpucli.installed(*words, *chunks, env=in_mid_read(name, action))
    assert_fails(outcome, 2, name, "changed")
    assert len(outcome.err.splitlines()) == 1 and sorted(os.listdir()) == before


def test_a_raw_file_that_only_grew_leaves_a_check_incomplete(gpucli):
    LONG.tofile("log.raw")
    words = ["stats", "log.raw", "--layout", "f32", "--chunk-size", "16KiB", *GATE, "--format", "json"]
    outcome = gpucli.installed(*words, env=in_mid_read("log.raw", APPEND))
    assert (outcome.code, outcome.results[0]["count"]) == (2, len(LONG))
    assert len(outcome.err.splitlines()) == 1 and "grew" in outcome.err and "160,000 bytes" in outcome.err


def test_a_file_that_is_replaced_is_read_whole_from_the_old_one(gpucli):
    np.save("data.npy", LONG)
    np.save("new.npy", -LONG)
    env = in_mid_read("data.npy", "os.replace('new.npy', 'data.npy')")
    outcome = gpucli.installed("stats", "data.npy", "--chunk-size", "16KiB", "--format", "json", env=env)
    assert (outcome.code, outcome.results[0]["min"], outcome.results[0]["max"]) == (0, 0, LONG[-1])


def test_verify_does_not_take_the_largest_float_for_an_infinity_that_was_given(gpucli):
    clamps = fault("""
from gpucli.gpu import assembly
read, exact = assembly._read, "bits_$T(left_$T(a) + right_$T(b))"
assembly._read = lambda name: [line.replace(exact, f"min({exact}, 0x7f7fffffu)") for line in read(name)]
""")
    outcome = gpucli.installed("cat", f32(2, inf), "--map", "x + 1", "--verify", env=clamps)
    assert_fails(outcome, 1, "--verify: add(inf, 1.0)", "NumPy gives inf")
