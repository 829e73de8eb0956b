"""Reports, checks, devices and help."""

import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest
from support import SAMPLES, Outcome, assert_fails, fault, imported, npy_bytes, on_terminal, random_array, records, rows

import gpucli as package
from gpucli.cli.app import COMMANDS

DATA = np.array([0.5, 0.1, np.inf, 3], "f4")
NO_ADAPTER = {
    "VK_ICD_FILENAMES": "/nonexistent",
    "VK_DRIVER_FILES": "/nonexistent",
    "__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent",
}


def test_json(gpucli):
    outcome = gpucli.run("argmin", DATA, "--format", "json")
    assert '"value": 0.1,' in outcome.out
    assert outcome.results[0] | {"device": ""} == {
        "command": "argmin",
        "file": "input1.npy",
        "array": None,
        "dtype": "f32",
        "count": 4,
        "device": "",
        "index": 1,
        "coords": [1],
        "value": 0.1,
        "record": None,
        "labels": None,
        "served": False,
        "resident": False,
        "shape": None,
        "items": None,
        "groups": None,
        "nulls": None,
        "ok": None,
    }
    assert gpucli.result("argmax", DATA)["value"] == "inf"


def test_csv_has_one_header_for_unlike_results(gpucli):
    pairs = records(key=np.array([4, 2], "u4"), value=np.array([-1, -7], "i4"))
    plain, paired = rows(gpucli.run("argmin", -DATA, pairs, "--format", "csv").out)
    assert (plain["value"], plain["record.key"]) == ("-inf", "")
    assert (paired["record.key"], paired["record.value"], paired["value"]) == ("2", "-7", "")
    assert rows(gpucli.run("argmax", pairs[:0], "--format", "csv").out)[0].keys() == paired.keys()


@pytest.mark.parametrize("name", ["[bold red]x[/]", "=1+1", "@a", "a\x1b[31m\nb", 'it\'s "so", :smile:'])
def test_names_stay_text(gpucli, name):
    path = name.replace("/", "") + ".npz"
    np.savez(path, **{name: records(**{name: DATA, "other": DATA})})
    shown = name.replace("\x1b", "\\x1b").replace("\n", "\\n")
    result = gpucli.installed("argmin", path, "--format", "json").results[0]
    assert (result["file"], result["array"], list(result["record"])) == (path, name, [name, "other"])
    (row,) = rows(gpucli.installed("argmin", path, "--format", "csv").out)
    assert row["array"] == "'" * (name[0] in "=@") + shown and f"record.{shown}" in row
    table, error = gpucli.run("argmin", path).out, gpucli.run("scan", path).err
    assert table.count(shown) >= 3 and shown in error and "\x1b" not in table + error


@pytest.mark.parametrize(
    ("words", "expression", "code"),
    [
        (["argmin", DATA], "value == 0.1 and 0 < index <= 1 and not served", 0),
        (["argmin", DATA], "value > 0.1", 1),
        (["argmax", DATA], "value == inf and isinf(value)", 0),
        (["stats", DATA], "inf == 1 and nan == 0 and min < mean", 0),
        (["argmin", DATA[:0]], "value != 1", 1),
        (["argmin", DATA[:0]], "not value == 1", 0),
        (["argmin", np.array([2**63 - 1])], "value > 9223372036854775806", 0),
        (["argmin", records(key=DATA, b=DATA)], "record.key == 0.1", 0),
        (["argmin", records(key=DATA, b=DATA)[:0]], "record.key == 0.1", 1),
        (["argmin", DATA], "count > 0 or valeu > 0", 2),
        (["argmin", DATA], "file == 1", 2),
    ],
)
def test_expect(gpucli, words, expression, code):
    outcome = gpucli.run(*words, "--expect", expression)
    assert outcome.code == code and ("--expect" in outcome.err) == bool(code)


@pytest.mark.parametrize(
    "words",
    [
        ["argmax"],
        ["mask", "--where", "x > 0"],
        ["scan", "--initial", "-3"],
        ["reduce", "--axis", "-1"],
        ["stats"],
        ["compact", "--where", "-5 < x"],
        ["histogram", "--range", "-9", "-1"],
        ["sort", "--indices"],
        ["rle"],
        ["render"],
    ],
    ids=lambda words: words[0],
)
def test_verify_and_profile_work_on_every_command(gpucli, words):
    data = random_array("f4", (90, 70), special=False)
    assert gpucli.result(*words, data, "--verify")["count"] == data.size
    passes = gpucli.result("profile", *words, data, "--repeat", 2, "--warmup", 0)["passes"]
    assert any(row["kind"] == "gpu" and row["pass"].startswith(words[0]) and row["median_ns"] for row in passes)


