"""Interrupts a job on the main thread, at a point that leaves the process fit for the next job.

Python raises a signal's exception wherever the thread happens to be. That can leave a lock held or a module half
imported, and a finalizer swallows it. A signal that comes just before a wait does not end the wait either. So the
signal is sent again and again, and is let pass until the moment is right.
"""

import signal
import sys
import threading
import traceback
from types import FrameType

assert sys.platform != "win32"  # As in protocol.py.

_LOCKING_MODULES = ("threading", "queue", "concurrent.futures._base", "concurrent.futures.thread")


class Interrupter:
    """For one job. It raises one KeyboardInterrupt at most, so that the job can clean up in peace."""

    def __init__(self) -> None:
        self._is_armed = False
        self._is_wanted = False  # Any other SIGINT is not for this job.
        self._last_seen: tuple[FrameType, int] | None = None

    def arm(self) -> None:
        """Call it on the main thread, which alone can be interrupted."""
        signal.signal(signal.SIGINT, self._on_signal)
        sys.unraisablehook = self._on_swallowed
        self._is_armed = True

    def disarm(self) -> None:
        self._is_armed, self._last_seen = False, None
        sys.unraisablehook = sys.__unraisablehook__

    def try_now(self) -> None:
        """Call it from another thread, repeatedly, until the job has ended."""
        self._is_wanted = True
        if self._is_armed:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def raise_if_wanted(self) -> None:
        """For a point that is known to be safe."""
        if self._is_armed and self._is_wanted:
            self._is_armed = False
            raise KeyboardInterrupt

    def _on_signal(self, _number: int, frame: FrameType | None) -> None:
        if self._is_armed and frame and self._is_safe(frame):
            self.raise_if_wanted()

    def _is_safe(self, frame: FrameType) -> bool:
        modules = [each.f_globals.get("__name__") for each, _line in traceback.walk_stack(frame)]
        if "importlib._bootstrap" in modules or modules[0] == __name__:
            return False
        # Code that takes locks may be left only while it waits, and then two signals find it at one instruction.
        before, self._last_seen = self._last_seen, (frame, frame.f_lasti)
        return modules[0] not in _LOCKING_MODULES or before == self._last_seen

    def _on_swallowed(self, lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            self._is_armed = True
        else:
            sys.__unraisablehook__(lost)
