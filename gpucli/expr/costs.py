"""Estimates how many instructions a query's load has.

Kernels repeat their load up to 32 times, and compilers inline every copy. So the cost decides how many copies a kernel
can afford. It also bounds the loops in a load, since lavapipe ends an invocation's loops after 65,535 iterations.
"""

import functools

from gpucli.expr.decoding import decoded
from gpucli.expr.functions import FUNCTIONS, MOST_FUSED
from gpucli.expr.key_tests import KeyTest, Within, as_key_test, leaves, operands
from gpucli.expr.query import Query
from gpucli.expr.tree import Apply, Cast, Load, Magnitude, Value, Verdict, values_within
from gpucli.types.elements import F32, F64

_MOST_IN_A_KERNEL = 800
NEGLIGIBLE = _MOST_IN_A_KERNEL // 32
_SEARCH = 50
_DECODING = 12
_BLOCK_DECODING = 60


@functools.lru_cache(64)
def cost_of(query: Query) -> int:
    """What it takes beyond fetching stored bytes."""
    parts = values_within([*query.outputs, *query.conditions])
    conditions = [*query.conditions, *(part.condition for part in parts if isinstance(part, Verdict))]
    tests = [as_key_test(condition) for condition in conditions]
    parts |= values_within(operand for test in tests for operand in operands(test))
    return sum(map(cost_of_step, parts)) + sum(map(_cost_of_test, tests))


@functools.lru_cache(64)
def is_fused(query: Query) -> bool:
    """Whether a kernel's load computes it. Decoding a column never counts against that: it only means fewer copies."""
    decoding = sum(cost_of(Query((decoded(load),))) for load in query.loads if load.field.encoding)
    return cost_of(query) - decoding <= MOST_FUSED


def affordable_copies(query: Query | None, wanted: int) -> int:
    """How many copies of its load a kernel may have: `wanted`, or half of that, or a quarter, down to one."""
    cost = cost_of(query) if query and is_fused(query) else 0
    while wanted > 1 and wanted * cost > _MOST_IN_A_KERNEL:
        wanted //= 2
    return wanted


def cost_of_step(value: Value) -> int:
    match value:
        case Apply(function, element):
            code = FUNCTIONS[function].code(element)
            if element != F64:
                return code.cost
            return 2 * code.cost + (60 if code.file == "arithmetic" else 0)  # It may have to keep denormals itself.
        case Load(_, field) if field.encoding and field.encoding.blocks:
            return _BLOCK_DECODING
        case Load(_, field) if field.element.minifloat:
            return _DECODING
        case Cast(target, operand):
            if target.is_float:
                return (3 if target == F32 else 20) if F32.holds_exactly(operand.type) else 40
            return 40 if operand.type.is_float else 2
        case Magnitude():
            return MOST_FUSED + 1
    return 0


def _cost_of_test(test: KeyTest) -> int:
    cost = 0
    for leaf in leaves(test):
        if isinstance(leaf, Within):
            cost += _SEARCH if leaf.needs_search else len(leaf.packed) * leaf.operand.type.gpu_size
        else:
            cost += 12 if leaf.left.type == leaf.right.type else 50
    return cost
