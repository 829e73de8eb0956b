"""The phase of `compare`: one read of both sides, which counts the mismatches and measures the gaps."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpucli.aggregates.compared_norms import Norms
from gpucli.expr.decoding import unrounded
from gpucli.expr.evaluation import Columns, Evaluation
from gpucli.expr.query import Query
from gpucli.expr.tree import Apply, Comparison, Condition, Constant, Fixed, Junction, Value, Verdict, cast
from gpucli.gpu.recording import Rounds
from gpucli.passes.items import NO_POSITION, Items, evaluated, value_settings, with_column
from gpucli.passes.monoid import Monoid, Tally
from gpucli.passes.reduction import reduce_arrays
from gpucli.plan.phase import Phase, Portion, Work, places_of
from gpucli.types.casts import converted
from gpucli.types.elements import BOOL, F32, F64, U32, Array, ElementType
from gpucli.types.host_sums import sum_of_squares

_SAFE_TO_SQUARE = 1e100
_FIELDS_AT_ONCE = 8

# The State of wgsl/monoids/differences.wgsl.
_STATE = np.dtype(
    [
        *[("gap", "<f8"), ("ratio", "<u8"), ("ratio_gap", "<f8"), ("ratio_base", "<u8")],
        *[("first_a", "<u8"), ("first_b", "<u8")],
        *[("gap_position", "<u4"), ("first_mismatch", "<u4"), ("mismatched", "<u4"), ("products", "<f4")],
        *[("squares", "<f4"), ("scale", "<i4")],
        *[("a_squares", "<f4"), ("a_scale", "<i4"), ("b_squares", "<f4"), ("b_scale", "<i4")],
    ],
    align=True,
)


class Pair(NamedTuple):
    a: Value
    b: Value

    @property
    def exact(self) -> "Pair":
        """Where either side is NaN, this holds whatever number stood for that."""
        return Pair(unrounded(self.a), unrounded(self.b))

    @property
    def gap(self) -> Value:
        return Apply("distance", F64, tuple(self.exact))

    def gap_as(self, element: ElementType) -> Value:
        """The type must hold both sides exactly, or be f64. Rounding by way of an f32 then changes nothing."""
        if element == F64:
            return self.gap
        a, b = (cast(side, F32) for side in self.exact)
        return cast(Apply("abs", F32, (Apply("ieee_add", F32, (a, Apply("negative", F32, (b,)))),)), element)


NO_NUMBERS = Pair(Fixed(U32, 0), Fixed(U32, 0))  # For items that only match or do not.
Conditions = tuple[Condition, ...]
Measured = tuple[Pair, Conditions]  # With the items at which its gaps count.


class Differences(NamedTuple):
    """Positions count from the source's first item. From `finite` on, all is of the pairs in which both are finite."""

    kept: int = 0
    mismatched: int = 0
    first_mismatch: int | None = None
    first_pair: tuple[Any, Any] | None = None  # The two numbers there, of whichever pair counts the items.
    finite: int = 0
    gap: float = 0.0  # The largest.
    gap_position: int | None = None
    ratio: float | None = None  # The largest gap over |B|.
    squares: float = 0.0  # The sum of (each gap / the largest) squared, which cannot overflow.
    norms: Norms = Norms()

    @property
    def root_mean_square(self) -> float:
        return self.gap if math.isinf(self.gap) else self.gap * math.sqrt(self.squares / self.finite)

    def joined(self, other: "Differences") -> "Differences":
        sides = self, other
        widest = min(sides, key=lambda side: (-side.gap, side.gap_position is None, side.gap_position or 0))
        first = min(sides, key=lambda side: (side.first_mismatch is None, side.first_mismatch or 0))
        return Differences(
            self.kept + other.kept,
            self.mismatched + other.mismatched,
            first.first_mismatch,
            first.first_pair,
            self.finite + other.finite,
            widest.gap,
            widest.gap_position,
            max((side.ratio for side in sides if side.ratio is not None), default=None),
            sum(side.squares * (side.gap / widest.gap) ** 2 for side in sides if side.gap),
            self.norms.joined(other.norms),
        )


