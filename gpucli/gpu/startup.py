"""Opens each device once, and can begin while the rest of the command is still being imported."""

import threading
from contextlib import suppress

from gpucli.gpu import adapters
from gpucli.gpu.device import Device

_opening = threading.Lock()
_devices: dict[int, Device] = {}


def open_device(choice: str) -> Device | None:
    with _opening:
        adapter = adapters.choose(choice)
        if adapter is None:
            return None
        if adapter.number not in _devices:
            _devices[adapter.number] = Device(adapter)
        return _devices[adapter.number]


def open_early(choice: str) -> None:
    def attempt() -> None:
        with suppress(Exception):  # The job tries again, and reports what goes wrong.
            open_device(choice)

    adapters.quieten_drivers()  # The environment must not change once two threads may be reading it.
    threading.Thread(target=attempt, name="start-up", daemon=True).start()
