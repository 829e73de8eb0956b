"""A validated command line, and how it runs on this machine."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from gpucli.engine.arrays import Input, each_array, one_array
from gpucli.engine.devices import Needs, Placement, attempt, device_name
from gpucli.engine.runners import GpuRunner, LocalRunner, Progress
from gpucli.errors import Failure
from gpucli.files.inputs import ReadOptions
from gpucli.files.sinks import Output, PreviewOutput, ScratchOutput
from gpucli.files.source import Source
from gpucli.gpu.tuning import Overrides
from gpucli.ops.base import Operation
from gpucli.results import Event, Fields, Note, Problem, Result, Timing


class Job(NamedTuple):
    command: str
    operation: Operation
    paths: tuple[str, ...]
    reading: ReadOptions = ReadOptions()
    limit: int | None = None  # --count
    concat: bool = False
    output: tuple[str, str] | None = None  # Path and format.
    preview: bool = False
    device: str = "auto"
    overrides: Overrides = Overrides()
    verify: bool = False
    timing: Timing | None = None

    def inputs(self) -> Iterator[Input | Problem | Note]:
        if self.output or self.concat:
            return one_array(self.paths, self.reading, self.concat)
        return each_array(self.paths, self.reading)

    def open_output(self, shared: bool = False) -> Output:
        if not self.output:
            return PreviewOutput() if self.preview else Output()
        from gpucli.files.outputs import open_output

        return open_output(*self.output, shared=shared)

    def prepared(self, source: Source) -> Source:
        if self.limit is not None:
            source = source.first(self.limit)
        if self.operation.axis is not None:
            return source.with_random_access()
        repeats = self.verify or self.operation.reads_twice or (self.timing and self.timing.repeat)
        return source.rereadable() if repeats else source

    def needs(self, source: Source) -> Needs:
        return Needs(self.operation.needs_f64(source), not self.operation.has_twin)


def run_locally(job: Job, progress: Progress | None = None) -> Iterator[Event]:
    placement = Placement(job.device, job.overrides, progress)
    said: set[str] = set()
    with closing(job.open_output()) as output:
        for event in job.inputs():
            if isinstance(event, Input):
                try:
                    outcome: Event = run_input(job, event, placement, output)
                except Failure as failure:
                    outcome = Problem(event.subject, failure)
                yield from (Note(text) for text in placement.notes if text not in said)
                said |= placement.notes.keys()
                yield outcome
            else:
                yield event


def run_input(job: Job, input: Input, placement: Placement, output: Output) -> Result:
    operation, source = job.operation, job.prepared(input.source)
    runner = placement.runner(job.needs(source))

    def can_restart() -> bool:
        return output.can_restart and not source.storage.once

    def compute(target: Output) -> Result:
        def once(keep: bool) -> Fields:
            used = target if keep else Output(target.is_picture)
            return attempt(runner, lambda runner: operation.run(runner, source, used), can_restart)

        return timed(runner, job.timing, source.nbytes, once)

    result = conclude(job, input, source, output, compute)
    result.fields["device"] = device_name(runner)
    return result._replace(resident=isinstance(runner, GpuRunner) and bool(runner.found_resident))


def timed(runner: LocalRunner, timing: Timing | None, nbytes: int, compute: Callable[[bool], Fields]) -> Result:
    """`compute` is told whether to keep its output, which a profile's repeats do not."""
    if not timing:
        return Result(compute(True))
    from gpucli.engine.profile import measure

    fields, rows, timeline = measure(runner, timing, nbytes, lambda: compute(True), lambda: compute(False))
    return Result(fields, passes=rows, timeline=timeline)


def conclude(job: Job, input: Input, source: Source, output: Output, compute: Callable[[Output], Result]) -> Result:
    """Computes, checks if asked, and only then lets the output appear."""
    if job.verify:
        from gpucli.engine.verify import Outcome, verify

        scratch = ScratchOutput(output.is_picture)
        result = compute(scratch)
        outcome = Outcome.of(result.fields, scratch)
        verify(job.operation, source, outcome, output.is_picture)
        outcome.copy_to(output)
    else:
        result = compute(output)
    output.commit()
    fields = input.fields(job.command, None) | result.fields
    if "coords" in fields and fields["index"] is not None and not job.concat:
        shape = input.source.shape
        fields["coords"] = [int(coord) for coord in np.unravel_index(fields["index"], shape)]
    return result._replace(fields=fields, preview=output.preview(), item_fields=job.operation.item_fields(source))
