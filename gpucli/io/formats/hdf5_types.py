"""Which element type each HDF5 type is read as.

h5py gives a float that NumPy lacks a wider type. In a compound it leaves that no room, so the fields overlap, and HDF5
converts all floats as if they had infinities. So such floats are read as they are stored, or else not at all.
"""

import math
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5t

from gpucli.io.unread import Unread
from gpucli.types.elements import DType
from gpucli.types.layout import Field, Layout, parse_type

# By size, the place of the sign, the place and size of the exponent and of the mantissa, and the exponent's bias.
_NARROW_FLOATS = {
    (2, 15, 7, 8, 0, 7, 127): "bf16",
    (1, 7, 3, 4, 0, 3, 7): "f8_e4m3",
    (1, 7, 2, 5, 0, 2, 15): "f8_e5m2",
}
_UNKNOWN = Unread("a type that NumPy lacks", True)


class ItemType(NamedTuple):
    layout: Layout
    axes: tuple[int, ...]  # Those that an array type adds.
    is_as_stored: bool  # The file has the layout's very bytes, so that they can be read without HDF5.
    in_memory: h5t.TypeID | None = None  # What HDF5 must convert to, where h5py's own choice is wrong.

    @property
    def size(self) -> int:
        return self.layout.stride * math.prod(self.axes)


def item_type(stored: h5t.TypeID) -> ItemType | Unread:
    base, axes = stored, ()
    if isinstance(stored, h5t.TypeArrayID):
        base, axes = stored.get_super(), stored.get_array_dims()
    if narrow := _narrow_float(base):
        return ItemType(Layout.plain(narrow), axes, is_as_stored=True, in_memory=stored)
    try:
        if isinstance(base, h5t.TypeCompoundID) and _has_odd_float(base):
            layout, in_memory = _repacked(base)
            return ItemType(layout, axes, False, h5t.array_create(in_memory, axes) if axes else in_memory)
        dtype = _converted(stored)
    except TypeError:
        return _UNKNOWN
    if h5py.check_ref_dtype(dtype.base):
        return Unread("references", False)
    if dtype.hasobject and not h5py.check_string_dtype(dtype.base):
        return Unread("items of varying length", True)
    # HDF5 also has integers and floats with padding or any number of bits, which it converts.
    is_as_stored = not dtype.hasobject and stored == h5t.py_create(dtype, logical=True)
    return ItemType(Layout.of(np.lib.format.drop_metadata(dtype.base)), dtype.shape, is_as_stored)


def _narrow_float(stored: h5t.TypeID, name: str = "") -> Field | None:
    if not isinstance(stored, h5t.TypeFloatID):
        return None
    type_name = _NARROW_FLOATS.get((stored.get_size(), *stored.get_fields(), stored.get_ebias()))
    return parse_type((">" if stored.get_order() == h5t.ORDER_BE else "") + type_name, name) if type_name else None


def _floats_within(stored: h5t.TypeID) -> list[h5t.TypeFloatID]:
    if isinstance(stored, h5t.TypeCompoundID):
        return [each for at in range(stored.get_nmembers()) for each in _floats_within(stored.get_member_type(at))]
    if isinstance(stored, h5t.TypeArrayID):
        return _floats_within(stored.get_super())
    return [stored] if isinstance(stored, h5t.TypeFloatID) else []


def _has_odd_float(stored: h5t.TypeID) -> bool:
    return any(each.dtype.itemsize != each.get_size() for each in _floats_within(stored))


def _converted(stored: h5t.TypeID) -> DType:
    """A type that HDF5 converts it to without loss. Raises TypeError if there is none."""
    if isinstance(stored, h5t.TypeCompoundID) and _has_odd_float(stored):
        return np.dtype([(name, _converted(member)) for name, member in _members(stored)])
    if isinstance(stored, h5t.TypeArrayID):
        return np.dtype((_converted(stored.get_super()), stored.get_array_dims()))
    if isinstance(stored, h5t.TypeFloatID) and stored.get_size() == 1:  # Its largest exponent may be of numbers.
        raise TypeError
    dtype: DType = stored.dtype
    return dtype


def _members(compound: h5t.TypeCompoundID) -> list[tuple[str, h5t.TypeID]]:
    return [
        (compound.get_member_name(at).decode(errors="surrogateescape"), compound.get_member_type(at))
        for at in range(compound.get_nmembers())
    ]


def _repacked(compound: h5t.TypeCompoundID) -> tuple[Layout, h5t.TypeID]:
    """Its own narrow floats stay as they are."""
    fields, types = [], []
    for name, member in _members(compound):
        narrow = _narrow_float(member, name)
        fields.append(narrow or Layout.of(np.dtype([(name, _converted(member))])).fields[0])
        if fields[-1].stored.hasobject:
            raise TypeError
        types.append(member if narrow else h5t.py_create(fields[-1].stored))
    layout = Layout.packed(fields)
    in_memory = h5t.create(h5t.COMPOUND, layout.stride)
    for field, member in zip(layout.fields, types, strict=True):
        in_memory.insert(field.name.encode(errors="surrogateescape"), field.offset, member)
    return layout, in_memory
