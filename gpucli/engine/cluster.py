"""Runs a job on a Dask cluster. Workers read and write shared storage, and only states travel."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from gpucli.engine import cluster_tasks as tasks
from gpucli.engine.arrays import Input
from gpucli.engine.cluster_client import Cluster, connect
from gpucli.engine.job import Job, conclude
from gpucli.engine.runners import Progress
from gpucli.errors import BadInput, Failure
from gpucli.files.destination import STANDARD_OUTPUT
from gpucli.files.outputs import FileOutput
from gpucli.files.sinks import Output, PreviewSink, Sink
from gpucli.files.source import Source
from gpucli.gpu.tuning import GIB, MIB
from gpucli.ops.base import Phase, State
from gpucli.results import Event, Note, Problem, Result

_SPLIT_COMMANDS = "argmin, argmax, reduce, stats, histogram, mask, scan and compact"
_RANGES = 64  # Fixed, not by the number of workers, so that float results repeat.
_SMALLEST_RANGE, _LARGEST_RANGE = 16 * MIB, 4 * GIB


def run_on_cluster(job: Job, address: str, progress: Progress | None) -> Iterator[Event]:
    _check_covered(job)
    with closing(job.open_output(shared=True)) as output:
        if isinstance(output, FileOutput) and not output.destination.is_file:
            raise BadInput("on a cluster, -o must name a regular file that the workers can reach")
        with connect(address, job.device) as cluster:
            splits = job.operation.spreads and job.operation.axis is None and len(job.paths) == 1
            if job.concat or splits:
                yield from _each_in_ranges(job, cluster, output, progress)
            else:
                yield from _each_in_a_task(job, cluster, output)


def _check_covered(job: Job) -> None:
    if job.timing or not job.operation.has_twin:
        raise BadInput(f"{'timing' if job.timing else '--op-file'} is not covered on a cluster; run it locally")
    if job.concat and not job.operation.spreads:
        raise BadInput(f"{job.command} --concat is not covered on a cluster, which splits only {_SPLIT_COMMANDS}")
    for path in job.paths:
        if (
            path == "-"
            or path.startswith(("/dev/fd/", "/dev/stdin"))
            or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))
        ):
            raise BadInput(f"{path}: workers cannot read a pipe or standard input; save it to shared storage")
    if job.output and job.output[0] in STANDARD_OUTPUT:
        raise BadInput("on a cluster, -o must name a regular file that the workers can reach")


def _each_in_a_task(job: Job, cluster: Cluster, output: Output) -> Iterator[Event]:
    remote = job._replace(paths=())
    if isinstance(output, FileOutput):
        assert output.destination.temporary
        remote = remote._replace(output=(output.destination.temporary, output.format))
    said: set[str] = set()

    def submit(event: Input | Problem | Note) -> Callable[[], list[Event]]:
        if not isinstance(event, Input):
            return lambda: [event]
        return cluster.submit(tasks.whole_input, remote, event)

    for events in _in_order(map(submit, job.inputs()), cluster.backlog):
        for event in events:
            if isinstance(event, Result) and isinstance(output, FileOutput):
                output.destination.commit()
            if isinstance(event, Note):
                if event.text in said:
                    continue
                said.add(event.text)
            yield event


def _each_in_ranges(job: Job, cluster: Cluster, output: Output, progress: Progress | None) -> Iterator[Event]:
    for event in job.inputs():
        if not isinstance(event, Input):
            yield event
            continue
        try:
            source = job.prepared(event.source)
            runner = ClusterRunner(job, cluster, source, output, progress)
            result = conclude(job, event, source, output, runner.compute)
            result.fields["device"] = ", ".join(sorted(runner.devices)) or None
            yield from map(Note, runner.notes)
            yield result
        except Failure as failure:
            yield Problem(event.subject, failure)


def _in_order(pending: Iterable[Callable[[], Any]], backlog: int) -> Iterator[Any]:
    """Results in the order of submission. Only so many are outstanding, which bounds the client's memory."""
    waiting: deque[Callable[[], Any]] = deque()
    for wait in pending:
        waiting.append(wait)
        if len(waiting) > backlog:
            yield waiting.popleft()()
    while waiting:
        yield waiting.popleft()()


class ClusterRunner:
    def __init__(self, job: Job, cluster: Cluster, source: Source, output: Output, progress: Progress | None) -> None:
        self.gpu_memory = job.overrides.gpu_memory or GIB
        self.devices: set[str] = set()
        self.notes: dict[str, None] = {}
        self._job, self._cluster, self._source, self._output, self._progress = (job, cluster, source, output, progress)

    def compute(self, output: Output) -> Result:
        self._output = output
        with np.errstate(all="ignore"):
            return Result(self._job.operation.run(self, self._source, output))

    def chunk_limit(self, phase: Phase[Any], source: Source) -> int:
        smallest = self._job.overrides.chunk_size or _SMALLEST_RANGE
        size = min(max(source.nbytes // _RANGES, smallest), _LARGEST_RANGE)
        return max(8, size // source.layout.stride // 8 * 8)

    def fold(self, phase: Phase[State], source: Source, sink: Sink | None = None, part: range | None = None) -> State:
        assert phase.splittable
        part, step = range(source.length) if part is None else part, self.chunk_limit(phase, source)
        ranges = [part[at : at + step] for at in range(0, max(len(part), 1), step)]
        target = self._target(sink)
        # What a range writes may depend on all before it. Then a first round finds only the totals.
        two_rounds = phase.needs_earlier_state and target is not None and len(ranges) > 1
        state, earlier = phase.start(), []
        for own in self._round(phase, source, [(each, None) for each in ranges], None if two_rounds else target, sink):
            earlier += [state] if two_rounds else []
            state = phase.merge(state, own)
        if two_rounds:
            deque(self._round(phase, source, list(zip(ranges, earlier, strict=True)), target, sink), maxlen=0)
        return state

    def _target(self, sink: Sink | None) -> tasks.Target | None:
        if isinstance(sink, PreviewSink):
            return sink.spec
        if sink and isinstance(self._output, FileOutput):
            return self._output.shared()
        if sink and self._output.keeps_everything:
            raise BadInput("--verify of an array is not covered on a cluster; run it locally")
        return None

    def _round(
        self,
        phase: Phase[Any],
        source: Source,
        parts: list[tuple[range, Any]],
        target: tasks.Target | None,
        sink: Sink | None,
    ) -> Iterator[Any]:
        job, needs = self._job, self._job.needs(self._source)
        requests = (
            tasks.Request(job.device, job.overrides, needs, phase, source, part, state, target) for part, state in parts
        )
        replies = _in_order(
            (self._cluster.submit(tasks.fold_range, request) for request in requests), self._cluster.backlog
        )
        for number, reply in enumerate(replies, 1):
            self.devices.add(reply.device)
            self.notes |= reply.notes
            if sink and target is not None:
                sink.wanted(0, reply.end)
                for position, items in reply.ends:
                    sink.write(position, items)
            if self._progress:
                self._progress(source.nbytes * number // len(parts), source.nbytes)
            yield reply.state
