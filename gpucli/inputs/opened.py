"""One file of a command line, and the arrays in it."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpucli.ground.errors import BadInput, DamagedInput, Failure
from gpucli.inputs.accounting import (
    Message,
    Origin,
    file_problem,
    is_fatal,
    messages_on_skipped,
    remarks_on,
    summary_of,
)
from gpucli.inputs.members import contents_as_asked
from gpucli.io.contents import Members, ReadOptions, Stored, is_among
from gpucli.io.opening import open_file, split_member
from gpucli.io.source import Source
from gpucli.io.storage.base import CHANGED, DiskFile
from gpucli.io.unread import Unread, unreadable_type
from gpucli.types.elements import TYPES
from gpucli.types.layout import SUPPORTED_TYPES
from gpucli.types.results import Identity, Problem, subject

if TYPE_CHECKING:
    from gpucli.io.dimensions import Dimensions
    from gpucli.io.rows.presentations import Presentation


class Input(NamedTuple):
    """An array to work on, which gives one result."""

    file: str | None  # None for what --concat has joined.
    array: str | None  # Its name, if it is a member of an archive.
    source: Source
    origins: tuple[Origin, ...] = ()  # Of all that is read for it, the arrays beside it included.
    whole_type: str | None = None  # Its type's name as stored, if it has since been narrowed or decoded.
    reads_table: bool = False  # Itself, or beside it.
    is_incidental: bool = False  # It is a member that nobody chose by its exact name.
    is_incidental_date: bool = False  # It is one of those, whose numbers were decoded to dates.
    metadata: Mapping[str, str] = {}  # Its file's, if the output is to keep that.
    dimensions: "Callable[[], Dimensions] | None" = None  # Until inputs/dimensions.py has made the next two of them.
    axes: tuple[int, ...] = ()  # What --axis means for it, if that has names.
    labels: tuple[tuple[str, int, Source], ...] = ()  # Each coordinate with its name and axis, if answers want those.
    presentation: "Presentation | None" = None  # What makes its result of the device's array, if they differ.
    skips_map: bool = False  # It holds no floats, and is only incidental to the conversion of an archive.

    @property
    def has_own_options(self) -> bool:
        """Then it shares no work with other inputs. See `Job.for_input`."""
        return bool(self.axes) or self.skips_map

    @property
    def type_name(self) -> str:
        return self.whole_type or self.source.layout.name

    @property
    def subject(self) -> str | None:
        return subject(self.file, self.array, self.source.field)

    @property
    def name(self) -> str:
        """What its result is called in an archive."""
        name = self.array if self.array is not None else "concat" if self.file is None else file_stem(self.file)
        return name if self.source.field is None else f"{name}.{self.source.field}"

    def with_further(self, name: str, other: "Input") -> "Input":
        return self._replace(source=self.source.with_further(name, other.source), origins=self.origins + other.origins)

    def identity(self, command: str, count: int, device: str | None) -> Identity:
        return Identity(command, self.file, self.array, self.type_name, count, device)


def file_stem(path: str) -> str:
    return "stdin" if path == "-" else os.path.splitext(os.path.basename(os.path.normpath(path)))[0]


class OpenedFile:
    """A `FILE` or `FILE[MEMBER]` of the command line."""

    def __init__(self, typed: str, options: ReadOptions, is_lenient: bool = False) -> None:
        """If it `is_lenient`, --array and --columns may be meant for another file, and apply only where they can."""
        self.path, member = split_member(typed)
        self.contents = contents_as_asked(open_file(self.path, reads_ahead=options.slicing is None), options)
        if member is not None and self.contents.column:
            self.contents = self.contents._replace(members={member: functools.partial(self.contents.column, member)})
        self.is_archive = None not in self.contents.members
        self.is_whole_archive = self.is_archive and member is None
        if member is not None:
            if options.arrays:
                raise BadInput("both FILE[MEMBER] and --array choose its members; give only one of them")
            options = options._replace(arrays=(member,))
        elif is_lenient and not self.is_archive:
            options = options._replace(arrays=())
        self.options, self._is_lenient = options, is_lenient
        self._metadata = self.contents.metadata() if options.keeps_metadata else {}
        self.unreadable: set[str | None] = set()  # The members with numbers that `arrays` could not give.

    @functools.cached_property
    def members(self) -> Members:
        """The chosen ones."""
        return self.contents.chosen(self.options)

    def remarks(self) -> list[Message]:
        return remarks_on(self.path, self.contents, self.options)

    def array(self, name: str | None) -> Input | Unread:
        stored, options = self.members[name](), self.options
        unread = (
            stored
            if isinstance(stored, Unread)
            else unreadable_type(stored.source, options.needs_every_number and name is not None)
        )
        if unread and not (unread.text and options.reads_text):
            return unread
        if isinstance(stored, Unread):
            assert stored.text
            stored = Stored(stored.text, unwritten=stored.unwritten)
        source = stored.in_c_order(options.as_stored)
        encoding = source.layout.fields[0].encoding
        is_date = bool(encoding and encoding.ticks and TYPES[encoding.ticks.type].kind == "date")
        if options.columns and not (self._is_lenient and (source.layout.is_record or unread)):
            source = source.decoded().with_columns(options.columns)
        origins = (Origin.of(self.path, name, stored, self.contents),)
        is_incidental = name not in (None, *options.arrays)
        dimensions = stored.dimensions and functools.partial(_as_read, stored.dimensions, len(source.shape), options)
        return Input(
            self.path,
            name,
            source,
            origins,
            is_incidental=is_incidental,
            is_incidental_date=is_date and is_incidental,
            metadata=self._metadata,
            dimensions=dimensions,
        )

    def arrays_among(self, wanted: Sequence[str]) -> Iterator[Input | Message]:
        """In place of its own choice, so before any use of `members`. Names that match nothing here are no error."""
        self.options = self.options._replace(arrays=tuple(filter(self.contents.has_match, wanted)))
        if self.options.arrays or not wanted:
            yield from self.arrays()

    def arrays(self) -> Iterator[Input | Message]:
        """A bad member is a problem, and the others go on. What concerns the whole file is raised."""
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
                yield file_problem(failure, path, name)
                continue
            if isinstance(found, Unread):
                skipped[str(name)] = found._replace(holds_numbers=True) if options.reads_text else found
            else:
                yield found
            for file in files:
                if file.is_known_changed:  # Its other arrays would only fail in the same way.
                    raise DamagedInput(CHANGED)
        if skipped:  # No result vouches for what was seen of these.
            _check_unchanged(files)
        if len(skipped) == len(self.members):
            which = "--exclude leaves" if options.excluded else "--array chose" if options.arrays else "the archive has"
            raise BadInput(f"{which} no numeric arrays" + (f", only {summary_of(skipped).message}" if skipped else ""))
        if skipped:
            self.unreadable.update(name for name, unread in skipped.items() if unread.holds_numbers)
            yield from messages_on_skipped(path, skipped, options)


def _as_read(stored: "Callable[[], Dimensions]", count: int, options: ReadOptions) -> "Dimensions":
    """--columns may have taken the last. A coordinate that --exclude names is held against no other."""
    return [each._replace(must_agree=not is_among(each.member or "", options.excluded)) for each in stored()[:count]]


def _check_unchanged(files: Sequence[DiskFile]) -> None:
    for file in files:
        file.check_unchanged()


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
