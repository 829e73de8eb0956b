"""Turns the inputs of a command line into the arrays to work on."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpucli.engine.accounting import Message, Origin, is_fatal, messages_on_skipped, remarks_on, summary_of
from gpucli.files.contents import Contents, Members, ReadOptions
from gpucli.files.formats.registry import read_contents
from gpucli.files.opening import may_block, open_file, split_member
from gpucli.files.signatures import own_header
from gpucli.files.source import Source, concatenate
from gpucli.files.storage import CHANGED, DiskFile
from gpucli.files.unread import Unread, unreadable_type
from gpucli.ground.errors import BadInput, DamagedInput, Failure
from gpucli.ground.text import listing
from gpucli.values.layout import SUPPORTED_TYPES
from gpucli.values.results import Identity, Problem, subject


class Input(NamedTuple):
    file: str | None
    array: str | None
    source: Source
    origins: tuple[Origin, ...] = ()

    @property
    def subject(self) -> str | None:
        return subject(self.file, self.array)

    @property
    def name(self) -> str:
        """What its result is called in an archive."""
        if self.array is not None:
            return self.array
        return "concat" if self.file is None else file_stem(self.file)

    def with_beside(self, name: str, other: "Input") -> "Input":
        return self._replace(source=self.source.with_beside(name, other.source), origins=self.origins + other.origins)

    def identity(self, command: str, count: int, device: str | None) -> Identity:
        return Identity(command, self.file, self.array, self.source.layout.name, count, device)


def file_stem(path: str) -> str:
    return "stdin" if path == "-" else os.path.splitext(os.path.basename(path))[0]


def each_array(paths: Sequence[str], options: ReadOptions) -> Iterator[Input | Message]:
    """Opens each file only when its turn comes. It stays open for as long as any of its arrays is kept.

    A file may change at any time, so report no result before `after_reading_all` has passed the input's origins.
    """
    for path in paths:
        try:
            yield from OpenedFile(path, options).arrays()
        except Failure as failure:
            yield Problem(path, failure.without_frames(), path)


def options_for_all(paths: Sequence[str], options: ReadOptions, others: Sequence[str] = ()) -> ReadOptions:
    """The options that `each_array` needs for these paths. What some of them mean depends on all the files.

    `others` are read beside them, and may be of another format or type.
    """
    if others and (options.layout or options.offset or options.shape is not None):
        options = options._replace(spares_headers=not all(map(_has_header, [*paths, *others])))
    if options.view and len(paths) + len(others) > 1:
        if any(_holds_of(path, options, Contents.needs_view) for path in [*paths, *others]):
            return options._replace(views_only_unreadable=True)
        if others and any(_holds_of(path, options, Contents.fits_view) for path in [*paths, *others]):
            return options._replace(view_is_optional=True)
    return options


def _has_header(typed: str) -> bool:
    path, _ = split_member(typed)
    try:
        return not may_block(path) and bool(own_header(open_file(path, reads_ahead=False).storage))
    except Failure:  # It is reported in its turn.
        return False


def _holds_of(typed: str, options: ReadOptions, test: Callable[[Contents, ReadOptions], bool]) -> bool:
    if may_block(split_member(typed)[0]):  # A pipe cannot be opened twice.
        return False
    try:
        file = OpenedFile(typed, options, is_lenient=True)
        return test(file.contents, file.options)
    except Failure:  # It is reported in its turn.
        return False


class OpenedFile:
    """A `FILE` or `FILE[MEMBER]` of the command line."""

    def __init__(self, typed: str, options: ReadOptions, is_lenient: bool = False) -> None:
        """If it `is_lenient`, --array and --columns may be meant for another file, and apply only where they can."""
        self.path, member = split_member(typed)
        self.contents = read_contents(open_file(self.path, reads_ahead=options.rows is None), options)
        self.is_archive = None not in self.contents.members
        self.is_whole_archive = self.is_archive and member is None
        if member is not None:
            options = options._replace(arrays=(member,))
        elif is_lenient and not self.is_archive:
            options = options._replace(arrays=())
        self.options, self._is_lenient = options, is_lenient
        self.unreadable: set[str | None] = set()  # The members with numbers that `arrays` could not give.

    @functools.cached_property
    def members(self) -> Members:
        """The chosen ones."""
        return self.contents.chosen(self.options)

    def remarks(self) -> list[Message]:
        return remarks_on(self.path, self.contents, self.options)

    def array(self, name: str | None) -> Input | Unread:
        stored = self.members[name]()
        if isinstance(stored, Unread):
            return stored
        if unread := unreadable_type(stored.source, self.options.is_check and name is not None):
            return unread
        source, columns = stored.in_c_order(), self.options.columns
        if columns and not (self._is_lenient and source.layout.is_record):
            source = source.with_columns(columns)
        return Input(self.path, name, source, (Origin.of(self.path, name, stored),))

    def arrays_among(self, wanted: Sequence[str]) -> Iterator[Input | Message]:
        """In place of its own choice. Names and patterns that match nothing here are no error."""
        self.options = self.options._replace(arrays=tuple(filter(self.contents.has_match, wanted)))
        if self.options.arrays or not wanted:
            yield from self.arrays()

    def arrays(self) -> Iterator[Input | Message]:
        path, options, files = self.path, self.options, self.contents.storage.files()
        yield from self.remarks()
        skipped: dict[str, Unread] = {}
        for name in self.members:
            try:
                found = self.array(name)
                if isinstance(found, Unread) and (name is None or {name, f"{name}.npy"} & set(options.arrays)):
                    raise BadInput(f"cannot read {found.what}; {found.advice or SUPPORTED_TYPES}")
            except Failure as failure:
                _check_unchanged(files)  # That would explain it, and end the file.
                self.unreadable.add(name)
                yield Problem(subject(path, name), failure.without_frames(), path)
                continue
            if isinstance(found, Unread):
                skipped[str(name)] = found
            else:
                yield found
            for file in files:
                if file.is_known_changed:  # Its other arrays would only fail in the same way.
                    raise DamagedInput(CHANGED)
        if skipped:  # No result vouches for what was seen of these.
            _check_unchanged(files)
        if len(skipped) == len(self.members):
            which = "--array chose" if options.arrays else "the archive has"
            raise BadInput(f"{which} no numeric arrays" + (f", only {summary_of(skipped).message}" if skipped else ""))
        if skipped:
            self.unreadable.update(name for name, unread in skipped.items() if unread.holds_numbers)
            yield from messages_on_skipped(path, skipped, options.is_check)


def _check_unchanged(files: Sequence[DiskFile]) -> None:
    for file in files:
        file.check_unchanged()


def all_arrays(
    entries: Iterable[Input | Message], has_many_files: bool, most: int | None = None
) -> tuple[list[Input], list[Message]]:
    """Lists the arrays before any work, for jobs that need them all. There are none if any input is bad."""
    found: list[Input] = []
    messages: list[Message] = []
    for entry in entries:
        if not isinstance(entry, Input):
            messages.append(entry)
            continue
        found.append(entry)
        if most is not None and len(found) > most:
            raise BadInput(
                "-o needs exactly one result; pick one with --array, join them with --concat, "
                "or write them all to a .npz or .safetensors"
            )
        for file in entry.source.storage.files() if has_many_files else ():
            file.park()
    return [] if any(map(is_fatal, messages)) else found, messages


def joined(inputs: Sequence[Input], keeps_rows: bool) -> Input:
    """As one flat array, or if it `keeps_rows` as np.concatenate joins them."""
    names = {each.array for each in inputs}
    source = concatenate([(each.subject or "", each.source.rereadable()) for each in inputs])
    if keeps_rows:
        shapes = [each.source.shape or (1,) for each in inputs]
        if len({shape[1:] for shape in shapes}) > 1:
            raise BadInput(
                f"--rows with --concat needs rows of one shape, not {listing(list(map(str, dict.fromkeys(shapes))))}"
            )
        source = source._replace(shape=(sum(shape[0] for shape in shapes), *shapes[0][1:]))
    origins = tuple(origin for each in inputs for origin in each.origins)
    return Input(None, names.pop() if len(names) == 1 else None, source, origins)


def only_array(file: OpenedFile) -> tuple[Input, list[Message]]:
    """The file's one array, and what there is to say about it."""
    entries = list(file.arrays())
    for entry in entries:
        if isinstance(entry, Problem) and is_fatal(entry):
            raise entry.failure
    inputs = [entry for entry in entries if isinstance(entry, Input)]
    if len(inputs) > 1:
        example = f"{file.path}[{inputs[0].array}]"
        raise BadInput(f"the archive must hold one array, not {len(inputs)}; choose one, as in {example:.200}")
    return inputs[0], [entry for entry in entries if not isinstance(entry, Input)]


def open_one(path: str, options: ReadOptions, role: str) -> tuple[Input, list[Message]]:
    """A file that an option names, such as a mask."""
    try:
        input, messages = only_array(OpenedFile(path, options))
        source = input.source if options.rows is None else input.source.rows(options.rows)
    except Failure as failure:
        raise type(failure)(f"{role} {path}: {failure}") from None
    return input._replace(source=source.with_random_access()), messages
