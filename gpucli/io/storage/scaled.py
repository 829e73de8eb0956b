"""Codes and scales that lie apart, read as blocks that each begin with their scale.

So they reach a kernel in the same way as GGUF's blocks. Nothing is decoded here.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from gpucli.ground.arithmetic import ceil_div
from gpucli.io.source import Source
from gpucli.io.storage.base import DiskFile, Storage, copy_bytes
from gpucli.io.storage.quantised import quantised
from gpucli.types.blocks import MXFP4_PAIRS, BlockFormat
from gpucli.types.elements import Array

_MOST_ITEMS = 128  # In a block. Its scale then adds 3% to the upload.
_JOINED_AT_ONCE = 1 << 20  # Bytes.


class Grid(NamedTuple):
    """Matrices of so many rows and columns, with a scale for each tile. Those at the edges may be partial."""

    rows: int
    columns: int
    tile_rows: int
    tile_columns: int

    @property
    def shape_of_scales(self) -> tuple[int, int]:
        return ceil_div(self.rows, self.tile_rows), ceil_div(self.columns, self.tile_columns)

    def scale_numbers(self, positions: Array) -> Array:
        """Of the items at these flat positions."""
        rows, columns = np.divmod(positions, self.columns)
        matrices, rows = np.divmod(rows, self.rows)
        down, across = self.shape_of_scales
        return np.asarray((matrices * down + rows // self.tile_rows) * across + columns // self.tile_columns)


def with_scales(weights: Source, scales: Source, grid: Grid) -> Source:
    """fp8 or i8 times floats. Here and below, both sources must be readable in any order."""
    format = BlockFormat.scaled(weights.layout.fields[0].type, math.gcd(_MOST_ITEMS, grid.columns, grid.tile_columns))
    return quantised(_ScaledBlocks(weights, scales, grid, format), 0, format, weights.shape)


def with_exponents(blocks: Source, exponents: Source) -> Source:
    """MXFP4, whose last axis of scales has one for each 32 items."""
    items = MXFP4_PAIRS.items
    shape = *exponents.shape[:-1], items * exponents.shape[-1]
    return quantised(_ScaledBlocks(blocks, exponents, Grid(1, items, 1, items), MXFP4_PAIRS), 0, MXFP4_PAIRS, shape)


class _ScaledBlocks(Storage):
    is_decoded = True

    def __init__(self, codes: Source, scales: Source, grid: Grid, format: BlockFormat) -> None:
        self._codes, self._scales, self._grid, self._format = codes, scales, grid, format
        self._scale_size = 1 if format == MXFP4_PAIRS else 4
        self._code_size = format.size - self._scale_size
        self.size = codes.nbytes // self._code_size * format.size
        self.has_checksum = codes.storage.has_checksum or scales.storage.has_checksum

    @property
    def identity(self) -> Hashable | None:
        parts = [(each.storage.identity, each.offset, each.layout) for each in (self._codes, self._scales)]
        return None if any(part[0] is None for part in parts) else (*parts, self._grid)

    def files(self) -> list[DiskFile]:
        return list(dict.fromkeys([*self._codes.storage.files(), *self._scales.storage.files()]))

    def read(self, offset: int, into: memoryview) -> None:
        size = self._format.size
        step = _JOINED_AT_ONCE // size * size
        for start in range(0, len(into), step):
            part = into[start : start + step]
            copy_bytes(self._blocks((offset + start) // size, len(part) // size).view(np.uint8).data, part)

    def finish_checksum(self, from_scratch: bool = False) -> None:
        for part in (self._codes, self._scales):
            part.storage.finish_checksum(from_scratch)

    def _blocks(self, first: int, count: int) -> Array:
        numbers = self._grid.scale_numbers(np.arange(first, first + count) * self._format.items)
        lowest = int(numbers.min())
        scales = self._scales.items(lowest, int(numbers.max()) + 1 - lowest)
        if self._format != MXFP4_PAIRS:
            scales = self._scales.layout.decode(scales).astype("<f4")
        blocks = np.empty(count, [("scale", scales.dtype), ("codes", f"V{self._code_size}")])
        blocks["scale"] = scales[numbers - lowest]
        blocks["codes"] = self._codes.items(first * self._code_size, count * self._code_size).view(blocks.dtype[1])
        return blocks
