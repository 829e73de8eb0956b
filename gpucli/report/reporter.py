"""Sends a job's results to stdout and its notes and problems to stderr, and keeps the exit code."""

import io
import sys
from contextlib import suppress
from types import TracebackType
from typing import NamedTuple, Protocol

from gpucli.ground import signals
from gpucli.ground.errors import ReaderGone, as_failure, from_os_error
from gpucli.report.messages import Messages
from gpucli.report.outlet import Outlet
from gpucli.report.progress import ProgressBar, terminal_is_dumb
from gpucli.types.results import JSON_ITEMS, Description, Event, Note, Problem, Result, Totals

_HOW_TO_GET_ITEMS = Note(f"items is null beyond {JSON_ITEMS:,} of them; add --show all, or -o FILE", is_hint=True)


class Style(NamedTuple):
    format: str
    to_stderr: bool = False  # Because stdout carries an output.
    is_profile: bool = False
    quiet: bool = False
    is_check: bool = False
    show: int | None = None  # --show, if it was given.
    asked: frozenset[str] = frozenset()  # The fields that --expect and --rank name.
    outlasts_reader: bool = False  # It goes on when nobody reads its results, for a verdict or a file still to come.


class Format(Protocol):
    def add(self, result: Result | Description) -> None: ...

    def flush(self) -> None: ...

    def finish(self, totals: Totals) -> None: ...


class Reporter:
    """A context around a job. An exception inside becomes one more problem, so `exit_code` is always the highest."""

    def __init__(self, label: str, style: Style) -> None:
        self.exit_code = 0
        self.progress = ProgressBar(label, sys.stderr) if sys.stderr.isatty() and not terminal_is_dumb() else None
        self._style = style
        outlet = Outlet(sys.stderr if style.to_stderr else sys.stdout, self.progress)
        self._format: Format | None = _format(style, outlet)  # None once nothing more can be written.
        self._messages = Messages(problems_last=style.format == "table")
        self._results = self._nbytes = 0
        self._failed: set[str | None] = set()

    def __enter__(self) -> "Reporter":
        signals.cleanups.append(self._say_the_rest)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> bool:
        try:
            if error is not None and not isinstance(error, Exception):  # An interrupt.
                return False
            if error is not None and not isinstance(error, ReaderGone):
                self.add(Problem(None, as_failure(error)))
            with suppress(ReaderGone):
                self._finish()
            return True
        finally:
            signals.cleanups.remove(self._say_the_rest)
            self._say_the_rest()

    def add(self, event: Event, is_shown: bool = True) -> None:
        """Raises ReaderGone, to end the job, if nobody reads its results and it need not go on.

        Whatever the format can print of a result has been flushed when this returns, unless more follow at once.
        """
        if isinstance(event, Result):
            self._results += 1
            self._nbytes += event.nbytes
            if is_shown and (event.failed or not self._style.quiet):
                self._print(event)
                if self._lacks_items(event):
                    self._flush()  # If nobody reads the result, the hint is not wanted either.
                    self.add(_HOW_TO_GET_ITEMS)
            if event.failed or not event.more_follow:
                self._flush()
        elif isinstance(event, Description):
            self._print(event)
            self._flush()
        elif not (self._style.quiet and isinstance(event, Note) and event.is_hint):
            if isinstance(event, Problem):
                self.exit_code = max(self.exit_code, event.failure.exit_code)
                self._failed.add(event.subject)
            self._clear_progress()
            self._messages.add(event)

    def _lacks_items(self, result: Result) -> bool:
        """Where a reader of JSON may not know why. A check or a profile is about other things."""
        style, fields = self._style, result.array_fields
        if style.format != "json" or style.show is not None or style.is_check or style.is_profile:
            return False
        return bool(fields and fields.shape is not None and fields.items is None and result.written_to is None)

    def _print(self, result: Result | Description) -> None:
        try:
            if self._format:
                self._format.add(result)
        except OSError as error:
            self._stop_printing(error)

    def _flush(self) -> None:
        try:
            if self._format:
                self._format.flush()
        except OSError as error:
            self._stop_printing(error)

    def _finish(self) -> None:
        try:
            if self._format:
                self._format.finish(Totals(self._results, self._nbytes, len(self._failed)))
        except OSError as error:
            self._stop_printing(error)

    def _stop_printing(self, error: OSError) -> None:
        self._format = None
        if not isinstance(error, BrokenPipeError):
            raise from_os_error("cannot write the report", error) from error
        if not self._style.outlasts_reader:
            raise ReaderGone from None

    def _clear_progress(self) -> None:
        if self.progress:
            self.progress.clear()

    def _say_the_rest(self) -> None:
        self._clear_progress()
        self._messages.flush()


def _format(style: Style, outlet: Outlet) -> Format:
    if style.format == "table":
        from gpucli.report.table_report import TableReport

        return TableReport(outlet, style.is_check, style.show, style.asked)
    if style.format == "json":
        from gpucli.report.json_report import JsonReport

        return JsonReport(outlet)
    from gpucli.report.csv_report import CsvReport

    if sys.platform == "win32" and isinstance(outlet.stream, io.TextIOWrapper):
        # A redirected stream has the local code page there, which lacks most names and is not what --baseline reads.
        outlet.stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    return CsvReport(outlet, style.is_profile, style.show is not None)
