"""Joins the runs of `profile --sweep`, one for each variant, into one result, and tells which of them agree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpucli.io.source import Source
from gpucli.types.elements import Array
from gpucli.types.results import Event, Note, Problem, ProfileRow, Result

_TOLERANCE = 1e-3  # Of the largest finite item nearby. Another order of additions stays well within it.


class VariantRun(NamedTuple):
    params: str | None  # None for the one run of a job without a sweep.
    events: Sequence[Event]
    written: Mapping[str | None, Source] = {}  # A temporary copy of each array that it made, by its path if it has one.
    figures: Sequence[Any] = ()  # The fields of its answer that every variant should share.


def joined_variants(runs: Iterable[VariantRun]) -> Iterator[Event]:
    """The result is that of the first variant to give one, with the rows of all.

    A variant that fails is a problem of its own, and the others still run.
    """
    first: tuple[Result, VariantRun] | None = None
    rows: list[ProfileRow] = []
    for run in runs:
        for event in run.events:
            if run.params is None:
                yield event
            elif isinstance(event, Result):
                differences = dict(_differences(first[1], run)) if first else {}
                first = first or (event, run)
                rows += [row._replace(params=run.params, agrees=not differences) for row in event.passes or ()]
                for path, difference in differences.items():
                    yield Note(f"with {run.params}, {difference} from the first run's", path or event.subject)
            elif isinstance(event, Problem):
                yield event._replace(subject=f"{event.subject} with {run.params}" if event.subject else run.params)
            else:
                yield event
    if first:
        yield first[0]._replace(passes=rows)


def _differences(first: VariantRun, other: VariantRun) -> Iterator[tuple[str | None, str]]:
    """Each in words, with the path of the output that it concerns. Integers must be equal, and floats close."""
    for a, b in zip(first.figures, other.figures, strict=True):
        if (a is None) != (b is None) or _differs(np.reshape(a, -1), np.reshape(b, -1)).any():
            yield None, "the result differs"
    for path, ours in first.written.items():
        theirs = other.written[path]
        if ours.shape != theirs.shape:
            yield path, f"the shape {theirs.shape} differs"
            continue
        blocks = zip(ours.blocks(), theirs.blocks(), strict=True)
        if differing := sum(int(np.count_nonzero(_differs(a, b))) for (_, a), (_, b) in blocks):
            yield path, f"{differing:,} of {ours.length:,} items differ"


def _differs(first: Array, other: Array) -> Array:
    if first.dtype.names is not None:
        by_field = [_differs(first[name], other[name]).reshape(len(first), -1).any(1) for name in first.dtype.names]
        return np.asarray(np.any(by_field, axis=0))
    if first.dtype.kind != "f":
        return np.asarray((first != other) & ((first == first) | (other == other)))  # NaT equals NaT.
    largest = float(np.abs(first).max(initial=0, where=np.isfinite(first)))
    with np.errstate(all="ignore"):
        return ~np.isclose(first, other, rtol=0, atol=_TOLERANCE * largest, equal_nan=True)
