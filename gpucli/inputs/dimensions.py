"""What the names of an input's dimensions do: in --axis, in expressions, in answers, and between two inputs."""

import functools
from collections.abc import Collection, Sequence

from gpucli.ground.errors import BadInput
from gpucli.ground.text import listing
from gpucli.inputs.opened import Input
from gpucli.io.dimensions import Dimension, Dimensions, disagreement, names_of
from gpucli.io.slicing import Slicing, View
from gpucli.io.source import Source, concatenate
from gpucli.io.texts import Texts
from gpucli.io.views import broadcast, permuted
from gpucli.plan.chunks import NamedAxis


class LacksDimension(BadInput):
    """--axis names one that the array does not have."""


def dimensions_of(input: Input) -> Dimensions:
    return input.dimensions() if input.dimensions else ()


def numbered_axes(input: Input, axes: Sequence[int], slicing: Slicing | None) -> tuple[int, ...]:
    """As in the slice."""
    dimensions, shape = dimensions_of(input), input.source.shape
    left = View.of(shape, slicing).axes
    names = [dimensions[axis].name for axis in left if dimensions]
    for name in (axis.name for axis in axes if isinstance(axis, NamedAxis)):
        if names.count(name) > 1:
            raise BadInput(f"--axis {name}: several of its axes have that name, so give a number")
        if name not in names:
            known = listing(list(filter(None, names)), most=8)
            raise LacksDimension(
                f"--axis {name}: " + (f"its dimensions are {known}" if known else "its axes have only numbers")
            )
    return tuple(names.index(axis.name) if isinstance(axis, NamedAxis) else axis for axis in axes)


def is_a_coordinate(input: Input) -> bool:
    return [each.member for each in dimensions_of(input)] == [input.array]


def with_coordinates(input: Input, names: Collection[str]) -> Input:
    """Sets beside it those that the names in its expressions mean."""
    source = input.source
    taken = {"x", "index", *(name.partition("[")[0] for name, _ in source.further)}
    if not (wanted := sorted(name for name in names if name not in taken and not source.layout.find(name))):
        return input
    dimensions = dimensions_of(input)
    axes = {f"coord.{each.name}": axis for axis, each in enumerate(dimensions) if each.name and "coord" not in taken}
    axes |= {each.name: axis for axis, each in enumerate(dimensions) if each.name}
    for name in wanted:
        if name in axes:
            coordinate = _numbers_of(dimensions[axes[name]], axes[name])
            along = coordinate.at_offset(0, (coordinate.length, *[1] * (len(source.shape) - axes[name] - 1)))
            source = source.with_further(name, broadcast(along, source.shape))
        elif name.startswith("coord.") and "coord" not in taken and dimensions:
            known = listing([each.name for each in dimensions if each.name], most=8)
            raise BadInput(f"it has no dimension {name.partition('.')[2]!r:.60}, only {known}")
    return input._replace(source=source)


def labels_of(input: Input) -> tuple[tuple[str, int, Source], ...]:
    found = ((each.name, axis, each.coordinate()) for axis, each in enumerate(dimensions_of(input)))
    return tuple((name, axis, coordinate) for name, axis, coordinate in found if name and coordinate)


def lined_up(other: Input, input: Input) -> Source | None:
    """A --with in the input's shape, by the names of their dimensions. None unless both have those.

    An axis of one item goes with any length, as a mean over time does that has kept its axis.
    """
    ours, theirs = dimensions_of(input), dimensions_of(other)
    if not (our_names := names_of(ours)) or not (their_names := names_of(theirs)):
        return None
    extents, shape = dict(zip(their_names, other.source.shape, strict=True)), input.source.shape
    for name, dimension in zip(their_names, theirs, strict=True):
        length = shape[our_names.index(name)] if name in our_names else None
        if extents[name] == length:
            _check_agree(ours[our_names.index(name)], dimension, range(extents[name]))
        elif extents[name] != 1:
            found = (
                f"the input's has {length:,}" if length is not None else f"the input has only {listing(our_names, 8)}"
            )
            raise BadInput(f"its dimension {name} has {extents[name]:,} items, but {found}")
    long_names = [name for name in their_names if extents[name] != 1]
    source = other.source._replace(shape=tuple(extents[name] for name in long_names))
    source = _in_order(source, long_names, our_names)
    own_shape = tuple(extents.get(name, 1) for name in our_names)
    return source if own_shape == shape else broadcast(source.with_random_access().at_offset(0, own_shape), shape)


