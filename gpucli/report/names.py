"""Shortens the name of a tensor or a file in the middle, keeping what tells it from its neighbours."""

import re

from rich.cells import cell_len

_PART = re.compile(r"[^./\\]+")
_NUMBER = re.compile(r"\d+")

Span = tuple[int, int]


def shortened(name: str, width: int, gap: str) -> str:
    """`model.layers.10.self_attn.q_proj.weight` becomes `model…10…q_proj.weight`.

    It keeps, in this order: the two ends, whole numbers, the part before the last, and the parts before that.
    """
    if cell_len(name) <= width:
        return name
    parts = [match.span() for match in _PART.finditer(name)] or [(0, len(name))]
    kept: list[Span] = []

    def keep(start: int, end: int, within: int = width) -> bool:
        fits = start < end and cell_len(_joined(name, [*kept, (start, end)], gap)) <= within
        if fits:
            kept.append((start, end))
        return fits

    def keep_from(start: int, end: int, within: int = width) -> None:
        """As much of a span's beginning as fits, without cutting into a number."""
        for stop in range(min(end, start + within), start, -1):
            if not name[stop - 1 : stop + 1].isdigit() and keep(start, stop, within):
                return

    def keep_to(start: int, end: int, within: int = width) -> None:
        for first in range(max(start, end - within), end):
            if not name[max(first - 1, 0) : first + 1].isdigit() and keep(first, end, within):
                return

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
    if cell_len(_joined(name, kept, gap)) < width // 2:  # It is mostly one long number, which must be cut after all.
        kept = [(0, width // 4), (len(name) - width // 4, len(name))]
    return _joined(name, kept, gap)


def _joined(name: str, spans: list[Span], gap: str) -> str:
    """The spans of the name, with the gap for whatever lies between and is longer than the gap itself."""
    text, reached = "", 0
    for start, end in [*sorted(spans), (len(name), len(name))]:
        if start - reached > len(gap):
            text, reached = text + gap, start
        text, reached = text + name[reached:end], max(reached, end)
    return text
