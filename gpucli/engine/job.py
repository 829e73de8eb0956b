"""A validated command line, and the steps that it takes wherever it runs."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpucli.engine.accounting import Message, Origin, after_reading_all, is_fatal
from gpucli.engine.arrays import Input, all_arrays, arrays_in, joined, options_for_all
from gpucli.engine.devices import Needs
from gpucli.files.contents import ReadOptions, repeats_among
from gpucli.files.forms import OutputFile
from gpucli.files.opening import may_block
from gpucli.files.output import Output, ScratchOutput, ShownOutput
from gpucli.files.source import Source
from gpucli.gpu.tuning import Overrides
from gpucli.ground.errors import BadInput, DamagedInput, Failure
from gpucli.ground.text import listing
from gpucli.ground.timeline import Timeline
from gpucli.plan.operation import Operation
from gpucli.values.results import Answer, ArrayFields, Event, Note, Problem, ProfileRow, Result, Showing, Timing

_NOT_INDEPENDENT = Note("--verify is not an independent check here, because the result itself came from NumPy")


class Job(NamedTuple):
    command: str
    operation: Operation
    paths: tuple[str, ...]
    reading: ReadOptions = ReadOptions()
    limit: int | None = None  # --count
    concat: bool = False
    output: OutputFile | None = None
    showing: Showing = Showing()
    matrix: bool = False
    device: str = "auto"
    overrides: Overrides = Overrides()
    verify: bool = False
    timing: Timing | None = None
    expected_names: tuple[str, ...] = ()  # Those in --expect that depend on the input, such as `record.key`.
    # A file that is read beside each input, as a --mask is, and what there was to say about it.
    side_origins: tuple[Origin, ...] = ()
    side_messages: tuple[Message, ...] = ()

    def open_output(self, named: bool = False) -> Output:
        if not self.output:
            return ShownOutput(self.showing, self.matrix)
        from gpucli.files.writers import open_output

        return open_output(self.output, self.matrix, self.reading.is_check, named)

    def inputs(self, output: Output) -> Iterator[Input | Message]:
        return itertools.chain.from_iterable(self.input_groups(output))

    def input_groups(self, output: Output) -> Iterator[Iterable[Input | Message]]:
        """Files open as their turn comes. One that may block, as a pipe does, begins a group: report all before it."""
        yield self.side_messages
        if self.output or self.concat:
            yield self._listed_inputs(output)
            return
        options = options_for_all(self.paths, self.reading)
        starts = [0, *(at for at, path in enumerate(self.paths) if at and may_block(path)), len(self.paths)]
        for start, stop in itertools.pairwise(starts):
            yield itertools.chain.from_iterable(arrays_in(path, options) for path in self.paths[start:stop])

    def _listed_inputs(self, output: Output) -> Iterator[Input | Message]:
        """For a job that needs to know all of its arrays before any work."""
        takes_many = self.concat or (self.output and self.output.is_archive)
        inputs, messages = all_arrays(self.paths, self.reading, None if takes_many else 1)
        yield from messages
        if self.concat and inputs:
            inputs = [joined(inputs)]
        names = [each.name for each in inputs]
        if repeated := repeats_among(names):
            raise BadInput(f"-o would hold several results named {listing(repeated)}; rename the files, or use --array")
        output.check_names(names)
        yield from inputs

    def prepared(self, source: Source) -> Source:
        if self.expected_names:
            known = self.operation.nested_names(source)
            if unknown := [name for name in self.expected_names if name not in known]:
                others = listing([name for name in known if "." in name], most=12)
                raise BadInput(f"--expect: unknown name {unknown[0]!r}; the nested fields are {others or 'none'}")
        if self.limit is not None:
            source = source.first(self.limit)
        if self.operation.axis is not None:
            return source.with_random_access()
        repeats = self.verify or self.operation.reads_twice or (self.timing and self.timing.repeat)
        return source.rereadable() if repeats else source

    def needs(self, source: Source) -> Needs:
        return Needs(self.operation.needs_f64(source), not self.operation.has_twin)


class Computed(NamedTuple):
    """An answer, and how it was reached."""

    answer: Answer
    device: str | None
    resident: bool = False
    passes: list[ProfileRow] | None = None
    timeline: Timeline | None = None


def conclude(job: Job, input: Input, source: Source, output: Output, compute: Callable[[Output], Computed]) -> Result:
    """Computes one input's result into the output. With --verify, it gets there only once it has passed."""
    if job.verify:
        from gpucli.engine.verify import Outcome, verify

        scratch = ScratchOutput(output.is_picture)
        computed = compute(scratch)
        outcome = Outcome.of(computed.answer, scratch)
        verify(job.operation, source, outcome, output.is_picture)
        if outcome.array:
            output.copy(outcome.array)
    else:
        computed = compute(output)
    return result_of(job, input, source, output, computed)


def result_of(
    job: Job, input: Input, source: Source, output: Output, computed: Computed, more_follow: bool = False
) -> Result:
    """Ends the output's open array, if there is one."""
    answer = computed.answer if job.concat else computed.answer.located_in(input.source.shape)
    array = output.finish(input.name)
    return Result(
        input.identity(job.command, answer.count, computed.device),
        answer,
        ArrayFields.of(array) if job.operation.has_array_fields else None,
        (array,) if array else (),
        job.operation.item_fields(source.layout),
        source.nbytes,
        computed.resident,
        computed.passes,
        computed.timeline,
        more_follow=more_follow,
    )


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
    read = [(*input.origins, *job.side_origins) for input, outcome in outcomes if isinstance(outcome, Result)]
    findings = iter(after_reading_all(itertools.chain.from_iterable(read), job.reading.is_check))
    events: list[Sequence[Event]] = []
    for input, outcome in outcomes:
        origins = (*input.origins, *job.side_origins)
        if isinstance(outcome, Failure):  # A file that changed would explain any failure.
            changes = [change for origin in origins if isinstance(change := origin.change(), Problem)]
            faulty_file = input.file if isinstance(outcome, DamagedInput) else None
            events.append(changes or [Problem(input.subject, outcome, faulty_file)])
            continue
        messages = [message for _ in origins for message in next(findings)]
        if any(map(is_fatal, messages)):
            events.append(messages)
            continue
        if job.verify and "numpy" in (outcome.identity.device or "").split(", "):
            messages.append(_NOT_INDEPENDENT)
        events.append([outcome, *messages])
    return events


def committed(events: Iterable[Event], files: Sequence[OutputFile], outputs: Sequence[Output]) -> Iterator[Event]:
    """Lets the outputs appear if nothing went wrong. Results wait for that, since they say what was written."""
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
    if failed:
        for file, output in zip(files, outputs, strict=True):
            if results and output.can_restart:  # Or it is a pipe that has had some already.
                yield Note(f"{file.path} was not written")
        yield from (result._replace(arrays=()) for result in results)
        return
    for output in outputs:
        output.commit()
    yield from (Note(file.note, file.path) for file in files if file.note)
    yield from results
