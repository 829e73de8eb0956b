"""A WebGPU device: buffers, pipelines and submissions.

wgpu aborts the process when a submission is invalid. So every call that creates something is
checked here, and nothing that failed can reach the queue.
"""

import itertools
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from gpucli.gpu import aborts, native
from gpucli.gpu.adapters import FEATURES, Adapter
from gpucli.ground.errors import Failure, OutOfGpuMemory, one_line

_USAGES = {
    "device": ("Storage", "Uniform", "CopySrc", "CopyDst"),
    "upload": ("MapWrite", "CopySrc"),
    "download": ("MapRead", "CopyDst"),
    "timestamps": ("QueryResolve", "CopySrc"),
}
_BINDING_TYPES = {"uniform": "Uniform", "read": "ReadOnlyStorage", "read_write": "Storage"}
_PROBE = """
@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@compute @workgroup_size(1) fn main() { words[0] = 1u; }
"""
_serials = itertools.count(1)


class UnusableAdapter(Failure):
    """Its message is only the cause, since what to do depends on `--device`."""


class DeviceLost(Failure):
    """Every later call on that device fails too."""


class WgpuError(Failure):
    """wgpu refused a call."""

    causes = ""  # The gist of wgpu's report, on one line.
    place = ""  # "LINE:COL:", if the report points into a shader.

    @staticmethod
    def of(report: str) -> "WgpuError":
        """wgpu's reports run to many lines, with colours, boilerplate and a drawing of the faulty source."""
        report = re.sub(r"\x1b\[[0-9;]*m", "", report)
        prose = [line.strip(" =") for line in report.splitlines() if not re.match(r"\s*\d*\s*[│┌·]", line)]
        lines = [line for line in prose if line and not re.match(r"Validation Error|Caused by|In wgpu", line)]
        causes = re.sub(
            r"Shader '[^']*' parsing error: |Shader validation error: ", "", "; ".join(dict.fromkeys(lines))
        )
        error = WgpuError(f"the GPU refused the work ({one_line(causes)}); try --portable or another --device")
        place = re.search(r"┌─ .*?:(\d+:\d+)", report)
        error.causes, error.place = causes, f"{place[1]}:" if place else ""
        return error


class Buffer:
    """wgpu frees its memory once neither this nor a bind group or a submission refers to it."""

    def __init__(self, handle: Any, size: int) -> None:
        self.handle = handle
        self.size = size
        self.serial = next(_serials)  # Names it to the callback of a mapping.
        self.last_submission = 0  # The last that copied to or from it.
        self.mapped: memoryview | None = None


class Region(NamedTuple):
    """A byte range of a buffer."""

    buffer: Buffer
    offset: int
    size: int


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


class Launch(NamedTuple):
    """One dispatch: a pipeline, a bind group from `Device.bind`, and the workgroups along each axis."""

    pipeline: Pipeline
    bindings: Any
    grid: tuple[int, int, int]


class ComputePass(NamedTuple):
    launches: list[Launch]
    timestamps: tuple[Any, int] | None = None  # A query set, and the first of two queries in it.


class Copy(NamedTuple):
    source: Region
    target: Region


class Resolve(NamedTuple):
    """Writes a query set's first timestamps, as many as fill the target."""

    queries: Any
    target: Region


Command = ComputePass | Copy | Resolve


