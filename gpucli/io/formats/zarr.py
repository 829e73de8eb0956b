"""The arrays of a Zarr store, of version 2 or 3: a directory, or a zip of one."""

import base64
import bisect
import functools
import json
import math
import operator
import os
import posixpath
import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.errors import BadInput, DamagedInput
from gpucli.io.contents import Contents, Members, ReadOptions, Stored, coordinate_in
from gpucli.io.dimensions import Dimension, Dimensions
from gpucli.io.formats.attributes import encoding_of, inherited_by_bounds, text_of, texts_among
from gpucli.io.formats.zarr_listing import CHUNK_KEY, Header, headers_in_directory, headers_in_zip
from gpucli.io.opening import InputFile
from gpucli.io.source import Source
from gpucli.io.storage.base import CHANGED, DiskFile
from gpucli.io.storage.block_cache import as_damage
from gpucli.io.storage.chunk_grid import ChunkedArray, InCOrder, block_of_chunks, items_in_chunk
from gpucli.io.storage.open_handles import holding
from gpucli.io.storage.strided import Box, Place, as_slices, extents_of
from gpucli.io.texts import ChunkedTexts
from gpucli.io.unread import Unread
from gpucli.types.elements import Array
from gpucli.types.encodings import Encoding
from gpucli.types.layout import Layout

_DAMAGED_ARRAY, _DAMAGED_STORE = "cannot read this Zarr array", "cannot read this Zarr store"


class _Store:
    def __init__(self, path: str, zip_file: DiskFile | None) -> None:
        self.path, self.zip_file = path, zip_file

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, (self.path, self.zip_file)

    @functools.cached_property
    def opened(self) -> LocalStore | ZipStore:
        """All its arrays share this, because opening a zip reads the list of all its files."""
        if self.zip_file:
            return holding(self.path, ZipStore(self.path, mode="r"))
        return LocalStore(self.path, read_only=True)


class _Listing:
    """What describing one array needs to know of the whole store."""

    def __init__(self, store: _Store, file: InputFile) -> None:
        self.store = store
        self.headers = headers_in_zip(file.zip) if store.zip_file else headers_in_directory(Path(store.path))
        self._zipped = sorted(file.zip_names) if store.zip_file else None

    def keys_under(self, path: str) -> Iterator[str]:
        """The files of an array, by their paths within it."""
        if self._zipped is None:
            top = os.path.join(self.store.path, path)
            for folder, _, names in os.walk(top):
                inner = Path(folder).relative_to(top).as_posix()
                yield from (name if inner == "." else f"{inner}/{name}" for name in names)
        else:
            prefix = posixpath.join(path, "")
            for at in range(bisect.bisect_left(self._zipped, prefix), len(self._zipped)):
                if not self._zipped[at].startswith(prefix):
                    break
                yield self._zipped[at].removeprefix(prefix)

    @functools.cached_property
    def inherited(self) -> dict[str, dict[str, str]]:
        """Attributes, by the path of the array that takes them from another."""
        found = {}
        for path, header in self.headers.items():
            with suppress(ValueError, TypeError, AttributeError):  # A damaged one fails in its own turn.
                if isinstance(header, Header) and (bounds := inherited_by_bounds(_own_attributes(header))):
                    found[posixpath.join(posixpath.dirname(path), bounds[0])] = bounds[1]
        return found


def contents(file: InputFile, options: ReadOptions) -> Contents:
    if not file.is_folder and not isinstance(file.storage, DiskFile):
        raise BadInput("a zipped Zarr store cannot be read from a pipe; save it first")
    store = _Store(os.path.abspath(file.path), file.storage if isinstance(file.storage, DiskFile) else None)
    with as_damage(_DAMAGED_STORE):
        listing = _Listing(store, file)
    members: Members = {path or None: functools.partial(_describe, listing, path, options) for path in listing.headers}
    return Contents(
        "zarr", file.storage, members, metadata=dict if None in members else functools.partial(_metadata, store)
    )


def _metadata(store: _Store) -> dict[str, str]:
    with as_damage(_DAMAGED_STORE), warnings.catch_warnings(action="ignore"):
        try:
            return texts_among(zarr.open_group(store.opened, mode="r", use_consolidated=False).attrs)
        except (ValueError, FileNotFoundError):  # There is no group at the top.
            return {}


