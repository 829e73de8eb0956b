"""The server and its thin client, through the installed command."""

import contextlib
import json
import mmap
import os
import re
import signal
import stat
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from format_samples import WRITERS
from support import (
    ENDLESS_COMPILE,
    EXECUTABLE,
    Gpucli,
    assert_accurate,
    assert_fails,
    assert_same,
    default_signals,
    f32,
    fault,
    imported,
    limit_descriptors,
    npy_bytes,
    on_terminal,
    random_array,
    records,
    safetensors_bytes,
    wait_until,
)

from gpucli.__main__ import Glance
from gpucli.serve import client, protocol

DATA = random_array("u4", 100_000) | 8
FLOATS = random_array("f4", 50_000, special=False)


def ask(*words, **options):
    outcome = Gpucli().installed(*words, "--format", "json", **options)
    assert outcome.is_clean, outcome.err
    return outcome.results[0]


@pytest.fixture
def server(gpucli):
    """A running server, which later tests of this file reuse."""
    np.save("data.npy", DATA)
    return ask("serve", "start", "--gpu-memory", "1MiB")


@pytest.fixture(scope="module", autouse=True)
def private_server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("long" * 30)))
        yield
        assert ask("serve", "stop")["running"] is False


def flags(result):
    return result["served"], result["resident"]


def test_scopes_and_views(server):
    np.save("grid.npy", grid := DATA.reshape(4, 250, 100))
    np.save("w.npy", weights := np.arange(250, dtype="u1"))
    np.save("at.npy", [0, 7, 7, len(DATA)])
    for _ in range(2):  # The second time, the files are resident.
        weighted = ask("reduce", "grid.npy", "--with", "w=w.npy", "--map", "x * w[:, None]", "--axis", "1,2")
        assert weighted["items"] == (grid * weights[:, None].astype("u8")).sum((1, 2)).tolist()
        assert ask("reduce", "grid.npy", "--offsets", "at.npy")["items"] == [DATA[:7].sum(), 0, DATA[7:].sum()]
        assert [ask("reduce", "grid.npy", "--slice", f":,{at}")["value"] for at in (1, 2)] == grid.sum((0, 2))[
            1:3
        ].tolist()
    assert flags(weighted) == (True, True)


def test_aggregates_in_expressions(server):
    np.save("grid.npy", grid := DATA.reshape(400, 250))
    for _ in range(2):  # The second time, the file is resident.
        by_row = ask("reduce", "grid.npy", "--axis", 1, "--map", "x - min(x)", "--expect", "value >= 0 and served")
        assert by_row["items"] == (grid - grid.min(1, keepdims=True)).sum(1).tolist() and by_row["ok"]
        assert ask("mask", "grid.npy", "--where", "x == max(x)")["selected"] == (grid == grid.max()).sum()
    assert flags(by_row) == (True, True)


def test_files_become_resident(server):
    first, second, local = ask("argmin", "data.npy"), ask("stats", "data.npy"), ask("argmin", "data.npy", "--no-server")
    assert [flags(each) for each in (first, second, local)] == [(True, False), (True, True), (False, False)]
    assert first["index"] == local["index"] == DATA.argmin() and second["max"] == DATA.max()
    assert ask("serve", "status")["files"][0]["file"] == os.path.realpath("data.npy")
    assert stat.S_IMODE(os.stat(os.path.dirname(server["socket"])).st_mode) == 0o700


@pytest.mark.parametrize("chunks", [[], ["--chunk-size", "64KiB"]], ids=["in a batch", "alone"])
def test_each_input_is_resident_on_its_own(server, chunks):
    np.save("b.npy", DATA[::-1].astype("u2"))
    words = "reduce", "data.npy", "--with", "b=b.npy", "--map", "x - b", *chunks
    ask("argmin", "data.npy", *chunks)
    first, second = ask(*words), ask(*words)
    assert [flags(first), flags(second), flags(ask("argmin", "b.npy"))] == [(True, False), (True, True), (True, True)]
    assert first["value"] == second["value"] == (DATA.astype("i8") - DATA[::-1].astype("u2")).sum()
    np.save("b.npy", np.zeros(len(DATA), "u2"))
    assert ask(*words)["value"] == DATA.sum()
    assert ask("argmax", "data.npy", "--rows", "500:")["index"] == 500 + DATA[500:].argmax()


