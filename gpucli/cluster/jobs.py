"""Runs a job on a Dask cluster. Workers read and write shared storage, and only states travel."""

import functools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from gpucli.cluster import tasks
from gpucli.cluster.client import Cluster, connect
from gpucli.engine.arrays import open_one
from gpucli.engine.inputs import Input
from gpucli.engine.job import Computed, Entry, Job, committed, conclude, events_of
from gpucli.engine.progress import Progress
from gpucli.engine.runners import Runner
from gpucli.files.contents import ReadOptions
from gpucli.files.destination import STANDARD_OUTPUT, Destination
from gpucli.files.opening import may_block, split_member
from gpucli.files.output import Output
from gpucli.files.sinks import Excerpt, ExcerptSink, ShiftedSink, Sink
from gpucli.files.source import Source
from gpucli.files.storage import InMemory
from gpucli.files.writers import DirectOutput, EncodedOutput, FileOutput
from gpucli.gpu.tuning import GIB, MIB
from gpucli.ground import signals
from gpucli.ground.errors import BadInput, Failure
from gpucli.plan.chunks import whole_grains
from gpucli.plan.phase import State
from gpucli.plan.sweep import Sweep
from gpucli.values.results import ArrayFields, Event, Note, Result

_SPLIT_COMMANDS = "argmin, argmax, reduce, stats, histogram, mask, unique, scan, compact and cat"
_RANGES = 64  # Fixed, not by the number of workers, so that float results repeat.
_SMALLEST_RANGE, _LARGEST_RANGE = 16 * MIB, 4 * GIB
_LARGEST_REPLY = 64 * MIB


def run_on_cluster(job: Job, address: str, progress: Progress | None) -> Iterator[Event]:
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
        yield from committed(events, [job.output] if job.output else [], [output])


def _check_covered(job: Job) -> None:
    if job.timing or not job.operation.has_twin:
        raise BadInput(f"{'timing' if job.timing else '--op-file'} is not covered on a cluster; run it locally")
    if job.concat and not job.operation.spreads:
        what = "--concat" if job.operation.selection.by is None else "--concat with this --by"
        raise BadInput(
            f"{job.command} {what} is not covered on a cluster, which splits only {_SPLIT_COMMANDS}; "
            "with --by, not scan or --percentiles"
        )
    for path, _ in map(split_member, [*job.paths, *job.other_paths, *(side.file for side in job.side_origins)]):
        if may_block(path) or path.startswith(("/dev/fd/", "/dev/stdin")):
            raise BadInput(f"{path}: workers cannot read a pipe or standard input; save it to shared storage")
    if job.output and (job.output.path in STANDARD_OUTPUT or may_block(job.output.path)):
        raise BadInput("on a cluster, -o must name a regular file that the workers can reach")


def _for_workers(output: Output, cleanup: ExitStack) -> Output:
    """Workers cannot encode together, so they write a hidden .npy beside such an output. `_take_in` moves it."""
    if not isinstance(output, EncodedOutput):
        return output
    part = DirectOutput(Destination(output.destination.path, named=True), "npy", is_picture=output.is_picture)
    return cleanup.enter_context(closing(part))


def _take_in(result: Result, name: str, written: Output, output: Output) -> Result:
    """The result, once its array has gone from where the workers wrote it into the job's output."""
    if written is not output:
        assert isinstance(written, DirectOutput) and written.destination.temporary
        with closing(written):
            output.copy(open_one(written.destination.temporary, ReadOptions(), "the workers' output")[0].source)
        array = output.finish(name)
        assert array
        return result._replace(array_fields=ArrayFields.of(array), arrays=(array,))
    if isinstance(output, FileOutput):  # A worker knows it only by its temporary name.
        return result._replace(arrays=(result.arrays[0]._replace(path=output.destination.path),))
    return result


def _each_in_a_task(job: Job, cluster: Cluster, output: Output, cleanup: ExitStack) -> Iterator[Event]:
    def submit(event: Entry) -> Callable[[], Sequence[Event]]:
        if not isinstance(event, Input):
            return lambda: [event]
        written = _for_workers(output, cleanup)
        file = tasks.WholeFile.of(written) if isinstance(written, DirectOutput) else None
        wait = cluster.submit(tasks.whole_input, job._replace(paths=()), event, file)
        notes: list[Event] = []

        def work() -> Result:
            reply = wait()
            notes.extend(map(Note, reply.notes))
            if isinstance(reply.outcome, Failure):
                raise reply.outcome
            return _take_in(reply.outcome, event.name, written, output)

        return lambda: [*events_of(job, event, work), *notes]

    for events in _in_order(map(submit, job.inputs(output)), cluster.backlog):
        yield from events


def _each_in_ranges(job: Job, cluster: Cluster, output: Output, progress: Progress | None) -> Iterator[Event]:
    notes: dict[str, None] = {}

    def work(input: Input) -> Result:
        source = job.prepared(input.source)
        # No worker sees a whole member of an archive, so one reads each through for its checksum.
        checksums = [
            cluster.submit(tasks.finish_checksum, origin.storage)
            for origin in input.origins
            if origin.storage.has_checksum and job.limit is None and job.reading.rows is None
        ]
        with ExitStack() as cleanup:
            written = _for_workers(output, cleanup)
            runner = ClusterRunner(job, cluster, source, progress)
            result = conclude(job, input, source, written, runner, runner.compute)
            for wait in checksums:
                wait()
            notes.update(runner.notes)
            return _take_in(result, input.name, written, output)

    for event in job.inputs(output):
        yield from events_of(job, event, functools.partial(work, event)) if isinstance(event, Input) else [event]
        yield from map(Note, notes)


