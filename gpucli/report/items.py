"""An array result's items, for people."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gpucli.ground.text import printable
from gpucli.report.screen import Screen
from gpucli.report.shown import shown, shown_each
from gpucli.report.widths import padded, width_of
from gpucli.values.types import Array

_MOST_DIGITS = 17
_INDENT = 2


def print_items(screen: Screen, items: Array, first_row: int = 0) -> None:
    """Every item: a row for each of a 1-D array, else for each line along the last axis, after its position."""
    if items.dtype.names is not None:
        names = items.dtype.names
        rows = [
            [_position(at, first_row), *(shown(items[at][name]) for name in names)] for at in np.ndindex(items.shape)
        ]
        _print_aligned(screen, ["", *map(printable, names)], rows)
        return
    lines = items.reshape(-1, items.shape[-1] if items.ndim > 1 else 1)
    positions = [_position(at, first_row) for at in np.ndindex(items.shape[:-1] if items.ndim > 1 else items.shape)]
    cells = [shown_each(line) for line in lines]
    label_width, width = max(map(len, positions)), max(width_of(cell) for line in cells for cell in line)
    per_line = max(1, (screen.width - _INDENT - label_width) // (width + 2))
    for position, line in zip(positions, cells, strict=True):
        for start in range(0, len(line), per_line):
            label = padded("" if start else position, _INDENT + label_width, right=True)
            screen.line(
                (label, "dim"), *("  " + padded(cell, width, right=True) for cell in line[start : start + per_line])
            )


def _position(at: tuple[int, ...], first_row: int) -> str:
    return ",".join(map(str, (first_row + at[0], *at[1:])))


def _print_aligned(screen: Screen, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(width_of, column)) for column in zip(header, *rows, strict=True)]
    if _INDENT + sum(widths) + 2 * (len(widths) - 1) > screen.width:  # Then each record wraps, with its names.
        for position, *cells in rows:
            label = padded(position, _INDENT + widths[0], right=True) + "  "
            screen.wrap(", ".join(f"{name}={cell}" for name, cell in zip(header[1:], cells, strict=True)), label)
        return
    screen.line((" " * _INDENT + "  ".join(_aligned(header, widths)), "cyan"))
    for row in rows:
        position, *cells = _aligned(row, widths)
        screen.line((" " * _INDENT + position, "dim"), "  " + "  ".join(cells))


def _aligned(cells: Iterable[str], widths: Iterable[int]) -> Iterator[str]:
    return (padded(cell, width, right=True) for cell, width in zip(cells, widths, strict=True))


def bin_runs(counts: Array, most: int) -> tuple[int, list[int]]:
    """Joins neighbouring bins until at most `most` are left. Gives how many make a run, and each run's count."""
    together = -(-len(counts) // max(1, most))
    if together == 1:
        return 1, counts.tolist()
    return together, np.add.reduceat(counts, np.arange(0, len(counts), together)).tolist()


def print_histogram(screen: Screen, counts: Array, edges: Array, most_rows: int) -> None:
    """A row and a bar for each bin, or for each run of neighbours if there are too many."""
    together, merged = bin_runs(counts, most_rows)
    bounds = [*edges[:-1:together].tolist(), float(edges[-1])]
    for digits in range(4, _MOST_DIGITS + 1):
        labels = [f"{edge:.{digits}g}" for edge in bounds]
        if len(set(labels)) == len(labels):
            break
    highest = max(*merged, 1)
    widths = [max(4, *map(len, labels))] * 2 + [max(5, len(f"{highest:,}"))]
    bar_width = max(8, screen.width - sum(widths) - 8)
    screen.line(("  " + "  ".join(_aligned(("from", "to", "count"), widths)), "cyan"))
    for count, low, high in zip(merged, labels, labels[1:], strict=False):
        cells = "  ".join(_aligned((low, high, f"{count:,}"), widths))
        screen.line(f"  {cells}  ", (screen.bar(count / highest, bar_width), "cyan"))
    if together > 1:
        screen.line((f"  Each row joins up to {together:,} bins; --show all gives each its own.", "dim"))
