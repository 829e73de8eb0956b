"""The stream that a report goes to."""

import os
import stat
from typing import TextIO

from gpucli.ground import effects
from gpucli.report.progress import ProgressBar

_MOST_HELD = 1 << 15  # Characters.


class Outlet:
    """Every byte of a report passes through here, so that none lands on the progress bar's line.

    It holds text back until `flush`, and then writes whole lines in one call, which an interrupt rarely cuts short.
    """

    def __init__(self, stream: TextIO, progress: ProgressBar | None = None) -> None:
        self.stream = stream
        self._held: list[str] = []
        self._held_length = 0
        # What goes down a pipe may well reach the terminal, but what goes to a file does not.
        self._bar_in_the_way = progress if progress and not _is_file(stream) else None

    def write(self, text: str) -> None:
        self._held.append(text)
        self._held_length += len(text)
        if self._held_length >= _MOST_HELD:
            self.flush()

    def flush(self) -> None:
        text, self._held, self._held_length = "".join(self._held), [], 0
        if text:
            if self._bar_in_the_way:
                self._bar_in_the_way.clear()
            effects.announce()
            self.stream.write(text)
            self.stream.flush()


def _is_file(stream: TextIO) -> bool:
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:  # It has no descriptor.
        return False
