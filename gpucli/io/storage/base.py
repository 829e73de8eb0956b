"""Places that bytes come from. Each can fill memory with any range of them."""

import bisect
import functools
import io
import itertools
import mmap
import os
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpucli.ground.errors import BadInput, DamagedInput, from_os_error
from gpucli.io.storage.descriptors import READ_ONLY, read_at, read_scattered_at, write_all
from gpucli.io.storage.open_handles import holding
from gpucli.types.elements import Array

COPY_BLOCK = 4 << 20
CHANGED = "the file changed (it was rewritten, grew or shrank) while it was being read; run again once it is complete"
_GROWTH_SAMPLE = 4096
_PEEKED_BLOCK = 512  # Holds the usual .npy header, and a zip member's header before it.
_LONG_COPY = 1 << 16

T = TypeVar("T")


def copy_bytes(data: bytes | memoryview, into: memoryview) -> None:
    """As `into[:] = data`, but other threads can run during a long copy."""
    if len(into) < _LONG_COPY:
        into[:] = data
    else:
        np.frombuffer(into, np.uint8)[:] = np.frombuffer(data, np.uint8)


def _map(descriptor: int, size: int) -> mmap.mmap:
    return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)


class Storage(ABC):
    size: int | None  # None until a pipe has ended.
    sequential = False  # Cheap to read only in order, by one thread.
    once = False  # Cannot be read again.
    is_decoded = False  # Reading it is work for the processor, and any number of threads can share that.
    is_table = False  # See io/tables.py.
    refuses_nulls = False  # Only reading all of it shows that it has none.
    has_checksum = False  # One that only `finish_checksum` makes sure of.

    @abstractmethod
    def read(self, offset: int, into: memoryview) -> None:
        """Fills all of `into`, or raises a Failure. `into` may be GPU memory, which is slow to read back.

        The caller keeps within `size`, and to whole items where the bytes are worked out from items. Unless the storage
        is `sequential`, any number of threads may call this at once.
        """

    def borrow(self, offset: int, size: int) -> Array:
        """The bytes that `read` would give, with no copy if it has them in memory. They must not be changed."""
        data = np.empty(size, np.uint8)
        self.read(offset, data.data)
        return data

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
        """Those that it comes from, which must not change while it is read."""
        return []

    def limited_to(self, start: int, stop: int) -> "Storage":
        """The same bytes, given that no others will be read. It lets a storage that works ahead do less."""
        return self

    def sliced(self, shape: tuple[int, ...], box: tuple[range, ...]) -> "Storage | None":
        """Just these items of it as an array of this shape, if it has a better way to them than by their offsets."""
        return None

    def in_any_order(self) -> "Storage | None":
        """The same items in another order, if that is quicker to read."""
        return None

    def mapped(self) -> mmap.mmap:
        """For a library that can tell where things lie only by their addresses. It may take a temporary copy."""
        copy = ScratchFile()
        for start in range(0, self.size or 0, COPY_BLOCK):
            copy.write(start, memoryview(self.peek(start, COPY_BLOCK)))
        return copy.mapped()

    def place_in_file(self) -> "tuple[DiskFile, int] | None":
        """The regular file that holds these bytes as they are, and where they start in it.

        Whoever reads them from there must pass them to `add_to_checksum`.
        """
        return None

    def add_to_checksum(self, offset: int, data: bytes | memoryview) -> None:  # noqa: B027 (most storages have none)
        """Raises DamagedInput if the checksum is now complete, and wrong."""

    def finish_checksum(self, from_scratch: bool = False) -> None:  # noqa: B027
        """Once the reading is over: completes a checksum that scattered reads left open, and raises if it is wrong.

        `from_scratch` is for when other processes did the reading.
        """


