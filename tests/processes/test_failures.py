"""Bad input and bad luck, through the installed command."""

import os
import pickle
import resource
import signal
import stat
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import (
    ENDLESS_COMPILE,
    assert_fails,
    assert_same,
    default_signals,
    fault,
    npy_bytes,
    npy_with_header,
    random_array,
    sparse_npy,
    wait_until,
)

from gpucli.gpu.device import Device
from gpucli.runtime import session

DATA = random_array("u4", 100_000)
GOOD = npy_bytes(DATA)
BAD_FILES = {
    "cut.npy": (GOOD[:-1], "truncated"),
    "cut_header.npy": (GOOD[:40], "truncated"),
    "lying.npy": (npy_with_header("{'descr':'<f8','fortran_order':False,'shape':(1000000000000000,)}"), "claims"),
    "negative.npy": (npy_with_header("{'descr':'<f8','fortran_order':False,'shape':(-1,)}"), "corrupt"),
    "code.npy": (npy_with_header("__import__('os').mkdir('ran')"), "corrupt"),
    "huge_header.npy": (b"\x93NUMPY\x02\x00" + (2**31).to_bytes(4, "little"), "1 MiB"),
    "future.npy": (npy_with_header("{}", version=9), "version"),
    "objects.npy": (npy_bytes(np.array([{}])), "object"),
    "complex.npy": (npy_bytes(np.zeros(2, "c16")), "complex128"),
    "strings.npy": (npy_bytes(np.array(["a"])), "text"),
    "pickled.npy": (pickle.dumps([1]), "pickle"),
    "table.csv": (b"a,b\n1,2\n", "CSV"),
    "empty.npy": (b"", "empty"),
    "unknown.dat": (bytes(range(64)), "--layout"),
    "cut.npz": (b"PK\x03\x04" + bytes(99), "corrupt"),
    "odd.kv": (bytes(12), "whole number"),
    "huge.safetensors": ((2**30).to_bytes(8, "little") + b'{"a"', "100 MB"),
    "cut.safetensors": (b'\x38\0\0\0\0\0\0\0{"a":{"dtype":"F32","shape":[9],"data_offsets":[0,36]}} ', "claims"),
}


def test_each_bad_input_is_named_and_the_rest_still_run(gpucli):
    for name, (data, _) in BAD_FILES.items():
        Path(name).write_bytes(data)
    os.mkdir("folder")
    causes = {name: cause for name, (_, cause) in BAD_FILES.items()} | {
        "folder": "directory",
        "missing": "no such file",
    }
    outcome = gpucli.installed("argmin", *causes, DATA, "--format", "json", "--expect", "count == 0")
    assert outcome.code == 2 and [result["index"] for result in outcome.results] == [DATA.argmin()]
    for line, (name, cause) in zip(outcome.err.splitlines()[:-1], causes.items(), strict=True):
        assert line.startswith(f"gpucli: {name}") and cause in line.removeprefix(f"gpucli: {name}")
    assert not Path("ran").exists()


def without_root():
    """Root may read and write anything, so the child gives up those powers."""
    import ctypes

    for capability in (1, 2) if os.getuid() == 0 else ():  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
        ctypes.CDLL(None).prctl(24, capability)  # PR_CAPBSET_DROP


def test_permissions(gpucli):
    Path("secret.npy").write_bytes(GOOD)
    os.chmod("secret.npy", 0)
    os.mkdir("locked", 0o555)
    assert_fails(
        gpucli.installed("argmin", "secret.npy", preexec_fn=without_root), 2, "secret.npy", "permission denied"
    )
    for output in ("secret.npy", "locked/out.npy"):
        assert_fails(
            gpucli.installed("scan", DATA, "-o", output, preexec_fn=without_root), 2, output, "permission denied"
        )


@pytest.mark.parametrize("output", ["no/such/folder.npy", ".", "x" * 300])
def test_an_unwritable_output_fails_before_the_input_is_read(gpucli, output):
    with gpucli.start("scan", "-", "-o", output, stdin=-1) as process:
        assert process.wait(60) == 2
        assert b"cannot write" in process.stderr.read()


def test_a_truncated_pipe(gpucli):
    assert_fails(gpucli.installed("scan", "-", "-o", "out.npy", input=GOOD[:-9]), 2, "truncated")
    assert os.listdir() == []


