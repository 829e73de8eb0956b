import json
from pathlib import Path

import numpy as np
import pytest
from support import assert_fails, assert_same, random_array, rows

from gpucli.gpu import submitter

COLUMNS = (
    "command,file,array,dtype,count,device,kind,pass,dispatches,workgroups,"
    "bytes,samples,sample,median_ns,min_ns,max_ns,gb_per_s,pct_of_copy"
)
DATA = random_array("u4", 50_000)
QUICK = ["--repeat", 3, "--warmup", 0]
SHADER = """
override ROUNDS: u32 = 1u;
@group(0) @binding(0) var<storage, read_write> data: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    var x = data[id.x];
    for (var round = 0u; round < ROUNDS; round++) { x = x * x + (x >> 3u) + round; }
    data[id.x] = x;
}"""


@pytest.mark.portable
def test_rows(gpucli):
    options = ["--portable", "--chunk-size", 100_000, "--dtype", "u32", "-o", "out.npy"]
    outcome = gpucli.run("profile", "--format", "csv", "--device", "wgpu", "scan", DATA, *QUICK, *options)
    assert outcome.out.splitlines()[0] == COLUMNS
    by_name = {(row["kind"], row["pass"]): row for row in rows(outcome.out)}
    assert {("host", "upload"), ("host", "write"), ("total", "elapsed"), ("total", "wall")} <= by_name.keys()
    apply, total = by_name["gpu", "scan.apply.0"], by_name["total", "dispatch"]
    assert (apply["dispatches"], apply["bytes"], apply["samples"]) == ("2", "400000", "3")
    assert 0 < int(apply["min_ns"]) <= int(apply["median_ns"]) <= int(apply["max_ns"]) < int(total["max_ns"])
    assert float(apply["gb_per_s"]) == pytest.approx(400_000 / int(apply["median_ns"]), rel=1e-4)
    assert float(apply["pct_of_copy"]) > 0
    assert_same(np.load("out.npy"), DATA.cumsum(dtype="u4"))


def test_raw_samples_and_timings(gpucli):
    passes = gpucli.result("profile", "argmin", DATA, *QUICK, "--raw")["passes"]
    summary, *samples = (row for row in passes if row["pass"] == "argmin.level.0")
    assert [row["sample"] for row in samples] == [0, 1, 2] and list(summary) == COLUMNS.split(",")
    assert summary["median_ns"] == sorted(row["median_ns"] for row in samples)[1]
    result = gpucli.result("argmin", DATA, "--timings")
    assert result["index"] == DATA.argmin() and {row["samples"] for row in result["passes"]} == {1}
    assert "█" in gpucli.run("argmin", DATA, "--timings").out


def test_a_pass_of_many_dispatches_is_one_row(gpucli):
    result = gpucli.result("argmin", DATA, "--timings", "--workgroup-size", 1, "--max-workgroups", 1)
    first = result["passes"][0]
    assert result["index"] == DATA.argmin() and first["dispatches"] == first["workgroups"] > 300 and first["median_ns"]


def test_ticks_are_scaled_and_bad_ones_are_unavailable(gpucli, monkeypatch):
    assert submitter.nanoseconds(2**60, 2**60 + 4, 2.5) == (5 * 2**59, 5 * 2**59 + 10)
    assert submitter.nanoseconds(0, 5, 1.0) == submitter.nanoseconds(9, 5, 1.0) == (None, None)
    monkeypatch.setattr(submitter, "nanoseconds", lambda *_: (None, None))
    for row in rows(gpucli.run("profile", "argmin", DATA, *QUICK, "--format", "csv").out):
        assert (row["median_ns"] == "") == (row["kind"] == "gpu" or row["pass"] in ("dispatch", "elapsed"))


def test_an_options_value_is_not_the_command(gpucli):
    np.savez("data.npz", sort=DATA)
    assert (
        gpucli.result("profile", "--array", "sort", "--portable", "argmin", "data.npz", *QUICK)["command"] == "argmin"
    )


def test_numpy_has_no_gpu_times(gpucli):
    passes = gpucli.result("profile", "argmin", DATA, *QUICK, "--device", "cpu")["passes"]
    assert {row["pass"] for row in passes if row["median_ns"]} <= {"start-up", "wall"}


def test_trace(gpucli):
    gpucli.result("profile", "scan", DATA, *QUICK, "--chunk-size", 50_000, "--trace", "trace.json", "-o", "out.npy")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    threads = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    spans = [event for event in events if event["ph"] == "X"]
    assert {"GPU", "upload"} <= {threads[span["tid"]].partition("_")[0] for span in spans}
    first = {kind: min(span["ts"] for span in spans if span["name"].startswith(kind)) for kind in ("upload", "scan")}
    assert 0 <= first["upload"] < first["scan"]


