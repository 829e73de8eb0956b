"""What runs on a cluster's workers. Each keeps its device between tasks."""

import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from gpucli.gpu.tuning import Overrides
from gpucli.ground.errors import Failure
from gpucli.inputs.opened import Input
from gpucli.io.storage.base import Storage
from gpucli.io.write.destination import Destination
from gpucli.io.write.forms import OutputFile
from gpucli.io.write.sinks import Excerpt, ExcerptSink
from gpucli.io.write.writers import DIRECT_FORMS, DirectOutput, EncodedOutput, FileOutput, SharedFile
from gpucli.jobs.job import Job
from gpucli.jobs.local import run_input
from gpucli.plan.sweep import Sweep
from gpucli.runtime.devices import Needs, Placement, attempt, device_name
from gpucli.types.elements import Array
from gpucli.types.results import Note, Result

Target = SharedFile | Excerpt

_one_at_a_time = threading.Lock()  # A worker may have many threads, but it has one session.


class RangeRequest(NamedTuple):
    device: str
    overrides: Overrides
    needs: Needs
    sweep: Sweep[Any]  # Of one range. The target stands for its sink.
    target: Target | None


class RangeReply(NamedTuple):
    state: Any
    device: str
    notes: dict[Note, None]
    end: int  # One past the last position written.
    pieces: list[tuple[int, Array]]  # Of an excerpt.


class WholeFile(NamedTuple):
    """The client's temporary file, which one worker fills, and the client commits or removes."""

    path: str
    form: str
    matrix: bool
    is_picture: bool

    @staticmethod
    def of(output: FileOutput) -> "WholeFile":
        assert output.destination.temporary
        return WholeFile(output.destination.temporary, output.form, output.matrix, output.is_picture)

    def open(self) -> FileOutput:
        if self.form not in DIRECT_FORMS:  # Then it takes a table, which it encodes at once.
            return EncodedOutput(OutputFile(self.path, self.form), self.matrix, in_place=True)
        return DirectOutput(Destination(self.path, in_place=True), self.form, self.matrix, self.is_picture)


class WholeReply(NamedTuple):
    outcome: Result | Failure
    notes: dict[Note, None]


def fold_range(request: RangeRequest) -> RangeReply:
    placement, target = _placement(request.device, request.overrides), request.target
    sink = target.sink() if target else None
    with _taking_turns(placement):
        runner = placement.runner(request.needs)
        state = attempt(runner, lambda: runner.fold(request.sweep._replace(sink=sink)), lambda: True)
    pieces = sink.pieces() if isinstance(sink, ExcerptSink) else []
    return RangeReply(state, device_name(runner), placement.notes, sink.end if sink else 0, pieces)


def whole_input(job: Job, input: Input, file: WholeFile | None) -> WholeReply:
    placement = _placement(job.device, job.overrides)
    try:
        with _taking_turns(placement), closing(file.open() if file else job.open_output()) as output:
            result = run_input(job, input, placement, output)
        for origin in input.origins:
            origin.storage.finish_checksum()
    except Failure as failure:
        return WholeReply(failure, placement.notes)
    return WholeReply(result, placement.notes)


def finish_checksum(storage: Storage) -> None:
    storage.finish_checksum(from_scratch=True)


def _placement(choice: str, overrides: Overrides) -> Placement:
    """A worker's own GPUCLI_DEVICE picks its adapter, unless the client asked for a particular one."""
    own = os.environ.get("GPUCLI_DEVICE", "")
    placement = Placement(own if own not in ("", "all") and choice in ("auto", "gpu", "wgpu") else choice, overrides)
    placement.may_use_numpy_for_f64 = choice == "auto"
    return placement


@contextmanager
def _taking_turns(placement: Placement) -> Iterator[None]:
    with _one_at_a_time:
        if placement.session:
            placement.session.between_jobs()
        yield
