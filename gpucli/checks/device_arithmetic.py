"""For `--verify`: the float arithmetic of an expression as the device does it, with every step held against NumPy's.

Two right ways to take a logarithm may differ in the last bit, and then a threshold, a tie or a cancellation makes that
any size. So the steps are checked one by one, and the rest of the job is recomputed from the device's own.
"""

from collections.abc import Sequence

import numpy as np

from gpucli.expr.evaluation import applied
from gpucli.expr.tree import FIRST_FURTHER, Apply, Fixed, Load
from gpucli.ground.errors import CheckFailed
from gpucli.io.source import Source
from gpucli.io.storage.base import InMemory
from gpucli.io.write.sinks import ArraySpec, Excerpt
from gpucli.plan.evaluation import WriteValues
from gpucli.plan.sweep import Sweep
from gpucli.runtime.devices import attempt
from gpucli.runtime.runners import Runner
from gpucli.types.elements import F32, Array
from gpucli.types.layout import Layout

_RELATIVE_ERROR = {"f32": 1e-6, "f64": 1e-14}


def checked_on_device(runner: Runner, step: Apply, operands: Sequence[Array]) -> Array:
    """The step's values as the device gives them. Raises CheckFailed if any is too far from NumPy's."""
    got, wanted = _from_device(runner, step, operands), applied(step, operands)
    is_right = _is_near(got, wanted, step)
    if step.type == F32 and not is_right.all():
        is_right |= _is_near(got, applied(step, [_flushed(each) for each in operands]), step)
    for operand in operands:  # Only a rounding may decide between the largest float and an infinity.
        is_right &= ~(np.isinf(operand) & np.isinf(wanted) & np.isfinite(got))
    if not is_right.all():
        at = int(is_right.argmin())
        arguments = ", ".join(str(operand[at]) for operand in operands)
        raise CheckFailed(f"--verify: {step.function}({arguments}) is {got[at]}, but NumPy gives {wanted[at]}")
    return got


def _from_device(runner: Runner, step: Apply, operands: Sequence[Array]) -> Array:
    length = len(operands[0])
    sources = [Source(InMemory(each.tobytes()), 0, Layout.of(each.dtype), (length,)) for each in operands]
    loads = tuple(
        node if isinstance(node, Fixed) else Load(column, source.layout.fields[0])
        for column, (node, source) in enumerate(zip(step.operands, sources, strict=True), FIRST_FURTHER)
    )
    source = sources[0]._replace(further=tuple(("", each) for each in sources))
    sink = Excerpt(ArraySpec(step.type.dtype, (length,)), head=length).sink()
    sweep = Sweep(WriteValues("verify", step._replace(operands=loads)), source, sink)
    attempt(runner, lambda: runner.fold(sweep), can_restart=lambda: False)  # Other kernels may round differently.
    return sink.items(range(length))


def _is_near(got: Array, wanted: Array, step: Apply) -> Array:
    info = np.finfo(step.type.dtype)
    near_got, near_wanted = (np.clip(each, -info.max, info.max).astype(np.float64) for each in (got, wanted))
    absolute = info.smallest_normal if step.type == F32 else info.smallest_subnormal  # Only f32 may be flushed.
    scale = 1 if step.function in ("sin", "cos") else np.abs(near_wanted)
    allowed = _RELATIVE_ERROR[step.type.name] * scale + absolute
    return np.asarray((np.abs(near_got - near_wanted) <= allowed) | (np.isnan(got) & np.isnan(wanted)))


def _flushed(values: Array) -> Array:
    if values.dtype.kind != "f":
        return values
    return np.where(np.abs(values) < np.finfo(values.dtype).smallest_normal, values * 0, values)
