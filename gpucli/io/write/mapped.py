"""Writes large pieces through a memory map. write() holds a lock on the whole file, so lanes would queue."""

import errno
import mmap
import os
import sys
from contextlib import suppress

import numpy as np

from gpucli.io.storage.base import ScratchFile
from gpucli.io.storage.descriptors import write_all

SMALLEST_FILE = _SMALLEST_MAP = 4 << 20
_HUGE_PAGE = 2 << 20
# These keep the blocks that fallocate reserves. Elsewhere a full disk would show as SIGBUS.
_FILE_SYSTEMS = ("ext4", "xfs")


def allocate(descriptor: int, offset: int, size: int) -> bool:
    """Reserves disk space, where the system can. Raises OSError if there is too little."""
    if not hasattr(os, "posix_fallocate"):
        return False
    try:
        os.posix_fallocate(descriptor, offset, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise
        return False
    return True


class Mapper:
    """Writes to one regular file, from any thread: by maps where that is safe and allowed, else by write()."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._may_map = _keeps_reservations(descriptor)

    def write(self, offset: int, data: memoryview) -> None:
        # Small pieces too: one unallocated block makes ext4 flush the whole file when it replaces another.
        if self._may_map and allocate(self._descriptor, offset, len(data)) and len(data) >= _SMALLEST_MAP:
            try:
                self._write_mapped(offset, data)
                return
            except OSError:  # A sandbox or a limit on address space can refuse the map.
                self._may_map = False
        write_all(self._descriptor, data, offset)

    def _write_mapped(self, offset: int, data: memoryview) -> None:
        skipped = offset % _HUGE_PAGE
        with mmap.mmap(self._descriptor, skipped + len(data), offset=offset - skipped) as memory:
            if sys.platform == "linux":
                with suppress(OSError):
                    memory.madvise(mmap.MADV_HUGEPAGE)  # Most of the gain: one fault for 512 pages.
            np.frombuffer(memory, np.uint8)[skipped:] = np.frombuffer(data, np.uint8)  # NumPy lets go of the GIL.


class MappedScratchFile(ScratchFile):
    """For large results, which several lanes write at once."""

    def __init__(self, folder: str | None = None) -> None:
        super().__init__(folder)
        self._mapper = Mapper(self._file.fileno())

    def _put(self, offset: int, data: memoryview) -> None:
        self._mapper.write(offset, data)


def _keeps_reservations(descriptor: int) -> bool:
    if sys.platform != "linux":
        return False
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        device = os.fstat(descriptor).st_dev
        name = f"{os.major(device)}:{os.minor(device)}"
        return any(line.split()[2] == name and line.split(" - ")[1].split()[0] in _FILE_SYSTEMS for line in mounts)
    return False