def _describe(listing: _Listing, path: str, options: ReadOptions) -> Stored | Unread:
    header = listing.headers[path]
    if header is None:
        raise BadInput(
            "the consolidated metadata lists this array, but it or its attributes are absent; fetch it again"
        )
    if isinstance(header, Unread):
        return header
    with as_damage(_DAMAGED_ARRAY):
        described = json.loads(header.text)
        codecs = json.dumps([described.get(key) for key in ("compressor", "filters", "codecs")])
        is_text = "vlen-utf8" in codecs
        if "vlen-bytes" in codecs:
            return Unread("binary strings", True)
        if "pickle" in codecs or (described.get("dtype") == "|O" and not is_text):
            return Unread("objects", True, "nothing is ever unpickled, so save them as plain arrays")
        array = _ZarrArray(listing.store, path)
        array.account_for(listing.keys_under(path))
        shape = array.opened.shape
        if is_text or array.dtype.kind in "SUT":
            return ChunkedTexts(array, array.decode, math.prod(array.opened.chunks)).as_unread(shape)
        source = Source(InCOrder(array), 0, Layout.of(array.dtype), shape)

    def encoding() -> Encoding | None:
        with as_damage(_DAMAGED_ARRAY):
            return encoding_of(source, listing.inherited.get(path, {}) | _attributes(header, array.opened))

    def dimensions() -> Dimensions:
        names = _dimension_names(header)
        return list(map(dimension, names, shape)) if len(names) == len(shape) and any(names) else []

    def dimension(name: str | None, length: int) -> Dimension:
        """Its coordinate is the array of its name in the nearest group, if that lies along it."""
        paths = (posixpath.normpath(group / name) for group in PurePosixPath(path).parents if name)
        member = next((each for each in paths if each in listing.headers), None)
        own = listing.headers.get(member) if member else None
        is_along = member and isinstance(own, Header) and _dimension_names(own) == [name]
        describe = functools.partial(_describe, listing, member or "", options) if is_along else None
        return Dimension(name, member, functools.partial(coordinate_in, describe, length, options.as_stored))

    def units() -> str | None:
        with as_damage(_DAMAGED_ARRAY):
            return text_of(_own_attributes(header).get("units"))

    return Stored(source, encoding=encoding, unwritten=array.unwritten, dimensions=dimensions, units=units)


def _dimension_names(header: Header) -> list[str | None]:
    """Version 2 has them only as xarray's attribute."""
    with as_damage(_DAMAGED_ARRAY):
        names = json.loads(header.text).get("dimension_names") or _own_attributes(header).get("_ARRAY_DIMENSIONS")
        return [name if isinstance(name, str) and name else None for name in names or ()]


def _own_attributes(header: Header) -> dict[str, Any]:
    return dict(json.loads(header.attributes) if header.attributes else json.loads(header.text).get("attributes", {}))


def _attributes(header: Header, opened: "zarr.Array[Any]") -> dict[str, Any]:
    """With the _FillValue of xarray, which in version 2 is the header's, and in version 3 may be an f64 in base64."""
    attributes = _own_attributes(header)
    if opened.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes and opened.fill_value is not None:
        attributes["_FillValue"] = opened.fill_value
    if isinstance(fill := attributes.get("_FillValue"), str) and re.fullmatch(r"[\w+/]{11}=", fill):
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
    return attributes


class _ZarrArray(ChunkedArray):
    """It has no identity, so the server never keeps it: that would mean watching the file of every chunk."""

    def __init__(self, store: _Store, path: str, version: int | None = None) -> None:
        self._store, self._path, self._version = store, path, version
        with warnings.catch_warnings(action="ignore"):
            self.opened = opened = zarr.open_array(store.opened, path=path, mode="r")
        self.shape, self.dtype = opened.shape or (1,), np.dtype(opened.dtype)
        self.block = block_of_chunks(self.shape, opened.chunks or (1,), max(1, self.dtype.itemsize))
        self._looking = threading.Lock()
        self._unwritten = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _ZarrArray, (self._store, self._path, self._version_when_first_read())

    def files(self) -> list[DiskFile]:
        return [self._store.zip_file] if self._store.zip_file else []

    def account_for(self, keys: Iterable[str]) -> None:
        """Takes all of its files. zarr would give fill values in place of a chunk that it does not expect."""
        opened, chunk = self.opened, self.opened.shards or self.opened.chunks
        grid = [ceil_div(extent, side or 1) for extent, side in zip(opened.shape, chunk, strict=True)]

        def place_of(key: str) -> Place:
            place = tuple(map(int, re.findall(r"\d+", key))) if grid else ()
            is_within = len(place) == len(grid) and all(map(operator.lt, place, grid))
            if not is_within or opened.metadata.encode_chunk_key(place) != key:
                raise DamagedInput(f"its metadata does not account for the chunk {key:.100}; fetch or save it again")
            return place

        corners = (map(operator.mul, place_of(key), chunk) for key in filter(CHUNK_KEY.fullmatch, keys))
        self._unwritten = math.prod(opened.shape) - sum(items_in_chunk(each, opened.shape, chunk) for each in corners)

    def unwritten(self) -> int:
        return self._unwritten

    def decode(self, box: Box) -> Array:
        with as_damage(_DAMAGED_ARRAY):
            self._version_when_first_read()
            items = self.opened[as_slices(box) if self.opened.shape else ...]
        return np.asarray(items, self.dtype).reshape(extents_of(box))

    def finish_checksum(self) -> None:
        if self._version is not None and self._version != self._version_now():
            raise DamagedInput(CHANGED)

    def _version_when_first_read(self) -> int:
        with self._looking:
            if self._version is None:
                self._version = self._version_now()
            return self._version

    def _version_now(self) -> int:
        """A digest of its files' sizes and times. zarr would take a broken link or an empty shard for fill values."""
        if self._store.zip_file:  # It is watched as any other file is.
            return 0
        digest = 0
        with as_damage(_DAMAGED_ARRAY):
            for folder, _, names in os.walk(os.path.join(self._store.path, self._path)):
                for name in names:
                    status = os.stat(os.path.join(folder, name))
                    if not status.st_size and CHUNK_KEY.fullmatch(name):
                        raise DamagedInput(f"truncated: {os.path.join(folder, name)} is empty; fetch or save it again")
                    digest += hash((status.st_size, status.st_mtime_ns))
        return digest
