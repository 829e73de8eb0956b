"""Holds each result of a job to its checks, and gives it its `ok`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from gpucli.ground.errors import BadInput, CheckFailed, Mismatch
from gpucli.types.results import Event, Finding, Note, Problem, Result

if TYPE_CHECKING:
    from gpucli.checks.baseline import Baseline
    from gpucli.checks.expect import Expectations


class Judge:
    def __init__(self, expectations: "Expectations | None", baseline: "Baseline | None", is_self_checked: bool) -> None:
        """A job `is_self_checked` if its own work is a check: `compare`, or one with --verify."""
        self._expectations, self._baseline, self._is_self_checked = expectations, baseline, is_self_checked
        self._always_passed_over: list[str] | None = None  # Parts of --expect. None before the first result.

    def events(self, events: Iterable[Event]) -> Iterator[Event]:
        """Each result gets its verdict, and is followed by what the checks have to say."""
        ready: list[Result] = []
        for event in events:
            if not isinstance(event, Result):
                yield event
                continue
            ready.append(event)
            if not event.more_follow:
                yield from itertools.chain.from_iterable(
                    map(self._judged, ready, findings_of(ready, self._expectations))
                )
                ready = []
        assert not ready

    def _judged(self, result: Result, finding: Finding | None) -> list[Event]:
        is_judged = self._is_self_checked or self._baseline is not None
        events: list[Event] = list(self._baseline.judge(result)) if self._baseline else [result]
        if result.fault:
            events.append(Problem(result.subject, Mismatch(result.fault)))
        if result.doubt:
            events.append(Problem(result.subject, CheckFailed(result.doubt)))
        if finding:
            is_judged |= finding.is_judged
            events += [Problem(result.subject, failure) for failure in finding.failures]
            if finding.passed_over and result.is_incidental_date:
                events.append(
                    Note(f"these are dates, so --expect {finding.passed_over[0]} passed over them", result.subject)
                )
            earlier = finding.passed_over if self._always_passed_over is None else self._always_passed_over
            self._always_passed_over = [part for part in earlier if part in finding.passed_over]
        if is_judged and isinstance(events[0], Result) and not result.failed:
            events[0] = events[0]._replace(ok=not any(isinstance(event, Problem) for event in events))
        return events

    def at_the_end(self) -> list[Event]:
        """For a job without a problem so far. An expression that judged nothing must not pass."""
        if self._expectations and self._always_passed_over is None:
            return [Problem(None, BadInput("--expect checks nothing, because there is no result"))]
        return [
            Problem(None, BadInput(f"--expect {part} checks nothing, because every result is of dates or text"))
            for part in self._always_passed_over or ()
        ]


def findings_of(results: Sequence[Result], expectations: "Expectations | None") -> Sequence[Finding | None]:
    if expectations and not expectations.line_names:
        return expectations.judge(results)
    return [result.finding for result in results]
