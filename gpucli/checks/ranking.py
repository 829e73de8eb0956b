"""`--rank` and `--top`: the order in which results are printed, and how many."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpucli.checks.over_results import Formula, Row
from gpucli.ground.errors import BadInput
from gpucli.types.results import Answer, Problem, Result


class Ranking:
    def __init__(self, text: str, answer_type: type[Answer], named: Sequence[str], always_null: Sequence[str]) -> None:
        """Refuses unknown names and wrong types, and the fields that a scope leaves `always_null`."""
        self._formula = Formula.checked(text, "--rank", answer_type, named)
        self.names = self._formula.names
        if null := next((name for name in self.names if name.partition(".")[0] in always_null), None):
            raise BadInput(
                f"--rank orders whole arrays, but here {null} is a figure of each line or group; "
                "to order those, pipe '-o - -q' into 'gpucli sort - --descending', with --field for records"
            )

    def ordered(self, results: Sequence[Result]) -> tuple[list[Result], list[Problem]]:
        """NaN comes first, then the largest, and null last. Equals keep their order.

        A result whose types do not suit the expression is a problem, unless it is of dates that nobody chose.
        """
        ranks = self._formula.of_rows([Row.of(result, self.names) for result in results])
        pairs = list(zip(results, ranks, strict=True))
        problems = [
            Problem(result.subject, rank)
            for result, rank in pairs
            if isinstance(rank, BadInput) and not result.is_incidental_date
        ]
        return [result for result, _ in sorted(pairs, key=lambda pair: _place_of(pair[1]), reverse=True)], problems


def _place_of(rank: Any) -> tuple[Any, ...]:
    """The highest comes first. Numbers, durations and dates do not compare, so they come in that order."""
    if not isinstance(rank, np.generic):
        return (0,)
    if rank != rank:
        return (4,)
    return (1 + "Mm".index(rank.dtype.kind), rank) if rank.dtype.kind in "Mm" else (3, rank.item())
