"""The stream that a report goes to."""

import os
import stat
from typing import TextIO

from gpucli.ground import effects
from gpucli.report.progress import ProgressBar


class Outlet:
    """Every byte of a report passes through here, so that none lands on the progress bar's line."""

    def __init__(self, stream: TextIO, progress: ProgressBar | None = None) -> None:
        self.stream = stream
        # What goes down a pipe may well reach the terminal, but what goes to a file does not.
        self._bar_in_the_way = progress if progress and not _is_file(stream) else None

    def write(self, text: str) -> None:
        if self._bar_in_the_way:
            self._bar_in_the_way.clear()
        effects.announce()
        self.stream.write(text)

    def flush(self) -> None:
        self.stream.flush()


def _is_file(stream: TextIO) -> bool:
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:  # It has no descriptor.
        return False
