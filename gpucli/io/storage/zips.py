"""The members of a zip archive: stored ones are read in place, compressed ones as a stream."""

import functools
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from gpucli.ground.errors import BadInput, DamagedInput, one_line
from gpucli.io.signatures import ZIP_END_MAGIC, ZIP_MEMBER_MAGIC
from gpucli.io.storage.base import COPY_BLOCK, Derived, DiskFile, Storage, StorageReader, copy_bytes
from gpucli.io.unread import Unread, trailing

_MAX_UNJOINED_PIECES = 1 << 16
_MEMBER_HEADER_SIZE, _END_RECORD_SIZE = 30, 22  # Without their parts of varying length.
_ENCRYPTED = 1  # Among a member's flags.
_LEAST_DEFLATED, _MOST_DEFLATED = 256, 1 << 20  # Bytes to fetch at a time: few for a header, many for the items.
_CRC_POLYNOMIAL = 0xEDB88320
_BAD_CRC = "the archive is corrupt (this member fails its CRC check)"
_SIGNS_OF_DAMAGE: list[type[Exception]] = [zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError]
with suppress(ImportError):  # Python can be built without it. zipfile then refuses only the members that need it.
    import lzma

    _SIGNS_OF_DAMAGE.append(lzma.LZMAError)


@contextmanager
def _reading_archive(if_bad_zip: str | None = None) -> Iterator[None]:
    """`if_bad_zip` replaces zipfile's own words, which name the member: those that fail alike can share one message."""
    try:
        yield
    except tuple(_SIGNS_OF_DAMAGE) as error:
        if if_bad_zip and isinstance(error, zipfile.BadZipFile):
            raise DamagedInput(if_bad_zip) from error
        raise DamagedInput(f"the archive is corrupt or truncated ({one_line(error) or 'it ends early'})") from error
    except (RuntimeError, OverflowError) as error:  # An unknown compression, for one.
        raise DamagedInput(f"cannot read the archive: {one_line(error)}") from error


def open_archive(storage: Storage) -> zipfile.ZipFile:
    with _reading_archive():
        return zipfile.ZipFile(StorageReader(storage))


def remarks_on(archive: zipfile.ZipFile, storage: Storage) -> list[Unread]:
    """On any data before or after it."""
    remarks = []
    first_offset = min((info.header_offset for info in archive.infolist()), default=0)
    if first_offset:  # zipfile reads only the last of joined archives.
        remarks.append(Unread("data precedes the archive's members, and was not read", True, "save it again"))
    if appended := trailing(storage, _end_of(archive, storage)):
        remarks.append(appended)
    return remarks


def _end_of(archive: zipfile.ZipFile, storage: Storage) -> int:
    """zipfile takes the last end record that it finds near the end of the file, and ignores what follows."""
    start = max(0, (storage.size or 0) - _END_RECORD_SIZE - (1 << 16))
    last = storage.peek(start, (storage.size or 0) - start)
    # The record's own numbers can spell its signature.
    at = last.rfind(ZIP_END_MAGIC, 0, len(last) - _END_RECORD_SIZE + 4)
    return start + at + _END_RECORD_SIZE + len(archive.comment)


def open_member(storage: Storage, archive: zipfile.ZipFile, info: zipfile.ZipInfo, is_checked: bool = True) -> Storage:
    """Unless it `is_checked`, a stored member's CRC is ignored."""
    if info.flag_bits & _ENCRYPTED:
        raise DamagedInput("cannot read the archive: this member is encrypted")
    with _reading_archive("the archive is corrupt or truncated (this member's header is damaged)"):
        if is_checked or storage.peek(info.header_offset, 4) != ZIP_MEMBER_MAGIC:
            archive.open(info).close()  # Checks the member's own header.
        header_end = info.header_offset + _MEMBER_HEADER_SIZE
        name_size, extra_size = struct.unpack("<HH", storage.peek(header_end - 4, 4))
    start = header_end + name_size + extra_size
    if info.compress_type == zipfile.ZIP_DEFLATED:
        return _Deflated(storage, start, info)
    if info.compress_type != zipfile.ZIP_STORED:
        return _OtherwiseCompressed(storage, info, archive)
    if start + info.file_size > (storage.size or 0):
        raise BadInput("truncated: the archive ends inside this member")
    if is_checked:
        return _CheckedInPlace(storage, start, info.file_size, info.CRC)
    return _InPlace(storage, start, info.file_size)


