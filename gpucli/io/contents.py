"""What an input holds, and which of its arrays the options choose."""

import fnmatch
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from gpucli.ground.errors import SLICING_ADVICE, BadInput, Failure
from gpucli.ground.text import listing
from gpucli.io.renaming import Rename
from gpucli.io.slicing import Slicing
from gpucli.io.source import Source
from gpucli.io.storage.base import Storage
from gpucli.io.unread import Unread, unreadable_type
from gpucli.types.encodings import Encoding
from gpucli.types.layout import Field, Layout

if TYPE_CHECKING:
    from gpucli.io.dimensions import Dimensions


class ReadOptions(NamedTuple):
    layout: Layout | None = None
    offset: int | None = None
    columns: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()  # Names or shell patterns. With none, every member.
    dequantizes: bool = False
    renames: tuple[Rename, ...] = ()
    transposed: tuple[str, ...] = ()  # Names or shell patterns, for the first input alone.
    view: Layout | None = None
    as_stored: bool = False  # No encoding applies.
    excluded: tuple[str, ...] = ()  # Names or shell patterns, of members and of the fields of records.
    reads_text: bool = False  # Then text is an array like any other, and nothing at all may be skipped.
    is_check: bool = False  # Then numbers that cannot be read are an error.
    gathers: bool = False  # Likewise, because one result or one output will stand for all of the arrays.
    keeps_metadata: bool = False  # The output is a copy of the input, though perhaps of another type.
    converts_floats: bool = False  # That copy is by --dtype.
    writes_table: bool = False  # The output can hold any column of a table as it is.
    counts_every_null: bool = False  # Even in the columns that whole rows only carry along, because --expect asks.
    needs_bytes: bool = False  # Then a raw file of none is an error: whatever should have written it has failed.
    views_only_unreadable: bool = False  # Because some input of the job has such items: see `_viewed`.
    shape: tuple[int, ...] | None = None  # Of a raw file. One extent may be -1.
    slicing: Slicing | None = None  # --slice or --rows. It applies once an array has been paired or joined.
    # A job's two sides may differ in format and type. Then an option need only suit one of them.
    spares_headers: bool = False  # --layout, --offset and --shape are only for the files without a header.
    viewed_types: frozenset[str] = frozenset()  # If there are any, --view is only for these.

    @property
    def needs_every_number(self) -> bool:
        return self.is_check or self.gathers

    @property
    def after_the_first(self) -> "ReadOptions":
        """For any other input."""
        return self._replace(transposed=())


class Stored(NamedTuple):
    """An array as its header describes it. No data has been read."""

    source: Source
    fortran: bool = False
    ends_storage: bool = False  # Nothing should follow it, as in a .npy.
    whole: Source | None = None  # As it lies in its storage, if `source` has only some of its fields.
    encoding: Callable[[], Encoding | None] | None = None  # Finds what its numbers stand for, if its format can say.
    unwritten: Callable[[], int] | None = None  # Counts the items that only a fill value stands for, likewise.
    dimensions: "Callable[[], Dimensions] | None" = None  # Likewise. There is one for each axis, or none at all.
    units: Callable[[], str | None] | None = None

    @property
    def end(self) -> int | None:
        """Where its storage should end, if with this array."""
        whole = self.whole or self.source
        return whole.offset + whole.nbytes if self.ends_storage else None

    def in_c_order(self, as_stored: bool) -> Source:
        """Unless it is wanted `as_stored`, its items get their encoding."""
        source = self.source
        if self.encoding and not as_stored and (encoding := self.encoding()):
            source = source._replace(layout=Layout.plain(source.layout.fields[0]._replace(encoding=encoding)))
        if self.fortran:
            from gpucli.io.transposing import in_c_order

            source = in_c_order(source)
        elif shuffled := source.storage.in_any_order():
            source = source._replace(shuffled=source._replace(storage=shuffled))
        return source


