"""What a job hands to the reporter."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpucli.errors import Failure
from gpucli.layout import Array, Field
from gpucli.timeline import Timeline

# Values are None, bool, int, str, NumPy scalars and arrays, and lists and dicts of those.
Fields = dict[str, Any]


class Timing(NamedTuple):
    """What `profile` or `--timings` asks for."""

    repeat: int = 0  # Timed runs after the first. With none, the first is the only sample.
    warmup: float | None = None
    raw: bool = False


class Preview(NamedTuple):
    """The ends of an array result that was not written anywhere."""

    shape: tuple[int, ...]
    head: Array
    tail: Array


class Result(NamedTuple):
    fields: Fields
    preview: Preview | None = None
    passes: list[Fields] | None = None  # A profile's rows.
    timeline: Timeline | None = None
    resident: bool = False
    item_fields: Mapping[str, Field] = {}  # By flattened name, even where the value is null.


class Problem(NamedTuple):
    """An input that failed, while the others go on."""

    subject: str | None
    failure: Failure


class Note(NamedTuple):
    text: str


Event = Result | Problem | Note


def subject(file: str | None, array: str | None) -> str | None:
    return file if array is None else f"{file}[{array}]"