class _Compressed(Derived):
    """A member that can be read only from its start, so a read keeps its decompressor for the next."""

    sequential = True
    _paused: object = None  # Where the last read ended, if that was short of the end.

    def peek(self, offset: int, size: int) -> bytes:
        try:
            return super().peek(offset, size)
        finally:
            self._paused = None  # An archive may have thousands of members, each with a decompressor.


class _Deflated(_Compressed):
    """What np.savez_compressed writes. Members share nothing, so each can inflate on a thread of its own."""

    _paused: "_Inflater | None"

    def __init__(self, origin: Storage, start: int, info: zipfile.ZipInfo) -> None:
        super().__init__(origin, info.file_size, info.header_offset)
        self._start, self._info = start, info

    def __reduce__(self) -> tuple[Any, ...]:
        return _Deflated, (self.origin, self._start, self._info)

    def read(self, offset: int, into: memoryview) -> None:
        inflater, self._paused = self._paused, None
        if inflater is None or inflater.position > offset:
            inflater = _Inflater(self.origin, self._start, self._info.compress_size)
        with _reading_archive():
            while inflater.position < offset:
                inflater.take(offset - inflater.position)
            while len(into):
                data = inflater.take(len(into))
                copy_bytes(data, into[: len(data)])
                into = into[len(data) :]
        if inflater.position < self.size:
            self._paused = inflater
        elif inflater.crc != self._info.CRC:
            raise DamagedInput(_BAD_CRC)


class _Inflater:
    """One pass through a deflate stream. Its blocks are large, because zlib releases the GIL only within each."""

    def __init__(self, origin: Storage, start: int, size: int) -> None:
        self.position = self.crc = 0  # Of what has come out.
        self._origin, self._next, self._end = origin, start, min(start + size, origin.size or 0)
        self._buffer = np.empty(0, np.uint8).data  # Used again and again, since zlib copies what it leaves over.
        self._zlib = zlib.decompressobj(-zlib.MAX_WBITS)

    def take(self, most: int) -> bytes:
        """The next bytes: at least one, and at most `most`. Raises EOFError if there are none."""
        while not self._zlib.eof:
            deflated = self._zlib.unconsumed_tail or self._fetch(min(max(most, _LEAST_DEFLATED), _MOST_DEFLATED))
            if data := self._zlib.decompress(deflated, min(most, COPY_BLOCK)):
                self.position += len(data)
                self.crc = zlib.crc32(data, self.crc)
                return data
            if not deflated:
                break
        raise EOFError

    def _fetch(self, size: int) -> memoryview:
        if len(self._buffer) < size:
            self._buffer = np.empty(size, np.uint8).data
        deflated = self._buffer[: max(0, min(size, self._end - self._next))]
        self._origin.read(self._next, deflated)
        self._next += len(deflated)
        return deflated


class _OtherwiseCompressed(_Compressed):
    """Any other compression that zipfile knows."""

    _paused: IO[bytes] | None

    def __init__(self, origin: Storage, info: zipfile.ZipInfo, archive: zipfile.ZipFile | None = None) -> None:
        super().__init__(origin, info.file_size, info.header_offset)
        self._info, self._archive = info, archive

    def __reduce__(self) -> tuple[Any, ...]:
        return _OtherwiseCompressed, (self.origin, self._info)

    def read(self, offset: int, into: memoryview) -> None:
        with _reading_archive(_BAD_CRC):
            self._archive = self._archive or zipfile.ZipFile(StorageReader(self.origin))
            self._paused = stream = self._paused or self._archive.open(self._info)
            stream.seek(offset)
            for at in range(0, len(into), COPY_BLOCK):
                block = into[at : at + COPY_BLOCK]
                data = stream.read(len(block))
                if len(data) < len(block):
                    raise EOFError
                block[:] = data
        if offset + len(into) == self.size:
            self._paused = None


