"""Runs a job on this machine."""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing

from gpucli.engine.arrays import Input
from gpucli.engine.devices import Placement, attempt, device_name
from gpucli.engine.job import Computed, Job, committed, conclude, events_of
from gpucli.engine.runners import GpuRunner, LocalRunner, Progress
from gpucli.files.output import Output
from gpucli.values.results import Answer, Event, Note, Result, Timing


def run_locally(job: Job, progress: Progress | None = None) -> Iterator[Event]:
    placement = Placement(job.device, job.overrides, progress)

    def events(output: Output) -> Iterator[Event]:
        for event in job.inputs(output):
            if isinstance(event, Input):
                outcomes = events_of(job, event, functools.partial(run_input, job, event, placement, output))
                yield from map(Note, placement.notes)
                yield from outcomes
            else:
                yield event

    with closing(job.open_output()) as output:
        yield from committed(events(output), [job.output] if job.output else [], [output])


def run_input(job: Job, input: Input, placement: Placement, output: Output) -> Result:
    operation, source = job.operation, job.prepared(input.source)
    runner = placement.runner(job.needs(source))

    def can_restart() -> bool:
        return output.can_restart and not source.storage.once

    def compute(target: Output) -> Computed:
        def once(keep: bool) -> Answer:
            used = target if keep else Output(target.is_picture)
            return attempt(runner, lambda runner: operation.run(runner, source, used), can_restart)

        return timed(runner, job.timing, source.nbytes, once)

    return conclude(job, input, source, output, compute)


def timed(runner: LocalRunner, timing: Timing | None, nbytes: int, compute: Callable[[bool], Answer]) -> Computed:
    """`compute` is told whether to keep its output, which a profile's repeats do not."""
    if timing:
        from gpucli.engine.profile import measure

        answer, rows, timeline = measure(runner, timing, nbytes, lambda: compute(True), lambda: compute(False))
    else:
        answer, rows, timeline = compute(True), None, None
    resident = isinstance(runner, GpuRunner) and bool(runner.found_resident)
    return Computed(answer, device_name(runner), resident, rows, timeline)
