"""The tensors of a .safetensors file: a JSON table of contents, then their bytes."""

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from gpucli.errors import BadInput
from gpucli.files.source import Source
from gpucli.files.storage import Storage
from gpucli.layout import Field, Layout, parse_type

MAX_HEADER = 100_000_000


def members(storage: Storage) -> dict[str, Callable[[], Source]]:
    size = int.from_bytes(storage.peek(0, 8), "little")
    if size > MAX_HEADER:
        raise BadInput(f"the safetensors header claims {size} bytes, over the limit of 100 MB")
    if 8 + size > (storage.size or 0):
        raise BadInput("truncated: the file ends inside its safetensors header")
    try:
        entries = json.loads(storage.peek(8, size)).items()
    except (ValueError, RecursionError, AttributeError):
        raise BadInput("the safetensors header is corrupt: it is not a JSON object") from None
    return {
        name: functools.partial(_tensor, storage, 8 + size, entry) for name, entry in entries if name != "__metadata__"
    }


def _tensor(storage: Storage, data_start: int, entry: Any) -> Source:
    match entry:
        case {"dtype": str(type_name), "shape": [*shape], "data_offsets": [begin, end]} if len(shape) <= 64 and all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, begin, end)
        ):
            source = Source(storage, data_start + begin, _layout(type_name), tuple(shape))
        case _:
            raise BadInput("the safetensors header is corrupt: this tensor lacks a valid dtype, shape or offsets")
    if data_start + end > (storage.size or 0):
        raise BadInput("truncated: the header claims more data than the file has")
    if source.layout.fields[0].is_numeric and source.nbytes != end - begin:
        raise BadInput(f"the safetensors header is corrupt: shape {shape} does not take {end - begin} bytes")
    return source


def _layout(type_name: str) -> Layout:
    try:
        return Layout.plain(parse_type(type_name.lower()))
    except BadInput:
        return Layout.plain(Field("", 0, np.dtype("V1"), type_name.lower() + " (unsupported)"))
