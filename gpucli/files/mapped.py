"""Writes large pieces through a memory map. write() holds a lock on the whole file, so lanes would queue."""

import mmap
import os
from contextlib import suppress

import numpy as np

from gpucli.files.storage import write_all

SMALLEST_FILE = _SMALLEST_MAP = 4 << 20
_HUGE_PAGE = 2 << 20
# These keep the blocks that fallocate reserves. Elsewhere a full disk would show as SIGBUS.
_FILE_SYSTEMS = ("ext4", "xfs")


def is_worthwhile(descriptor: int) -> bool:
    with suppress(OSError, AttributeError), open("/proc/self/mountinfo", errors="replace") as mounts:
        device = os.fstat(descriptor).st_dev
        name = f"{os.major(device)}:{os.minor(device)}"
        return any(line.split()[2] == name and line.split(" - ")[1].split()[0] in _FILE_SYSTEMS for line in mounts)
    return False


def write(descriptor: int, offset: int, data: memoryview) -> None:
    # Small pieces too: one unallocated block makes ext4 flush the whole file when it replaces another.
    os.posix_fallocate(descriptor, offset, len(data))
    if len(data) < _SMALLEST_MAP:
        write_all(descriptor, data, offset)
        return
    skipped = offset % _HUGE_PAGE
    with mmap.mmap(descriptor, skipped + len(data), offset=offset - skipped) as memory:
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)  # Most of the gain: one fault for 512 pages.
        np.frombuffer(memory, np.uint8)[skipped:] = np.frombuffer(data, np.uint8)  # NumPy lets go of the GIL.
