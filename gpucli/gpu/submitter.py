"""Runs recordings on a device. With the transfer lanes, this is the only code that submits or waits."""

import struct
import time
from typing import Any, NamedTuple

from gpucli.gpu.device import Buffer, Command, ComputePass, Copy, Device, Launch, Region, Resolve
from gpucli.gpu.kernels import Compiled, Compiler
from gpucli.gpu.memory import ALIGNMENT, Place, Pool, padded
from gpucli.gpu.recording import Dispatch, Download, Fill, ForeignDispatch, Move, Recording
from gpucli.gpu.tuning import KIB, MIB
from gpucli.ground.timeline import GpuPass, Timeline

_SMALLEST_ARENA = 128 * KIB
_LARGEST_FILL = 4 * MIB
_SMALLEST_READBACK, _LARGEST_READBACK = 64 * KIB, 4 * MIB
_MAX_TIMED_PASSES = 256
_MAX_BIND_GROUPS = 4096


class _Awaited(NamedTuple):
    """Part of a download, and where it will lie in the readback buffer."""

    parts: list[bytes]
    offset: int
    size: int


class Submitter:
    """Kernels, pooled buffers and bind groups are kept from one chunk and job to the next."""

    def __init__(self, device: Device, timeline: Timeline) -> None:
        self.device, self.timeline = device, timeline
        self.compiler = Compiler(device, timeline)
        self._queries: Any = None
        self.reset()

    def reset(self) -> None:
        """Forgets work that is half done, and frees every buffer that no span keeps."""
        self.compiler.forget_unfinished()
        self.pool = Pool()
        self._own_buffers: dict[str, Buffer] = {}
        self._bind_groups: dict[Any, Any] = {}
        self._begin_submission()

    def forget_bind_groups(self) -> None:
        """Bind groups keep their buffers and pipelines alive, so this must follow the dropping of either."""
        self._bind_groups.clear()

    def trim_pool(self) -> None:
        self.pool.drop_idle()
        self._own_buffers.clear()
        self.forget_bind_groups()

    def trim_kernels(self, count: int) -> None:
        if len(self.compiler) > count:
            self.compiler.keep_latest(count)
            self.forget_bind_groups()

    def run(self, recording: Recording) -> None:
        """Submits what was recorded, fills in its downloads, and empties the recording.

        It waits for the kernels to compile, but for the GPU only if there are downloads or passes to time.
        """
        if self.pool.size > recording.tuning.gpu_memory:  # Chunks that vary in size leave slots that nothing fits.
            self.pool.drop_idle(but=recording.slots())
            self.forget_bind_groups()
        commands, kernels = recording.commands, recording.kernels
        recording.commands, recording.kernels = [], {}
        self.compiler.start(kernels)
        compiled = {kernel: self.compiler.finish(kernel) for kernel in kernels}
        downloads: dict[Download, list[bytes]] = {each: [] for each in commands if isinstance(each, Download)}
        readback_size = sum(padded(each.source.size + 3, 4) for each in downloads)
        for command in commands:
            match command:
                case Dispatch():
                    kernel = compiled[command.kernel]
                    assert kernel
                    self._dispatch(command, kernel, recording.tuning.max_workgroups)
                case ForeignDispatch(record, pipeline, bindings, grid):
                    regions = {number: place.on(self.device) for number, place in bindings.items()}
                    self._add_pass(record, [Launch(pipeline, self.device.bind(pipeline, regions), grid)])
                case Move(source, target):
                    self._commands.append(Copy(source.on(self.device), target.on(self.device)))
                case Fill(target, data):
                    self._fill(target, data)
                case Download():
                    self._download(command.source, downloads[command], readback_size)
        self._submit()
        for download, parts in downloads.items():
            download.data = b"".join(parts)

    def _begin_submission(self) -> None:
        self._commands: list[Command] = []
        self._arena = bytearray()  # The arguments and host bytes of this submission's dispatches.
        self._timed: list[GpuPass] = []
        self._awaited: list[_Awaited] = []
        self._readback_used = 0

    def _submit(self) -> None:
        commands, arena, timed, awaited = self._commands, self._arena, self._timed, self._awaited
        self._begin_submission()
        if not commands:
            return
        if arena:
            self.device.write(Region(self._own_buffers["arena"], 0, len(arena)), arena)
        submission = self.device.submit(commands)
        if awaited:
            readback = self._own_buffers["readback"]
            memory = self.device.map(readback, write=False)
            for parts, offset, size in awaited:
                parts.append(bytes(memory[offset : offset + size]))
            self.device.unmap(readback)
        if timed:
            self.device.wait(submission)  # On Metal, timestamps that are resolved any sooner are mostly invalid.
            self._read_timestamps(timed)

    def _own_buffer(self, name: str, size: int, usage: str) -> Buffer:
        """The named buffer, made larger if need be."""
        if name in self._own_buffers and self._own_buffers[name].size < size:
            self._submit()
            del self._own_buffers[name]
            self.forget_bind_groups()
        if name not in self._own_buffers:
            self._own_buffers[name] = self.device.buffer(size, usage)
        return self._own_buffers[name]

    def _dispatch(self, dispatch: Dispatch, kernel: Compiled, most_workgroups: int) -> None:
        """A pass with more workgroups than one dispatch may have becomes several, and may span submissions."""
        record, inputs = dispatch.record, dispatch.inputs
        buffers = [inputs[name] for name in kernel.shader.bindings if name != "args"]
        host_bytes = sum(padded(len(each)) for each in buffers if isinstance(each, bytes))
        needed = host_bytes + ALIGNMENT
        arena = self._own_buffer("arena", padded(needed, _SMALLEST_ARENA), "device")
        firsts = range(0, record.workgroups, most_workgroups)
        end = record.workgroups
        while firsts:
            if len(self._arena) + needed > arena.size:
                self._submit()
            regions = [self._region(each, arena) for each in buffers]
            room = (arena.size - len(self._arena)) // ALIGNMENT
            launches = []
            for first in firsts[:room]:
                arguments = self._region(kernel.shader.packed_arguments(inputs | {"first_workgroup": first}), arena)
                bind_group = self._bind(kernel, (arguments, *regions))
                launches.append(Launch(kernel.pipeline, bind_group, (min(most_workgroups, end - first), 1, 1)))
            record.dispatches, record.workgroups = len(launches), sum(launch.grid[0] for launch in launches)
            self._add_pass(record, launches)
            record, firsts = GpuPass(record.label, 0, 0, 0), firsts[room:]

    def _fill(self, target: Place, data: bytes) -> None:
        """By way of the arena, so that it takes its turn among the commands."""
        buffer, start, _ = target.on(self.device)
        for at in range(0, len(data), _LARGEST_FILL):
            piece = data[at : at + _LARGEST_FILL]
            arena = self._own_buffer("arena", padded(len(piece), _SMALLEST_ARENA), "device")
            if len(self._arena) + len(piece) > arena.size:
                self._submit()
            staged = self._region(piece, arena)._replace(size=len(piece))
            self._commands.append(Copy(staged, Region(buffer, start + at, len(piece))))

    def _region(self, bound: object, arena: Buffer) -> Region:
        """Where a buffer lies on the device. Host bytes are added to this submission's arena."""
        if isinstance(bound, Place):
            return bound.on(self.device)
        assert isinstance(bound, bytes)
        offset = len(self._arena)
        self._arena += bound.ljust(padded(len(bound)), b"\0")
        return Region(arena, offset, len(self._arena) - offset)

    def _bind(self, kernel: Compiled, regions: tuple[Region, ...]) -> Any:
        key = id(kernel), regions
        if key not in self._bind_groups:
            if len(self._bind_groups) >= _MAX_BIND_GROUPS:
                self.forget_bind_groups()
            self._bind_groups[key] = self.device.bind(kernel.pipeline, dict(enumerate(regions)))
        return self._bind_groups[key]

    def _add_pass(self, record: GpuPass, launches: list[Launch]) -> None:
        timestamps = None
        if self.timeline.enabled:
            self.timeline.passes.append(record)
            if "timestamp-query" in self.device.adapter.features:
                self._queries = self._queries or self.device.query_set(2 * _MAX_TIMED_PASSES)
                timestamps = self._queries, 2 * len(self._timed)
                self._timed.append(record)
        self._commands.append(ComputePass(launches, timestamps))
        if len(self._timed) == _MAX_TIMED_PASSES:
            self._submit()

    def _download(self, place: Place, parts: list[bytes], all_downloads: int) -> None:
        """The submissions that copy its bytes will add them to `parts`. `all_downloads` sizes the readback."""
        readback = self._own_buffer(
            "readback", min(padded(all_downloads, _SMALLEST_READBACK), _LARGEST_READBACK), "download"
        )
        buffer, start, size = place.on(self.device)
        for offset in range(start, start + size, _LARGEST_READBACK - 4):
            wanted, skew = min(_LARGEST_READBACK - 4, start + size - offset), offset % 4
            copied = padded(skew + wanted, 4)  # GPU copies go by whole words.
            if self._readback_used + copied > readback.size:
                self._submit()
            target = Region(readback, self._readback_used, copied)
            self._commands.append(Copy(Region(buffer, offset - skew, copied), target))
            self._awaited.append(_Awaited(parts, target.offset + skew, wanted))
            self._readback_used += copied

    def _read_timestamps(self, timed: list[GpuPass]) -> None:
        # Only the queries that were written: resolving others can hang a GPU.
        size = 16 * len(timed)
        resolved = Region(self._own_buffer("timestamps", 16 * _MAX_TIMED_PASSES, "timestamps"), 0, size)
        staging = Region(self._own_buffer("timestamps.readback", 16 * _MAX_TIMED_PASSES, "download"), 0, size)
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
