"""Lines a --mask file up with the items that it marks."""

import numpy as np

from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.errors import BadInput
from gpucli.ground.text import counted
from gpucli.io.source import Source
from gpucli.io.storage.base import Derived
from gpucli.plan.sweep import ColumnSource
from gpucli.types.layout import Layout


def marks_for(source: Source, mask: Source, is_raw: bool) -> ColumnSource:
    """A mask may cover the whole array, or what --rows or --count left. If it is raw, its size tells its form."""
    field = mask.layout.fields[0]
    if mask.layout.is_record or field.element.has_nan:
        raise BadInput(f"the --mask file holds {mask.layout.name}; it must be bool, integers or packed bits")

    def marks_to_skip(items_in_mask: int, per_item: int = 1) -> set[int]:
        fitting = [part for part in (source.positions, *source.uncut) if ceil_div(len(part), per_item) == items_in_mask]
        return {source.first_position - part.start for part in fitting}

    if skips := marks_to_skip(mask.length):
        return ColumnSource(mask.flat_part(skips.pop(), source.length))
    if field.type == "u8" and (skips := marks_to_skip(mask.length, per_item=8)):
        if len(skips) > 1:
            raise BadInput("these packed bits may be of the whole input or of just its --rows; use a mask of bools")
        return ColumnSource(_bits_from(mask, skips.pop()), is_packed=True)
    if is_raw and mask.length % 4 == 0 and (skips := marks_to_skip(mask.length // 4)):
        words = mask._replace(layout=Layout.of(np.dtype("<u4")), shape=(mask.length // 4,))
        return ColumnSource(words.flat_part(skips.pop(), source.length))
    raise BadInput(
        f"the --mask file has {counted(mask.length, 'item')}, but the input has {source.length:,}; "
        f"give a mark for each, or {counted(ceil_div(source.length, 8), 'byte')} of packed bits"
    )


def _bits_from(mask: Source, first: int) -> Source:
    skipped_bytes, skipped_bits = divmod(first, 8)
    rest = mask.flat_part(skipped_bytes, mask.length - skipped_bytes)
    return rest._replace(storage=_ShiftedBits(rest, skipped_bits), offset=0) if skipped_bits else rest


class _ShiftedBits(Derived):
    """Packed bits without the first few, so that chunks still start on whole bytes."""

    def __init__(self, packed: Source, skipped: int) -> None:
        super().__init__(packed.storage, packed.length, packed.offset, skipped)
        self._packed, self._skipped = packed, skipped

    def read(self, offset: int, into: memoryview) -> None:
        stored = np.append(self._packed.items(offset, min(len(into) + 1, self.size - offset)), np.uint8(0))
        shifted = stored[:-1] >> self._skipped | stored[1:] << 8 - self._skipped
        np.frombuffer(into, np.uint8)[:] = shifted[: len(into)]
