"""Text that is safe to show, whatever a file or a user put in it."""

import os
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice

from gpucli.ground import effects

# Control characters, line separators, direction overrides, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_LISTED = 160


def printable(text: str) -> str:
    if text.isprintable():  # Nearly always, and far quicker to find out.
        return text
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def spreadsheet_safe(text: str) -> str:
    """For a CSV cell. A spreadsheet would run text that starts like a formula."""
    text = printable(text)
    return "'" + text if looks_like_a_formula(text) else text


def looks_like_a_formula(text: str) -> bool:
    return text.startswith(("=", "+", "-", "@"))


def listing(names: Collection[str], most: int = 3) -> str:
    """The first few names and a count of the rest, so that a message stays short."""
    half = _LONGEST_LISTED // 2
    shown = [
        name if len(name) <= _LONGEST_LISTED else f"{name[:half]}...{name[-half:]}" for name in islice(names, most)
    ]
    others = len(names) - len(shown)
    return f"{', '.join(shown)} and {others:,} more" if others else ", ".join(shown)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def with_prefix(number: int, units: Sequence[str]) -> str:
    """To three digits, in thousands: 28.3M, or 269 MB."""
    power = min((len(str(round(float(f"{number:.3g}")))) - 1) // 3, len(units) - 1)
    return f"{number / 1000**power:.3g}{units[power]}"


def shown_size(nbytes: int) -> str:
    return with_prefix(nbytes, (" bytes", " kB", " MB", " GB", " TB", " PB", " EB"))


def print_traceback(error: BaseException) -> None:
    """If the user asked for those."""
    if os.environ.get("GPUCLI_DEBUG") == "1":
        import traceback

        effects.announce()
        with suppress(BrokenPipeError):
            traceback.print_exception(error)


def say(text: str) -> None:
    """One line on stderr. That nobody reads it must not change the exit code."""
    effects.announce()
    with suppress(BrokenPipeError):
        print(f"gpucli: {printable(text)}", file=sys.stderr, flush=True)
