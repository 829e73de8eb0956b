"""Whether a server's memory stays bounded while its jobs keep needing new kernels. Linux only."""

import random

import numpy as np
from answers import expect
from table import MOST_MEBIBYTES

JOBS = 500
TYPES = ["u1", "i1", "u2", ">i2", "u4", "i4", ">u4", "i8", "u8", "f2", "f4", ">f4", "f8"]
COMMANDS = ["argmin", "argmax", "mask", "scan", "reduce", "stats", "compact", "histogram", "sort", "rle"]


def expected_fields(command, kept):
    """Each item is its own position."""
    return {
        "argmin": {"index": kept[0]},
        "argmax": {"index": kept[-1]},
        "mask": {"selected": len(kept)},
        "scan": {"total": sum(kept)},
        "reduce": {"value": sum(kept)},
        "stats": {"count": len(kept), "min": kept[0], "max": kept[-1]},
        "compact": {"items": kept},
        "histogram": {"count": len(kept), "outside": 0},
        "sort": {"items": kept},
        "rle": {"runs": len(kept)},
    }[command]


def varied_jobs(bench):
    chance, path, jobs = random.Random(0), bench.files.folder / "small.npy", bench.files.fewer(JOBS)
    with bench.server() as peak_mebibytes:
        for _ in range(jobs):
            np.save(path, np.arange(100).astype(chance.choice(TYPES)))
            command, left_out = chance.choice(COMMANDS), chance.sample(range(100), chance.randint(1, 12))
            result = bench.once(command, path, "--where", " and ".join(f"x != {value}" for value in left_out)).result
            kept = [value for value in range(100) if value not in left_out]
            for field, value in (expected_fields(command, kept) | {"served": True}).items():
                expect(f"{field} of {command}", result[field], value)
        peak = peak_mebibytes()
    bench.table.add(f"{peak:.0f} MiB after {jobs} jobs", target="1 GiB", met=peak < MOST_MEBIBYTES, mebibytes=peak)


ROWS = {"server-memory": varied_jobs}
