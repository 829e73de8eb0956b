"""A file's members as `--dequantize`, `--rename` and `--transpose` leave them, in that order."""

import functools
from contextlib import suppress

from gpucli.ground.errors import BadInput, Failure
from gpucli.io.contents import Contents, Member, ReadOptions, Stored, is_among
from gpucli.io.formats.registry import read_contents
from gpucli.io.opening import InputFile
from gpucli.io.renaming import new_names
from gpucli.io.unread import Unread


def contents_as_asked(file: InputFile, options: ReadOptions) -> Contents:
    contents = read_contents(file, options)
    is_archive = None not in contents.members
    if is_archive and (options.dequantizes or options.converts_floats):
        from gpucli.io.formats import scales

        contents = scales.dequantized(contents, file) if options.dequantizes else scales.refusing_bare_codes(contents)
    if options.renames and is_archive:
        names = new_names(map(str, contents.members), options.renames)
        contents = contents._replace(
            members={new: contents.members[old] for old, new in names.items()},
            cut_off=frozenset(names[old] for old in contents.cut_off),
            repeated=[names.get(old, old) for old in contents.repeated],
        )
    for pattern in options.transposed:
        if not any(is_among(name or "", [pattern]) and _is_2d(member) for name, member in contents.members.items()):
            hint = "" if is_archive else ", and only '*' matches a file of one array"
            raise BadInput(f"--transpose {pattern!r:.200} matches no 2-D member{hint}")
    if not options.transposed:
        return contents
    chosen = (name for name in contents.members if is_among(name or "", options.transposed))
    turned = {name: functools.partial(_transposed, contents.members[name]) for name in chosen}
    return contents._replace(members={**contents.members, **turned})


def _is_2d(describe: Member) -> bool:
    with suppress(Failure):
        return isinstance(stored := describe(), Stored) and len(stored.source.shape) == 2
    return True  # Its own fault is reported in its turn.


def _transposed(describe: Member) -> Stored | Unread:
    """The same bytes, in the other order."""
    stored = describe()
    if isinstance(stored, Unread) or len(stored.source.shape) != 2:
        return stored
    source, named = stored.source._replace(shape=stored.source.shape[::-1]), stored.dimensions
    return stored._replace(source=source, fortran=not stored.fortran, dimensions=named and (lambda: named()[::-1]))
