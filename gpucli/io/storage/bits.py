"""Packed bits as a column of bools."""

import numpy as np

from gpucli.ground.arithmetic import ceil_div
from gpucli.io.source import Source
from gpucli.io.storage.base import Derived


class UnpackedBits(Derived):
    """A byte for each bit, lowest first."""

    def __init__(self, packed: Source) -> None:
        super().__init__(packed.storage, 8 * packed.length, packed.offset)
        self.packed = packed

    def read(self, offset: int, into: memoryview) -> None:
        first, skipped = divmod(offset, 8)
        bits = np.unpackbits(self.packed.items(first, ceil_div(skipped + len(into), 8)), bitorder="little")
        np.frombuffer(into, np.uint8)[:] = bits[skipped : skipped + len(into)]
