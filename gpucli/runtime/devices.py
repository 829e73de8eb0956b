"""Chooses where an operation runs, and retries it in less GPU memory or with portable kernels."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from gpucli.gpu import startup
from gpucli.gpu.kernels import KernelRefused
from gpucli.gpu.startup import Refusal
from gpucli.gpu.tuning import Overrides, tune
from gpucli.ground.errors import BadInput, Failure, OutOfGpuMemory
from gpucli.runtime.executor import Executor, Fallback
from gpucli.runtime.numpy_runner import NumpyRunner
from gpucli.runtime.progress import Progress
from gpucli.runtime.runners import Runner
from gpucli.runtime.session import Session, session_for
from gpucli.types.results import Note

T = TypeVar("T")

_ONLY_SOFTWARE = Refusal("only a software adapter was found, which is slow on large input")


class Needs(NamedTuple):
    """What the work on one input asks of its device."""

    f64: bool = False
    adapter: bool = False  # It has no twin in NumPy, as a user's WGSL has not.
    only_copies: bool = False  # Then no device is opened.
    outgrows_software: bool = False  # NumPy would be much faster than a software adapter, and would do as well.


class Placement:
    """The `--device` choice and the tuning options, resolved when first needed."""

    def __init__(self, choice: str, overrides: Overrides, progress: Progress | None = None) -> None:
        self.choice, self.overrides, self.progress = choice, overrides, progress
        self.may_use_numpy_for_f64 = choice == "auto"
        self.notes: dict[Note, None] = {}  # Why the work runs where it does: each reason once, in order.
        self._tuned_kernel_was_refused = False

    @functools.cached_property
    def session(self) -> Session | None:
        device = startup.open_device(self.choice)
        return session_for(device) if device else None

    def executor(self, needs: Needs) -> Executor | None:
        """A new one, unless the work cannot or should not run on an adapter."""
        if needs.only_copies:
            return None
        session, refusal = self.session, startup.passed_over(self.choice)
        if session is None:
            self._do_without_adapter(needs, refusal or Refusal("no GPU adapter found"))
            return None
        adapter = session.device.adapter
        if self.choice == "auto" and needs.outgrows_software and not needs.adapter and not adapter.is_hardware:
            self._note_stand_in(refusal or _ONLY_SOFTWARE, "NumPy")
            return None
        tuning = tune(adapter, self.overrides)
        if needs.f64 and not tuning.has_f64:
            self._do_without_f64(needs, "--portable turns off" if self.overrides.portable else f"{adapter.name} lacks")
            return None
        if refusal and adapter.is_hardware:  # It may be the same GPU, so the backend tells them apart.
            self.notes[Note(f"{refusal.cause}, so this runs on {adapter.name} through {adapter.backend}")] = None
        elif refusal:
            self._note_stand_in(refusal, adapter.name)
        portable = tune(adapter, self.overrides._replace(portable=True))._replace(has_f64=needs.f64)
        fallback = Fallback(portable, self._note_fallback)
        return Executor(session, portable if self._tuned_kernel_was_refused else tuning, self.progress, fallback)

    def runner(self, needs: Needs) -> Runner:
        return self.executor(needs) or NumpyRunner(self.overrides, self.progress)

    def _do_without_adapter(self, needs: Needs, refusal: Refusal) -> None:
        if needs.adapter and self.choice == "cpu":
            raise BadInput("WGSL cannot run on --device cpu; use --device wgpu")
        if needs.adapter:
            raise startup.no_device(self.choice)
        if self.choice == "auto":
            self._note_stand_in(refusal, "NumPy")

    def _do_without_f64(self, needs: Needs, cause: str) -> None:
        lack = f"f64 arithmetic needs shader-f64, which {cause}"
        if needs.adapter:
            raise Failure(lack)
        if not self.may_use_numpy_for_f64:
            raise Failure(f"{lack}; use --device auto or cpu")
        self.notes[Note(f"{lack}, so this runs on NumPy")] = None

    def _note_stand_in(self, refusal: Refusal, stand_in: str) -> None:
        text = f"{refusal.cause}, so this runs on {stand_in}; to use a GPU, {refusal.remedy}"
        self.notes[Note(text, is_hint=True)] = None

    def _note_fallback(self) -> None:
        self._tuned_kernel_was_refused = True
        self.notes[Note("the driver refused a tuned kernel, so this runs on the portable ones")] = None


def device_name(runner: Runner) -> str:
    return runner.session.device.adapter.name if isinstance(runner, Executor) else "numpy"


def attempt(runner: Runner, work: Callable[[], T], can_restart: Callable[[], bool]) -> T:
    """Does the work. While the GPU runs out of memory, starts it again with less.

    If the driver refuses a tuned kernel, starts it again with the portable ones. `can_restart` is asked only after
    such a failure, and must say no once the work has used a pipe.
    """
    while True:
        try:
            with np.errstate(all="ignore"):
                return work()
        except BaseException as error:
            if not isinstance(runner, Executor):
                raise
            runner.session.recover()
            if isinstance(error, KernelRefused):
                runner.fall_back(error, can_restart())
                continue
            if not isinstance(error, OutOfGpuMemory):
                raise
            cause = str(error)
        # Outside the handler, whose traceback would keep the old buffers alive.
        if not can_restart() or not runner.use_less_memory():
            raise OutOfGpuMemory(f"{cause}; free some, lower --gpu-memory, or use --device cpu")
        runner.session.device.wait(0)
