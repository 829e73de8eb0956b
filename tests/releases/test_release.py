"""What each release printed and wrote, kept in a folder named for its commit, must hold in every later one.

Never regenerate those files. In reports.jsonl the adapter's name is masked, and `passes` lists a row's field names.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from support import rows

TESTS = Path(__file__).parent
REPORTS = [
    pytest.param(release, released, id=f"{release} {released['line']}")
    for release in ("41be115", "5a2d7ac")
    for released in map(json.loads, (TESTS / f"{release}/reports.jsonl").read_text().splitlines())
]


def copy_files_of(release):
    shutil.copytree(TESTS / f"{release}", ".", dirs_exist_ok=True)


@pytest.mark.parametrize(("release", "released"), REPORTS)
def test_fields_columns_and_exit_codes(gpucli, release, released):
    copy_files_of(release)
    words = shlex.split(released["line"])
    as_json, as_csv = gpucli.run(*words, "--format", "json"), gpucli.run(*words, "--format", "csv")
    assert as_json.code == as_csv.code == released["code"]

    old_columns = released["header"].split(",")
    assert as_csv.out.partition("\n")[0].split(",")[: len(old_columns)] == old_columns

    for result, old in zip(as_json.results, released["results"], strict=True):
        if result["device"]:
            result["device"] = "ADAPTER"
        if "passes" in old:
            result["passes"] = [name for name in result["passes"][0] if name in old["passes"]]
        if old["command"] == "stats" and old.get("items"):
            result["items"] = [pytest.approx(record, rel=1e-5) for record in result["items"]]
        for name in old.keys() & {"mean", "std", "max_rel", "rmse"}:  # Their last digits depend on the adapter.
            result[name] = result[name] and pytest.approx(result[name], rel=1e-5)
        assert {name: result[name] for name in old} == old


def test_the_fields_of_devices(gpucli):
    header = gpucli.installed("devices", "--format", "csv").out.partition("\n")[0]
    assert header.startswith(
        "command,index,name,backend,type,features,limits.max_buffer_size,limits.max_storage_buffer_binding_size,"
        "limits.max_storage_buffers_per_shader_stage,limits.max_compute_workgroup_storage_size,"
        "limits.max_compute_invocations_per_workgroup,limits.max_compute_workgroup_size_x,"
        "limits.max_compute_workgroup_size_y,limits.max_compute_workgroup_size_z,"
        "limits.max_compute_workgroups_per_dimension"
    )


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    ("release", "stem", "options"),
    [("41be115", "baseline", []), ("5a2d7ac", "sweep", ["--sweep", "workgroup-size=32,64"])],
)
def test_baselines_still_judge(gpucli, release, stem, options, form):
    copy_files_of(release)
    text = Path(f"{stem}.{form}").read_text()
    old = rows(text) if form == "csv" else json.loads(text)["passes"]
    times = {
        (row["pass"], row.get("params")): int(row["median_ns"])
        for row in old
        if row["kind"] == "gpu" or row["pass"] == "dispatch"
    }
    profile = ["profile", "argmin", "grid.npy", "--portable", "--repeat", 2, "--warmup", 0, "--format", "json"]
    outcome = gpucli.run(*profile, *options, "--baseline", f"{stem}.{form}", "--tolerance", 1e9)
    assert outcome.code == 0
    judged = [row for row in outcome.results[0]["passes"] if row["verdict"]]
    assert {(row["pass"], row.get("params")): row["baseline_ns"] for row in judged} == times


@pytest.mark.parametrize(
    ("release", "line", "name"),
    [
        ("41be115", "scan grid.npy --axis 1", "scanned.npy"),
        ("41be115", "sort pairs.kv --descending", "sorted.kv"),
        ("41be115", "rle both.npz --array a", "runs.npy"),
        ("5a2d7ac", "scan both.npz --device cpu", "scanned.npz"),  # A GPU has its own bits for a NaN.
        ("5a2d7ac", "reduce model.pt --axis 0", "sums.safetensors"),
        ("5a2d7ac", "reduce pairs.kv --by key", "totals.csv"),
        ("5a2d7ac", "cat grid.npy", "grid.csv"),
        ("5a2d7ac", "sort pairs.kv", "sorted.bin"),
        ("5a2d7ac", "cat grid.npy --to npy", "grid.txt"),
        ("5a2d7ac", "cat model.safetensors --map f32(x)", "widened.safetensors"),
        ("5a2d7ac", "cat model.safetensors[w] --map f32(x)", "widened.raw"),
    ],
)
def test_outputs_are_written_alike(gpucli, release, line, name):
    copy_files_of(release)
    assert gpucli.run(*line.split(), "-o", f"new-{name}").code == 0
    assert Path(f"new-{name}").read_bytes() == Path(name).read_bytes()


@pytest.mark.parametrize(
    ("release", "line", "items"),
    [
        ("41be115", "scanned.npy", [[[3, 4.5, 2.5], [8, 8.25, 9.25]]]),
        ("41be115", "sorted.kv --field key", [[8, 3, 3]]),
        ("41be115", "runs.npy --field length", [[2, 1]]),
        ("5a2d7ac", "scanned.npz[a]", [[1, 2, 7]]),
        ("5a2d7ac", "sums.safetensors", [[1.5, 2], 1]),
        ("5a2d7ac", "widened.safetensors", [[[1.5, -2], [0, 4]], [0.5, 0.25]]),
        ("5a2d7ac", "widened.raw --layout f32", [[1.5, -2, 0, 4]]),
        ("5a2d7ac", "sorted.bin --layout key:u32,value:u32 --field key", [[3, 3, 8]]),
        ("5a2d7ac", "grid.txt", [[[3, 1.5, -2], [8, 0.25, 1]]]),
    ],
)
def test_outputs_still_open(gpucli, release, line, items):
    copy_files_of(release)
    assert [result["items"] for result in gpucli.results("cat", *line.split())] == items


def test_a_stored_mask_still_applies(gpucli):
    copy_files_of("41be115")
    assert gpucli.array("compact", "grid.npy", "--mask", "bits.raw").tolist() == [3, 1.5, 8]
