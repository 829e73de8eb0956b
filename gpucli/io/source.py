"""An array to read: a storage, an element type and a shape."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.expr.decoding import decoded, decoded_items
from gpucli.expr.schema import Schema
from gpucli.expr.tree import FIRST_FURTHER, INPUT, Load
from gpucli.ground.errors import BadInput
from gpucli.io.slicing import Locator, View
from gpucli.io.storage.base import COPY_BLOCK, Derived, Extent, Joined, ScratchFile, Storage
from gpucli.types.elements import Array, DType
from gpucli.types.layout import Field, Layout, checked_names, parse_type

MOST_AXES = 64


def is_possible_shape(shape: Sequence[int]) -> bool:
    """Whether it is within NumPy's limits. A file's size does not bound the other extents of an empty array."""
    return len(shape) <= MOST_AXES and math.prod(filter(None, shape)) < 2**63


class Source(NamedTuple):
    """Items are numbered in C order, however the file holds them."""

    storage: Storage
    offset: int
    layout: Layout
    shape: tuple[int, ...]
    # A Fortran-order array as it lies in the file, for work that does not mind the order.
    transposed: "Source | None" = None
    further: tuple[tuple[str, "Source"], ...] = ()  # Further columns by name, item for item.
    # What kernels count positions from. That is its first item's in the file, unless a slice has left gaps.
    first_position: int = 0
    view: View | None = None  # What a slice has left of the file's array. --count may have cut that short.
    field: str | None = None  # The one that is worked on, where each gets a result of its own.
    shuffled: "Source | None" = None  # Its items as they are quickest to decode, for work that needs no positions.

    @property
    def schema(self) -> Schema:
        if not self.further:  # Here and below, the usual case is asked several times for each of many thousand arrays.
            return Schema(self.layout, (), self.field)
        return Schema(self.layout, tuple([(name, other.layout) for name, other in self.further]), self.field)

    @property
    def locator(self) -> Locator:
        """Gives the position in the file, from one that counts from `first_position`."""
        return self.view.locator() if self.view and self.view.has_gaps else Locator()

    def locator_along(self, axes: Sequence[int]) -> Locator:
        """Likewise, from a flat position within these axes that counts from 0."""
        return self.view.locator(axes) if self.view else Locator()

    def line_named(self, number: int, axes: Sequence[int]) -> str:
        """For a message: a line along these axes by its place in the file, or with no axes a segment by its number."""
        others = [axis for axis in range(len(self.shape)) if axes and not {axis, axis - len(self.shape)} & set(axes)]
        view = self.view or View.whole(self.shape)
        places = np.unravel_index(number, [self.shape[axis] for axis in others]) if others else ()
        in_file = [view.box[view.axes[axis]][at] for axis, at in zip(others, places, strict=True)]
        return f"line {tuple(in_file) if len(in_file) > 1 else in_file[0] if in_file else number}"

    @property
    def all_columns(self) -> list["Source"]:
        return [self, *[other for _, other in self.further]] if self.further else [self]

    @property
    def is_read_once(self) -> bool:
        return self.storage.once or (bool(self.further) and any(other.storage.once for _, other in self.further))

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.layout.stride

    @property
    def bytes_in_file(self) -> int:
        """As `nbytes`, but quantised items count as their blocks."""
        return self.layout.bytes_in_file(math.prod(self.shape))

    @property
    def in_any_order(self) -> "Source":
        """The same items in whichever order is quickest to read."""
        return self.transposed or self.shuffled or self

    def column(self, number: int) -> "Source":
        """Itself or a further column, by the number that expressions give it."""
        return self if number == INPUT else self.further[number - FIRST_FURTHER][1]

    def read(self, start: int, into: memoryview) -> None:
        """Fills it with the stored items from `start` on, as for `Storage.read`."""
        self.storage.read(self.offset + start * self.layout.stride, into)

    def read_runs(self, runs: Iterable[tuple[int, int]], into: memoryview) -> None:
        """Reads each (start, length), end to end."""
        for start, length in runs:
            self.read(start, into[: length * self.layout.stride])
            into = into[length * self.layout.stride :]

    def items(self, start: int, count: int) -> Array:
        """In a new flat array, as they are stored: `layout.decode` gives their values."""
        data = np.empty(count * self.layout.stride, np.uint8)
        self.read(start, data.data)
        return data.view(self.layout.stored)

    def blocks(self, size: int = COPY_BLOCK) -> Iterator[tuple[int, Array]]:
        """The items in pieces of about `size` bytes, each with its first position."""
        step = max(1, size // self.layout.stride)
        for start in range(0, self.length, step):
            yield start, self.items(start, min(step, self.length - start))

    def with_further(self, name: str, other: "Source") -> "Source":
        """The two can be read as they lie only if both are in Fortran order."""
        ours, theirs = self.transposed, other.transposed
        transposed = ours.with_further(name, theirs) if ours and theirs and ours.shape == theirs.shape else None
        further = (*self.further, (name, other._replace(shape=self.shape)))
        return self._replace(further=further, transposed=transposed, shuffled=None)

    def first(self, count: int) -> "Source":
        return self.part(0, (min(count, self.length),))._replace(view=self.view or View.whole(self.shape))

    def at_offset(self, start: int, shape: tuple[int, ...]) -> "Source":
        """Some of its items as an array by themselves, which is numbered from 0 and has no further column."""
        return Source(self.storage, self.offset + start * self.layout.stride, self.layout, shape)

    def picked(self, parts: Sequence[range]) -> "Source":
        """These items, and those of its further columns, end to end. They are numbered from 0."""
        stride = self.layout.stride
        storage = Joined(
            [Extent(self.storage, self.offset + part.start * stride, len(part) * stride) for part in parts]
        )
        further = tuple((name, other.picked(parts)) for name, other in self.further)
        return Source(storage, 0, self.layout, (sum(map(len, parts)),), further=further)

    def part(self, start: int, shape: tuple[int, ...]) -> "Source":
        """Unlike with `at_offset`, the items keep their positions and their further columns."""
        offset = self.offset + start * self.layout.stride
        return Source(
            self.storage.limited_to(offset, offset + math.prod(shape) * self.layout.stride),
            offset,
            self.layout,
            shape,
            further=tuple((name, other.part(start, shape)) for name, other in self.further),
            first_position=self.first_position + start,
            field=self.field,
        )

    def with_random_access(self) -> "Source":
        """This array and its further columns, each copied to a temporary file if it can only be read in order."""
        return self.copied_where(lambda storage: storage.sequential)

    def rereadable(self) -> "Source":
        """Likewise, if it can be read only once."""
        return self.copied_where(lambda storage: storage.once)

    def copied_where(self, needs_copy: Callable[[Storage], bool]) -> "Source":
        source = self
        if needs_copy(self.storage):
            copy = ScratchFile()
            for _, items in self.blocks():
                copy.write(copy.size, items.view(np.uint8).data)
            source = self._replace(storage=copy, offset=0)
        if self.further:
            source = source._replace(
                further=tuple((name, other.copied_where(needs_copy)) for name, other in self.further)
            )
        return source

    def with_columns(self, names: Sequence[str]) -> "Source":
        """The last axis as the fields of records."""
        names = checked_names(list(names), "--columns takes names, as in key,value")
        if self.layout.is_record:
            raise BadInput(f"--columns needs plain items, but these have fields: {self.layout.field_names}")
        if self.shape[-1:] != (len(names),):
            raise BadInput(f"--columns gives {len(names)} names for the last axis of shape {self.shape}")
        column = self.layout.fields[0].numeric()
        layout = Layout.packed([column._replace(name=name) for name in names])
        further = tuple((name, other.with_columns(names)) for name, other in self.further)
        return Source(
            self.storage, self.offset, layout, self.shape[:-1], None, further, self.first_position // len(names)
        )

    def with_fields(self, fields: list[Field]) -> "Source":
        """Records of just these fields."""
        if self.storage.is_table:  # Its columns are fetched by name, so its layout only lists them.
            return self._replace(layout=Layout.packed(fields))
        among_all = Layout(self.layout.stored[[field.name for field in fields]], tuple(fields))
        return self._replace(layout=among_all).converted(Layout.packed(fields))

    def decoded(self) -> "Source":
        """With any encoding applied as it is read, for where no kernel's load can do that."""
        field = self.layout.fields[0]
        if not field.encoding:
            return self
        element = decoded(Load(INPUT, field)).type
        plain = parse_type(element.name)._replace(encoding=field.encoding.once_decoded)
        return Source(_Decoded(self, element.dtype), 0, Layout.plain(plain), self.shape)

    def negated(self) -> "Source":
        """As it is read. Its items must be plain numbers, and not fp8."""
        return Source(_Negated(self, self.layout.stored), 0, self.layout, self.shape)

    def converted(self, layout: Layout) -> "Source":
        """The same values in another byte order or packing."""
        if layout.stored == self.layout.stored:
            return self
        return Source(_Converted(self, layout.stored), 0, layout, self.shape)


