"""Checkpoints of random weights in safetensors files, each with NumPy's stats of its tensors."""

import json
import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from answers import joined_stats, partial_stats
from files import ITEM_SIZES, in_parallel, safetensors_header, stored_as, write_at

_PIECE = 1 << 20  # Items that one thread makes at a time.


class Model(NamedTuple):
    paths: list[Path]
    stats: dict[str, dict]  # By tensor, in the order of the files.


def dense(files):
    """290 tensors and 16.1 GB of bf16 in four files."""
    return of_shapes(files, "dense", "BF16", dense_shapes(files), shards=4)


def dense_and_nudged(files):
    """Such a model in one file, and a copy in which about half the items differ in their last bit.

    Returns both paths, and each tensor's largest difference.
    """
    shapes = dense_shapes(files)
    header, bits = (
        safetensors_header("BF16", shapes),
        stored_as("BF16", np.random.default_rng(0).normal(0, 0.02, 4 * _PIECE)),
    )
    nudged = bits ^ np.random.default_rng(1).integers(0, 2, len(bits), "u2")
    gaps = np.abs(np.subtract(*((each.astype("u4") << 16).view("f4") for each in (bits, nudged))))
    generator, pieces, offset = np.random.default_rng(2), [], len(header)
    for name, shape in shapes.items():
        for start in range(0, math.prod(shape), _PIECE):
            at, size = generator.integers(3 * _PIECE), min(_PIECE, math.prod(shape) - start)
            pieces.append((name, offset, slice(at, at + size)))
            offset += 2 * size

    def write(items, path):
        path.write_bytes(header)
        in_parallel(lambda piece: write_at(path, piece[1], items[piece[2]]), pieces)

    before, after = (
        files.made(f"{name}.safetensors", offset, partial(write, items))
        for name, items in (("before", bits), ("after", nudged))
    )
    largest = dict.fromkeys(shapes, 0.0)
    for (name, _, _), gap in zip(pieces, in_parallel(lambda piece: gaps[piece[2]].max(), pieces), strict=True):
        largest[name] = max(largest[name], float(gap))
    return before, after, largest


def dense_shapes(files):
    """Those of a language model of 8 billion weights."""
    width, narrow, wide, words = (files.fewer(size) for size in (4096, 1024, 14336, 128256))
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (narrow, width),
        "self_attn.v_proj": (narrow, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (wide, width),
        "mlp.up_proj": (wide, width),
        "mlp.down_proj": (width, wide),
    }
    shapes = {"model.embed_tokens.weight": (words, width)}
    shapes |= {f"model.layers.{number}.{part}.weight": shape for number in range(32) for part, shape in layer.items()}
    shapes["lm_head.weight"] = (words, width)
    return shapes


def experts(files):
    """10,000 tensors and 4.2 GB of bf16 in one file: 8,000 of 512 KiB, and 2,000 of 4 KiB among them."""
    matrix = (files.fewer(512), 512)
    expert = {"gate_proj": matrix, "up_proj": matrix, "down_proj": matrix, "out_proj": matrix, "norm": (2048,)}
    shapes = {
        f"model.layers.{number // 50}.experts.{number % 50}.{part}.weight": shape
        for number in range(files.fewer(2000))
        for part, shape in expert.items()
    }
    return of_shapes(files, "experts", "BF16", shapes)


def crumbs(files):
    """10,000 tensors of 100 f32."""
    return of_shapes(
        files, "crumbs", "F32", {f"layers.{number}.weight": (100,) for number in range(files.fewer(10000))}
    )


def sample(files):
    """A few bf16 tensors, to warm up with."""
    return of_shapes(files, "sample", "BF16", {"matrix": (512, 512), "norm": (2048,), "embedding": (4096, 1024)})


def of_shapes(files, name, dtype, shapes, shards=1):
    nbytes = ITEM_SIZES[dtype] * sum(map(math.prod, shapes.values()))
    folder = files.made(name, nbytes, lambda folder: _write(folder, dtype, shapes, shards))
    return Model(sorted(folder.glob("*.safetensors")), json.loads((folder / "stats.json").read_text()))


def _write(folder, dtype, shapes, shards):
    """Matrices are spread about 0, and vectors about 1 as a norm's weights are. Each tensor has its own spread."""
    folder.mkdir()
    generator, pieces = np.random.default_rng(0), []
    normal = generator.standard_normal(4 * _PIECE, "f4")  # Slices of it are much quicker than new random numbers.
    for number, names in enumerate(np.array_split(list(shapes), shards)):
        path, shard = folder / f"model-{number}.safetensors", {name: shapes[name] for name in names.tolist()}
        offset = path.write_bytes(safetensors_header(dtype, shard))
        for name, shape in shard.items():
            count, spread = math.prod(shape), generator.uniform(0.01, 0.05)
            centre, spread = (1, 5 * spread) if len(shape) == 1 else (0, spread)
            for start in range(0, count, _PIECE):
                size, at = min(_PIECE, count - start), generator.integers(3 * _PIECE)
                pieces.append((offset, path, name, normal[at : at + size], centre, spread))
                offset += size * ITEM_SIZES[dtype]

    def write(piece):
        offset, path, name, noise, centre, spread = piece
        stored = stored_as(dtype, centre + spread * noise)
        write_at(path, offset, stored)
        return name, partial_stats((stored.astype("u4") << 16).view("f4") if dtype == "BF16" else stored)

    partials = {name: [] for name in shapes}
    # By offset, so that the threads write to all the files at once.
    for name, of_piece in in_parallel(write, sorted(pieces, key=lambda piece: piece[0])):
        partials[name].append(of_piece)
    (folder / "stats.json").write_text(json.dumps({name: joined_stats(each) for name, each in partials.items()}))
