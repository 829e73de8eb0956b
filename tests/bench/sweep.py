"""Times kernels under other values of the tuning table, to choose what goes into it.

python tests/bench/sweep.py FOLDER 'scan --dtype u32' workgroup_size=128,256 scan_rows=4,8 -- 'argmin' ...
"""

import contextlib
import io
import itertools
import json
import shlex
import sys

from files import Files
from harness import in_one_piece, total_row

from gpucli.cli import app
from gpucli.runtime import devices


def in_process(*words):
    """A result from this process, where the tuning table can be patched."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert app.main([*map(str, words), "--format", "json"]) == 0, words
    return json.loads(out.getvalue())


def sweep(folder, command, *ranges):
    name, *options = shlex.split(command)
    path = Files(folder).uniform(1, "f4" if "f32" in options else "u4")
    choices = {key: [*map(int, values.split(","))] for key, values in (each.split("=") for each in ranges)}
    tune, answers = devices.tune, set()
    for values in itertools.product(*choices.values()):
        changes = dict(zip(choices, values, strict=True))
        devices.tune = lambda *given, changes=changes: tune(*given)._replace(**changes)
        result = in_process("profile", name, path, *options, "--repeat", 11, "--warmup", 0.3, *in_one_piece(1))
        answers.add(str([result.get(field) for field in ("index", "value", "total", "selected", "runs", "counts")]))
        passes = " ".join(f"{row['median_ns'] / 1e3:.0f}" for row in result["passes"] if row["kind"] == "gpu")
        total = total_row(result, "dispatch")
        copy = total["gb_per_s"] / total["pct_of_copy"] * 100  # A low one shows that the clock had dropped.
        print(name, *values, f"= {total['median_ns'] / 1e3:.0f} us ({passes}), copy {copy:.0f} GB/s", flush=True)
    devices.tune = tune
    assert len(answers) == 1 or "f32" in options, f"the answers differ: {answers}"


if __name__ == "__main__":
    for separator, words in itertools.groupby(sys.argv[2:], "--".__eq__):
        if not separator:
            sweep(sys.argv[1], *words)
