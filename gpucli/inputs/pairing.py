"""The two sides of `compare`: which array of one goes with which of the other, and which have no partner."""

import itertools
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from gpucli.ground.errors import BadInput, CheckFailed, Failure
from gpucli.ground.text import counted
from gpucli.inputs.accounting import Message, file_problem
from gpucli.inputs.opened import Input, OpenedFile, only_array
from gpucli.io.contents import ReadOptions
from gpucli.io.source import Source
from gpucli.types.results import Problem

OTHER = "other"  # What expressions call the second side.

_Arrays = dict[str | None, Input]


class Unpaired(NamedTuple):
    """An array of one side that the other side cannot be held against."""

    file: str
    array: str | None
    dtype: str | None
    status: str  # "missing" or "shape"
    reason: str


def side_by_side(
    path: str, other_path: str, options: ReadOptions, cut: Callable[[Source], Source]
) -> Iterator[Input | Message | Unpaired]:
    """Each array of the first file, with the second's beside it.

    `cut` applies --slice and --count: if those leave the same rows of both, one side may have more.
    """
    at_fault, options = path, options._replace(reads_text=True)
    try:
        ours = OpenedFile(path, options, is_lenient=True)
        at_fault = other_path
        theirs = OpenedFile(other_path, options.after_the_first, is_lenient=True)
    except Failure as failure:
        yield file_problem(failure, at_fault)
        return
    if options.arrays and not (ours.is_whole_archive or theirs.is_whole_archive):
        raise BadInput("--array needs an archive, but each side is one array")
    pairs: Iterator[_Pair | Message | Unpaired]
    if ours.is_archive and theirs.is_archive and (ours.is_whole_archive or theirs.is_whole_archive):
        pairs = _by_name(ours, theirs)
    else:
        pairs = _one_with_one(ours, theirs)
    for entry in pairs:
        yield _as_one_input(entry, cut) if isinstance(entry, _Pair) else entry


class _Pair(NamedTuple):
    ours: Input
    theirs: Input
    compared: Collection[str | None]  # The names of all the arrays of ours that are.


def _one_with_one(ours: OpenedFile, theirs: OpenedFile) -> Iterator[_Pair | Message]:
    sides = []
    for file in (ours, theirs):
        try:
            side, messages = only_array(file)
        except Failure as failure:
            yield file_problem(failure, file.path)
            return
        sides.append(side)
        yield from messages
    yield _Pair(sides[0], sides[1], [sides[0].array])


def _by_name(ours: OpenedFile, theirs: OpenedFile) -> Iterator[_Pair | Message | Unpaired]:
    wanted = next((file.options.arrays for file in (ours, theirs) if not file.is_whole_archive), ours.options.arrays)
    for pattern in wanted:
        if not theirs.contents.has_match(pattern):
            try:
                ours.contents.matching(pattern)
            except BadInput as failure:
                raise BadInput(f"{theirs.path} has no {pattern!r}, and in {ours.path} {failure}") from None
    listed: list[_Arrays] = []
    for file in (ours, theirs):
        try:
            entries = list(file.arrays_among(wanted))
        except Failure as failure:
            yield file_problem(failure, file.path)
            return
        listed.append({entry.array: entry for entry in entries if isinstance(entry, Input)})
        yield from (entry for entry in entries if not isinstance(entry, Input))
    our_arrays, their_arrays = listed
    if our_arrays.keys() != their_arrays.keys():
        yield from _set_aside_if_prefixed(our_arrays, their_arrays, ours.path, theirs.path)
    # A member that could not be read is not missing, and has had its own message.
    for name, input in our_arrays.items():
        if name in their_arrays:
            yield _Pair(input, their_arrays[name], our_arrays)
        elif name not in theirs.unreadable:
            yield Unpaired(ours.path, name, input.source.layout.name, "missing", _missing(name, theirs.path))
    for name in their_arrays:
        if name not in our_arrays and name not in ours.unreadable:
            yield Unpaired(ours.path, name, None, "missing", _missing(name, f"{ours.path}, but not from {theirs.path}"))


def _set_aside_if_prefixed(ours: _Arrays, theirs: _Arrays, path: str, other_path: str) -> Iterator[Problem]:
    """Removes from both sides the arrays that only a prefix keeps apart, and gives one problem for them all."""
    import shlex

    from gpucli.inputs.prefixes import prefix_remedies

    if remedies := prefix_remedies(list(map(str, ours)), list(map(str, theirs))):
        count, renames = max(map(len, remedies.values())), " or ".join(map(shlex.quote, remedies))
        what = f"only a prefix keeps {counted(count, 'member')} from pairing with {other_path}"
        yield Problem(path, CheckFailed(f"{what}; add --rename {renames}"))
        for our_name, their_name in itertools.chain.from_iterable(remedies.values()):
            ours.pop(our_name, None)
            theirs.pop(their_name, None)


def _missing(name: str | None, where: str) -> str:
    is_scale = str(name).endswith(("weight_scale", "weight_scale_inv"))
    return f"missing from {where}" + ("; --dequantize applies such scales" if is_scale else "")


def _as_one_input(pair: _Pair, cut: Callable[[Source], Source]) -> Input | Message | Unpaired:
    ours, theirs = _without_lone_index(pair.ours, pair.theirs), _without_lone_index(pair.theirs, pair.ours)
    try:
        if have_names := ours.dimensions and theirs.dimensions:
            from gpucli.inputs.dimensions import check_sides_agree, in_the_order_of

            theirs = in_the_order_of(ours, theirs)
        our_part, their_part = cut(ours.source), cut(theirs.source)
        if have_names and ours.source.shape[1:] == theirs.source.shape[1:] and our_part.shape == their_part.shape:
            check_sides_agree(ours, theirs, our_part.view, pair.compared)
    except Failure as failure:
        return Problem(ours.subject, failure.without_frames())
    our_shape, their_shape = ours.source.shape, theirs.source.shape
    have_like_rows = (len(our_shape), our_shape[1:]) == (len(their_shape), their_shape[1:])
    if have_like_rows and _picks(our_part) == _picks(their_part):
        return ours.with_further(OTHER, theirs)
    reason = f"the shape is {our_shape}, but {their_shape} in {theirs.file}"
    if have_like_rows and our_part.shape == their_part.shape:
        reason += ", so the slice picks different rows of each"
    return Unpaired(ours.file or "", ours.array, ours.source.layout.name, "shape", reason)


def _without_lone_index(side: Input, other: Input) -> Input:
    fields, table = side.source.layout.fields, side.source.storage
    if not table.is_table or len(fields) == 1:
        return side
    from gpucli.io.tables import Table

    assert isinstance(table, Table)
    if not (index := table.row_numbers()) or other.source.layout.find(index.name):
        return side
    return side._replace(source=side.source.with_fields([field for field in fields if field.name != index.name]))


def _picks(part: Source) -> tuple[object, ...]:
    """Equal for the same items of two arrays whose rows are alike."""
    locator = part.locator
    return part.first_position, part.shape, locator.first, locator.extents[1:], locator.steps
