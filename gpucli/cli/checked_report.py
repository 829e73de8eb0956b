"""Runs a job's events past the checks and into the report."""

import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from gpucli.checks.judge import Judge, findings_of
from gpucli.cli.options import RankOptions, Reading, Reporting, parse_shape, parse_size, parse_slicing
from gpucli.cli.variants import NO_SWEEP, Variant
from gpucli.ground.errors import BadInput
from gpucli.io.contents import ReadOptions
from gpucli.io.renaming import Rename
from gpucli.io.write.destination import STANDARD_OUTPUT, Destination
from gpucli.report.reporter import Reporter, Style
from gpucli.types.layout import parse_layout
from gpucli.types.results import JSON_ITEMS, TABLE_ROWS, Answer, Event, Result, Showing, Timing

# Begins a job, given somewhere to show progress.
Start = Callable[[Callable[[int, int], None] | None], Generator[Event, None, None]]

_TABLE_ENDS = 4
_ITEMS_IN_A_ROW = 100  # On average. A table of few but very long rows is not shown whole either.


class Surroundings(NamedTuple):
    """What surrounds a command: the server, or `profile`."""

    served: bool = False
    timing: Timing | None = None
    format: str | None = None
    trace: str | None = None
    baseline: str | None = None
    tolerance: float = 10.0
    variants: tuple[Variant, ...] = NO_SWEEP


def read_options(reading: Reading) -> ReadOptions:
    if reading.layout is not None and reading.view is not None:
        raise BadInput("--layout already gives the type, so leave out --view, which is for files with a header")
    return ReadOptions(
        None if reading.layout is None else parse_layout(reading.layout),
        parse_size(reading.offset, "--offset", least=0),
        () if reading.columns is None else tuple(reading.columns.split(",")),
        tuple(reading.arrays or ()),
        view=None if reading.view is None else parse_layout(reading.view),
        dequantizes=reading.dequantize,
        renames=tuple(map(Rename.parsed, reading.renames or ())),
        transposed=tuple(reading.transposed or ()),
        as_stored=reading.stored,
        excluded=tuple(reading.excluded or ()),
        shape=parse_shape(reading.shape),
        slicing=parse_slicing(reading.slice, reading.rows),
    )


def device_choice(typed: str) -> str:
    return typed.lower() if typed.lower() in ("auto", "gpu", "wgpu", "cpu", "all") else typed


def is_check(surroundings: Surroundings | None, reporting: Reporting, verify: bool) -> bool:
    return bool(reporting.expect) or verify or (surroundings is not None and surroundings.baseline is not None)


