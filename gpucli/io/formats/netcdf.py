"""What NetCDF-4 adds to HDF5: variables whose length and meaning depend on other variables."""

import math
import os
import posixpath
from collections.abc import Hashable, Iterator
from typing import Any

import h5py
import numpy as np

from gpucli.io.formats.attributes import MEANINGFUL, NETCDF_FLOAT_FILL, inherited_by_bounds
from gpucli.io.storage.base import DiskFile
from gpucli.io.storage.chunk_grid import ChunkedArray, block_of_chunks
from gpucli.io.storage.strided import Box, extents_of, overlap, size_of, within
from gpucli.types.elements import Array

_ONLY_A_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_RENAMED_VARIABLE = "_nc4_non_coord_"  # NetCDF's prefix for one that has a dimension's name.
_MARKS = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid")  # Older files have only the last, on their dimensions.


def variable_name(path: bytes) -> str:
    return path.decode(errors="backslashreplace").replace(_RENAMED_VARIABLE, "")


def is_only_a_dimension(dataset: h5py.Dataset) -> bool:
    purpose = dataset.attrs.get("NAME")
    return isinstance(purpose, bytes) and purpose.startswith(_ONLY_A_DIMENSION)


def scales_of(dataset: h5py.Dataset) -> list[str | None]:
    """For each axis, the path of the dataset that stands for its dimension. There are none if no axis has one."""
    scales = [dataset.name if dataset.is_scale and not axis else None for axis in range(dataset.ndim)]
    if "DIMENSION_LIST" in dataset.attrs:
        scales = [
            attached[0].name if len(attached) else own for attached, own in zip(dataset.dims, scales, strict=True)
        ]
    return [name and os.fsdecode(name).lstrip("/") for name in scales] if any(scales) else []


class Variables:
    """Give it every dataset of a file, and then ask about any."""

    def __init__(self, root: h5py.File) -> None:
        self.is_netcdf = any(mark in root.attrs for mark in _MARKS)
        self._inherited: dict[str, dict[str, str]] = {}  # Attributes, by the name of the variable that takes them.
        self._lengths: dict[Hashable, int] = {}  # Of the unlimited dimensions.

    def add(self, path: bytes, dataset: h5py.Dataset) -> None:
        attributes = dataset.attrs
        if not len(attributes):
            return
        self.is_netcdf = self.is_netcdf or any(mark in attributes for mark in _MARKS)
        if bounds := inherited_by_bounds(attributes):
            self._inherited[posixpath.join(posixpath.dirname(variable_name(path)), bounds[0])] = bounds[1]
        for axis, dimension in _unlimited_dimensions(dataset):
            self._lengths[dimension] = max(self._lengths.get(dimension, 0), dataset.shape[axis])

    def attributes(self, path: bytes, dataset: h5py.Dataset) -> dict[str, Any]:
        """Those that bear on its values."""
        own = dataset.attrs
        return self._inherited.get(variable_name(path), {}) | {name: own[name] for name in own if name in MEANINGFUL}

    def shape(self, dataset: h5py.Dataset) -> tuple[int, ...]:
        """A dataset is only as long as was written, but a variable is as long as the longest along its dimension."""
        shape = list(dataset.shape)
        for axis, dimension in _unlimited_dimensions(dataset) if self.is_netcdf else ():
            shape[axis] = self._lengths[dimension]
        return tuple(shape)


def _unlimited_dimensions(dataset: h5py.Dataset) -> Iterator[tuple[int, Hashable]]:
    """Each with its axis. A dimension is known by the dataset that is its scale."""
    for axis, most in enumerate(dataset.maxshape or ()):
        if most is None and not axis and dataset.is_scale:
            yield axis, dataset.name
        elif most is None and "DIMENSION_LIST" in dataset.attrs and len(dataset.dims[axis]):
            yield axis, dataset.dims[axis][0].name


class Padded(ChunkedArray):
    """A variable that is longer than its dataset, and so goes on with its fill value."""

    def __init__(self, written: ChunkedArray, shape: tuple[int, ...], dataset: h5py.Dataset) -> None:
        default = NETCDF_FLOAT_FILL if dataset.dtype.kind == "f" else dataset.fillvalue
        self._written, self._fill = written, np.array(dataset.attrs.get("_FillValue", default), dataset.dtype).tobytes()
        self.shape, self.dtype = shape, written.dtype
        self.block = block_of_chunks(shape, dataset.chunks, self.dtype.itemsize)

    @property
    def identity(self) -> Hashable | None:
        return self._written.identity

    def files(self) -> list[DiskFile]:
        return self._written.files()

    def unwritten(self) -> int:
        return self._written.unwritten() + math.prod(self.shape) - math.prod(self._written.shape)

    def decode(self, box: Box) -> Array:
        items = np.full(extents_of(box), np.frombuffer(self._fill, self.dtype)[0])
        part = overlap(box, tuple(map(range, self._written.shape)))
        if size_of(part):
            items[within(part, box)] = self._written.decode(part).view(self.dtype)
        return items
