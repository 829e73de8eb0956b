"""How an item's bytes are laid out, and the names that `--layout` gives them."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.ground.text import listing
from gpucli.types.blocks import BlockFormat
from gpucli.types.elements import LONG_NAMES, TYPES, Array, DType, ElementType
from gpucli.types.encodings import Encoding
from gpucli.types.words import Words

_NAMES = {row.stored_code: name for name, row in TYPES.items() if row.stored_code == row.decoded_code}
_KINDS_IN_WORDS = {"S": "text", "U": "text", "O": "object", "V": "raw bytes"}
SUPPORTED_TYPES = "gpucli works on bool, integers, floats from fp8 to f64, dates and durations"


class Field(NamedTuple):
    """A scalar within an item. A plain item is one unnamed field."""

    name: str
    offset: int
    stored: DType
    type: str  # A layout name such as "f32", or a description of a type that cannot be compared.
    encoding: Encoding | None = None  # Only decoding.py heeds it. All else here is about the stored numbers.
    words: Words | None = None  # Only a table's text has any. If the field is numeric, its items are their codes.
    is_decimal: bool = False  # In its table. It is read as the nearest f64.

    @property
    def is_numeric(self) -> bool:
        return self.type in TYPES

    @property
    def is_text(self) -> bool:
        """Strings of characters or of bytes."""
        return self.stored.kind in "SU" and (self.type == "text" or "binary" in self.type)

    @property
    def is_float(self) -> bool:
        return self.is_numeric and self.element.is_float

    @property
    def element(self) -> ElementType:
        """Only of a numeric field."""
        return TYPES[self.type]

    @property
    def is_widened(self) -> bool:
        """Whether NumPy lacks its type, as it does bf16, so that its values take a wider one."""
        return self.is_numeric and self.element.stored_code != self.element.decoded_code

    @property
    def size(self) -> int:
        return self.stored.itemsize

    @property
    def is_big_endian(self) -> bool:
        return self.stored.str[0] == ">"

    @property
    def dtype(self) -> DType:
        """The type of this field's values once decoded."""
        return self.element.dtype if self.is_widened else self.stored.newbyteorder("<")

    def values(self, items: Array) -> Array:
        """This field of each of the stored `items`, a 1-D array, decoded."""
        if not len(items):
            return np.empty(0, self.dtype)
        if items.dtype.names is not None:
            inside = {"names": ["_"], "formats": [self.stored], "offsets": [self.offset]}
            items = items.view(np.dtype({**inside, "itemsize": items.itemsize}))["_"]  # type: ignore[call-overload]
        if self.is_widened:
            return self.element.from_stored(items)
        if self.type == "bool":
            return np.asarray(items.view("u1") != 0)
        return items.astype(self.dtype.base, copy=False)

    @property
    def type_in_file(self) -> str:
        return (
            "decimal" if self.is_decimal else f">{self.type}" if self.is_big_endian and self.is_numeric else self.type
        )

    def coded(self, words: Words) -> "Field":
        """Of a table's text: the field of its codes."""
        return parse_type(words.type_name, self.name)._replace(words=words)

    def numeric(self) -> "Field":
        """Itself, unless it is not numeric: then it raises BadInput."""
        if not self.is_numeric:
            what = f"field {self.name!r} has type" if self.name else "the element type is"
            raise BadInput(f"{what} {self.type}; {SUPPORTED_TYPES}")
        return self


