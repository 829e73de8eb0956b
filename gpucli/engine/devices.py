"""Chooses where an operation runs, and retries it in less GPU memory."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from gpucli.engine.executor import Executor
from gpucli.engine.progress import Progress
from gpucli.engine.runners import NumpyRunner, Runner
from gpucli.engine.session import Session, session_for
from gpucli.gpu import adapters
from gpucli.gpu.startup import open_device
from gpucli.gpu.tuning import MIB, Overrides, tune
from gpucli.ground.errors import BadInput, Failure, OutOfGpuMemory

T = TypeVar("T")


class Needs(NamedTuple):
    f64: bool = False
    adapter: bool = False
    only_copies: bool = False  # Then no device is opened.


class Placement:
    """The `--device` choice and the tuning options, resolved when first needed."""

    def __init__(self, choice: str, overrides: Overrides, progress: Progress | None = None) -> None:
        self.choice, self.overrides, self.progress = choice, overrides, progress
        self.may_fall_back = choice == "auto"
        self.notes: dict[str, None] = {}

    @functools.cached_property
    def session(self) -> Session | None:
        device = open_device(self.choice)
        return session_for(device) if device else None

    def executor(self) -> Executor | None:
        """A new one, unless there is no adapter to use."""
        session = self.session
        return Executor(session, tune(session.device.adapter, self.overrides), self.progress) if session else None

    def runner(self, needs: Needs) -> Runner:
        if needs.only_copies:
            return NumpyRunner(self.overrides, self.progress)
        executor = self.executor()
        if executor is None:
            if needs.adapter and self.choice == "cpu":
                raise BadInput("WGSL cannot run on --device cpu; use --device wgpu")
            if needs.adapter:
                raise adapters.no_adapter(hardware=False)
            if self.choice == "auto":
                self.notes["no GPU adapter found, so this runs on NumPy; install a Vulkan driver to use a GPU"] = None
            return NumpyRunner(self.overrides, self.progress)
        if not needs.f64 or executor.tuning.has_f64:
            return executor
        cause = "--portable turns off" if self.overrides.portable else f"{device_name(executor)} lacks"
        if needs.adapter:
            raise Failure(f"f64 arithmetic needs shader-f64, which {cause}")
        if not self.may_fall_back:
            raise Failure(f"f64 arithmetic needs shader-f64, which {cause}; use --device auto or cpu")
        self.notes[f"f64 arithmetic needs shader-f64, which {cause}, so this runs on NumPy"] = None
        return NumpyRunner(self.overrides, self.progress)


def device_name(runner: Runner) -> str:
    return runner.session.device.adapter.name if isinstance(runner, Executor) else "numpy"


def attempt(runner: Runner, work: Callable[[], T], can_restart: Callable[[], bool]) -> T:
    """Does the work. While the GPU runs out of memory, starts it again with a quarter as much."""
    while True:
        try:
            with np.errstate(all="ignore"):
                return work()
        except BaseException as error:
            if not isinstance(runner, Executor):
                raise
            runner.session.recover()
            if not isinstance(error, OutOfGpuMemory):
                raise
            cause = str(error)
        # Outside the handler, whose traceback would keep the old buffers alive.
        residency, smaller = runner.session.residency, min(runner.gpu_memory, runner.footprint) // 4
        if not can_restart() or (smaller < MIB // 4 and not (residency and residency.nbytes)):
            raise OutOfGpuMemory(f"{cause}; free some, lower --gpu-memory, or use --device cpu")
        if residency and residency.nbytes:
            residency.budget = residency.nbytes // 2
            residency.shrink_to(residency.budget)
        else:
            runner.limit_memory(smaller)
        runner.session.device.wait(0)
