"""A path to write, such that a file appears whole or not at all."""

import functools
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpucli import effects
from gpucli.errors import BadInput, from_os_error
from gpucli.files import mapped
from gpucli.files.storage import write_all

STANDARD_OUTPUT = ("-", "/dev/stdout")
_BINARY = getattr(os, "O_BINARY", 0)
_WRITE = os.O_WRONLY | _BINARY


class Destination:
    """Opened before the work, so that a bad path fails first.

    A regular file is written under no name (or a hidden one) and renamed at the end. Pipes and
    devices are written in place.
    """

    def __init__(self, path: str, named: bool = False, in_place: bool = False) -> None:
        self.path = path
        self.temporary: str | None = None
        self.is_stream = False
        self.written = 0
        self._final: str | None = None
        with self._writing():
            self._descriptor = os.open(path, _WRITE | os.O_TRUNC) if in_place else self._open(named)

    @property
    def is_file(self) -> bool:
        return self._final is not None

    @functools.cached_property
    def _maps_well(self) -> bool:
        return self.is_file and mapped.is_worthwhile(self._descriptor)

    def write(self, offset: int, data: memoryview) -> None:
        with self._writing():
            if self.is_stream:
                assert offset == self.written, "a pipe must be written in order"
                effects.announce(may_block=True)
                self.written += len(data)
            elif offset + len(data) >= mapped.SMALLEST_FILE and data and self._maps_well:
                return mapped.write(self._descriptor, offset, data)
            return write_all(self._descriptor, data, None if self.is_stream else offset)

    def reserve(self, size: int) -> None:
        """Empties the file, and finds out now if the disk is too small."""
        if self.is_file:
            with self._writing():
                if os.fstat(self._descriptor).st_size:  # ext4 flushes a truncated file when it is closed.
                    os.ftruncate(self._descriptor, 0)
                if size > 1 << 20 and hasattr(os, "posix_fallocate"):
                    _allocate(self._descriptor, size)

    def commit(self) -> None:
        if self._final is None:
            return
        effects.announce()
        with self._writing():
            if self.temporary is None:
                self.temporary = _hidden_name(self._final)
                folder = os.open("/proc/self/fd", os.O_RDONLY)
                try:
                    os.link(str(self._descriptor), self.temporary, src_dir_fd=folder, follow_symlinks=True)
                finally:
                    os.close(folder)
            self._close_descriptor()  # Network file systems report a full disk only now.
            with suppress(FileNotFoundError):
                os.chmod(self.temporary, stat.S_IMODE(os.stat(self._final).st_mode))
            os.replace(self.temporary, self._final)
            self.temporary = None

    def close(self) -> None:
        with suppress(OSError):
            self._close_descriptor()
        if self.temporary:
            with suppress(OSError):
                os.unlink(self.temporary)

    def _close_descriptor(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _open(self, named: bool) -> int:
        if self.path in STANDARD_OUTPUT:
            if os.isatty(1):
                raise BadInput("will not write binary data to a terminal; pipe it, or name a file")
            self.is_stream = True
            return os.dup(1)
        if self.path.endswith(os.sep) or not self.path or os.path.isdir(self.path):
            raise BadInput(f"cannot write {self.path!r}: it is a directory; name a file")
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            self.is_stream = not os.path.samefile(self.path, os.devnull)
            if self.is_stream:
                effects.announce(may_block=True)
            return os.open(self.path, _WRITE)
        self._final = os.path.realpath(self.path)  # Through a symbolic link, not over it.
        with suppress(FileNotFoundError):  # A protected file, or a name that is too long.
            os.stat(self._final)
            if not os.access(self._final, os.W_OK):
                raise BadInput(f"cannot write {self.path}: permission denied")
        if not named and hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with suppress(OSError):  # Not every file system has it.
                return os.open(os.path.dirname(self._final), os.O_RDWR | os.O_TMPFILE, 0o666)
        self.temporary = _hidden_name(self._final)
        return os.open(self.temporary, os.O_RDWR | _BINARY | os.O_CREAT | os.O_EXCL, 0o666)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise from_os_error(f"cannot write {self.path}", error) from error


def _allocate(descriptor: int, size: int) -> None:
    import errno

    try:
        os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise


def _hidden_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".gpucli-{os.urandom(6).hex()}.tmp")