@dataclass(frozen=True)
class Layout:
    """The type of an item: a plain one, or a record. It may have thousands of fields, so it keeps what it works out."""

    stored: DType
    fields: tuple[Field, ...]

    def __hash__(self) -> int:
        return hash((len(self.fields), self.fields[:1], self.fields[-1:]))

    @staticmethod
    def of(dtype: DType) -> "Layout":
        if dtype.names is None:
            return Layout(dtype, (_field("", 0, dtype),))
        return Layout(dtype, tuple(_members(dtype)))

    @staticmethod
    def plain(field: Field) -> "Layout":
        """Items that are just this field."""
        return Layout(field.stored, (field._replace(name="", offset=0),))

    @staticmethod
    def of_type(element: ElementType) -> "Layout":
        return Layout.plain(parse_type(element.name))

    @staticmethod
    def opaque(type_name: str, size: int) -> "Layout":
        """Items of a type that NumPy does not have, under the name that their file gives it."""
        return Layout.plain(Field("", 0, np.dtype(f"V{size}"), type_name))

    @staticmethod
    def packed(fields: list[Field]) -> "Layout":
        """Records of these fields, with no padding."""
        dtype = np.dtype([(field.name, field.stored) for field in fields])
        placed = zip(fields, _members(dtype), strict=True)
        return Layout(dtype, tuple(field._replace(offset=member.offset) for field, member in placed))

    @property
    def stride(self) -> int:
        return self.stored.itemsize

    @property
    def is_record(self) -> bool:
        return self.stored.names is not None

    @property
    def is_key_value(self) -> bool:
        return [field.type for field in self.fields] == ["u32", "u32"]

    @functools.cached_property
    def blocks(self) -> BlockFormat | None:
        """If its file holds the items quantised."""
        encoding = self.fields[0].encoding if self.fields else None
        return encoding.blocks if encoding else None

    def bytes_in_file(self, count: int) -> int:
        """Of so many items, were they not compressed."""
        return count * self.blocks.size // self.blocks.items if self.blocks else count * self.stride

    @functools.cached_property
    def name(self) -> str:
        if self.blocks:
            return self.blocks.name
        if not self.is_record:
            return self.fields[0].type_in_file
        return ",".join(f"{field.name}:{field.type_in_file}" for field in self.fields)

    @functools.cached_property
    def dtype(self) -> DType:
        """The type in which items are worked on: little-endian, with bf16 and fp8 as f32."""
        if not self.is_record:
            return self.fields[0].dtype
        if self.is_widened:
            return np.dtype([(field.name, field.dtype) for field in self.fields])
        return self.stored.newbyteorder("<")

    @property
    def is_widened(self) -> bool:
        return any(field.is_widened for field in self.fields)

    @property
    def narrow(self) -> "Layout | None":
        """If it has bf16 or fp8: the type in which items are written to a form that has those."""
        if not self.is_widened:
            return None
        fields = [field._replace(stored=field.stored.newbyteorder("<")) for field in self.fields]
        return Layout.packed(fields) if self.is_record else Layout.plain(fields[0])

    def encode(self, items: Array) -> Array:
        """The reverse of `decode`, for a `narrow` layout."""
        if not self.is_record:
            return self.fields[0].element.narrowed(items)
        stored = np.empty(len(items), self.stored)
        for field in self.fields:
            stored[field.name] = field.element.narrowed(items[field.name]) if field.is_widened else items[field.name]
        return stored

    def decode(self, items: Array) -> Array:
        """Flat stored items as an array of `dtype`, which is the same array if they need no change."""
        if items.dtype == self.dtype:
            return items
        if not self.is_record:
            return self.fields[0].values(items)
        decoded = np.zeros(len(items), self.dtype)
        for field in self.fields:
            decoded[field.name] = field.values(items) if field.is_widened else items[field.name]
        return decoded

    def leaves(self) -> Iterator[Field]:
        """Its fields, with those of nested records in their place."""
        pending = list(reversed(self.fields))
        while pending:
            field = pending.pop()
            if field.stored.names:
                pending += reversed(list(_members(field.stored, f"{field.name}.", field.offset)))
            else:
                yield field

    def find(self, name: str) -> Field | None:
        """A record's field. Dots reach into nested records."""
        return self._by_name.get(name)

    @functools.cached_property
    def _by_name(self) -> dict[str, Field]:
        fields = list(self.fields) if self.is_record else []
        for field in fields:  # It grows. The outermost of a name wins.
            fields += _members(field.stored, f"{field.name}.", field.offset) if field.stored.names else ()
        return {field.name: field for field in reversed(fields)}

    @functools.cached_property
    def places(self) -> dict[Field, int]:
        """Of its `fields`."""
        return {field: at for at, field in enumerate(self.fields)}

    def field(self, name: str) -> Field:
        """As `find`, but it raises the error for a wrong --field."""
        if not self.is_record:
            raise BadInput(f"--field {name!r} needs records, but the items are {self.name}; try --columns")
        if found := self.find(name):
            return found
        raise BadInput(f"there is no field {name!r}; the fields are {self.field_names}")

    @property
    def field_names(self) -> str:
        return listing([field.name for field in self.fields], most=12)


