"""How a device groups by keys that may be null or text."""

from collections.abc import Mapping
from typing import Any

from gpucli.expr.nulls import all_of
from gpucli.expr.schema import Schema
from gpucli.expr.tree import Apply, Fixed, Negation, Value, Verdict, words_of
from gpucli.types.results import null_flag, without_null_flags


def with_null_keys(keys: Mapping[str, Value], schema: Schema) -> dict[str, Value]:
    """A number that may be null becomes two keys, so that its nulls are one group and come last.

    Text needs no such flag, since a null has the last code.
    """
    found: dict[str, Value] = {}
    for name, key in keys.items():
        if (present := schema.presence([key])) and not words_of(key):
            found[null_flag(name)] = Verdict(Negation(all_of(present)))
            key = Apply("where", key.type, (Verdict(all_of(present)), key, Fixed(key.type, 0)))
        found[name] = key
    return found


def as_meant(record: Mapping[str, Any], keys: Mapping[str, Value]) -> dict[str, Any]:
    """For a message: some fields of a group's record, with text for the codes of keys, and None for a flag."""
    meant = {}
    for name in without_null_flags(record):
        words = words_of(keys[name]) if name in keys else None
        meant[name] = words.text_of(record[name]) if words else None if record.get(null_flag(name)) else record[name]
    return meant
