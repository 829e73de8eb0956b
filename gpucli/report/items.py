"""An array result's items, or a histogram's bins, for people."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.text import printable
from gpucli.report.screen import Screen
from gpucli.report.shown import rounded_to_fit, shown_each
from gpucli.report.widths import justified, width_of
from gpucli.types.elements import Array
from gpucli.types.results import ArrayResult

_MOST_DIGITS = 17
_INDENT = 2
_RECORD_LAYOUTS = ((None, 2), (12, 2), (9, 2), (9, 1), (7, 1))  # Room for a float, and between columns.


def print_items(screen: Screen, items: Array, first_row: int = 0) -> None:
    """Every item: a row for each of a 1-D array, else for each line along the last axis, after its position."""
    if items.dtype.names is not None:
        _print_records(screen, [_position(at, first_row) for at in np.ndindex(items.shape)], items.reshape(-1))
        return
    lines = items.reshape(-1, items.shape[-1] if items.ndim > 1 else 1)
    positions = [_position(at, first_row) for at in np.ndindex(items.shape[:-1] if items.ndim > 1 else items.shape)]
    cells = [shown_each(line) for line in lines]
    label_width, width = max(map(len, positions)), max(width_of(cell) for line in cells for cell in line)
    per_line = max(1, (screen.width - _INDENT - label_width) // (width + 2))
    for position, line in zip(positions, cells, strict=True):
        for start in range(0, len(line), per_line):
            label = justified("" if start else position, _INDENT + label_width, right=True)
            screen.line(
                (label, "dim"), *("  " + justified(cell, width, right=True) for cell in line[start : start + per_line])
            )


def _position(at: tuple[int, ...], first_row: int) -> str:
    return ",".join(map(str, (first_row + at[0], *at[1:])))


def makes_a_table(array: ArrayResult) -> bool:
    """Whether it has records to show: all of them, or the ends of a 1-D array."""
    if array.items is not None:
        return bool(array.dtype.names and array.items.size and array.items.ndim)
    return bool(array.dtype.names and array.ends and len(array.shape) == 1)


def print_table(screen: Screen, array: ArrayResult) -> None:
    if array.items is not None:
        print_items(screen, array.items, array.first_row)
        return
    assert array.ends
    (head, tail), length, first_row = array.ends, array.shape[0], array.first_row
    rows = [*range(len(head)), *range(length - len(tail), length)]
    _print_records(screen, [str(first_row + row) for row in rows], np.concatenate([head, tail]), gap=len(head))


def _print_records(screen: Screen, positions: Sequence[str], records: Array, gap: int | None = None) -> None:
    """A column for each field, with floats rounded if need be. Rows were left out before the one numbered `gap`."""
    names = records.dtype.names or ()
    header, exact = ["", *map(printable, names)], [shown_each(records[name]) for name in names]
    for number_width, spacing in _RECORD_LAYOUTS:
        cells = [_fitted(records[name], texts, number_width) for name, texts in zip(names, exact, strict=True)]
        widths = [max(map(width_of, [name, *column])) for name, column in zip(header, [positions, *cells], strict=True)]
        if fits := _INDENT + sum(widths) + spacing * len(names) <= screen.width:
            break
    space = " " * spacing
    if fits:
        screen.line((" " * _INDENT + space.join(_aligned(header, widths)), "cyan"))
    for number, (position, *row) in enumerate(zip(positions, *(cells if fits else exact), strict=True)):
        if number == gap:
            screen.line((" " * _INDENT + "...", "dim"))
        label = justified(position, _INDENT + widths[0], right=True)
        if fits:
            screen.line((label, "dim"), space + space.join(_aligned(row, widths[1:])))
        else:  # Each record wraps, with its names.
            screen.wrap(", ".join(f"{name}={cell}" for name, cell in zip(header[1:], row, strict=True)), label + "  ")
    if fits and cells != exact:
        screen.line(("  Floats are rounded to fit; a wider terminal or JSON gives every digit.", "dim"))


def _fitted(column: Array, texts: list[str], width: int | None) -> list[str]:
    if width is None or column.ndim > 1 or column.dtype.kind != "f":
        return texts
    numbers = zip(column.tolist(), texts, strict=True)
    return [rounded_to_fit(number, width) if len(text) > width else text for number, text in numbers]


def _aligned(cells: Iterable[str], widths: Iterable[int]) -> Iterator[str]:
    return (justified(cell, width, right=True) for cell, width in zip(cells, widths, strict=True))


def bin_runs(counts: Array, most: int) -> tuple[int, list[int]]:
    """Joins neighbouring bins until at most `most` are left. Gives how many make a run, and each run's count."""
    together = ceil_div(len(counts), max(1, most))
    if together == 1:
        return 1, counts.tolist()
    return together, np.add.reduceat(counts, np.arange(0, len(counts), together)).tolist()


def _edge_labels(edges: Array) -> list[str]:
    """Numbers get the fewest digits that tell them apart."""
    if edges.dtype.kind in "mM":
        return shown_each(edges)
    for digits in range(4, _MOST_DIGITS + 1):
        labels = [f"{edge:.{digits}g}" for edge in edges.tolist()]
        if len(set(labels)) == len(labels):
            break
    return labels


def print_histogram(screen: Screen, counts: Array, edges: Array, most_rows: int) -> None:
    """A row and a bar for each bin, or for each run of neighbours if there are too many."""
    together, merged = bin_runs(counts, most_rows)
    labels = _edge_labels(np.append(edges[:-1:together], edges[-1]))
    highest = max(*merged, 1)
    widths = [max(4, *map(len, labels))] * 2 + [max(5, len(f"{highest:,}"))]
    bar_width = max(8, screen.width - sum(widths) - 8)
    screen.line(("  " + "  ".join(_aligned(("from", "to", "count"), widths)), "cyan"))
    for count, low, high in zip(merged, labels, labels[1:], strict=False):
        cells = "  ".join(_aligned((low, high, f"{count:,}"), widths))
        screen.line(f"  {cells}  ", (screen.bar(count / highest, bar_width), "cyan"))
    if together > 1:
        screen.line((f"  Each row joins up to {together:,} bins; --show all gives each its own.", "dim"))
