"""Finds the `--rename` that would pair the members of two archives, where a prefix keeps them apart."""

import itertools
import operator
import re
from collections.abc import Collection
from contextlib import suppress

from gpucli.ground.errors import BadInput
from gpucli.io.renaming import Rename, new_names

_TRIED = 4  # Of names, of their possible partners, and of prefixes. Each try goes through all the names.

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
            if to_beat == len(fewer):
                break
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
