"""pandas stores an index of evenly spaced integers, such as years, only as a range in the schema's metadata."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

Metadata = dict[bytes, bytes]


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
    column = "__index_level_0__" if str(name) in schema.names else str(name)
    entry = {"name": name, "field_name": column, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    described |= {"index_columns": [column], "columns": [*described["columns"], entry]}
    return NamedIndex(column, values, schema.metadata | {b"pandas": json.dumps(described).encode()})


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