class _InPlace(Derived):
    """A member that is not compressed."""

    def __init__(self, origin: Storage, start: int, size: int) -> None:
        super().__init__(origin, size, start)
        self._start = start

    def place_in_file(self) -> tuple[DiskFile, int] | None:
        return (self.origin, self._start) if isinstance(self.origin, DiskFile) else None

    def read(self, offset: int, into: memoryview) -> None:
        self.origin.read(self._start + offset, into)


class _CheckedInPlace(_InPlace):
    """Checks the member's CRC once reads have covered it, in whatever order they came."""

    has_checksum = True

    def __init__(self, origin: Storage, start: int, size: int, crc: int) -> None:
        super().__init__(origin, start, size)
        self._expected = crc
        self._covered = self._crc = 0  # How far reads have come from the start without a gap, and the CRC of that.
        self._pieces: dict[int, tuple[int, int]] = {}  # The size and CRC of each read beyond, by its offset.
        self._joining = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        progress = {"_covered": self._covered, "_crc": self._crc}  # Over the header, which a worker does not read.
        return _CheckedInPlace, (self.origin, self._start, self.size, self._expected), progress

    def peek(self, offset: int, size: int) -> bytes:
        data = self.origin.peek(self._start + offset, min(size, self.size - offset))
        self.add_to_checksum(offset, data)
        return data

    def read(self, offset: int, into: memoryview) -> None:
        if self._needs(offset + len(into)):
            data = np.empty(len(into), np.uint8).data  # `into` may be GPU memory, which is slow to read.
            self.origin.read(self._start + offset, data)
            self.add_to_checksum(offset, data)
            copy_bytes(data, into)
        else:
            self.origin.read(self._start + offset, into)
            self._check_crc()

    def add_to_checksum(self, offset: int, data: bytes | memoryview) -> None:
        with self._joining:
            covered, crc = self._covered, self._crc
        end = offset + len(data)
        if data and self._needs(end):
            follows = offset <= covered  # Then the CRC simply goes on, which spares the slow arithmetic of joining.
            crc = zlib.crc32(data[covered - offset :], crc) if follows else zlib.crc32(data)
            with self._joining:
                if not follows:
                    self._pieces[offset] = max(self._pieces.get(offset, (0, 0)), (len(data), crc))
                elif end > self._covered:
                    self._covered, self._crc = end, crc
                while self._covered in self._pieces:
                    size, crc = self._pieces.pop(self._covered)
                    self._crc = _multiply(self._crc, _shift(size)) ^ crc
                    self._covered += size
        self._check_crc()

    def _needs(self, end: int) -> bool:
        """Whether to add bytes that end here. After too many scattered pieces, `finish_checksum` does the rest."""
        return end > self._covered and len(self._pieces) <= _MAX_UNJOINED_PIECES

    def _check_crc(self) -> None:
        """Fails every read once the CRC is known to be wrong, so that a retry cannot hide it."""
        with self._joining:
            if self._covered == self.size and self._crc != self._expected:
                raise DamagedInput(_BAD_CRC)

    def finish_checksum(self, from_scratch: bool = False) -> None:
        # After --rows, or a look at its ends, the rest of a member stays unread.
        seen = self._covered + sum(size for size, _ in self._pieces.values())
        is_due = seen >= self.size or len(self._pieces) > _MAX_UNJOINED_PIECES or from_scratch
        if is_due and self._covered < self.size:
            self._pieces.clear()
            block = memoryview(bytearray(COPY_BLOCK))
            for start in range(self._covered, self.size, COPY_BLOCK):
                self.read(start, block[: self.size - start])


def _multiply(a: int, b: int) -> int:
    """The product of two polynomials modulo CRC-32's, with x^0 in the top bit."""
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = (b >> 1) ^ _CRC_POLYNOMIAL if b & 1 else b >> 1
    return product


@functools.lru_cache(256)
def _shift(size: int) -> int:
    """x^(8 * size): what a CRC is multiplied by when `size` bytes follow."""
    if size < 2:
        return 1 << (31 - 8 * size)
    half = _shift(size // 2)
    return _multiply(_multiply(half, half), _shift(size % 2))
