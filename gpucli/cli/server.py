"""The program that `gpucli serve start` starts: the server, handed the function that runs a command line."""

import importlib
import os
import sys
from collections.abc import Sequence

from gpucli.cli import app
from gpucli.cli.checked_report import Surroundings
from gpucli.serve import server

assert sys.platform != "win32"  # As in serve/protocol.py.

# What most jobs need, so that the first does not wait for it.
_PRELOADED = (
    "cli.starting",
    "io.formats.npy",
    "io.write.writers",
    "checks.expect",
    "report.json_report",
    "report.csv_report",
    "report.passes",
    "report.table_report",
    "commands.argmin",
    "commands.stats",
    "commands.histogram",
)


def _run_command(arguments: Sequence[str]) -> int:
    return app.main(arguments, Surroundings(served=True))


if __name__ == "__main__":
    for name in _PRELOADED:
        importlib.import_module(f"gpucli.{name}")
    server.main(_run_command)
    os._exit(0)