class _Converted(Derived):
    """The stored items in another byte order or packing."""

    def __init__(self, source: Source, dtype: DType) -> None:
        super().__init__(source.storage, source.length * dtype.itemsize, source.offset, source.layout, dtype)
        self.sequential, self.once = source.storage.sequential, source.storage.once
        self._source, self._dtype = source, dtype

    def read(self, offset: int, into: memoryview) -> None:
        target = np.frombuffer(into, self._dtype)
        target[:] = self._values(self._source.items(offset // target.itemsize, len(target)))

    def _values(self, items: Array) -> Array:
        return items


class _Decoded(_Converted):
    is_decoded = True

    def _values(self, items: Array) -> Array:
        return decoded_items(self._source.layout.fields[0], items)


class _Negated(_Converted):
    def _values(self, items: Array) -> Array:
        field = self._source.layout.fields[0]
        return np.asarray(items ^ field.element.sign_bit if field.is_widened else -items)


def concatenate(sources: Sequence[tuple[str, Source]]) -> Source:
    """One or more sources as one flat array, in the first one's byte order. Their names are for errors.

    Each must have the same further columns, and those are joined too.
    """
    # A kernel's load applies one encoding, but each month's file may be packed in a way of its own.
    is_mixed = len({source.layout for _, source in sources}) > 1
    own = [(name, source.decoded() if is_mixed else source) for name, source in sources]
    first_name, layout = own[0][0], own[0][1].layout
    extents = []
    for name, source in own:
        # Once they are decoded, all that is left of an encoding is a time's units.
        if source.layout.fields[0].encoding != layout.fields[0].encoding:
            raise BadInput(f"--concat needs times in the same units and calendar, but {first_name} and {name} differ")
        if _field_types(source.layout) != _field_types(layout):
            raise BadInput(
                f"--concat needs one element type, but {first_name} is {layout.name} and {name} is {source.layout.name}"
            )
        source = source.converted(layout)
        extents.append(Extent(source.storage, source.offset, source.nbytes))
    further = []
    for at, (further_name, _) in enumerate(sources[0][1].further):
        option = further_name if further_name.startswith("--") else f"--with {further_name}"
        parts = [(f"{option} for {name}", source.further[at][1]) for name, source in sources]
        further.append((further_name, concatenate(parts)))
    return Source(Joined(extents), 0, layout, (sum(source.length for _, source in sources),), further=tuple(further))


def _field_types(layout: Layout) -> list[tuple[str, str, int]]:
    return [(field.name, field.type, field.size) for field in layout.fields]
