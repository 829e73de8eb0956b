"""Where each field of some records gets a result, reads them once for all the fields."""

from collections.abc import Hashable, Sequence

from gpucli.inputs.opened import Input
from gpucli.io.source import Source
from gpucli.io.write.output import Output, ScratchOutput
from gpucli.jobs.concluding import Computed, result_of
from gpucli.jobs.job import Entry, Job
from gpucli.runtime.devices import Needs, Placement, attempt, device_name
from gpucli.runtime.executor import Executor
from gpucli.runtime.runners import Runner
from gpucli.types.results import Answer, Result


def records_of(entry: Entry) -> Hashable:
    """Equal for the fields of one array, and None for anything else. A table's columns are read apart anyway."""
    if not isinstance(entry, Input) or entry.source.field is None or entry.reads_table or entry.has_own_options:
        return None
    return entry.source.storage, entry.source.offset


def computed_in_step(
    job: Job, inputs: Sequence[Input], placement: Placement, output: Output
) -> list[tuple[Source, Computed, ScratchOutput]]:
    """Any array waits in a temporary file, because an archive takes one at a time."""
    from gpucli.plan.in_step import in_step

    by_needs: dict[Needs, list[int]] = {}
    for at, input in enumerate(inputs):
        by_needs.setdefault(job.needs(job.cut(input.source), output), []).append(at)
    prepared = job.prepared(inputs[0].source)
    sources = [prepared._replace(field=each.source.field) for each in inputs]
    outputs = [ScratchOutput() for _ in inputs]
    found: dict[int, Computed] = {}
    for needs, numbers in by_needs.items():
        runner = placement.runner(needs)

        def work(runner: Runner = runner, numbers: list[int] = numbers) -> list[Answer]:
            return runner.drive(in_step([job.operation.answer(runner, sources[at], outputs[at]) for at in numbers]))

        answers = attempt(runner, work, can_restart=lambda: True)
        resident = isinstance(runner, Executor) and bool(runner.found_resident)
        found |= {
            at: Computed(answer, device_name(runner), resident) for at, answer in zip(numbers, answers, strict=True)
        }
    return [(sources[at], found[at], outputs[at]) for at in range(len(inputs))]


def delivered(
    job: Job, input: Input, output: Output, source: Source, computed: Computed, scratch: ScratchOutput
) -> Result:
    if array := scratch.array():
        output.copy(array, scratch.narrow)
    return result_of(job, input, source, output, computed)
