"""Runs a job on a Dask cluster. Workers read and write shared storage, and only states travel.

One file, or what --concat joins, is cut into ranges if the operation allows. Otherwise each input is one task.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing

from gpucli.cluster import tasks
from gpucli.cluster.client import Cluster, connect
from gpucli.cluster.runner import ClusterRunner
from gpucli.ground import signals
from gpucli.ground.errors import BadInput, Failure
from gpucli.inputs.opened import Input
from gpucli.io.opening import may_block, open_file, split_member
from gpucli.io.rows.presentations import TextAndNulls, WholeRows
from gpucli.io.source import Source
from gpucli.io.write.destination import STANDARD_OUTPUT, Destination
from gpucli.io.write.output import Output
from gpucli.io.write.writers import DirectOutput, EncodedOutput, FileOutput
from gpucli.jobs.concluding import MeetsExpectations, committed, conclude, events_of
from gpucli.jobs.job import Entry, Job
from gpucli.runtime.progress import Progress
from gpucli.types.results import ArrayFields, Event, Note, Result

_SPLIT_COMMANDS = "argmin, argmax, reduce, stats, histogram, mask, unique, scan, compact and cat"


def run_on_cluster(
    job: Job, address: str, progress: Progress | None, meets_expectations: MeetsExpectations
) -> Iterator[Event]:
    _check_covered(job)
    with ExitStack() as cleanup:
        output = cleanup.enter_context(closing(job.open_output(named=True)))
        signals.unwind_from_now()  # So that Ctrl-C stops the tasks, and any workers that are ours.
        cluster = cleanup.enter_context(connect(address, job.device))
        splits = job.operation.spreads and len(job.paths) == 1
        if job.concat or splits:
            events = _each_in_ranges(job, cluster, output, progress)
        else:
            events = _each_in_a_task(job, cluster, output, cleanup)
        yield from committed(events, [job.output] if job.output else [], [output], meets_expectations)


def _check_covered(job: Job) -> None:
    if job.timing or not job.operation.has_twin:
        raise BadInput(f"{'timing' if job.timing else '--op-file'} is not covered on a cluster; run it locally")
    if job.concat and not job.operation.spreads:
        raise BadInput(
            f"this {job.command} with --concat is not covered on a cluster, which splits only {_SPLIT_COMMANDS}, "
            "and none of them with --axis or --offsets; with --by, not scan or --percentiles"
        )
    for path, _ in map(split_member, [*job.paths, *job.other_paths, *(side.file for side in job.option_file_origins)]):
        if may_block(path) or path.startswith(("/dev/fd/", "/dev/stdin")):
            raise BadInput(f"{path}: workers cannot read a pipe or standard input; save it to shared storage")
    if job.output and (job.output.path in STANDARD_OUTPUT or may_block(job.output.path)):
        raise BadInput("on a cluster, -o must name a regular file that the workers can reach")


def _for_workers(output: Output, input: Input, cleanup: ExitStack) -> Output:
    """Workers cannot encode together, so they write hidden raw items beside such an output. `_take_in` moves it."""
    gives_table = isinstance(input.presentation, WholeRows | TextAndNulls)  # One process makes all of that.
    if not isinstance(output, EncodedOutput) or (gives_table and output.takes_tables):
        return output
    part = DirectOutput(Destination(output.destination.path, named=True), "raw", is_picture=output.is_picture)
    return cleanup.enter_context(closing(part))


def _take_in(result: Result, name: str, written: Output, output: Output) -> Result:
    """The result, once its array has gone from where the workers wrote it into the job's output."""
    if written is not output:
        assert isinstance(written, DirectOutput) and written.destination.temporary
        (part,) = result.arrays
        with closing(written):
            output.copy(Source(open_file(written.destination.temporary).storage, 0, part.layout, part.shape))
        array = output.finish(name)
        assert array
        return result._replace(array_fields=ArrayFields.of(array), arrays=(array,))
    if isinstance(output, FileOutput):  # A worker knows it only by its temporary name.
        return result._replace(arrays=(result.arrays[0]._replace(path=output.destination.path),))
    return result


def _each_in_a_task(job: Job, cluster: Cluster, output: Output, cleanup: ExitStack) -> Iterator[Event]:
    for events in cluster.in_order(_submitted(job, cluster, output, cleanup, entry) for entry in job.inputs(output)):
        yield from events


def _submitted(
    job: Job, cluster: Cluster, output: Output, cleanup: ExitStack, entry: Entry
) -> Callable[[], Sequence[Event]]:
    """Starts one input's task. What it returns waits for that."""
    if not isinstance(entry, Input):
        return lambda: [entry]
    written = _for_workers(output, entry, cleanup)
    file = tasks.WholeFile.of(written) if isinstance(written, FileOutput) else None
    wait = cluster.submit(tasks.whole_input, job._replace(paths=(), named_mask=None), entry, file)
    notes: list[Event] = []

    def work() -> Result:
        reply = wait()
        notes.extend(reply.notes)
        if isinstance(reply.outcome, Failure):
            raise reply.outcome
        return _take_in(reply.outcome, entry.name, written, output)

    return lambda: [*events_of(job, entry, work), *notes]


def _each_in_ranges(job: Job, cluster: Cluster, output: Output, progress: Progress | None) -> Iterator[Event]:
    notes: dict[Note, None] = {}

    def work(input: Input) -> Result:
        own = job.for_input(input)
        source = own.prepared(input.source)
        # No worker sees a whole member of an archive, so one reads each through for its checksum.
        checksums = [
            cluster.submit(tasks.finish_checksum, origin.storage)
            for origin in input.origins
            if origin.storage.has_checksum and job.limit is None and job.reading.slicing is None
        ]
        with ExitStack() as cleanup:
            written = _for_workers(output, input, cleanup)
            runner = ClusterRunner(own, cluster, source, progress)
            result = conclude(own, input, source, written, runner, runner.compute)
            for wait in checksums:
                wait()
            notes.update(runner.notes)
            return _take_in(result, input.name, written, output)

    for entry in job.inputs(output):
        if isinstance(entry, Input) and (not entry.presentation or job.operation.writes_groups):
            yield from events_of(job, entry, functools.partial(work, entry))
        else:  # An array that is still to be presented waits in a temporary file, which workers cannot share.
            with ExitStack() as cleanup:
                yield from _submitted(job, cluster, output, cleanup, entry)()
        yield from notes
