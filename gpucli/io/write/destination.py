"""A path to write, such that a file appears whole or not at all."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from gpucli.ground import effects, signals
from gpucli.ground.errors import BadInput, ReaderGone, from_os_error
from gpucli.ground.streams import is_terminal
from gpucli.io.source import Source
from gpucli.io.storage import open_handles
from gpucli.io.storage.descriptors import BINARY, write_all
from gpucli.io.write import mapped

STANDARD_OUTPUT = ("-", "/dev/stdout")
_WRITE = os.O_WRONLY | BINARY
_COPIED_BLOCK, _COPYING_THREADS = 16 << 20, 8


class Destination:
    """Opened before the work, so that a bad path fails first.

    A regular file is written under no name (or a hidden one) and renamed at the end. Pipes and
    devices are written in place.
    """

    def __init__(
        self, path: str, named: bool = False, in_place: bool = False, is_text: bool = False, is_check: bool = False
    ) -> None:
        """`named` gives the temporary file a name, which other processes can then open `in_place`.

        When the reader of stdout goes away, writing raises ReaderGone, unless the job `is_check` and must go on.
        """
        self.path = path
        self.temporary: str | None = None
        self.is_stream = False
        self.written = 0  # To a stream.
        self._is_check = is_check
        self._final: str | None = None
        self._mapper: mapped.Mapper | None = None
        self._descriptor = -1
        signals.cleanups.append(self._remove_temporary)
        try:
            with self._writing():
                self._descriptor = os.open(path, _WRITE | os.O_TRUNC) if in_place else self._open(named, is_text)
        except BaseException:
            self.close()
            raise

    @property
    def is_file(self) -> bool:
        return self._final is not None

    @property
    def folder(self) -> str | None:
        """Where a regular file will lie."""
        return self._final and os.path.dirname(self._final)

    def write(self, offset: int, data: memoryview) -> None:
        """From any thread, unless it `is_stream`: that takes its bytes in order."""
        with self._writing():
            if self.is_stream:
                assert offset == self.written, "a pipe must be written in order"
                effects.announce(may_block=True)
                self.written += len(data)
                write_all(self._descriptor, data)
            elif self.is_file and offset + len(data) >= mapped.SMALLEST_FILE:
                self._mapper = self._mapper or mapped.Mapper(self._descriptor)
                self._mapper.write(offset, data)
            else:
                write_all(self._descriptor, data, offset)

    def reserve(self, size: int) -> None:
        """Empties the file, and finds out now if the disk is too small."""
        if self.is_file:
            with self._writing():
                if os.fstat(self._descriptor).st_size:  # ext4 flushes a truncated file when it is closed.
                    os.ftruncate(self._descriptor, 0)
                if size > 1 << 20:
                    mapped.allocate(self._descriptor, 0, size)

    def commit(self, synced: bool = False) -> None:
        """Gives a regular file its name. Without this, `close` leaves any earlier file as it was.

        Unless it is `synced` to disk first, a power cut may leave neither the earlier file nor this one.
        """
        if self._final is None:
            return
        effects.announce()
        with self._writing():
            if synced:
                os.fsync(self._descriptor)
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
            try:
                os.replace(self.temporary, self._final)
            except PermissionError:  # As on Windows, if it is one of the inputs.
                open_handles.let_go_of(self._final)
                os.replace(self.temporary, self._final)
            self.temporary = None

    def close(self) -> None:
        with suppress(OSError):
            self._close_descriptor()
        self._remove_temporary()
        with suppress(ValueError):
            signals.cleanups.remove(self._remove_temporary)

    def _remove_temporary(self) -> None:
        if self.temporary:
            with suppress(OSError):
                if sys.platform == "win32" and self._descriptor >= 0:
                    # An open file cannot be removed there. After Ctrl-C lanes may still write, so give them NUL.
                    os.dup2(os.open(os.devnull, _WRITE), self._descriptor)
                os.unlink(self.temporary)

    def _close_descriptor(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _open(self, named: bool, is_text: bool) -> int:
        if self.path in STANDARD_OUTPUT:
            if is_terminal(1) and not is_text:
                raise BadInput("will not write binary data to a terminal; pipe it, name a file, or add --to csv")
            self.is_stream = True
            return os.dup(1)
        if self.path.endswith(os.sep) or not self.path or os.path.isdir(self.path):
            raise BadInput(f"cannot write {self.path!r}: it is a directory; name a file")
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            self.is_stream = not _is_null_device(self.path)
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
        return os.open(self.temporary, os.O_RDWR | BINARY | os.O_CREAT | os.O_EXCL, 0o666)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Any other pipe that closes early has lost output that was asked for.
            if not (isinstance(error, BrokenPipeError) and self._is_standard_output()):
                raise from_os_error(f"cannot write {self.path}", error) from error
            if not self._is_check:
                raise ReaderGone from None

    def _is_standard_output(self) -> bool:
        if sys.platform == "win32":  # There, all pipes pass for the same file.
            return self.path in STANDARD_OUTPUT
        return os.path.sameopenfile(self._descriptor, 1)


class DestinationWriter(io.RawIOBase):
    """A destination as a binary file, for libraries that want one."""

    def __init__(self, destination: Destination) -> None:
        self._destination, self._position = destination, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if self._destination.is_stream or whence != os.SEEK_SET:
            raise io.UnsupportedOperation("seek")
        self._position = offset
        return offset

    def write(self, data: Any) -> int:
        piece = memoryview(data).cast("B")
        self._destination.write(self._position, piece)
        self._position += len(piece)
        return len(piece)

    def copy(self, source: Source) -> None:
        """Writes the source's bytes, on several threads where they need not come in order."""

        def copy_block(start: int) -> None:
            block = np.empty(min(_COPIED_BLOCK, source.nbytes - start), np.uint8).data
            source.storage.read(source.offset + start, block)
            self._destination.write(self._position + start, block)

        starts = range(0, source.nbytes, _COPIED_BLOCK)
        if self._destination.is_stream or len(starts) < 2:
            for start in starts:
                copy_block(start)
        else:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(_COPYING_THREADS) as pool:
                list(pool.map(copy_block, starts))
        self._position += source.nbytes


def _is_null_device(path: str) -> bool:
    if sys.platform == "win32":  # There, all devices and pipes pass for the same file.
        return os.path.abspath(path).lower() == r"\\.\nul"
    return os.path.samefile(path, os.devnull)


def _hidden_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".gpucli-{os.urandom(6).hex()}.tmp")
