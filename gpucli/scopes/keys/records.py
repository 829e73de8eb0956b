"""What the record of every group begins with."""

from collections.abc import Collection, Mapping

from gpucli.expr.tree import Value
from gpucli.ground.errors import BadInput
from gpucli.types.elements import I64
from gpucli.types.layout import Layout


def leading_fields(keys: Mapping[str, Value], figures: Collection[str]) -> dict[str, Layout]:
    """Those that each group's record has before its figures: the keys, and the count."""
    if taken := next((name for name in keys if name == "count" or name in figures), None):
        raise BadInput(f"--by: the records already have a field {taken!r}; name the key, as in --by 'k = {taken}'")
    return {**{name: Layout.of_type(key.type) for name, key in keys.items()}, "count": Layout.of_type(I64)}
