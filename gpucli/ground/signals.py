"""Ctrl-C, SIGTERM and SIGHUP end the process at once, with 128 plus the signal's number.

Python runs a handler only between bytecodes, so a long compile would hold it up. A thread watches
instead: it runs the `cleanups` and exits. The thin client imports this, so it stays lean.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would pull in enum.
import os
import sys
import time

TYPE_CHECKING = False  # `typing` is too slow an import as well.
if TYPE_CHECKING:
    from collections.abc import Callable

_CLEANUP_SECONDS = 0.3  # A cleanup that prints may block on a full pipe.

cleanups: "list[Callable[[], object]]" = []  # Run last to first, on another thread.
exit_code = 0  # Set once a signal has arrived.
_is_watched = _unwinds = False


def catch() -> None:
    """Enough by itself until there is something to clean up. Signals that were being ignored still are."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(_signal, name) and _signal.getsignal(getattr(_signal, name)) != _signal.SIG_IGN:
            _signal.signal(getattr(_signal, name), _on_signal)


def watch() -> None:
    """Starts the thread, without which a signal runs no `cleanups`. Call it once, on the main thread, after `catch`."""
    import threading

    global _is_watched
    if sys.platform != "win32":
        import _socket as sockets  # `socket` would spend milliseconds on its enums.
    else:
        import socket as sockets
    alarm, bell = sockets.socketpair()
    bell.setblocking(False)
    _signal.set_wakeup_fd(bell.detach())

    def wait_and_leave() -> None:
        number = alarm.recv(1)[0]
        while _unwinds:
            number = alarm.recv(1)[0]
        clean_up_and_exit(128 + number)

    threading.Thread(target=wait_and_leave, name="signals", daemon=True).start()
    _is_watched = True


def clean_up_and_exit(code: int) -> None:
    """From any thread, whatever the others are doing."""
    import threading

    def clean_up() -> None:
        for cleanup in cleanups[::-1]:
            cleanup()

    cleaner = threading.Thread(target=clean_up, daemon=True)
    cleaner.start()
    cleaner.join(_CLEANUP_SECONDS)
    os._exit(code)


def unwind_from_now() -> None:
    """Makes signals raise KeyboardInterrupt instead, for work that must stop in good order: a cluster's, a server's."""
    global _unwinds
    _unwinds = True


def stop_unwinding() -> None:
    global _unwinds
    _unwinds = False


def _on_signal(number: int, _frame: object) -> None:
    global exit_code
    exit_code = 128 + number
    if _unwinds:
        raise KeyboardInterrupt
    if _is_watched:
        time.sleep(2 * _CLEANUP_SECONDS)  # So that nothing more is made or printed while the watcher cleans up.
    os._exit(exit_code)
