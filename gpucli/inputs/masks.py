"""Lines a --mask file up with the items that it marks."""

import math

import numpy as np

from gpucli.ground.arithmetic import ceil_div, round_up
from gpucli.ground.errors import BadInput
from gpucli.ground.text import counted
from gpucli.io.slicing import View
from gpucli.io.source import Source
from gpucli.io.storage.bits import UnpackedBits
from gpucli.io.views import viewed
from gpucli.types.layout import Layout


def marks_for(source: Source, mask: Source, is_raw: bool) -> Source:
    """A mask may cover the whole array, or what --slice or --count left. If it is raw, its size tells its form."""
    field, view = mask.layout.fields[0], source.view or View.whole(source.shape)
    if mask.layout.is_record or field.element.has_nan:
        raise BadInput(f"the --mask file holds {mask.layout.name}; it must be bool, integers or packed bits")
    forms = [(mask, 1)]
    if field.type == "u8":
        forms.append((Source(UnpackedBits(mask), 0, mask.layout, (8 * mask.length,)), 8))
    if is_raw and mask.length % 4 == 0:
        forms.append((mask._replace(layout=Layout.of(np.dtype("<u4")), shape=(mask.length // 4,)), 1))
    lengths = source.length, math.prod(view.shape), math.prod(view.extents)
    is_moved = source.length and (view.has_gaps or view.locator().first)
    for marks, grain in forms:
        is_of_count, is_of_slice, is_of_whole = (round_up(length, grain) == marks.length for length in lengths)
        if is_moved and is_of_whole and (is_of_count or is_of_slice):
            raise BadInput(
                "these packed bits may be of the whole input or of just its --rows or --slice; use a mask of bools"
            )
        if is_moved and is_of_whole:
            marks = viewed(marks._replace(shape=view.extents), view)
        if is_of_count or is_of_slice or is_of_whole:
            return marks.at_offset(0, (source.length,))
    raise BadInput(
        f"the --mask file has {counted(mask.length, 'item')}, but the input has {source.length:,}; "
        f"give a mark for each, or {counted(ceil_div(source.length, 8), 'byte')} of packed bits"
    )
