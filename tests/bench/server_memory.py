"""Whether a server's memory stays bounded while its jobs keep needing new kernels. Linux only."""

import random
from pathlib import Path

import numpy as np
from commands import prepare, server
from harness import gpucli

JOBS = 500
TYPES = ["u1", "i1", "u2", ">i2", "u4", "i4", ">u4", "i8", "u8", "f2", "f4", ">f4", "f8"]
COMMANDS = ["argmin", "argmax", "mask", "scan", "reduce", "stats", "compact", "histogram", "sort", "rle"]


def peak_mebibytes(pid):
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def run(folder, scale, table):
    prepare(folder)
    chance, data, path = random.Random(0), np.arange(100), folder / "small.npy"
    with server():
        pid = gpucli("serve", "status", repeat=1).result["pid"]
        for _ in range(JOBS):
            np.save(path, data.astype(chance.choice(TYPES)))
            command, left_out = chance.choice(COMMANDS), chance.sample(range(100), chance.randint(1, 12))
            where = " and ".join(f"x != {value}" for value in left_out)
            result = gpucli(command, path, "--where", where, repeat=1).result
            assert result["served"] and result.get("selected", result["count"]) == 100 - len(left_out)
        peak = peak_mebibytes(pid)
    table.add(f"server: peak memory after {JOBS} varied jobs", f"{peak:.0f} MiB", target="1 GiB", met=peak < 1024)
