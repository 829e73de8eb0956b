"""`profile --sweep`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import assert_fails, assert_same, npy_bytes, rows

from gpucli.gpu import submitter
from gpucli.gpu.device import Device
from gpucli.io.slicing import Slicing
from gpucli.io.views import sliced
from gpucli.jobs import local

DATA = np.arange(1000, dtype="u4")
QUICK = ["--repeat", 1, "--warmup", 0]
SHADER = """
override WG: u32 = 64u;
override STEP: u32 = 1u;
@group(0) @binding(0) var<storage, read_write> data: array<u32>;
@compute @workgroup_size(WG) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&data) { data[id.x] += STEP; }
}"""
HOUR_NS = 3_600_000_000_000  # A baseline that every pass beats. No pass beats one of 1 ns.


@pytest.fixture
def profile(gpucli):
    """The first words of a line that profiles SHADER on DATA, and saves it to out.npy."""
    Path("add.wgsl").write_text(SHADER)
    np.save("data.npy", DATA)
    return ["profile", "run", "add.wgsl", "--inout", "data.npy:out.npy", *QUICK]


def by_params(passes, name, column):
    return [(row["params"], row[column]) for row in passes if row["pass"] == name]


@pytest.mark.portable
def test_every_combination_runs_and_the_first_is_saved(gpucli, profile):
    outcome = gpucli.run(*profile, "--sweep", "WG=8,100", "--sweep", "STEP=5, 7", "--format", "json")
    (result,) = outcome.results
    expected = [("WG=8 STEP=5", 125), ("WG=8 STEP=7", 125), ("WG=100 STEP=5", 10), ("WG=100 STEP=7", 10)]
    assert by_params(result["passes"], "run.main", "workgroups") == expected
    assert {row["params"] for row in result["passes"]} == {params for params, _ in expected}
    assert (outcome.code, result["workgroups"]) == (0, [[125, 1, 1]])
    assert_same(np.load("out.npy"), DATA + 5)


def test_csv_has_params_last_and_only_in_a_sweep(gpucli, profile):
    plain = gpucli.run(*profile, "--format", "csv").out
    swept = gpucli.run(*profile, "--format", "csv", "--sweep", "WG=8,100", "--set", "STEP=3", "--raw").out
    assert swept.splitlines()[0] == plain.splitlines()[0] + ",params,agrees"
    assert by_params(rows(swept), "run.main", "sample") == [
        ("WG=8", ""),
        ("WG=8", "0"),
        ("WG=100", ""),
        ("WG=100", "0"),
    ]
    assert_same(np.load("out.npy"), DATA + 3)


def test_the_table_marks_the_fastest(gpucli, profile, monkeypatch):
    """The clock is staged: every pass takes 3 us with the first shader compiled, then 1 us, then 2.5 us."""
    compile, durations, now = Device.pipeline, {8: 3000, 16: 1000, 32: 2500}, [1]

    def compile_and_set_the_clock(device, module, entry, access, constants):
        now[0] = durations.get(constants.get("WG"), now[0])
        return compile(device, module, entry, access, constants)

    monkeypatch.setattr(Device, "pipeline", compile_and_set_the_clock)
    monkeypatch.setattr(submitter, "nanoseconds", lambda *_: (1, 1 + now[0]))
    lines = [" ".join(line.split()) for line in gpucli.run(*profile, "--sweep", "WG=8,16,32", "--raw").out.splitlines()]
    assert [line for line in lines if re.fullmatch(r"WG=\d+", line)] == ["WG=8", "WG=16", "WG=32"]
    assert lines[-5] == "params median dispatch min max ratio"
    assert lines[-3:] == [
        "WG=8 3 us 3 us 3 us 3.00",
        "WG=16 1 us 1 us 1 us 1.00 fastest",
        "WG=32 2.5 us 2.5 us 2.5 us 2.50",
    ]


def test_without_timestamps_the_table_ranks_by_wall(no_kernels):
    out = no_kernels.run("profile", "reduce", DATA, *QUICK, "--sweep", "chunk-size=1KiB,1MiB").out
    assert "median wall" in out and out.count("fastest") == 1
    assert "fastest" not in no_kernels.run("profile", "reduce", DATA, *QUICK).out


def test_a_command_sweeps_its_chunks_and_workgroups(gpucli):
    sweeps = ["--sweep", "workgroup-size=2,64", "--sweep", "chunk-size=2KiB,1MiB"]
    assert_same(gpucli.array("profile", "mask", DATA, "--where", "x < 300", *QUICK, *sweeps), DATA < 300)
    first_pass = gpucli.last["passes"][0]["pass"]
    assert by_params(gpucli.last["passes"], first_pass, "dispatches") == [
        ("workgroup-size=2 chunk-size=2KiB", 2),
        ("workgroup-size=2 chunk-size=1MiB", 1),
        ("workgroup-size=64 chunk-size=2KiB", 2),
        ("workgroup-size=64 chunk-size=1MiB", 1),
    ]
    workgroups = dict(by_params(gpucli.last["passes"], first_pass, "workgroups"))
    assert workgroups["workgroup-size=2 chunk-size=1MiB"] > workgroups["workgroup-size=64 chunk-size=1MiB"]


def test_each_input_gets_its_own_sweep(no_kernels):
    results = no_kernels.results("profile", "reduce", DATA, DATA[:4], *QUICK, "--sweep", "chunk-size=1KiB,1MiB")
    assert [result["value"] for result in results] == [499_500, 6]
    for result in results:
        assert by_params(result["passes"], "wall", "samples") == [("chunk-size=1KiB", 1), ("chunk-size=1MiB", 1)]


def test_a_pipe_feeds_every_combination(no_kernels):
    words = ["profile", "reduce", "-", *QUICK, "--sweep", "chunk-size=1KiB,1MiB", "--format", "json"]
    outcome = no_kernels.installed(*words, input=npy_bytes(DATA))
    (result,) = outcome.results
    assert (outcome.code, outcome.err, result["value"]) == (0, "", 499_500)
    assert by_params(result["passes"], "wall", "count") == [("chunk-size=1KiB", 1000), ("chunk-size=1MiB", 1000)]


def test_the_trace_is_of_one_combination(gpucli, profile):
    gpucli.result(*profile, "--sweep", "WG=8,100", "--trace", "trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events].count("run.main") == 1


@pytest.mark.parametrize("values", ["99999,8,100", "8,99999,100"])
def test_a_combination_that_cannot_run_leaves_the_others(gpucli, profile, values):
    outcome = gpucli.run(*profile, "--sweep", f"WG={values}", "--format", "json")
    assert by_params(outcome.results[0]["passes"], "run.main", "workgroups") == [("WG=8", 125), ("WG=100", 10)]
    assert outcome.code == 2 and "WG=99999: add.wgsl: the workgroup size" in outcome.err
    assert "out.npy was not written" in outcome.err and not Path("out.npy").exists()


def test_when_no_combination_can_run(gpucli, profile):
    assert_fails(gpucli.run(*profile, "--sweep", "WG=0,99999"), 2, "WG=0: ", "WG=99999: ")
    outcome = gpucli.run("profile", "reduce", "data.npy", "--sweep", "workgroup-size=99999")
    assert_fails(outcome, 2, "data.npy with workgroup-size=99999")


def test_a_fixed_dispatch_under_a_changing_workgroup_gets_a_note(gpucli, profile):
    outcome = gpucli.run(*profile, "--sweep", "WG=8,100", "--workgroups", 2)
    assert outcome.code == 0 and "--threads keeps the threads the same" in outcome.err
    assert "--threads" not in gpucli.run(*profile, "--sweep", "STEP=5,7", "--workgroups", 2).err
    passes = gpucli.result(*profile, "--sweep", "WG=8,100", "--threads", 200)["passes"]
    assert by_params(passes, "run.main", "workgroups") == [("WG=8", 25), ("WG=100", 2)]


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (["--sweep", "WG"], ["NAME=A,B"]),
        (["--sweep", "WG="], ["NAME=A,B"]),
        (["--sweep", "=8"], ["NAME=A,B"]),
        (["--sweep", "WG=8,,16"], ["different values"]),
        (["--sweep", "WG=8, 8"], ["different values"]),
        (["--sweep", "WG=8", "--sweep", "WG=16"], ["'WG' twice"]),
        (["--sweep", "WG=8,many"], ["--sweep WG", "'many'"]),
        (["--sweep", "STEP=1,1.5"], ["STEP is an integer", "1.5"]),
        (["--sweep", "WG=8,inf"], ["finite"]),
        (["--sweep", "wg=8,16"], ["no override 'wg'", "WG, STEP"]),
        (["--sweep", "WG=8,16", "--set", "WG=4"], ["--set and --sweep both"]),
        (["--sweep", "workgroup-size=8,16"], ["declare an override"]),
        (["--sweep", "chunk-size=1KiB"], ["gpucli's own kernels"]),
    ],
)
def test_refusals_for_run(gpucli, profile, options, phrases):
    assert_fails(gpucli.run(*profile, *options), 2, *phrases)
    assert not Path("out.npy").exists()


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (["--sweep", "WG=8,16"], ["workgroup-size or chunk-size", "'WG'"]),
        (["--sweep", "workgroup-size=8,0"], ["from 1", "'0'"]),
        (["--sweep", "chunk-size=1KiB,big"], ["--sweep chunk-size", "'big'"]),
        (["--sweep", "workgroup-size=8", "--workgroup-size", 4], ["not both"]),
        (["--sweep", "chunk-size=1KiB", "--chunk-size", "2KiB"], ["not both"]),
        (["--sweep", "chunk-size=1KiB", "--cluster", "local"], ["cluster"]),
    ],
)
def test_refusals_for_a_command(gpucli, options, phrases):
    assert_fails(gpucli.run("profile", "reduce", DATA, *options), 2, *phrases)


@pytest.mark.parametrize("format", ["csv", "json"])
def test_a_sweep_is_its_own_baseline_in_any_order(gpucli, profile, format):
    saved = gpucli.run(*profile, "--sweep", "WG=8,100", "--sweep", "STEP=5", "--format", format)
    Path("old").write_text(saved.out)
    old = dict(by_params(rows(saved.out) if format == "csv" else saved.results[0]["passes"], "run.main", "median_ns"))
    new = gpucli.result(*profile, "--sweep", "STEP=5", "--sweep", "WG=100,8", "--baseline", "old", "--tolerance", 1e12)
    assert by_params(new["passes"], "run.main", "baseline_ns") == [
        ("STEP=5 WG=100", int(old["WG=100 STEP=5"])),
        ("STEP=5 WG=8", int(old["WG=8 STEP=5"])),
    ]


def test_each_combination_has_its_own_verdict(gpucli, profile):
    Path("old.csv").write_text(
        f"kind,pass,median_ns,params\ngpu,run.main,{HOUR_NS},WG=8\ngpu,run.main,1,WG=16\ngpu,run.main,1,WG=64\n"
    )
    words = [*profile, "--sweep", "WG=8,16,32", "--baseline", "old.csv"]
    outcome = gpucli.run(*words, "--format", "csv")
    verdicts = by_params(rows(outcome.out), "run.main", "verdict")
    assert (outcome.code, verdicts) == (1, [("WG=8", "faster"), ("WG=16", "slower"), ("WG=32", "new")])
    assert re.search(r"slower than old.csv by over 10%: run.main with WG=16 \(\+\d+%\)\n", outcome.err)
    assert "not judged" in outcome.err
    assert re.findall(r"^run\.main .* (\w+) *$", gpucli.run(*words).out, re.MULTILINE) == ["faster", "slower", "new"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"Params;Kind;Pass;Median ns\r\n STEP=5  WG=8 ;GPU;run.main;{HOUR_NS}\r\n", "utf-8-sig"),
        (f'kind\tpass\tmedian_ns\tparams\ngpu\trun.main\t{HOUR_NS:,}\t"Wg=8\xa0step=5"\n', "utf-16"),
    ],
)
def test_params_from_spreadsheets(gpucli, profile, text, encoding):
    Path("old.csv").write_bytes(text.encode(encoding))
    outcome = gpucli.run(*profile, "--sweep", "WG=8", "--sweep", "STEP=5", "--baseline", "old.csv", "--format", "json")
    assert outcome.code == 0
    assert by_params(outcome.results[0]["passes"], "run.main", "baseline_ns") == [("WG=8 STEP=5", HOUR_NS)]


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ("run,run.main,", ["--sweep", "WG=8"], "it has no params"),
        ("run,run.main,WG=8", [], "its params are WG=8; give the same --sweep"),
        ("run,run.main,WG=8", ["--sweep", "WG=16"], "its params are WG=8; give the same --sweep"),
        ("run,run.other,WG=8", ["--sweep", "WG=8"], "no timed pass is in both profiles"),
        ("scan,scan.apply.0,WG=8", ["--sweep", "WG=8"], "its command is scan, not run"),
    ],
)
def test_a_baseline_that_does_not_match_says_why(gpucli, profile, row, options, cause):
    Path("old.csv").write_text(f"kind,median_ns,command,pass,params\ngpu,5,{row}\n")
    assert_fails(gpucli.run(*profile, *options, "--baseline", "old.csv"), 2, "no matching rows", cause)


def test_a_combination_that_writes_something_else_gets_a_note(gpucli, profile):
    outcome = gpucli.run(*profile, "--sweep", "WG=8,100", "--sweep", "STEP=5,7")
    notes = [f"with WG={size} STEP=7, 1,000 of 1,000 items differ from the first run's" for size in (8, 100)]
    assert (outcome.code, outcome.err.splitlines()) == (0, [f"gpucli: out.npy: {note}" for note in notes])
    passes = gpucli.run(*profile, "--sweep", "STEP=5,7", "--format", "json").results[0]["passes"]
    assert {(row["params"], row["agrees"]) for row in passes} == {("STEP=5", True), ("STEP=7", False)}


def test_a_quicker_combination_that_disagrees_is_not_the_fastest(gpucli):
    Path("loop.wgsl").write_text(
        """override ROUNDS: u32;
        @group(0) @binding(0) var<storage, read_write> data: array<u32>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
            for (var round = 0u; round < ROUNDS; round++) { data[id.x] = data[id.x] * data[id.x] + round; }
        }"""
    )
    np.save("data.npy", np.arange(100, dtype="u4"))
    lines = gpucli.run("profile", "run", "loop.wgsl", "--inout", "data.npy:o.npy", *QUICK, "--sweep=ROUNDS=50000,0").out
    assert [line.split()[-1] for line in lines.splitlines() if line.startswith("ROUNDS")] == ["fastest", "differs"]


@pytest.mark.parametrize("command", ["reduce", "sort"])
def test_a_commands_combinations_are_held_against_each_other(gpucli, monkeypatch, command):
    def agreement():
        words = "profile", command, np.arange(100), *QUICK, "--sweep", "workgroup-size=32,64", "--format", "json"
        return list({row["params"]: row["agrees"] for row in gpucli.run(*words).results[0]["passes"]}.values())

    def from_other_rows(job, input, placement, output):
        rows = slice(1, None) if placement.overrides.workgroup_size == 64 else slice(0, -1)
        return run_input(job, input._replace(source=sliced(input.source, Slicing((rows,)))), placement, output)

    assert agreement() == [True, True]
    run_input = local.run_input
    monkeypatch.setattr(local, "run_input", from_other_rows)
    assert agreement() == [True, False]


@pytest.mark.parametrize(("step", "differing"), [("1.0005", None), ("1.5", "2 of 4")])
def test_floats_of_two_combinations_need_only_be_close(gpucli, step, differing):
    Path("scale.wgsl").write_text(SHADER.replace("u32 = 1u", "f32 = 1").replace("<u32>", "<f32>").replace("+=", "*="))
    np.save("data.npy", np.array([0, 1, 2, np.nan], "f4"))
    outcome = gpucli.run("profile", "run", "scale.wgsl", "--inout", "data.npy:o.npy", *QUICK, f"--sweep=STEP=1,{step}")
    assert outcome.code == 0 and (differing in outcome.err if differing else outcome.err == "")
