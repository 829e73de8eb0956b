"""Writes GGUF files, and gives their values, with the gguf package."""

import gguf
import numpy as np

# Where a block of each has its f16 scales.
BLOCK_TYPES = {
    "q8_0": [0],
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q2_k": [80, 82],
    "q3_k": [108],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
    "iq4_nl": [0],
    "iq4_xs": [0],
    "mxfp4": [],
}
_SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 6e-8, -3e-5, 65504], "<f2")


def type_named(name):
    return gguf.GGMLQuantizationType[name.upper()]


def random_blocks(name, shape, seed=0, special=False):
    """A row of bytes for each row of items. With `special`, a third of the scales are awkward ones."""
    generator, (items, size) = np.random.default_rng(seed), gguf.GGML_QUANT_SIZES[type_named(name)]
    blocks = generator.integers(0, 256, (int(np.prod(shape)) // items, size), "u1")
    for at in BLOCK_TYPES.get(name, ()):
        scales = generator.normal(0, 0.01, len(blocks)).astype("<f2")
        if special:
            scales = np.where(generator.random(len(blocks)) < 1 / 3, generator.choice(_SPECIAL, len(blocks)), scales)
        blocks[:, at : at + 2] = scales[:, None].view("u1")
    if name == "mxfp4":
        blocks[:, 0] = np.arange(len(blocks)) % 256 if special else generator.integers(118, 128, len(blocks))
    return blocks.reshape(*shape[:-1], shape[-1] // items * size)


def values_of(name, blocks):
    if not blocks.size:
        return np.empty(gguf.quant_shape_from_byte_shape(blocks.shape, type_named(name)), "f4")
    with np.errstate(all="ignore"):
        return gguf.quants.dequantize(blocks, type_named(name))


def save(path, prepare=None, options=None, **tensors):
    """Each tensor is an array, or (type name, bytes). `prepare` may add settings to the writer."""
    writer = gguf.GGUFWriter(path, "llama", **options or {})
    if prepare:
        prepare(writer)
    for name, tensor in tensors.items():
        if isinstance(tensor, tuple):
            writer.add_tensor(name, tensor[1], raw_dtype=type_named(tensor[0]))
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