class CheckedReport:
    """How one command's results are checked and shown. Making one refuses bad options, before any work."""

    def __init__(
        self,
        command: str,
        surroundings: Surroundings | None,
        reporting: Reporting,
        answer_type: type[Answer],
        verify: bool = False,
        show: str | None = None,
        figure_names: Sequence[str] = (),
        null_fields: Sequence[str] = (),
        line_fields: Sequence[str] = (),
        is_itself_a_check: bool = False,
        ranking: RankOptions = RankOptions(),  # noqa: B008
    ) -> None:
        self._command, self._surroundings, self._reporting = command, surroundings or Surroundings(), reporting
        self._format = self._surroundings.format or reporting.format
        self._show = _parse_show(show)
        self.timing = self._surroundings.timing or (Timing() if reporting.timings else None)
        self.variants = self._surroundings.variants
        self.is_check = is_check(surroundings, reporting, verify) or is_itself_a_check
        self._is_self_checked = verify or is_itself_a_check
        self.judges_data = bool(reporting.expect) or is_itself_a_check
        self._expectations = None
        if reporting.expect:
            from gpucli.checks.expect import Expectations

            self._expectations = Expectations(reporting.expect, answer_type, figure_names, null_fields, line_fields)
        self._ranking, self._top = None, ranking.top
        if ranking.rank is not None:
            from gpucli.checks.ranking import Ranking

            self._ranking = Ranking(ranking.rank, answer_type, figure_names, null_fields)
        elif ranking.top is not None:
            raise BadInput("--top needs --rank, to say which results come first")
        self.line_expectations = self._expectations if self._expectations and self._expectations.line_names else None
        self.is_served = self._surroundings.served
        self.expected_names = self._expectations.nested_names if self._expectations else ()

    def read_options(self, reading: Reading) -> ReadOptions:
        names = self._expectations.names if self._expectations else ()
        return read_options(reading)._replace(
            is_check=self.is_check,
            needs_bytes=self.is_check and "count" not in names,
            counts_every_null="nulls" in names,
        )

    @property
    def showing(self) -> Showing:
        if self._surroundings.timing and (self._format == "csv" or (self._format == "table" and self._show is None)):
            return Showing()  # A profile is about its passes.
        if self._format != "table":
            return Showing(JSON_ITEMS if self._show is None else self._show)
        rows = TABLE_ROWS if self._show is None else self._show
        return Showing(rows * _ITEMS_IN_A_ROW, rows, _TABLE_ENDS)

    def report(self, output_paths: Iterable[str], start: Start) -> int:
        """Returns the exit code."""
        surroundings = self._surroundings
        to_stderr = any(path in STANDARD_OUTPUT for path in [*output_paths, surroundings.trace])
        style = Style(
            self._format,
            to_stderr,
            is_profile=bool(surroundings.timing),
            quiet=self._reporting.quiet,
            is_check=self.is_check,
            show=self._show,
            asked=frozenset(name for each in (self._expectations, self._ranking) if each for name in each.names),
            outlasts_reader=self.is_check or surroundings.trace is not None,
        )
        with Reporter(self._command, style) as reporter, ExitStack() as cleanup:
            baseline = trace = None
            if surroundings.baseline is not None:
                from gpucli.checks.baseline import Baseline

                baseline = Baseline(surroundings.baseline, surroundings.tolerance)
            if surroundings.trace is not None:
                from gpucli.report.trace import check_may_replace

                trace = cleanup.enter_context(closing(Destination(surroundings.trace, is_check=self.is_check)))
                if trace.is_file:
                    check_may_replace(trace.path)
            judge, timelines = Judge(self._expectations, baseline, self._is_self_checked), []
            events = cleanup.enter_context(closing(start(reporter.progress)))
            held: list[Result] = []
            for event in judge.events(self._as_reported(each) if isinstance(each, Result) else each for each in events):
                if isinstance(event, Result) and event.timeline:
                    timelines.append(event.timeline)
                if isinstance(event, Result) and self._ranking:
                    held.append(event)
                else:
                    reporter.add(event)
            self._report_ranked(held, reporter)
            for each in () if reporter.exit_code else judge.at_the_end():
                reporter.add(each)
            if trace and timelines:
                from gpucli.report.trace import trace_json

                trace.write(0, memoryview(trace_json(timelines)))
                trace.commit()
        return reporter.exit_code

    def meets_expectations(self, result: Result) -> bool:
        (finding,) = findings_of([self._as_reported(result)], self._expectations)
        return not result.doubt and not (finding and finding.failures)

    def _report_ranked(self, results: Sequence[Result], reporter: Reporter) -> None:
        ordered, problems = self._ranking.ordered(results) if self._ranking else ([], [])
        for problem in problems:
            reporter.add(problem)
        for place, result in enumerate(ordered):
            reporter.add(result._replace(more_follow=True), is_shown=self._top is None or place < self._top)

    def _as_reported(self, result: Result) -> Result:
        return result if self._command == "info" else result.as_served(self.is_served)


def _parse_show(text: str | None) -> int | None:
    if text is None:
        return None
    if text.lower() == "all":
        return sys.maxsize
    if not text.isdecimal() or len(text) > 18:
        raise BadInput(f"--show takes a number of items or 'all', not {text[:40]!r}")
    return int(text)
