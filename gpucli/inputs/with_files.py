"""Sets the inputs of `--with` beside each array of a job."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpucli.expr.schema import KEY_FILE
from gpucli.ground.errors import BadInput, Failure
from gpucli.inputs.accounting import Message
from gpucli.inputs.opened import Input, OpenedFile, only_array
from gpucli.io.contents import ReadOptions
from gpucli.io.source import Source
from gpucli.io.unread import Unread
from gpucli.types.results import Problem


class Beside(NamedTuple):
    """One --with, or a file of keys."""

    name: str
    path: str

    @property
    def label(self) -> str:
        return f"--by {self.path}" if self.name == KEY_FILE else f"--with {self.name}={self.path}"


class WithFile:
    """The file of a --with. It is one array, which goes beside every input, or an archive that pairs by name."""

    def __init__(self, beside: Beside, options: ReadOptions, is_used_once: bool) -> None:
        self._name, self._label = beside.name, beside.label
        self._columns, self._is_used_once = options.columns, is_used_once
        self._only: Input | None = None
        with self._named_in_errors():
            self._file = OpenedFile(beside.path, options._replace(arrays=(), columns=(), excluded=()))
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
                # It will be read again and again, and by several lanes at once.
                self._only = self._only._replace(source=self._only.source.with_random_access())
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
            fits_joined = is_joined and candidate.length == math.prod(shape)
            if fits_joined or _without_ones(candidate.shape) == _without_ones(shape):
                return candidate
        raise BadInput(f"its shape is {source.shape}, but the input's is {shape}")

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


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]