@pytest.mark.portable
def test_devices_can_be_chosen(gpucli):
    listing = gpucli.installed("devices", "--format", "json")
    first = listing.results[0]
    assert listing.err == "" and first["index"] == 0 and first["limits"]["max_compute_workgroups_per_dimension"]
    for choice in ("0", first["name"][1:7].upper()):
        outcome = gpucli.installed("argmin", DATA, "--format", "json", env={"GPUCLI_DEVICE": choice})
        assert (outcome.results[0]["device"], outcome.err) == (first["name"], "")
    has_hardware = any(each["type"] != "software" for each in listing.results)
    assert gpucli.run("argmin", DATA, "--device", "gpu").code == (0 if has_hardware else 3)
    assert gpucli.result("argmin", DATA, "--device", "cpu")["device"] == "numpy"


def test_without_an_adapter(gpucli):
    outcome = gpucli.installed("argmin", DATA, DATA, "--device", "auto", "--format", "json", env=NO_ADAPTER)
    assert [(result["device"], result["index"]) for result in outcome.results] == [("numpy", 1)] * 2
    assert len(outcome.err.splitlines()) == 1 and "NumPy" in outcome.err
    assert_fails(gpucli.installed("argmin", DATA, "--device", "wgpu", env=NO_ADAPTER), 3, "no GPU adapter")


@pytest.mark.portable
def test_f64_is_never_rounded_silently(gpucli):
    data = np.array([1, 2**-40])
    outcome = gpucli.run("reduce", data, "--portable", "--device", "auto", "--format", "json")
    assert (outcome.results[0]["value"], outcome.results[0]["device"]) == (1 + 2**-40, "numpy") and "f64" in outcome.err
    assert_fails(gpucli.run("reduce", data, "--portable"), 3, "shader-f64")


def test_help_and_version(gpucli):
    for name in COMMANDS:
        outcome = gpucli.run(name, "--help")
        assert outcome.code == 0 and re.search(rf"Examples?:\s+gpucli {name}", outcome.out)
    assert gpucli.installed("--version") == (0, f"gpucli {package.__version__}\n", "")
    assert_fails(gpucli.run("argmin"), 2, "FILE")
    assert_fails(gpucli.run("argmim", DATA), 2, "argmim")


def panels(help):
    """The first word of each entry, by the heading of its panel."""
    found = re.findall(r"^[╭┌]─ ([\w ]+) ─(.*?)^[╰└]", help, re.MULTILINE | re.DOTALL)
    return {heading: re.findall(r"^│ [* ]{0,3}([-\w]+)", body, re.MULTILINE) for heading, body in found}


def test_help_groups_the_commands_by_purpose(gpucli):
    assert list(panels(gpucli.run("--help").out).items())[1:] == [
        ("Summarise and check", ["stats", "compare", "reduce", "argmin", "argmax", "histogram", "unique"]),
        ("Select and rearrange", ["mask", "compact", "take", "sort", "scan", "rle"]),
        ("Look into files", ["info", "cat", "render"]),
        ("Test and time kernels", ["run", "profile", "generate"]),
        ("Devices", ["devices", "serve"]),
    ]


def test_help_groups_the_options_by_purpose(gpucli):
    run, scan = panels(gpucli.run("run", "--help").out), panels(gpucli.run("scan", "--help").out)
    assert list(run) == ["Arguments", "Options", "Buffers", "Dispatch", "Input", "Output", "Report", "Device"]
    assert run["Buffers"] == ["--input", "--inout", "--output", "--out-dtype", "--out-shape", "--uniform"]
    assert run["Dispatch"] == ["--entry", "--set", "--threads", "--workgroups", "--max-workgroups"]
    assert list(scan) == ["Arguments", "Options", "Input", "Output", "Report", "Device"]
    assert "--chunk-size" in gpucli.run("scan", "--help").out.partition("Tuning, which few need")[2]
    assert "--matrix" in scan["Output"] and "--no-server" in scan["Device"]