class Device:
    """Any thread may call it. A call that fails raises WgpuError, OutOfGpuMemory or DeviceLost."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self._api = self._ffi, self._lib = ffi, lib = native.load()
        self._thread = threading.local()
        # An OpenGL context serves one thread at a time, and wgpu aborts if it waits long for it.
        self._lock: AbstractContextManager[Any] = threading.RLock() if adapter.backend == "OpenGL" else nullcontext()
        self._map_results: dict[int, tuple[int, str]] = {}
        self._on_error = ffi.callback("WGPUUncapturedErrorCallback", self._note_error)
        self._on_map = ffi.callback("WGPUBufferMapCallback", self._note_map, onerror=self._defer_interrupt)
        self._on_loss = ffi.callback("WGPUDeviceLostCallback", self._note_loss)
        self.is_lost = False
        aborts.catch()
        self._handle = self._request()
        self._queue = lib.wgpuDeviceGetQueue(self._handle)
        self.nanoseconds_per_tick: float = lib.wgpuQueueGetTimestampPeriod(self._queue)
        if adapter.backend == "OpenGL":  # Only there are compute shaders optional, and the limits do not tell.
            try:
                self.pipeline(self.module(_PROBE, trusted=False), "main", {0: "read_write"})
            except Failure as failure:
                raise self._unusable(str(failure)) from failure

    def buffer(self, size: int, usage: str = "device") -> Buffer:
        """It starts as zeros. `usage` is "device", "upload", "download" or "timestamps"."""
        ffi, lib = self._api
        if size > self.adapter.limits["max_buffer_size"]:
            raise OutOfGpuMemory(f"a buffer of {size} bytes is more than this adapter allows")
        flags = sum(getattr(lib, f"WGPUBufferUsage_{name}") for name in _USAGES[usage])
        descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": flags, "size": size})
        try:
            return Buffer(self._create("Buffer", descriptor), size)
        except WgpuError as error:  # The request is valid, so only memory can be short.
            raise OutOfGpuMemory(f"out of GPU memory for a buffer of {size} bytes") from error

    def module(self, source: str, trusted: bool) -> Any:
        """Compiles WGSL. Trusted code keeps its bounds checks but loses wgpu's loop counters."""
        ffi, lib = self._api
        keep: list[Any] = []
        code = ffi.new("WGPUShaderSourceWGSL *", {"code": self._api.view(source, keep)})
        code.chain.sType = lib.WGPUSType_ShaderSourceWGSL
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", [ffi.addressof(code.chain)])
        if not trusted:
            return self._create("ShaderModule", descriptor)
        with self._checked():
            checks = lib.WGPUShaderRuntimeChecks_BoundsChecks
            handle = lib.wgpuDeviceCreateShaderModuleTrusted(self._handle, descriptor, checks)
        return self._owned(handle, lib.wgpuShaderModuleRelease)

    def pipeline(
        self, module: Any, entry: str, access: Mapping[int, str], overrides: Mapping[str, float] = {}
    ) -> Pipeline:
        """`access` gives each binding of group 0 as "uniform", "read" or "read_write"."""
        ffi, lib = self._api
        keep: list[Any] = []
        entries = ffi.new("WGPUBindGroupLayoutEntry[]", len(access))
        for slot, (binding, mode) in zip(entries, access.items(), strict=True):
            slot.binding, slot.visibility = binding, lib.WGPUShaderStage_Compute
            slot.buffer.type = getattr(lib, f"WGPUBufferBindingType_{_BINDING_TYPES[mode]}")
        group = self._build("BindGroupLayout", entryCount=len(access), entries=entries)
        groups = ffi.new("WGPUBindGroupLayout[]", [group])
        layout = self._build("PipelineLayout", bindGroupLayoutCount=1, bindGroupLayouts=groups)
        values = [{"key": self._api.view(key, keep), "value": value} for key, value in overrides.items()]
        stage = {
            "module": module,
            "entryPoint": self._api.view(entry, keep),
            "constantCount": len(values),
            "constants": ffi.new("WGPUConstantEntry[]", values),
        }
        return Pipeline(self._build("ComputePipeline", layout=layout, compute=stage), group)

    def bind(self, pipeline: Pipeline, regions: Mapping[int, Region]) -> Any:
        listed = [
            {"binding": binding, "buffer": region.buffer.handle, "offset": region.offset, "size": region.size}
            for binding, region in regions.items()
        ]
        entries = self._ffi.new("WGPUBindGroupEntry[]", listed)
        return self._build("BindGroup", layout=pipeline.layout, entryCount=len(listed), entries=entries)

    def query_set(self, count: int) -> Any:
        return self._build("QuerySet", type=self._lib.WGPUQueryType_Timestamp, count=count)

    def write(self, target: Region, data: bytes | bytearray | memoryview) -> None:
        """Takes effect before the commands of the next submission."""
        with self._checked():
            pointer = self._ffi.from_buffer(data)
            self._lib.wgpuQueueWriteBuffer(self._queue, target.buffer.handle, target.offset, pointer, len(pointer))

    def submit(self, commands: Sequence[Command]) -> int:
        """Queues the commands without waiting. Returns the submission's number, for `wait`."""
        ffi, lib = self._api
        with self._checked():
            encoder = lib.wgpuDeviceCreateCommandEncoder(self._handle, ffi.NULL)
            for command in commands:
                self._encode(encoder, command)
            finished = lib.wgpuCommandEncoderFinish(encoder, ffi.NULL)
            lib.wgpuCommandEncoderRelease(encoder)
        with self._checked():
            submission = int(lib.wgpuQueueSubmitForIndex(self._queue, 1, [finished]))
            lib.wgpuCommandBufferRelease(finished)
        for command in commands:
            if isinstance(command, Copy):
                command.source.buffer.last_submission = command.target.buffer.last_submission = submission
        return submission

    def wait(self, submission: int) -> None:
        """Until that submission has finished. With 0, it only runs the callbacks that are due."""
        with self._checked():
            self._lib.wgpuDevicePoll(self._handle, bool(submission), [submission] if submission else self._ffi.NULL)

    def map(self, buffer: Buffer, write: bool) -> memoryview:
        """Waits for the buffer's last copy, then gives its memory until `unmap`."""
        if buffer.mapped is not None:
            return buffer.mapped
        ffi, lib = self._api
        callback = {
            "mode": lib.WGPUCallbackMode_AllowProcessEvents,
            "callback": self._on_map,
            "userdata1": ffi.cast("void *", buffer.serial),
        }
        mode = lib.WGPUMapMode_Write if write else lib.WGPUMapMode_Read
        with self._checked():
            lib.wgpuBufferMapAsync(buffer.handle, mode, 0, buffer.size, callback)
        while buffer.serial not in self._map_results:  # Another thread's poll may run the callback.
            self.wait(buffer.last_submission)
        status, message = self._map_results.pop(buffer.serial)
        if status != lib.WGPUMapAsyncStatus_Success:
            raise self._failure(f"cannot map a buffer\n{message}")
        with self._checked():
            pointer = lib.wgpuBufferGetMappedRange(buffer.handle, 0, buffer.size)
        buffer.mapped = memoryview(ffi.buffer(pointer, buffer.size))
        return buffer.mapped

    def unmap(self, buffer: Buffer) -> None:
        buffer.mapped = None
        with self._checked():
            self._lib.wgpuBufferUnmap(buffer.handle)

    def _encode(self, encoder: Any, command: Command) -> None:
        ffi, lib = self._api
        if isinstance(command, Copy):
            source, target = command
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, source.buffer.handle, source.offset, target.buffer.handle, target.offset, source.size
            )
        elif isinstance(command, Resolve):
            target = command.target
            lib.wgpuCommandEncoderResolveQuerySet(
                encoder, command.queries, 0, target.size // 8, target.buffer.handle, target.offset
            )
        else:
            descriptor = ffi.new("WGPUComputePassDescriptor *")
            if command.timestamps:
                queries, first = command.timestamps
                writes = ffi.new("WGPUPassTimestampWrites *", [ffi.NULL, queries, first, first + 1])
                descriptor.timestampWrites = writes
            compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
            for launch in command.launches:
                lib.wgpuComputePassEncoderSetPipeline(compute, launch.pipeline.handle)
                lib.wgpuComputePassEncoderSetBindGroup(compute, 0, launch.bindings, 0, ffi.NULL)
                lib.wgpuComputePassEncoderDispatchWorkgroups(compute, *launch.grid)
            lib.wgpuComputePassEncoderEnd(compute)
            lib.wgpuComputePassEncoderRelease(compute)

    def _request(self) -> Any:
        ffi, lib = self._api
        limits = ffi.new("WGPULimits *")
        lib.wgpuAdapterGetLimits(self.adapter.handle, limits)
        features = ffi.new("WGPUFeatureName[]", [getattr(lib, FEATURES[f]) for f in self.adapter.features])
        descriptor = ffi.new("WGPUDeviceDescriptor *", {"requiredLimits": limits})
        descriptor.requiredFeatureCount, descriptor.requiredFeatures = len(features), features
        descriptor.uncapturedErrorCallbackInfo.callback = self._on_error
        descriptor.deviceLostCallbackInfo.callback = self._on_loss
        replies: list[tuple[Any, str]] = []

        def note_device(_status: int, device: Any, message: Any, *_: Any) -> None:
            replies.append((device, self._api.text(message)))

        on_device = ffi.callback("WGPURequestDeviceCallback", note_device)
        callback = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": on_device}
        lib.wgpuAdapterRequestDevice(self.adapter.handle, descriptor, callback)
        while not replies:
            lib.wgpuInstanceProcessEvents(self.adapter.instance)
        device, message = replies[0]
        if not device:
            raise self._unusable(WgpuError.of(message).causes)
        return device

    def _unusable(self, cause: str) -> UnusableAdapter:
        name, backend = self.adapter.name, self.adapter.backend
        if backend == "OpenGL":  # wgpu's own words for this speak of GLSL versions, or of a lost device.
            return UnusableAdapter(f"{name} cannot run compute shaders through OpenGL")
        return UnusableAdapter(f"{name} cannot be opened through {backend} ({one_line(cause)})")

    def _build(self, kind: str, **members: Any) -> Any:
        return self._create(kind, self._ffi.new(f"WGPU{kind}Descriptor *", members))

    def _create(self, kind: str, descriptor: Any) -> Any:
        with self._checked():
            handle = getattr(self._lib, f"wgpuDeviceCreate{kind}")(self._handle, descriptor)
            return self._owned(handle, getattr(self._lib, f"wgpu{kind}Release"))

    def _owned(self, handle: Any, release: Callable[[Any], None]) -> Any:
        def drop(handle: Any, lock: AbstractContextManager[Any] = self._lock) -> None:
            with lock:
                release(handle)

        return self._ffi.gc(handle, drop) if handle else handle

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """Goes around calls into wgpu, and afterwards raises the first error that they reported on this thread."""
        self._thread.error = None
        aborts.threads_in_wgpu.add(threading.get_ident())
        try:
            with self._lock:
                yield
        finally:
            aborts.threads_in_wgpu.discard(threading.get_ident())
        if interrupt := self._thread.__dict__.pop("interrupt", None):
            raise interrupt
        if self._thread.error or self.is_lost:
            report, kind = self._thread.error or ("", None)
            raise self._failure(report, kind)

    def _failure(self, report: str, kind: int | None = None) -> Failure:
        """Most calls report a lost device as an invalid request. Making an encoder is one that tells the truth."""
        with self._lock:
            self._lib.wgpuCommandEncoderRelease(self._lib.wgpuDeviceCreateCommandEncoder(self._handle, self._ffi.NULL))
        if self.is_lost:
            return DeviceLost("the GPU was lost, as when its driver resets; run the command again, or use --device cpu")
        # Some shortages come as invalid requests too, and only their words tell.
        if kind == self._lib.WGPUErrorType_OutOfMemory or re.search("(not enough|out of) memory", report.lower()):
            return OutOfGpuMemory("out of GPU memory")
        return WgpuError.of(report)

    def _note_error(self, _device: Any, kind: int, message: Any, *_: Any) -> None:
        self._thread.error = getattr(self._thread, "error", None) or (self._api.text(message), kind)

    def _note_loss(self, *_: Any) -> None:
        self.is_lost = True

    def _note_map(self, status: int, message: Any, serial: Any, _: Any) -> None:
        self._map_results[int(self._ffi.cast("uintptr_t", serial))] = status, self._api.text(message)

    def _defer_interrupt(self, _kind: Any, interrupt: BaseException, traceback: Any) -> None:
        """Ctrl-C during a wait strikes in the callback, where cffi would swallow it and the result with it."""
        self._thread.interrupt = interrupt
        self._note_map(**{name: traceback.tb_frame.f_locals[name] for name in ("status", "message", "serial", "_")})
