"""The aggregates that `--op` and expressions can name. Each works in every scope and on every runner.

Other commands bring their own: `Best` for argmin and argmax, `Summary` for stats, `Extremes` and `Count`.
This file imports nothing heavy, because the command line's help lists these names.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpucli.aggregates.base import Aggregate, Request

MOMENTS = ("mean", "var", "std")
# The module of each, and what in it makes an Aggregate of a Request.
AGGREGATES = {
    "sum": ("float_operators", "sum_of"),
    "prod": ("float_operators", "product_of"),
    **dict.fromkeys(("min", "max", "and", "or", "xor"), ("operators", "Operator")),
    **dict.fromkeys(("any", "all", "count"), ("operators", "of_tests")),
    **dict.fromkeys(MOMENTS, ("moments", "moment_of")),
    "norm": ("scaled_sums", "Norm"),
    "average": ("scaled_sums", "Average"),
    "logsumexp": ("logsumexp", "LogSumExp"),
}
RUNNING_OPERATORS = [name for name in AGGREGATES if name != "average"]  # Those that `scan --op` takes.
OPERATORS = [*RUNNING_OPERATORS, "argmin", "argmax", "median"]


def aggregate_for(request: "Request") -> "Aggregate":
    module, maker = AGGREGATES[request.name]
    aggregate: Aggregate = getattr(importlib.import_module(f"{__package__}.{module}"), maker)(request)
    return aggregate
