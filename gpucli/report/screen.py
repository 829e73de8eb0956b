"""Lines of text for people: their width, their colours, and the marks that the terminal can show."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TextIO

from gpucli.ground.arithmetic import ceil_div
from gpucli.report.names import shortened
from gpucli.report.outlet import Outlet
from gpucli.report.progress import terminal_is_dumb
from gpucli.report.widths import width_of

if TYPE_CHECKING:
    from rich.console import RenderableType

_BLOCKS = " ▏▎▍▌▋▊▉█"
_NARROWEST = 20

Look = Literal["", "bold", "dim", "cyan", "red", "bold red"]
Styled = str | tuple[str, Look]

_COLOUR_CODES: dict[Look, str] = {"bold": "1", "dim": "2", "cyan": "36", "red": "31", "bold red": "1;31"}
_NO_COLOUR_CODES: dict[Look, str] = {"bold": "1", "dim": "2", "bold red": "1"}


class Screen:
    """A terminal, or a pipe, which is taken to be 80 columns wide unless COLUMNS says otherwise.

    Lines are written without Rich, which takes 30 ms to import and about a millisecond for each.
    """

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet
        self.width = max(_width(outlet.stream), _NARROWEST)
        self._is_ascii = not (outlet.stream.encoding or "utf-8").lower().startswith("utf")
        self.gap = "..." if self._is_ascii else "…"  # Where some text was left out.
        self._codes = _codes(outlet.stream)

    def line(self, *parts: Styled) -> None:
        """One line, which is never wrapped, and never ends in a space."""
        line = ""
        for part in reversed(parts):
            text, look = (part, "") if isinstance(part, str) else part
            if not line:
                text = text.rstrip(" ")
            if text and look in self._codes:
                text = f"\x1b[{self._codes[look]}m{text}\x1b[0m"
            line = text + line
        self._outlet.write(line + "\n")

    def wrap(self, text: str, label: str, look: Look = "dim") -> None:
        """As many lines as it takes. The first starts with the label, and the others line up with it."""
        indent = width_of(label)
        width = max(self.width - indent, _NARROWEST // 2)
        for number, part in enumerate(_wrapped(text, width)):
            self.line(" " * indent if number else (label, look), part)

    def render(self, renderable: "RenderableType") -> None:
        """For what Rich lays out."""
        from rich.console import Console

        self.flush()  # Rich flushes too, but on a closed pipe it would exit.
        console = Console(file=self._outlet.stream, highlight=False, markup=False, emoji=False, width=self.width)
        with console.capture() as captured:
            console.print(renderable)
        self._outlet.write("".join(line.rstrip(" ") + "\n" for line in captured.get().splitlines()))

    def flush(self) -> None:
        self._outlet.flush()

    def bar(self, share: float, width: int) -> str:
        eighths = max(round(share * width * 8), 1) if share > 0 else 0
        if self._is_ascii:
            return "#" * ceil_div(eighths, 8)
        return _BLOCKS[8] * (eighths // 8) + _BLOCKS[eighths % 8].strip()

    def shortened(self, name: str, width: int) -> str:
        return shortened(name, width, self.gap)

    def cut(self, text: str, width: int) -> str:
        """Its start. That reads better than `shortened` for anything but a name."""
        if width_of(text) <= width:
            return text
        text = text[:width]
        while text and width_of(text + self.gap) > width:
            text = text[:-1]
        return text + self.gap

    def skyline(self, counts: Sequence[int]) -> str:
        """A character for each count, taller for more. Only zero is blank."""
        heights, highest = " .:-=+*#@" if self._is_ascii else " ▁▂▃▄▅▆▇█", max(*counts, 1)
        return "".join([heights[ceil_div(count * 8, highest)] for count in counts])


def _wrapped(text: str, width: int) -> list[str]:
    if len(text) <= width:
        return [text]
    import textwrap

    return textwrap.wrap(text, width, break_on_hyphens=False)


def _width(stream: TextIO) -> int:
    """`shutil` would measure standard output, while the report may be on standard error."""
    if (columns := os.environ.get("COLUMNS", "")).isdecimal() and int(columns):
        return int(columns)
    return (os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0) or 80


def _codes(stream: TextIO) -> dict[Look, str]:
    """The escape codes to use. The variables are those that Rich honours, so that `render` agrees."""
    if os.environ.get("TTY_COMPATIBLE") in ("0", "1"):
        is_terminal = os.environ["TTY_COMPATIBLE"] == "1"
    elif "FORCE_COLOR" in os.environ:
        is_terminal = os.environ["FORCE_COLOR"] != ""
    else:
        is_terminal = stream.isatty()
    if not is_terminal or terminal_is_dumb():
        return {}
    return _NO_COLOUR_CODES if os.environ.get("NO_COLOR") else _COLOUR_CODES
