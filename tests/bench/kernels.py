"""Kernel times for each element type, on resident data, against the quicker of CUB and PyTorch in the same run.

There are 2^28 items, or 1 GiB if that is less. Integers are uniform over their type, and floats are normal. Answers are
held against CUB's, so these rows need CUDA even with --no-peers.
"""

import json
import math
import subprocess
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
from answers import SUM_ERROR, expect
from files import BLOCK, GIB, in_parallel, load, stored_as, write_at
from processes import HERE, Crashed
from torch_kernels import WARMUP_SECONDS, milliseconds, on_device


class Type(NamedTuple):
    bits: int
    in_cuda: str
    total_in_cuda: str
    in_torch: str | None  # None where PyTorch has no arithmetic for it.


TYPES = {
    "u8": Type(8, "uint8_t", "uint64_t", "uint8"),
    "i8": Type(8, "int8_t", "int64_t", "int8"),
    "u16": Type(16, "uint16_t", "uint64_t", None),
    "i16": Type(16, "int16_t", "int64_t", "int16"),
    "u32": Type(32, "uint32_t", "uint64_t", None),
    "i32": Type(32, "int32_t", "int64_t", "int32"),
    "u64": Type(64, "uint64_t", "uint64_t", None),
    "i64": Type(64, "int64_t", "int64_t", "int64"),
    "f16": Type(16, "__half", "float", "float16"),
    "bf16": Type(16, "__nv_bfloat16", "float", "bfloat16"),
    "f32": Type(32, "float", "float", "float32"),
    "f64": Type(64, "double", "double", "float64"),
}


def count_of(files, name):
    return min(1 << 28, 8 * GIB // TYPES[name].bits) // files.shrink


def range_of(name):
    """That of the histogram. Compaction keeps the items below its middle."""
    span = 2 ** TYPES[name].bits
    return {"u": (0, span), "i": (-span // 2, span // 2)}.get(name[0], (-4, 4))


def raw_file(files, name):
    count, size = count_of(files, name), TYPES[name].bits // 8

    def write_block(path, start):
        generator, length = np.random.default_rng(start), min(BLOCK, count - start)
        if "f" in name:
            write_at(path, size * start, stored_as(name.upper(), generator.standard_normal(length)))
        else:
            write_at(path, size * start, generator.bytes(size * length))

    def write(path):
        path.touch()
        in_parallel(partial(write_block, path), range(0, count, BLOCK))

    return files.made(f"{name}.raw", size * count, write)


@cache
def cub_programs(files):
    """One for each type, so that they compile side by side. A failure is kept too, or each row would wait for it."""

    def compiled(name):
        defines = f"-DGPUCLI_ITEM={TYPES[name].in_cuda}", f"-DGPUCLI_TOTAL={TYPES[name].total_in_cuda}"
        build = ["nvcc", "-O3", "-std=c++17", "-arch=native", *defines, HERE / "cub_peer.cu", "-o"]
        try:
            return files.made(f"cub-{name}", 0, lambda path: subprocess.run([*build, path], check=True))
        except subprocess.CalledProcessError:
            return None

    return dict(zip(TYPES, in_parallel(compiled, TYPES), strict=True))


@cache
def cub_results(bench, name):
    """By command: the milliseconds of CUB's quickest way, and that way's answer."""
    program = cub_programs(bench.files)[name]
    if program is None:
        raise Crashed(f"nvcc could not compile cub_peer.cu for {name}")
    low, high = range_of(name)
    words = raw_file(bench.files, name), 0, count_of(bench.files, name), (low + high) // 2, low, high
    out = subprocess.check_output([program, *map(str, words)], text=True)
    lines = sorted(map(str.split, out.splitlines()), key=lambda line: -float(line[1]))
    return {work: (float(time), json.loads(answer)) for work, time, answer in lines}


@lru_cache(maxsize=1)
def tensor(path, name):
    import torch

    return on_device(np.fromfile(path, "u1")).view(getattr(torch, TYPES[name].in_torch))


def torch_milliseconds(work, name, path):
    """None for the work where it does more than we do, or calls CUB."""
    import torch

    if TYPES[name].in_torch is None or work not in ("argmin", "sum"):
        return None
    x = tensor(path, name)
    total = torch.float32 if name.endswith("f16") else None
    return milliseconds(x.argmin if work == "argmin" else lambda: x.sum(dtype=total), x)


def words_of(work, name, out):
    low, high = range_of(name)
    return {
        "argmin": ["argmin"],
        "sum": ["reduce"],
        "scan": ["scan", "-o", out],
        "compact": ["compact", "--where", f"x < {(low + high) // 2}", "-o", out],
        "histogram": ["histogram", "--bins", 256, "--range", low, high],
        "rle": ["rle", "-o", out],
        "sort": ["sort", "-o", out],
    }[work]


def check(work, name, result, out, wanted):
    count = result["count"]
    if work == "histogram":
        expect("the middle bin", result["counts"][128], wanted, 1 + wanted / 1000)
    elif work == "sort":
        expect("the item a third of the way", load(out)[count // 3].item(), wanted)
    elif work in ("sum", "scan"):
        got = result["value"] if work == "sum" else load(out)[-1].item()
        expect("the sum", got, wanted, SUM_ERROR * math.sqrt(count) * 100 if "f" in name else 0)
    elif work == "rle":  # CUB takes the two zeros for one value, where we compare bits.
        expect("runs", result["runs"], wanted, 10 if "f" in name else 0)
    else:
        expect(work, result["index" if work == "argmin" else "selected"], wanted)


def compare(work, name, bench):
    path, out = raw_file(bench.files, name), bench.files.out
    cub, answer = cub_results(bench, name)[work]
    result, ours = bench.profile(*words_of(work, name, out), path, "--layout", name, warmup=WARMUP_SECONDS, repeat=11)
    check(work, name, result, out, answer)
    peers = {"CUB": cub, "PyTorch": torch_milliseconds(work, name, path) or math.inf}
    quickest = min(peers, key=peers.get)
    bench.table.kernel(ours, quickest, peers[quickest], None)


WORK = ("argmin", "sum", "scan", "compact", "histogram", "rle", "sort")
ROWS = {f"kernels/{name}/{work}": partial(compare, work, name) for name in TYPES for work in WORK}