def _in_order(pending: Iterable[Callable[[], Any]], backlog: int) -> Iterator[Any]:
    """Results in the order of submission. Only so many are outstanding, which bounds the client's memory."""
    waiting: deque[Callable[[], Any]] = deque()
    for wait in pending:
        waiting.append(wait)
        if len(waiting) > backlog:
            yield waiting.popleft()()
    while waiting:
        yield waiting.popleft()()


class ClusterRunner(Runner):
    is_local = False

    def __init__(self, job: Job, cluster: Cluster, source: Source, progress: Progress | None) -> None:
        self.gpu_memory = job.overrides.gpu_memory or GIB
        self.devices: set[str] = set()
        self.notes: dict[str, None] = {}
        self._job, self._cluster, self._source, self._progress = job, cluster, source, progress
        self._output = Output()

    def compute(self, output: Output) -> Computed:
        self._output = output
        with np.errstate(all="ignore"):
            answer = self.drive(self._job.operation.answer(self, self._source, output))
        operation = self._job.operation
        only_copies = operation.only_copies(self._source, output)
        return Computed(answer, operation.copier if only_copies else ", ".join(sorted(self.devices)) or None)

    def chunk_limit(self, sweep: Sweep[Any]) -> int:
        source = sweep.source
        smallest = self._job.overrides.chunk_size or _SMALLEST_RANGE
        size = min(max(source.nbytes // _RANGES, smallest), _LARGEST_RANGE)
        limit, appended_size = size // source.layout.stride, sweep.phase.appended_size
        return whole_grains(min(limit, _LARGEST_REPLY // appended_size) if appended_size else limit)

    def fold(self, sweep: Sweep[State]) -> State:
        phase, sink, part, step = sweep.phase, sweep.sink, sweep.positions, self.chunk_limit(sweep)
        assert phase.splittable
        ranges = [part[at : at + step] for at in range(0, max(len(part), 1), step)]
        if phase.appended_size:
            return self._fold_appending(sweep, ranges)
        target = self._target(sink)
        # What a range writes may depend on all before it. Then a first round only finds totals and lengths.
        two_rounds = phase.needs_earlier_state and sink is not None and len(ranges) > 1
        first_target = Excerpt(sink.spec) if sink and two_rounds else target
        state, earlier, length = sweep.first_state, [], 0
        for reply in self._round([sweep._replace(part=each, before=None) for each in ranges], first_target):
            earlier.append(state if two_rounds else None)
            state, length = phase.merge(state, reply.state), length + reply.end
            if sink and not two_rounds:
                _keep(reply, sink)
        if sink and two_rounds:
            sink.wanted(0, length)
            if sink.has_use_for(length):
                again = [sweep._replace(part=each, before=before) for each, before in zip(ranges, earlier, strict=True)]
                for reply in self._round(again, target):
                    _keep(reply, sink)
        return state

    def _fold_appending(self, sweep: Sweep[State], ranges: list[range]) -> State:
        """What the workers write comes back in their replies, since the sink may be the client's temporary file."""
        sink, state, position = sweep.sink, sweep.first_state, 0
        assert sink
        parts = [sweep._replace(part=each) for each in ranges]
        if sweep.fixed_chunks is not None:
            parts = [sweep._replace(fixed_chunks=[chunk]) for chunk in sweep.fixed_chunks]
        for reply in self._round(parts, Excerpt(sink.spec, head=sys.maxsize)):
            _keep(reply, ShiftedSink(sink, position))
            state, position = sweep.phase.merge(state, reply.state), position + reply.end
        return state

    def _target(self, sink: Sink | None) -> tasks.Target | None:
        if isinstance(sink, ExcerptSink):
            return sink.excerpt
        if sink and isinstance(self._output, DirectOutput):
            return self._output.shared()
        if sink:
            raise BadInput("--verify of an array is not covered on a cluster; run it locally")
        return None

    def _round(self, parts: list[Sweep[Any]], target: tasks.Target | None) -> Iterator[tasks.Reply]:
        job, needs, source = self._job, self._job.needs(self._source, self._output), parts[0].source
        requests = (tasks.Request(job.device, job.overrides, needs, _for_a_worker(part), target) for part in parts)
        replies = _in_order(
            (self._cluster.submit(tasks.fold_range, request) for request in requests), self._cluster.backlog
        )
        for number, reply in enumerate(replies, 1):
            self.devices.add(reply.device)
            self.notes |= reply.notes
            if self._progress:
                self._progress(source.nbytes * number // len(parts), source.nbytes)
            yield reply


def _for_a_worker(sweep: Sweep[Any]) -> Sweep[Any]:
    """A fixed chunk is of the client's temporary file, so its items travel with it."""
    if sweep.fixed_chunks is None:
        return sweep._replace(sink=None, uploads=None)
    (chunk,) = sweep.fixed_chunks
    items = InMemory(sweep.source.items(chunk.start, chunk.size).tobytes())
    return Sweep(
        sweep.phase, Source(items, 0, sweep.source.layout, (chunk.size,)), fixed_chunks=[chunk._replace(start=0)]
    )


def _keep(reply: tasks.Reply, sink: Sink) -> None:
    sink.wanted(0, reply.end)
    for position, items in reply.pieces:
        sink.write(position, items)
