"""What pandas says of its index. One of evenly spaced integers, such as years, is only a range in the metadata."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

Metadata = dict[bytes, bytes]

_INDEX_COLUMN = "__index_level_0__"  # For an index that has no name, or has that of a column.


class NamedIndex(NamedTuple):
    column: str
    values: range
    metadata: Metadata  # The schema's, once that has this column.


def named_index(schema: pa.Schema, length: int) -> NamedIndex | None:
    """One that has a name is data. Without one, it only numbers the rows."""
    if not (found := _range_index(schema)) or (name := found[1].get("name")) is None:
        return None
    described, index = found
    values = range(index["start"], index["stop"], index["step"])
    if len(values) != length:  # Then pandas ignores it too.
        return None
    column = _INDEX_COLUMN if str(name) in schema.names else str(name)
    entry = {"name": name, "field_name": column, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    described |= {"index_columns": [column], "columns": [*described["columns"], entry]}
    return NamedIndex(column, values, schema.metadata | {b"pandas": json.dumps(described).encode()})


def unnamed_index(schema: pa.Schema) -> str | None:
    """Its column. pandas stores one only once the index is no longer a range, as after a filter."""
    if _INDEX_COLUMN not in schema.names:
        return None
    with suppress(ValueError, LookupError, TypeError):  # pandas did not write it.
        names = {each["field_name"]: each["name"] for each in schema.pandas_metadata["columns"]}
        return _INDEX_COLUMN if names[_INDEX_COLUMN] in (None, _INDEX_COLUMN) else None
    return _INDEX_COLUMN


def without_range_index(schema: pa.Schema) -> Metadata | None:
    """The metadata for rows that have moved, which a range would label wrongly."""
    metadata: Metadata | None = schema.metadata
    if metadata and (found := _range_index(schema)):
        return metadata | {b"pandas": json.dumps(found[0] | {"index_columns": []}).encode()}
    return metadata


def _range_index(schema: pa.Schema) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """All that pandas says of the table, and its part on the range."""
    if b'"range"' in (text := (schema.metadata or {}).get(b"pandas", b"")):
        with suppress(ValueError):
            match described := json.loads(text):
                case {
                    "index_columns": [{"kind": "range", "start": int(), "stop": int(), "step": int(step)} as index],
                    "columns": list(),
                } if step:
                    return described, index
    return None
