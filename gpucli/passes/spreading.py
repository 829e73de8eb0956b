"""Makes a column of a chunk, from a value for each of its lines, segments or groups."""

import struct

from gpucli.expr.wgsl_load import Addressing
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Recording
from gpucli.ground.arithmetic import ceil_div
from gpucli.passes.items import Column, Items
from gpucli.passes.lines import EvenLines, Lines

_ANY_EXTENT = 1 << 31


def along_lines(gpu: Recording, label: str, values: Items, lines: Lines) -> Column:
    """Even lines take no pass, since a load can broadcast them."""
    if not isinstance(lines, EvenLines):
        lasts = (lines.bounds[1:] - 1).astype("<i4").tobytes()
        return over_groups(gpu, label, values, lasts, int(lines.bounds[-1]), None)
    # The digits of wgsl/load/broadcast.wgsl, lowest first: each has an extent, and a stride among the values.
    _, rows, middle, length, inner = lines.box
    digits = [(inner, 1), (length, 0)]
    digits += [(middle, inner), (rows, 0), (_ANY_EXTENT, middle * inner)] if lines.then else [(_ANY_EXTENT, inner)]
    digits = [digit for digit in digits if digit[0] > 1]
    packed = bytes(16) + b"".join(struct.pack("<4x2I4x", *digit) for digit in digits)
    return Column(values.span, Addressing(values.stride, len(digits)), packed)


def over_groups(
    gpu: Recording, label: str, values: Items, lasts: Span | bytes, count: int, origins: Span | None
) -> Column:
    """Of `count` items. `lasts` has the index of each group's last, and `origins` where each was before any sort."""
    output = gpu.buffer(count * values.stride)
    gpu.dispatch(
        f"{label}.spread",
        gpu.kernel("group/group_spread", {"WORDS": values.stride // 4, "IS_SORTED": origins is not None}),
        ceil_div(count, gpu.tuning.workgroup_size),
        values.nbytes + count * values.stride,
        elements=count,
        groups=values.capacity,
        lasts=lasts,
        origins=origins or 0,
        values=values.span,
        output=output,
    )
    return Column.plain(output, values.stride)
