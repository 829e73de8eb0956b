"""The datasets of an HDF5 file. NetCDF-4 and MATLAB 7.3 files are such."""

import functools
import importlib
import itertools
import math
import os
import posixpath
import zlib
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from gpucli.ground.cores import usable_cores
from gpucli.ground.errors import BadInput, DamagedInput
from gpucli.io.contents import Contents, Member, Members, ReadOptions, Stored, coordinate_in
from gpucli.io.dimensions import Dimension, Dimensions
from gpucli.io.formats import netcdf
from gpucli.io.formats.attributes import encoding_of, text_of, texts_among
from gpucli.io.formats.hdf5_types import ItemType, item_type
from gpucli.io.opening import InputFile
from gpucli.io.source import Source
from gpucli.io.storage.base import DiskFile, InMemory, Storage, StorageReader
from gpucli.io.storage.block_cache import as_damage
from gpucli.io.storage.chunk_grid import ChunkedArray, InCOrder, block_of_chunks, items_in_chunk
from gpucli.io.storage.decoder_processes import in_a_helper
from gpucli.io.storage.strided import Box, as_slices, box_at, extents_of, opaque, overlap, places_in, size_of, within
from gpucli.io.texts import ChunkedTexts
from gpucli.io.unread import Unread
from gpucli.types.elements import Array
from gpucli.types.encodings import Encoding

_DAMAGED = "this HDF5 file is corrupt or truncated"
_SMALLEST_DIRECT_CHUNK = 32 << 10  # Below it, HDF5's own loop is faster than threads that each need the GIL.
# With fewer bytes or cores, helper processes do not make up for the time that they take to start.
_SMALLEST_HELPED_DATASET, _SMALLEST_HELPED_BOX, _FEWEST_CORES_FOR_HELPERS = 128 << 20, 1 << 20, 4
_MOST_SOFT_LINKS = 16  # In a chain, as for HDF5 itself.
_GZIP, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE
_LINK = Unread("a link to another file", True, "links are not followed, so name that file")


def contents(file: InputFile, options: ReadOptions) -> Contents:
    storage = file.seekable()
    with as_damage(_DAMAGED):
        root = _open(storage)
        kinds: dict[bytes, int] = {}  # By path. Names need not be UTF-8, so h5py's own walk will not do.
        root.id.links.visit(lambda path, link: kinds.__setitem__(path, link.type), info=True)
        members: Members = {}
        variables = netcdf.Variables(root)
        by_path: dict[str, Member] = {}
        for path in kinds:
            name, target = netcdf.variable_name(path), _resolved(root, path, kinds)
            if kinds.get(target) == h5py.h5l.TYPE_EXTERNAL:
                members[name] = lambda: _LINK
            elif kinds.get(target) == h5py.h5l.TYPE_HARD and isinstance(dataset := root[target], h5py.Dataset):
                variables.add(target, dataset)
                if not netcdf.is_only_a_dimension(dataset):
                    describe = functools.partial(_describe, storage, root, target, variables, by_path, options)
                    members[name] = by_path[os.fsdecode(path)] = describe
    return Contents("hdf5", storage, members, metadata=functools.partial(_metadata, root))


def _open(storage: Storage) -> h5py.File:
    """Through our own descriptor, so that it is the file which is watched for changes, and no lock stops a writer."""
    return h5py.File(StorageReader(storage), "r")


def _metadata(root: h5py.File) -> dict[str, str]:
    with as_damage(_DAMAGED):
        return texts_among(root.attrs)


def _resolved(root: h5py.File, path: bytes, kinds: dict[bytes, int]) -> bytes:
    """Soft links are not left to HDF5, which would follow them through a link to another file."""
    for _ in range(_MOST_SOFT_LINKS):
        if kinds.get(path) == h5py.h5l.TYPE_SOFT:
            target = posixpath.join(b"/", posixpath.dirname(path), root.id.links.get_val(path))
            path = posixpath.normpath(target).lstrip(b"/")
    return path


