"""What release 41be115 printed and wrote, kept in release_41be115/, must hold in every later release.

Never regenerate those files. In reports.jsonl the adapter's name is masked, and `passes` lists a row's field names.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from support import rows

RELEASE = Path(__file__).with_name("release_41be115")
REPORTS = [json.loads(line) for line in (RELEASE / "reports.jsonl").read_text().splitlines()]


@pytest.fixture(autouse=True)
def released_files(gpucli):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("released", REPORTS, ids=lambda released: released["line"])
def test_fields_columns_and_exit_codes(gpucli, released):
    words = shlex.split(released["line"])
    as_json, as_csv = gpucli.installed(*words, "--format", "json"), gpucli.run(*words, "--format", "csv")
    assert as_json.code == as_csv.code == released["code"]

    old_columns = released["header"].split(",")
    assert as_csv.out.partition("\n")[0].split(",")[: len(old_columns)] == old_columns

    for result, old in zip(as_json.results, released["results"], strict=True):
        if result["device"]:
            result["device"] = "ADAPTER"
        if "passes" in old:
            result["passes"] = [name for name in result["passes"][0] if name in old["passes"]]
        for name in old.keys() & {"mean", "std"}:  # Their last digits depend on the adapter.
            result[name] = pytest.approx(result[name], rel=1e-5)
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


@pytest.mark.parametrize("name", ["baseline.csv", "baseline.json"])
def test_baselines_still_judge(gpucli, name):
    text = Path(name).read_text()
    old = rows(text) if name.endswith(".csv") else json.loads(text)["passes"]
    times = {row["pass"]: int(row["median_ns"]) for row in old if row["kind"] == "gpu" or row["pass"] == "dispatch"}
    profile = ["profile", "argmin", "grid.npy", "--portable", "--repeat", 2, "--warmup", 0, "--format", "json"]
    outcome = gpucli.installed(*profile, "--baseline", name, "--tolerance", 1e9)
    assert outcome.code == 0
    assert {row["pass"]: row["baseline_ns"] for row in outcome.results[0]["passes"] if row["verdict"]} == times


@pytest.mark.parametrize(
    ("line", "name", "count"),
    [
        ("scan grid.npy --axis 1", "scanned.npy", 6),
        ("sort pairs.kv --descending", "sorted.kv", 3),
        ("rle both.npz --array a", "runs.npy", 2),
    ],
)
def test_outputs_still_open_and_are_written_alike(gpucli, line, name, count):
    assert gpucli.result("argmin", name)["count"] == count
    assert gpucli.installed(*line.split(), "-o", f"new-{name}").code == 0
    assert Path(f"new-{name}").read_bytes() == Path(name).read_bytes()


def test_a_stored_mask_still_applies(gpucli):
    assert gpucli.array("compact", "grid.npy", "--mask", "bits.raw").tolist() == [3, 1.5, 8]
