"""What an input holds, and which of its arrays the options choose."""

import fnmatch
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpucli.errors import BadInput, Failure
from gpucli.files.source import Source
from gpucli.files.storage import Storage
from gpucli.files.unread import Unread, unreadable_type
from gpucli.layout import Layout
from gpucli.text import listing


class ReadOptions(NamedTuple):
    layout: Layout | None = None
    offset: int | None = None
    columns: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()  # Names or shell patterns. With none, every member.
    view: Layout | None = None
    is_check: bool = False  # Then numbers that cannot be read are an error.


class Stored(NamedTuple):
    """An array as its header describes it. No data has been read."""

    source: Source
    fortran: bool = False
    ends_storage: bool = False  # Nothing should follow it, as in a .npy.

    def for_reading(self, options: ReadOptions) -> Source:
        source = self.source
        if self.fortran:
            from gpucli.files.fortran import in_c_order

            source = in_c_order(source)
        return source.with_columns(options.columns) if options.columns else source


# Reads a member's header, so that a bad member fails alone. Unread stands for one that is not an array.
Member = Callable[[], Stored | Unread]
Members = dict[str | None, Member]


class Contents(NamedTuple):
    format: str
    storage: Storage
    members: Members  # By name, or under None when the file is one array.
    remarks: Sequence[Unread] = ()  # On the file as a whole.
    cut_off: frozenset[str] = frozenset()  # Members whose data lies past the end of the file.

    def chosen(self, options: ReadOptions) -> Members:
        members = {name: self.members[name] for wanted in options.arrays for name in self._matching(wanted)}
        members = members or self.members
        if missing := self.cut_off & members.keys():
            raise BadInput(
                f"truncated: the header claims more data than the file has, for {len(missing):,} of its "
                f"{len(self.members):,} tensors; fetch or save it again"
            )
        return _viewed(members, options.view) if options.view else members

    def _matching(self, wanted: str) -> Sequence[str | None]:
        if None in self.members:
            raise BadInput(f"--array needs an archive, but this is one {self.format} array")
        for name in (wanted, wanted.removesuffix(".npy")):
            if name in self.members:
                return [name]
        names = list(map(str, self.members))
        if matches := [name for name in names if fnmatch.fnmatchcase(name, wanted)]:
            return matches
        raise BadInput(f"there is no member {wanted!r}; {_suggestion(wanted, names)}")


def _suggestion(wanted: str, names: list[str]) -> str:
    import difflib

    if closest := difflib.get_close_matches(wanted, names, n=1, cutoff=0.7):
        return f"did you mean {closest[0]!r}?"
    pattern = f"*{wanted.strip('*')}*"
    if matches := [name for name in names if fnmatch.fnmatchcase(name, pattern)]:
        return f"the pattern {pattern!r} matches {listing(matches)}"
    return f"the members are {listing(names, most=8) or 'none'}"


def _viewed(members: Members, view: Layout) -> Members:
    """Applies --view to the members whose items have its size.

    If some of those cannot be read without it, it applies to them alone. Otherwise `--view bf16`, given for
    a member that NumPy saved as raw bytes, would also turn the NaN of an f16 member into numbers.
    """
    headers = {}
    for name, describe in members.items():
        with suppress(Failure):  # It is reported in its turn.
            if isinstance(stored := describe(), Stored):
                headers[name] = stored
    layouts = {name: stored.source.layout for name, stored in headers.items()}
    fitting = [name for name, layout in layouts.items() if layout.stride == view.stride and not layout.stored.hasobject]
    if layouts and not fitting:
        types = listing(dict.fromkeys(layout.name for layout in layouts.values()))
        raise BadInput(f"--view {view.name} needs items of the same size, {view.stride} bytes, but these are {types}")
    obstacles = {name: unreadable_type(headers[name].source) for name in fitting}
    opaque = [name for name, obstacle in obstacles.items() if obstacle and obstacle.holds_numbers]
    readable = [name for name, obstacle in obstacles.items() if not obstacle]

    def as_view(stored: Stored) -> Member:
        return lambda: stored._replace(source=stored.source._replace(layout=view))

    return members | {name: as_view(headers[name]) for name in opaque or readable or fitting}
