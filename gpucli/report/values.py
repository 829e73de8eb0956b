"""Result values as plain Python."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpucli.values.results import ArrayFields, Description, Facts, Identity, ProfileRow, Result

Fields = dict[str, Any]
IDENTITY_FIELDS, ARRAY_FIELDS = Identity._fields, ArrayFields._fields


def fields_of(result: Result | Description) -> Fields:
    """Every reported field, in order."""
    if isinstance(result, Description):
        return {"command": result.command, **(members(result.facts) or {})}
    fields = result.identity._asdict() | (members(result.answer) or {})
    if result.array_fields:
        fields |= result.array_fields._asdict()
    if result.served is not None:
        fields |= {"served": result.served, "resident": result.resident}
    return fields


def pass_fields(result: Result | Description) -> list[Fields] | None:
    if isinstance(result, Description) or result.passes is None:
        return None
    names = ["pass" if name == "name" else name for name in ProfileRow._fields[:-1]]
    return [
        dict(zip(names, row, strict=False)) | (row.judgement._asdict() if row.judgement else {})
        for row in result.passes
    ]


def members(value: Any) -> dict[str, Any] | None:
    """The parts of a record or of a nested field."""
    if isinstance(value, np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, Facts):
        return {name: getattr(value, name) for name in value.field_names()}
    return value if isinstance(value, dict) else None


def plain(value: Any) -> Any:
    """What strict JSON can hold. A float keeps the fewest digits that identify it as an f32 or f64."""
    if (parts := members(value)) is not None:
        return {name: plain(part) for name, part in parts.items()}
    if isinstance(value, np.ndarray) and (
        value.dtype.kind in "biu" or (value.dtype == np.float64 and np.isfinite(value).all())
    ):
        return value.tolist()
    if isinstance(value, np.ndarray) and not value.ndim:
        return plain(value[()])
    if isinstance(value, np.ndarray) and value.dtype in (np.float16, np.float32):
        return plain(value.astype(np.float32).astype(str).astype(np.float64))
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        number = float(str(np.float32(value))) if isinstance(value, np.float16 | np.float32) else float(value)
        return number if math.isfinite(number) else str(number)
    if isinstance(value, np.timedelta64) and not isinstance(value.item(), int | None):  # It counts as an integer.
        return str(value)
    if isinstance(value, np.bool_ | np.integer):
        return value.item()
    if isinstance(value, np.bytes_):
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.void):
        return value.tobytes().hex()
    return str(value) if isinstance(value, np.generic) else value


def flattened(result: Result | Description) -> Fields:
    """Nested fields as `record.key`. A null record has the same names, each null."""
    flat: Fields = {}
    item_fields = result.item_fields if isinstance(result, Result) else {}
    for name, value in _flatten(fields_of(result)):
        parts = [part for part in item_fields if part.startswith(f"{name}.")] if value is None else []
        flat |= dict.fromkeys(parts) or {name: value}
    return flat


def _flatten(fields: Fields, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if (parts := members(value)) is None:
            yield prefix + name, value
        else:
            yield from _flatten(parts, f"{prefix}{name}.")