def test_groups_and_ranks_of_resident_files(server):
    np.save("keys.npy", keys := (DATA % 5).astype("u1"))
    np.save("at.npy", [7, -1])
    ask("argmin", "data.npy")
    first, second = (ask("reduce", "data.npy", "--by", "keys.npy") for _ in range(2))
    assert (flags(first), flags(second)) == ((True, False), (True, True))
    assert [each["value"] for each in second["items"]] == np.bincount(keys, DATA).tolist()
    median = ask("stats", "data.npy", "--percentiles", 50)
    assert (median["p50"], median["resident"]) == (np.median(DATA), True)
    taken = ask("take", "data.npy", "--at", "at.npy")
    assert taken["served"] and taken["items"] == DATA[[7, -1]].tolist()
    assert ask("argmin", "data.npy")["index"] == DATA.argmin()  # No sort has written over what is resident.


def test_a_resident_table_never_has_stale_codes_or_folders(server):
    Path("t/year=2023").mkdir(parents=True)
    pq.write_table(pa.table({"k": ["a", "b", "b", None] * 5000}), "t/year=2023/0.parquet")
    counts = [ask("mask", "t", "--where", f"k == '{word}'") for word in "abb"]
    assert [(each["selected"], each["resident"]) for each in counts] == [(5000, False), (10_000, False), (10_000, True)]
    assert ask("argmax", "t", "--field", "year")["value"] == 2023
    os.rename("t/year=2023", "t/year=2024")
    assert ask("argmax", "t", "--field", "year")["value"] == 2024


def served_as_locally(gpucli, *words):
    """The outcome, which must be the same without the server, with it, and with the input resident."""
    np.save("floats.npy", FLOATS)
    local = gpucli.installed(*words, "--no-server")
    assert gpucli.installed(*words) == gpucli.installed(*words) == local
    return local


@pytest.mark.parametrize(
    ("words", "code", "phrase"),
    [
        (["sort", "data.npy", "--format", "table"], 0, "[{}, {}, {}, {}, ...".format(*np.sort(DATA)[:4])),
        (["argmin", "missing.npy", "data.npy"], 2, f"index  {DATA.argmin()}\n"),
        (["reduce", "data.npy", "--expect", "value < 0"], 1, f"value  {DATA.sum()}\n"),
        (["mask", "data.npy", "--wher"], 2, "No such option: --wher"),
        (["stats", "data.npy", "floats.npy", "--expect", "min > 0", "--quiet"], 1, f"min is {FLOATS.min()!s}\n"),
    ],
    ids=["sort", "argmin", "reduce", "mask", "stats"],
)
def test_the_same_report_and_exit_code(gpucli, server, words, code, phrase):
    outcome = served_as_locally(gpucli, *words)
    assert outcome.code == code and phrase in outcome.out + outcome.err


def test_the_same_floats(gpucli, server):
    outcome = served_as_locally(gpucli, "scan", "floats.npy", "--chunk-size", "16KiB")
    assert_accurate(float(re.search(r"total +(\S+)", outcome.out)[1]), FLOATS, fold=np.sum)


def test_the_same_arrays_on_stdout(gpucli, server):
    starts = np.flatnonzero(np.append(True, DATA[1:] != DATA[:-1]))
    runs = records(value=DATA[starts], length=np.diff(starts, append=len(DATA)))
    assert served_as_locally(gpucli, "rle", "data.npy", "-o", "-").data == npy_bytes(runs)
    lines = served_as_locally(gpucli, "compact", "data.npy", "--where", "x < 1e7", "-o", "-", "--to", "csv").out
    assert lines == "".join(f"{item}\n" for item in DATA[DATA < 1e7])


def test_a_served_check_outlasts_its_reader(gpucli, server):
    assert gpucli.unheard("stats", "data.npy", f32(np.nan), "--expect", "nan == 0", "--format", "json").code == 1
    assert ask("argmin", "data.npy")["served"]


def test_an_array_that_a_batch_left_resident_is_still_one_chunk(gpucli, server):
    small = random_array("u4", (30, 33), special=False)
    np.save("small.npy", small)
    ask("argmin", "small.npy")
    top = ask("sort", "small.npy", "--top", 5)
    assert top["resident"] and top["items"] == np.sort(small, axis=None)[:5].tolist()
    piped = gpucli.installed("scan", "small.npy", "--axis", 0, "-o", "-")
    assert piped.data == npy_bytes(small.cumsum(axis=0))


def test_status_has_a_line_for_each_file(gpucli, server):
    np.savez("many.npz", *np.ones((30, 100), "u4"))
    assert gpucli.installed("argmin", "many.npz").code == 0
    (entry,) = [each for each in ask("serve", "status")["files"] if each["file"] == os.path.realpath("many.npz")]
    assert (entry["arrays"], entry["bytes"]) == (30, 12_000)
    assert gpucli.installed("serve", "status", env={"COLUMNS": "300"}).out.count("many.npz") == 1


