"""Text that is safe to show, whatever a file or a user put in it."""

import re
import sys

from gpucli import effects

# Control characters, line separators, direction overrides, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str) -> None:
    """One line on stderr."""
    effects.announce()
    print(f"gpucli: {printable(text)}", file=sys.stderr, flush=True)