def in_the_order_of(ours: Input, theirs: Input) -> Input:
    """B of `compare`, transposed if it has A's dimensions in another order."""
    our_names, dimensions = names_of(dimensions_of(ours)), dimensions_of(theirs)
    their_names = names_of(dimensions)
    if not our_names or not their_names or set(our_names) != set(their_names):
        return theirs
    reordered = [dimensions[their_names.index(name)] for name in our_names]
    return theirs._replace(source=_in_order(theirs.source, their_names, our_names), dimensions=lambda: reordered)


def check_sides_agree(ours: Input, theirs: Input, view: View | None, compared: Collection[str | None]) -> None:
    """In the part that `compare` reads. Coordinates that are among the `compared` arrays get their own verdicts."""
    box = (view or View.whole(ours.source.shape)).box
    for one, other, side, length in zip(
        dimensions_of(ours), dimensions_of(theirs), box, theirs.source.shape, strict=False
    ):
        if one.name == other.name and one.member not in compared:
            _check_agree(one, other, range(side.start, min(side.stop, length), side.step))


def check_mask_agrees(input: Input, mask: Input, axes: Sequence[int], slicing: Slicing | None) -> None:
    """A --mask goes by position, so any names and coordinates that it has must be those of the axes that it marks."""
    ours, theirs, shape = dimensions_of(input), dimensions_of(mask), input.source.shape
    if not names_of(ours) or not (their_names := names_of(theirs)):
        return
    view = View.of(shape, slicing)
    marked = [view.axes[axis] for axis in axes if -len(view.axes) <= axis < len(view.axes)] if axes else view.axes
    if len(theirs) == len(ours) and not axes:  # It may cover the whole array, or just the slice.
        marked = list(range(len(ours)))
    if their_names != (names := [str(ours[axis].name) for axis in marked]):
        raise BadInput(
            f"the --mask has the dimensions {listing(their_names, 8)}, for {listing(names, 8)}; "
            "--with m=FILE --where m lines them up"
        )
    for axis, dimension, length in zip(marked, theirs, mask.source.shape, strict=True):
        side = range(length) if length == shape[axis] else view.box[axis]
        if len(side) == length:
            _check_agree(ours[axis], dimension, side, range(length))


def joined_dimensions(inputs: Sequence[Input]) -> Dimensions:
    """Of arrays that --concat joins along their first axis."""
    first, *others = every = list(map(dimensions_of, inputs))
    names = [[each.name for each in own] for own in every]
    for input, own in zip(inputs, names, strict=True):
        if any(name and name in names[0] and name != usual for name, usual in zip(own, names[0], strict=False)):
            raise BadInput(
                f"--concat cannot join {input.subject} to {inputs[0].subject}: its dimensions are in another order"
            )
    if not first or any(own != names[0] for own in names):
        return ()
    for input, dimensions in zip(inputs[1:], others, strict=True):
        for ours, theirs, length in list(zip(first, dimensions, input.source.shape, strict=True))[1:]:
            if difference := disagreement(ours, theirs, range(length)):
                raise BadInput(f"--concat cannot join {inputs[0].subject} and {input.subject}: {difference}")
    return [first[0]._replace(coordinate=functools.partial(_end_to_end, [own[0] for own in every])), *first[1:]]


def _end_to_end(dimensions: Dimensions) -> Source | None:
    parts = [part for each in dimensions if (part := each.coordinate()) and not isinstance(part.storage, Texts)]
    return concatenate([(f"a {dimensions[0].name}", part) for part in parts]) if len(parts) == len(dimensions) else None


def _numbers_of(dimension: Dimension, axis: int) -> Source:
    coordinate = dimension.coordinate()
    if coordinate is None or isinstance(coordinate.storage, Texts):
        what = "no coordinate in this file" if coordinate is None else "a coordinate of text"
        raise BadInput(f"its dimension {dimension.name} has {what}; index[{axis}] is the position along it")
    return coordinate


def _check_agree(ours: Dimension, theirs: Dimension, positions: range, their_positions: range | None = None) -> None:
    if difference := disagreement(ours, theirs, positions, their_positions):
        advice = f"save both on one grid, or if equal positions do belong together, add --exclude {ours.member}"
        raise BadInput(f"the coordinates differ: {difference}; {advice}")


def _in_order(source: Source, names: Sequence[str], wanted: Sequence[str]) -> Source:
    order = sorted(range(len(names)), key=lambda axis: wanted.index(names[axis]))
    return source if order == sorted(order) else permuted(source.with_random_access(), order)
