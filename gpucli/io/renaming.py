"""The patterns of `--rename`."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpucli.ground.errors import BadInput


class Rename(NamedTuple):
    """Only `*` is special. Each on the left matches as little as it can, and those on the right take that in turn."""

    old: re.Pattern[str]
    new: list[str]  # The text around its stars.

    @staticmethod
    def parsed(text: str) -> "Rename":
        old, _, new = text.partition("=")
        if not old or not new:
            raise BadInput(f"--rename takes OLD=NEW, as in 'module.*=*'; not {text[:80]!r}")
        if new.count("*") > old.count("*"):
            raise BadInput(f"--rename {text[:80]!r} has more * on its right than on its left")
        first, *rest = map(re.escape, old.split("*"))
        # A star that has found the text after it never gives that up, so no name takes long to match.
        stars = [*(f"(?>(.*?){after})" for after in rest[:-1]), *(f"(.*){after}" for after in rest[-1:])]
        return Rename(re.compile("".join([first, *stars]), re.DOTALL), new.split("*"))

    def applied(self, name: str) -> str:
        match = self.old.fullmatch(name)
        if not match:
            return name
        return self.new[0] + "".join(part + after for part, after in zip(match.groups(), self.new[1:], strict=False))


def new_names(names: Iterable[str], renames: Sequence[Rename]) -> dict[str, str]:
    """By the old ones. Raises BadInput unless each member still has a name of its own."""
    old_by_new: dict[str, str] = {}
    for old in names:
        new = old
        for rename in renames:
            new = rename.applied(new)
        if old and not new:
            raise BadInput(f"--rename leaves {old!r:.200} without a name")
        if old_by_new.setdefault(new, old) != old:
            raise BadInput(f"--rename gives both {old_by_new[new]!r:.200} and {old!r:.200} the name {new!r:.200}")
    return {old: new for new, old in old_by_new.items()}
