"""Runs a job on this machine: small inputs in batches, and the others one by one."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext

import numpy as np

from gpucli.gpu.tuning import Overrides
from gpucli.ground.errors import Failure
from gpucli.inputs.opened import Input
from gpucli.io.write.output import Output, ScratchOutput
from gpucli.jobs.batch import Batch, batch_capacity, cost_in_batch, most_open_files
from gpucli.jobs.concluding import Computed, MeetsExpectations, committed, conclude, events_of
from gpucli.jobs.fields_in_step import computed_in_step, delivered, records_of
from gpucli.jobs.job import Entry, Job
from gpucli.plan.columns import is_sent_smaller
from gpucli.runtime.devices import Needs, Placement, attempt, device_name
from gpucli.runtime.executor import Executor
from gpucli.runtime.progress import JobProgress, Progress
from gpucli.runtime.runners import Runner
from gpucli.types.results import Answer, Event, Result, Timing


def run_locally(
    job: Job, progress: Progress | None = None, meets_expectations: MeetsExpectations | None = None
) -> Iterator[Event]:
    with (
        np.errstate(all="ignore"),
        closing(job.open_output()) as output,
        closing(_Schedule(job, output, progress)) as schedule,
    ):
        events = (event for group in job.input_groups(output) for event in schedule.events(group))
        yield from committed(events, [job.output] if job.output else [], [output], meets_expectations)


class _Schedule:
    """Gives every input's events in order. While one batch runs and is reported, the next is being uploaded."""

    def __init__(self, job: Job, output: Output, progress: Progress | None) -> None:
        self._job, self._output = job, output
        self._progress = JobProgress(progress, job.paths) if progress else None
        self._placement = Placement(job.device, job.overrides, self._progress.within_input if self._progress else None)
        # Timing and checking are of one input, and a file that holds one array cannot have it opened twice.
        has_one_array = job.concat or (job.output and not job.output.is_archive)
        self._may_batch = job.operation.batches and not (job.timing or job.looks_at_arrays or has_one_array)
        self._executor: Executor | None = None  # The one that batches share.
        self._goes_to_an_adapter: dict[Needs, bool] = {}
        self._batches: list[Batch] = []  # Oldest first. All but the last have been sent.

    def events(self, entries: Iterable[Entry]) -> Iterator[Event]:
        """It holds nothing back once the entries end."""
        job = self._job
        takes_one_at_a_time = (
            job.timing or job.looks_at_arrays or job.variants or job.operation.selection.has_aggregates
        )
        for records, group in itertools.groupby(entries, lambda entry: not takes_one_at_a_time and records_of(entry)):
            if not records:
                yield from self._in_batches(group)
                continue
            yield from self._finish_batches()
            fields = [entry for entry in group if isinstance(entry, Input)]
            most = most_open_files() if self._job.operation.gives_array else len(fields)
            for first in range(0, len(fields), most):
                yield from self._in_step(fields[first : first + most])
        yield from self._finish_batches()

    def _in_step(self, fields: Sequence[Input]) -> Iterator[Event]:
        try:
            with self._counted(fields[0].source.nbytes):
                found = computed_in_step(self._job, fields, self._placement, self._output)
        except Failure:  # Alone, each gets its own message.
            yield from itertools.chain.from_iterable(map(self._alone, fields))
            return
        yield from self._placement.notes
        for field, outcome in zip(fields, found, strict=True):
            yield from events_of(
                self._job, field, functools.partial(delivered, self._job, field, self._output, *outcome)
            )

    def _in_batches(self, entries: Iterable[Entry]) -> Iterator[Event]:
        for entry in entries:
            cost = self._cost_in_batch(entry)
            if cost is not None and self._batches and not self._batches[-1].has_room_for(cost):
                yield from self._finish_batches(leaving=1)
                if self._may_batch:
                    self._begin_batch()
            if cost is None or not self._may_batch:
                yield from self._finish_batches()
                yield from self._alone(entry)
                continue
            if not self._batches:
                self._begin_batch()
            self._batches[-1].add(entry, cost)

    def close(self) -> None:
        if self._batches and self._executor:  # The job was cut short, and uploads may be under way.
            self._executor.session.recover()

    def _cost_in_batch(self, entry: Entry) -> int | None:
        """None if it must go alone."""
        if not isinstance(entry, Input):
            return 0 if self._batches else None
        if not self._may_batch or entry.source.is_read_once or entry.presentation or entry.has_own_options:
            return None
        if entry.source.schema.may_have_nulls and self._job.operation.gives_array:  # Its length may not be known.
            return None
        if any(is_sent_smaller(column) for _, column in entry.source.further):
            return None
        try:
            needs = self._job.needs(self._job.cut(entry.source), self._output)
            if needs not in self._goes_to_an_adapter:
                executor = self._placement.executor(needs)
                self._goes_to_an_adapter[needs] = executor is not None
                self._executor = self._executor or executor
            if not self._goes_to_an_adapter[needs] or self._executor is None:
                return None
            if needs.f64 and not self._executor.tuning.has_f64:  # It has fallen back to the portable kernels.
                return None
            return cost_in_batch(self._job, entry.source, batch_capacity(self._executor.tuning))
        except Failure:  # It fails in the same way alone, where that is reported.
            return None

    def _begin_batch(self) -> None:
        assert self._executor
        self._batches.append(Batch(self._job, self._executor, self._output))

    def _finish_batches(self, leaving: int = 0) -> Iterator[Event]:
        """Sends the batch that was being filled, and runs the oldest until so many are left."""
        try:
            if self._batches:
                self._batches[-1].send()
            while len(self._batches) > leaving:
                with self._counted(self._batches[0].nbytes):
                    events = self._batches[0].events()
                del self._batches[0]
                yield from self._placement.notes
                yield from events
            return
        except Failure:  # Alone, each input gets its own retries in less memory, or its own message.
            assert self._executor
            self._executor.session.recover()
        entries = [entry for batch in self._batches for entry in batch.originals]
        self._batches, self._may_batch = [], False
        for entry in entries:
            yield from self._alone(entry)

    def _alone(self, entry: Entry) -> Iterator[Event]:
        if not isinstance(entry, Input):
            yield entry
            return
        job, placement = self._job, self._placement
        with self._counted(entry.source.bytes_in_file):
            if job.variants:
                events: Sequence[Event] = list(self._in_each_variant(entry))
            else:
                events = events_of(job, entry, lambda: run_input(job, entry, placement, self._output))
        yield from self._placement.notes
        yield from events

    def _in_each_variant(self, input: Input) -> Iterator[Event]:
        """Only the first variant's array is kept."""
        from gpucli.jobs.variants import VariantRun, joined_variants

        job, is_picture = self._job, self._output.is_picture
        source = functools.cache(input.source.rereadable)  # Not yet, so that a pipe which fails is accounted for.

        def run_with(params: str, overrides: Overrides, output: Output) -> VariantRun:
            placement, scratch = Placement(job.device, overrides), ScratchOutput(is_picture)

            def work() -> Result:
                rereadable = input._replace(source=source())
                result = run_input(job, rereadable, placement, output)
                if job.operation.gives_array:  # Once more, for a copy to hold against the other variants'.
                    run_input(job._replace(timing=None, verify=False), rereadable, placement, scratch)
                return result

            events = events_of(job, input, work)
            answers = [event.answer for event in events if isinstance(event, Result)]
            figures = [each for answer in answers for each in (answer.count, *answer.members_by_name().values())]
            array = scratch.array()
            return VariantRun(params, [*placement.notes, *events], {None: array} if array else {}, figures)

        return joined_variants(
            run_with(params, overrides, Output(is_picture) if at else self._output)
            for at, (params, overrides) in enumerate(job.variants)
        )

    def _counted(self, nbytes: int) -> AbstractContextManager[None]:
        return self._progress.of_inputs(nbytes) if self._progress else nullcontext()


