"""Opens each device once, and can begin while the rest of the command is still being imported."""

import threading
from contextlib import suppress

from gpucli.gpu import adapters
from gpucli.gpu.adapters import Adapter
from gpucli.gpu.device import Device, UnusableAdapter
from gpucli.ground.errors import Failure

_opening = threading.Lock()
_devices: dict[int, Device] = {}
_refusals: dict[int, str] = {}  # Why an adapter could not be opened, by its number.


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


def why_unusable(adapter: Adapter) -> str | None:
    """Only opening it tells. If it works it stays open, and this gives None."""
    if adapter.number not in _devices and adapter.number not in _refusals:
        try:
            _devices[adapter.number] = Device(adapter)
        except UnusableAdapter as refusal:
            _refusals[adapter.number] = str(refusal)
    return _refusals.get(adapter.number)


def first_choice(choice: str) -> Adapter | None:
    """The adapter that `open_device` would try next. It opens nothing."""
    return next((adapter for adapter in adapters.candidates(choice) if adapter.number not in _refusals), None)


def passed_over(choice: str) -> str | None:
    """Once `open_device` has run: why it did not take the best adapter, if it did not."""
    return next((_refusals.get(best.number) for best in adapters.candidates(choice)), None)


def no_device(choice: str) -> Failure:
    """For work that needs an adapter, when `open_device` has found none."""
    cause = passed_over(choice) or f"no {'hardware ' if choice == 'gpu' else ''}GPU adapter found"
    return Failure(f"{cause}; {adapters.NO_GPU_HINT}" + ("" if choice == "auto" else ", or use --device auto"))


def open_early(choice: str) -> None:
    def attempt() -> None:
        with suppress(Exception):  # The job tries again, and reports what goes wrong.
            open_device(choice)

    adapters.quieten_drivers()  # The environment must not change once two threads may be reading it.
    threading.Thread(target=attempt, name="start-up", daemon=True).start()
