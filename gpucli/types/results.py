"""What a job hands to the reporter."""

import dataclasses
import enum
import functools
import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from gpucli.ground.errors import Failure
from gpucli.ground.timeline import Timeline
from gpucli.types.elements import Array, DType
from gpucli.types.layout import Field, Layout

SERVER_FIELDS = ("served", "resident")
PLAIN_FIELD = "value"  # What plain items are called, where only columns can be had.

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
    first_row: int = 0  # What a table numbers its rows from, where they are those of a file.
    narrow: Layout | None = None  # If it was written in types for which NumPy has no `dtype`: bf16, fp8 or a table's.

    @property
    def layout(self) -> Layout:
        return self.narrow or Layout.of(self.dtype)


class ArrayFields(NamedTuple):
    """What JSON and CSV say of an array result. Both are null if the command gave no array this time."""

    shape: list[int] | None
    items: Array | None

    @staticmethod
    def of(array: ArrayResult | None) -> "ArrayFields":
        return ArrayFields(list(array.shape), array.items) if array else ArrayFields(None, None)


class Role(enum.Enum):
    """What a table must know of a field beyond its value. Declare one as `name: Annotated[TYPE, Role.X]`.

    Most fields need none. JSON and CSV ignore roles: they hold every field.
    """

    HIDDEN = enum.auto()  # The table says it in another way.
    TITLE = enum.auto()  # Names a description, or what a result was held against, in its heading.
    DEVICE = enum.auto()  # Goes in a description's heading, as a result's device does.
    LINES = enum.auto()  # A list whose entries get a line each, from their `str`.
    SHARED = enum.auto()  # Likely the same in every row, so their heading says it once.
    DETAIL = enum.auto()  # Worth a line when the result is alone, but a column only if --expect or --rank names it.
    EXCEPTION = enum.auto()  # Worth a column only where it differs from the field's default.
    COORDINATES = enum.auto()  # Left out when there is only one, which would repeat the index.
    COORDINATES_IN_DETAIL = enum.auto()  # Likewise, and not worth a column.
    TOTAL = enum.auto()  # Says something even of no items, so the table does not call the result empty.
    RECORD = enum.auto()  # Shown whole, at the end of the row.
    PAIR = enum.auto()  # Two fields, shown exactly at the end of the row. Rounded, they might look the same.
    BIN_COUNTS = enum.auto()  # Drawn as bars, in place of the array result. It needs a field of BIN_EDGES.
    BIN_EDGES = enum.auto()
    METADATA = enum.auto()  # Texts by name, about the whole file. Each gets a line, cut to fit, once for each file.


# One of the input's own values, or a total of them. A record is a `np.void`.
Item = np.generic | Array


@dataclass(slots=True)
class Facts:
    """A command's own fields. A subclass is a slots dataclass, whose names and their order scripts rely on.

    A value is None, a bool, an int, a float, a str, a NumPy scalar or array, or a list or dict of those or of Facts.
    """

    @classmethod
    @functools.cache
    def field_names(cls) -> tuple[str, ...]:
        """In order, and without those that every Answer has."""
        return tuple(
            field.name for field in dataclasses.fields(cls) if field.name not in ("count", "nulls", "named", "found")
        )

    def members_by_name(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.field_names()}


@dataclass(slots=True)
class Answer(Facts):
    """What an operation found in one array."""

    reports_nulls: ClassVar[bool] = True  # Whether the command's results have the field `nulls` at all.
    # In CSV, whose columns scripts rely on by place, these follow `shape` and `items`.
    csv_tail: ClassVar[tuple[str, ...]] = ()
    # The fields that leave out the items which the fields `nan` and `inf` count. Then any that are `named` do too.
    figures_of_finite_items: ClassVar[tuple[str, ...]] = ()
    # The fields whose last digits mean nothing, each with the field in proportion to which it errs.
    rough_figures: ClassVar[Mapping[str, str]] = {}

    count: int
    named: Mapping[str, Any] = dataclasses.field(default_factory=dict, kw_only=True)  # Figures that options add, last.
    nulls: int | None = dataclasses.field(default=None, kw_only=True)  # The rows left out, if some may have nulls.
    found: Any = dataclasses.field(default=None, kw_only=True)  # What nesting/ found of any aggregates, for checks.

    def members_by_name(self) -> dict[str, Any]:
        return {**Facts.members_by_name(self), **self.named}

    def located_in(self, shape: tuple[int, ...]) -> Self:
        """With any flat position also given as coordinates. `shape` is the input's own, before --rows and --count."""
        return self

    def labelled(self, labels_at: Callable[[Sequence[int]], dict[str, object]]) -> Self:
        """Once it is located: with the values of its input's named coordinates there."""
        return self


@dataclass(slots=True)
class GroupedAnswer(Answer):
    """Of a command that takes --by."""

    groups: int | None = dataclasses.field(default=None, kw_only=True)
    csv_tail: ClassVar[tuple[str, ...]] = ("groups",)


