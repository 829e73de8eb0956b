"""Kernel times of `sort --axis` and `take` on 1 GiB of resident normal f32, against PyTorch's."""

import math
from functools import partial

import numpy as np
from answers import expect
from torch_kernels import WARMUP_SECONDS, flat_tensor, milliseconds, on_device, tensor_file


def compare(bench, columns, command, options, peer_name, peer, most):
    """`peer` gives the items that gpucli should write."""
    import torch

    path, shape = tensor_file(bench.files, "F32", columns)
    x, out = flat_tensor(path, "F32")[: math.prod(shape)].view(shape), bench.files.out
    _, ours = bench.profile(command, path, "--array", "x", *options, "-o", out, warmup=WARMUP_SECONDS, repeat=3)
    try:
        expect("whether the items are PyTorch's", torch.equal(on_device(np.load(out)), peer(x)), True)
        theirs = None if bench.options.no_peers else milliseconds(lambda: peer(x), x)
    finally:
        torch.cuda.empty_cache()  # Leaves the GPU's memory to gpucli.
    bench.table.kernel(ours, peer_name, theirs, most)


def top(columns, bench):
    options = "--axis", 1, "--top", 10, "--descending"
    compare(bench, columns, "sort", options, "topk", lambda x: x.topk(10).values, 0.6)


def whole_rows(columns, bench):
    compare(bench, columns, "sort", ["--axis", 1], "sort", lambda x: x.sort().values, 1.2)


def take(bench):
    words = bench.files.uniform(1)
    path = bench.files.derived("indices", words, "i8", lambda items, positions: items % (2**28 // bench.files.shrink))
    indices = on_device(np.load(path))
    compare(bench, None, "take", ["--at", path], "take", lambda x: x.take(indices), 1.2)


ROWS = {
    **{f"ranks/top/{columns}": partial(top, columns) for columns in (768, 50257)},
    **{f"ranks/sort/{columns}": partial(whole_rows, columns) for columns in (768, 50257)},
    "ranks/take": take,
}
