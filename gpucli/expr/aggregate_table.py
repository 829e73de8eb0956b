"""The one table of the aggregates that `--op` and expressions can name. Each works in every scope and on every runner.

It lies below aggregates/, because expressions are typed before any aggregate is made. It imports nothing heavy, because
the command line's help lists its names.
"""

from typing import Literal, NamedTuple

# Of a figure: as a sum's, the item's own, as a mean's, as a percentile's, a bool, or an i64.
FigureType = Literal["sum", "item", "mean", "percentile", "bool", "i64"]


class AggregateRow(NamedTuple):
    maker: str | None  # What in aggregates/ makes an Aggregate of a Request. nesting/folds.py makes the others itself.
    figure_type: FigureType
    times: tuple[str, ...] = ()  # The kinds of time that it takes.
    arguments: tuple[int, int] = (1, 1)  # The fewest and the most.
    in_expressions: bool = True  # Otherwise only --op names it.


_DURATIONS, _TIMES = ("duration",), ("date", "duration")
MOMENTS = ("mean", "var", "std")

AGGREGATES = {
    "sum": AggregateRow("float_operators.sum_of", "sum", _DURATIONS),
    "prod": AggregateRow("float_operators.product_of", "sum"),
    **dict.fromkeys(("min", "max"), AggregateRow("operators.Operator", "item", _TIMES)),
    **dict.fromkeys(("and", "or", "xor"), AggregateRow("operators.Operator", "item", in_expressions=False)),
    **dict.fromkeys(("any", "all"), AggregateRow("operators.of_tests", "bool")),
    "count": AggregateRow("operators.of_tests", "i64", arguments=(0, 1)),
    **dict.fromkeys(MOMENTS, AggregateRow("moments.moment_of", "mean", _DURATIONS)),
    "norm": AggregateRow("scaled_sums.Norm", "mean"),
    "average": AggregateRow("scaled_sums.Average", "mean", arguments=(2, 2)),
    "logsumexp": AggregateRow("logsumexp.LogSumExp", "mean"),
    **dict.fromkeys(("argmin", "argmax"), AggregateRow(None, "i64", _TIMES)),
    "median": AggregateRow(None, "percentile", _TIMES),
    "percentile": AggregateRow(None, "percentile", _TIMES, arguments=(2, 2)),
}

IN_EXPRESSIONS = {name: row for name, row in AGGREGATES.items() if row.in_expressions}
REDUCE_OPERATORS = [name for name, row in AGGREGATES.items() if row.arguments[1] == 1]
SCAN_OPERATORS = [name for name in REDUCE_OPERATORS if AGGREGATES[name].maker]