def test_a_file_that_shrinks(gpucli):
    sparse_npy("data.npy", "u4", 1 << 26)
    with gpucli.start("scan", "data.npy", "--chunk-size", "1MiB", "-o", "-") as process:
        process.stdout.read(1)  # It is now held up by the pipe.
        os.truncate("data.npy", 1000)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 2 and b"shrank" in err


def test_expression_limits(gpucli):
    for where, cause in [
        ("x > 0" + " " * 4092, "4096"),
        ("(" * 33 + "x > 0" + ")" * 33, "32"),
        ("not " * 1000 + "x", "32"),
    ]:
        assert_fails(gpucli.installed("mask", DATA, "--where", where), 2, cause)


def test_a_full_disk_leaves_the_earlier_output(gpucli):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    Path("out.npy").write_bytes(b"earlier")
    assert_fails(gpucli.installed("scan", "-", "-o", "out.npy", input=GOOD, preexec_fn=limit_file_size), 3, "out.npy")
    assert os.listdir() == ["out.npy"] and Path("out.npy").read_bytes() == b"earlier"
    assert_fails(gpucli.installed("scan", DATA, "-o", "/dev/full"), 3, "no space")


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_in_mid_write_leaves_the_earlier_output(gpucli, number, code):
    Path("out.npy").write_bytes(b"earlier")
    with gpucli.start(
        "scan", "-", "-o", "out.npy", "--chunk-size", "4KiB", stdin=-1, preexec_fn=default_signals
    ) as process:
        process.stdin.write(GOOD[:300_000])  # More than a pipe holds, so some has been scanned and written.
        process.stdin.flush()
        time.sleep(0.1)
        process.send_signal(number)
        assert (process.wait(60), process.stderr.read()) == (code, b"")
    assert Path("out.npy").read_bytes() == b"earlier"
    assert number == signal.SIGKILL or os.listdir() == ["out.npy"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_a_signal_during_a_compile(gpucli, number, code):
    env = fault(ENDLESS_COMPILE + "import os; del os.O_TMPFILE")  # So that there is a file to clean up.
    with gpucli.start("scan", DATA, "-o", "out.npy", env=env, preexec_fn=default_signals) as process:
        try:
            wait_until(Path("compiling").exists)
            assert len(os.listdir()) == 3
            process.send_signal(number)
            assert (process.wait(30), process.stderr.read()) == (code, b"")
        finally:
            process.kill()
    assert sorted(os.listdir()) == ["compiling", "input1.npy"]


@pytest.mark.parametrize("module", ["gpucli.serve.client", "typer", "numpy._core"])
def test_sigterm_during_start_up(gpucli, module):
    on_import = f"""
import os, signal, sys
sys.addaudithook(lambda event, what: event == "import" and what[0] == {module!r} and os.kill(os.getpid(), 15))
"""
    assert gpucli.installed("argmin", DATA, env=fault(on_import)) == (143, "", "")


def test_an_output_that_cannot_be_mapped_is_written(gpucli):
    refused = """
import errno, mmap, pathlib
from gpucli.io.write import mapped
def refuse(*_, **__):
    pathlib.Path("refused").touch()
    raise OSError(errno.ENODEV, "No such device")
mmap.mmap, mapped._keeps_reservations = refuse, lambda _: True
"""
    data = np.tile(DATA, 20)
    outcome = gpucli.installed("scan", data, "-o", "out.npy", env=fault(refused))
    assert (outcome.code, outcome.err) == (0, "") and Path("refused").exists()
    assert_same(np.load("out.npy"), data.cumsum())


def test_a_report_that_cannot_be_written(gpucli):
    for format in ("table", "json"):
        with open("/dev/full", "wb") as full:
            assert_fails(gpucli.installed("argmin", DATA, "--format", format, stdout=full), 3, "no space")


def test_file_systems_without_unnamed_files(gpucli, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    assert_same(gpucli.array("scan", DATA), DATA.cumsum())
    assert_fails(gpucli.run("scan", DATA, "--op", "sum", "--initial", -1, "-o", "out.npy"), 2)
    assert sorted(os.listdir()) == ["input1.npy", "out.npy"]


def test_the_output_may_be_the_input_or_a_link(gpucli):
    np.save("data.npy", DATA)
    os.chmod("data.npy", 0o640)
    os.symlink("data.npy", "link.npy")
    assert gpucli.installed("sort", "data.npy", "-o", "link.npy").code == 0
    assert_same(np.load("data.npy"), np.sort(DATA))
    assert os.path.islink("link.npy") and stat.S_IMODE(os.stat("data.npy").st_mode) == 0o640


def test_devices_and_pipes_are_written_not_replaced(gpucli):
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()), daemon=True)
    reader.start()
    for output in ("pipe", os.devnull):
        assert gpucli.installed("compact", DATA, "--where", "x > 9", "-o", output).code == 0
    reader.join(60)
    assert received == [npy_bytes(DATA[DATA > 9])]
    assert stat.S_ISFIFO(os.stat("pipe").st_mode) and stat.S_ISCHR(os.stat(os.devnull).st_mode)


