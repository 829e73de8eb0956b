"""From an input's answer to its result and its messages, and from those to an output that appears."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpucli.ground.errors import DamagedInput, Failure
from gpucli.ground.timeline import Timeline
from gpucli.inputs.accounting import after_reading_all, is_fatal
from gpucli.inputs.opened import Input
from gpucli.io.source import Source
from gpucli.io.write.forms import OutputFile
from gpucli.io.write.output import Output, ScratchOutput
from gpucli.jobs.job import Job
from gpucli.runtime.devices import attempt
from gpucli.runtime.runners import Runner
from gpucli.types.results import (
    Answer,
    ArrayFields,
    Event,
    Note,
    Problem,
    ProfileRow,
    Result,
)

_NOT_INDEPENDENT = Note("--verify is not an independent check here, because the result itself came from NumPy")

MeetsExpectations = Callable[[Result], bool]


class Computed(NamedTuple):
    """An answer, and how it was reached."""

    answer: Answer
    device: str | None
    resident: bool = False
    passes: list[ProfileRow] | None = None
    timeline: Timeline | None = None


def conclude(
    job: Job, input: Input, source: Source, output: Output, runner: Runner, compute: Callable[[Output], Computed]
) -> Result:
    """Computes one input's result into the output. With --verify, it gets there only once it has passed."""
    if not job.looks_at_arrays and not input.presentation:
        return result_of(job, input, source, output, compute(output))
    scratch = ScratchOutput(output.is_picture)
    computed = compute(scratch)
    array = scratch.array()
    if job.verify:
        from gpucli.checks.verify import Outcome, verify

        verify(job.operation, source, Outcome(computed.answer, array), output.is_picture, runner)
    counts = _line_counts(job, source, runner)
    if array and input.presentation and output.is_final:
        input.presentation.write(array, scratch.narrow, output)
    elif array:
        output.copy(array, scratch.narrow)
    result = result_of(job, input, source, output, computed)
    if not job.line_expectations or not array:
        return result
    from gpucli.checks.lines import Lines

    lines = Lines(job.operation, source, array, scratch.narrow, counts)
    return result._replace(finding=job.line_expectations.judge([result.as_served(job.is_served)], lines)[0])


def _line_counts(job: Job, source: Source, runner: Runner) -> Source | None:
    """If --expect wants them and the array lacks them. It takes a sweep, which reads only what conditions need."""
    is_wanted = job.line_expectations and "count" in job.line_expectations.line_names
    if not is_wanted or not (counter := job.operation.line_counter()):
        return None
    output = ScratchOutput()
    attempt(runner, lambda: runner.drive(job._replace(operation=counter).program(runner, source, output)), lambda: True)
    return output.array()


def result_of(
    job: Job, input: Input, source: Source, output: Output, computed: Computed, more_follow: bool = False
) -> Result:
    """Ends the output's open array, if there is one."""
    found, computed.answer.found = computed.answer.found, None  # It may keep temporary files.
    answer = computed.answer if job.concat else computed.answer.located_in(input.source.shape)
    answer = answer.labelled(functools.partial(_labels_at, input)) if input.labels else answer
    array = output.finish(input.name)
    if array and source.first_position and job.operation.keeps_rows and answer.count == source.length:
        is_flat = job.concat or job.limit is not None or not source.shape
        array = array._replace(first_row=source.first_position if is_flat else source.locator_along([0]).first)
    return Result(
        input.identity(job.command, answer.count, computed.device),
        answer,
        ArrayFields.of(array) if job.operation.has_array_fields else None,
        (array,) if array else (),
        job.operation.item_fields(source.schema),
        source.bytes_in_file if source.field is None else source.length * source.layout.field(source.field).size,
        computed.resident,
        computed.passes,
        computed.timeline,
        fault=job.operation.fault_in(answer, None if job.takes_whole_archive(input) else source),
        doubt=found.doubt(only_in_where=not job.judges_data) if found and job.reading.is_check else None,
        more_follow=more_follow,
        field=source.field,
        nulls=(answer.nulls or 0) if input.reads_table else None,
        is_incidental_date=input.is_incidental_date,
        figures_lacking=job.operation.figures_lacking(source.schema),
        omissions=job.operation.omissions(answer, source.schema),
    )


def _labels_at(input: Input, coords: Sequence[int]) -> dict[str, object]:
    from gpucli.io.dimensions import values_at

    return {name: values_at(coordinate, coords[axis], 1)[0] for name, axis, coordinate in input.labels}


def events_of(job: Job, input: Input, work: Callable[[], Result]) -> Sequence[Event]:
    """Does one input's work, and accounts for it."""
    outcome: Result | Failure
    try:
        outcome = work()
    except Failure as failure:
        outcome = failure.without_frames()
    return accounted(job, [(input, outcome)])[0]


def accounted(job: Job, outcomes: Sequence[tuple[Input, Result | Failure]]) -> list[Sequence[Event]]:
    """Each input's events, once it is sure that its files stood still and were read whole."""
    read = [(*input.origins, *job.option_file_origins) for input, outcome in outcomes if isinstance(outcome, Result)]
    findings = iter(after_reading_all(itertools.chain.from_iterable(read), job.reading))
    events: list[Sequence[Event]] = []
    for input, outcome in outcomes:
        origins = (*input.origins, *job.option_file_origins)
        if isinstance(outcome, Failure):  # A file that changed would explain any failure.
            changes = [change for origin in origins if isinstance(change := origin.change(job.reading), Problem)]
            faulty_file = input.file if isinstance(outcome, DamagedInput) else None
            events.append(changes or [Problem(input.subject, outcome, faulty_file)])
            continue
        messages = [message for _ in origins for message in next(findings)]
        if any(map(is_fatal, messages)):
            events.append(messages)
            continue
        if job.reading.is_check and any(isinstance(message, Problem) for message in messages):  # It is incomplete.
            outcome = outcome._replace(ok=False)
        if job.verify and "numpy" in (outcome.identity.device or "numpy").split(", "):
            messages.append(_NOT_INDEPENDENT)
        events.append([outcome, *messages])
    return events


def committed(
    events: Iterable[Event],
    files: Sequence[OutputFile],
    outputs: Sequence[Output],
    meets_expectations: MeetsExpectations | None = None,
) -> Iterator[Event]:
    """Lets the outputs appear if nothing went wrong. Results wait for that, since they say what was written.

    A result that fails --expect is still written, to be looked into, but not over an input.
    """
    if not files:
        yield from events
        return
    results: list[Result] = []
    failed = False
    for event in events:
        failed |= isinstance(event, Problem)
        if isinstance(event, Result):
            results.append(event)
        else:
            yield event
    replaces_input = any(output.replaces_input for output in outputs)
    if failed or (replaces_input and meets_expectations and not all(map(meets_expectations, results))):
        for file, output in zip(files, outputs, strict=True):
            if results and output.can_restart:  # Or it is a pipe that has had some already.
                yield Note(f"{file.path} was not written")
        yield from (result._replace(arrays=()) for result in results)
        return
    for output in outputs:
        output.commit()
    yield from results
