"""Runs some cases on one adapter and path, in a process of its own, so that a driver's crash loses only one."""

import contextlib
import io
import json
import os
import shlex
import sys
import threading
from collections.abc import Callable, Sequence

from gpucli.gpu import adapters
from gpucli.gpu.tuning import Overrides, tune
from gpucli.ground.errors import UNFINISHED, one_line
from gpucli.selfcheck.cases import CASES, Case

RunCommand = Callable[[Sequence[str]], int]

FINDING = "finding: "  # Begins each line of ours on stdout, where a driver may write too.
_SECONDS_FOR_A_CASE = 120  # Only a kernel that hangs, or a very slow compiler, takes so long.


def main(run_command: RunCommand) -> None:
    """For the program that `report.check` starts among the cases' files. Prints each case's fault, or null."""
    adapter, path, *names = sys.argv[1:]
    for name in names:
        watchdog = threading.Timer(_SECONDS_FOR_A_CASE, _give_up)
        watchdog.daemon = True
        watchdog.start()
        fault = _fault_in(CASES[name], adapter, path, run_command)
        watchdog.cancel()
        print(FINDING + json.dumps(fault), flush=True)


def _give_up() -> None:
    """Nothing can interrupt a wait for the GPU, so the process has to go."""
    try:
        os.write(2, f"\nit did not finish in {_SECONDS_FOR_A_CASE} s\n".encode())
    finally:
        os._exit(UNFINISHED)


def _fault_in(case: Case, adapter: str, path: str, run_command: RunCommand) -> str | None:
    tuning = tune(adapters.candidates(adapter)[0], Overrides(portable=path == "portable"))
    for words in case.command_lines(tuning):
        portable = ["--portable"] if path == "portable" and words[0] != "run" else []
        messages = io.StringIO()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(messages):
            code = run_command([*words, *portable, "--device", adapter, "--format", "json"])
        if code or messages.getvalue():  # A note may say that a tuned kernel was refused.
            said = messages.getvalue().removeprefix("gpucli: ") or f"exit {code}"
            return f"{one_line(said)} (in: {shlex.join(words)})"
    return None
