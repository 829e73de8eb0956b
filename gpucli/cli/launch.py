"""Runs a job's events past the checks and into the report."""

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from typing import NamedTuple

from gpucli import expression
from gpucli.cli.options import Hardware, Reading, Reporting, parse_size
from gpucli.errors import Failure
from gpucli.files.destination import STANDARD_OUTPUT, Destination
from gpucli.files.inputs import ReadOptions
from gpucli.layout import parse_layout
from gpucli.report.reporter import Reporter
from gpucli.results import Event, Problem, Result, Timing, subject

# Begins a job, given somewhere to show progress.
Start = Callable[[Callable[[int, int], None] | None], Generator[Event, None, None]]


class Setting(NamedTuple):
    """What surrounds a command: the server, or `profile`."""

    served: bool = False
    timing: Timing | None = None
    format: str | None = None
    trace: str | None = None
    baseline: str | None = None
    tolerance: float = 10.0


def read_options(reading: Reading) -> ReadOptions:
    return ReadOptions(
        None if reading.layout is None else parse_layout(reading.layout),
        parse_size(reading.offset, "--offset", least=0) or 0,
        () if reading.columns is None else tuple(reading.columns.split(",")),
        reading.array,
    )


def timing_for(setting: Setting, reporting: Reporting) -> Timing | None:
    return setting.timing or (Timing() if reporting.timings else None)


def device_choice(hardware: Hardware) -> str:
    return (
        hardware.device.lower() if hardware.device.lower() in ("auto", "gpu", "wgpu", "cpu", "all") else hardware.device
    )


def report(label: str, setting: Setting, reporting: Reporting, outputs: Iterable[str | None], start: Start) -> int:
    """Returns the exit code."""
    expected = None if reporting.expect is None else expression.parse(reporting.expect, "--expect")
    to_stderr = any(path in STANDARD_OUTPUT for path in [*outputs, setting.trace])
    reporter = Reporter(label, setting.format or reporting.format, to_stderr, profile=bool(setting.timing))
    with ExitStack() as cleanup:
        cleanup.callback(reporter.clear_progress)
        baseline = None
        if setting.baseline is not None:
            from gpucli.report.baseline import Baseline

            baseline = Baseline(setting.baseline, setting.tolerance)
        trace = None if setting.trace is None else cleanup.enter_context(closing(Destination(setting.trace)))
        timelines = []
        for event in cleanup.enter_context(closing(start(reporter.progress))):
            if not isinstance(event, Result):
                if isinstance(event, Problem) and os.environ.get("GPUCLI_DEBUG") == "1":
                    import traceback

                    traceback.print_exception(event.failure)
                reporter.add(event)
                continue
            event.fields.update(served=setting.served, resident=setting.served and event.resident)
            timelines += [event.timeline] if event.timeline else []
            for judged in baseline.judge(event) if baseline else [event]:
                reporter.add(judged)
            if expected:
                from gpucli.report.expect import check

                try:
                    check(expected, reporting.expect or "", event)
                except Failure as failure:
                    reporter.add(Problem(subject(event.fields["file"], event.fields["array"]), failure))
        if trace and timelines:
            from gpucli.report.trace import trace_json

            trace.write(0, memoryview(trace_json(timelines)))
            trace.commit()
    return reporter.finish()
