"""A result's fields by their reported names, and the roles that their types declare."""

import typing
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gpucli.report.values import members
from gpucli.types.results import (
    SERVER_FIELDS,
    Answer,
    ArrayFields,
    Description,
    Facts,
    Identity,
    ProfileRow,
    Result,
    Role,
)

IDENTITY_FIELDS = Identity._fields
ARRAY_FIELDS = ArrayFields._fields

_MAY_HAVE_MEMBERS = frozenset({np.void, dict})


def names_in_results(answer_type: type[Answer]) -> list[str]:
    """Of every field that a command's result can have, but for those that its options add."""
    return [*IDENTITY_FIELDS, *answer_type.field_names(), *ARRAY_FIELDS, *SERVER_FIELDS, "nulls", "ok", "passes"]


def reported_fields(result: Result | Description) -> dict[str, Any]:
    """Every field but a profile's rows, in the order that scripts rely on."""
    if isinstance(result, Description):
        return {"command": result.command, **(members(result.facts) or {}), "ok": result.ok}
    fields: dict[str, Any] = dict(zip(IDENTITY_FIELDS, result.identity, strict=False))
    answer = result.answer
    fields |= answer.members_by_name()
    if result.array_fields is not None:
        fields["shape"], fields["items"] = result.array_fields
    if result.served is not None:
        fields["served"], fields["resident"] = result.served, result.resident
    if answer.reports_nulls:
        fields["nulls"] = result.nulls
    fields["ok"] = result.ok
    return fields


def flattened_fields(result: Result | Description) -> dict[str, Any]:
    """With nested fields as `record.key`. A null record has the same names, each null."""
    fields = reported_fields(result)
    if not _MAY_HAVE_MEMBERS.isdisjoint(map(type, fields.values())):
        fields = dict(_flatten(fields, ""))
    if isinstance(result, Result) and not result.item_fields.keys() <= fields.keys():
        fields = _with_null_members(fields, result.item_fields)
    return fields


def _flatten(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if (parts := members(value)) is None:
            yield prefix + name, value
        else:
            yield from _flatten(parts, f"{prefix}{name}.")


def _with_null_members(flat: dict[str, Any], item_names: Iterable[str]) -> dict[str, Any]:
    member_names = [name for name in item_names if "." in name]
    if not member_names:
        return flat
    filled: dict[str, Any] = {}
    for name, value in flat.items():
        if value is None and (parts := [part for part in member_names if part.startswith(f"{name}.")]):
            filled |= dict.fromkeys(parts)
        else:
            filled[name] = value
    return filled


def profile_fields(result: Result, row: ProfileRow) -> dict[str, Any]:
    """They end with `field` where each field has its own rows, and a sweep's with `params` and `agrees`."""
    fields = {"pass" if name == "name" else name: value for name, value in row._asdict().items()}
    del fields["judgement"], fields["params"], fields["agrees"]
    if row.judgement is not None:
        fields |= row.judgement._asdict()
    if result.field is not None:
        fields["field"] = result.field
    if row.params is not None:
        fields["params"], fields["agrees"] = row.params, row.agrees
    return fields


_roles_by_type: dict[type[Facts], dict[str, Role | None]] = {}


def roles(facts: Facts) -> dict[str, Role | None]:
    """For each of the fields that its type declares, in order."""
    if type(facts) not in _roles_by_type:
        hints = typing.get_type_hints(type(facts), include_extras=True)
        _roles_by_type[type(facts)] = {
            name: next((mark for mark in typing.get_args(hints[name]) if isinstance(mark, Role)), None)
            for name in facts.field_names()
        }
    return _roles_by_type[type(facts)]


def value_in_role(facts: Facts, role: Role) -> Any:
    """The value of the field that has this role, or None if there is no such field."""
    for name, declared in roles(facts).items():
        if declared is role:
            return getattr(facts, name)
    return None
