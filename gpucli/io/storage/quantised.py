"""Weights that are quantised in blocks, as a column of f32.

A GPU gets the blocks themselves, from plan/columns.py. Whatever else reads the column has it decoded here.
"""

import functools

import numpy as np

from gpucli.ground.arithmetic import ceil_div
from gpucli.io.source import Source
from gpucli.io.storage.base import Derived, Storage
from gpucli.types.blocks import BlockFormat
from gpucli.types.encodings import Encoding
from gpucli.types.layout import Layout, parse_type

_DECODED_AT_ONCE = 1 << 19  # Items. Their temporary arrays stay in the processor's cache.


def quantised(storage: Storage, offset: int, format: BlockFormat, shape: tuple[int, ...]) -> Source:
    """The array whose blocks start at that byte. It must fill them, and the storage must be readable in any order."""
    of_items, of_blocks = _layouts(format)
    source = Source(storage, offset, of_items, shape)
    blocks = Source(storage, offset, of_blocks, (source.length // format.items,))
    return source._replace(storage=Quantised(blocks, format), offset=0)


@functools.cache
def _layouts(format: BlockFormat) -> tuple[Layout, Layout]:
    items = parse_type("f32")._replace(encoding=Encoding(blocks=format))
    return Layout.plain(items), Layout.opaque(format.name, format.size)


class Quantised(Derived):
    is_decoded = True

    def __init__(self, blocks: Source, format: BlockFormat) -> None:
        super().__init__(blocks.storage, 4 * format.items * blocks.length, blocks.offset, format)
        self.blocks, self._format, self.has_checksum = blocks, format, blocks.storage.has_checksum

    def read(self, offset: int, into: memoryview) -> None:
        target, format = np.frombuffer(into, "<f4"), self._format
        for start in range(0, len(target), _DECODED_AT_ONCE):
            part = target[start : start + _DECODED_AT_ONCE]
            first, skipped = divmod(offset // 4 + start, format.items)
            blocks = self.blocks.items(first, ceil_div(skipped + len(part), format.items))
            values = format.decode(blocks.view(np.uint8).reshape(-1, format.size))
            part[:] = values.reshape(-1)[skipped : skipped + len(part)]

    def finish_checksum(self, from_scratch: bool = False) -> None:
        self.origin.finish_checksum(from_scratch)
