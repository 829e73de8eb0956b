"""Adds the inputs of `--with` to each array of a job, as further columns."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gpucli.expr.selection import key_file
from gpucli.ground.errors import BadInput, Failure
from gpucli.inputs.accounting import Message
from gpucli.inputs.opened import Input, OpenedFile, only_array
from gpucli.io.contents import ReadOptions
from gpucli.io.source import Source
from gpucli.io.unread import Unread
from gpucli.io.views import broadcast, can_broadcast
from gpucli.types.results import Problem


class WithOption(NamedTuple):
    """One --with, or a file of keys."""

    name: str
    path: str

    @property
    def is_keys(self) -> bool:
        return self.name == key_file(self.path)

    @property
    def label(self) -> str:
        return self.name if self.is_keys else f"--with {self.name}={self.path}"


class WithFile:
    """The file of a --with. It is one array, which pairs with every input, or an archive that pairs by name."""

    def __init__(self, option: WithOption, options: ReadOptions, names: Collection[str], is_used_once: bool) -> None:
        """`names` are those in the job's expressions. Each way in which they add axes to it makes a column."""
        self._label, self._may_broadcast = option.label, not option.is_keys
        self._fields = {name.partition(".")[2] for name in names if re.split(r"[.[]", name)[0] == option.name}
        owners = {name.partition(".")[0] for name in names}
        self._spellings = sorted(each for each in owners if each.partition("[")[0] == option.name) or [option.name]
        self._columns, self._is_used_once = options.columns, is_used_once and len(self._spellings) == 1
        self._only: Input | None = None
        with self._named_in_errors():
            self._file = OpenedFile(option.path, options.after_the_first._replace(arrays=(), columns=(), excluded=()))
        self.messages = self._file.remarks()
        self.pairs_by_name = self._file.is_whole_archive

    def attached(self, input: Input, is_joined: bool = False) -> Input:
        """Inputs that --concat has joined have no shape to agree with, only a length."""
        with self._named_in_errors():
            other, shape = self._array_for(input), input.source.shape
            for spelling in self._spellings:
                source = self._by_name(other, input, spelling) or self._fitted(other.source, shape, is_joined, spelling)
                input = input.with_further(spelling, other._replace(source=source))
        return input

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
                # It will be read again and again, and by several lanes at once.
                self._only = self._only._replace(source=self._only.source.with_random_access())
        return self._only

    def _by_name(self, other: Input, input: Input, spelling: str) -> Source | None:
        """A subscript, as in `s[:, None]`, places the axes itself."""
        if not other.dimensions or not input.dimensions or (self._may_broadcast and "[" in spelling):
            return None
        from gpucli.inputs.dimensions import lined_up

        return lined_up(other, input)

    def _fitted(self, source: Source, shape: tuple[int, ...], is_joined: bool, spelling: str) -> Source:
        """--columns applies to it too, if that is what makes the shapes agree."""
        candidates, width = [source], len(self._columns)
        if width and not source.layout.is_record:
            in_rows = source
            if self._file.contents.format == "raw" and len(source.shape) == 1 and source.length % width == 0:
                in_rows = source._replace(shape=(source.length // width, width))
            if in_rows.shape[-1:] == (width,):
                candidates.append(in_rows.with_columns(self._columns))
        subscript = spelling.partition("[")[2].removesuffix("]") if self._may_broadcast else ""
        for candidate in () if subscript else candidates:
            fits_joined = is_joined and candidate.length == math.prod(shape)
            if fits_joined or _without_ones(candidate.shape) == _without_ones(shape):
                return candidate
        if not self._may_broadcast:
            raise BadInput(f"its shape is {source.shape}, but the input's is {shape}")
        for candidate in candidates[::-1]:
            own_shape = _with_new_axes(candidate.shape, subscript)
            if can_broadcast(own_shape, shape):
                return broadcast(self._plain(candidate).with_random_access().at_offset(0, own_shape), shape)
        advice = ""
        if not subscript and own_shape == shape[: len(own_shape)]:
            parts = [":"] * len(own_shape) + ["None"] * (len(shape) - len(own_shape))
            advice = f"; {spelling}[{', '.join(parts)}] would line it up with the first axes"
        whose = f"the shape of {spelling}" if subscript else "its shape"
        raise BadInput(f"{whose} is {own_shape}, but the input's is {shape}, to which that cannot broadcast{advice}")

    def _plain(self, source: Source) -> Source:
        """A table has no bytes to repeat until its columns have been chosen."""
        if not source.storage.is_table:
            return source
        from gpucli.inputs.table_columns import without_nulls

        numeric = [field for field in source.layout.fields if field.is_numeric] or list(source.layout.fields)
        is_all_known = self._fields <= {field.name for field in numeric}  # Otherwise the error should list them all.
        table = source.with_fields([each for each in numeric if is_all_known and each.name in self._fields] or numeric)
        return without_nulls(table, f"{self._label}, which broadcasts,")._replace(layout=table.layout)

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            raise failure.prefixed(self._label) from None


def with_files_attached(
    entries: Iterable[Input | Message], with_files: Sequence[WithFile]
) -> Iterator[Input | Message]:
    """An array that one of them does not fit becomes a problem, and the others go on."""
    for entry in entries:
        try:
            for with_file in with_files:
                entry = with_file.attached(entry) if isinstance(entry, Input) else entry
        except Failure as failure:
            entry = Problem(entry.subject, failure.without_frames())
        yield entry


def _with_new_axes(shape: tuple[int, ...], subscript: str) -> tuple[int, ...]:
    parts = {":": slice(None), "None": None, "Ellipsis": ...}
    try:
        return np.broadcast_to(False, shape)[tuple(parts[part] for part in subscript.split(",") if part)].shape
    except IndexError:
        raise BadInput(f"its shape is {shape}, which [{subscript}] does not fit") from None


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]
