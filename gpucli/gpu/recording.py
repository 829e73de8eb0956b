"""Passes, copies and downloads, written down for later. Recording touches no device, and never waits."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from gpucli.gpu.assembly import Settings
from gpucli.gpu.device import Pipeline
from gpucli.gpu.kernels import Kernel, UserCode
from gpucli.gpu.memory import Place, Pool, Slot, Span
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.timeline import GpuPass

_CLEARED_BY_A_THREAD = 64  # Bytes, in wgsl/map/clear.wgsl.
_ROWS_OF_SMALL_TILES = 8

# What a dispatch gives a shader: a buffer, host bytes to bind as one, or a member of `args`.
Input = Span | bytes | int | float
Inputs = Mapping[str, Input]
NO_INPUTS: Inputs = {}

T = TypeVar("T")
# GPU work in rounds. Each bare `yield` ends one: the runtime runs what was recorded, and the downloads then have data.
Rounds = Generator[None, None, T]


class Dispatch(NamedTuple):
    record: GpuPass
    kernel: Kernel
    inputs: dict[str, Place | bytes | int | float]


class ForeignDispatch(NamedTuple):
    """Of a pipeline that was not assembled from wgsl/."""

    record: GpuPass
    pipeline: Pipeline
    bindings: dict[int, Place]
    grid: tuple[int, int, int]


class Move(NamedTuple):
    source: Place
    target: Place


class Fill(NamedTuple):
    target: Place
    data: bytes


class Download:
    """Bytes that the host wants back. `data` holds them once the recording has run."""

    def __init__(self, source: Place) -> None:
        self.source = source
        self.data = b""


Command = Dispatch | ForeignDispatch | Move | Fill | Download


class Recording:
    """The commands of one round, in the order in which they will run. `Submitter.run` runs and empties it."""

    def __init__(self, tuning: Tuning, pool: Pool, is_dry_run: bool = False) -> None:
        self.tuning = tuning
        self.is_dry_run = is_dry_run  # Then it is never run, and its downloads stay empty.
        self.commands: list[Command] = []
        self.kernels: dict[Kernel, None] = {}
        self._pool, self._leaves_room = pool, False

    def buffer(self, size: int) -> Span:
        """With undefined contents. They last for as long as the span, or any part of it, is kept."""
        room = min(size // 8, self.tuning.max_binding - size) if self._leaves_room else 0
        return self._pool.take(size, max(room, 0))

    def leave_room(self) -> None:
        """From now on new buffers get an eighth more, for sizes that will creep up from one chunk to the next."""
        self._leaves_room = True

    @contextmanager
    def small_tiles(self, are_wanted: bool = True) -> Iterator[None]:
        """Sorts and selections within it run a little slower, but compile far sooner. No round may end there."""
        tuning = self.tuning
        if are_wanted:
            most = _ROWS_OF_SMALL_TILES
            self.tuning = tuning._replace(
                sort_rows=min(tuning.sort_rows, most), select_rows=min(tuning.select_rows, most)
            )
        try:
            yield
        finally:
            self.tuning = tuning

    def zeroed(self, label: str, size: int) -> Span:
        """A buffer that is cleared by a pass of its own, so that profiles count the clearing."""
        span = self.buffer(size)
        workgroups = ceil_div(span.size, _CLEARED_BY_A_THREAD * self.tuning.workgroup_size)
        self.dispatch(label, self.kernel("map/clear", {}), workgroups, span.size, output=span)
        return span

    def kernel(self, shader: str, settings: Settings, user_code: UserCode | None = None) -> Kernel:
        """Names a file of wgsl/ for compiling. Beside `settings`, it gets the switches that follow from the tuning."""
        tuned: Settings = {
            "WORKGROUP": self.tuning.workgroup_size,
            "HALF_WIDENING": "unpack" if self.tuning.unpacks_f16 else "rebias",
            "F64": ("ieee" if self.tuning.keeps_f64_denormals else "flushing") if self.tuning.has_f64 else "absent",
        }
        kernel = Kernel(shader, tuple({**tuned, **settings}.items()), user_code)
        self.kernels[kernel] = None
        return kernel

    def check(self, user_code: UserCode) -> None:
        """Makes running the recording fail unless the code compiles by itself."""
        self.kernels[Kernel(None, (), user_code)] = None

    def dispatch(self, label: str, kernel: Kernel, workgroups: int, nbytes: int, /, **inputs: Input) -> GpuPass:
        """One pass that moves `nbytes`, with the shader's buffers and arguments by name.

        With no workgroups, nothing runs. Inputs that the shader lacks are ignored, so callers give 0 for a buffer that
        only another variant binds. Returns the pass's entry in profiles, to which the caller may add bytes that only
        the result reveals.
        """
        record = GpuPass(label, ceil_div(workgroups, self.tuning.max_workgroups), workgroups, nbytes)
        if workgroups:
            placed = {name: each.place if isinstance(each, Span) else each for name, each in inputs.items()}
            self.commands.append(Dispatch(record, kernel, placed))
        return record

    def dispatch_foreign(
        self, label: str, pipeline: Pipeline, bindings: Mapping[int, Span], grid: tuple[int, int, int], nbytes: int
    ) -> None:
        """One dispatch of a user's pipeline, with its buffers by binding number. The grid must be within limits."""
        record = GpuPass(label, 1, grid[0] * grid[1] * grid[2], nbytes)
        placed = {number: span.place for number, span in bindings.items()}
        self.commands.append(ForeignDispatch(record, pipeline, placed, grid))

    def copy(self, source: Span, target: Span) -> None:
        """Whole words, between different buffers."""
        self.commands.append(Move(source.place, target.place))

    def fill(self, target: Span, data: bytes) -> None:
        """Copies a few whole words from the host, to the start of the span."""
        self.commands.append(Fill(target.place, data))

    def download(self, span: Span) -> Download:
        """The span as the commands so far leave it. It needs no alignment."""
        wanted = Download(span.place)
        self.commands.append(wanted)
        return wanted

    def slots(self) -> set[Slot]:
        """Those that the commands name, whether or not a span still keeps them."""
        named: list[object] = []
        for command in self.commands:
            match command:
                case Dispatch():
                    named += command.inputs.values()
                case ForeignDispatch():
                    named += command.bindings.values()
                case Move() | Fill():
                    named += command
                case Download():
                    named.append(command.source)
        return {each.slot for each in named if isinstance(each, Place)}
