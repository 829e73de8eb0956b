"""Formats that quantise weights in blocks, and their values in NumPy. wgsl/load/blocks.wgsl gives the same on a GPU.

A block holds a small integer for each of its items, the item's *code*, and the scales that those share. The values are
f32. GGUF's types are laid out as in llama.cpp, whose Python package `gguf` checks them in the tests.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpucli.types.elements import TYPES, Array

_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12)  # The sizes of an E2M1 float, whose fourth bit is its sign.


class BlockFormat(NamedTuple):
    name: str  # What a result's `dtype` says.
    items: int  # In a block. It is a power of two.
    size: int  # Of a block, in bytes.
    layout: str  # Names its decoder, here and in WGSL.

    @staticmethod
    def scaled(type_name: str, items: int) -> "BlockFormat":
        """An f32 scale, and then items of fp8 or i8. No file has this: io/formats/scales.py puts the two together."""
        return BlockFormat(type_name, items, 4 + items, "scaled")

    def decode(self, blocks: Array) -> Array:
        """From a row of bytes for each block, to the items in their order. The result has any shape."""
        with np.errstate(all="ignore"):
            if self.layout == "scaled":
                return np.asarray(_scaled_codes(blocks[:, 4:], self.name) * blocks[:, :4].view("<f4"))
            return _DECODERS[self.layout](blocks)


def _codes(blocks: Array, start: int, count: int, bits: int, run: int) -> Array:
    """So many codes of so many bits, from that byte on. A run of bytes has its first codes in its lowest bits."""
    runs = np.ascontiguousarray(blocks[:, start : start + count * bits // 8])
    width = min(run, 8)  # Whole words go much faster than bytes.
    words = runs.view(f"u{width}").reshape(-1, 1, run // width)
    mask = int.from_bytes(bytes([(1 << bits) - 1] * width), "little")
    planes = np.concatenate([words >> shift & mask for shift in range(0, 8, bits)], axis=1)
    return planes.view(np.uint8).reshape(len(blocks), count)


def _centred(codes: Array, zero: int) -> Array:
    return np.asarray(codes.view(np.int8) - np.int8(zero))


def _half(blocks: Array, start: int) -> Array:
    return blocks[:, start : start + 2].view("<f2").astype(np.float32)


def _in_groups(levels: Array, scales: Array, floors: Array | None = None) -> Array:
    """level * scale - floor, where a block has a scale and a floor for each of some equal groups of its items."""
    values = levels.astype(np.float32, copy=False).reshape(*scales.shape, -1)
    values *= scales[..., None]
    return values if floors is None else np.subtract(values, floors[..., None], out=values)


def _five_bits(blocks: Array, start: int) -> Array:
    fifths = np.unpackbits(blocks[:, start : start + 4], axis=1, bitorder="little")
    return np.asarray(_codes(blocks, start + 4, 32, 4, 16) | fifths * 16)


def _iq4(codes: Array) -> Array:
    return np.array(_IQ4_LEVELS, np.float32).take(codes)


def _q2_k(blocks: Array) -> Array:
    scales, floors = _half(blocks, 80) * (blocks[:, :16] & 15), _half(blocks, 82) * (blocks[:, :16] >> 4)
    return _in_groups(_codes(blocks, 16, 256, 2, 32), scales, floors)


def _q3_k(blocks: Array) -> Array:
    factors = _centred(_codes(blocks, 96, 16, 4, 8) | _codes(blocks, 104, 16, 2, 4) * 16, 32)
    codes = _codes(blocks, 32, 256, 2, 32) | _codes(blocks, 0, 256, 1, 32) * 4
    return _in_groups(_centred(codes, 4), _half(blocks, 108) * factors)


def _q4_k_or_q5_k(blocks: Array, codes: Array) -> Array:
    """Of eight six-bit factors, four have a byte each, whose top bits go with a nibble to make one of the others."""

    def factors(whole: Array, nibbles: Array) -> Array:
        return np.concatenate([whole & 63, nibbles | (whole >> 6 << 4)], axis=1)

    scales = _half(blocks, 0) * factors(blocks[:, 4:8], blocks[:, 12:16] & 15)
    return _in_groups(codes, scales, _half(blocks, 2) * factors(blocks[:, 8:12], blocks[:, 12:16] >> 4))


def _q6_k(blocks: Array) -> Array:
    codes = _codes(blocks, 0, 256, 4, 64) | _codes(blocks, 128, 256, 2, 32) * 16
    return _in_groups(_centred(codes, 32), _half(blocks, 208) * blocks[:, 192:208].view(np.int8))


def _iq4_xs(blocks: Array) -> Array:
    factors = _centred(_codes(blocks, 4, 8, 4, 1) | _codes(blocks, 2, 8, 2, 1) * 16, 32)
    return _in_groups(_iq4(_codes(blocks, 8, 256, 4, 16)), _half(blocks, 0) * factors)


def _mxfp4(blocks: Array) -> Array:
    """As ggml has it: with no -0.0, and with 255 as one more power of two."""
    levels = np.array([*_DOUBLED_FP4, *(-size for size in _DOUBLED_FP4)], np.float32)
    return _in_groups(levels.take(_codes(blocks, 1, 32, 4, 16)), np.ldexp(np.float32(1), blocks[:, :1] - np.int32(128)))


def _mxfp4_pairs(blocks: Array) -> Array:
    """As the Microscaling specification has it, in which a scale of 255 is NaN."""
    sizes = np.array(_DOUBLED_FP4, np.float32) / 2
    levels = np.concatenate([sizes, -sizes]).take(_codes(blocks, 1, 32, 4, 1))
    return _in_groups(levels, TYPES["f8_e8m0"].from_stored(blocks[:, :1]))


def _scaled_codes(codes: Array, type_name: str) -> Array:
    return codes.view(np.int8) if type_name == "i8" else TYPES[type_name].from_stored(codes)


_Decoder = Callable[[Array], Array]
# By their numbers in a file: the name of each, the items and the bytes of a block, and its decoder.
_GGUF: dict[int, tuple[str, int, int, _Decoder]] = {
    2: ("q4_0", 32, 18, lambda b: _in_groups(_centred(_codes(b, 2, 32, 4, 16), 8), _half(b, 0))),
    3: ("q4_1", 32, 20, lambda b: _in_groups(_codes(b, 4, 32, 4, 16), _half(b, 0), -_half(b, 2))),
    6: ("q5_0", 32, 22, lambda b: _in_groups(_centred(_five_bits(b, 2), 16), _half(b, 0))),
    7: ("q5_1", 32, 24, lambda b: _in_groups(_five_bits(b, 4), _half(b, 0), -_half(b, 2))),
    8: ("q8_0", 32, 34, lambda b: _in_groups(b[:, 2:].view(np.int8), _half(b, 0))),
    10: ("q2_k", 256, 84, _q2_k),
    11: ("q3_k", 256, 110, _q3_k),
    12: ("q4_k", 256, 144, lambda b: _q4_k_or_q5_k(b, _codes(b, 16, 256, 4, 32))),
    13: ("q5_k", 256, 176, lambda b: _q4_k_or_q5_k(b, _codes(b, 48, 256, 4, 32) | _codes(b, 16, 256, 1, 32) * 16)),
    14: ("q6_k", 256, 210, _q6_k),
    20: ("iq4_nl", 32, 18, lambda b: _in_groups(_iq4(_codes(b, 2, 32, 4, 16)), _half(b, 0))),
    23: ("iq4_xs", 256, 136, _iq4_xs),
    39: ("mxfp4", 32, 17, _mxfp4),
}
_DECODERS = {"mxfp4_pairs": _mxfp4_pairs, **{name: decoder for name, _, _, decoder in _GGUF.values()}}

GGUF_FORMATS = {number: BlockFormat(name, items, size, name) for number, (name, items, size, _) in _GGUF.items()}
# A scale's byte, and then neighbouring items two to a byte, as safetensors has them. scales.py puts these together too.
MXFP4_PAIRS = BlockFormat("mxfp4", 32, 17, "mxfp4_pairs")
