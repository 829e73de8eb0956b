"""What goes to the GPU of a column, for one chunk. Broadcast arrays, packed bits and quantised blocks stay small."""

import struct
from typing import NamedTuple

from gpucli.expr.wgsl_load import PACKED_BITS, Addressing
from gpucli.ground.arithmetic import ceil_div
from gpucli.io.source import Source
from gpucli.io.storage.bits import UnpackedBits
from gpucli.io.storage.quantised import Quantised
from gpucli.io.storage.strided import Strided, c_strides
from gpucli.io.views import without_repeats
from gpucli.plan.chunks import Chunk, flat_chunk
from gpucli.types.blocks import BlockFormat

_LARGEST_EXTENT = 1 << 31  # That a kernel is told of, so that its coordinates fit a word.


class Upload(NamedTuple):
    """The items to send, and how a kernel finds each of the chunk's among them."""

    source: Source
    chunk: Chunk
    addressing: Addressing
    nbytes: int  # Enough for any chunk of this shape.
    digits: bytes = b""  # For wgsl/load/broadcast.wgsl.

    @property
    def stored_stride(self) -> int | None:
        """That of its items, if they are the chunk's own, as they are stored."""
        is_packed = self.addressing.stride == PACKED_BITS or self.addressing.blocks
        return None if self.digits or is_packed else self.addressing.stride

    @staticmethod
    def as_stored(source: Source, chunk: Chunk) -> "Upload":
        """Every item of the chunk, in its blocks if a kernel could find it there."""
        if source.layout.blocks and (upload := _in_blocks(source, chunk)):
            return upload
        return Upload(source, chunk, Addressing(source.layout.stride), chunk.size * source.layout.stride)


def is_sent_smaller(source: Source) -> bool:
    """Then its chunks are no stretches of its bytes, and it can be neither resident nor in a batch."""
    return isinstance(source.storage, UnpackedBits) or without_repeats(source) is not None