def run_input(job: Job, input: Input, placement: Placement, output: Output) -> Result:
    job = job.for_input(input)
    needs = job.needs(job.cut(input.source), output)  # First, so that a faulty expression fails before any copying.
    operation, source = job.operation, job.prepared(input.source)
    runner = placement.runner(needs)

    def can_restart() -> bool:
        return output.can_restart and not source.is_read_once

    def compute(target: Output) -> Computed:
        def once(keep: bool) -> Answer:
            used = target if keep else Output(target.is_picture)
            return attempt(runner, lambda: runner.drive(job.program(runner, source, used)), can_restart)

        computed = timed(runner, job.timing, sum(each.bytes_in_file for each in source.all_columns), once)
        return computed._replace(device=operation.copier) if needs.only_copies else computed

    return conclude(job, input, source, output, runner, compute)


def timed(runner: Runner, timing: Timing | None, nbytes: int, compute: Callable[[bool], Answer]) -> Computed:
    """`compute` is told whether to keep its output, which a profile's repeats do not."""
    if timing:
        from gpucli.runtime.profile import measure

        answer, rows, timeline = measure(runner, timing, nbytes, lambda: compute(True), lambda: compute(False))
    else:
        answer, rows, timeline = compute(True), None, None
    resident = isinstance(runner, Executor) and bool(runner.found_resident)
    return Computed(answer, device_name(runner), resident, rows, timeline)
