"""Settles what the names of dimensions mean for each input of a job."""

from collections.abc import Collection, Iterable, Iterator

from gpucli.ground.errors import BadInput, Failure
from gpucli.ground.text import listing
from gpucli.inputs.accounting import Message
from gpucli.inputs.opened import Input
from gpucli.io.contents import ReadOptions
from gpucli.plan.chunks import NamedAxis
from gpucli.plan.operation import Operation
from gpucli.types.results import Note, Problem


def with_names_settled(
    entries: Iterable[Input | Message],
    operation: Operation,
    options: ReadOptions,
    is_chosen_by_name: bool,
    expected: Collection[str],
    mask: Input | None,
) -> Iterator[Input | Message]:
    """`expected` are the nested names in --expect.

    Of a whole archive, a member that lacks a dimension of --axis is passed over, unless that would leave out data that
    was to be checked or kept. A coordinate is no such data.
    """
    has_named_axes = any(isinstance(axis, NamedAxis) for axis in operation.axes)
    passed_over: Problem | None = None
    is_any_left = False
    for entry in entries:
        if not isinstance(entry, Input) or not (entry.dimensions or has_named_axes or expected):
            yield entry
            continue
        from gpucli.inputs import dimensions

        try:
            axes = dimensions.numbered_axes(entry, operation.axes, options.slicing) if has_named_axes else ()
            if mask:
                dimensions.check_mask_agrees(entry, mask, axes or operation.axes, options.slicing)
            labels = dimensions.labels_of(entry) if operation.gives_labels else ()
            _check_labels(expected, [f"labels.{name}" for name, _, _ in labels])
            entry = dimensions.with_coordinates(entry, operation.selection.names)
        except Failure as failure:
            assert isinstance(entry, Input)
            problem = Problem(entry.subject, failure.without_frames())
            may_pass = isinstance(failure, dimensions.LacksDimension) and entry.array and not is_chosen_by_name
            if may_pass and (not options.needs_every_number or dimensions.is_a_coordinate(entry)):
                passed_over = problem if len(entry.source.shape) > 1 else passed_over or problem
                yield Note("skipped, for lack of a dimension that --axis names", entry.subject)
            else:
                yield problem
            continue
        is_any_left = True
        yield entry._replace(dimensions=None, axes=axes, labels=labels)  # A cluster could not pickle the first.
    if passed_over and not is_any_left:
        yield passed_over


def _check_labels(expected: Collection[str], known: Collection[str]) -> None:
    if unknown := [name for name in expected if name.startswith("labels.") and name not in known]:
        raise BadInput(f"--expect: unknown name {unknown[0]!r}; the labels are {listing(known, most=8) or 'none'}")
