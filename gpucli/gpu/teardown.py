"""Lets a command end without waiting for NVIDIA's driver to free its device, which takes 30 to 150 ms.

The driver does that when the last reference to its files goes. Linux releases the files that are registered with an
io_uring on a thread of its own, after the process has ended. So no process stays behind, and nothing else changes.
"""

import ctypes
import os
import sys
from contextlib import suppress

_IO_URING_SETUP, _IO_URING_REGISTER = 425, 427  # The same on x86-64 and Arm.
_REGISTER_FILES, _PARAMETERS_SIZE = 2, 120
_PR_GET_SECCOMP = 21


def leave_to_the_system(prefix: str = "/dev/nvidia") -> bool:
    """Hands over the open files whose paths start so, and tells whether it could. If not, the exit waits for them."""
    held = _descriptors_of(prefix) if sys.platform == "linux" else []
    if not held:
        return False
    library = ctypes.CDLL(None)
    if library.prctl(_PR_GET_SECCOMP, 0, 0, 0, 0):  # A filter, such as Docker's, may kill a process for asking.
        return False
    ring = library.syscall(_IO_URING_SETUP, 1, ctypes.create_string_buffer(_PARAMETERS_SIZE))
    files = (ctypes.c_int * len(held))(*held)
    return bool(ring >= 0 and not library.syscall(_IO_URING_REGISTER, ring, _REGISTER_FILES, files, len(held)))


def _descriptors_of(prefix: str) -> list[int]:
    found = []
    with suppress(OSError):  # There may be no /proc.
        for name in os.listdir("/proc/self/fd"):
            with suppress(OSError):  # That of the listing itself is closed by now.
                if os.readlink(f"/proc/self/fd/{name}").startswith(prefix):
                    found.append(int(name))
    return found