class FindDifferences(Phase[Differences]):
    """Records have a pair for each field, and each pair has a query. The first query counts and tests the items.

    Of equal gaps the first is the largest. A pair with a NaN or an infinity may be a mismatch, but has no gap.
    """

    ignores_chunk_ends = False

    def __init__(
        self, pairs: Sequence[Measured], matches: Condition, conditions: Conditions, among_nulls: Query | None
    ) -> None:
        """The value of `among_nulls` is whether each of some further items matches. Those add only mismatches."""
        always = Constant(True)
        if among_nulls:  # No pair then covers just the items that count.
            tests = [
                _query(NO_NUMBERS, Verdict(matches), conditions),
                _query(NO_NUMBERS, among_nulls.value, among_nulls.conditions),
            ]
            self.queries = [*tests, *(_query(pair, Verdict(always), own) for pair, own in pairs)]
        else:
            self.queries = [
                _query(pair, Verdict(always if at else matches), own) for at, (pair, own) in enumerate(pairs)
            ]
        self.query, self._bare_tests = self.queries[0], len(self.queries) - len(pairs)

    def start(self) -> Differences:
        return Differences()

    def on_gpu(self, work: Work, portions: Sequence[Portion[Differences]]) -> Rounds[list[Differences]]:
        places = places_of(portions)
        awaited = [
            reduce_arrays(work.gpu, "compare", *_with_verdicts(work, query), _monoid(query), places)
            for query in self.queries
        ]
        yield
        by_pair = [_decoded(query, *each.read(), portions) for query, each in zip(self.queries, awaited, strict=True)]
        return list(map(self._of_whole_items, zip(*by_pair, strict=True)))

    def on_numpy(self, columns: Columns, portion: Portion[Differences]) -> Differences:
        return self._of_whole_items([_in_numpy(query, columns, portion.chunk.start) for query in self.queries])

    def merge(self, earlier: Differences, later: Differences) -> Differences:
        return earlier.joined(later) if earlier.kept or earlier.mismatched or earlier.finite else later

    def _of_whole_items(self, by_query: Sequence[Differences]) -> Differences:
        tests = [Differences(each.kept, each.mismatched, each.first_mismatch) for each in by_query[: self._bare_tests]]
        parts = [*tests, *by_query[self._bare_tests :]]
        return functools.reduce(lambda whole, field: whole.joined(field._replace(kept=0)), parts)


def _query(pair: Pair, verdict: Value, conditions: Conditions) -> Query:
    return Query((*pair, pair.gap, verdict), conditions)


def _with_verdicts(work: Work, query: Query) -> tuple[Items, Query]:
    """Wide records are tested a few fields at a time, into a column. One tree of them all would take far longer."""
    *others, verdict = query.values
    terms = verdict.condition.terms if isinstance(verdict, Verdict) and isinstance(verdict.condition, Junction) else ()
    if len(terms) <= _FIELDS_AT_ONCE:
        return work.items, query
    items = work.items
    so_far: Condition = Constant(True)
    for first in range(0, len(terms), _FIELDS_AT_ONCE):
        test = Verdict(Junction("and", (so_far, *terms[first : first + _FIELDS_AT_ONCE])))
        items, stored = with_column(work.items, evaluated(work.gpu, "compare.test", items, test), BOOL)
        so_far = Comparison("!=", stored, 0.0)
    return items, query._replace(values=(*others, stored))


def _monoid(query: Query) -> Monoid:
    a, b, *_ = query.values
    settings = {**value_settings(a.type, b.type, F64), "OTHER": b.type.wgsl_name}
    fits_f32 = F32.holds_exactly(a.type) and F32.holds_exactly(b.type) and Pair(a, b).exact == (a, b)
    fold = "differences" if fits_f32 else ""
    return Monoid("differences", settings, _STATE, {"unseen_zero": 0}, is_huge=True, own_fold=fold, tallies=True)