def _describe(
    storage: Storage,
    root: h5py.File,
    name: bytes,
    variables: netcdf.Variables,
    by_path: Mapping[str, Member],
    options: ReadOptions,
) -> Stored | Unread:
    with as_damage(_DAMAGED):
        dataset = root[name]
        if dataset.is_virtual or dataset.external:
            return Unread("data in other files", True, "links are not followed, so name those files")
        if dataset.shape is None:
            return Unread("no shape", False)
        if isinstance(item := item_type(dataset.id.get_type()), Unread):
            return item
        if dataset.attrs.get("MATLAB_empty"):  # Its items are its extents.
            return Stored(Source(InMemory(b""), 0, item.layout, (0,)))
        if item.layout.stored.kind in "SO" or dataset.attrs.get("MATLAB_class") == b"char":
            strings = _Dataset(storage, name, dataset)
            texts = ChunkedTexts(strings, strings.values, math.prod(dataset.chunks or ()))
            return Unread("text", False) if item.axes else texts.as_unread(dataset.shape)
        shape, start = variables.shape(dataset), dataset.id.get_offset() if dataset.id.get_storage_size() else None
        array: ChunkedArray | None = None
        if start is not None and item.is_as_stored:
            source = Source(storage, start, item.layout, (*shape, *item.axes))
            if start + source.nbytes > (storage.size or 0):
                raise BadInput("truncated: the file ends inside this dataset")
        else:
            array = _Dataset(storage, name, dataset)
            array = array if shape == dataset.shape else netcdf.Padded(array, shape, dataset)
            source = Source(InCOrder(array), 0, item.layout, (*shape, *item.axes))

    def encoding() -> Encoding | None:
        with as_damage(_DAMAGED):
            return encoding_of(source, variables.attributes(name, dataset), variables.is_netcdf)

    def dimensions() -> Dimensions:
        with as_damage(_DAMAGED):
            scales = netcdf.scales_of(dataset)
        found = [dimension(*pair) for pair in itertools.zip_longest(scales, source.shape)]
        return found if scales else []

    def dimension(path: str | None, length: int) -> Dimension:
        coordinate = functools.partial(coordinate_in, by_path.get(path or ""), length, options.as_stored)
        return Dimension(path and posixpath.basename(path), path, coordinate)

    def units() -> str | None:
        with as_damage(_DAMAGED):
            return text_of(dataset.attrs.get("units"))

    def unwritten() -> int:
        return array.unwritten() * math.prod(item.axes) if array else 0

    return Stored(source, encoding=encoding, unwritten=unwritten, dimensions=dimensions, units=units)