@pytest.mark.parametrize("options", [["-o", "-"], ["--format", "table"], ["--format", "json"], ["--format", "csv"]])
def test_a_closed_pipe_ends_quietly(gpucli, options):
    with gpucli.start("scan", DATA, *options) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 0)


def test_running_short_of_gpu_memory(gpucli, limit_buffers):
    refused, data = limit_buffers(600_000), np.tile(DATA, 10)
    assert gpucli.run("scan", data, "-o", "out.npy").code == 0 and refused
    assert_same(np.load("out.npy"), data.cumsum())


def test_running_out_of_gpu_memory(gpucli, limit_buffers):
    limit_buffers(100)
    assert_fails(gpucli.run("scan", np.tile(DATA, 10), "-o", "out.npy"), 3, "out of GPU memory")


def test_chunks_that_vary_in_size_stay_near_the_memory_budget(gpucli, monkeypatch):
    allocate, alive, totals = Device.buffer, weakref.WeakSet(), []

    def counted(device, size, usage="device"):
        buffer = allocate(device, size, usage)
        if usage == "device":
            alive.add(buffer)
            totals.append(sum(each.size for each in alive))
        return buffer

    session.session_for.cache_clear()
    monkeypatch.setattr(Device, "buffer", counted)
    data = np.random.default_rng(0).random(1_500_000, "f4")
    order = gpucli.array("sort", data, "--where", "x < 0.5", "--indices", "--gpu-memory", "4MiB")
    assert_same(order, np.argsort(data, kind="stable")[: np.count_nonzero(data < 0.5)])
    assert max(totals) < 1.5 * 4 * 2**20


@pytest.mark.parametrize(
    ("option", "value", "code"),
    [
        ("--workgroup-size", 0, 2),
        ("--workgroup-size", 10**20, 2),
        ("--max-workgroups", 0, 2),
        ("--max-workgroups", 10**20, 0),
        ("--chunk-size", 0, 2),
        ("--chunk-size", 1, 0),
        ("--chunk-size", "999TiB", 0),
        ("--chunk-size", "lots", 2),
        ("--gpu-memory", "1KiB", 2),
        ("--gpu-memory", "999TiB", 0),
        ("--count", -1, 2),
        ("--device", 99, 3),
        ("--device", "no such card", 3),
        ("--offset", 4, 2),
    ],
)
def test_extreme_option_values(gpucli, option, value, code):
    outcome = gpucli.installed("scan", DATA[:100], option, value, "--format", "json")
    if code:
        assert_fails(outcome, code, option)
    else:
        assert outcome.results[0]["total"] == DATA[:100].sum()


def test_tracebacks_only_on_request(gpucli):
    assert "Traceback" in gpucli.installed("argmin", "missing.npy", env={"GPUCLI_DEBUG": "1"}).err


def test_ctrl_c_while_waiting_for_the_gpu(gpucli):
    sparse_npy("data.npy", "u1", 1 << 40)
    for delay in (0.2, 0.35):
        with gpucli.start("argmin", DATA, "data.npy", "--format", "json", preexec_fn=default_signals) as process:
            try:
                process.stdout.readline()  # The first input is done, so the device is up.
                time.sleep(delay)
                process.send_signal(signal.SIGINT)
                assert (process.wait(30), process.stderr.read()) == (130, b"")
            finally:
                process.kill()
