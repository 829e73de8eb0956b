"""The attributes of HDF5 and Zarr. NetCDF's conventions say what they do to an array, and xarray is the model here."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.io.formats.time_units import as_dates, as_durations
from gpucli.io.source import Source
from gpucli.types.elements import F32, F64, TYPES, ElementType
from gpucli.types.encodings import Encoding

NETCDF_FLOAT_FILL = 9.969209968386869e36  # What NetCDF puts where no f32 or f64 was written.
_NUMBERS = ("scale_factor", "add_offset", "_FillValue", "missing_value")
_WORDS = ("_Unsigned", "units", "calendar", "dtype")
MEANINGFUL = frozenset((*_NUMBERS, *_WORDS))


def encoding_of(source: Source, attributes: Mapping[str, Any], is_netcdf: bool = False) -> Encoding | None:
    """What the attributes make of the source's numbers. For times it reads some of those, to choose a unit."""
    field = source.layout.fields[0]
    if source.layout.is_record or not field.is_numeric or field.element.kind not in ("signed", "unsigned", "float"):
        return None
    numbers = {name: np.ravel(attributes[name]) for name in _NUMBERS if name in attributes}
    words = {name: text for name in _WORDS if (text := text_of(attributes.get(name))) is not None}
    if words.get("dtype") == "bool":
        return Encoding(taken_as="bool")
    element = _with_sign(field.element, words.get("_Unsigned", "").lower())
    scale, offset = (_one_number(name, numbers.get(name)) for name in ("scale_factor", "add_offset"))
    missing = _missing_numbers(numbers, element, field.element, is_netcdf)
    encoding = Encoding(
        None if element == field.element else element.name,
        missing,
        None if scale is None and offset is None else _unpacked_type(element, scale, offset).name,
        None if scale in (None, 1) else float(scale),
        None if offset in (None, 0) else float(offset),
    )
    units = words.get("units", "")
    if " since " in units:
        encoding = as_dates(source, encoding, units, words.get("calendar", "standard"))
    elif words.get("dtype", "").startswith("timedelta64["):
        encoding = as_durations(source, encoding, units, words["dtype"])
    if missing and not (element.is_float or encoding.real or encoding.ticks):  # Only to have NaN.
        encoding = encoding._replace(real="f32" if element.size <= 2 else "f64")
    return None if encoding == Encoding() else encoding


def inherited_by_bounds(attributes: Mapping[str, Any]) -> tuple[str, dict[str, str]] | None:
    """The name of the array that holds the bounds of these times, and the attributes that it takes from them."""
    if "bounds" not in attributes:
        return None
    words = {name: text for name in ("bounds", "units", "calendar") if (text := text_of(attributes.get(name)))}
    return (words.pop("bounds"), words) if "bounds" in words and " since " in words.get("units", "") else None


def texts_among(attributes: Mapping[str, Any]) -> dict[str, str]:
    texts = {}
    for name in attributes:
        with suppress(TypeError, OSError):  # h5py has no value for some types, and those are not text.
            if isinstance(value := attributes[name], str | bytes):
                texts[text_of(name) or ""] = text_of(value) or ""
    return texts


def text_of(value: Any) -> str | None:
    if isinstance(value, np.ndarray) and value.size == 1:  # As NetCDF stores an attribute of its type `string`.
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else None


def _with_sign(stored: ElementType, is_unsigned: str) -> ElementType:
    if stored.is_float or is_unsigned not in ("true", "false"):
        return stored
    return TYPES[("u" if is_unsigned == "true" else "i") + stored.name[1:]]


def _one_number(name: str, numbers: Any) -> Any:
    """A NumPy scalar, whose type matters."""
    if numbers is None:
        return None
    if len(numbers) != 1 or numbers.dtype.kind not in "iuf":
        raise BadInput(f"its {name} is not one number, so its values are unknown; --stored reads the stored numbers")
    return numbers[0]


def _missing_numbers(
    numbers: Mapping[str, Any], element: ElementType, stored: ElementType, is_netcdf: bool
) -> tuple[int | float, ...]:
    """Those that an item can equal. NaN needs no decoding."""
    found: list[int | float] = [NETCDF_FLOAT_FILL] if is_netcdf and element in (F32, F64) else []
    for name in ("_FillValue", "missing_value"):
        if name in numbers and numbers[name].dtype.kind in "iuf":
            listed = numbers[name].tolist()
            if name == "_FillValue" and element != stored:  # It has the stored type's sign.
                listed = [
                    np.array(int(each) & stored.all_bits).astype(element.dtype).item()
                    for each in listed
                    if math.isfinite(each)
                ]
            found += listed
    if element.is_float:
        with np.errstate(over="ignore"):
            return tuple(sorted({float(each) for each in found if float(element.dtype.type(each)) == each}))
    return tuple(sorted({int(each) for each in found if math.isfinite(each) and each == int(each)}))


def _unpacked_type(element: ElementType, scale: Any, offset: Any) -> ElementType:
    """xarray's choice: f32 only if the attributes are so, and then not for 32-bit integers that have an offset."""
    is_single = all(each is None or each.dtype.char in "ef" for each in (scale, offset)) and scale is not None
    if not is_single or (offset is not None and element.size == 4 and not element.is_float):
        return F64
    return F32