# Reads a member's header, so that a bad member fails alone. Unread stands for one that is not an array.
Member = Callable[[], Stored | Unread]
Members = dict[str | None, Member]
Headers = dict[str | None, Stored]


def coordinate_in(describe: Member | None, length: int, as_stored: bool) -> Source | None:
    """The member, if it can be the coordinate of a dimension of this length."""
    found = describe() if describe else None
    source = found.in_c_order(as_stored) if isinstance(found, Stored) else found and found.text
    is_plain = source and (isinstance(found, Unread) or not (source.layout.is_record or unreadable_type(source)))
    return source if source and is_plain and source.shape == (length,) else None


class Contents(NamedTuple):
    format: str
    storage: Storage
    members: Members  # By name, or under None when the file is one array.
    remarks: Sequence[Unread] = ()  # On the file as a whole.
    cut_off: frozenset[str] = frozenset()  # Members whose data lies past the end of the file.
    repeated: Sequence[str] = ()  # Names that several members share. Only the last of each is listed.
    metadata: Callable[[], dict[str, str]] = dict  # Reads the file's own text about itself.
    column: Callable[[str], Stored] | None = None  # Of a table, for FILE[COLUMN].

    def chosen(self, options: ReadOptions) -> Members:
        """Those that --array names, in the order asked for, or else all. They have --exclude and --view applied."""
        members = self._named(options)
        if missing := self.cut_off & members.keys():
            raise truncated(len(missing), len(self.members))
        return _viewed(members, options) if options.view else members

    def needs_view(self, options: ReadOptions) -> bool:
        """Whether --view fits numbers that cannot be read without it."""
        assert options.view
        return bool(_unreadable(_fitting(_headers(self._named(options)), options.view)))

    def types_to_view(self, options: ReadOptions) -> frozenset[str]:
        """Those of the chosen members that --view fits."""
        assert options.view
        fitting = _fitting(_headers(self._named(options)), options.view)
        return frozenset(stored.source.layout.name for stored in fitting.values())

    def has_match(self, wanted: str) -> bool:
        return bool(self._matches(wanted))

    def _named(self, options: ReadOptions) -> Members:
        members = {name: self.members[name] for wanted in options.arrays for name in self.matching(wanted)}
        members = members or self.members
        if not options.excluded:
            return members
        return {
            name: functools.partial(_without_fields, describe, options.excluded)
            for name, describe in members.items()
            if name is None or not is_among(name, options.excluded)
        }

    def matching(self, wanted: str) -> Sequence[str | None]:
        """An exact name wins over a pattern. Raises BadInput if there is no match."""
        if None in self.members:
            if self.format in ("parquet", "arrow"):
                raise BadInput(f"this is a table, so choose a column with --field {wanted}, or as FILE[{wanted}]")
            if ":" in wanted:
                raise BadInput(f"FILE[{wanted}] would name a member, but this is one array; {SLICING_ADVICE}")
            raise BadInput(f"--array needs an archive, as does FILE[MEMBER], but this is one {self.format} array")
        if matches := self._matches(wanted):
            return matches
        raise BadInput(f"there is no member {wanted!r}; {_suggestion(wanted, list(map(str, self.members)))}")

    def _matches(self, wanted: str) -> list[str]:
        for name in (wanted, wanted.removesuffix(".npy")):
            if name in self.members:
                return [name]
        return [name for name in map(str, self.members) if fnmatch.fnmatchcase(name, wanted)]


def truncated(cut_off: int, tensors: int) -> BadInput:
    return BadInput(
        f"truncated: the header claims more data than the file has, for {cut_off:,} of its {tensors:,} tensors; "
        "fetch or save it again"
    )


def repeats_among(names: Iterable[str]) -> list[str]:
    return [name for name, times in Counter(names).items() if times > 1]