class _Dataset(ChunkedArray):
    """HDF5 lets only one thread in at a time.

    So with its usual filters it only fetches, and zlib inflates. With others, helper processes each run their own HDF5.
    """

    def __init__(self, storage: Storage, name: bytes, dataset: h5py.Dataset | None = None) -> None:
        self._storage, self._name = storage, name
        self._dataset = dataset = _open(storage)[name] if dataset is None else dataset
        item = item_type(dataset.id.get_type())
        assert isinstance(item, ItemType)
        self.shape, self.dtype, self._in_memory = dataset.shape or (1,), np.dtype(f"V{item.size}"), item.in_memory
        properties = dataset.id.get_create_plist()
        self._filters = [properties.get_filter(number) for number in range(properties.get_nfilters())]
        self._is_direct = (
            math.prod(dataset.chunks or [0]) * item.size >= _SMALLEST_DIRECT_CHUNK
            and dataset.id.get_storage_size() > 0  # h5py cannot ask for a chunk where there is none at all.
            and all(code == _GZIP or (code, given) == (_SHUFFLE, (item.size,)) for code, _, given, _ in self._filters)
            and item.is_as_stored
        )
        self._has_helpers = (
            bool(self._filters)
            and isinstance(storage, DiskFile)
            and math.prod(self.shape) * item.size >= _SMALLEST_HELPED_DATASET
            and usable_cores() >= _FEWEST_CORES_FOR_HELPERS
        )
        self._chunk = dataset.chunks or (1,) * len(self.shape)
        self.block = block_of_chunks(self.shape, dataset.chunks, item.size)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Dataset, (self._storage, self._name)

    @property
    def identity(self) -> Hashable | None:
        return None if self._storage.identity is None else (self._storage.identity, self._name)

    def files(self) -> list[DiskFile]:
        return self._storage.files()

    def decode(self, box: Box) -> Array:
        with as_damage(_DAMAGED):
            if self._is_direct:
                return self._through_zlib(box)
            if self._has_helpers and size_of(box) * self.dtype.itemsize >= _SMALLEST_HELPED_BOX:
                return in_a_helper(functools.partial(self._through_hdf5, box))
            return self._through_hdf5(box)

    def _through_zlib(self, box: Box) -> Array:
        items = np.empty(extents_of(box), opaque(self.dtype.itemsize))
        for place in places_in(box, self._chunk):
            whole = box_at(place, self._chunk)
            part, chunk = overlap(whole, box), self._inflated(whole)
            items[within(part, box)] = self._through_hdf5(part) if chunk is None else chunk[within(part, whole)]
        return items

    def _inflated(self, chunk: Box) -> Array | None:
        """None if it is left to HDF5, which also fills in one that was never written, or says what is wrong."""
        try:
            skipped_filters, data = self._dataset.id.read_direct_chunk(tuple(side.start for side in chunk))
        except (OSError, RuntimeError):
            return None
        size, whole_size = self.dtype.itemsize, math.prod(self._chunk) * self.dtype.itemsize
        # A dataset may leave the chunks at its edges unfiltered, and neither h5py nor their masks tell of that.
        is_at_an_edge = any(side.stop > extent for side, extent in zip(chunk, self.shape, strict=True))
        if is_at_an_edge and self._filters and len(data) == whole_size:
            return None
        for number, (code, *_) in reversed(list(enumerate(self._filters))):
            if skipped_filters >> number & 1:
                continue
            if code == _GZIP:
                data = zlib.decompress(data, bufsize=whole_size)
            elif len(data) == whole_size:
                data = _unshuffled(data, size)
            else:  # It was shuffled after it was compressed.
                return None
        return np.frombuffer(data, opaque(size)).reshape(self._chunk)

    def _through_hdf5(self, box: Box) -> Array:
        data = np.ascontiguousarray(self.values(box)).reshape(-1).view(np.uint8)
        return data.view(opaque(self.dtype.itemsize)).reshape(extents_of(box))

    def values(self, box: Box) -> Any:
        """As HDF5 gives them."""
        with as_damage(_DAMAGED):
            try:
                return self._read(box)
            except OSError:
                self._load_missing_filters()
                return self._read(box)

    def unwritten(self) -> int:
        dataset, count = self._dataset, math.prod(self.shape)

        def subtract(chunk: Any) -> None:
            nonlocal count
            count -= items_in_chunk(chunk.chunk_offset, self.shape, self._chunk)

        with as_damage(_DAMAGED):
            if not dataset.chunks:
                return 0 if dataset.id.get_storage_size() else count
            dataset.id.chunk_iter(subtract)
        return count

    def _load_missing_filters(self) -> None:
        """Raises DamagedInput if one is not to be had."""
        missing = [(code, name) for code, _, _, name in self._filters if not h5py.h5z.filter_avail(code)]
        if missing:
            with suppress(ImportError):
                importlib.import_module("hdf5plugin")  # It registers Blosc, Zstandard and others.
        for code, name in missing:
            if not h5py.h5z.filter_avail(code):
                what = f"{name.decode(errors='replace').partition(';')[0]:.40} ({code})" if name else code
                raise DamagedInput(
                    f"the HDF5 filter {what} is missing; run 'pip install hdf5plugin', or set HDF5_PLUGIN_PATH"
                ) from None

    def _read(self, box: Box) -> Any:
        if self._in_memory is None:
            return self._dataset[as_slices(box) if self._dataset.shape else ...]
        items, part = np.empty(extents_of(box), self.dtype), self._dataset.id.get_space()
        if self._dataset.shape:
            part.select_hyperslab(tuple(side.start for side in box), items.shape)
        self._dataset.id.read(h5py.h5s.create_simple(items.shape), part, items, self._in_memory)
        return items


def _unshuffled(data: bytes, size: int) -> bytes | memoryview:
    """The shuffle filter transposes the items' bytes. NumPy undoes that far faster a row at a time."""
    items = np.empty((len(data) // size, size), np.uint8)
    for number, row in enumerate(np.frombuffer(data, np.uint8).reshape(size, -1)):
        items[:, number] = row
    return items.reshape(-1).data
