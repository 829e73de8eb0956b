"""Times kernels under other values of the tuning table, to choose what goes into it.

python tests/bench/sweep.py FOLDER 'scan --dtype u32' workgroup_size=128,256 scan_rows=4,8 -- 'argmin' ...
"""

import itertools
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from harness import in_process, make_file, profile_row

from gpucli.engine import devices


def sweep(folder, command, *ranges):
    name, *options = shlex.split(command)
    path = folder / ("floats.npy" if "f32" in options else "kernels.npy")
    make_file(path, 1 << 28, "f4" if "f32" in options else "u4")
    choices = {key: [*map(int, values.split(","))] for key, values in (each.split("=") for each in ranges)}
    tune, answers = devices.tune, set()
    for values in itertools.product(*choices.values()):
        changes = dict(zip(choices, values, strict=True))
        devices.tune = lambda *given, changes=changes: replace(tune(*given), **changes)
        memory = ["--chunk-size", "1GiB", "--gpu-memory", "32GiB"]
        result = in_process("profile", name, path, *options, "--repeat", 11, "--warmup", 0.3, *memory)
        answers.add(str([result.get(field) for field in ("index", "value", "total", "selected", "runs", "counts")]))
        passes = " ".join(f"{row['median_ns'] / 1e3:.0f}" for row in result["passes"] if row["kind"] == "gpu")
        total = profile_row(result, "dispatch")
        copy = total["gb_per_s"] / total["pct_of_copy"] * 100  # A low one shows that the clock had dropped.
        print(name, *values, f"= {total['median_ns'] / 1e3:.0f} us ({passes}), copy {copy:.0f} GB/s", flush=True)
    devices.tune = tune
    assert len(answers) == 1 or "f32" in options, f"the answers differ: {answers}"


if __name__ == "__main__":
    for separator, words in itertools.groupby(sys.argv[2:], "--".__eq__):
        if not separator:
            sweep(Path(sys.argv[1]), *words)
