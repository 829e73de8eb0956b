"""What every row is given: the data files, ways to time gpucli and its peers, and the table to add to."""

import os
import shutil
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from files import Files
from processes import GPUCLI, Crashed, Worker, summary, timed
from table import Table

HAS_CUDA = shutil.which("nvidia-smi") is not None  # Without it, CUB and CuPy are not expected.
HALF = "x < 0x80000000"  # Keeps half of uniform u32 items.


def in_one_piece(gib):
    """Options with which each kernel sees the whole of an input at once."""
    return "--chunk-size", f"{gib}GiB", "--gpu-memory", "32GiB"


def lower_half(items):
    return items < 2**31


def total_row(result, name):
    """The `dispatch` or `wall` row of a profile."""
    return next(row for row in result["passes"] if (row["kind"], row["pass"]) == ("total", name))


class Bench:
    def __init__(self, options, folder):
        self.options, self.files, self.table = options, Files(folder, options.shrink), Table()
        self.worker = Worker(options.timeout)

    def once(self, *words, format="json", variables=None):
        """One whole gpucli process, with no earlier output in its way."""
        self.files.remove_output()
        return timed([*GPUCLI, *words, "--format", format], self.options.timeout, variables)

    def gpucli(self, *words, repeat=3, **settings):
        """The median of several, after an untimed one that fills the import, shader and file caches."""
        runs = [self.once(*words, **settings) for _ in range(1 + self.repeats(repeat))]
        return summary(runs[1:])

    def repeats(self, usual):
        return self.options.repeat or usual

    def profile(self, *words, warmup, repeat=31, gib=1):
        """A command's result, and the median milliseconds of its kernels on resident data, in chunks of `gib`."""
        self.files.remove_output()
        if self.options.warmup is not None:
            warmup = self.options.warmup
        elif not self.worker.is_running:
            warmup = 1  # The GPU has been idle, and needs that long to reach its full clock.
        result = self.worker.result("profile", *words, "--repeat", repeat, "--warmup", warmup, *in_one_piece(gib))
        return result, total_row(result, "dispatch")["median_ns"] / 1e6

    def peer(self, *command, repeat=1):
        """A timed process, or None if peers are off or this one failed. The row goes on without it."""
        if self.options.no_peers:
            return None
        try:
            runs = []
            for _ in range(min(repeat, self.repeats(repeat))):
                self.files.remove_output()
                runs.append(timed(command, self.options.timeout))
        except Crashed as error:
            self.table.fail(f"the peer failed: {error}")
            return None
        return summary(runs)

    def python(self, code, *arguments, repeat=1):
        return self.peer(sys.executable, "-c", code, *arguments, repeat=repeat)

    @contextmanager
    def server(self):
        """While it runs, commands go to it. Gives a function that reads its peak memory in MiB, on Linux."""
        self.once("serve", "start", "--gpu-memory", "40GiB")
        pid = self.once("serve", "status").result["pid"]
        try:
            yield lambda: _peak_mebibytes(pid)
        finally:
            try:
                self.once("serve", "stop")
            except Crashed:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)  # Or it would take the commands of later rows.
                raise


def _peak_mebibytes(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024
