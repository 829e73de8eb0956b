"""The report for people: a block for a lone result, and a row each for several."""

from gpucli.ground.text import counted, printable, shown_size
from gpucli.report.blocks import print_block, print_description
from gpucli.report.digits import with_right_digits
from gpucli.report.outlet import Outlet
from gpucli.report.rows import FAILED_MARK, RowTable
from gpucli.report.screen import Screen
from gpucli.types.results import TABLE_ROWS, Description, Result, Totals

# Results wait until there are enough to size the columns by. Limits of time would make the layout vary between runs.
_SAMPLE_RESULTS = 512
_SAMPLE_BYTES = 512 << 20


class TableReport:
    def __init__(self, outlet: Outlet, is_check: bool, show: int | None, asked: frozenset[str]) -> None:
        self._screen, self._is_check, self._show, self._asked = Screen(outlet), is_check, show, asked
        self._waiting: list[Result] = []
        self._waiting_bytes = 0
        self._rows: RowTable | None = None
        self._last: Result | Description | None = None
        self._any_failed = False

    def add(self, result: Result | Description) -> None:
        result = with_right_digits(result) if isinstance(result, Result) else result
        if isinstance(result, Description) or result.passes is not None:  # These do not fit in a row.
            if self._last:
                self._screen.line()
            self._print_block(result)
        elif self._rows:
            self._rows.add(result)
        else:
            self._waiting.append(result)
            self._waiting_bytes += result.nbytes
            count = len(self._waiting)
            if count >= _SAMPLE_RESULTS or (count > 1 and self._waiting_bytes >= _SAMPLE_BYTES):
                self._start_rows(is_whole=False)
        self._last = result
        self._any_failed |= isinstance(result, Result) and result.failed

    def flush(self) -> None:
        self._screen.flush()

    def finish(self, totals: Totals) -> None:
        if self._waiting and totals.results == 1:
            self._print_block(self._waiting[0])
        elif self._waiting:
            self._start_rows(is_whole=True)
        if isinstance(self._last, Result) and totals.results > 1:
            self._print_summary(totals, self._last)
        self._screen.flush()

    def _print_block(self, result: Result | Description) -> None:
        if isinstance(result, Description):
            print_description(self._screen, result)
        else:
            print_block(self._screen, result, TABLE_ROWS if self._show is None else self._show)

    def _start_rows(self, is_whole: bool) -> None:
        waiting, self._waiting = self._waiting, []
        self._rows = RowTable(self._screen, waiting, is_whole, self._is_check, self._show, self._asked)

    def _print_summary(self, totals: Totals, last: Result) -> None:
        summary = (
            f"{counted(totals.results, 'array')}, {shown_size(totals.nbytes)}, {counted(totals.failures, 'failure')}"
        )
        if self._rows and self._any_failed:
            summary += f" ({FAILED_MARK} marks a failed check)"
        aside = ""
        if last.written_to is not None:
            aside = printable(f"; wrote {last.written_to}")
        elif self._rows and self._rows.left_items_out:
            aside = "; --show all prints every item"
        self._screen.line((summary, "bold red" if totals.failures else "bold"), (aside, "dim"))
