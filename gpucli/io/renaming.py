"""The patterns of `--rename`, and the one that would pair the members of two archives."""

import itertools
import operator
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpucli.ground.errors import BadInput

_SEPARATORS = (".", "/", "_")  # A prefix ends in one.


class Rename(NamedTuple):
    """Only `*` is special. Each on the left matches as little as it can, and those on the right take that in turn."""

    old: re.Pattern[str]
    new: list[str]  # The text around its stars.
    typed: str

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
        return Rename(re.compile("".join([first, *stars]), re.DOTALL), new.split("*"), text)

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


class Remedy(NamedTuple):
    rename: Rename
    pairs: list[tuple[str, str]]  # The names on each side that it would bring together.


def prefix_remedy(ours: Collection[str], theirs: Collection[str]) -> Remedy | None:
    """The change of a prefix that pairs most of the names that have no partner, if there is one.

    Where some names pair already, it only takes a prefix away. `layers.7.` and `layers.8.` are then different layers.
    """
    lone_ours, lone_theirs = sorted(set(ours).difference(theirs)), sorted(set(theirs).difference(ours))
    fewer, more = sorted((lone_ours, lone_theirs), key=len)
    samples = dict.fromkeys(fewer[len(fewer) * quarter // 4] for quarter in range(4)) if fewer else {}
    for shorter, longer in (prefixes for sample in samples for prefixes in _prefixes_to_try(sample, more)):
        if (len(lone_ours) < len(ours) and not longer.endswith(shorter)) or re.search("[*=]", longer + shorter):
            continue
        rename = Rename.parsed(f"{longer}*={shorter}*")
        try:
            our_names, their_names = new_names(ours, [rename]), new_names(theirs, [rename])
        except BadInput:
            continue
        partners = {their_names[name]: name for name in lone_theirs}
        pairs = [(name, partners[our_names[name]]) for name in lone_ours if our_names[name] in partners]
        if 2 * len(pairs) > len(fewer):
            return Remedy(rename, pairs)
    return None


def _prefixes_to_try(name: str, others: Sequence[str]) -> Iterator[list[str]]:
    """Its own and that of the name which ends most like it, the shorter first.

    The least that sets them apart may not do, since a rename applies to both sides: `model.*=*` leaves
    `model.model.w` and `model.w` as different as they were. So a few longer ones follow.
    """

    def shared_end(other: str) -> int:
        return len(list(itertools.takewhile(bool, map(operator.eq, reversed(name), reversed(other)))))

    closest = max(others, key=shared_end)
    cuts = (sorted((name[:-size], closest[:-size]), key=len) for size in range(shared_end(closest), 0, -1))
    whole_parts = (pair for pair in cuts if all(not prefix or prefix.endswith(_SEPARATORS) for prefix in pair))
    return itertools.islice(whole_parts, 4)
