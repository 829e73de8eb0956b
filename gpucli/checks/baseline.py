"""Judges a profile against an earlier one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpucli.checks.saved_profile import (
    NOT_UTF8,
    SAVE_AS_UTF8,
    SavedRow,
    cell_number,
    is_judged,
    plain_label,
    read_judged_rows,
)
from gpucli.ground.errors import BadInput, CheckFailed
from gpucli.ground.text import listing, printable
from gpucli.types.results import Event, Judgement, Note, Problem, ProfileRow, Result


class _Key(NamedTuple):
    """What a row is matched by. The order of a sweep's names does not matter."""

    name: str
    params: frozenset[str]

    @staticmethod
    def of(name: str, params: str | None) -> "_Key":
        return _Key(plain_label(name), frozenset(plain_label(params or "").split()))


class Baseline:
    def __init__(self, path: str, tolerance: float) -> None:
        self.path, self.tolerance = path, tolerance
        try:
            self._rows = read_judged_rows(path)
        except BadInput as error:
            raise BadInput(f"--baseline {path}: {error}") from None
        if not any(row.median_ns for row in self._rows):
            raise BadInput(f"--baseline {path} has no timed gpu rows to match; make one with 'profile --format csv'")

    def judge(self, result: Result) -> Iterator[Event]:
        """Yields the result with a verdict on each pass, then the warnings and any failure."""
        name = result.subject
        try:
            old = self._rows_for(result)
        except BadInput as failure:
            yield Problem(name, failure)
            return
        rows = [(row, self._judgement(row, old)) for row in result.passes or ()]
        # Another version may do the same command in other passes. Then their sum can still be judged.
        is_same_work = any(key.name.startswith(f"{result.identity.command}.") for key in old)
        if not any((row.kind == "gpu" or is_same_work) and found.change_pct is not None for row, found in rows):
            cause = self._why_unmatched(result, old)
            yield Problem(name, BadInput(f"--baseline {self.path} has no matching rows: {cause}"))
            return
        cells = next(iter(old.values())).cells
        ours = result.identity._asdict()
        differing = {column for column in ours if column in cells and not _same(cells[column], ours[column])}
        if result.field is not None and ours["dtype"] in cells.get("dtype", "").split(","):  # It names every field.
            differing.discard("dtype")
        for column in ("dtype", "count"):  # Less work would pass for a quicker kernel.
            if column in differing and cells[column] and NOT_UTF8 not in cells[column]:
                cause = f"its {column} is {cells[column]:.100}, but this input's is {ours[column]!s:.100}"
                yield Problem(name, BadInput(f"--baseline {self.path} is of other work: {cause}; make a new one"))
                return
        yield result._replace(passes=[row._replace(judgement=found) for row, found in rows])
        for column, what in (("device", "device"), ("file", "input file"), ("array", "array")):
            if column in differing:
                yield Note(f"warning: the {what} differs from the baseline's, which is {cells[column] or 'none'}", name)
        titles = {key: _title(key.name, row.cells.get("params")) for key, row in old.items()}
        titles |= {_Key.of(row.name, row.params): _title(row.name, row.params) for row, found in rows if found.verdict}
        judged = {_Key.of(row.name, row.params) for row, found in rows if found.change_pct is not None}
        if unjudged := sorted(title for key, title in titles.items() if key not in judged):
            yield Note(f"warning: not judged, for want of a time in both profiles: {listing(unjudged)}", name)
        slower = [
            f"{_title(row.name, row.params)} ({found.change_pct:+.0f}%)"
            for row, found in rows
            if found.verdict == "slower"
        ]
        if slower:
            yield Problem(
                name, CheckFailed(f"slower than {self.path} by over {self.tolerance:g}%: {', '.join(slower)}")
            )

    def _why_unmatched(self, result: Result, old: dict[_Key, SavedRow]) -> str:
        if not old:
            commands = listing(dict.fromkeys(row.cells.get("command", "") for row in self._rows))
            return f"its command is {commands}, not {result.identity.command}"
        new = {_Key.of(row.name, row.params).params for row in result.passes or ()}
        if new & {key.params for key in old}:
            return "no timed pass is in both profiles"
        if params := dict.fromkeys(filter(None, (row.cells.get("params") for row in old.values()))):
            return f"its params are {listing(params)}; give the same --sweep"
        return "it has no params, so it is not the profile of a --sweep"

    def _rows_for(self, result: Result) -> dict[_Key, SavedRow]:
        """The rows of this command, and of this very input where the baseline has several."""
        identity = result.identity
        rows = [row for row in self._rows if plain_label(row.cells.get("command", "")) in ("", identity.command)]
        for column, wanted in (("file", identity.file), ("array", identity.array), ("field", result.field)):
            matching = [row for row in rows if _same(row.cells.get(column, ""), wanted)]
            names = {row.cells.get(column, "") for row in rows}
            if not matching and len(names) > 1 and any(NOT_UTF8 in name for name in names):
                raise BadInput(f"--baseline {self.path}: its {column} names are not UTF-8; {SAVE_AS_UTF8}")
            rows = matching or rows
        return {_Key.of(row.cells["pass"], row.cells.get("params")): row for row in reversed(rows)}

    def _judgement(self, row: ProfileRow, old: dict[_Key, SavedRow]) -> Judgement:
        if not is_judged(row.kind, row.name) or row.sample is not None:
            return Judgement()
        earlier = old.get(_Key.of(row.name, row.params))
        if earlier is None:
            return Judgement(verdict="new")
        median = earlier.median_ns
        if not median or row.min_ns is None or row.median_ns is None or row.max_ns is None:
            return Judgement(verdict="unavailable")
        margin = 1 + self.tolerance / 100
        compared = Judgement(round(median), round(100 * (row.median_ns / median - 1), 1), "ok")
        if row.min_ns > median * margin:
            return compared._replace(verdict="slower")
        if row.max_ns * margin < median:
            return compared._replace(verdict="faster")
        return compared


def _title(name: str, params: str | None) -> str:
    return f"{name} with {params}" if params else name


def _same(cell: str, value: Any) -> bool:
    if isinstance(value, int):
        return cell_number(cell) == value
    return cell.removeprefix("'") == printable(value or "").strip().removeprefix("'")
