"""Arrow's arrays as the numbers that a device reads, and the reverse.

It works on their buffers, because pyarrow's own conversions import pandas and make floats of integers.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gpucli.ground.errors import BadInput
from gpucli.io.formats.arrow_types import Leaf, is_uuid, stored
from gpucli.types.elements import TYPES, Array
from gpucli.types.words import Words

EXACT_DIGITS = 15  # Decimals of so many digits each have an f64 of their own.
_LARGEST_EXACT_SCALE = 22  # An f64 holds ten to this power.


def as_numpy(leaf: Leaf, columns: Sequence[pa.Array]) -> tuple[Array, Array | None]:
    """The bits of the leaf's items, and if some are null, which are not. Text must come `as_codes`."""
    arrays = [stored(column) if leaf.width is None else _items_of_lists(leaf, stored(column)) for column in columns]
    arrays = list(map(without_dictionary, arrays))
    array = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
    if pa.types.is_null(array.type) or not len(array):
        return np.zeros(len(array), f"u{leaf.field.size}"), np.zeros(len(array), bool)
    if leaf.is_key and not are_told_apart(array):
        name = leaf.field.name
        raise BadInput(f"the key {name!r} has decimals of too many digits for an f64, so groups could run together")
    if pa.types.is_decimal(array.type):
        values = _nearest_floats(array).view("i8")
    else:
        values = unpacked_bits(array.buffers()[1], array) if pa.types.is_boolean(array.type) else _integers(array)
    values = values.astype(f"i{leaf.field.size}", copy=False).view(f"u{leaf.field.size}")
    return values, presence_of(array) if array.null_count else None


def unwrapped(array: pa.Array) -> pa.Array:
    """Without any extension type. UUIDs become the text that people know them by."""
    if not is_uuid(array.type):
        return stored(array)
    texts = from_texts([str(each).encode() for each in array.to_pylist()])
    return pa.Array.from_buffers(
        pa.large_string(), len(array), [_packed_bits(presence_of(array.storage)), *texts.buffers()[1:]]
    )


def without_dictionary(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def presence_of(array: pa.Array) -> Array:
    return unpacked_bits(array.buffers()[0], array).view(bool) if array.null_count else np.ones(len(array), bool)


def unpacked_bits(buffer: pa.Buffer, array: pa.Array) -> Array:
    skipped_bytes, skipped_bits = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8)[skipped_bytes:]
    return np.unpackbits(packed, count=skipped_bits + len(array), bitorder="little")[skipped_bits:]


def from_numbers(values: Array, kind: pa.DataType, present: Array | None = None) -> pa.Array:
    """The values must have the type's own bits, or be bools."""
    data = _packed_bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values).view("u1"))
    return pa.Array.from_buffers(kind, len(values), [None if present is None else _packed_bits(present), data])


def from_texts(texts: Sequence[bytes]) -> pa.Array:
    ends = np.fromiter(itertools.accumulate(map(len, texts), initial=0), np.int64, len(texts) + 1)
    return pa.Array.from_buffers(
        pa.large_binary(), len(texts), [None, pa.py_buffer(ends), pa.py_buffer(b"".join(texts))]
    )


def as_dictionary(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Of text: each item's place among some texts, and those as bytes."""
    if not pa.types.is_dictionary(array.type):
        array = array.cast(pa.large_binary()).dictionary_encode()
    texts = array.dictionary
    return array.indices, texts.view(pa.binary()) if texts.type == pa.string() else texts.cast(pa.large_binary())


def as_codes(array: pa.Array, words: Words) -> pa.Array:
    """Of text. A null stays one, and has its code too."""
    dtype = TYPES[words.type_name].dtype
    codes, present = np.full(len(array), words.other, dtype), np.zeros(len(array), bool)
    if array.null_count < len(array) and not words.codes and not pa.types.is_dictionary(array.type):
        present = presence_of(array)
    elif array.null_count < len(array):
        indices, texts = as_dictionary(array)
        places, present = _integers(indices, "u"), presence_of(indices)
        if texts.null_count:
            present &= presence_of(texts).take(places, mode="clip")
        _codes_of_distinct(texts, words).astype(dtype).take(places, out=codes, mode="clip")
        if array.null_count:
            codes[~present] = words.other
    return from_numbers(codes, pa.from_numpy_dtype(dtype), None if present.all() else present)


def are_told_apart(array: pa.Array) -> bool:
    """Whether each decimal is the shortest that stands for its nearest f64. It is true of any other type."""
    if not pa.types.is_decimal(array.type) or _few_digits(array) is not None:
        return True
    try:
        return bool(array.cast(pa.string()).cast(pa.float64()).cast(pa.string()).cast(array.type).equals(array))
    except pa.ArrowInvalid:
        return False


def _packed_bits(bools: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bools, bitorder="little"))


def _integers(array: pa.Array, code: str = "i") -> Array:
    """The bits of its items. One that is wider than an integer takes several, the lowest first."""
    size = array.type.bit_width // 8
    data = np.frombuffer(array.buffers()[1], "u1", len(array) * size, array.offset * size)
    return data.view(f"{code}{min(size, 8)}")


def _few_digits(decimals: pa.Array) -> Array | None:
    """Their digits as integers, unless some have over EXACT_DIGITS."""
    words = _integers(decimals).reshape(len(decimals), -1)
    low, limit = words[:, 0], 10**EXACT_DIGITS
    if decimals.type.precision <= EXACT_DIGITS:
        return low
    return low if -limit < low.min() and low.max() < limit and (words[:, 1:] == (low >> 63)[:, None]).all() else None


def _nearest_floats(decimals: pa.Array) -> Array:
    """pyarrow's own cast may miss the nearest. Dividing two exact floats does not, and nor does parsing."""
    digits, scale = _few_digits(decimals), decimals.type.scale
    if digits is not None and 0 <= scale <= _LARGEST_EXACT_SCALE:
        return np.asarray(digits / float(10**scale))
    return _integers(decimals.cast(pa.string()).cast(pa.float64())).view("f8")


def _codes_of_distinct(texts: pa.Array, words: Words) -> Array:
    """pyarrow hashes all the words at each call, so it is asked only where they are the fewer."""
    if len(texts) <= max(len(words.codes), 1024):
        return np.fromiter(map(words.codes.get, texts.to_pylist(), itertools.repeat(words.other)), np.int64)
    import pyarrow.compute as pc

    found = pc.index_in(texts.cast(pa.large_binary()), value_set=from_texts(list(words.codes)))
    return np.where(presence_of(found), _integers(found), words.other)


def _items_of_lists(leaf: Leaf, lists: pa.Array) -> pa.Array:
    name, items = leaf.field.name, lists.flatten()
    if lists.null_count or items.null_count:
        raise BadInput(f"column {name!r} has nulls, which a 2-D array cannot hold; filter them out first")
    if len(lists) and (odd := (lengths := _integers(lists.value_lengths()))[lengths != leaf.width]).size:
        raise BadInput(f"column {name!r} is no 2-D array: it has lists of {leaf.width} items, and one of {odd[0]}")
    return items