def leaf_names(dtype: DType, prefix: str) -> list[str]:
    """A record's fields as reports flatten them: `record.at.x`. A plain type has just the prefix."""
    if not dtype.names:
        return [prefix]
    return [leaf for name in dtype.names for leaf in leaf_names(dtype[name], f"{prefix}.{name}")]


def _field(name: str, offset: int, dtype: DType) -> Field:
    if dtype.subdtype:
        return Field(name, offset, dtype, f"{_field('', 0, dtype.base).type}{list(dtype.shape)}")
    if dtype.names is not None:
        return Field(name, offset, dtype, f"({Layout.of(dtype).name})")
    return Field(name, offset, dtype, _NAMES.get(dtype.str[1:]) or _KINDS_IN_WORDS.get(dtype.kind, dtype.name))


def _members(dtype: DType, prefix: str = "", offset: int = 0) -> Iterator[Field]:
    assert dtype.fields is not None
    for name in dtype.names or ():
        yield _field(prefix + name, offset + dtype.fields[name][1], dtype.fields[name][0])


def parse_type(text: str, name: str = "") -> Field:
    text = text.strip()
    order, word = (text[0], text[1:]) if text[:1] in ("<", ">") else ("<", text)
    word = LONG_NAMES.get(word, word)
    if word in TYPES:
        return Field(name, 0, np.dtype(order + TYPES[word].stored_code), word)
    if word in _NAMES:
        raise BadInput(f"type names count bits, not bytes: write {_NAMES[word]} instead of {word}")
    names = ", ".join(name for name, row in TYPES.items() if not row.is_time)
    raise BadInput(f"{text!r} is not an element type; use one of {names}, or a time such as datetime64[s]")


def parse_type_option(text: str, name: str = "") -> Field:
    """As a user typed it. One byte has no order, so `<i8` is surely NumPy's name for 64 bits."""
    if (text := text.strip()) in ("<i8", ">i8", "<u8", ">u8"):
        raise BadInput(f"type names count bits: write {text[:2]}64 for NumPy's {text}, or {text[1:]} for one byte")
    return parse_type(text, name)


def parse_layout(spec: str) -> Layout:
    if spec == "kv":
        return KEY_VALUE
    if not re.search("[:,]", spec):
        return Layout.plain(parse_type_option(spec))
    pairs = [part.rpartition(":") for part in spec.split(",")]
    names = checked_names([name for name, _, _ in pairs], "--layout takes NAME:TYPE pairs, as in key:u32,value:f32")
    return Layout.packed([parse_type_option(pair[2], name) for name, pair in zip(names, pairs, strict=True)])


def checked_names(names: list[str], usage: str) -> list[str]:
    """Without the spaces around them. `usage` ends any error."""
    names = [name.strip() for name in names]
    if not all(names):
        raise BadInput(f"a field has no name; {usage}")
    if len(set(names)) < len(names):
        raise BadInput(f"a field's name is repeated; {usage}")
    return names


KEY_VALUE = parse_layout("key:u32,value:u32")
