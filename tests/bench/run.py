"""Measures gpucli and its peers in one run, checks every answer, and prints the ratios.

A row that fails does not stop the others, but makes the exit code 1. A missed target is only reported.
At full size it needs 64 GiB of memory, and 60 GiB of disk to keep all its files. With less disk, down to 30 GiB, it
deletes the files of earlier sections.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
import time
import traceback
from fnmatch import fnmatchcase
from pathlib import Path

import checkpoints
import cluster
import commands
import comparing
import compiles
import expressions
import formats
import groups
import growth
import kernels
import large_files
import many_arrays
import quantised
import ranks
import scaling
import scopes
import server_memory
import several_passes
import torch_kernels
import tpch
import uncached
from answers import WrongAnswer
from harness import Bench
from processes import Crashed
from table import MOST_MEBIBYTES

# Each row is a function of a Bench, under a name such as "commands/argmin", whose first part is its section.
ROWS = {
    **commands.ROWS,
    **uncached.ROWS,
    **large_files.ROWS,
    **scaling.ROWS,
    **growth.ROWS,
    **checkpoints.ROWS,
    **formats.ROWS,
    **comparing.ROWS,
    **quantised.ROWS,
    **tpch.ROWS,
    **many_arrays.ROWS,
    **groups.ROWS,
    **scopes.ROWS,
    **several_passes.ROWS,
    **compiles.ROWS,
    **cluster.ROWS,
    **server_memory.ROWS,
    # These come last, because they leave a device open in this process.
    **kernels.ROWS,
    **expressions.ROWS,
    **groups.KERNEL_ROWS,
    **scopes.KERNEL_ROWS,
    **ranks.ROWS,
    **torch_kernels.ROWS,
}


def section_of(name):
    return name.partition("/")[0]


def matches(name, patterns):
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*") for pattern in patterns)


def parse_options():
    sections = ", ".join(dict.fromkeys(map(section_of, ROWS)))
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The sections are {sections}.")
    add = parser.add_argument
    add("--only", nargs="+", metavar="NAME", default=["*"], help="sections, rows or patterns, as in 'torch/*/f16'")
    add("--skip", nargs="+", metavar="NAME", default=[], help="the same, to leave out")
    add("--list", action="store_true", help="print the names of the chosen rows, and run nothing")
    add("--no-peers", action="store_true", help="time only gpucli; its answers are still checked")
    add("--repeat", type=int, metavar="N", help="timed runs of each whole command (default: 1 to 9, by row)")
    add("--warmup", type=float, metavar="SECONDS", help="before each kernel is timed (default: 0.2 to 0.5)")
    add("--shrink", "--scale", type=int, default=1, choices=[4**n for n in range(8)], help="divide sizes by this")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for any one process (default: 300)")
    add("--folder", type=Path, help="where the data files go and stay (default: a temporary one)")
    add("--results", type=Path, help="write the figures as JSON")
    options = parser.parse_args()
    for pattern in options.only + options.skip:
        if not any(matches(name, [pattern]) for name in ROWS):
            parser.error(f"no row matches {pattern!r}; see --list")
    return options


def measure(bench, name):
    bench.table.name = name
    bench.table.most_mebibytes = formats.MOST_MEBIBYTES if name in formats.ROWS | tpch.ROWS else MOST_MEBIBYTES
    try:
        ROWS[name](bench)
    except WrongAnswer as error:
        bench.table.fail(f"wrong answer: {error}")
    except (Crashed, ImportError) as error:
        bench.table.fail(str(error))
    except Exception as error:
        traceback.print_exc(limit=-3)
        bench.table.fail(repr(error)[:300])
    finally:
        bench.files.remove_output()


def measure_all(bench, names):
    table, results, seconds = bench.table, bench.options.results, {}
    device = bench.once("argmin", bench.files.tiny(), "--device", "wgpu").result["device"]
    print(f"On {device}, with sizes divided by {bench.options.shrink}")
    table.begin()
    for section, rows in itertools.groupby(names, section_of):
        begin = time.perf_counter()
        for name in rows:
            measure(bench, name)
            if results:
                results.write_text(json.dumps({"device": device, "rows": table.rows}))
        bench.worker.stop()
        bench.files.in_use.clear()
        seconds[section] = time.perf_counter() - begin
    table.end()
    print("Seconds spent:", ", ".join(f"{section} {spent:.0f}" for section, spent in seconds.items()))


def main():
    options = parse_options()
    names = [name for name in ROWS if matches(name, options.only) and not matches(name, options.skip)]
    if options.list:
        print("\n".join(names))
        return 0
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_RUNTIME_DIR"] = temporary  # Keeps any server of the user's out of the way.
        for variable in ("PYTHONDONTWRITEBYTECODE", "COLUMNS"):  # Import caches fill, and tables are 80 wide.
            os.environ.pop(variable, None)
        bench = Bench(options, options.folder or temporary)
        try:
            measure_all(bench, names)
        finally:
            bench.worker.stop()
    return 1 if bench.table.failed else 0


if __name__ == "__main__":
    sys.exit(main())
