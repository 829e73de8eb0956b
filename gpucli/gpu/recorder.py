"""Records an operation's passes, and submits them when a result is needed."""

import struct
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpucli.gpu.assembly import Settings, Shader, assemble, link
from gpucli.gpu.device import Buffer, Command, ComputePass, Copy, Device, Launch, Pipeline, Resolve, Span
from gpucli.gpu.tuning import KIB, MIB, Tuning
from gpucli.ground.timeline import GpuPass, Timeline

ALIGNMENT = 256  # Of binding offsets. Buffers are padded to it too, so kernels may load whole quads.
_ARENA_SIZE = 128 * KIB
_MAX_TIMED_PASSES = 256
_MAX_BIND_GROUPS = 4096
_LARGEST_READ = 4 * MIB

Value = Span | bytes | int | float


class Kernel(NamedTuple):
    shader: Shader
    pipeline: Pipeline


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def padded(size: int, unit: int = ALIGNMENT) -> int:
    return ceil_div(max(size, 1), unit) * unit


class Recorder:
    """Pipelines, scratch buffers and bind groups are kept from one chunk and job to the next."""

    def __init__(self, device: Device, tuning: Tuning, timeline: Timeline) -> None:
        self.device = device
        self.tuning = tuning
        self.timeline = timeline
        self._kernels: dict[Any, Kernel] = {}  # Least recently used first.
        self._queries: Any = None
        self.reset()

    def reset(self) -> None:
        """Forgets unsubmitted work and frees every scratch buffer."""
        self._scratch: dict[str, Buffer] = {}
        self._bind_groups: dict[Any, Any] = {}
        self._commands: list[Command] = []
        self._arena = bytearray()  # Arguments and other small inputs of the recorded dispatches.
        self._timed: list[GpuPass] = []

    @property
    def scratch_size(self) -> int:
        return sum(buffer.size for buffer in self._scratch.values())

    @property
    def kernel_count(self) -> int:
        return len(self._kernels)

    def scratch(self, name: str, size: int, usage: str = "device") -> Span:
        """The named buffer, with undefined contents if it had to grow."""
        size = padded(size)
        if name not in self._scratch or self._scratch[name].size < size:
            if self._scratch.pop(name, None):
                self.forget_bind_groups()
            self._scratch[name] = self.device.buffer(size, usage)
        return Span(self._scratch[name], 0, size)

    def forget_bind_groups(self) -> None:
        """Bind groups keep their buffers alive, so this must follow the dropping of a buffer."""
        self._bind_groups.clear()

    def zeroed(self, label: str, name: str, size: int) -> Span:
        """Scratch cleared by a pass of its own, so that profiles count the clearing."""
        span = self.scratch(name, size)
        workgroups = ceil_div(span.size, 64 * self.tuning.workgroup_size)
        self.dispatch(label, self.kernel("clear"), workgroups, span.size, output=span)
        return span

    def table(self, name: str, data: bytes) -> Span:
        """Host data that is too large to pass with each dispatch."""
        self.flush()
        span = self.scratch(name, len(data))
        self.device.write(span, data.ljust(padded(len(data), 4), b"\0"))
        return span

    def kernel(self, name: str, settings: Settings | None = None, user_code: str = "") -> Kernel:
        settings = {"WORKGROUP": self.tuning.workgroup_size, **(settings or {})}
        key = name, tuple(settings.items()), user_code
        if key not in self._kernels:
            with self.timeline.span("compile"):
                shader = assemble(name, settings)
                module = self.device.module(link(shader.source, user_code), trusted=not user_code)
                pipeline = self.device.pipeline(module, "main", dict(enumerate(shader.bindings.values())))
            self._kernels[key] = Kernel(shader, pipeline)
        self._kernels[key] = kernel = self._kernels.pop(key)
        return kernel

    def trim_kernels(self) -> None:
        """Drops the least recently used kernels. Called between jobs, so that no job compiles one twice."""
        while len(self._kernels) > self.tuning.kept_kernels:
            del self._kernels[next(iter(self._kernels))]
            self.forget_bind_groups()  # They are found by their kernel's id, which may now be reused.

    def dispatch(self, label: str, kernel: Kernel, workgroups: int, nbytes: int, /, **values: Value) -> None:
        """One pass that moves `nbytes`. `values` holds the shader's buffers and arguments, by name.

        A pass with more workgroups than one dispatch may have becomes several dispatches.
        """
        limit = self.tuning.max_workgroups
        small_inputs = sum(padded(len(value)) for value in values.values() if isinstance(value, bytes))
        launches: list[Launch] = []
        for first in range(0, workgroups, limit):
            if len(self._arena) + small_inputs + ALIGNMENT > _ARENA_SIZE:
                self._record(label, launches, 0)
                self.flush()
                launches = []
            values["first_workgroup"] = first
            values["args"] = _pack_arguments(kernel.shader, values)
            grid = min(limit, workgroups - first), 1, 1
            launches.append(Launch(kernel.pipeline, self._bind(kernel, values), grid))
        self._record(label, launches, nbytes)

    def launch(
        self, label: str, pipeline: Pipeline, spans: Mapping[int, Span], grid: tuple[int, int, int], nbytes: int
    ) -> None:
        """One pass of a pipeline that was not assembled from wgsl/."""
        self._record(label, [Launch(pipeline, self.device.bind(pipeline, spans), grid)], nbytes)

    def add_bytes(self, label: str, nbytes: int) -> None:
        """Credits the latest such pass with traffic that only its result revealed."""
        for each in reversed(self.timeline.passes):
            if each.label == label:
                each.nbytes += nbytes
                return

    def read(self, *spans: Span) -> list[bytes]:
        """Runs what was recorded and returns these ranges, which need no alignment."""
        if sum(span.size for span in spans) > _LARGEST_READ:
            return [self._read_in_pieces(span) for span in spans]
        words = [span.part(-(span.offset % 4), padded(span.offset % 4 + span.size, 4)) for span in spans]
        staging = self.scratch("readback", sum(span.size for span in words), "download")
        starts = [0]
        for span in words:
            self._commands.append(Copy(span, staging.part(starts[-1], span.size)))
            starts.append(starts[-1] + span.size)
        self.flush()
        memory = self.device.map(staging.buffer, write=False)
        found = [bytes(memory[at + s.offset % 4 :][: s.size]) for at, s in zip(starts, spans, strict=False)]
        self.device.unmap(staging.buffer)
        return found

    def flush(self) -> None:
        commands, arena, timed = self._commands, self._arena, self._timed
        self._commands, self._arena, self._timed = [], bytearray(), []
        if not commands:
            return
        if arena:
            self.device.write(self.scratch("arena", _ARENA_SIZE), arena)
        self.device.submit(commands)
        if timed:
            self._read_timestamps(timed)

    def _read_in_pieces(self, span: Span) -> bytes:
        starts = range(0, span.size, _LARGEST_READ)
        return b"".join(self.read(span.part(at, min(_LARGEST_READ, span.size - at)))[0] for at in starts)

    def _bind(self, kernel: Kernel, values: Mapping[str, Value]) -> Any:
        spans = tuple(self._as_span(values[name]) for name in kernel.shader.bindings)
        key = id(kernel), spans
        if key not in self._bind_groups:
            if len(self._bind_groups) >= _MAX_BIND_GROUPS:
                self.forget_bind_groups()
            self._bind_groups[key] = self.device.bind(kernel.pipeline, dict(enumerate(spans)))
        return self._bind_groups[key]

    def _as_span(self, value: Value) -> Span:
        if isinstance(value, Span):
            return value
        assert isinstance(value, bytes)
        offset = len(self._arena)
        self._arena += value.ljust(padded(len(value)), b"\0")
        return self.scratch("arena", _ARENA_SIZE).part(offset, len(self._arena) - offset)

    def _record(self, label: str, launches: list[Launch], nbytes: int) -> None:
        if not launches:
            return
        timestamps = None
        if self.timeline.enabled:
            workgroups = sum(x * y * z for _, _, (x, y, z) in launches)
            self.timeline.passes.append(GpuPass(label, len(launches), workgroups, nbytes))
            if "timestamp-query" in self.device.adapter.features:
                self._queries = self._queries or self.device.query_set(2 * _MAX_TIMED_PASSES)
                timestamps = self._queries, 2 * len(self._timed)
                self._timed.append(self.timeline.passes[-1])
        self._commands.append(ComputePass(launches, timestamps))
        if len(self._timed) == _MAX_TIMED_PASSES:
            self.flush()

    def _read_timestamps(self, timed: list[GpuPass]) -> None:
        # Only the queries that were written: resolving others can hang a GPU.
        size = 16 * len(timed)
        resolved = self.scratch("timestamps", 16 * _MAX_TIMED_PASSES, "timestamps").part(0, size)
        staging = self.scratch("timestamps.readback", 16 * _MAX_TIMED_PASSES, "download").part(0, size)
        self.device.submit([Resolve(self._queries, resolved), Copy(resolved, staging)])
        ticks = bytes(self.device.map(staging.buffer, write=False)[:size])
        self.device.unmap(staging.buffer)
        now = time.perf_counter_ns()
        for each, (begin, end) in zip(timed, struct.iter_unpack("<QQ", ticks), strict=True):
            each.begin_ns, each.end_ns = nanoseconds(begin, end, self.device.nanoseconds_per_tick)
            each.seen_ns = now


def nanoseconds(begin: int, end: int, period: float) -> tuple[int, int] | tuple[None, None]:
    """Converts a pair of ticks, exactly, unless one is missing or they run backwards."""
    if not 0 < begin <= end:
        return None, None
    numerator, denominator = period.as_integer_ratio()
    return begin * numerator // denominator, end * numerator // denominator


def _pack_arguments(shader: Shader, values: Mapping[str, Value]) -> bytes:
    packed = bytearray(shader.arguments_size)
    for name, kind, offset in shader.arguments:
        value = values[name]
        if kind in ("f32", "i32"):
            struct.pack_into("<" + kind[0], packed, offset, value)
        else:
            assert isinstance(value, int)
            size = 4 if kind == "u32" else 4 * int(kind[3])
            packed[offset : offset + size] = value.to_bytes(size, "little")
    return bytes(packed)
