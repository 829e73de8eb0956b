"""Text, which no GPU sees. The host tells which items of two sides are the same, and a kernel reads those verdicts."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpucli.io.source import Source
from gpucli.io.storage.base import DiskFile, Storage, copy_bytes
from gpucli.io.storage.chunk_grid import ChunkedArray
from gpucli.io.storage.strided import Box, boxes_filling
from gpucli.io.unread import Unread
from gpucli.types.elements import Array
from gpucli.types.layout import Field, Layout

_TEXT = Layout.of(np.dtype("S1"))


class Texts(Storage):
    """Strings of any length, and so without bytes to `read`. It is read in order, by one thread."""

    step = 1 << 14  # How many to fetch at a time. They may be long.

    @abstractmethod
    def fetch(self, start: int, count: int) -> Any:
        """In an array of NumPy's or another library's, whose `tolist` gives text, bytes, or None for a null."""

    def same(self, ours: Any, theirs: Any) -> Array:
        """A bool for each pair, from what it fetched and what another of its class did."""
        return _same_strings(ours, theirs)

    def read(self, offset: int, into: memoryview) -> None:
        raise AssertionError("text has no items for a kernel")


class FixedTexts(Texts):
    """A field of NumPy's strings, which all take the same room."""

    def __init__(self, source: Source, field: Field) -> None:
        self._source, self._field, self.size = source, field, source.length

    def fetch(self, start: int, count: int) -> Array:
        return self._field.values(self._source.items(start, count))

    def files(self) -> list[DiskFile]:
        return self._source.storage.files()


class ChunkedTexts(Texts):
    """An array of strings that a library decodes, a box at a time."""

    def __init__(self, array: ChunkedArray, strings_in: Callable[[Box], Any], chunk_length: int) -> None:
        self._array, self._strings_in = array, strings_in
        self.size, self.step = math.prod(array.shape), max(Texts.step, chunk_length)

    def fetch(self, start: int, count: int) -> Array:
        strings = np.empty(count, object)
        for box, part in boxes_filling(strings, start, self._array.shape):
            part[...] = self._strings_in(box)
        return strings

    def files(self) -> list[DiskFile]:
        return self._array.files()

    def as_unread(self, shape: tuple[int, ...]) -> Unread:
        return Unread("text", False, text=Source(self, 0, _TEXT, shape), unwritten=self._array.unwritten)


class TextPair(NamedTuple):
    name: str  # Of our field.
    ours: Texts
    theirs: Texts

    def same(self, start: int, count: int) -> Array:
        same = self.ours.same if type(self.ours) is type(self.theirs) else _same_strings
        return same(self.ours.fetch(start, count), self.theirs.fetch(start, count))


class SameText(Storage):
    """A bool for each item: whether the two sides of every pair have the same text there, or are both null."""

    sequential = is_decoded = True

    def __init__(self, pairs: Sequence[TextPair], length: int) -> None:
        self._pairs, self.size = pairs, length

    def files(self) -> list[DiskFile]:
        return list(dict.fromkeys(file for _, *sides in self._pairs for side in sides for file in side.files()))

    def read(self, offset: int, into: memoryview) -> None:
        verdicts = np.ones(len(into), bool)
        for pair in self._pairs:
            step = max(pair.ours.step, pair.theirs.step)
            for start in range(0, len(verdicts), step):
                part = verdicts[start : start + step]
                part &= pair.same(offset + start, len(part))
        copy_bytes(verdicts.view(np.uint8).data, into)

    def texts_at(self, position: int) -> dict[str, tuple[str | None, ...]]:
        """Both sides' texts there, by the name of the field."""
        return {name: tuple(_text_at(side, position) for side in sides) for name, *sides in self._pairs}


def _same_strings(ours: Any, theirs: Any) -> Array:
    """Text and bytes are the same if the bytes are that text in UTF-8."""
    a, b = ours.tolist(), theirs.tolist()
    if a == b:
        return np.ones(len(a), bool)
    return np.array([_as_bytes(one) == _as_bytes(other) for one, other in zip(a, b, strict=True)])


def _as_bytes(item: object) -> object:
    return item.encode(errors="surrogatepass") if isinstance(item, str) else item


def _text_at(texts: Texts, position: int) -> str | None:
    return decoded_text(texts.fetch(position, 1).tolist()[0])


def decoded_text(item: str | bytes | None) -> str | None:
    return item.decode(errors="backslashreplace") if isinstance(item, bytes) else item
