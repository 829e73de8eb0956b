"""Opens each device once, and can begin while the rest of the command is still being imported."""

import threading
from contextlib import suppress
from typing import NamedTuple

from gpucli.gpu import adapters
from gpucli.gpu.adapters import Adapter
from gpucli.gpu.device import Buffer, Device, UnusableAdapter
from gpucli.ground.errors import Failure


class Refusal(NamedTuple):
    """Why work does not run on a GPU, and what the user can do about it."""

    cause: str
    remedy: str = adapters.NO_GPU_HINT


_opening = threading.Lock()
_devices: dict[int, Device] = {}
_refusals: dict[int, Refusal] = {}  # Of the adapters that could not be opened, by number.
_first_buffers: list[Buffer] = []  # They make wgpu fetch its first blocks of memory while imports are still under way.


def open_device(choice: str) -> Device | None:
    """The best that works among those that a `--device` value allows. None means NumPy."""
    with _opening:
        candidates = adapters.candidates(choice)
        working = next((adapter for adapter in candidates if why_unusable(adapter) is None), None)
    if working:
        return _devices[working.number]
    if choice in ("auto", "cpu"):
        return None
    raise no_device(choice)


def why_unusable(adapter: Adapter) -> Refusal | None:
    """Only opening it tells. If it works it stays open, and this gives None."""
    if adapter.number not in _devices and adapter.number not in _refusals:
        try:
            _devices[adapter.number] = Device(adapter)
        except UnusableAdapter as error:
            lacks_driver = adapter.backend == "OpenGL"
            remedy = adapters.NO_GPU_HINT if lacks_driver else "check its driver, and that it has memory to spare"
            _refusals[adapter.number] = Refusal(str(error), remedy)
    return _refusals.get(adapter.number)


def first_choice(choice: str) -> Adapter | None:
    """The adapter that `open_device` would try next. It opens nothing."""
    return next((adapter for adapter in adapters.candidates(choice) if adapter.number not in _refusals), None)


def passed_over(choice: str) -> Refusal | None:
    """Once `open_device` has run: why it did not take the best adapter, if it did not."""
    candidates = adapters.candidates(choice)
    return _refusals.get(candidates[0].number) if candidates else None


def no_device(choice: str) -> Failure:
    """For work that needs an adapter, when `open_device` has found none."""
    cause, remedy = passed_over(choice) or Refusal(f"no {'hardware ' if choice == 'gpu' else ''}GPU adapter found")
    return Failure(f"{cause}; {remedy}" + ("" if choice == "auto" else ", or use --device auto"))


def open_early(choice: str) -> None:
    def attempt() -> None:
        with suppress(Exception):  # The job tries again, and reports what goes wrong.
            if device := open_device(choice):
                _first_buffers.extend(device.buffer(4, usage) for usage in ("upload", "device", "download"))

    adapters.quieten_drivers()  # The environment must not change once two threads may be reading it.
    threading.Thread(target=attempt, name="start-up", daemon=True).start()
