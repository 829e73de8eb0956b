"""What the benchmarks share: data files, timed processes, and the table of ratios."""

import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

BLOCK = 1 << 22
GPUCLI = [str(Path(sys.executable).with_name("gpucli"))]
if not os.path.exists(GPUCLI[0]):
    GPUCLI = ["gpucli"]


def make_file(path, count, dtype="u4", shape=None):
    """Uniform random items, the same for any count as far as they go. Returns them mapped."""
    if not path.exists():
        offset = np.lib.format.open_memmap(path, "w+", dtype, shape or (count,)).offset

        def write(start):
            generator, size = np.random.default_rng(start), min(BLOCK, count - start)
            block = generator.random(size, "f4") if dtype == "f4" else generator.integers(0, 2**32, size, "u4")
            os.pwrite(file.fileno(), block.tobytes(), offset + 4 * start)

        with open(path, "r+b") as file, ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(write, range(0, count, BLOCK)))
    return np.load(path, mmap_mode="c")


def by_blocks(function, data):
    """The function's results on each block, computed on all cores."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda start: function(data[start : start + BLOCK]), range(0, len(data), BLOCK)))


def true_argmin(data):
    start = int(np.argmin(by_blocks(np.min, data))) * BLOCK
    return start + int(data[start : start + BLOCK].argmin())


def in_process(*words):
    """A gpucli result without the cost of starting a device."""
    from gpucli.cli import app

    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert app.main([*map(str, words), "--format", "json"]) == 0, words
    return json.loads(out.getvalue())


def profile_row(result, name):
    return next(row for row in result["passes"] if row["pass"] == name)


class Timed(NamedTuple):
    seconds: float
    out: str

    @property
    def result(self):
        return json.loads(self.out)


def timed(command, repeat=1, before=None):
    """The median wall time of a whole process."""
    times = []
    for _ in range(repeat):
        if before:
            before()
        begin = time.perf_counter()
        done = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, text=True, check=True)
        times.append(time.perf_counter() - begin)
    return Timed(statistics.median(times), done.stdout.strip())


def gpucli(*words, repeat=3, before=None):
    return timed([*GPUCLI, *words, "--format", "json"], repeat, before)


def python(code, repeat=1, before=None):
    return timed([sys.executable, "-c", code], repeat, before)


def peak_mebibytes(*words):
    """Measured from a small parent, because a child starts with its parent's high-water mark."""
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(timed([sys.executable, "-c", code, *GPUCLI, *words]).out) / 1024


class Table:
    def __init__(self):
        self.rows, self.series = [], {}

    def add(self, work, ours, peer="", figure=None, target="", met=None):
        verdict = {None: "", True: "met", False: "MISSED"}[met if met is None else bool(met)]
        self.rows.append([work, ours, peer, figure or "", target, verdict])
        print("| " + " | ".join(self.rows[-1]) + " |", flush=True)
