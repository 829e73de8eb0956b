"""Kernel times on 1 GiB of resident u32, by GPU timestamps, against CUB or a copy kernel in the same run."""

import math
from functools import cache, partial

import answers
import numpy as np
from answers import expect, expect_items
from files import load
from harness import HALF, HAS_CUDA, lower_half, total_row
from processes import HERE


@cache
def cub_times(bench):
    """Milliseconds and a value to check, by primitive. Empty if CUB did not run."""
    path, program = bench.files.uniform(1), bench.files.folder / "cub_peer"
    if not HAS_CUDA:
        return {}
    build = ["nvcc", "-O3", "-std=c++17", "-arch=native", HERE / "cub_peer.cu", "-o", program]
    if not program.exists() and not bench.peer(*build):
        return {}
    data = load(path)
    run = bench.peer(program, path, data.offset, len(data))
    lines = run.out.splitlines() if run else []
    return {name: (float(time), int(value)) for name, time, value in map(str.split, lines)}


def measure(bench, command, *options, path=None):
    """The input's items, the result and the kernels' milliseconds."""
    path = path or bench.files.uniform(1)
    return load(path), *bench.profile(command, path, *options, warmup=0.5)


def against_cub(bench, ours, primitive, most, answer=None):
    peer, value = cub_times(bench).get(primitive, (None, None))
    if peer and answer is not None:
        expect("CUB's answer", value, answer)
    bench.table.kernel(ours, "CUB", peer, most)


def against_copy(bench, result, ours, useful_bytes, least):
    row = total_row(result, "dispatch")
    copy = row["gb_per_s"] / row["pct_of_copy"] * 100
    share = useful_bytes / ours / 1e6 / copy
    bench.table.add(f"{ours:.3f} ms", f"copy {copy:.0f} GB/s", f"{share:.0%}", f"{least:.0%}", share >= least)


def argmin(bench):
    data, result, ours = measure(bench, "argmin")
    answers.check_argmin(data, result)
    against_cub(bench, ours, "argmin", 1.0, result["index"])


def argmin_of_records(bench):
    offset = load(bench.files.uniform(1)).offset
    data, result, ours = measure(bench, "argmin", "--layout", "key:u32,value:u32", "--offset", offset)
    keys, values = data[::2], data[1::2]
    tied = np.flatnonzero(keys == keys.min())
    expect("index", result["index"], tied[values[tied].argmin()])
    against_cub(bench, ours, "argmin", 1.05)


def argmin_of_rows(bench):
    square = bench.files.uniform(1, columns=math.isqrt((1 << 28) // bench.files.shrink))
    data, _, ours = measure(bench, "argmin", "--axis", 1, "-o", bench.files.out, path=square)
    expect_items("the indices", load(bench.files.out), data.argmin(1))
    against_cub(bench, ours, "argmin", 1.25)


def widened_sum(bench):
    data, result, ours = measure(bench, "reduce")
    answers.check_reduce(data, result)
    against_cub(bench, ours, "sum", 1.0, result["value"] % 2**32)


def mask(bench):
    data, result, ours = measure(bench, "mask", "--where", HALF, "-o", bench.files.out)
    answers.check_mask(data, result, load(bench.files.out), keeps=lower_half)
    against_copy(bench, result, ours, 5 * len(data), 0.85)


def wrapping_scan(bench):
    data, result, ours = measure(bench, "scan", "--dtype", "u32", "-o", bench.files.out)
    answers.check_scan(data, result, load(bench.files.out), dtype="u4")
    against_cub(bench, ours, "scan", 1.05, result["total"])


def scan(dtype, bench):
    data, result, ours = measure(bench, "scan", "-o", bench.files.out, path=bench.files.uniform(1, dtype))
    written = load(bench.files.out)
    answers.check_scan(data, result, written)
    against_copy(bench, result, ours, data.nbytes + written.nbytes, 0.55)


def compact(bench):
    data, result, ours = measure(bench, "compact", "--where", HALF, "-o", bench.files.out)
    answers.check_compact(data, result, load(bench.files.out), keeps=lower_half)
    against_cub(bench, ours, "compact", 1.1, result["selected"])


def histogram(bench):
    data, result, ours = measure(bench, "histogram", "--bins", 256, "--range", 0, 2**32)
    counts = sum(answers.by_blocks(lambda block: np.bincount(block >> 24, minlength=256), data))
    expect("counts", result["counts"], counts.tolist())
    against_cub(bench, ours, "histogram", 1.0, result["counts"][0])


def histogram_of_one_bin(bench):
    data, result, ours = measure(bench, "histogram", "--bins", 256, "--range", 0, 2**40)
    expect("counts", result["counts"], [len(data)] + [0] * 255)
    against_cub(bench, ours, "histogram", 2.0)


def rle(bench):
    data, result, ours = measure(bench, "rle", "-o", bench.files.out)
    answers.check_rle(data, result, load(bench.files.out))
    against_cub(bench, ours, "rle", 1.25, result["runs"])


def sort(options, check, primitive, most, bench):
    data, result, ours = measure(bench, "sort", *options, "-o", bench.files.out)
    written = load(bench.files.out)
    check(data, result, written)
    against_cub(bench, ours, primitive, most, written[len(data) // 2])


ROWS = {
    "kernels/argmin": argmin,
    "kernels/argmin-records": argmin_of_records,
    "kernels/argmin-rows": argmin_of_rows,
    "kernels/sum": widened_sum,
    "kernels/mask": mask,
    "kernels/scan": wrapping_scan,
    "kernels/scan-u64": partial(scan, "u4"),
    "kernels/scan-f32": partial(scan, "f4"),
    "kernels/compact": compact,
    "kernels/histogram": histogram,
    "kernels/histogram-one-bin": histogram_of_one_bin,
    "kernels/rle": rle,
    "kernels/sort": partial(sort, [], answers.check_sort, "sort", 1.25),
    "kernels/sort-indices": partial(sort, ["--indices"], answers.check_sort_indices, "pairs", 1.5),
}