def _decoded(
    query: Query, states: Array, tallies: list[Tally], portions: Sequence[Portion[Differences]]
) -> list[Differences]:
    a, b, *_ = query.values
    bases = np.abs(converted(b.type.from_bits(states["ratio_base"]), F64))
    gap_mantissas = np.ldexp(states["gap"], -states["scale"])
    columns = (
        *(states[name] for name in ("mismatched", "first_mismatch", "gap", "gap_position", "ratio")),
        states["ratio_gap"] / bases,
        states["squares"] / gap_mantissas**2,
    )
    rows = zip(*(each.tolist() for each in columns), strict=True)
    pairs = zip(a.type.from_bits(states["first_a"]), b.type.from_bits(states["first_b"]), strict=True)
    all_norms = map(Norms._make, states[list(Norms._fields)].tolist())
    found = []
    for portion, tally, row, pair, norms in zip(portions, tallies, rows, pairs, all_norms, strict=True):
        mismatched, first_mismatch, gap, gap_position, has_ratio, ratio, squares = row
        start = portion.chunk.start
        found.append(
            Differences(
                tally.kept,
                mismatched,
                start + first_mismatch if mismatched else None,
                pair if mismatched else None,
                tally.kept - tally.not_finite,
                gap,
                None if gap_position == NO_POSITION else start + gap_position,
                ratio if has_ratio else None,
                squares if gap else 0.0,
                norms,
            )
        )
    return found


def _in_numpy(query: Query, columns: Columns, start: int) -> Differences:
    evaluation, (*pair, gap, verdict) = Evaluation(columns), query.values
    a, b = map(evaluation.remember, pair)
    # Equal arrays are common, and need no arithmetic. NumPy would round one side, if their types differed.
    is_exact = a.dtype == b.dtype and Pair(*pair).exact == Pair(*pair)
    gaps = None if is_exact and np.array_equal(a, b) else evaluation.remember(gap)
    fails, finite, kept = ~evaluation.of(verdict), np.isfinite(a) & np.isfinite(b), columns.length
    if query.conditions:
        mask = query.mask(columns)
        fails, finite, kept = fails & mask, finite & mask, int(np.count_nonzero(mask))
    mismatched, count = int(np.count_nonzero(fails)), int(np.count_nonzero(finite))
    found = Differences(kept, mismatched, finite=count)
    if mismatched:
        first = int(fails.argmax())
        found = found._replace(first_mismatch=start + first, first_pair=(a[first], b[first]))
    if not count:
        return found
    a, b = (each.view(np.int64) if each.dtype.kind in "mM" else each for each in (a, b))
    finite_a = a if count == len(a) else a.compress(finite)
    finite_b = finite_a if gaps is None else b if count == len(b) else b.compress(finite)
    found = found._replace(norms=Norms.of(finite_a, finite_b))
    divides = finite & (b != 0)
    if gaps is None:
        return found._replace(gap_position=start + int(finite.argmax()), ratio=0.0 if divides.any() else None)
    gaps = gaps if count == len(gaps) else np.where(finite, gaps, 0)
    widest = int(gaps.argmax())
    largest = float(gaps[widest])
    ratio = _largest_ratio(gaps, b, divides)
    if not largest:
        return found._replace(gap_position=start + int(finite.argmax()), ratio=ratio)
    if 1 / _SAFE_TO_SQUARE < largest < _SAFE_TO_SQUARE:
        squares = sum_of_squares(gaps) / largest**2
    else:
        squares = sum_of_squares(gaps / largest)
    return found._replace(gap=largest, gap_position=start + widest, ratio=ratio, squares=squares)


def _largest_ratio(gaps: Array, b: Array, divides: Array) -> float | None:
    if not divides.any():
        return None
    ratios = gaps / np.abs(b if b.dtype.kind == "f" else b.astype(np.float64))
    if not divides.all():
        ratios[~divides] = 0
    return float(ratios.max())
