"""How many of a terminal's columns a text takes."""

import re

# Anything but ASCII and our own marks, the ellipsis and the blocks, which take a column each.
_UNCERTAIN = re.compile("[^ -~…▁-▏]")


def width_of(text: str) -> int:
    if text.isascii() or not _UNCERTAIN.search(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def justified(text: str, width: int, right: bool = False) -> str:
    """As `ljust` or `rjust`, but by columns and not by characters."""
    if not text.isascii():
        width += len(text) - width_of(text)
    return text.rjust(width) if right else text.ljust(width)