def test_a_slowed_shader_fails_its_baseline(gpucli):
    Path("spin.wgsl").write_text(SHADER)
    profile = ["profile", "run", "spin.wgsl", "-i", DATA[:4096], *QUICK, "--format", "csv"]
    Path("old.csv").write_text(gpucli.installed(*profile).out)
    # A tolerance far above any noise, and far below the slow-down.
    judged = [*profile, "--baseline", "old.csv", "--tolerance", 1000]
    unchanged, slowed = gpucli.installed(*judged), gpucli.installed(*judged, "--set", "ROUNDS=60000")
    assert (unchanged.code, unchanged.err) == (0, "")
    assert slowed.code == 1 and "run.main" in slowed.err
    assert [row["verdict"] for row in rows(slowed.out) if row["verdict"]] == ["slower", "slower"]


def judge(gpucli, text, encoding="utf-8"):
    Path("old.csv").write_bytes(text.encode(encoding))
    return gpucli.run("profile", "argmin", DATA, *QUICK, "--baseline", "old.csv", "--format", "json")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("kind,pass,median_ns\ngpu,argmin.level.0,12345000000\n", "utf-8"),
        ("median_ns;pass;note;kind\r\n12.345.000.000;argmin.level.0;é;gpu\r\n;;;\r\n", "utf-8-sig"),
        ("sep=;\nOur profile\n\nKind;Pass;Median ns\nGPU;Argmin.level.0;1,2345E+10\n", "cp1252"),
        ('kind\tpass\tmedian_ns\n"gpu"\targmin.level.0\t"12,345,000,000.00"\n', "utf-16"),
        ('{"passes": [{"kind": "gpu", "pass": "argmin.level.0", "median_ns": 12345000000}]}\n', "utf-8"),
        ('{\n  "passes": [\n{"kind": "gpu", "pass": "argmin.level.0", "median_ns": 12345000000}\n]\n}\n', "utf-8"),
    ],
)
def test_baselines_from_spreadsheets(gpucli, text, encoding):
    outcome = judge(gpucli, text, encoding)
    row = outcome.results[0]["passes"][0]
    assert (outcome.code, row["baseline_ns"], row["verdict"]) == (0, 12345000000, "faster")


def test_baselines_in_other_encodings(gpucli):
    header = "kind;pass;median_ns;file\n"
    assert judge(gpucli, header + "gpu;argmin.level.0;12345000000;é.npy\n", "cp1252").code == 0
    assert_fails(judge(gpucli, header + "gpu;argmin.level.0;12\xa0345;a.npy\n", "cp1252"), 2, "line 2 is not UTF-8")
    several = header + "gpu;argmin.level.0;5;é.npy\ngpu;argmin.level.0;5;b.npy\n"
    assert_fails(judge(gpucli, several, "cp1252"), 2, "file names are not UTF-8")


def test_a_baseline_whose_passes_had_other_names(gpucli):
    outcome = judge(gpucli, "kind,pass,median_ns\ngpu,argmin.retired.0,1\ntotal,dispatch,1\n")
    assert outcome.code == 1 and "dispatch (+" in outcome.err and "not judged" in outcome.err
    assert_fails(judge(gpucli, "kind,pass,median_ns\ngpu,sort.digits,1\ntotal,dispatch,1\n"), 2, "no matching rows")


def test_baseline_warnings_and_refusals(gpucli):
    outcome = judge(gpucli, "kind,pass,median_ns,device\ngpu,argmin.level.0,1,Another GPU\n")
    assert outcome.code == 1 and "device differs" in outcome.err
    assert_fails(judge(gpucli, "kind,pass,median_ns,count\ngpu,argmin.level.0,999999999,7\n"), 2, "its count is 7")
    assert_fails(judge(gpucli, "kind,pass,median_ns,dtype\ngpu,argmin.level.0,999999999,f64\n"), 2, "dtype is f64")
    assert_fails(judge(gpucli, "kind,pass,median_ns\ngpu,sort.digits,5\n"), 2, "no matching rows")
    assert_fails(judge(gpucli, "kind,pass,median_ns\ngpu,argmin.level.0,####\n"), 2, "line 2", "####")
    assert_fails(judge(gpucli, "kind,pass\ngpu,argmin.level.0\n"), 2, "median_ns")
    assert_fails(gpucli.run("profile", "info", DATA), 2, "needs a command")
