"""Times a job: the ordinary run with the timeline on, repeated, and turned into rows."""

import copy
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpucli import STARTED_NS
from gpucli.gpu.memory import padded
from gpucli.gpu.recording import Recording
from gpucli.gpu.tuning import GIB, MIB
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.timeline import GpuPass, HostSpan, Timeline
from gpucli.runtime.executor import Executor
from gpucli.runtime.residency import Residency
from gpucli.runtime.runners import Runner
from gpucli.types.results import Answer, ProfileRow, Timing

_HOST_ACTIVITIES = ("start-up", "compile", "upload", "download", "write")
_COPY_SAMPLES = 9
_BURST = 32


class Run(NamedTuple):
    timeline: Timeline
    wall_ns: int


class Measured(NamedTuple):
    answer: Answer
    rows: list[ProfileRow]
    timeline: Timeline


def measure(
    runner: Runner, timing: Timing, nbytes: int, first: Callable[[], Answer], again: Callable[[], object]
) -> Measured:
    """`first` is the real run, which gives the result and the host phases. `again` repeats it without output."""
    timeline = runner.session.timeline if isinstance(runner, Executor) else Timeline()
    ready_ns = time.perf_counter_ns()

    def timed(work: Callable[[], object]) -> Run:
        timeline.restart(enabled=True)
        begin = time.perf_counter_ns()
        try:
            work()
            return Run(copy.copy(timeline), time.perf_counter_ns() - begin)
        finally:
            timeline.restart(enabled=False)

    answers: list[Answer] = []
    runs = [opening := timed(lambda: answers.append(first()))]
    opening.timeline.spans.insert(0, HostSpan("start-up", "MainThread", startup_began(ready_ns), ready_ns))
    yardstick = _CopyKernel(runner, nbytes) if isinstance(runner, Executor) else None
    if timing.repeat:
        is_hardware = isinstance(runner, Executor) and runner.session.device.adapter.is_hardware
        with _keeping_data(runner):
            again()
            # An idle GPU needs about a second of work to reach its full clock.
            deadline = time.perf_counter() + ((1.0 if is_hardware else 0.1) if timing.warmup is None else timing.warmup)
            while time.perf_counter() < deadline:
                if yardstick and is_hardware:
                    yardstick.run(_BURST)  # A short job alone leaves the GPU idle too often to raise the clock.
                again()
            runs = [timed(again) for _ in range(timing.repeat)]
    copy_rate = yardstick.rate(timed) if yardstick else None
    return Measured(answers[0], _rows(opening, runs, copy_rate, timing.raw), opening.timeline)


@contextmanager
def _keeping_data(runner: Runner) -> Iterator[None]:
    """Repeats find their input on the GPU. Whatever runs next in this process does not."""
    if not isinstance(runner, Executor) or runner.session.residency:
        yield
        return
    runner.session.residency = Residency(runner.session.submitter, runner.gpu_memory // 2)
    try:
        yield
    finally:
        runner.session.residency = None
        runner.session.submitter.forget_bind_groups()


_unclaimed_start = [STARTED_NS]


def startup_began(ready_ns: int) -> int:
    """Only a process's first measurement waited for start-up."""
    return _unclaimed_start.pop() if _unclaimed_start else ready_ns


class _CopyKernel:
    """A copy of as much data as the input: the yardstick, and a way to keep a GPU busy."""

    def __init__(self, runner: Executor, nbytes: int) -> None:
        self._submitter = runner.session.submitter
        self._tuning = runner.session.default_tuning  # The user's would bend the yardstick.
        self._size = padded(min(max(nbytes, MIB), GIB, self._tuning.max_binding, runner.gpu_memory // 8))

    def run(self, times: int = 1) -> None:
        gpu, size = Recording(self._tuning, self._submitter.pool), self._size
        source, target = gpu.buffer(size), gpu.buffer(size)
        workgroups = ceil_div(size, 16 * self._tuning.workgroup_size)
        for _ in range(times):
            gpu.dispatch("copy", gpu.kernel("map/copy", {}), workgroups, 2 * size, input=source, output=target)
        gpu.download(target.part(0, 4))
        self._submitter.run(gpu)

    def rate(self, timed: Callable[[Callable[[], object]], Run]) -> float | None:
        """Bytes a nanosecond, read plus written."""
        self.run()
        known = [each for _ in range(_COPY_SAMPLES) if (each := _total(timed(self.run).timeline.passes))]
        return 2 * self._size / statistics.median(known) if known else None


def _total(passes: Iterable[GpuPass]) -> int | None:
    total = 0
    for each in passes:
        if each.begin_ns is None or each.end_ns is None:
            return None
        total += each.end_ns - each.begin_ns
    return total or None


def _elapsed(passes: list[GpuPass]) -> int | None:
    begin, end = passes[0].begin_ns, passes[-1].end_ns
    return end - begin if begin and end and end > begin else None


def _busy_time(spans: list[HostSpan]) -> int:
    """How long any lane was at work: lanes overlap, so their sum would mislead."""
    busy = covered = 0
    for span in sorted(spans, key=lambda span: span.begin_ns):
        busy += max(0, span.end_ns - max(span.begin_ns, covered))
        covered = max(covered, span.end_ns)
    return busy


def _rows(opening: Run, runs: list[Run], copy_rate: float | None, raw: bool) -> list[ProfileRow]:
    rows: list[ProfileRow] = []

    def add(
        kind: str, name: str, samples: list[int | None], passes: list[GpuPass] | None = None, nbytes: int = 0
    ) -> None:
        nbytes = sum(each.nbytes for each in passes) if passes else nbytes
        for number, times in [(None, samples), *((at, [each]) for at, each in enumerate(samples) if raw)]:
            known = [each for each in times if each is not None]
            median = round(statistics.median(known)) if known else None
            rate = nbytes / median if nbytes and median else None
            rows.append(
                ProfileRow(
                    kind=kind,
                    name=name,
                    dispatches=sum(each.dispatches for each in passes) if passes else None,
                    workgroups=sum(each.workgroups for each in passes) if passes else None,
                    bytes=nbytes if nbytes or passes else None,
                    samples=len(known),
                    sample=number,
                    median_ns=median,
                    min_ns=min(known, default=None),
                    max_ns=max(known, default=None),
                    gb_per_s=rate and float(f"{rate:.6g}"),
                    pct_of_copy=float(f"{100 * rate / copy_rate:.4g}") if passes and rate and copy_rate else None,
                )
            )

    every = [run.timeline.passes for run in runs]
    for label in dict.fromkeys(each.label for each in every[-1]):
        by_run = [[each for each in passes if each.label == label] for passes in every]
        add("gpu", label, [_total(passes) for passes in by_run], by_run[-1])
    for activity in _HOST_ACTIVITIES:
        if spans := [span for span in opening.timeline.spans if span.activity == activity]:
            add("host", activity, [_busy_time(spans)], nbytes=sum(span.nbytes for span in spans))
    add("total", "dispatch", [_total(passes) for passes in every], every[-1])
    add("total", "elapsed", [_elapsed(passes) if passes else None for passes in every], every[-1])
    add("total", "wall", [run.wall_ns for run in runs])
    return rows