def test_the_client_is_thin(gpucli, server):
    outcome = gpucli.installed("argmin", "data.npy", "--format", "json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert outcome.results[0]["served"] and not {"numpy", "typer", "rich", "_cffi_backend"} & imported(outcome)


def test_never_stale(server):
    def smallest():
        return ask("argmin", "data.npy")["index"]

    offset, before = len(npy_bytes(DATA)) - DATA.nbytes, os.stat("data.npy")
    for value in (7, 6, 5):
        smallest()
        with open("data.npy", "r+b") as file:
            os.pwrite(file.fileno(), np.uint32(value).tobytes(), offset + 4 * value)
        os.utime("data.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert smallest() == value
    with open("data.npy", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for value in (4, 3):  # The second store to a dirty page moves no timestamp.
            mapped[offset + 4 * value : offset + 4 * value + 4] = np.uint32(value).tobytes()
            assert smallest() == value
    np.save("other.npy", DATA[::-1])
    os.replace("other.npy", "data.npy")
    assert smallest() == DATA[::-1].argmin()
    os.remove("data.npy")
    assert Gpucli().installed("argmin", "data.npy").code == 2
    assert os.path.realpath("data.npy") not in str(ask("serve", "status")["files"])


def test_least_recently_used_goes_first(server):
    for name, data in {"b": DATA, "c": DATA, "large": np.tile(DATA, 3)}.items():
        np.save(name, data)
    order = ["data", "b", "data", "c", "large", "large", "data", "b"]
    results = [ask("argmin", f"{name}.npy") for name in order]
    assert [result["resident"] for result in results] == [False, False, True, False, False, False, True, False]
    assert {result["index"] for result in results} == {DATA.argmin()}


def test_the_clients_surroundings(gpucli, server):
    assert ask("scan", "-", "-o", "out.npy", input=npy_bytes(DATA), umask=0o027)["served"]
    assert stat.S_IMODE(os.stat("out.npy").st_mode) == 0o640
    assert_same(np.load("out.npy"), DATA.cumsum())
    assert "Traceback" in gpucli.installed("argmin", "missing.npy", env={"GPUCLI_DEBUG": "1"}).err
    narrow = on_terminal(gpucli, "histogram", "data.npy", columns=60)
    assert narrow == on_terminal(gpucli, "histogram", "data.npy", "--no-server", columns=60)
    bars = re.sub(r"\x1b\[[0-9;]*m", "", narrow).splitlines()[-10:]
    assert [line.split()[2] for line in bars] == [f"{count:,}" for count in np.histogram(DATA)[0]]
    assert 50 < max(map(len, bars)) <= 60


def test_some_jobs_run_locally(server):
    assert not ask("argmin", "data.npy", env={"GPUCLI_DEVICE": "cpu"})["served"]
    assert not ask("profile", "argmin", "data.npy", "--repeat", 1, "--warmup", 0)["served"]


@pytest.mark.parametrize(
    ("line", "device", "may_be_served", "opens_device"),
    [
        ("argmin a.npy", "wgpu", True, True),
        ("argmin a.npy --device 1 --device=cpu", "cpu", True, False),
        ("scan a.npy --op-file=op.wgsl --device gpu", "gpu", False, True),
        ("argmin a.npy --no-server", "wgpu", False, True),
        ("argmin /dev/fd/63", "wgpu", False, True),
        ("profile argmin a.npy", "wgpu", False, True),
        ("argmin a.npy --cluster local", "wgpu", False, False),
        ("argmin -h", "wgpu", False, False),
        ("info a.npy", "wgpu", False, False),
        ("", "wgpu", False, False),
    ],
)
def test_a_glance_routes_a_command_line(line, device, may_be_served, opens_device):
    glance = Glance(line.split())
    assert (glance.device, glance.may_be_served, glance.opens_device) == (device, may_be_served, opens_device)


def test_results_do_not_pass_through_the_socket(server, monkeypatch, capfd):
    Path("many.safetensors").write_bytes(safetensors_bytes(**{f"t{at}": ("F32", f32(1)) for at in range(2000)}))
    replies, poll = [], client._poll
    monkeypatch.setattr(client, "_poll", lambda connection: replies.append(poll(connection)) or replies[-1])
    assert client.run(["info", "many.safetensors", "--format", "json"], "wgpu") == 0
    assert len(capfd.readouterr().out.splitlines()) == 2000
    assert list(filter(None, replies)) == [protocol.READY, protocol.STARTED, protocol.DONE]


def test_a_pipeline_of_clients(server):
    script = "set -o pipefail; $0 scan data.npy -o - | $0 sort - --descending -o - | $0 argmax - --format json"
    done = subprocess.run(["bash", "-c", script, EXECUTABLE], capture_output=True, text=True, check=True, timeout=120)
    assert f'"value": {DATA.sum()}' in done.stdout


def test_twenty_clients(gpucli, server):
    clients = [gpucli.start("reduce", "data.npy", "--count", 1000 * number, "--format", "json") for number in range(20)]
    for number, process in enumerate(clients):
        assert f'"value": {DATA[: 1000 * number].sum()},'.encode() in process.communicate(timeout=120)[0]


def blocked_client(gpucli):
    process = gpucli.start("scan", "-", "-o", "out.npy", stdin=-1, preexec_fn=default_signals)
    process.stdin.write(npy_bytes(DATA)[:200_000])
    process.stdin.flush()
    return process


def test_ctrl_c(gpucli, server):
    with blocked_client(gpucli) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert os.listdir() == ["data.npy"] and ask("argmin", "data.npy")["served"]


def test_closed_streams(gpucli, server):
    assert gpucli.installed("argmin", "-", preexec_fn=lambda: os.close(0)).code == 2
    assert gpucli.installed("argmin", "data.npy", preexec_fn=lambda: os.closerange(0, 3)).code == 0


def test_a_blocked_job_holds_up_neither_status_nor_stop(gpucli, server):
    with blocked_client(gpucli) as process:
        assert ask("serve", "status")["pid"] == server["pid"]
        assert "already running" in gpucli.installed("serve", "start", "--idle", 5).err
        assert not ask("serve", "stop")["running"] and process.wait(60) == 130


def test_another_version_is_passed_over(server, monkeypatch):
    monkeypatch.setattr(protocol, "build", lambda: "another")
    assert client.run(["argmin", "data.npy"], "wgpu") is None


def test_a_folder_that_others_can_enter_is_not_trusted(server):
    folder = Path(server["socket"]).parent
    folder.chmod(0o755)
    try:
        assert not ask("argmin", "data.npy")["served"]
        assert Gpucli().installed("serve", "start").code == 3
    finally:
        folder.chmod(0o700)


@contextlib.contextmanager
def stopped(server):
    os.kill(server["pid"], signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server["pid"], signal.SIGCONT)


def test_a_stopped_server_is_passed_over_and_named(gpucli, server):
    with stopped(server):
        assert not ask("scan", "data.npy", "-o", "out.npy")["served"]
        for action in ("status", "stop"):
            assert_fails(gpucli.installed("serve", action), 3, "stopped", f"kill -CONT {server['pid']}")
    os.remove("out.npy")
    # Once it wakes, it acts on none of what was given up.
    assert ask("argmin", "data.npy")["served"] and not os.path.exists("out.npy")


def test_a_server_that_stops_after_taking_input(gpucli, server):
    with blocked_client(gpucli) as process, stopped(server):
        assert process.wait(60) == 3 and b"server was stopped" in process.stderr.readline()
    assert ask("serve", "status")["running"] and not os.path.exists("out.npy")


@contextlib.contextmanager
def faulty_server(code):
    ask("serve", "stop")
    pid = ask("serve", "start", env=fault(code))["pid"]
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)


def test_thousands_of_arrays(gpucli):
    ask("serve", "stop")
    ask("serve", "start", preexec_fn=limit_descriptors(1024))
    tensors = random_array("i4", (4000, 50))
    Path("m.safetensors").write_bytes(safetensors_bytes(**{f"t{at}": ("I32", row) for at, row in enumerate(tensors)}))
    paths = [f"{at}.npy" for at in range(1200)]
    for path, row in zip(paths, tensors, strict=False):
        np.save(path, row)

    def minima(*words):
        outcome = gpucli.installed("argmin", *words, "--format", "json")
        assert (outcome.code, outcome.err) == (0, "")
        return [each["value"] for each in outcome.results], [flags(each) for each in outcome.results]

    wanted = tensors.min(1).tolist()
    assert minima("m.safetensors", "--array", "t*1") == (wanted[1::10], [(True, False)] * 400)
    assert minima("m.safetensors") == (wanted, [(True, at % 10 == 1) for at in range(4000)])
    assert minima("m.safetensors") == (wanted, [(True, True)] * 4000)
    assert minima(*paths) == (wanted[:1200], [(True, False)] * 1200)
    np.save(paths[7], tensors[0])
    assert minima(*paths) == ([*wanted[:7], wanted[0], *wanted[8:1200]], [(True, at != 7) for at in range(1200)])
    ask("serve", "stop")


def test_a_job_that_a_stopped_server_began_runs_only_once(gpucli):
    stops_in_mid_job = """
import itertools, os, signal
from gpucli.gpu.device import Device
compile = Device.pipeline
calls = itertools.count()
def stop_once(*arguments):
    if not next(calls):
        os.kill(os.getpid(), signal.SIGSTOP)
    return compile(*arguments)
Device.pipeline = stop_once
"""
    with faulty_server(stops_in_mid_job) as pid, open("report", "wb") as report:
        with gpucli.start("argmin", DATA, "--format", "json", stdout=report) as process:
            assert process.wait(60) == 0
        os.kill(pid, signal.SIGCONT)
        wait_until(lambda: ask("argmin", DATA)["served"])
    assert [json.loads(line)["served"] for line in Path("report").read_text().splitlines()] == [False]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_during_the_servers_compile(gpucli, number, code):
    with faulty_server(ENDLESS_COMPILE):
        with gpucli.start("argmin", DATA, preexec_fn=default_signals) as process:
            wait_until(Path("compiling").exists)
            process.send_signal(number)
            assert (process.communicate(timeout=30), process.returncode) == ((b"", b""), code)
        wait_until(lambda: ask("argmin", DATA)["served"])


def test_an_interrupt_waits_for_an_import_and_outlasts_a_finalizer(gpucli):
    Path("slow.py").write_text("import time\nopen('importing', 'w')\ntime.sleep(0.3)\nopen('imported', 'w')")
    first_job_is_hard_to_stop = """
import itertools, os, sys, threading
from gpucli.gpu.kernels import Compiler
start, calls = Compiler.start, itertools.count()
class Swallows:
    def __del__(self):
        threading.Event().wait()
def start_late(*arguments):
    if not next(calls):
        sys.path.append(os.getcwd())
        import slow
        Swallows()
        threading.Event().wait()
    start(*arguments)
Compiler.start = start_late
"""
    with faulty_server(first_job_is_hard_to_stop):
        with gpucli.start("argmin", DATA, preexec_fn=default_signals) as process:
            wait_until(Path("importing").exists)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=30), process.returncode) == ((b"", b""), 130)
        wait_until(lambda: ask("argmin", DATA)["served"])
    assert Path("imported").exists()