@pytest.mark.parametrize(
    ("words", "option"),
    [
        (["mask", DATA, "--where", "x > 1", "--device", "cpu"], "--matrix"),
        (["histogram", DATA, "--device", "cpu"], "--matrix"),
        (["stats", DATA, "--device", "cpu"], "--matrix"),
        (["info", DATA], "--no-server"),
        (["devices"], "--no-server"),
        (["run", SAMPLES / "saxpy.wgsl", "-i", DATA, "-i", DATA, "-o", "out.npy"], "--no-server"),
    ],
    ids=["mask", "histogram", "stats", "info", "devices", "run"],
)
def test_an_option_without_effect_is_hidden_but_accepted(gpucli, words, option):
    help = gpucli.run(words[0], "--help").out
    assert "--format" in help and option not in help
    assert gpucli.results(*words, option) == gpucli.results(*words)


def test_runs_help_warns_about_workgroup_memory(gpucli):
    help = " ".join(gpucli.run("run", "--help").out.split())
    assert "Workgroup memory is not zeroed on any adapter" in help and "Write it before you read it." in help


def test_shell_completion(gpucli):
    for line, expected in {
        "gpucli hist": "histogram",
        "gpucli scan --exclus": "--exclusive",
        "gpucli scan --chunk": "--chunk-size",
    }.items():
        asked = {"_GPUCLI_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        assert gpucli.installed(env=asked).out.split() == [expected]


def test_the_environment_stands_still_while_the_device_opens(gpucli):
    """C's getenv, which drivers call, may crash beside a setenv on another thread."""
    watch = """
import sys, threading
def watch(event, arguments):
    if event in ("os.putenv", "os.unsetenv") and threading.active_count() > 1:
        print(event, arguments[0], file=sys.stderr)
sys.addaudithook(watch)
"""
    outcome = gpucli.installed("argmin", DATA, env=fault(watch) | {"NODEVICE_SELECT": None, "OPENBLAS_MAIN_FREE": None})
    assert (outcome.code, outcome.err) == (0, "")


def test_commands_import_only_what_they_need(gpucli):
    tracing = {"PYTHONPROFILEIMPORTTIME": "1"}
    assert not {"numpy", "_cffi_backend"} & imported(gpucli.installed("--help", env=tracing))
    assert "_cffi_backend" not in imported(gpucli.installed("info", DATA, env=tracing))
    modules = imported(gpucli.installed("argmin", DATA, "--format", "json", env=tracing))
    bare = [sys.executable, "-X", "importtime", "-c", "import numpy"]  # Some installations import a lot by themselves.
    modules -= imported(Outcome(0, "", subprocess.run(bare, capture_output=True, text=True).stderr))
    assert "gpucli.commands.argmin" in modules
    assert {"rich", "pycparser", "wgpu", "gpucli.commands.sort", "zipfile"} & modules == set()
    assert {"pyarrow", "h5py", "zarr", "gpucli.io.tables", "gpucli.io.storage.block_cache"} & modules == set()


@pytest.mark.parametrize("cache", ["damaged", "shared", "unwritable"])
def test_a_bad_cache_is_not_used(gpucli, tmp_path, cache):
    env = {"XDG_CACHE_HOME": os.devnull if cache == "unwritable" else str(tmp_path)}
    assert gpucli.installed("devices", env=env).code == 0
    for module in tmp_path.glob("gpucli/*.py"):
        module.write_text("ffi = (" if cache == "damaged" else "import os; os._exit(9)")
        module.parent.chmod(0o777 if cache == "shared" else 0o700)
    assert gpucli.installed("argmin", DATA, "--format", "json", env=env).results[0]["index"] == 1


def test_terminal_output_fits_and_honours_no_color(gpucli):
    data = random_array("f4", 9000, special=False)
    coloured = on_terminal(gpucli, "histogram", data, "--timings")
    assert "\x1b[36m" in coloured and "██" in coloured
    assert max(map(len, re.sub(r"\x1b\[[0-9;]*m", "", coloured).splitlines())) <= 80
    assert "\x1b[36m" not in on_terminal(gpucli, "histogram", data, env={"NO_COLOR": "1"})
    assert "\x1b" not in on_terminal(gpucli, "histogram", data, "--format", "json")
    assert "terminal" in on_terminal(gpucli, "scan", data, "-o", "-")


def test_long_work_shows_progress_on_a_terminal(gpucli):
    def slowly(pipe):
        data = npy_bytes(np.zeros(200_000, "u4"))
        for at in range(0, len(data), 200_000):
            pipe.write(data[at : at + 200_000])
            time.sleep(0.3)

    assert re.search(r"[kM]B/s", on_terminal(gpucli, "argmin", "-", "--chunk-size", "16KiB", feed=slowly))
