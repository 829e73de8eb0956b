"""On Windows: checks the ways in which its files, pipes and shells differ, and prints a line of JSON about each.

    habits.py DEVICE

It runs on that side so that the command gets Windows' own pipes, and not Linux's.
"""

import _winapi
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

GPUCLI = [sys.executable, "-m", "gpucli"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
# Their bytes include CR, LF and Ctrl-Z, which a stream in text mode would spoil.
ITEMS = np.random.default_rng(0).permutation(50_000).astype("i4")
HABITS = []


def habit(check):
    HABITS.append(check)
    return check


def gpucli(*words, code=0, program=GPUCLI, **streams):
    if "input" not in streams:
        streams["stdin"] = subprocess.DEVNULL
    streams.setdefault("stdout", subprocess.PIPE)
    done = subprocess.run([*program, *words], stderr=subprocess.PIPE, timeout=600, **streams)
    assert done.returncode == code and not (code == 0 and done.stderr), (words, done.returncode, done.stderr)
    return done


def results(*words):
    return [json.loads(line) for line in gpucli(*words, "--format", "json").stdout.splitlines()]


def assert_no_temporary_file():
    assert not list(Path().glob(".gpucli-*"))


@habit
def output_replaces_its_input():
    (result,) = results("sort", "a.npy", "-o", "A.NPY", "--verify")
    assert result["count"] == len(ITEMS) and np.array_equal(np.load("a.npy"), np.sort(ITEMS))
    np.save("b.npy", ITEMS)
    gpucli("cat", "a.npy", "--with", "b=b.npy", "--map", "x + b", "-o", "b.npy")
    assert np.array_equal(np.load("b.npy"), np.sort(ITEMS) + ITEMS)
    assert_no_temporary_file()


@habit
def output_replaces_an_input_that_a_library_reads():
    table = pa.table({"v": ITEMS})
    np.savez_compressed("v.npz", v=ITEMS)
    pq.write_table(table, "v.parquet")
    with pa.OSFile("v.arrow", "w") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    with h5py.File("v.h5", "w") as file:
        file.create_dataset("v", data=ITEMS, compression="gzip")
    with zarr.storage.ZipStore("v.zip", mode="w") as store:
        zarr.create_array(store, data=ITEMS)
    for name in ("v.parquet", "v.arrow"):
        assert b"would replace an input" in gpucli("scan", name, "-o", name, "--to", "npy", code=2).stderr
    for name in ("v.npz", "v.h5", "v.zip"):
        gpucli("scan", name, "-o", name, "--to", "npy")
        assert np.array_equal(np.load(name), ITEMS.cumsum()), name
    assert_no_temporary_file()


@habit
def output_that_another_program_holds_open_stays_as_it_was():
    with open("a.npy", "rb"):
        assert b"cannot write a.npy" in gpucli("sort", "a.npy", "-o", "a.npy", code=2).stderr
    assert np.array_equal(np.load("a.npy"), ITEMS)
    assert_no_temporary_file()


@habit
def wildcards_in_files_and_nowhere_else():
    os.mkdir("run[1]")
    np.save("run[1]/b.npy", ITEMS[:5])
    np.save("run[1]/c.npy", ITEMS[:7])
    Path("x2").touch()  # Which x*2 matches.
    found = [(each["file"], each["count"]) for each in results("argmin", "*.npy", r"run[1]\?.npy", "--map", "x*2")]
    assert found == [("a.npy", len(ITEMS)), (r"run[1]\b.npy", 5), (r"run[1]\c.npy", 7)]
    assert b"*.npz: cannot open: no such file" in gpucli("argmin", "*.npz", code=2).stderr
    assert b"must match one file" in gpucli("compare", "a.npy", r"run[1]\*", code=2).stderr


@habit
def folders_are_read():
    zarr.create_group("store.zarr").create_array("deep/v", data=ITEMS, chunks=(9000,))
    (result,) = results("argmin", "store.zarr\\")
    assert (result["array"], result["index"]) == ("deep/v", ITEMS.argmin())


@habit
def serve_says_that_it_cannot():
    assert b"does not run on Windows" in gpucli("serve", "start", code=2).stderr
    for action in ("status", "stop"):
        assert results("serve", action)[0]["running"] is False


@habit
def closed_pipe_keeps_the_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    gpucli("--help", stdout=writer)
    gpucli("cat", "a.npy", "--show", "all", stdout=writer)
    gpucli("scan", "a.npy", "-o", "-", "--quiet", stdout=writer)
    gpucli("argmin", "a.npy", "--expect", "value < 0", stdout=writer, code=1)
    os.close(writer)


@habit
def named_pipe_that_closes_early_is_a_failure():
    name = rf"\\.\pipe\gpucli-{os.getpid()}"
    # Looking at a pipe connects to it, so there are several.
    pipes = [_winapi.CreateNamedPipe(name, _winapi.PIPE_ACCESS_INBOUND, 0, 255, 1024, 1024, 0, 0) for _ in range(8)]
    with subprocess.Popen([*GPUCLI, "cat", "a.npy", "-o", name], **PIPES) as process:
        while process.poll() is None and not any(map(has_bytes, pipes)):
            pass
        for pipe in pipes:
            _winapi.CloseHandle(pipe)
        complaint = process.communicate()[1]
    assert process.returncode == 3 and b"cannot write" in complaint, (process.returncode, complaint)


def has_bytes(pipe):
    try:
        return _winapi.PeekNamedPipe(pipe)[0] > 0
    except OSError:  # Nothing is connected to it.
        return False


@habit
def pipes_carry_bytes_unchanged():
    # Wine will not read a pipe into memory that a Linux driver has mapped (ERROR_INVALID_USER_BUFFER).
    data, on_numpy = Path("a.npy").read_bytes(), ("--device", "cpu")
    Path("b.npy").write_bytes(gpucli("sort", "-", "-o", "-", "--quiet", *on_numpy, input=data).stdout)
    assert np.array_equal(np.load("b.npy"), np.sort(ITEMS))
    gate = ("stats", "-", "--expect", "nan == 0", *on_numpy)
    assert b"further array" in gpucli(*gate, input=data + data, code=2).stderr


@habit
def cmd_pipes_and_redirects():
    python = f'"{sys.executable}" -m gpucli'
    line = f'{python} compact - --where "x < 100" -o - --quiet < a.npy | {python} sort - -o - --quiet > b.npy'
    subprocess.run(line, shell=True, check=True, timeout=600, **PIPES)
    assert np.array_equal(np.load("b.npy"), np.arange(100))


@habit
def nul_is_no_terminal():
    gpucli("histogram", "a.npy", stdout=subprocess.DEVNULL)
    gpucli("scan", "a.npy", "-o", "-", "--quiet", stdout=subprocess.DEVNULL)
    assert results("scan", "a.npy", "-o", "NUL")[0]["total"] == ITEMS.sum()


@habit
def names_outside_the_code_page():
    np.save("数.npy", ITEMS)
    assert results("argmin", "数.npy")[0]["file"] == "数.npy"
    assert rb"\u6570.npy" in gpucli("argmin", "数.npy").stdout
    report = gpucli("argmin", "数.npy", "--format", "csv").stdout
    assert "数.npy".encode() in report and b"\r\r" not in report


@habit
def ctrl_c_leaves_no_file():
    # Wine has no console here to press it in, so the command interrupts itself as it first writes.
    program = """
import signal, time
from gpucli.__main__ import main
from gpucli.io.write.destination import Destination
Destination.write = lambda *_: (signal.raise_signal(signal.SIGINT), time.sleep(60))
main()
"""
    gpucli("scan", "a.npy", "-o", "b.npy", program=[sys.executable, "-c", program], code=130)
    assert os.listdir() == ["a.npy"]


def main():
    os.environ["GPUCLI_DEVICE"], home = sys.argv[1], Path.cwd()
    for check in HABITS:
        (home / check.__name__).mkdir()
        os.chdir(home / check.__name__)
        np.save("a.npy", ITEMS)
        fault = None
        try:
            check()
        except Exception:
            fault = traceback.format_exc()
        print(json.dumps({"name": check.__name__.replace("_", " "), "fault": fault}), flush=True)


if __name__ == "__main__":
    main()
