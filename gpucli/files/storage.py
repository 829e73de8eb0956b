"""Places that bytes come from. Each can fill memory with any range of them."""

import bisect
import itertools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gpucli import effects
from gpucli.errors import BadInput, from_os_error

COPY_BLOCK = 4 << 20
_seeking = threading.Lock()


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


def write_all(descriptor: int, data: memoryview, offset: int | None = None) -> None:
    done = 0
    while done < len(data):
        if offset is None:
            done += os.write(descriptor, data[done:])
        elif hasattr(os, "pwrite"):
            done += os.pwrite(descriptor, data[done:], offset + done)
        else:
            with _seeking:
                os.lseek(descriptor, offset + done, os.SEEK_SET)
                done += os.write(descriptor, data[done:])


class Storage(ABC):
    size: int | None  # None until a pipe has ended.
    sequential = False  # Cheap to read only in order, by one thread.
    once = False  # Cannot be read again.

    @abstractmethod
    def read(self, offset: int, into: memoryview) -> None: ...

    def peek(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes, fewer at the end. For headers: a pipe can still be read from its start."""
        assert self.size is not None
        data = bytearray(max(0, min(size, self.size - offset)))
        self.read(offset, memoryview(data))
        return bytes(data)

    @property
    def identity(self) -> Hashable | None:
        """Equal only for equal contents, as far as file metadata tells. None if unknown."""
        return None

    def files(self) -> list["DiskFile"]:
        return []


class Fingerprint(NamedTuple):
    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    @staticmethod
    def of(status: os.stat_result) -> "Fingerprint":
        return Fingerprint(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class DiskFile(Storage):
    """A regular file. Once parked or pickled it holds no descriptor, and is reopened for each read."""

    size: int

    def __init__(self, path: str, descriptor: int) -> None:
        self.path = os.path.abspath(path)
        self.fingerprint = Fingerprint.of(os.fstat(descriptor))
        self.size = self.fingerprint.size
        self._descriptor: int | None = descriptor
        self._close = weakref.finalize(self, os.close, descriptor)

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "fingerprint": self.fingerprint, "size": self.size, "_descriptor": None}

    @property
    def identity(self) -> Hashable:
        return self.fingerprint

    def files(self) -> list["DiskFile"]:
        return [self]

    def park(self, force: bool = False) -> None:
        """Gives up the descriptor, if the path leads back: a process may hold fewer than there are shards."""
        with suppress(OSError):
            if self._descriptor is not None and (force or os.stat(self.path).st_ino == self.fingerprint.inode):
                self._descriptor = None
                self._close()

    def read_ahead(self) -> None:
        """Starts the disk on the first part of a large file, while the device comes up."""
        if self._descriptor is not None and self.size > COPY_BLOCK and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                os.posix_fadvise(self._descriptor, 0, 64 << 20, os.POSIX_FADV_WILLNEED)

    def read(self, offset: int, into: memoryview) -> None:
        descriptor = self._reopen() if self._descriptor is None else self._descriptor
        try:
            if read_at(descriptor, offset, into) < len(into):
                raise BadInput("the file shrank while it was being read; run again once it is complete")
        except OSError as error:
            raise from_os_error("cannot read", error) from error
        finally:
            if self._descriptor is None:
                os.close(descriptor)

    def _reopen(self) -> int:
        try:
            descriptor = os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        except OSError as error:
            raise from_os_error(f"cannot open {self.path}", error) from error
        # Another machine has its own device and inode numbers for a shared file.
        now = Fingerprint.of(os.fstat(descriptor))
        if (now.size, now.modified_ns) != (self.size, self.fingerprint.modified_ns):
            os.close(descriptor)
            raise BadInput(f"{self.path} is not the file that the job began with; run again once it is complete")
        return descriptor


class Pipe(Storage):
    sequential = once = True

    def __init__(self, descriptor: int) -> None:
        self.size = None
        self._file = open(descriptor, "rb", buffering=0)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._head = b""
        self._position = 0

    def peek(self, offset: int, size: int) -> bytes:
        more = bytearray(max(0, offset + size - len(self._head)))
        self._head += more[: self._take(memoryview(more))]
        return self._head[offset : offset + size]

    def read(self, offset: int, into: memoryview) -> None:
        known = self._head[offset : offset + len(into)]
        into[: len(known)] = known
        if len(known) < len(into):
            assert offset + len(known) == self._position, "a pipe must be read in order"
            if self._take(into[len(known) :]) < len(into) - len(known):
                raise BadInput(f"truncated: the input ended after {self._position} bytes, before its data did")

    def spooled(self) -> "ScratchFile":
        copy = ScratchFile()
        copy.write(0, memoryview(self._head))
        block = memoryview(bytearray(COPY_BLOCK))
        while got := self._take(block):
            copy.write(copy.size, block[:got])
        return copy

    def _take(self, into: memoryview) -> int:
        effects.announce(may_block=True)
        done = 0
        try:
            while done < len(into) and (got := self._file.readinto(into[done:])):
                done += got
        except OSError as error:
            raise from_os_error("cannot read", error) from error
        self._position += done
        return done


class ScratchFile(Storage):
    """A temporary file without a name, so it disappears however the process ends."""

    size: int

    def __init__(self) -> None:
        import tempfile

        self.size = 0
        self._growing = threading.Lock()
        try:
            # Not tempfile's cached choice: a server's clients each have their own TMPDIR.
            folder = os.environ.get("TMPDIR", "")
            self._file = tempfile.TemporaryFile(dir=folder if os.path.isdir(folder) else None)  # noqa: SIM115
        except OSError as error:
            raise from_os_error("cannot make a temporary file (TMPDIR says where)", error) from error
        weakref.finalize(self, self._file.close)

    def write(self, offset: int, data: memoryview) -> None:
        try:
            write_all(self._file.fileno(), data, offset)
        except OSError as error:
            raise from_os_error("cannot write a temporary file (TMPDIR says where)", error) from error
        with self._growing:
            self.size = max(self.size, offset + len(data))

    def read(self, offset: int, into: memoryview) -> None:
        got = read_at(self._file.fileno(), offset, into)
        assert got == len(into)


class Extent(NamedTuple):
    storage: Storage
    offset: int
    size: int


class Joined(Storage):
    """Ranges of other storages, end to end."""

    def __init__(self, extents: Sequence[Extent]) -> None:
        self._extents = extents
        self._starts = [0, *itertools.accumulate(extent.size for extent in extents)]
        self.size = self._starts[-1]
        self.sequential = any(extent.storage.sequential for extent in extents)

    @property
    def identity(self) -> Hashable | None:
        parts = tuple((storage.identity, offset, size) for storage, offset, size in self._extents)
        return None if any(part[0] is None for part in parts) else parts

    def files(self) -> list[DiskFile]:
        return [file for extent in self._extents for file in extent.storage.files()]

    def read(self, offset: int, into: memoryview) -> None:
        while len(into):
            at = bisect.bisect_right(self._starts, offset) - 1
            size = min(len(into), self._starts[at + 1] - offset)
            extent = self._extents[at]
            extent.storage.read(extent.offset + offset - self._starts[at], into[:size])
            offset, into = offset + size, into[size:]


class Derived(Storage):
    """Bytes computed from another storage. Equal `recipe`s give equal results."""

    size: int

    def __init__(self, origin: Storage, size: int, *recipe: Hashable) -> None:
        self.origin = origin
        self.size = size
        self._recipe = type(self).__name__, *recipe

    @property
    def identity(self) -> Hashable | None:
        return None if self.origin.identity is None else (self.origin.identity, self._recipe)

    def files(self) -> list[DiskFile]:
        return self.origin.files()
