"""A progress bar on a terminal, once the work has gone on for a while."""

import os
import time
from contextlib import suppress
from typing import TextIO

from gpucli.ground.text import shown_size

_PATIENCE_SECONDS = 0.5
_REDRAW_SECONDS = 0.05
_WIDEST_BAR = 30
_ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    """Call it with the bytes done and in all, as often as you like, on the thread that reports the results.

    It draws only within such a call, and at most 20 times a second. So however many results `clear` it in between,
    it costs next to nothing.
    """

    def __init__(self, label: str, terminal: TextIO) -> None:
        self._label, self._terminal = label, terminal
        self._next_draw = time.monotonic() + _PATIENCE_SECONDS
        self._is_drawn = False
        self._done: int | None = None
        self._first_done, self._first_time = 0, 0.0  # The speed is measured from here.

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if self._done is None or done < self._done:  # The latter is another sweep over the data.
            self._first_done, self._first_time = done, now
        self._done = done
        if now >= self._next_draw and (done < total or self._is_drawn):
            self._next_draw, self._is_drawn = now + _REDRAW_SECONDS, True
            self._write(_ERASE_LINE + self._line(done, max(total, done, 1), now))

    def clear(self) -> None:
        """Makes way for other text, until the next call draws the bar again."""
        if self._is_drawn:
            self._is_drawn = False
            self._write(_ERASE_LINE)

    def _line(self, done: int, total: int, now: float) -> str:
        figures = f"{shown_size(done)} of {shown_size(total)}"
        if done > self._first_done and now > self._first_time:
            speed = (done - self._first_done) / (now - self._first_time)
            minutes, seconds = divmod(round((total - done) / speed), 60)
            figures += f", {shown_size(round(speed))}/s, {minutes}:{seconds:02} left"
        room = self._columns() - 1  # A line that wrapped could not be erased.
        width = min(_WIDEST_BAR, room // 4)
        full, empty = "█░" if self._terminal.encoding.lower().startswith("utf") else "#-"
        bar = (full * (width * done // total)).ljust(width, empty)
        return f"{self._label} {bar} {figures}"[:room]

    def _columns(self) -> int:
        try:
            return os.get_terminal_size(self._terminal.fileno()).columns or 80
        except OSError:
            return 80

    def _write(self, text: str) -> None:
        with suppress(OSError):  # A terminal that went away must not fail the job.
            self._terminal.write(text)
            self._terminal.flush()


def terminal_is_dumb() -> bool:
    """Whether it would show escape codes as text."""
    return os.environ.get("TERM", "").lower() in ("dumb", "unknown")
