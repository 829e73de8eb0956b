"""The datasets of an HDF5 file. NetCDF-4 and MATLAB 7.3 files are such."""

import functools
import importlib
import math
import posixpath
import zlib
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from gpucli.files.boxes import Box, as_slices, box_at, extents_of, opaque, overlap, places_in, size_of, within
from gpucli.files.chunked import ChunkedArray, InCOrder, block_of_chunks
from gpucli.files.contents import Contents, Members, ReadOptions, Stored
from gpucli.files.decoded import as_damage
from gpucli.files.formats.attributes import note_on, texts_among
from gpucli.files.helpers import in_a_helper
from gpucli.files.opening import InputFile
from gpucli.files.source import Source
from gpucli.files.storage import DiskFile, InMemory, Storage, StorageReader
from gpucli.files.unread import Unread
from gpucli.ground.cores import usable_cores
from gpucli.ground.errors import BadInput, DamagedInput
from gpucli.values.layout import Layout
from gpucli.values.types import Array

_DAMAGED = "this HDF5 file is corrupt or truncated"
_ONLY_A_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_RENAMED_VARIABLE = "_nc4_non_coord_"  # NetCDF's prefix for one that has a dimension's name.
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
        for path in kinds:
            name = path.decode(errors="backslashreplace").replace(_RENAMED_VARIABLE, "")
            target = _resolved(root, path, kinds)
            if kinds.get(target) == h5py.h5l.TYPE_EXTERNAL:
                members[name] = lambda: _LINK
            elif kinds.get(target) == h5py.h5l.TYPE_HARD and _is_array(root, target):
                members[name] = functools.partial(_describe, storage, root, target)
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


def _is_array(root: h5py.File, name: bytes) -> bool:
    found = root[name]
    if not isinstance(found, h5py.Dataset):
        return False
    purpose = found.attrs.get("NAME")
    return not (isinstance(purpose, bytes) and purpose.startswith(_ONLY_A_DIMENSION))


def _describe(storage: Storage, root: h5py.File, name: bytes) -> Stored | Unread:
    with as_damage(_DAMAGED):
        dataset = root[name]
        if unread := _why_unreadable(dataset):
            return unread
        dtype = np.lib.format.drop_metadata(dataset.dtype.base)
        layout, shape = Layout.of(dtype), (*dataset.shape, *dataset.dtype.shape)
        if dataset.attrs.get("MATLAB_empty"):  # Its items are its extents.
            return Stored(Source(InMemory(b""), 0, layout, (0,)))
        start = dataset.id.get_offset() if dataset.id.get_storage_size() else None
        if start is not None and _is_as_numpy_has_it(dataset):
            source = Source(storage, start, layout, shape)
            if start + source.nbytes > (storage.size or 0):
                raise BadInput("truncated: the file ends inside this dataset")
        else:
            source = Source(InCOrder(_Dataset(storage, name, dataset)), 0, layout, shape)
        return Stored(source, note=note_on(dataset.attrs))


def _why_unreadable(dataset: h5py.Dataset) -> Unread | None:
    if dataset.is_virtual or dataset.external:
        return Unread("data in other files", True, "links are not followed, so name those files")
    if dataset.shape is None:
        return Unread("no shape", False)
    try:
        dtype = dataset.dtype.base
    except TypeError:
        return Unread("a type that NumPy lacks", True)
    if h5py.check_string_dtype(dtype) or dataset.attrs.get("MATLAB_class") == b"char":
        return Unread("text", False)
    if h5py.check_ref_dtype(dtype):
        return Unread("references", False)
    return Unread("items of varying length", True) if dtype.hasobject else None


def _is_as_numpy_has_it(dataset: h5py.Dataset) -> bool:
    """HDF5 also has integers and floats with padding or any number of bits, which it converts."""
    return bool(dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True))


class _Dataset(ChunkedArray):
    """HDF5 lets only one thread in at a time.

    So with its usual filters it only fetches, and zlib inflates. With others, helper processes each run their own HDF5.
    """

    def __init__(self, storage: Storage, name: bytes, dataset: h5py.Dataset | None = None) -> None:
        self._storage, self._name = storage, name
        self._dataset = dataset = _open(storage)[name] if dataset is None else dataset
        self.shape, self.dtype = dataset.shape or (1,), np.dtype(f"V{dataset.dtype.itemsize}")
        properties = dataset.id.get_create_plist()
        self._filters = [properties.get_filter(number) for number in range(properties.get_nfilters())]
        self._is_direct = (
            math.prod(dataset.chunks or [0]) * self.dtype.itemsize >= _SMALLEST_DIRECT_CHUNK
            and dataset.id.get_storage_size() > 0  # h5py cannot ask for a chunk where there is none at all.
            and all(code in (_GZIP, _SHUFFLE) for code, *_ in self._filters)
            and _is_as_numpy_has_it(dataset)
        )
        self._has_helpers = (
            bool(self._filters)
            and isinstance(storage, DiskFile)
            and dataset.nbytes >= _SMALLEST_HELPED_DATASET
            and usable_cores() >= _FEWEST_CORES_FOR_HELPERS
        )
        self._chunk = dataset.chunks or (1,) * len(self.shape)
        self.block = block_of_chunks(self.shape, self._chunk, self.dtype.itemsize)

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
        """None if it cannot be fetched. HDF5 then fills in one that was never written, or says what is wrong."""
        try:
            skipped_filters, data = self._dataset.id.read_direct_chunk(tuple(side.start for side in chunk))
        except (OSError, RuntimeError):
            return None
        size = self.dtype.itemsize
        for number, (code, *_) in reversed(list(enumerate(self._filters))):
            if skipped_filters >> number & 1:
                continue
            if code == _GZIP:
                data = zlib.decompress(data, bufsize=math.prod(self._chunk) * size)
            else:
                data = _unshuffled(data, size)
        return np.frombuffer(data, opaque(size)).reshape(self._chunk)

    def _through_hdf5(self, box: Box) -> Array:
        try:
            items = self._read(box)
        except OSError:
            self._load_missing_filters()
            items = self._read(box)
        data = np.ascontiguousarray(items).reshape(-1).view(np.uint8)
        return data.view(opaque(self.dtype.itemsize)).reshape(extents_of(box))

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
        return self._dataset[as_slices(box) if self._dataset.shape else ...]


def _unshuffled(data: bytes, size: int) -> bytes | memoryview:
    """The shuffle filter transposes the items' bytes. NumPy undoes that far faster a row at a time."""
    items = np.empty((len(data) // size, size), np.uint8)
    for number, row in enumerate(np.frombuffer(data, np.uint8).reshape(size, -1)):
        items[:, number] = row
    return items.reshape(-1).data
