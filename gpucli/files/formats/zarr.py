"""The arrays of a Zarr store, of version 2 or 3: a directory, or a zip of one."""

import base64
import functools
import json
import os
import posixpath
import re
import threading
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from gpucli.files.boxes import Box, as_slices, extents_of
from gpucli.files.chunked import ChunkedArray, InCOrder, block_of_chunks
from gpucli.files.contents import Contents, Members, ReadOptions, Stored
from gpucli.files.decoded import as_damage
from gpucli.files.formats.attributes import note_on, texts_among
from gpucli.files.holders import holding
from gpucli.files.opening import InputFile
from gpucli.files.signatures import ZARR_HEADERS
from gpucli.files.source import Source
from gpucli.files.storage import CHANGED, DiskFile
from gpucli.files.unread import Unread
from gpucli.ground.errors import BadInput, DamagedInput
from gpucli.values.layout import Layout
from gpucli.values.types import Array

_DAMAGED_ARRAY, _DAMAGED_STORE = "cannot read this Zarr array", "cannot read this Zarr store"
_LINK = Unread("a link to another directory", True, "links are not followed, so name that directory")
_HEADLESS = Unread("chunks without a header", True, "fetch or save the store again")
_CHUNK = r"(c\.)?\d+(\.\d+)*"


class _Store(NamedTuple):
    path: str
    zip_file: DiskFile | None

    def open(self) -> LocalStore | ZipStore:
        if self.zip_file:
            return holding(self.path, ZipStore(self.path, mode="r"))
        return LocalStore(self.path, read_only=True)


def contents(file: InputFile, options: ReadOptions) -> Contents:
    if not file.is_folder and not isinstance(file.storage, DiskFile):
        raise BadInput("a zipped Zarr store cannot be read from a pipe; save it first")
    store = _Store(os.path.abspath(file.path), file.storage if isinstance(file.storage, DiskFile) else None)
    members: Members = {}
    with as_damage(_DAMAGED_STORE):
        for path, header in _headers_under(zipfile.Path(file.zip) if store.zip_file else Path(store.path), ""):
            members[path or None] = functools.partial(_describe, store, path, header)
    return Contents("zarr", file.storage, members, metadata=functools.partial(_metadata, store))


def _headers_under(folder: Path | zipfile.Path, path: str) -> Iterator[tuple[str, bytes | Unread]]:
    """Each array's path and header. zarr's own listing fails as a whole over one bad array, and misses a lost one."""
    headers = [(name, (folder / name).read_bytes()) for name in ZARR_HEADERS if (folder / name).is_file()]
    if headers and _is_of_array(*headers[0]):
        yield path, headers[0][1]
        return
    entries: list[Path | zipfile.Path] = list(folder.iterdir())
    entries.sort(key=lambda entry: entry.name)
    if not headers and any(map(_holds_chunks, entries)):
        yield path, _HEADLESS
        return
    for inner in entries:
        if isinstance(inner, Path) and inner.is_symlink() and inner.is_dir():
            yield posixpath.join(path, inner.name), _LINK
        elif inner.is_dir():
            yield from _headers_under(inner, posixpath.join(path, inner.name))


def _holds_chunks(entry: Path | zipfile.Path) -> bool:
    """Whether it is a chunk's file, or the folder in which version 3 keeps them."""
    if entry.name == "c":
        return not (entry / "zarr.json").is_file()
    return bool(re.fullmatch(_CHUNK, entry.name)) and entry.is_file()


def _is_of_array(name: str, header: bytes) -> bool:
    if name != "zarr.json":
        return name == ".zarray"
    try:
        return bool(json.loads(header)["node_type"] != "group")
    except (ValueError, LookupError, TypeError):  # It is damaged, and as an array's it fails in its turn.
        return True


def _metadata(store: _Store) -> dict[str, str]:
    with as_damage(_DAMAGED_STORE), warnings.catch_warnings(action="ignore"):
        try:
            return texts_among(zarr.open_group(store.open(), mode="r", use_consolidated=False).attrs)
        except (ValueError, FileNotFoundError):  # There is no group at the top.
            return {}


def _describe(store: _Store, path: str, header: bytes | Unread) -> Stored | Unread:
    if isinstance(header, Unread):
        return header
    with as_damage(_DAMAGED_ARRAY):
        described = json.loads(header)
        codecs = json.dumps([described.get(key) for key in ("compressor", "filters", "codecs")])
        if "vlen-utf8" in codecs:
            return Unread("text", False)
        if "vlen-bytes" in codecs:
            return Unread("binary strings", True)
        if "pickle" in codecs or described.get("dtype") == "|O":
            return Unread("objects", True, "nothing is ever unpickled, so save them as plain arrays")
        array = _ZarrArray(store, path)
        if array.dtype.kind in "SUT":
            return Unread("text", False)
        source = Source(InCOrder(array), 0, Layout.of(array.dtype), array.opened.shape)
        return Stored(source, note=note_on(_attributes(array.opened.attrs, described)))


def _attributes(own: Mapping[str, Any], header: dict[str, Any]) -> dict[str, Any]:
    """With the _FillValue of xarray, which in version 2 is the header's, and in version 3 may be an f64 in base64."""
    attributes = dict(own)
    if "_ARRAY_DIMENSIONS" in own and header.get("fill_value") is not None:
        attributes.setdefault("_FillValue", header["fill_value"])
    if isinstance(fill := own.get("_FillValue"), str) and re.fullmatch(r"[\w+/]{11}=", fill):
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
    return attributes


class _ZarrArray(ChunkedArray):
    """It has no identity, so the server never keeps it: that would mean watching the file of every chunk."""

    def __init__(self, store: _Store, path: str, version: int | None = None) -> None:
        self._store, self._path, self._version = store, path, version
        with warnings.catch_warnings(action="ignore"):
            self.opened = opened = zarr.open_array(store.open(), path=path, mode="r")
        self.shape, self.dtype = opened.shape or (1,), np.dtype(opened.dtype)
        self.block = block_of_chunks(self.shape, opened.chunks or (1,), max(1, self.dtype.itemsize))
        self._looking = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _ZarrArray, (self._store, self._path, self._version_when_first_read())

    def files(self) -> list[DiskFile]:
        return [self._store.zip_file] if self._store.zip_file else []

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
                    if not status.st_size and re.fullmatch(_CHUNK, name):
                        raise DamagedInput(f"truncated: {os.path.join(folder, name)} is empty; fetch or save it again")
                    digest += hash((status.st_size, status.st_mtime_ns))
        return digest
