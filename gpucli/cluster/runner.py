"""The runner that cuts each sweep into ranges for a cluster's workers, and merges their states in order."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpucli.cluster import tasks
from gpucli.cluster.client import Cluster
from gpucli.gpu.tuning import GIB, MIB
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.storage.base import InMemory
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import Excerpt, ExcerptSink, ShiftedSink, Sink
from gpucli.io.write.writers import DirectOutput
from gpucli.jobs.concluding import Computed
from gpucli.jobs.job import Job
from gpucli.plan.chunks import whole_grains
from gpucli.plan.phase import State
from gpucli.plan.sweep import Sweep
from gpucli.runtime.progress import Progress
from gpucli.runtime.runners import Runner
from gpucli.types.results import Note

_RANGES = 64  # Fixed, not by the number of workers, so that float results repeat.
_SMALLEST_RANGE, _LARGEST_RANGE = 16 * MIB, 4 * GIB
_LARGEST_REPLY = 64 * MIB


class ClusterRunner(Runner):
    """For one input of a job. It gathers what its workers say of their `devices`, and their `notes`."""

    is_local = False

    def __init__(self, job: Job, cluster: Cluster, source: Source, progress: Progress | None) -> None:
        self.gpu_memory = job.overrides.gpu_memory or GIB
        self.devices: set[str] = set()
        self.notes: dict[Note, None] = {}
        self._job, self._cluster, self._source, self._progress = job, cluster, source, progress
        self._output = Output()

    def compute(self, output: Output) -> Computed:
        self._output, operation = output, self._job.operation
        with np.errstate(all="ignore"):
            answer = self.drive(self._job.program(self, self._source, output))
        only_copies = operation.only_copies(self._source, output)
        return Computed(answer, operation.copier if only_copies else ", ".join(sorted(self.devices)) or None)

    def chunk_limit(self, sweep: Sweep[Any]) -> int:
        source = sweep.source
        smallest = self._job.overrides.chunk_size or _SMALLEST_RANGE
        size = min(max(source.nbytes // _RANGES, smallest), _LARGEST_RANGE)
        limit, appended_size = size // max(1, source.layout.stride), sweep.phase.appended_size
        return whole_grains(min(limit, _LARGEST_REPLY // appended_size) if appended_size else limit)

    def fold(self, sweep: Sweep[State]) -> State:
        phase, sink, part, step = sweep.phase, sweep.sink, sweep.positions, self.chunk_limit(sweep)
        assert phase.splittable
        ranges = [part[at : at + step] for at in range(0, max(len(part), 1), step)]
        if phase.appended_size:
            return self._fold_appending(sweep, ranges)
        target = self._target(sink)
        # What a range writes may depend on all before it. Then it goes out twice, first for totals and lengths.
        goes_twice = phase.needs_earlier_state and sink is not None and len(ranges) > 1
        first_target = Excerpt(sink.spec) if sink and goes_twice else target
        state, earlier, length = sweep.first_state, [], 0
        for reply in self._on_workers([sweep._replace(part=each, before=None) for each in ranges], first_target):
            earlier.append(state if goes_twice else None)
            state, length = phase.merge(state, reply.state), length + reply.end
            if sink and not goes_twice:
                _keep(reply, sink)
        if sink and goes_twice:
            sink.wanted(0, length)
            if sink.has_use_for(length):
                again = [sweep._replace(part=each, before=before) for each, before in zip(ranges, earlier, strict=True)]
                for reply in self._on_workers(again, target):
                    _keep(reply, sink)
        return state

    def _fold_appending(self, sweep: Sweep[State], ranges: list[range]) -> State:
        """What the workers write comes back in their replies, since the sink may be the client's temporary file."""
        sink, state, position = sweep.sink, sweep.first_state, 0
        assert sink
        parts = [sweep._replace(part=each) for each in ranges]
        if sweep.fixed_chunks is not None:
            parts = [sweep._replace(fixed_chunks=[chunk]) for chunk in sweep.fixed_chunks]
        for reply in self._on_workers(parts, Excerpt(sink.spec, head=sys.maxsize)):
            _keep(reply, ShiftedSink(sink, position))
            state, position = sweep.phase.merge(state, reply.state), position + reply.end
        return state

    def _target(self, sink: Sink | None) -> tasks.Target | None:
        """What stands for the sink on a worker."""
        if isinstance(sink, ExcerptSink):
            return sink.excerpt
        if sink and isinstance(self._output, DirectOutput):
            return self._output.shared()
        if sink:
            raise BadInput("--verify of an array is not covered on a cluster; run it locally")
        return None

    def _on_workers(self, parts: list[Sweep[Any]], target: tasks.Target | None) -> Iterator[tasks.RangeReply]:
        job, needs, source = self._job, self._job.needs(self._source, self._output), parts[0].source
        requests = (tasks.RangeRequest(job.device, job.overrides, needs, _for_a_worker(part), target) for part in parts)
        replies = self._cluster.in_order(self._cluster.submit(tasks.fold_range, request) for request in requests)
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


def _keep(reply: tasks.RangeReply, sink: Sink) -> None:
    """Tells our sink how far a worker wrote, and gives it any items that came back."""
    sink.wanted(0, reply.end)
    for position, items in reply.pieces:
        sink.write(position, items)
