"""The members of a .npz archive: stored ones are read in place, compressed ones as a stream."""

import functools
import io
import lzma
import struct
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from gpucli.errors import BadInput
from gpucli.files.storage import COPY_BLOCK, Derived, Storage

_MAX_UNJOINED_PIECES = 1 << 16


@contextmanager
def _reading_archive() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, OSError, ValueError) as error:
        raise BadInput(f"the archive is corrupt or truncated ({error or 'it ends early'})") from error
    except (RuntimeError, OverflowError) as error:  # Encryption, or an unknown compression.
        raise BadInput(f"cannot read the archive: {error}") from error


def members(storage: Storage) -> dict[str, Callable[[], Storage]]:
    with _reading_archive():
        archive = zipfile.ZipFile(_AsFile(storage))
    return {
        info.filename.removesuffix(".npy"): functools.partial(_open, storage, archive, info)
        for info in archive.infolist()
        if not info.filename.endswith("/")
    }


def _open(storage: Storage, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Storage:
    with _reading_archive():
        archive.open(info).close()  # Checks the member's own header.
        if info.compress_type != zipfile.ZIP_STORED:
            return _Compressed(storage, info, archive)
        start = info.header_offset + 30 + sum(struct.unpack("<HH", storage.peek(info.header_offset + 26, 4)))
    if start + info.file_size > (storage.size or 0):
        raise BadInput("truncated: the archive ends inside this member")
    return _Stored(storage, start, info.file_size, info.CRC)


class _AsFile(io.RawIOBase):
    def __init__(self, storage: Storage) -> None:
        self._storage, self._position = storage, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._storage.size or 0)[whence]
        if position < 0:
            raise OSError("an offset points before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._storage.peek(self._position, size if size >= 0 else self._storage.size or 0)
        self._position += len(data)
        return data


class _Compressed(Derived):
    sequential = True

    def __init__(self, origin: Storage, info: zipfile.ZipInfo, archive: zipfile.ZipFile | None = None) -> None:
        super().__init__(origin, info.file_size, info.header_offset)
        self._info, self._archive = info, archive
        self._stream: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Compressed, (self.origin, self._info)

    def peek(self, offset: int, size: int) -> bytes:
        try:
            return super().peek(offset, size)
        finally:
            self._stream = None  # An archive may have thousands of members, each with a decompressor.

    def read(self, offset: int, into: memoryview) -> None:
        with _reading_archive():
            self._archive = self._archive or zipfile.ZipFile(_AsFile(self.origin))
            self._stream = stream = self._stream or self._archive.open(self._info)
            stream.seek(offset)
            for at in range(0, len(into), COPY_BLOCK):
                block = into[at : at + COPY_BLOCK]
                data = stream.read(len(block))
                if len(data) < len(block):
                    raise EOFError
                block[:] = data
        if offset + len(into) == self.size:
            self._stream = None


class _Stored(Derived):
    """Checks the member's CRC once reads have covered it, in whatever order they came."""

    def __init__(self, origin: Storage, start: int, size: int, crc: int) -> None:
        super().__init__(origin, size, start)
        self._start, self._expected = start, crc
        self._covered = self._crc = 0
        self._pieces: dict[int, tuple[int, int]] = {}
        self._joining = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stored, (self.origin, self._start, self.size, self._expected)

    def read(self, offset: int, into: memoryview) -> None:
        seen = max(0, self._covered - offset)
        if seen >= len(into) or len(self._pieces) > _MAX_UNJOINED_PIECES:
            self.origin.read(self._start + offset, into)
            return
        data = memoryview(bytearray(len(into)))  # `into` may be GPU memory, which is slow to read.
        self.origin.read(self._start + offset, data)
        into[:] = data
        piece = len(data) - seen, zlib.crc32(data[seen:])
        with self._joining:
            self._pieces[offset + seen] = piece
            while self._covered in self._pieces:
                size, crc = self._pieces.pop(self._covered)
                self._crc = _multiply(self._crc, _shift(size)) ^ crc
                self._covered += size
            if self._covered == self.size and self._crc != self._expected:
                raise BadInput("the archive is corrupt (this member fails its CRC check)")


def _multiply(a: int, b: int) -> int:
    """The product of two polynomials modulo CRC-32's, with x^0 in the top bit."""
    product = 0
    for bit in range(31, -1, -1):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ 0xEDB88320 * (b & 1)
    return product


@functools.lru_cache(256)
def _shift(size: int) -> int:
    """x^(8 * size): what a CRC is multiplied by when `size` bytes follow."""
    if size < 2:
        return 1 << 31 - 8 * size
    half = _shift(size // 2)
    return _multiply(_multiply(half, half), _shift(size % 2))