def as_sent(source: Source) -> Source:
    """The whole column as a GPU holds it: its items, or the blocks that they lie in."""
    format, storage = source.layout.blocks, source.storage
    if not format or not isinstance(storage, Quantised):  # A view with gaps has gathered its items.
        return source
    first, lead = divmod(source.offset // source.layout.stride, format.items)
    return storage.blocks.at_offset(first, (ceil_div(lead + source.length, format.items),))


def bytes_sent_for_an_item(source: Source) -> int:
    """Rounded up, which leaves room for what passes make of items that have only a few bits."""
    format = _format_sent(source)
    return ceil_div(format.size, format.items) if format else source.layout.stride


def starts_with_a_block(source: Source) -> bool:
    """Of a quantised column: whether what is sent can be read with no digits, as a batch needs."""
    format = _format_sent(source)
    return format is not None and not source.offset // source.layout.stride % format.items


def _format_sent(source: Source) -> BlockFormat | None:
    format = source.layout.blocks
    return format if format and isinstance(source.storage, Quantised) else None


def upload_of(source: Source, chunk: Chunk) -> Upload:
    """For a column beside the input. What no kernel could address, its storage expands."""
    start = source.offset // source.layout.stride + chunk.start
    if isinstance(source.storage, UnpackedBits) and not start % 8 and not chunk.pitch:
        size = ceil_div(chunk.size, 8)
        return Upload(source.storage.packed, flat_chunk(start // 8, size), Addressing(PACKED_BITS), size)
    found = without_repeats(source) if chunk.size else None
    if found and (not chunk.pitch or chunk.pitch in c_strides(found[1].shape)):
        return _of_broadcast(*found, chunk._replace(start=start))
    return Upload.as_stored(source, chunk)


def _in_blocks(source: Source, chunk: Chunk) -> Upload | None:
    """None if it cannot go up in blocks. Digits skip what a block has before the chunk, or before a row."""
    format = _format_sent(source)
    if not format or chunk.pitch % format.items:
        return None
    blocks, stride, each = as_sent(source), source.layout.stride, format.items
    first, skipped = divmod(source.offset // stride % each + chunk.start, each)
    rows, width = (chunk.size // chunk.shape[2], chunk.shape[2]) if chunk.pitch else (1, chunk.size)
    in_a_row = ceil_div(skipped + width, each) if width else 0
    sent = Chunk(first, (1, rows, in_a_row), chunk.pitch // each) if chunk.pitch else flat_chunk(first, in_a_row)
    if not skipped and not (chunk.pitch and width % each):
        return Upload(blocks, sent, Addressing(stride, blocks=format), sent.size * format.size)
    digits = [(skipped, _LARGEST_EXTENT, 1, 0), (0, _LARGEST_EXTENT, in_a_row * each, 0)]
    packed = struct.pack("<I12x8I", width, *digits[0], *digits[1])
    nbytes = rows * (ceil_div(width, each) + 1) * format.size
    return Upload(blocks, sent, Addressing(stride, len(digits), 1, bool(chunk.pitch), format), nbytes, packed)


class _Digit(NamedTuple):
    """Neighbouring axes that all repeat the items, or of which none does. It is a digit of a flat position."""

    extent: int
    place_value: int
    repeats: bool


def _digits(storage: Strided, pitch: int) -> list[_Digit]:
    """From the last axis to the first that does not repeat. One starts at the pitch."""
    digits: list[_Digit] = []
    axes = list(zip(storage.shape, c_strides(storage.shape), storage.strides, strict=True))
    for extent, place_value, stride in reversed(axes):
        if digits and digits[-1].repeats == (not stride) and place_value != pitch:
            digits[-1] = digits[-1]._replace(extent=digits[-1].extent * extent)
        elif extent > 1:
            digits.append(_Digit(extent, place_value, not stride))
    while digits and digits[-1].repeats:
        digits.pop()
    return digits


def _of_broadcast(small: Source, storage: Strided, chunk: Chunk) -> Upload:
    """It sends the box of the small array that the chunk reaches, which may wrap round the end of an axis."""
    digits, (_, rows, width) = _digits(storage, chunk.pitch), chunk.shape
    row_digit = next((at for at, digit in enumerate(digits) if digit.place_value == chunk.pitch), 0)
    packed, runs = [struct.pack("<I12x", width)], [range(1)]
    sent = most = held = 1  # Within the digits so far: the items that are sent, the most that could be, and all.
    for extent, place_value, repeats in digits:
        is_of_rows = 0 < chunk.pitch <= place_value
        reach = (rows - 1) * chunk.pitch if is_of_rows else (width if chunk.pitch else chunk.size) - 1
        first, last = chunk.start // place_value, (chunk.start + reach) // place_value
        start, count = first % extent, min(extent, last - first + 1)
        excess = max(0, extent - _LARGEST_EXTENT)
        strides = (0, 0) if repeats else (sent, 0) if count == extent else (0, sent)
        packed.append(struct.pack("<4I", max(0, start - excess), extent - excess, *strides))
        if not repeats:
            wrapped = [range(start, min(extent, start + count)), range(start + count - extent)]
            runs = _repeated(runs, held, [range(extent)] if count == extent else wrapped)
            sent, held, most = sent * count, held * extent, most * min(extent, ceil_div(reach, place_value) + 1)
    addressing = Addressing(small.layout.stride, len(digits), row_digit, bool(chunk.pitch))
    return Upload(small.picked(runs), flat_chunk(0, sent), addressing, most * small.layout.stride, b"".join(packed))


def _repeated(runs: list[range], size: int, sides: list[range]) -> list[range]:
    """Runs within one slice of so many items, in each of these slices."""
    if runs == [range(size)]:
        return [range(side.start * size, side.stop * size) for side in sides if side]
    return [range(at * size + run.start, at * size + run.stop) for side in sides for at in side for run in runs]
