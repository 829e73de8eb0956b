"""`--expect`: expressions over a result's fields, all of which must hold."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpucli.checks.lines import Lines
from gpucli.checks.over_results import Formula, Row
from gpucli.expr import syntax
from gpucli.expr.syntax import Call, Expression, Name
from gpucli.ground.errors import BadInput, CheckFailed, Failure
from gpucli.ground.text import counted, listing
from gpucli.report.values import plain
from gpucli.types.comparison import COMPARISONS
from gpucli.types.results import Answer, Finding, Result

_LEFT_OUT = {"inf": "infinite item", "nulls": "null"}
_NULL_FOR_DATES = frozenset({"mean", "std"})


class _Expectation(NamedTuple):
    text: str
    formula: Formula
    is_of_lines: bool  # It must hold for each line or group.


_Verdict = bool | Failure


class Expectations:
    def __init__(
        self,
        texts: Sequence[str],
        answer_type: type[Answer],
        named: Sequence[str],
        always_null: Sequence[str],
        line_fields: Sequence[str],
    ) -> None:
        """Refuses unknown names and wrong types. `always_null` are the fields that a scope leaves so."""
        self._always_null = [name for name in always_null if name not in line_fields]
        self._instead_of_null = (
            f"each line or group has {listing(line_fields)}"
            if line_fields
            else "to check the array, pipe '-o -' into 'gpucli stats -'"
        )
        of_finite_items = answer_type.figures_of_finite_items
        self._of_finite_items = (*of_finite_items, *named) if of_finite_items else ()
        self._expectations = []
        for text in texts:
            formula = Formula.checked(text, "--expect", answer_type, [*named, *line_fields])
            _check_is_a_test(formula.expression)
            _check_inf_is_a_count(formula.expression, self._of_finite_items)
            is_of_lines = any(name.partition(".")[0] in line_fields for name in formula.names)
            self._expectations.append(_Expectation(text, formula, is_of_lines))
        self.names = frozenset(name for each in self._expectations for name in each.formula.names)
        self.line_names = {name for each in self._expectations if each.is_of_lines for name in each.formula.names}
        # Such as `record.key`. Only each input's type can tell whether they exist.
        self.nested_names = tuple(sorted(name for name in self.names - self.line_names if "." in name))

    def judge(self, results: Sequence[Result], lines: Lines | None = None) -> list[Finding]:
        """Many at once, because evaluating an expression takes longer than all else that is done for a result.

        If it has `line_names`, there must be one result, and its `lines`.
        """
        rows = [Row.of(result, self.names) for result in results]
        by_expectation = [self._verdicts(each, rows, lines) for each in self._expectations]
        return [self._finding(row, verdicts, lines) for row, *verdicts in zip(rows, *by_expectation, strict=True)]

    def _verdicts(self, expectation: _Expectation, rows: Sequence[Row], lines: Lines | None) -> list[_Verdict]:
        if not expectation.is_of_lines:
            return [each if isinstance(each, Failure) else bool(each) for each in expectation.formula.of_rows(rows)]
        assert lines
        try:
            fault = self._fault_in_lines(expectation.formula, rows[0], lines)
        except BadInput as failure:
            return [failure]
        return [CheckFailed(f"--expect '{expectation.text}' {fault}") if fault else True]

    def _fault_in_lines(self, formula: Formula, row: Row, lines: Lines) -> str | None:
        if failing := lines.falsity(formula, row):
            return f"is false for {failing}"
        if not lines.array.length:
            return f"fails, because there is no {lines.noun} to judge"
        figure = next((name for name in formula.names if name in self._of_finite_items), None)
        for kind in sorted({"nan", "inf"} - self.names, reverse=True) if figure else ():
            if failing := lines.failing([kind], lambda columns, _: next(iter(columns.values())) != 0):
                advice = f"to accept that, add --expect '{kind} >= 0'"
                return f"fails, because {figure} leaves items out for {failing}; {advice}"
        return None

    def _finding(self, row: Row, verdicts: list[_Verdict], lines: Lines | None) -> Finding:
        judged, passed_over = list(zip(self._expectations, verdicts, strict=True)), []
        is_date = row.result.is_incidental_date
        if lacking := _NULL_FOR_DATES if is_date else frozenset(row.result.figures_lacking):
            terms = [
                each._replace(formula=Formula.of(term))
                for each in self._expectations
                for term in _terms(each.formula.expression)
            ]
            judged = []
            for term in terms:
                (verdict,) = self._verdicts(term, [row], lines)
                if (is_date and isinstance(verdict, BadInput)) or not lacking.isdisjoint(term.formula.names):
                    passed_over.append(term.formula.expression.place.part)
                else:
                    judged.append((term, verdict))
        failures = [failure for each, verdict in judged if (failure := self._failure(each, verdict, row))]
        return Finding(failures, passed_over, bool(judged))

    def _failure(self, expectation: _Expectation, verdict: _Verdict, row: Row) -> Failure | None:
        text, formula, _ = expectation
        null = next((name for name in formula.names if name.partition(".")[0] in self._always_null), None)
        advice = null and f"--offsets, --axis and --by leave {null} null; {self._instead_of_null}"
        if isinstance(verdict, Failure):
            return verdict
        if not verdict:
            message = f"--expect '{text}' is false{_evidence(formula, row)}"
            return CheckFailed(f"{message}; {advice}" if advice else message)
        if advice:
            return BadInput(f"--expect '{text}' checks nothing; {advice}")
        return self._failure_by_omission(expectation, row.result)

    def _failure_by_omission(self, expectation: _Expectation, result: Result) -> Failure | None:
        """A figure vouches only for the items that it covers. Naming a kind of item in any --expect accepts those."""
        for kind, number, figures in result.omissions:
            named = [figure for figure in figures if figure in expectation.formula.names]
            if named and kind not in self.names:
                left_out = f"{number:,} NaN" if kind == "nan" else counted(number, _LEFT_OUT[kind])
                return CheckFailed(
                    f"--expect '{expectation.text}' fails, because {left_out} {'was' if number == 1 else 'were'} left "
                    f"out of {named[0]}; to accept that, add --expect '{kind} <= {number}'"
                )
        return None


def _check_is_a_test(node: Expression) -> None:
    """Arithmetic whose comparison was forgotten would nearly always pass. A bare name does mean `!= 0`."""
    if isinstance(node, Call) and node.function in ("and", "or", "not", "invert", *syntax.BITWISE):
        for argument in node.arguments:
            _check_is_a_test(argument)
    elif not isinstance(node, Name) and not (isinstance(node, Call) and node.function in (*COMPARISONS, *syntax.TESTS)):
        raise node.place.error(f"{node.place.part} is a number, not a test", "compare it with something")


def _check_inf_is_a_count(condition: Expression, figures: Collection[str]) -> None:
    """Where a result has the field `inf`, `max < inf` would hold an item against the number of infinities."""
    for call in syntax.calls(condition):
        names = Formula.of(call).names if call.function in COMPARISONS else []
        if "inf" in names and (figure := next((name for name in names if name in figures), None)):
            raise call.place.error(
                f"inf here is the number of infinite items, and {figure} is always finite",
                "to rule out infinities, write 'inf == 0'",
            )


def _terms(condition: Expression) -> list[Expression]:
    """The parts that must each hold."""
    if isinstance(condition, Call) and condition.function == "and":
        return [term for argument in condition.arguments for term in _terms(argument)]
    return [condition]


def _evidence(formula: Formula, row: Row) -> str:
    values = {name: row.values[name] for name in formula.names if name in row.values}
    found = ", ".join(f"{name} is {'null' if value is None else plain(value)}" for name, value in values.items())
    return f": {found}" if found else ""