def is_among(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def selected(layout: Layout, patterns: Sequence[str]) -> list[Field]:
    """For --select: the fields in the order asked for, or with no patterns all."""
    if not layout.is_record:
        raise BadInput(f"--select chooses among columns or fields, but the items are {layout.name}")
    matches = {pattern: _fields_matching(layout.fields, pattern) for pattern in patterns}
    if missed := next((pattern for pattern, found in matches.items() if not found), None):
        raise BadInput(f"--select {missed!r:.100} matches none of {layout.field_names}")
    return list(dict.fromkeys(field for found in matches.values() for field in found) or layout.fields)


def _fields_matching(fields: Sequence[Field], pattern: str) -> list[Field]:
    """A pattern for a table's struct stands for its members, which are the fields `at.x` and `at.y`."""
    own = [field for field in fields if is_among(field.name, [pattern])]
    return own or [field for field in fields if is_among(field.name, [f"{pattern}.*"])]


def _without_fields(describe: Member, patterns: Sequence[str]) -> Stored | Unread:
    stored = describe()
    if isinstance(stored, Unread) or not stored.source.layout.is_record or stored.source.layout.stored.hasobject:
        return stored
    fields = stored.source.layout.fields
    left_out = {field.name for pattern in patterns for field in _fields_matching(fields, pattern)}
    kept = [field for field in fields if field.name not in left_out]
    if len(kept) == len(fields):
        return stored
    if not kept:
        raise BadInput("--exclude leaves none of its columns")
    return stored._replace(source=stored.source.with_fields(kept), whole=stored.source)


def _suggestion(wanted: str, names: list[str]) -> str:
    import difflib

    if closest := difflib.get_close_matches(wanted, names, n=1, cutoff=0.7):
        return f"did you mean {closest[0]!r}?"
    pattern = f"*{wanted.strip('*')}*"
    if matches := [name for name in names if fnmatch.fnmatchcase(name, pattern)]:
        return f"the pattern {pattern!r} matches {listing(matches)}"
    return f"the members are {listing(names, most=8) or 'none'}"


def _viewed(members: Members, options: ReadOptions) -> Members:
    """Applies --view to the members whose items have its size.

    If some of those, in any input, cannot be read without it, it applies to them alone. Otherwise `--view bf16`,
    given for a member that NumPy saved as raw bytes, would also turn the NaN of an f16 member into numbers.
    """
    view, only_unreadable = options.view, options.views_only_unreadable
    assert view
    headers = _headers(members)
    fitting = _fitting(headers, view)
    if options.viewed_types:
        fitting = {name: each for name, each in fitting.items() if each.source.layout.name in options.viewed_types}
    elif headers and not fitting and not only_unreadable:
        if any(stored.source.storage.is_table for stored in headers.values()):
            raise BadInput("--view is not for tables; a cast in --map converts a column")
        types = listing(dict.fromkeys(stored.source.layout.name for stored in headers.values()))
        raise BadInput(f"--view {view.name} needs items of the same size, {view.stride} bytes, but these are {types}")
    viewed = _unreadable(fitting)
    if not viewed and not only_unreadable:
        numeric = {name: stored for name, stored in fitting.items() if not unreadable_type(stored.source)}
        viewed = numeric or fitting  # Text only if there is nothing else.

    def as_view(stored: Stored) -> Member:
        return lambda: stored._replace(source=stored.source._replace(layout=view), encoding=None)

    return members | {name: as_view(stored) for name, stored in viewed.items()}


def _headers(members: Members) -> Headers:
    headers = {}
    for name, describe in members.items():
        with suppress(Failure):  # It is reported in its turn.
            if isinstance(stored := describe(), Stored):
                headers[name] = stored
    return headers


def _fitting(headers: Headers, view: Layout) -> Headers:
    return {
        name: stored
        for name, stored in headers.items()
        if stored.source.layout.stride == view.stride
        and not (stored.source.layout.stored.hasobject or stored.source.storage.is_table)
    }


def _unreadable(headers: Headers) -> Headers:
    return {
        name: stored
        for name, stored in headers.items()
        if (unread := unreadable_type(stored.source)) and unread.holds_numbers
    }
