"""What a job hands to the reporter."""

import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpucli.ground.errors import Failure
from gpucli.ground.timeline import Timeline
from gpucli.values.layout import Array, DType, Field

# Values are None, bool, int, str, NumPy scalars and arrays, and lists and dicts of those.
Fields = dict[str, Any]

IDENTITY_FIELDS = ("command", "file", "array", "dtype", "count", "device")
SERVER_FIELDS = ("served", "resident")
ARRAY_FIELDS = ("shape", "items")

# The defaults of --show.
JSON_ITEMS = 1000
TABLE_ROWS = 40
_MOST_EMPTY_LISTS = 1 << 20


class Timing(NamedTuple):
    """What `profile` or `--timings` asks for."""

    repeat: int = 0  # Timed runs after the first. With none, the first is the only sample.
    warmup: float | None = None
    raw: bool = False


class Showing(NamedTuple):
    """How much of an array result the report can use. The rest need not leave the GPU."""

    most_items: int = 0
    most_rows: int = sys.maxsize  # A row is an item of a 1-D array, and otherwise a line along the last axis.
    ends: int = 0  # Items from each end of a result that is too large to show whole.

    def allows_whole(self, shape: tuple[int, ...]) -> bool:
        if 0 in shape:  # No items, but JSON spells out an empty list for each row.
            return math.prod(shape[: shape.index(0)]) <= _MOST_EMPTY_LISTS
        rows = math.prod(shape[:-1] if len(shape) > 1 else shape)
        return math.prod(shape) <= self.most_items and rows <= self.most_rows


class ArrayResult(NamedTuple):
    """An array result. It was written to `path`, or is here whole as `items`, or at most its ends are."""

    shape: tuple[int, ...]
    dtype: DType
    path: str | None = None
    items: Array | None = None
    ends: tuple[Array, Array] | None = None  # Flat, and with at least one item left out between them.


class Result(NamedTuple):
    fields: Fields
    arrays: tuple[ArrayResult, ...] = ()  # Only `run` can have more than one.
    passes: list[Fields] | None = None  # A profile's rows.
    timeline: Timeline | None = None
    resident: bool = False
    item_fields: Mapping[str, Field] = {}  # By flattened name, even where the value is null.
    nbytes: int = 0  # Of the input.
    failed: bool = False  # Whether it failed a check.

    @property
    def first_array(self) -> ArrayResult | None:
        return self.arrays[0] if self.arrays else None

    @property
    def written_to(self) -> str | None:
        """The path of its first array, if that went to a file or a stream."""
        return self.arrays[0].path if self.arrays else None


class Problem(NamedTuple):
    """An input that failed, while the others go on."""

    subject: str | None
    failure: Failure
    faulty_file: str | None = None  # None when the cause lies in the job, so that any input may share it.


class Note(NamedTuple):
    text: str
    subject: str | None = None


Event = Result | Problem | Note


class Totals(NamedTuple):
    """Of a whole job, whatever --quiet hid."""

    results: int
    nbytes: int
    failures: int


def subject(file: str | None, array: str | None) -> str | None:
    return file if array is None else f"{file}[{array}]"


def array_fields(array: ArrayResult | None) -> Fields:
    return {"shape": list(array.shape) if array else None, "items": array.items if array else None}
