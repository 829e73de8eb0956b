"""A model's directory, its index, or a part of a split GGUF file: the tensors of all its shards as one archive."""

import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpucli.ground.errors import BadInput, Failure
from gpucli.ground.text import listing
from gpucli.io.contents import Contents, Member, Members, ReadOptions, Stored
from gpucli.io.formats.model_files import left_out, model_files
from gpucli.io.formats.registry import read_contents
from gpucli.io.opening import STANDARD_INPUT, InputFile, open_file
from gpucli.io.signatures import gguf_part
from gpucli.io.storage.base import Extent, Joined
from gpucli.io.unread import Unread

_LARGEST_INDEX = 100_000_000
_MOST_OPEN_SHARDS = 16
_SHARD_FORMATS = ("safetensors", "pytorch", "gguf")
_REPEATED = Unread(
    "a shard repeats tensors that the index places in another, and those went unread", True, "save it again"
)


def contents(file: InputFile, options: ReadOptions) -> Contents:
    if not file.is_folder and (part := gguf_part(file.path)):
        return _joined(os.path.dirname(file.path), list(map(os.path.basename, part.paths_of_all())), {}, options)
    if not file.is_folder:
        if file.path == STANDARD_INPUT or not os.path.isfile(file.path):
            raise BadInput("a model's index cannot come from a pipe, because its shards must lie beside it")
        return _indexed(file, options)[0]
    found = model_files(file.path)
    if not found[0].endswith(".json"):
        model, shards = _joined(file.path, found, {}, options), found
    elif len(found) > 1:
        raise BadInput(f"it has several indexes, {listing(found)}; name one")
    else:
        with _named_in_errors(found[0]):
            index = open_file(os.path.join(file.path, found[0]))
        model, shards = _indexed(index, options)
    return model._replace(remarks=[*model.remarks, *left_out(file.path, set(shards))])


def _indexed(index: InputFile, options: ReadOptions) -> tuple[Contents, list[str]]:
    """Also gives the shards' names."""
    size = index.storage.size or 0
    if size > _LARGEST_INDEX:
        raise BadInput(f"the index has {size} bytes, over the limit of 100 MB")
    try:
        places = json.loads(index.storage.peek(0, size))["weight_map"]
        shards = sorted(set(places.values()))
        outside = [name for name in shards if name in ("", ".", "..") or re.search(r"[/\\:\0]", name)]
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        raise BadInput("the index is corrupt: it is not JSON with a weight_map from tensors to files") from None
    if outside:
        raise BadInput(f"the index names {outside[0]!r:.200}, but may name only files in its own directory")
    return _joined(os.path.dirname(index.path), shards, places, options), shards


def _joined(folder: str, shards: Sequence[str], places: dict[str, str], options: ReadOptions) -> Contents:
    """`places` has the shard of each tensor, if there is an index."""
    if missing := [name for name in shards if not os.path.isfile(os.path.join(folder, name))]:
        raise BadInput(f"{len(missing)} of its {len(shards)} shards are missing: {listing(missing)}; fetch the rest")
    parts = {name: _shard(os.path.join(folder, name), options, len(shards) > _MOST_OPEN_SHARDS) for name in shards}
    for tensor, shard in places.items():
        if tensor not in parts[shard].members:
            raise BadInput(
                f"the index places {tensor!r:.200} in {shard}, which does not hold it; fetch or save it again"
            )
    members: Members = {}
    found_in: dict[str, str] = {}
    remarks = [
        remark._replace(what=f"{name}: {remark.what}") for name, part in parts.items() for remark in part.remarks
    ]
    for shard, part in parts.items():
        for name, describe in part.members.items():
            name = os.path.splitext(shard)[0] if name is None else name
            if name in found_in and name not in places:
                raise BadInput(
                    f"both {found_in[name]} and {shard} hold {name!r:.200}, so they are not one model; name the files"
                )
            if places.get(name, shard) == shard:
                found_in[name], members[name] = shard, functools.partial(_described, shard, describe)
            else:
                remarks.append(_REPEATED)
    for part in parts.values():
        total = part.metadata().get("split.tensors.count", "") if part.format == "gguf" else ""
        if total.isdecimal() and int(total) > len(members):
            raise BadInput(f"its parts hold {len(members):,} of the model's {total} tensors; fetch or split it again")
    return Contents(
        next((part.format for part in parts.values()), _SHARD_FORMATS[0]),
        Joined([Extent(part.storage, 0, 0) for part in parts.values()]),  # No bytes, but it lists every shard's file.
        members,
        list(dict.fromkeys(remarks)),
        frozenset().union(*(part.cut_off for part in parts.values())),
        [name for part in parts.values() for name in part.repeated],
        functools.partial(_metadata_of, list(parts.values())),
    )


def _metadata_of(parts: Sequence[Contents]) -> dict[str, str]:
    """Without what GGUF says of each part."""
    items = ((part.format, *item) for part in parts for item in part.metadata().items())
    return {key: text for format, key, text in items if not (format == "gguf" and key.startswith("split."))}


def _shard(path: str, options: ReadOptions, parks: bool) -> Contents:
    with _named_in_errors(os.path.basename(path)):
        file = open_file(path, reads_ahead=False)
        shard = read_contents(file, options, among=_SHARD_FORMATS)
        if shard.cut_off and not options.arrays:
            shard.chosen(options)  # It raises the error, which can name the shard only here.
    if parks:
        for each in file.storage.files():
            each.park()
    return shard


def _described(shard: str, describe: Member) -> Stored | Unread:
    try:  # Not a context manager, which would cost as much as the rest for each of many thousand tensors.
        return describe()
    except Failure as failure:
        raise type(failure)(f"{shard}: {failure}") from None


@contextmanager
def _named_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise type(failure)(f"{name}: {failure}") from None
