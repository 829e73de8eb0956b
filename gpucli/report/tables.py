"""Results for people, through Rich. All text goes in as `Text`, so nothing is read as markup."""

import math
import os
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpucli.report.values import members, plain
from gpucli.results import Fields, Preview, Result, subject
from gpucli.text import printable

_HEADING = ("command", "file", "array", "dtype", "count", "device")
_UNSHOWN = ("name", "served", "resident")  # A table reads the same with and without the server.
_LIST_ENDS = 6
_MOST_BARS = 64
_BLOCKS = " ▏▎▍▌▋▊▉█"


class TableReport:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._console = Console(file=stream, highlight=False, markup=False, emoji=False, width=_width(stream))
        self._console.on_broken_pipe = _raise_broken_pipe  # type: ignore[method-assign]
        self._separator = False

    def add(self, result: Result) -> None:
        fields = result.fields
        if self._separator:
            self._console.print()
        self._separator = True
        self._console.print(_heading(fields), soft_wrap=True)
        charted = "counts" in fields and self._stream.isatty()
        self._print(_fields_table(fields, result.preview, ("counts", "edges") if charted else ()))
        if charted:
            self._print(self._histogram(fields["counts"], fields["edges"]))
        if result.passes is not None:
            self._print(self._passes(result.passes))

    def finish(self) -> None:
        self._stream.flush()

    def _print(self, table: Table) -> None:
        with self._console.capture() as captured:
            self._console.print(table)
        self._stream.write("".join(line.rstrip(" ") + "\n" for line in captured.get().splitlines()))
        self._stream.flush()

    def _bar(self, share: float, width: int) -> Text:
        eighths = max(round(share * width * 8), share > 0)
        if self._console.options.ascii_only:
            return Text("#" * -(-eighths // 8), "cyan")
        return Text(_BLOCKS[8] * (eighths // 8) + _BLOCKS[eighths % 8].strip(), "cyan")

    def _histogram(self, counts: Any, edges: Any) -> Table:
        starts = np.arange(0, len(counts), -(-len(counts) // _MOST_BARS))
        merged, bounds = np.add.reduceat(counts, starts), [*edges[starts], edges[-1]]
        digits = next((n for n in range(4, 17) if len({f"{edge:.{n}g}" for edge in bounds}) == len(bounds)), 17)
        table = _columns(["from", "to", "count"], [""])
        width = max(8, self._console.width - 2 * (digits + 8) - len(f"{merged.max():,}") - 12)
        for count, low, high in zip(merged, bounds, bounds[1:], strict=False):
            table.add_row(
                f"{low:.{digits}g}", f"{high:.{digits}g}", f"{count:,}", self._bar(count / max(merged.max(), 1), width)
            )
        return table

    def _passes(self, rows: list[Fields]) -> Table:
        judged = any(row.get("verdict") for row in rows)
        table = _columns(["median", "min", "GB/s", "of copy"], ["", *["verdict"] * judged], first="pass")
        for kind in ("gpu", "host", "total"):
            group = [row for row in rows if row["kind"] == kind]
            longest = max((row["max_ns"] or 0 for row in group), default=0)
            for row in group:
                name = (
                    f"  sample {row['sample']}"
                    if row["sample"] is not None
                    else f"host {row['pass']}"
                    if kind == "host"
                    else row["pass"]
                )
                share = (row["median_ns"] or 0) / longest if longest and kind != "total" else 0
                rate = "" if row["gb_per_s"] is None else f"{row['gb_per_s']:,.{0 if row['gb_per_s'] >= 100 else 2}f}"
                percent = "" if row["pct_of_copy"] is None else f"{row['pct_of_copy']:.0f}%"
                cells: list[Text | str] = [
                    Text(printable(name)),
                    _duration(row["median_ns"]),
                    _duration(row["min_ns"]),
                    rate,
                    percent,
                ]
                verdict = [Text(row.get("verdict") or "", "red" if row.get("verdict") == "slower" else "")] * judged
                table.add_row(*cells, self._bar(share, 8 if judged else 16), *verdict, end_section=row is group[-1])
        return table


def _raise_broken_pipe() -> None:
    raise BrokenPipeError


def _width(stream: TextIO) -> int | None:
    """Rich would measure standard input first, which may be another terminal or none."""
    if os.environ.get("COLUMNS", "").isdecimal():
        return None
    return (os.get_terminal_size(stream.fileno()).columns or None) if stream.isatty() else None


def _columns(numbers: Iterable[str], others: Iterable[str], first: str | None = None) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
    if first:
        table.add_column(first, overflow="fold")
    for name in numbers:
        table.add_column(name, justify="right", no_wrap=True)
    for name in others:
        table.add_column(name, no_wrap=True)
    return table


def _heading(fields: Fields) -> Text:
    name = subject(fields.get("file"), fields.get("array")) or fields.get("name")
    heading = Text(printable(" ".join(filter(None, [fields["command"], name]))), "bold")
    if fields.get("dtype"):
        heading.append(printable(f"  {fields['count']:,} x {fields['dtype']}"), "not bold")
    if fields.get("device"):
        heading.append(printable(f"  on {fields['device']}"), "not bold dim")
    return heading


def _fields_table(fields: Fields, preview: Preview | None, hidden: tuple[str, ...]) -> Table:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    shown = {
        name: value
        for name, value in fields.items()
        if name not in (*_HEADING, *_UNSHOWN, *hidden) and value is not None
    }
    if len(shown.get("coords", ())) < 2:
        shown.pop("coords", None)
    if (
        fields.get("count") == 0
        and preview is None
        and fields["command"] != "info"
        and not shown.keys() & {"value", "total"}
    ):
        shown = {"result": "empty"} | shown
    if limits := shown.pop("limits", None):
        shown |= limits
    for name, value in shown.items():
        table.add_row(name, Text(printable(_shown(value))))
    if preview is not None and "counts" not in fields:
        gap = ["..."] * (math.prod(preview.shape) > len(preview.head) + len(preview.tail))
        items = [*map(_shown, preview.head), *gap, *map(_shown, preview.tail)]
        table.add_row("shape", str(preview.shape))
        table.add_row("items", Text(printable(f"[{', '.join(items)}]") if items else "empty"))
    return table


def _shown(value: Any) -> str:
    if (parts := members(value)) is not None:
        return f"({', '.join(f'{name}={_shown(part)}' for name, part in parts.items())})"
    if isinstance(value, np.ndarray) and len(value) > 2 * _LIST_ENDS:
        return f"{_shown(value[:_LIST_ENDS])[:-1]}, ..., {_shown(value[-_LIST_ENDS:])[1:]}"
    if isinstance(value, list | np.ndarray):
        return f"[{', '.join(map(_shown, value))}]"
    value = plain(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _duration(nanoseconds: int | None) -> str:
    if nanoseconds is None:
        return "n/a"
    unit, size = next(
        (unit, size) for unit, size in (("s", 1e9), ("ms", 1e6), ("us", 1e3), ("ns", 0)) if nanoseconds >= size
    )
    return f"{nanoseconds / (size or 1):.4g} {unit}"
