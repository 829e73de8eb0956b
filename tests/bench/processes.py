"""Starts and times other processes, so that a crash or a hang there costs the benchmark one row."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
_SCRIPT = shutil.which("gpucli", path=Path(sys.executable).parent) or shutil.which("gpucli")
GPUCLI = [_SCRIPT] if _SCRIPT else [sys.executable, "-m", "gpucli"]


class Crashed(Exception):
    """A process failed, or ran out of time."""


class Timed(NamedTuple):
    seconds: float
    mebibytes: float  # Peak resident memory.
    out: str

    @property
    def result(self):
        return json.loads(self.out)

    @property
    def results(self):
        return [json.loads(line) for line in self.out.splitlines()]


def timed(command, timeout, variables=None):
    """One run of a whole process."""
    words = [str(word) for word in command]
    done = subprocess.run(
        [sys.executable, "-I", "-S", HERE / "stopwatch.py", str(timeout), *words],
        env=os.environ | (variables or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise Crashed(f"could not start {words[0]}: {done.stderr.strip()[-300:]}")
    messages, _, figures = done.stderr.rstrip().rpartition("\n")
    code, seconds, kibibytes = figures.split()
    if int(code):
        raise Crashed(f"{Path(words[0]).name} exited with {code}: {messages.strip()[-600:]}")
    return Timed(float(seconds), int(kibibytes) / 1024, done.stdout.strip())


def summary(runs):
    """The median time, the highest memory and the last output."""
    return Timed(statistics.median(run.seconds for run in runs), max(run.mebibytes for run in runs), runs[-1].out)


class Worker:
    """A gpucli that stays running between commands (worker.py), and starts again after a failure."""

    def __init__(self, timeout):
        self._timeout, self._process = timeout, None

    @property
    def is_running(self):
        return self._process is not None

    def result(self, *words):
        if not self._process:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._process = subprocess.Popen([sys.executable, HERE / "worker.py"], **pipes)
        watchdog = threading.Timer(self._timeout, self._process.kill)
        watchdog.start()
        try:
            return self._ask([*map(str, words), "--format", "json"])
        except BaseException:
            self.stop()
            raise
        finally:
            watchdog.cancel()

    def _ask(self, words):
        print(json.dumps(words), file=self._process.stdin, flush=True)
        out = ""
        for line in self._process.stdout:
            if line == "exit 0\n":
                return json.loads(out)
            if line.startswith("exit "):
                raise Crashed(f"gpucli ended with {line.strip()}")
            out += line
        raise Crashed(f"gpucli died or ran out of time, with status {self._process.wait()}")

    def stop(self):
        if self._process:
            self._process.kill()
            with suppress(BrokenPipeError):
                self._process.communicate()
            self._process = None
