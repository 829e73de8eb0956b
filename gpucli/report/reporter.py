"""Sends a job's results to stdout and its notes and problems to stderr, and keeps the exit code."""

import sys
from typing import Protocol, TextIO

from gpucli import effects
from gpucli.report.progress import ProgressBar
from gpucli.results import Event, Note, Problem, Result
from gpucli.text import say


class Format(Protocol):
    def add(self, result: Result) -> None: ...

    def finish(self) -> None: ...


class Reporter:
    def __init__(self, label: str, format: str, to_stderr: bool = False, profile: bool = False) -> None:
        self.exit_code = 0
        self.progress = ProgressBar(label) if sys.stderr.isatty() else None
        self._format = _format(format, sys.stderr if to_stderr else sys.stdout, profile)

    def add(self, event: Event) -> None:
        self.clear_progress()
        match event:
            case Note(text):
                say(text)
            case Problem(subject, failure):
                say(f"{subject}: {failure}" if subject else str(failure))
                self.exit_code = max(self.exit_code, failure.exit_code)
            case Result():
                effects.announce()
                self._format.add(event)

    def clear_progress(self) -> None:
        if self.progress:
            self.progress.clear()

    def finish(self) -> int:
        self._format.finish()
        return self.exit_code


def _format(name: str, stream: TextIO, profile: bool) -> Format:
    if name == "table":
        from gpucli.report.tables import TableReport

        return TableReport(stream)
    from gpucli.report.machine import CsvReport, JsonReport

    return JsonReport(stream) if name == "json" else CsvReport(stream, profile)
