"""Decides whether a file's fingerprint can vouch for its contents.

Every write moves the change time, which no program can set back. That leaves two gaps: a write in
the same clock tick as the last, and a writer that is still at work.
"""

import os
import sys
import time
from typing import NamedTuple

from gpucli.io.storage.base import DiskFile, Fingerprint

_TICK_NS = 20_000_000  # Twice the slowest Linux clock tick.
_COARSE_TICK_NS = 2_000_000_000  # For file systems that keep whole seconds.


class FileVersion(NamedTuple):
    path: str
    fingerprint: Fingerprint

    def is_current(self) -> bool:
        try:
            return Fingerprint.of(os.stat(self.path)) == self.fingerprint
        except OSError:
            return False


def is_settled(file: DiskFile) -> bool:
    """Whether any change from now on will show in the fingerprint. Waits out a short tick."""
    changed = file.fingerprint.changed_ns
    wait = changed + (_TICK_NS if changed % 10**9 else _COARSE_TICK_NS) - time.time_ns()
    if wait > _TICK_NS:
        return False
    if wait > 0:
        time.sleep(wait / 1e9)
    return FileVersion(file.path, file.fingerprint).is_current() and not _has_writer(file)


def _has_writer(file: DiskFile) -> bool:
    """Linux refuses a read lease while anyone has the file open or mapped for writing."""
    if sys.platform != "linux":
        return False
    import fcntl
    import signal

    try:
        with open(file.path, "rb", buffering=0) as opened:  # Closing it ends the lease.
            # A writer that arrives meanwhile would send SIGIO, which kills. SIGURG is ignored.
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:  # Someone else's file, or a file system without leases.
        pass
    return False
