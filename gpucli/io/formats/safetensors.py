"""The tensors of a .safetensors file: a JSON table of contents, then their bytes."""

import functools
import json
import math
from typing import Any, NamedTuple

from gpucli.ground.errors import BadInput
from gpucli.io.contents import Contents, Members, ReadOptions, Stored, repeats_among
from gpucli.io.formats.tensor_places import check_apart, remarks_on_gaps
from gpucli.io.opening import InputFile
from gpucli.io.source import MOST_AXES, Source, is_possible_shape
from gpucli.io.storage.base import Storage
from gpucli.types.layout import Layout, parse_type

_LARGEST_HEADER = 100_000_000
METADATA = "__metadata__"


class _Entry(NamedTuple):
    type_name: str
    shape: tuple[int, ...]
    begin: int
    end: int


def contents(file: InputFile, options: ReadOptions) -> Contents:
    storage = file.seekable()
    size = int.from_bytes(storage.peek(0, 8), "little")
    if size > _LARGEST_HEADER:
        raise BadInput(f"the safetensors header claims {size} bytes, over the limit of 100 MB")
    data_start, data_size = 8 + size, (storage.size or 0) - 8 - size
    if data_size < 0:
        raise BadInput("truncated: the file ends inside its safetensors header")
    try:
        # Objects stay as tuples of pairs, because a dict would drop all but one tensor of a repeated name.
        pairs = json.loads(storage.peek(8, size), object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        pairs = None
    if not isinstance(pairs, tuple):
        raise BadInput("the safetensors header is corrupt: it is not a JSON object")
    entries = {name: _entry(described) for name, described in pairs if name != METADATA}
    members: Members = {name: functools.partial(_tensor, storage, data_start, entry) for name, entry in entries.items()}
    cut_off = frozenset(name for name, entry in entries.items() if entry and entry.end > data_size)

    places = {name: (entry.begin, entry.end) for name, entry in entries.items() if entry}
    check_apart(places, "safetensors")
    repeated = repeats_among([name for name, _ in pairs if name != METADATA])
    # A repeated name or a corrupt entry would explain a gap, and has its own message.
    is_sound = not repeated and len(places) == len(entries)
    remarks = remarks_on_gaps(storage, data_start, places.values()) if is_sound else []
    return Contents(
        "safetensors",
        storage,
        members,
        remarks,
        cut_off,
        repeated,
        functools.partial(_metadata, dict(pairs).get(METADATA)),
    )


def _metadata(pairs: Any) -> dict[str, str]:
    return {key: text for key, text in pairs if isinstance(text, str)} if isinstance(pairs, tuple) else {}


def _entry(described: Any) -> _Entry | None:
    """None if it is corrupt. A checkpoint may have many thousands, and these plain tests are the fastest."""
    if type(described) is not tuple:
        return None
    fields = dict(described)
    type_name, shape, offsets = fields.get("dtype"), fields.get("shape"), fields.get("data_offsets")
    if type(type_name) is not str or type(shape) is not list or type(offsets) is not list:
        return None
    if len(offsets) != 2 or len(shape) > MOST_AXES:
        return None
    for number in shape + offsets:
        if type(number) is not int or not 0 <= number < 2**63:
            return None
    if 0 in shape and not is_possible_shape(shape):  # Any other must fit its offsets.
        return None
    return _Entry(type_name, tuple(shape), *offsets)


def _tensor(storage: Storage, data_start: int, entry: _Entry | None) -> Stored:
    if entry is None:
        raise BadInput("the safetensors header is corrupt: this tensor lacks a valid dtype, shape or offsets")
    type_name, shape, begin, end = entry
    layout = _known_type(type_name)
    if layout is None:
        layout = _unknown_type(entry)
    elif math.prod(shape) * layout.stride != end - begin:
        raise BadInput("the safetensors header is corrupt: this tensor's shape does not fit its offsets")
    return Stored(Source(storage, data_start + begin, layout, shape))


@functools.lru_cache(64)
def _known_type(name: str) -> Layout | None:
    try:
        return Layout.plain(parse_type(name.lower()))
    except BadInput:
        return None


def _unknown_type(entry: _Entry) -> Layout:
    size, extra = divmod(entry.end - entry.begin, math.prod(entry.shape) or 1)
    # Packed types have no whole number of bytes for an item, so no --view fits them.
    return Layout.opaque(f"{entry.type_name.lower()} (unsupported)", size if 0 < size <= 16 and not extra else 0)