def test_compiled_kernels_are_bounded(gpucli):
    keeps_three = """
from gpucli.gpu import tuning
tune = tuning.tune
tuning.tune = lambda *given: tune(*given)._replace(kept_kernels=3)
"""
    with faulty_server(keeps_three):
        for dtype in ("u1", "i2", "u4", "f4", "u1"):
            result = ask("argmin", np.array([5, 2, 9], dtype))
            assert (result["served"], result["index"]) == (True, 1)
        assert ask("serve", "status")["kernels"] == 3


def test_a_server_that_dies_before_any_output(gpucli, server):
    os.kill(server["pid"], signal.SIGSTOP)
    with gpucli.start("argmin", "data.npy", "--format", "json") as process:
        time.sleep(0.5)
        os.kill(server["pid"], signal.SIGKILL)
        assert f'"index": {DATA.argmin()},'.encode() in process.communicate(timeout=60)[0]
    assert not ask("argmin", "data.npy")["served"] and not ask("serve", "status")["running"]


def test_a_server_that_dies_after_taking_input(gpucli, server):
    with blocked_client(gpucli) as process:
        os.kill(server["pid"], signal.SIGKILL)
        assert process.wait(60) == 3 and b"server died" in process.stderr.read()


def test_it_leaves_when_idle(gpucli):
    ask("serve", "stop")
    socket = ask("serve", "start", "--idle", 1)["socket"]
    wait_until(lambda: not os.path.exists(socket))
    assert not ask("serve", "status")["running"]


@pytest.mark.parametrize("format", WRITERS)
def test_other_formats_are_kept_only_while_they_stand(server, format):
    for seed in (1, 2):
        items = random_array("i4", 20_000, seed)
        WRITERS[format]("data", items)
        first, second = ask("reduce", "data"), ask("reduce", "data")
        assert first["value"] == second["value"] == items.sum()
        assert (flags(first), flags(second)) == ((True, False), (True, format != "zarr"))
