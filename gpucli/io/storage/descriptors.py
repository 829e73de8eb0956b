"""Whole reads and writes on file descriptors, where a system call may do only a part.

Any number of threads may share a descriptor for those that take an offset. All of them let OSError through.
"""

import os
import select
import threading
from collections.abc import Sequence

from gpucli.ground import streams

BINARY = getattr(os, "O_BINARY", 0)  # Without it, Windows translates line ends.
READ_ONLY = os.O_RDONLY | BINARY
_MOST_BUFFERS = 1024  # IOV_MAX, on Linux, macOS and the BSDs.
_seeking = threading.Lock()  # For systems with no call that reads or writes at an offset.


def read_at(descriptor: int, offset: int, into: memoryview) -> int:
    """Fills `into` unless the file ends first. Returns the number of bytes read."""
    done = 0
    while done < len(into):
        if hasattr(os, "preadv"):
            got = os.preadv(descriptor, [into[done:]], offset + done)
        else:
            with _seeking, open(descriptor, "rb", buffering=0, closefd=False) as file:
                file.seek(offset + done)
                got = file.readinto(into[done:])
        if not got:
            break
        done += got
    return done


def read_scattered_at(descriptor: int, offset: int, buffers: Sequence[memoryview]) -> bool:
    """Fills the buffers with consecutive bytes. Returns False if the file ends first."""
    filled = 0
    while filled < len(buffers):
        batch = buffers[filled : filled + _MOST_BUFFERS]
        got = os.preadv(descriptor, batch, offset) if hasattr(os, "preadv") else 0
        for buffer in batch:
            size = len(buffer)
            is_short = got < size
            if is_short and read_at(descriptor, offset + got, buffer[got:]) < size - got:
                return False
            filled, offset, got = filled + 1, offset + size, got - size
            if is_short:
                break
    return True


def write_all(descriptor: int, data: memoryview, offset: int | None = None) -> None:
    """With no offset it writes at the descriptor's own position, as a pipe needs."""
    done = 0
    while done < len(data):
        if offset is None:
            try:
                done += streams.write(descriptor, data[done:])
            except BlockingIOError:  # The parent left this pipe non-blocking.
                select.select([], [descriptor], [])
        elif hasattr(os, "pwrite"):
            done += os.pwrite(descriptor, data[done:], offset + done)
        else:
            with _seeking:
                os.lseek(descriptor, offset + done, os.SEEK_SET)
                done += os.write(descriptor, data[done:])
