"""Expands `*` and `?` in file arguments on Windows, whose shells leave that to the program.

Typer can expand every word of a line, but `x*2` and an --array pattern must stay as they are.
"""

import os
import sys

from gpucli.ground.errors import BadInput
from gpucli.ground.text import listing


def expanded(words: list[str]) -> list[str]:
    return [path for word in words for path in _paths_for(word)]


def expanded_to_one(word: str) -> str:
    paths = _paths_for(word)
    if len(paths) > 1:
        raise BadInput(f"{word} must match one file, but matches {listing(paths)}")
    return paths[0]


def _paths_for(word: str) -> list[str]:
    is_pattern = sys.platform == "win32" and ("*" in word or "?" in word)
    if not is_pattern or os.path.lexists(word):
        return [word]
    import glob

    from gpucli.io.opening import split_member

    if split_member(word)[1] is not None:
        return [word]
    # Brackets are common in names, and no Windows user expects a set of characters.
    return sorted(glob.glob(word.replace("[", "[[]"))) or [word]
