"""What runs on a cluster's workers. Each keeps its device between tasks."""

import os
import threading
from contextlib import closing
from typing import Any, NamedTuple

from gpucli.engine.arrays import Input
from gpucli.engine.devices import Needs, Placement, attempt, device_name
from gpucli.engine.job import Job, run_input
from gpucli.errors import Failure
from gpucli.files.outputs import SharedFile, open_output
from gpucli.files.sinks import ArraySpec, PreviewSink
from gpucli.files.source import Source
from gpucli.gpu.tuning import Overrides
from gpucli.layout import Array
from gpucli.ops.base import Phase
from gpucli.results import Event, Note, Problem

Target = SharedFile | ArraySpec  # A bare spec asks for just the ends, to preview.

_one_at_a_time = threading.Lock()  # A worker may have many threads, but it has one session.


class Request(NamedTuple):
    device: str
    overrides: Overrides
    needs: Needs
    phase: Phase[Any]
    source: Source
    part: range
    earlier: Any
    target: Target | None


class Reply(NamedTuple):
    state: Any
    device: str
    notes: dict[str, None]
    end: int  # One past the last position written.
    ends: list[tuple[int, Array]]


def fold_range(request: Request) -> Reply:
    placement, target = _placement(request.device, request.overrides), request.target
    sink = target.sink() if isinstance(target, SharedFile) else PreviewSink(target) if target else None
    with _one_at_a_time:
        runner = placement.runner(request.needs)
        state = attempt(
            runner,
            lambda runner: runner.fold(request.phase, request.source, sink, request.part, request.earlier),
            lambda: True,
        )
    ends = sink.kept() if isinstance(sink, PreviewSink) else []
    return Reply(state, device_name(runner), placement.notes, sink.end if sink else 0, ends)


def whole_input(job: Job, input: Input) -> list[Event]:
    placement = _placement(job.device, job.overrides)
    try:
        # The path is the client's temporary file, which the client commits or removes.
        with (
            _one_at_a_time,
            closing(open_output(*job.output, in_place=True) if job.output else job.open_output()) as output,
        ):
            outcome: Event = run_input(job, input, placement, output)
    except Failure as failure:
        outcome = Problem(input.subject, failure)
    return [*map(Note, placement.notes), outcome]


def _placement(choice: str, overrides: Overrides) -> Placement:
    """A worker's own GPUCLI_DEVICE picks its adapter, unless the client asked for a particular one."""
    own = os.environ.get("GPUCLI_DEVICE", "")
    placement = Placement(own if own not in ("", "all") and choice in ("auto", "gpu", "wgpu") else choice, overrides)
    placement.may_fall_back = choice == "auto"
    return placement