class StorageReader(io.RawIOBase):
    """A storage as a binary file, for libraries that want one."""

    def __init__(self, storage: Storage, position: int = 0) -> None:
        self._storage, self._position = storage, position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._storage.size or 0)[whence]
        if position < 0:
            raise OSError("an offset points before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        """Unlike the inherited one, never allocates more than there is, whatever size a damaged header asks for."""
        data = self._storage.peek(self._position, size if size >= 0 else self._storage.size or 0)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        into = memoryview(buffer)[: max(0, (self._storage.size or 0) - self._position)]
        self._storage.read(self._position, into)
        self._position += len(into)
        return len(into)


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
    """A regular file, which owns its descriptor. Once parked or pickled it has none, and is reopened for each read."""

    size: int
    _descriptor: int | None = None

    def __init__(self, path: str, descriptor: int, status: os.stat_result) -> None:
        self._descriptor = descriptor
        self._given_path = path
        self.fingerprint = Fingerprint.of(status)
        self.size = status.st_size
        self.is_known_changed = False  # Whether `check_unchanged` has failed. Asking costs no system call.
        self._ends: bytes | None = None  # Kept only where growth is allowed.
        self._peeked = 0, b""  # A header is read in several small steps, which then share one system call.
        holding(path, self)

    def __del__(self) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptor": None, "path": self.path}

    @functools.cached_property
    def path(self) -> str:
        """Absolute. Most files never need it, and it costs a system call."""
        return os.path.abspath(self._given_path)

    @property
    def identity(self) -> Hashable:
        return self.fingerprint

    def files(self) -> list["DiskFile"]:
        return [self]

    def place_in_file(self) -> "tuple[DiskFile, int]":
        return self, 0

    def mapped(self) -> mmap.mmap:
        return holding(self._given_path, self._with_descriptor(_map, self.size))

    def park(self) -> None:
        """Gives up the descriptor, if the path leads back: a process may hold fewer than there are shards."""
        with suppress(OSError):
            if self._descriptor is not None and os.stat(self.path).st_ino == self.fingerprint.inode:
                self.close()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def read_ahead(self) -> None:
        """Starts the disk on the first part of a large file, while the device comes up."""
        if sys.platform == "linux" and self._descriptor is not None and self.size > COPY_BLOCK:
            with suppress(OSError):
                os.posix_fadvise(self._descriptor, 0, 64 << 20, os.POSIX_FADV_WILLNEED)

    def allow_growth(self) -> None:
        """For raw data, which may be appended to. Its ends are remembered, to tell that from a longer rewrite."""
        self._ends = self._with_descriptor(self._read_ends)

    def check_unchanged(self) -> bool:
        """Raises DamagedInput if the size or modification time moved. Returns True instead for allowed growth."""
        if self._descriptor is None and not os.path.exists(self.path):
            return False  # Whatever was read came from the right file.
        return self._with_descriptor(self._has_grown)

    def peek(self, offset: int, size: int) -> bytes:
        size = max(0, min(size, self.size - offset))
        if size > _PEEKED_BLOCK or not size:
            return super().peek(offset, size)
        start, block = self._peeked
        if not start <= offset <= start + len(block) - size:
            self._peeked = start, block = offset, super().peek(offset, _PEEKED_BLOCK)
        return block[offset - start : offset - start + size]

    def read(self, offset: int, into: memoryview) -> None:
        if self._with_descriptor(read_at, offset, into) < len(into):
            raise DamagedInput(CHANGED)

    def read_scattered(self, offset: int, buffers: Sequence[memoryview]) -> None:
        """Fills the buffers, one after another, with the bytes from `offset` on."""
        if not self._with_descriptor(read_scattered_at, offset, buffers):
            raise DamagedInput(CHANGED)

    def _has_grown(self, descriptor: int) -> bool:
        # Not the device and inode numbers: another machine has its own for a shared file.
        now = os.fstat(descriptor)
        if now.st_size == self.size and now.st_mtime_ns == self.fingerprint.modified_ns:
            return False
        if self._ends is None or now.st_size <= self.size or self._read_ends(descriptor) != self._ends:
            self.is_known_changed = True
            raise DamagedInput(CHANGED)
        return True

    def _read_ends(self, descriptor: int) -> bytes:
        size = min(self.size, _GROWTH_SAMPLE)
        ends = memoryview(bytearray(2 * size))
        read_at(descriptor, 0, ends[:size])
        read_at(descriptor, self.size - size, ends[size:])
        return bytes(ends)

    def _with_descriptor(self, action: Callable[..., T], *arguments: object) -> T:
        """Calls `action(descriptor, *arguments)`. A context manager would cost as much as the system call in it."""
        held = self._descriptor
        try:
            descriptor = os.open(self.path, READ_ONLY) if held is None else held
        except OSError as error:
            raise from_os_error(f"cannot open {self.path}", error) from error
        try:
            if held is None:
                self._has_grown(descriptor)  # The path may lead to another file by now.
            return action(descriptor, *arguments)
        except OSError as error:
            raise from_os_error("cannot read", error) from error
        finally:
            if held is None:
                os.close(descriptor)


class ScratchFile(Storage):
    """A temporary file without a name, so it disappears however the process ends."""

    size: int

    def __init__(self, folder: str | None = None) -> None:
        import tempfile

        self.size = 0
        self._growing = threading.Lock()
        self._place = f"in {folder}" if folder else "(TMPDIR says where)"
        try:
            # Not tempfile's cached choice: a server's clients each have their own TMPDIR.
            folder = folder or os.environ.get("TMPDIR", "")
            self._file = tempfile.TemporaryFile(dir=folder if os.path.isdir(folder) else None)  # noqa: SIM115
        except OSError as error:
            raise from_os_error(f"cannot make a temporary file {self._place}", error) from error
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        raise BadInput("this needs a temporary copy, which a cluster's workers cannot reach; save it as a plain .npy")

    def write(self, offset: int, data: memoryview) -> None:
        """At any offset, from any thread. Only what has been written may be read."""
        try:
            self._put(offset, data)
        except OSError as error:
            raise from_os_error(f"cannot write a temporary file {self._place}", error) from error
        with self._growing:
            self.size = max(self.size, offset + len(data))

    def read(self, offset: int, into: memoryview) -> None:
        got = read_at(self._file.fileno(), offset, into)
        assert got == len(into)

    def mapped(self) -> mmap.mmap:
        return _map(self._file.fileno(), self.size)

    def _put(self, offset: int, data: memoryview) -> None:
        write_all(self._file.fileno(), data, offset)


class InMemory(Storage):
    def __init__(self, data: bytes) -> None:
        self._data, self.size = data, len(data)

    def read(self, offset: int, into: memoryview) -> None:
        copy_bytes(memoryview(self._data)[offset : offset + len(into)], into)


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
        self.is_decoded = any(extent.storage.is_decoded for extent in extents)

    @property
    def identity(self) -> Hashable | None:
        parts = tuple((storage.identity, offset, size) for storage, offset, size in self._extents)
        return None if any(part[0] is None for part in parts) else parts

    def files(self) -> list[DiskFile]:
        return list(dict.fromkeys(file for extent in self._extents for file in extent.storage.files()))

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
        self.is_decoded |= origin.is_decoded
        self._recipe = type(self).__name__, *recipe

    @property
    def identity(self) -> Hashable | None:
        return None if self.origin.identity is None else (self.origin.identity, self._recipe)

    def files(self) -> list[DiskFile]:
        return self.origin.files()
