"""A Q4_K model of 8 billion weights: against plain weights of the same bytes, its f16 form, and the gguf package."""

import math
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import models
import numpy as np
from answers import expect, joined_stats, partial_stats
from checkpoints import PEER_SLACK, check_json
from files import in_parallel, write_at

ITEMS, SIZE = 256, 144  # Of a block.
MOST_OVER_PLAIN_WEIGHTS = 1.3
MOST_OVER_THE_UPLOAD = 1.15
_PIECE = 1 << 12  # Blocks that one thread writes at a time.

PEER = """
import json, sys, gguf, numpy as np
for tensor in gguf.GGUFReader(sys.argv[1]).tensors:
    x = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
    figures = {"nan": np.isnan(x).sum(), "inf": np.isinf(x).sum(), "min": x.min(), "max": x.max()}
    figures |= {"mean": x.mean(), "std": x.std()}
    print(json.dumps({"array": tensor.name, "count": x.size} | {name: each.item() for name, each in figures.items()}))
"""


class Forms(NamedTuple):
    quantised: models.Model
    half: Path
    gaps: dict[str, float]  # Each tensor's largest difference between the two.


def matrices(files):
    shapes = models.dense_shapes(files)
    return {name: (shape[0], -(-shape[1] // ITEMS) * ITEMS) for name, shape in shapes.items() if len(shape) == 2}


@cache
def both_forms(files):
    """Each piece of a tensor is a stretch of one pool of random blocks. The vocabulary is as large as Llama 3's."""
    import gguf

    generator, shapes, q4_k = np.random.default_rng(0), matrices(files), gguf.GGMLQuantizationType.Q4_K
    blocks = generator.integers(0, 256, (4 * _PIECE, SIZE), "u1")
    blocks[:, :4] = (generator.uniform(1e-5, 1e-4, (len(blocks), 1)) * [1, 7.5]).astype("<f2").view("u1")
    values = gguf.quants.dequantize(blocks, q4_k)
    halves = values.astype("<f2")
    pieces, done = [], 0
    for name, shape in shapes.items():
        count = math.prod(shape) // ITEMS
        for start in range(0, count, _PIECE):
            at = generator.integers(3 * _PIECE)
            pieces.append((name, done + start, slice(at, at + min(_PIECE, count - start))))
        done += count

    def write(kind, rows, path):
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_token_list([f"token{number}" for number in range(128_256)])
        writer.add_token_merges([f"to ken{number}" for number in range(280_147)])
        for name, shape in shapes.items():
            writer.add_tensor_info(name, shape, np.float16, math.prod(shape) // ITEMS * rows[0].nbytes, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        start = -(-path.stat().st_size // 32) * 32  # Each tensor is a multiple of that too.
        in_parallel(lambda piece: write_at(path, start + piece[1] * rows[0].nbytes, rows[piece[2]]), pieces)

    quantised = files.made("q4_k.gguf", done * SIZE, partial(write, q4_k, blocks))
    half = files.made("f16.gguf", done * 2 * ITEMS, partial(write, gguf.GGMLQuantizationType.F16, halves))
    gaps, partials, largest = np.abs(values - halves.astype("f8")).max(1), {}, {}
    of_pieces = in_parallel(lambda piece: partial_stats(values[piece[2]].reshape(-1)), pieces)
    for (name, _, part), of_piece in zip(pieces, of_pieces, strict=True):
        partials.setdefault(name, []).append(of_piece)
        largest[name] = max(largest.get(name, 0), float(gaps[part].max()))
    stats = {name: joined_stats(each) for name, each in partials.items()}
    return Forms(models.Model([quantised], stats), half, largest)


def stats(bench):
    model = both_forms(bench.files).quantised
    shapes = {name: (rows, width // ITEMS * SIZE // 2) for name, (rows, width) in matrices(bench.files).items()}
    plain = models.of_shapes(bench.files, "as-large-as-q4_k", "BF16", shapes)
    ours, of_plain = (bench.gpucli("stats", *each.paths, repeat=7) for each in (model, plain))
    check_json(model, ours)
    check_json(plain, of_plain)
    bench.table.within(ours, "bf16 of the same bytes", of_plain, MOST_OVER_PLAIN_WEIGHTS)
    if peer := bench.python(PEER, *model.paths):
        check_json(model, peer, PEER_SLACK)
        bench.table.faster(ours, "gguf and NumPy", peer)


def compare(bench):
    quantised, half, gaps = both_forms(bench.files)
    ours = bench.gpucli("compare", *quantised.paths, half, "--atol", "inf", "--expect", "cosine > 0.9999")
    expect("the largest gaps", {each["array"]: each["max_abs"] for each in ours.results}, gaps)
    upload = bench.gpucli("stats", *quantised.paths, half)
    bench.table.within(ours, "stats of both files", upload, MOST_OVER_THE_UPLOAD)


ROWS = {"quantised/stats": stats, "quantised/compare": compare}
