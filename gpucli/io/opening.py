"""Opens the paths that a command line names as inputs, whatever their format."""

import errno
import functools
import os
import stat
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpucli.ground.errors import BadInput, from_os_error
from gpucli.ground.streams import is_terminal
from gpucli.io.signatures import ZIP_MAGIC
from gpucli.io.storage.base import DiskFile, Extent, InMemory, Joined, Storage
from gpucli.io.storage.descriptors import READ_ONLY, read_at
from gpucli.io.storage.pipe import Pipe

if TYPE_CHECKING:
    import zipfile

STANDARD_INPUT = "-"
_LONGEST_MAGIC = 12


class InputFile:
    """Its descriptor closes as soon as nothing refers to its storage. A directory's storage is empty."""

    def __init__(self, path: str, storage: Storage | None) -> None:
        self.path = path  # As typed.
        self.suffix = os.path.splitext(path)[1].lower()  # With its dot.
        self.is_folder, self.storage = storage is None, storage or InMemory(b"")

    def starts_with(self, magic: bytes | tuple[bytes, ...]) -> bool:
        return self.storage.peek(0, _LONGEST_MAGIC).startswith(magic)

    def seekable(self) -> Storage:
        """The bytes, of known size and to be read in any order. A pipe is copied to a temporary file for that."""
        if isinstance(self.storage, Pipe):
            self.storage = self.storage.spooled()
        return self.storage

    @functools.cached_property
    def zip(self) -> "zipfile.ZipFile":
        from gpucli.io.storage.zips import open_archive

        return open_archive(self.seekable())

    @property
    def zip_names(self) -> list[str]:
        """There are none unless it is a zip."""
        return self.zip.namelist() if self.starts_with(ZIP_MAGIC) else []


def split_member(typed: str) -> tuple[str, str | None]:
    """The path and the member of `FILE[MEMBER]`. A path that exists as it was typed has no member."""
    if not typed.endswith("]") or os.path.lexists(typed):
        return typed, None
    # Both the path and the member may have brackets of their own. The longest path that exists wins.
    splits = [
        (typed[:at], typed[at + 1 : -1])
        for at, character in enumerate(typed)
        if character == "[" and at < len(typed) - 2
    ]
    return next((split for split in reversed(splits) if os.path.exists(split[0]) or may_block(split[0])), (typed, None))


def open_file(path: str, reads_ahead: bool = True) -> InputFile:
    """If it `reads_ahead`, the disk starts on the file's first part at once. The path may name a directory."""
    return InputFile(path, _open_storage(path, reads_ahead))


def may_block(path: str) -> bool:
    """Whether opening or reading it may wait on another process, as with a pipe. It costs one `stat`."""
    if path == STANDARD_INPUT:
        return True
    try:
        mode = os.stat(path).st_mode
    except OSError:  # Opening it fails at once.
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def total_size(paths: Iterable[str]) -> int | None:
    """The bytes on disk of the regular files, or None if some input, such as a pipe, has no size to tell."""
    total = 0
    for path, _ in map(split_member, paths):
        try:
            status = os.fstat(0) if path == STANDARD_INPUT else os.stat(path)
        except OSError:  # It is reported in its turn.
            continue
        if stat.S_ISREG(status.st_mode):
            total += status.st_size
        elif not stat.S_ISDIR(status.st_mode):
            return None
    return total


def _open_storage(path: str, reads_ahead: bool) -> Storage | None:
    """None for a directory."""
    try:
        descriptor = os.dup(0) if path == STANDARD_INPUT else os.open(path, READ_ONLY)
    except OSError as error:
        if os.path.isdir(path):  # Windows cannot open one.
            return None
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # A name that no file can have, such as *.npy.
            raise BadInput("cannot open: no such file or directory") from error
        raise from_os_error("cannot open", error) from error
    status = os.fstat(descriptor)
    if stat.S_ISDIR(status.st_mode):
        os.close(descriptor)
        return None
    if not stat.S_ISREG(status.st_mode) or (not status.st_size and _has_bytes(descriptor)):
        return _as_pipe(descriptor)
    file = DiskFile(path, descriptor, status)
    if reads_ahead:
        file.read_ahead()
    is_inherited = path == STANDARD_INPUT or path.startswith("/dev/")  # Then it may already have been read in part.
    if is_inherited and (skipped := min(os.lseek(descriptor, 0, os.SEEK_CUR), file.size)):
        return Joined([Extent(file, skipped, file.size - skipped)])
    return file


def _as_pipe(descriptor: int) -> Pipe:
    if is_terminal(descriptor):
        os.close(descriptor)
        raise BadInput("is a terminal; pipe an array in")
    return Pipe(descriptor)


def _has_bytes(descriptor: int) -> bool:
    """/proc and some FUSE file systems give a size of 0 for files that are not empty."""
    try:
        return bool(read_at(descriptor, 0, memoryview(bytearray(1))))
    except OSError:
        return True  # Reading it properly reports why.
