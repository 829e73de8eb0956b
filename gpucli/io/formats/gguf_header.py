"""Parses the header of a GGUF file, as gguf.md in ggml's repository describes it.

The `gguf` package takes seconds over a vocabulary, because it makes arrays of each token. This only steps over those.
"""

import struct
from typing import Any, NamedTuple

from gpucli.ground.errors import BadInput
from gpucli.io.storage.base import Storage

# So much is read for a first try, and then for others while the header goes on. The last is its limit.
_SIZES_TO_TRY = (1 << 16, 16_000_000, 100_000_000)
_DEEPEST = 8  # Of arrays in arrays.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}  # For `struct`.
_STRING, _ARRAY = 8, 9
_LENGTH_SIZE = 8
_TRUNCATED = "truncated: the GGUF header is cut short, or claims more than the file holds; fetch or save it again"


class TensorEntry(NamedTuple):
    name: str
    shape: tuple[int, ...]  # In NumPy's order, which is the reverse of the file's.
    type_number: int
    offset: int  # From the start of the data.


class Header(NamedTuple):
    order: str  # Of its bytes, and its tensors': < or >.
    settings: dict[str, Any]  # Numbers and text. An array gives only a text that says how long it is.
    tensors: list[TensorEntry]
    size: int


def read_header(storage: Storage) -> Header:
    file_size = storage.size or 0
    for size in _SIZES_TO_TRY:
        try:
            return _Parser(storage.peek(0, size), file_size).header()
        except struct.error:  # It goes on.
            if size >= file_size:
                raise BadInput(_TRUNCATED) from None
    raise BadInput("the GGUF header is corrupt, or over the limit of 100 MB")


class _Parser:
    """It raises struct.error at the end of its data."""

    def __init__(self, data: bytes, file_size: int) -> None:
        self._data, self._file_size, self._at = data, file_size, len(b"GGUF")
        self._order = ">" if data[4:6] == bytes(2) else "<"  # Only the version tells.

    def header(self) -> Header:
        if (version := self._number("I")) not in (2, 3):
            raise BadInput(f"this is GGUF version {version}, and gpucli reads 2 and 3; convert it with llama.cpp")
        tensor_count, setting_count = self._count(), self._count()
        settings = {self._text(): self._value(self._number("I")) for _ in range(setting_count)}
        tensors = [self._tensor() for _ in range(tensor_count)]
        return Header(self._order, settings, tensors, self._at)

    def _tensor(self) -> TensorEntry:
        name, axes = self._text(), self._number("I")
        self._check_room(8 * axes)
        *extents, type_number, offset = self._numbers(f"{axes}QIQ")
        return TensorEntry(name, tuple(reversed(extents)), type_number, offset)

    def _value(self, kind: int, depth: int = 0) -> Any:
        if kind in _NUMBERS:
            return self._number(_NUMBERS[kind])
        if kind == _STRING:
            return self._text()
        if kind != _ARRAY or depth == _DEEPEST:
            raise BadInput("the GGUF header is corrupt: a setting has no valid type")
        kind, count = self._number("I"), self._count()
        if kind in _NUMBERS:
            self._skip(count * struct.calcsize(_NUMBERS[kind]))
        elif kind == _STRING:
            self._skip_texts(count)
        else:
            for _ in range(count):
                self._value(kind, depth + 1)
        return f"an array of {count:,}"

    def _skip_texts(self, count: int) -> None:
        """A vocabulary and its merges are some 400,000 of them, so this loop is most of the time."""
        self._check_room(_LENGTH_SIZE * count)
        length_at, data, at = struct.Struct(f"{self._order}Q").unpack_from, self._data, self._at
        try:
            for _ in range(count):
                at += length_at(data, at)[0] + _LENGTH_SIZE
        except (struct.error, OverflowError):
            at += _LENGTH_SIZE
        self._skip(at - self._at)

    def _text(self) -> str:
        start = self._at + _LENGTH_SIZE
        self._skip(self._number("Q"))
        return self._data[start : self._at].decode(errors="backslashreplace")

    def _count(self) -> int:
        """Of things that take at least a byte each."""
        count: int = self._number("Q")
        self._check_room(count)
        return count

    def _number(self, code: str) -> Any:
        return self._numbers(code)[0]

    def _numbers(self, codes: str) -> tuple[Any, ...]:
        numbers = struct.unpack_from(self._order + codes, self._data, self._at)
        self._at += struct.calcsize(self._order + codes)
        return numbers

    def _skip(self, size: int) -> None:
        self._check_room(size)
        self._at += size
        if self._at > len(self._data):
            raise struct.error

    def _check_room(self, size: int) -> None:
        if self._at + size > self._file_size:
            raise BadInput(_TRUNCATED)
