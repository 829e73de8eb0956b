"""Sets further inputs beside each array of a job: those of `--with`, and the second side of `compare`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpucli.engine.accounting import Message
from gpucli.engine.inputs import Input, OpenedFile, only_array
from gpucli.files.contents import ReadOptions
from gpucli.files.source import Source
from gpucli.files.unread import Unread
from gpucli.ground.errors import BadInput, Failure
from gpucli.values.results import Problem

OTHER = "other"  # What expressions call the second side.


class Beside(NamedTuple):
    """One --with."""

    name: str
    path: str


class Companion:
    """The file of a --with. It is one array, which goes beside every input, or an archive that pairs by name."""

    def __init__(self, beside: Beside, options: ReadOptions, is_used_once: bool) -> None:
        self._name, self._label = beside.name, f"--with {beside.name}={beside.path}"
        self._columns, self._is_used_once = options.columns, is_used_once
        self._only: Input | None = None
        with self._named_in_errors():
            self._file = OpenedFile(beside.path, options._replace(arrays=(), columns=()))
        self.messages = self._file.remarks()
        self.pairs_by_name = self._file.is_whole_archive

    def attached(self, input: Input, is_joined: bool = False) -> Input:
        """Inputs that --concat has joined have no shape to agree with, only a length."""
        with self._named_in_errors():
            other = self._array_for(input)
            source = self._fitted(other.source, input.source.shape, is_joined)
        return input.with_beside(self._name, other._replace(source=source))

    def _array_for(self, input: Input) -> Input:
        if self.pairs_by_name and input.array is not None:
            if input.array not in self._file.members:
                raise BadInput("it has no member of this name; choose others with --array, or write FILE[MEMBER]")
            found = self._file.array(input.array)
            if isinstance(found, Unread):
                raise BadInput(f"cannot read {found.message}")
            return found
        if self._only is None:
            self._only, _ = only_array(self._file)
            if not self._is_used_once or input.array is not None:
                self._only = self._only._replace(source=self._only.source.rereadable())
        return self._only

    def _fitted(self, source: Source, shape: tuple[int, ...], is_joined: bool) -> Source:
        """--columns applies to it too, if that is what makes the shapes agree."""
        candidates, width = [source], len(self._columns)
        if width and not source.layout.is_record:
            in_rows = source
            if self._file.contents.format == "raw" and len(source.shape) == 1 and source.length % width == 0:
                in_rows = source._replace(shape=(source.length // width, width))
            if in_rows.shape[-1:] == (width,):
                candidates.append(in_rows.with_columns(self._columns))
        for candidate in candidates:
            if _without_ones(candidate.shape) == _without_ones(shape) or (
                is_joined and math.prod(shape) == candidate.length
            ):
                return candidate
        raise BadInput(f"its shape is {source.shape}, but the input's is {shape}")

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            raise type(failure)(f"{self._label}: {failure}") from None


def with_companions(entries: Iterable[Input | Message], companions: Sequence[Companion]) -> Iterator[Input | Message]:
    """An array that one of them does not fit becomes a problem, and the others go on."""
    for entry in entries:
        try:
            for companion in companions:
                entry = companion.attached(entry) if isinstance(entry, Input) else entry
        except Failure as failure:
            entry = Problem(entry.subject, failure.without_frames())
        yield entry


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]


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
    """Each array of the first file, with the second's beside it. Neither file is allowed to have more.

    `cut` applies --rows and --count: if those leave the same rows of both, one side may have more.
    """
    at_fault = path
    try:
        ours = OpenedFile(path, options, is_lenient=True)
        at_fault = other_path
        theirs = OpenedFile(other_path, options, is_lenient=True)
    except Failure as failure:
        yield Problem(at_fault, failure.without_frames(), at_fault)
        return
    if options.arrays and not (ours.is_whole_archive or theirs.is_whole_archive):
        raise BadInput("--array needs an archive, but each side is one array")
    if ours.is_archive and theirs.is_archive and (ours.is_whole_archive or theirs.is_whole_archive):
        pairs = _by_name(ours, theirs)
    else:
        pairs = _one_with_one(ours, theirs)
    for entry in pairs:
        yield _checked(*entry.sides, cut) if isinstance(entry, _Pair) else entry


class _Pair(NamedTuple):
    sides: tuple[Input, Input]


def _one_with_one(ours: OpenedFile, theirs: OpenedFile) -> Iterator[_Pair | Message | Unpaired]:
    sides = []
    for file in (ours, theirs):
        try:
            side, messages = only_array(file)
        except Failure as failure:
            yield Problem(file.path, failure.without_frames(), file.path)
            return
        sides.append(side)
        yield from messages
    yield _Pair((sides[0], sides[1]))


def _by_name(ours: OpenedFile, theirs: OpenedFile) -> Iterator[_Pair | Message | Unpaired]:
    wanted = next((file.options.arrays for file in (ours, theirs) if not file.is_whole_archive), ours.options.arrays)
    for pattern in wanted:
        if not theirs.contents.has_match(pattern):
            try:
                ours.contents.matching(pattern)
            except BadInput as failure:
                raise BadInput(f"{theirs.path} has no {pattern!r}, and in {ours.path} {failure}") from None
    listed: list[dict[str | None, Input]] = []
    for file in (ours, theirs):
        try:
            entries = list(file.arrays_among(wanted))
        except Failure as failure:
            yield Problem(file.path, failure.without_frames(), file.path)
            return
        listed.append({entry.array: entry for entry in entries if isinstance(entry, Input)})
        yield from (entry for entry in entries if not isinstance(entry, Input))
    our_arrays, their_arrays = listed
    # A member that could not be read is not missing, and has had its own message.
    for name, input in our_arrays.items():
        if name in their_arrays:
            yield _Pair((input, their_arrays[name]))
        elif name not in theirs.unreadable:
            yield Unpaired(
                ours.path, name, input.source.layout.name, "missing", f"missing from the numbers in {theirs.path}"
            )
    for name in their_arrays:
        if name not in our_arrays and name not in ours.unreadable:
            yield Unpaired(
                ours.path, name, None, "missing", f"missing from the numbers here, though {theirs.path} has it"
            )


def _checked(ours: Input, theirs: Input, cut: Callable[[Source], Source]) -> Input | Message | Unpaired:
    try:
        a, b = cut(ours.source), cut(theirs.source)
    except Failure as failure:
        return Problem(ours.subject, failure.without_frames())
    our_shape, their_shape = ours.source.shape, theirs.source.shape
    have_like_rows = (len(our_shape), our_shape[1:]) == (len(their_shape), their_shape[1:])
    if have_like_rows and a.positions == b.positions and a.shape == b.shape:
        return ours.with_beside(OTHER, theirs)
    reason = f"the shape is {our_shape}, but {their_shape} in {theirs.file}"
    if have_like_rows and a.shape == b.shape:
        reason += ", so --rows picks different rows of each"
    return Unpaired(ours.file or "", ours.array, ours.source.layout.name, "shape", reason)
