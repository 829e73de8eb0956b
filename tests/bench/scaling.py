"""Peak host memory on large u32 files, and how time grows with size.

Array results go to /dev/null, so what is checked is the report: the total, or the number of items or runs.
"""

import os
from functools import partial

import answers
from files import load
from harness import HALF, lower_half, total_row
from table import MOST_MEBIBYTES

DISCARD = ["-o", os.devnull]
COMMANDS = {
    "argmin": ([], answers.check_argmin),
    "mask": (["--where", HALF, *DISCARD], partial(answers.check_mask, keeps=lower_half)),
    "scan": (DISCARD, answers.check_scan),
    "reduce": ([], answers.check_reduce),
    "stats": ([], answers.check_stats),
    "compact": (["--where", HALF, *DISCARD], partial(answers.check_compact, keeps=lower_half)),
    "histogram": ([], answers.check_histogram),
    "rle": (DISCARD, answers.check_rle),
}


def memory_and_growth(command, bench):
    options, check = COMMANDS[command]

    def checked(gib, count=None):
        path = bench.files.uniform(gib)
        run = bench.once(command, path, *options, *(["--count", count, "--timings"] if count else []))
        check(load(path)[:count], run.result)
        return run

    small, large = checked(4).mebibytes, checked(16).mebibytes
    cells = f"{large:.0f} MiB on 16 GiB", f"{small:.0f} MiB on 4 GiB", "", "1 GiB"
    bench.table.add(*cells, met=large < MOST_MEBIBYTES, detail="memory", mebibytes=max(small, large))

    counts = ((gib << 28) // bench.files.shrink for gib in (1, 10))
    one, ten = (total_row(checked(16, count).result, "wall")["median_ns"] / 1e9 for count in counts)
    cells = f"{ten:.2f} s on 10 GiB", f"{one:.2f} s on 1 GiB", f"{ten / one:.1f}x the time", "10x"
    bench.table.add(*cells, met=ten <= 10 * one, detail="growth")


def sort_memory(bench):
    path, out = bench.files.uniform(1), bench.files.out
    run = bench.once("sort", "--indices", path, "-o", out)  # A sort's report holds nothing to check.
    answers.check_sort_indices(load(path), run.result, load(out))
    bench.table.add(f"{run.mebibytes:.0f} MiB on 1 GiB", detail="memory", mebibytes=run.mebibytes)


ROWS = {f"scaling/{command}": partial(memory_and_growth, command) for command in COMMANDS}
ROWS["scaling/sort"] = sort_memory
