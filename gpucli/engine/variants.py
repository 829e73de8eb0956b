"""Joins the runs of `profile --sweep`, one for each variant, into one result."""

from collections.abc import Iterable, Iterator

from gpucli.values.results import Event, Problem, ProfileRow, Result


def joined_variants(runs: Iterable[tuple[str | None, Iterable[Event]]]) -> Iterator[Event]:
    """Takes each variant's `params` and events. Without a sweep there is one run, whose `params` is None.

    The result is that of the first variant to give one, with the rows of all. A variant that fails is a problem of its
    own, and the others still run.
    """
    first: Result | None = None
    rows: list[ProfileRow] = []
    for params, events in runs:
        for event in events:
            if params is None:
                yield event
            elif isinstance(event, Result):
                first = first or event
                rows += [row._replace(params=params) for row in event.passes or ()]
            elif isinstance(event, Problem):
                yield event._replace(subject=f"{event.subject} with {params}" if event.subject else params)
            else:
                yield event
    if first:
        yield first._replace(passes=rows)
