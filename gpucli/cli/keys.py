"""Parses `--by`, whose keys may be fields, expressions or files."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence

from gpucli.expr import syntax
from gpucli.expr.selection import Key
from gpucli.ground.errors import BadInput
from gpucli.inputs.arrays import first_layout
from gpucli.io.contents import ReadOptions, repeats_among
from gpucli.io.opening import STANDARD_INPUT, split_member

_LIKE_A_PATH = re.compile(r"\.(npy|npz|safetensors|kv|bin|raw)(\[.*\])?$", re.IGNORECASE)
_MOST_KEYS = 4  # A kernel binds a column for each, and an adapter need allow only eight.


def parse_keys(
    texts: Sequence[str], path: str, with_options: Mapping[str, str], options: ReadOptions
) -> tuple[Key, ...]:
    """`path` is the first input, and `with_options` has the path of each --with."""
    layout_of = functools.cache(functools.partial(first_layout, options=options))

    def has_field(name: str, file: str = path) -> bool:
        layout = layout_of(file)
        return bool(layout and layout.find(name))

    def is_known(name: str) -> bool:
        owner, dot, member = name.partition(".")
        if (owner := owner.partition("[")[0]) in with_options:
            return not dot or has_field(member, with_options[owner])
        return (owner == "index" and not dot) or name == "x" or has_field(name)

    def is_literal(text: str) -> bool:
        """Commas and equals signs mean nothing in the name of a file or a field that exists."""
        return _exists(text) or (not text.isidentifier() and has_field(text))

    parts = list(dict.fromkeys(part for text in texts for part in ([text] if is_literal(text) else _split(text))))
    if len(parts) > _MOST_KEYS:
        raise BadInput(f"--by takes at most {_MOST_KEYS} keys, not {len(parts)}")
    keys = []
    for number, part in enumerate(parts):
        name, rest = (None, 0) if is_literal(part) else syntax.given_name(part)
        text = part[rest:].strip() if name else part
        made_of = _made_of(text, has_field, is_known)
        is_bare = isinstance(made_of, syntax.Name) and not made_of.name.endswith("]")
        own_name = made_of.name if is_bare and isinstance(made_of, syntax.Name) else f"key{number}"
        keys.append(Key(name or (own_name if len(parts) > 1 else "key"), made_of))
    if repeated := repeats_among([key.name for key in keys]):
        raise BadInput(f"--by has two keys named {repeated[0]!r}")
    return tuple(keys)


def _split(text: str) -> list[str]:
    return [text[part].strip() for part in syntax.parts_of_list(text)]


def _exists(text: str) -> bool:
    path, _ = split_member(text)
    return path == STANDARD_INPUT or os.path.exists(path)


def _made_of(text: str, has_field: Callable[[str], bool], is_known: Callable[[str], bool]) -> syntax.Expression | str:
    """An expression if its names are known, and otherwise a file. Where there is no such file, errors are of either."""
    if not text.isidentifier() and has_field(text):  # Such as 'user id', which cannot be parsed.
        return syntax.Name(text, syntax.Place("--by", text, 0, len(text)))
    may_be_file = _exists(text) or bool(_LIKE_A_PATH.search(text))
    try:
        expression = syntax.parse(text, "--by")
    except BadInput:
        if may_be_file:
            return text
        raise
    return text if may_be_file and not all(is_known(each.name) for each in syntax.names(expression)) else expression