class Identity(NamedTuple):
    """The fields that every result starts with."""

    command: str
    file: str | None
    array: str | None
    dtype: str | None
    count: int  # type: ignore[assignment]  # It hides `tuple.count`.
    device: str | None

    @property
    def subject(self) -> str | None:
        return subject(self.file, self.array)


class Judgement(NamedTuple):
    """A profile's row against its --baseline. All is null in a row that baselines do not judge."""

    baseline_ns: int | None = None
    change_pct: float | None = None
    verdict: Literal["ok", "slower", "faster", "new", "unavailable"] | None = None


class ProfileRow(NamedTuple):
    """The times of one pass, host activity or total. A time that could not be measured is None."""

    kind: str  # "gpu", "host" or "total".
    name: str  # Reported as `pass`.
    dispatches: int | None
    workgroups: int | None
    bytes: int | None
    samples: int
    sample: int | None  # Which one, in the rows that --raw adds.
    median_ns: int | None
    min_ns: int | None
    max_ns: int | None
    gb_per_s: float | None
    pct_of_copy: float | None
    judgement: Judgement | None = None
    params: str | None = None  # Which variant of a --sweep, as in `WG=64 ROWS=4`.
    agrees: bool | None = None  # Whether that variant's output is the first one's.


class Omission(NamedTuple):
    """Items that some of a result's figures do not cover, so that a check of those figures could pass on bad data."""

    kind: str  # The result's field that counts them: "nan", "inf" or "nulls".
    number: int
    figures: Collection[str]


class Finding(NamedTuple):
    """What `--expect` makes of one result."""

    failures: list[Failure]
    passed_over: list[str]  # The parts of expressions that cannot take its dates or text, as they were typed.
    is_judged: bool  # Otherwise all was passed over.


class Result(NamedTuple):
    """One input's result. Its fields are reported in this order: identity, answer, array, server, nulls, ok."""

    identity: Identity
    answer: Answer
    array_fields: ArrayFields | None = None  # None if the command never gives an array.
    arrays: tuple[ArrayResult, ...] = ()  # Only `run` can have more than one.
    # The answer's fields that hold one of the input's own values: by flattened name, even where the value is null.
    item_fields: Mapping[str, Field] = {}
    nbytes: int = 0  # Of the input.
    resident: bool = False
    passes: list[ProfileRow] | None = None
    timeline: Timeline | None = None
    served: bool | None = None  # None if the command never uses the server. Then `resident` is not reported either.
    fault: str | None = None  # Why the result itself fails, if the command is a check.
    finding: Finding | None = None  # If --expect had to judge it while its lines were at hand.
    doubt: str | None = None  # Why it must fail any check, whatever its figures.
    ok: bool | None = None  # Whether it passed its checks. None if there were none.
    more_follow: bool = False  # Another result is ready too, so the report need not be flushed yet.
    field: str | None = None  # The one that it is about, where each field of the input gets a result.
    nulls: int | None = None  # None unless a table was read.
    omissions: Sequence[Omission] = ()
    is_incidental_date: bool = False  # As for an Input.
    figures_lacking: Collection[str] = ()  # Those that it cannot have, being of text.
    listed_fields: Sequence[Field] = ()  # Of the input's records, if the command is there to show them.

    def as_served(self, served: bool) -> "Result":
        return self._replace(served=served, resident=served and self.resident)

    @property
    def failed(self) -> bool:
        return self.ok is False

    @property
    def subject(self) -> str | None:
        return subject(self.identity.file, self.identity.array, self.field)

    @property
    def first_array(self) -> ArrayResult | None:
        return self.arrays[0] if self.arrays else None

    @property
    def written_to(self) -> str | None:
        """The path of its first array, if that went to a file or a stream."""
        return self.arrays[0].path if self.arrays else None


class Description(NamedTuple):
    """A result that is not about an array, such as an adapter or the server."""

    command: str
    facts: Facts
    ok: bool | None = None


class Problem(NamedTuple):
    """An input that failed, while the others go on."""

    subject: str | None
    failure: Failure
    faulty_file: str | None = None  # None when the cause lies in the job, so that any input may share it.


class Note(NamedTuple):
    text: str
    subject: str | None = None
    is_hint: bool = False  # It is only advice, which --quiet leaves out.


Event = Result | Description | Problem | Note


class Totals(NamedTuple):
    """Of a whole job, whatever --quiet hid."""

    results: int
    nbytes: int
    failures: int


def null_flag(name: str) -> str:
    """A device's records have a bool of this name before a field that may be null. Users never see it."""
    return f"{name} is null"


def without_null_flags(names: Collection[str]) -> list[str]:
    flags = set(map(null_flag, names))
    return [name for name in names if name not in flags]


def coordinates(index: int, shape: tuple[int, ...]) -> list[int]:
    return [index] if len(shape) == 1 else list(map(int, np.unravel_index(index, shape)))


def subject(file: str | None, array: str | None, field: str | None = None) -> str | None:
    name = file if array is None else array if file is None else f"{file}[{array}]"
    return name if field is None else f"{name or 'the joined inputs'}, field {field}"
