"""A profile's rows, for people."""

import math

from rich import box
from rich.table import Table
from rich.text import Text

from gpucli.ground.text import printable
from gpucli.report.screen import Screen
from gpucli.types.results import Judgement, ProfileRow

_WIDEST_BAR, _NARROWEST_BAR = 16, 4
_WIDTH_OF_FIGURES = 39  # The columns between a name and its bar, with their gaps.


def print_passes(screen: Screen, rows: list[ProfileRow]) -> None:
    """A sweep gets a table that compares its variants. Verdicts and samples need a table for each, before that."""
    variants = list(dict.fromkeys(row.params for row in rows if row.params))
    if not variants:
        screen.render(_pass_table(screen, rows))
        return
    if any(row.judgement or row.sample is not None for row in rows):
        for params in variants:
            screen.line()
            screen.line((printable(params), "bold"))
            screen.render(_pass_table(screen, [row for row in rows if row.params == params]))
        screen.line()
    screen.render(_variant_table(rows))


def _table(first_column: str) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(first_column, overflow="fold")
    return table


def _variant_table(rows: list[ProfileRow]) -> Table:
    """Ranked by the median of `dispatch`. Without timestamps it is `wall`, and the heading says so."""
    totals = [row for row in rows if row.kind == "total" and row.sample is None]
    measure = "dispatch" if any(row.median_ns for row in totals if row.name == "dispatch") else "wall"
    ranked = [row for row in totals if row.name == measure]
    fastest = min((row for row in ranked if row.agrees), key=lambda row: row.median_ns or math.inf)
    table = _table("params")
    for name in (f"median {measure}", "min", "max", "ratio"):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("", no_wrap=True)
    for row in ranked:
        times = map(_duration, (row.median_ns, row.min_ns, row.max_ns))
        ratio = f"{row.median_ns / fastest.median_ns:.2f}" if row.median_ns and fastest.median_ns else ""
        mark = Text("fastest" if row is fastest else "", "bold") if row.agrees else Text("output differs", "red")
        table.add_row(Text(printable(row.params or "")), *times, ratio, mark)
    return table


def _pass_table(screen: Screen, rows: list[ProfileRow]) -> Table:
    """Against a baseline, the old time, the change and the verdict take the place of the bars."""
    judged = any(row.judgement and row.judgement.verdict for row in rows)
    table = _table("pass")
    for name in ("median", "min", "GB/s", *(("baseline", "change") if judged else ("of copy",))):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("verdict" if judged else "", no_wrap=True)
    room = screen.width - _WIDTH_OF_FIGURES - max(len(_label(row)) for row in rows)
    bar_width = min(max(room, _NARROWEST_BAR), _WIDEST_BAR)
    for kind in ("gpu", "host", "total"):
        group = [row for row in rows if row.kind == kind]
        longest = max((row.max_ns or 0 for row in group), default=0)
        for row in group:
            rate = "" if row.gb_per_s is None else f"{row.gb_per_s:,.{0 if row.gb_per_s >= 100 else 2}f}"
            cells: list[Text | str] = [Text(_label(row)), _duration(row.median_ns), _duration(row.min_ns), rate]
            if judged:
                cells += _judgement(row.judgement or Judgement())
            else:
                share = (row.median_ns or 0) / longest if longest and kind != "total" else 0
                percent = "" if row.pct_of_copy is None else f"{row.pct_of_copy:.0f}%"
                cells += [percent, Text(screen.bar(share, bar_width), "cyan")]
            table.add_row(*cells, end_section=row is group[-1])
    return table


def _label(row: ProfileRow) -> str:
    if row.sample is not None:
        return f"  sample {row.sample}"
    return printable(f"host {row.name}" if row.kind == "host" else row.name)


def _judgement(judgement: Judgement) -> list[Text | str]:
    verdict = Text(judgement.verdict or "", "red" if judgement.verdict == "slower" else "")
    if judgement.baseline_ns is None:
        return ["", "", verdict]
    return [_duration(judgement.baseline_ns), f"{judgement.change_pct:+.1f}%", verdict]


def _duration(nanoseconds: int | None) -> str:
    if nanoseconds is None:
        return "n/a"
    for unit, size in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.4g} {unit}"
    return f"{nanoseconds} ns"
