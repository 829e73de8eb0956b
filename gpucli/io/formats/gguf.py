"""The tensors of one GGUF file. model.py joins the parts of one that is split."""

import functools
import math
from typing import Any

import numpy as np

from gpucli.ground.arithmetic import round_up
from gpucli.ground.errors import BadInput
from gpucli.io.contents import Contents, Members, ReadOptions, Stored, repeats_among, truncated
from gpucli.io.formats.gguf_header import Header, TensorEntry, read_header
from gpucli.io.formats.tensor_places import check_apart, remarks_on_gaps
from gpucli.io.opening import InputFile
from gpucli.io.signatures import gguf_part
from gpucli.io.source import Source, is_possible_shape
from gpucli.io.storage.base import Storage
from gpucli.io.storage.quantised import quantised
from gpucli.types.blocks import GGUF_FORMATS
from gpucli.types.layout import Layout, parse_type

_USUAL_ALIGNMENT = 32
# By their numbers in ggml's `enum ggml_type`, as are the GGUF_FORMATS.
_PLAIN_TYPES = {0: "f32", 1: "f16", 24: "i8", 25: "i16", 26: "i32", 27: "i64", 28: "f64", 30: "bf16"}
# These are not decoded. The items and bytes of their blocks show whether the file is whole.
_OTHER_TYPES = {
    15: ("q8_k", 256, 292),
    16: ("iq2_xxs", 256, 66),
    17: ("iq2_xs", 256, 74),
    18: ("iq3_xxs", 256, 98),
    19: ("iq1_s", 256, 50),
    21: ("iq3_s", 256, 110),
    22: ("iq2_s", 256, 82),
    29: ("iq1_m", 256, 56),
    34: ("tq1_0", 256, 54),
    35: ("tq2_0", 256, 66),
    40: ("nvfp4", 64, 36),
    41: ("q1_0", 128, 18),
}
# The name of each, and the items and bytes of its blocks.
_TYPES: dict[int, tuple[str, int, int]] = {
    **{number: (name, 1, parse_type(name).size) for number, name in _PLAIN_TYPES.items()},
    **{number: (format.name, format.items, format.size) for number, format in GGUF_FORMATS.items()},
    **_OTHER_TYPES,
}


def contents(file: InputFile, options: ReadOptions) -> Contents:
    storage = file.seekable()
    header = read_header(storage)
    _check_name_of_part(file.path, header)
    alignment = header.settings.get("general.alignment", _USUAL_ALIGNMENT)
    if type(alignment) is not int or alignment < 1:
        raise BadInput("the GGUF header is corrupt: general.alignment is not a number of bytes")
    data_start = round_up(header.size, alignment)
    places = {each.name: (each.offset, each.offset + _size_of(each)) for each in header.tensors}
    if cut_off := sum(data_start + end > (storage.size or 0) for _, end in places.values() if end):
        raise truncated(cut_off, len(places))
    check_apart(places, "GGUF")
    repeated = repeats_among(each.name for each in header.tensors)
    # A repeated name or a type of unknown size would explain a gap, and has its own message.
    is_sound = not repeated and all(each.type_number in _TYPES for each in header.tensors)
    remarks = remarks_on_gaps(storage, data_start, places.values(), alignment) if is_sound else []
    members: Members = {
        each.name: functools.partial(_tensor, storage, data_start, header.order, each) for each in header.tensors
    }
    metadata = {key: _as_text(value) for key, value in header.settings.items()}
    return Contents("gguf", storage, members, remarks, repeated=repeated, metadata=metadata.copy)


def _check_name_of_part(path: str, header: Header) -> None:
    """The other parts are found by their names. So without its own, a part would pass for the whole model."""
    number, count = header.settings.get("split.no"), header.settings.get("split.count")
    if type(number) is not int or type(count) is not int or count < 2:
        return
    part = gguf_part(path)
    if not part or (part.number, part.of) != (number + 1, count):
        raise BadInput(
            f"this is part {number + 1} of {count} of a model, so it must lie beside the others, "
            f"as NAME-{number + 1:05}-of-{count:05}.gguf"
        )


def _size_of(entry: TensorEntry) -> int:
    """In bytes, or 0 if its type is unknown."""
    name, items, size = _TYPES.get(entry.type_number, ("", 1, 0))
    if not is_possible_shape(entry.shape):
        raise BadInput(f"the GGUF header is corrupt: {entry.name!r:.200} has no valid shape")
    if math.prod(entry.shape[-1:]) % items:
        raise BadInput(f"the GGUF header is corrupt: the rows of {entry.name!r:.200} are not whole blocks of {name}")
    return math.prod(entry.shape) // items * size


def _tensor(storage: Storage, data_start: int, order: str, entry: TensorEntry) -> Stored:
    number, start = entry.type_number, data_start + entry.offset
    name = _TYPES[number][0] if number in _TYPES else f"ggml type {number}"
    if number in _PLAIN_TYPES:
        return Stored(Source(storage, start, _plain(order + name), entry.shape))
    if number in GGUF_FORMATS and order == "<":
        return Stored(quantised(storage, start, GGUF_FORMATS[number], entry.shape))
    name = name if order == "<" else f"big-endian {name}"
    return Stored(Source(storage, start, Layout.opaque(f"{name} (unsupported)", 0), entry.shape))


@functools.cache
def _plain(type_name: str) -> Layout:
    return Layout.plain(parse_type(type_name))


def _as_text(value: Any) -> str:
    """Most floats are f32, which need fewer digits than Python gives."""
    with np.errstate(over="ignore"):
        return str(np.float32(value) if type(value) is float and float(np.float32(value)) == value else value)
