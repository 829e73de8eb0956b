"""What formats share whose data a library must decode, a block at a time."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from gpucli.ground.errors import DamagedInput, Failure, one_line
from gpucli.types.elements import Array

Key = TypeVar("Key", bound=Hashable)

MOST_CACHED = 512 << 20


@contextmanager
def as_damage(what: str) -> Iterator[None]:
    """Around calls into a format's library, which raises all kinds of exception over a bad file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Failure) or type(error) is MemoryError:  # A library's own kind comes of an absurd size.
            raise
        raise DamagedInput(f"{what} ({one_line(error) or type(error).__name__})") from error


class Share(NamedTuple):
    """How much of a block a read takes, in items."""

    taken: int
    whole: int


class _Entry:
    def __init__(self) -> None:
        self.block: Future[Array] = Future()
        self.taken = self.nbytes = 0


class BlockCache(Generic[Key]):
    """Lets threads that each read a part of a block decode it only once.

    A block is dropped as soon as all of its items have been taken, so reading an array through keeps few of them.
    Beyond MOST_CACHED bytes the oldest go early, and are decoded again if need be.
    """

    def __init__(self) -> None:
        self._entries: dict[Key, _Entry] = {}
        self._nbytes = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, ()

    def take(self, shares: Iterable[tuple[Key, Share]], decode: Callable[[Key], Array]) -> Iterator[tuple[Key, Array]]:
        """Those that another thread is decoding come last. So threads that need the same blocks share out the work."""
        awaited = []
        for key, share in shares:
            entry, is_new = self._claim(key, share)
            if is_new:
                self._fill(key, entry, decode)
            if entry.block.done():
                yield key, entry.block.result()
            else:
                awaited.append((key, entry))
        for key, entry in awaited:
            yield key, entry.block.result()

    def _claim(self, key: Key, share: Share) -> tuple[_Entry, bool]:
        with self._lock:
            is_new = key not in self._entries
            entry = self._entries[key] = _Entry() if is_new else self._entries[key]
            entry.taken += share.taken
            if entry.taken >= share.whole:
                self._drop(key)
            return entry, is_new

    def _fill(self, key: Key, entry: _Entry, decode: Callable[[Key], Array]) -> None:
        try:
            block = decode(key)
        except BaseException as error:  # Even Ctrl-C, or those who wait for this block would wait for ever.
            entry.block.set_exception(error)
            raise
        entry.block.set_result(block)
        with self._lock:
            if self._entries.get(key) is entry:
                entry.nbytes = block.nbytes
                self._nbytes += block.nbytes
            while self._nbytes > MOST_CACHED and len(self._entries) > 1:
                self._drop(next(iter(self._entries)))

    def _drop(self, key: Key) -> None:
        self._nbytes -= self._entries.pop(key).nbytes
