"""Shares the cases out among processes, and reports what they found of each adapter."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from gpucli import __version__
from gpucli.gpu import adapters, native, startup
from gpucli.gpu.adapters import Adapter
from gpucli.gpu.tuning import Overrides, tune
from gpucli.ground import signals
from gpucli.ground.cores import usable_cores
from gpucli.ground.errors import CheckFailed, Failure, one_line
from gpucli.ground.text import counted
from gpucli.inputs.describe import AdapterFacts
from gpucli.selfcheck.cases import CASES, write_files
from gpucli.selfcheck.trial import FINDING
from gpucli.types.results import Description, Event, Note, Problem, Role

_MOST_PROCESSES = 4  # Each opens the device, which takes memory of a small GPU.


@dataclass(slots=True)
class CheckedAdapter(AdapterFacts):
    passed: int  # Cases, over both paths.
    failed: Annotated[list[str], Role.LINES]
    seconds: float
    subgroups: bool  # Whether the tuned path uses them here.
    driver: str
    system: str


def check(program: str, chosen: Sequence[Adapter]) -> Iterator[Event]:
    """`program` is the name of a module that calls `trial.main` when it is run."""
    any_was_checked = False
    for adapter in chosen:
        began, refusal = time.monotonic(), startup.why_unusable(adapter)
        passed, failed = (0, []) if refusal else _findings(program, adapter)
        any_was_checked |= not refusal
        facts = CheckedAdapter(
            **asdict(AdapterFacts.of(adapter)),
            passed=passed,
            failed=failed,
            seconds=round(time.monotonic() - began, 1),
            subgroups=tune(adapter, Overrides()).subgroups,
            driver=adapter.driver,
            system=_system(),
        )
        yield Description("devices", facts, ok=None if refusal else not failed)
        if refusal:
            yield Note(f"adapter {adapter.number} was not checked: {refusal.cause}")
        if failed:
            summary = f"{counted(len(failed), 'case')} failed; please put this output in a bug report"
            yield Problem(f"adapter {adapter.number}", CheckFailed(summary))
    if not any_was_checked:
        yield Problem(None, Failure(f"there is no adapter to check; {adapters.NO_GPU_HINT}"))


def _system() -> str:
    return (
        f"gpucli {__version__}, wgpu-native {native.load().version}, NumPy {np.__version__}, "
        f"Python {platform.python_version()}, {platform.platform()}"
    )


def _findings(program: str, adapter: Adapter) -> tuple[int, list[str]]:
    """How many cases passed, and a line about each of the others."""
    processes = min(_MOST_PROCESSES, usable_cores())
    shares = []
    for path in ("tuned", "portable"):
        has_f64 = tune(adapter, Overrides(portable=path == "portable")).has_f64
        names = [name for name, case in CASES.items() if has_f64 or not case.needs_f64]
        shares += [(path, names[first::processes]) for first in range(min(processes, len(names)))]

    def faults_in(share: tuple[str, list[str]]) -> list[str]:
        path, names = share
        faults = _run_share([sys.executable, "-P", "-m", program, str(adapter.number), path], names)
        return [f"{name}, {path}: {fault}" for name, fault in zip(names, faults, strict=True) if fault]

    with ThreadPoolExecutor(processes) as threads:
        failed = [line for lines in threads.map(faults_in, shares) for line in lines]
    return sum(len(names) for _, names in shares) - len(failed), failed


def _run_share(command: list[str], names: list[str]) -> list[str | None]:
    """Each case's fault, or None. If the process dies, the case that it was on fails, and another takes the rest."""
    faults: list[str | None] = []
    with ExitStack() as cleanup:
        folder = tempfile.mkdtemp(prefix="gpucli-check-")
        _at_the_end(cleanup, lambda: shutil.rmtree(folder, ignore_errors=True))
        write_files(Path(folder))
        while left := names[len(faults) :]:
            process = subprocess.Popen(
                [*command, *left],
                cwd=folder,
                env={name: value for name, value in os.environ.items() if name != "GPUCLI_DEBUG"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="replace",
            )
            _at_the_end(cleanup, process.kill)
            out, err = process.communicate()
            faults += [json.loads(line.partition(FINDING)[2]) for line in out.splitlines() if FINDING in line]
            if len(faults) < len(names):
                last_words = one_line(err.strip().rpartition("\n")[2]).removeprefix("gpucli: ")
                faults.append(f"the process ended with code {process.returncode}: {last_words}".removesuffix(": "))
    return faults


def _at_the_end(cleanup: ExitStack, action: Callable[[], object]) -> None:
    """Also if a signal ends the command."""
    signals.cleanups.append(action)
    cleanup.callback(signals.cleanups.remove, action)
    cleanup.callback(action)
