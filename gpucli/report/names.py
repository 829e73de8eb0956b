"""Shortens the name of a tensor or a file, keeping what tells it from its neighbours."""

import bisect
import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpucli.report.widths import width_of

_PART = re.compile(r"[^./\\]+")
_SEPARATOR, _UNDERSCORE = re.compile(r"[./\\]"), re.compile("_")
_TOO_SHORT = 3  # To be worth a gap.
_NUMBER = re.compile(r"\d+")

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")

Span = tuple[int, int]


class SharedEnds(NamedTuple):
    """What most of some names begin and end with, as `model.layers.` and `.weight`. Either may be empty."""

    prefix: str = ""
    suffix: str = ""

    @staticmethod
    def of(names: Sequence[str], width: int) -> "SharedEnds":
        """Only those that must go for the names to fit the width."""
        if max(map(width_of, names)) <= width:
            return SharedEnds()
        separator = _SEPARATOR if any(map(_SEPARATOR.search, names)) else _UNDERSCORE
        prefix = _commonest_start(names, separator)
        rests = [name.removeprefix(prefix) for name in names]
        if max(map(width_of, rests)) < width:
            return SharedEnds(prefix)
        return SharedEnds(prefix, _commonest_start([rest[::-1] for rest in rests], separator)[::-1])

    def left_out(self, name: str, width: int, gap: str) -> str:
        """With a gap for each of them that it has, and then `shortened`."""
        before = gap if self.prefix and name.startswith(self.prefix) else ""
        rest = name.removeprefix(self.prefix)
        after = gap if self.suffix and rest.endswith(self.suffix) else ""
        return before + shortened(rest.removesuffix(self.suffix), width - len(before + after), gap) + after


def _commonest_start(names: Sequence[str], separator: re.Pattern[str]) -> str:
    """Of those that end with a separator, and that over half of several names have: the one that saves most."""
    counts = Counter(name[: mark.end()] for name in names for mark in separator.finditer(name[:-1]))
    shared = [start for start, count in counts.items() if 2 * count > max(2, len(names)) and len(start) > _TOO_SHORT]
    return max(shared, key=lambda start: counts[start] * len(start), default="")


def shortened(name: str, width: int, gap: str) -> str:
    """`model.layers.10.self_attn.q_proj.weight` becomes `model…10…q_proj.weight`.

    It keeps, in this order: the two ends, whole numbers, the part before the last, and the parts before that.
    The name must be `printable` already.
    """
    if width_of(name) <= width:
        return name
    # What is kept depends on where the digits are, and not on which. So a model's thousands of names share a few plans.
    pattern = name.encode().translate(_DIGITS_TO_ZERO).decode()
    return gap.join([name[start:end] for start, end in _plan(pattern, width, gap)])


@functools.lru_cache(maxsize=1024)
def _plan(name: str, width: int, gap: str) -> list[Span]:
    """The spans of the name to keep. A gap goes between each two."""
    parts = [match.span() for match in _PART.finditer(name)] or [(0, len(name))]
    kept: list[Span] = []

    def fits(span: Span, within: int) -> bool:
        return width_of(_joined(name, [*kept, span], gap)) <= within

    def keep(start: int, end: int, within: int = width) -> bool:
        can_keep = start < end and fits((start, end), within)
        if can_keep:
            kept.append((start, end))
        return can_keep

    def keep_longest(spans: list[Span], within: int) -> None:
        """Each span lies within the one before, so those that fit are the last ones."""
        first = bisect.bisect_left(spans, True, key=lambda span: fits(span, within))
        kept.extend(spans[first : first + 1])

    def keep_from(start: int, end: int, within: int = width) -> None:
        """As much of a span's beginning as fits, without cutting into a number."""
        stops = range(min(end, start + within), start, -1)
        keep_longest([(start, stop) for stop in stops if not name[stop - 1 : stop + 1].isdigit()], within)

    def keep_to(start: int, end: int, within: int = width) -> None:
        firsts = range(max(start, end - within), end)
        keep_longest([(first, end) for first in firsts if not name[max(first - 1, 0) : first + 1].isdigit()], within)

    keep_to(parts[-1][0], len(name), within=max(width // 3, min(8, width - 4)))
    keep_from(0, min(parts[0][1], max(1, width // 5)))
    for number in reversed(list(_NUMBER.finditer(name))):
        keep(*number.span(), within=width * 7 // 8)
    if len(parts) > 1:
        keep_from(*parts[-2])
    keep_to(parts[-1][0], len(name))
    for part in reversed(parts[:-2]):
        if not keep(*part):
            break
    if width_of(_joined(name, kept, gap)) < width // 2:  # It is mostly one long number, which must be cut after all.
        kept = [(0, width // 4), (len(name) - width // 4, len(name))]
    return _merged(kept, len(name), len(gap))


def _joined(name: str, spans: list[Span], gap: str) -> str:
    return gap.join([name[start:end] for start, end in _merged(spans, len(name), len(gap))])


def _merged(spans: list[Span], length: int, gap_length: int) -> list[Span]:
    """In order, and joined wherever a gap would save nothing. The first and the last may be empty."""
    merged, first, reached = [], 0, 0
    for start, end in [*sorted(spans), (length, length)]:
        if start - reached > gap_length:
            merged.append((first, reached))
            first = start
        if end > reached:
            reached = end
    return [*merged, (first, length)]
