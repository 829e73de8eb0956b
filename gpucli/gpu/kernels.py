"""Kernels: how a recording names one, and the threads that compile them."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

from gpucli.gpu.assembly import Setting, Shader, assemble
from gpucli.gpu.device import Device, Pipeline, WgpuError
from gpucli.ground.errors import BadInput, Failure, one_line
from gpucli.ground.timeline import Timeline


class UserCode(Protocol):
    """WGSL of the user's, which a kernel calls. It must be hashable."""

    @property
    def text(self) -> str: ...

    def linked(self, source: str) -> str:
        """The user's code and a kernel's source as one module."""

    def refusal(self, error: WgpuError) -> Failure:
        """What to tell the user when the compiler refuses it."""


class Kernel(NamedTuple):
    """A file of wgsl/ and its switches. With no `shader` there is nothing to run: it checks the user's code alone."""

    shader: str | None
    settings: tuple[tuple[str, Setting], ...] = ()
    user_code: UserCode | None = None


class Compiled(NamedTuple):
    shader: Shader
    pipeline: Pipeline


class KernelRefused(Failure):
    """The driver would not compile one of ours. `Executor.fall_back` adds the advice, as it knows what was tried."""


class Compiler:
    """Compiles several kernels at once, beside whatever else the job is doing, and keeps them."""

    def __init__(self, device: Device, timeline: Timeline) -> None:
        self._device, self._timeline = device, timeline
        self._threads = ThreadPoolExecutor(thread_name_prefix="compile")
        self._kernels: dict[Kernel, Future[Compiled | None]] = {}  # Least recently used first.

    def __len__(self) -> int:
        return len(self._kernels)

    def start(self, kernels: Iterable[Kernel]) -> None:
        for kernel in kernels:
            is_known = kernel in self._kernels
            self._kernels[kernel] = (
                self._kernels.pop(kernel) if is_known else self._threads.submit(self._compile, kernel)
            )

    def finish(self, kernel: Kernel) -> Compiled | None:
        """Waits for a kernel that was started, and raises what compiling it did. None if it has no `shader`."""
        return self._kernels[kernel].result()

    def keep_latest(self, count: int) -> None:
        """Call it between jobs, so that no job compiles a kernel twice."""
        for kernel in list(self._kernels)[: max(0, len(self._kernels) - count)]:
            del self._kernels[kernel]

    def forget_unfinished(self) -> None:
        """After a failure: the next job should neither wait for these nor get their errors."""
        for kernel, future in list(self._kernels.items()):
            if future.cancel() or not future.done() or future.exception():
                del self._kernels[kernel]

    def _compile(self, kernel: Kernel) -> Compiled | None:
        name, settings, user_code = kernel
        with self._timeline.span("compile"):
            try:
                if name is None:
                    assert user_code
                    self._device.module(user_code.text, trusted=False)
                    return None
                shader = assemble(name, dict(settings))
                self._check_bindings(shader)
                source = user_code.linked(shader.source) if user_code else shader.source
                module = self._device.module(source, trusted=not user_code)
                return Compiled(
                    shader, self._device.pipeline(module, "main", dict(enumerate(shader.bindings.values())))
                )
            except WgpuError as error:
                if user_code:
                    raise user_code.refusal(error) from None
                raise KernelRefused(f"the driver refused a kernel ({name}: {one_line(error.causes)})") from error

    def _check_bindings(self, shader: Shader) -> None:
        """Each input that an expression names has a buffer of its own."""
        needed = sum(access != "uniform" for access in shader.bindings.values())
        allowed = self._device.adapter.limits["max_storage_buffers_per_shader_stage"]
        if needed > allowed:
            raise BadInput(
                f"this needs {needed} buffers at once, and the adapter binds {allowed}; "
                "name fewer --with inputs, or use --device cpu"
            )
