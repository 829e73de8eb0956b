"""`--verify`: recomputes a result with NumPy, and names the first difference."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpucli.engine.runners import NumpyRunner
from gpucli.errors import CheckFailed
from gpucli.files.sinks import ArraySpec, Output, ScratchOutput, ScratchSink
from gpucli.files.source import Source
from gpucli.gpu.tuning import Overrides
from gpucli.layout import Array
from gpucli.ops.base import Operation, Slack
from gpucli.results import Fields

_BLOCK = 1 << 20


class Outcome(NamedTuple):
    fields: Fields
    array: Source | None

    @staticmethod
    def of(fields: Fields, output: ScratchOutput) -> "Outcome":
        return Outcome(fields, output.sink.source() if isinstance(output.sink, ScratchSink) else None)

    def copy_to(self, output: Output) -> None:
        if self.array:
            sink = output.open(ArraySpec(self.array.layout.stored, self.array.shape))
            for start, items in _blocks(self.array):
                sink.write(start, items)


def verify(operation: Operation, source: Source, actual: Outcome, is_picture: bool) -> None:
    def recompute(operation: Operation) -> Outcome:
        output = ScratchOutput(is_picture)
        with np.errstate(all="ignore"):
            return Outcome.of(operation.run(NumpyRunner(Overrides()), source, output), output)

    expected, slacks = recompute(operation), operation.slack(source)
    scaling = next((slack.scale for slack in slacks.values() if slack.scale), None)
    scales = recompute(scaling) if scaling else expected
    for name, wanted in expected.fields.items():
        got, slack = actual.fields[name], slacks.get(name)
        if any(value is None or isinstance(value, dict) for value in (got, wanted)):
            if got != wanted:
                raise CheckFailed(f"--verify: {name} is {got}, but NumPy gives {wanted}")
            continue
        scale = scales.fields[name] if slack and slack.scale else wanted
        _compare(name, None if np.ndim(wanted) == 0 else 0, slack, *np.atleast_1d(got, wanted, scale))
    if actual.array and expected.array and scales.array:
        if actual.array.shape != expected.array.shape:
            raise CheckFailed(f"--verify: the shape is {actual.array.shape}, but NumPy gives {expected.array.shape}")
        for start, items in _blocks(actual.array):
            others = (source.items(start, len(items)) for source in (expected.array, scales.array))
            _compare("item", start, slacks.get("pixels" if is_picture else "items"), items, *others)


def _blocks(source: Source) -> Iterator[tuple[int, Array]]:
    for start in range(0, source.length, _BLOCK):
        yield start, source.items(start, min(_BLOCK, source.length - start))


def _compare(name: str, start: int | None, slack: Slack | None, got: Array, wanted: Array, scale: Array) -> None:
    with np.errstate(all="ignore"):
        same = _equal(got, wanted)
        if slack:
            limit = slack.absolute + slack.relative * np.abs(scale.astype(np.float64))
            same |= np.abs(got.astype(np.float64) - wanted.astype(np.float64)) <= limit
            if slack.scale:  # Once the magnitudes overflow, the order decides the result.
                same |= np.isinf(scale)
            if slack.multiplies:
                same |= ~(np.isfinite(got) & np.isfinite(wanted) & (got != 0) & (wanted != 0))
    if not same.all():
        at = int(same.argmin())
        place = name if start is None else f"{name} {start + at}"
        raise CheckFailed(f"--verify: {place} is {got[at]}, but NumPy gives {wanted[at]}")


def _equal(got: Array, wanted: Array) -> Any:
    """For each item. NaN equals NaN, and records compare without their padding."""
    if got.dtype.names:
        same = np.logical_and.reduce([_equal(got[name], wanted[name]) for name in got.dtype.names])
    else:
        same = (got == wanted) | ((got != got) & (wanted != wanted))
    return same.reshape(len(got), math.prod(same.shape[1:])).all(axis=1)
