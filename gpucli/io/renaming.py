"""The patterns of `--rename`, and the one that would pair the members of two archives."""

import itertools
import operator
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpucli.ground.errors import BadInput

_TRIED = 4  # Of names, of their possible partners, and of prefixes. Each try goes through all the names.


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


Remedies = dict[str, list[tuple[str, str]]]  # For each --rename, the names on each side that it would bring together.


def prefix_remedies(ours: Collection[str], theirs: Collection[str]) -> Remedies:
    """The changes of a prefix that pair most of the names that have no partner. `model.` and `ema.` may both do so.

    Where some names pair already, they only take a part away. `layers.7.` and `layers.8.` are then different layers.
    """
    lone_ours, lone_theirs = sorted(set(ours).difference(theirs)), sorted(set(theirs).difference(ours))
    fewer, more = sorted((lone_ours, lone_theirs), key=len)

    def best_for(name: str, other: str) -> Remedies:
        best: Remedies = {}
        to_beat = len(fewer) // 2
        for shorter, longer in _prefixes_to_try(name, other):
            takes_away = longer.startswith(shorter) or longer.endswith(shorter)
            if (len(lone_ours) < len(ours) and not takes_away) or re.search("[*=]", longer + shorter):
                continue
            rename = f"{longer}*={shorter}*"
            with suppress(BadInput):
                our_names, their_names = (new_names(side, [Rename.parsed(rename)]) for side in (ours, theirs))
                partners = {their_names[name]: name for name in lone_theirs}
                pairs = [(name, partners[our_names[name]]) for name in lone_ours if our_names[name] in partners]
                if len(pairs) > to_beat:
                    best, to_beat = {rename: pairs}, len(pairs)
        return best

    for sample in dict.fromkeys(fewer[len(fewer) * quarter // _TRIED] for quarter in range(_TRIED)) if fewer else ():
        likeness = {other: _shared_end(sample, other) for other in more}
        most = max(likeness.values())
        closest = [other for other in more if likeness[other] == most][:_TRIED]
        if found := {rename: pairs for other in closest for rename, pairs in best_for(sample, other).items()}:
            return found
    return {}


def _prefixes_to_try(a: str, b: str) -> list[list[str]]:
    """Pairs of them that leave the same of both names, each with the shorter first.

    The least that sets the names apart may not do, since a rename applies to both sides: `model.*=*` leaves
    `model.model.w` and `model.w` as different as they were. So longer ones follow, and last those that cut a word.
    """
    cuts = [sorted((a[:-size], b[:-size]), key=len) for size in range(_shared_end(a, b), 0, -1)]
    return [
        pair
        for separators in ((".", "/"), ("_",))
        for pair in [pair for pair in cuts if all(not each or each.endswith(separators) for each in pair)][:_TRIED]
    ]


def _shared_end(a: str, b: str) -> int:
    return len(list(itertools.takewhile(bool, map(operator.eq, reversed(a), reversed(b)))))
