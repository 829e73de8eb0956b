"""Standard input or a named pipe, which can be read only once and in order."""

import select
import weakref
from contextlib import suppress

from gpucli.ground import effects, streams
from gpucli.ground.errors import DamagedInput, from_os_error
from gpucli.io.storage.base import COPY_BLOCK, ScratchFile, Storage


class Pipe(Storage):
    sequential = once = True

    def __init__(self, descriptor: int) -> None:
        self.size = None
        self._file = open(descriptor, "rb", buffering=0)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._head = b""
        self._position = 0

    def peek(self, offset: int, size: int) -> bytes:
        """What it takes is kept for later reads. So it is only for the start, before any read has gone further."""
        more = bytearray(max(0, offset + size - len(self._head)))
        self._head += more[: self._take(memoryview(more))]
        return self._head[offset : offset + size]

    def read(self, offset: int, into: memoryview) -> None:
        known = self._head[offset : offset + len(into)]
        into[: len(known)] = known
        if len(known) < len(into):
            self._skip_to(offset + len(known))
            if self._take(into[len(known) :]) < len(into) - len(known):
                raise DamagedInput(f"truncated: the input ended after {self._position} bytes, before its data did")

    def remainder(self, offset: int, size: int, patience: float | None) -> bytes:
        """Up to `size` bytes from `offset`, if the reading got that far.

        With `patience`, only what comes within so many seconds: the writer may be waiting for us to exit.
        """
        if self._position < offset:
            return b""
        known = self._head[offset:]
        if patience is None:
            more = bytearray(size)
            return known + more[: self._take(memoryview(more))]
        with suppress(OSError):
            if streams.becomes_readable(self._file.fileno(), patience):
                return known + (self._file.read(size) or b"")
        return known

    def spooled(self) -> ScratchFile:
        """A copy of all of it, which waits for the writer to finish. Nothing but peeks may have come before."""
        copy = ScratchFile()
        copy.write(0, memoryview(self._head))
        block = memoryview(bytearray(COPY_BLOCK))
        while got := self._take(block):
            copy.write(copy.size, block[:got])
        return copy

    def _skip_to(self, offset: int) -> None:
        """Or to the end, if that comes first."""
        assert offset >= self._position, "a pipe must be read in order"
        block = memoryview(bytearray(min(COPY_BLOCK, offset - self._position)))
        while self._position < offset and self._take(block[: offset - self._position]):
            pass

    def _take(self, into: memoryview) -> int:
        """Fills it unless the pipe ends first. Returns the number of bytes."""
        effects.announce(may_block=True)
        done = 0
        try:
            while done < len(into) and (got := self._file.readinto(into[done:])) != 0:
                if got is None:  # The parent left it non-blocking. This is a pause, not the end.
                    select.select([self._file], [], [])
                done += got or 0
        except OSError as error:
            raise from_os_error("cannot read", error) from error
        self._position += done
        return done
