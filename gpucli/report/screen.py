"""Lines of text for people: their width, their colours, and values and names cut to fit."""

import os
import textwrap
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.text import Text

from gpucli.ground import effects
from gpucli.ground.text import printable
from gpucli.report.names import shortened
from gpucli.report.values import members, plain

_BLOCKS = " ▏▎▍▌▋▊▉█"
_LIST_ENDS = 6
_NARROWEST = 20

Styled = str | tuple[str, str]  # Text, perhaps with a Rich style. It is never read as markup.


class Screen:
    """A terminal, or a pipe, which is taken to be 80 columns wide unless COLUMNS says otherwise."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._console = Console(
            file=stream, highlight=False, markup=False, emoji=False, width=max(_width(stream), _NARROWEST)
        )
        self.width = self._console.width
        self._is_ascii = self._console.options.ascii_only
        self._is_coloured = self._console.is_terminal

    def line(self, *parts: Styled) -> None:
        """One line, which is never wrapped."""
        if self._is_coloured:
            text = Text.assemble(*parts)
            text.rstrip()  # Within a colour, `render` would not see the spaces.
            self.render(text, soft_wrap=True)
        else:  # Many times quicker than Rich, which matters with thousands of rows.
            self._write("".join(part if isinstance(part, str) else part[0] for part in parts).rstrip(" ") + "\n")

    def wrap(self, text: str, label: str) -> None:
        """As many lines as it takes. The first starts with the label, and the others line up with it."""
        width = max(self.width - cell_len(label), _NARROWEST // 2)
        for number, part in enumerate(textwrap.wrap(text, width, break_on_hyphens=False)):
            self.line((" " * cell_len(label) if number else label, "dim"), part)

    def render(self, renderable: RenderableType, soft_wrap: bool = False) -> None:
        self.flush()  # Rich flushes too, but on a closed pipe it would exit.
        with self._console.capture() as captured:
            self._console.print(renderable, soft_wrap=soft_wrap)
        self._write("".join(line.rstrip(" ") + "\n" for line in captured.get().splitlines()))

    def flush(self) -> None:
        self._stream.flush()

    def _write(self, text: str) -> None:
        effects.announce()
        self._stream.write(text)

    def bar(self, share: float, width: int) -> str:
        eighths = max(round(share * width * 8), share > 0)
        if self._is_ascii:
            return "#" * -(-eighths // 8)
        return _BLOCKS[8] * (eighths // 8) + _BLOCKS[eighths % 8].strip()

    def shortened(self, text: str, width: int) -> str:
        return shortened(text, width, "..." if self._is_ascii else "…")

    def skyline(self, counts: Sequence[int]) -> str:
        """A character for each count, taller for more. Only zero is blank."""
        heights, highest = " .:-=+*#@" if self._is_ascii else " ▁▂▃▄▅▆▇█", max(*counts, 1)
        return "".join(heights[-(-count * 8 // highest)] for count in counts)


def _width(stream: TextIO) -> int:
    """Rich would measure standard input first, which may be another terminal or none."""
    if (columns := os.environ.get("COLUMNS", "")).isdecimal() and int(columns):
        return int(columns)
    return (os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0) or 80


def padded(text: str, width: int, right: bool = False) -> str:
    fill = " " * (width - cell_len(text))
    return fill + text if right else text + fill


def shown(value: Any) -> str:
    """Any value, exactly. Only a long array is cut to its ends."""
    if (parts := members(value)) is not None:
        return f"({', '.join(f'{printable(name)}={shown(part)}' for name, part in parts.items())})"
    if isinstance(value, np.ndarray) and value.ndim and len(value) > 2 * _LIST_ENDS:
        return shown_ends(value[:_LIST_ENDS], value[-_LIST_ENDS:])
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim):
        return f"[{', '.join(map(shown, value))}]"
    value = plain(value)
    return str(value).lower() if isinstance(value, bool) else printable(str(value))


def shown_ends(head: Sequence[Any] | np.ndarray, tail: Sequence[Any] | np.ndarray) -> str:
    return f"[{', '.join([*map(shown, head), '...', *map(shown, tail)])}]"


def rounded_to_fit(number: float, width: int) -> str:
    """With as many digits as fit, and with an exponent only where that lets more of them fit."""
    for digits in range(min(width, 17), 0, -1):
        mantissa, _, exponent = f"{number:.{digits - 1}e}".partition("e")
        scientific = f"{mantissa.rstrip('0').rstrip('.') if '.' in mantissa else mantissa}e{int(exponent or 0)}"
        positional = np.format_float_positional(float(f"{number:.{digits}g}"), trim="-")
        for text in (positional, scientific):
            if len(text) <= width:
                return text
    return scientific
