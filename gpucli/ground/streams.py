"""Terminals and pipes, made to behave on Windows as they do elsewhere."""

import errno
import io
import os
import select
import stat
import sys
import time
from typing import Any

_SHOW_ESCAPE_CODES = 0x4  # ENABLE_VIRTUAL_TERMINAL_PROCESSING, among a console's modes.
_POLL_SECONDS = 0.005


def is_terminal(descriptor: int) -> bool:
    if sys.platform == "win32":  # There, NUL passes for a tty too.
        return os.isatty(descriptor) and _console_mode(descriptor) is not None
    return os.isatty(descriptor)


def write(descriptor: int, data: Any) -> int:
    """As os.write. A pipe whose reader has gone raises BrokenPipeError, although Windows calls that EINVAL."""
    try:
        return os.write(descriptor, data)
    except OSError as error:
        if error.errno == errno.EINVAL and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise


def becomes_readable(pipe: int, seconds: float) -> bool:
    """Whether the pipe has bytes within that time. Once it has ended, this may also be true, or raise OSError."""
    if sys.platform == "win32":  # There, select takes only sockets.
        import _winapi
        import msvcrt

        deadline = time.monotonic() + seconds
        while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0]:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True
    return bool(select.select([pipe], [], [], seconds)[0])


class _Redirected(io.FileIO):
    """Standard output or error, when that is a file, a pipe or NUL."""

    def isatty(self) -> bool:
        return False

    def write(self, data: Any) -> int:
        return write(self.fileno(), data)


def redirected(descriptor: int, encoding: str) -> io.TextIOWrapper:
    """A text stream that is no terminal, tells of a closed pipe as `write` does, and ends lines with LF alone."""
    binary = io.BufferedWriter(_Redirected(descriptor, "w", closefd=False))
    return io.TextIOWrapper(binary, encoding, "backslashreplace", newline="\n", line_buffering=descriptor == 2)


if sys.platform == "win32":
    _replaced: list[object] = []  # Kept, since one that stands in for a closed stream owns its descriptor.

    def adapt_standard_streams() -> None:
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if is_terminal(stream.fileno()):
                _show_escape_codes(stream.fileno())
            else:
                _replaced.append(stream)
                setattr(sys, name, redirected(stream.fileno(), stream.encoding))

    def _console_mode(descriptor: int) -> int | None:
        import ctypes
        import msvcrt

        mode, handle = ctypes.c_ulong(), ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        return mode.value if ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(mode)) else None

    def _show_escape_codes(descriptor: int) -> None:
        """Unless it is asked, the classic console prints colours and the progress bar's codes as text."""
        import ctypes
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        ctypes.windll.kernel32.SetConsoleMode(handle, (_console_mode(descriptor) or 0) | _SHOW_ESCAPE_CODES)
