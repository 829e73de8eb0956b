"""Kernel times on 1 GiB of resident normal floats against PyTorch's, which are timed between CUDA events.

Sums and scans have the same output type on both sides. Answers are checked against PyTorch's in f64, so these rows need
PyTorch even with --no-peers. Without CUDA it runs on the CPU, which only shows that the rows work.
"""

import math
import statistics
import time
from functools import lru_cache, partial

import numpy as np
from answers import SUM_ERROR, WrongAnswer, expect, expect_stats
from files import BLOCK, GIB, ITEM_SIZES, in_parallel, safetensors_header, stored_as, write_at

MOST = 1.3
WARMUP_SECONDS = 0.2  # Enough while one row follows another, so that the clock has no time to drop.
TYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
HEADER_BYTES = 256

# The length of a row, and the axis to work along.
LAYOUTS = {
    "flat": (None, None),
    "768-axis1": (768, 1),
    "768-axis0": (768, 0),
    "50257-axis1": (50257, 1),
    "50257-axis0": (50257, 0),
    "2^26-axis1": (1 << 26, 1),
    "2^26-axis0": (1 << 26, 0),
    "4-axis1": (4, 1),
}


def tensor_file(files, dtype, columns):
    """A safetensors file with the tensor `x`, and its shape. All shapes share one file, whose header is rewritten."""
    count = GIB // files.shrink // ITEM_SIZES[dtype]

    def write_block(path, start):
        generator, size = np.random.default_rng(start), min(BLOCK, count - start)
        normal = generator.standard_normal(size, "f8" if dtype == "F64" else "f4")
        write_at(path, HEADER_BYTES + start * ITEM_SIZES[dtype], stored_as(dtype, normal))

    def write(path):
        path.touch()
        in_parallel(partial(write_block, path), range(0, count, BLOCK))

    path = files.made(f"normal-{dtype}.safetensors", GIB // files.shrink, write)
    columns = columns and min(columns, (1 << 26) // files.shrink)
    shape = (count // columns, columns) if columns else (count,)
    header = safetensors_header(dtype, {"x": shape, "rest": (count - math.prod(shape),)})
    assert len(header) == HEADER_BYTES
    write_at(path, 0, header)
    return path, shape


def on_device(array):
    import torch

    return torch.from_numpy(array).to("cuda" if torch.cuda.is_available() else "cpu")


@lru_cache(maxsize=1)
def flat_tensor(path, dtype):
    import torch

    return on_device(np.fromfile(path, "u1", offset=HEADER_BYTES)).view(getattr(torch, TYPES[dtype]))


def milliseconds(call, x):
    """The median of up to 31 calls after a warm-up. Slow ones get fewer."""
    import torch

    def by_host_clock():
        begin = time.perf_counter()
        call()
        if x.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - begin

    by_host_clock()  # The first call also loads the kernel.
    warm_at = time.perf_counter() + WARMUP_SECONDS / 2
    seconds = by_host_clock()
    while time.perf_counter() < warm_at:
        seconds = by_host_clock()
    samples = min(31, max(1, int(0.15 / seconds)))
    if not x.is_cuda:
        return 1000 * statistics.median(by_host_clock() for _ in range(samples))
    # Nothing waits between the calls, so the GPU is never idle while Python launches the next.
    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(samples)]
    for begin, end in events:
        begin.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(begin.elapsed_time(end) for begin, end in events)


def sum_along(x, axis, dtype):
    return x.sum(axis, dtype=dtype)


def scan_along(x, axis, dtype):
    """PyTorch gives a row to a single block of threads, so a few long rows are far quicker one by one."""
    import torch

    if axis != 1 or len(x) > 8:
        return x.cumsum(axis, dtype=dtype)
    sums = torch.empty(x.shape, dtype=dtype, device=x.device)
    for row, target in zip(x, sums, strict=True):
        torch.cumsum(row, 0, dtype=dtype, out=target)
    return sums


def sums(command, along, profile, x, axis, out):
    import torch

    dtype, error = (torch.float64, 1e-12) if x.dtype == torch.float64 else (torch.float32, SUM_ERROR)
    _, ours = profile(command, "--axis", axis, "-o", out)
    got = on_device(np.load(out, mmap_mode="c"))
    wanted = along(x, axis, torch.float64)
    expect("the type and shape", (got.dtype, got.shape), (dtype, wanted.shape))
    right = (got - wanted).abs_() <= along(x.abs(), axis, torch.float64).mul_(error)
    if not right.all():
        raise WrongAnswer(f"{right.numel() - int(right.count_nonzero())} of {right.numel()} sums are off")
    return ours, "sum" if command == "reduce" else "cumsum", lambda: along(x, axis, dtype)


def stats(profile, x, axis, out):
    """The peer finds only the mean and std, where gpucli also finds the extremes and counts NaN and infinities."""
    import torch

    result, ours = profile("stats")
    wide = x.double()
    figures = torch.stack([*torch.std_mean(wide, correction=0), *wide.aminmax()]).tolist()
    wanted = dict(zip(("std", "mean", "min", "max"), figures, strict=True))
    expect_stats("x", result, wanted | {"count": x.numel(), "nan": 0, "inf": 0})
    return ours, "std_mean", lambda: torch.std_mean(x, correction=0)


# Each checks gpucli's answer, and gives its milliseconds, the peer's name and a call of the peer.
WORK = {
    "sum": partial(sums, "reduce", sum_along),
    "scan": partial(sums, "scan", scan_along),
    "stats": stats,
}


def compare(work, dtype, layout, bench):
    import torch

    columns, axis = LAYOUTS[layout]
    path, shape = tensor_file(bench.files, dtype, columns)
    x = flat_tensor(path, dtype)[: math.prod(shape)].view(shape)

    def profile(command, *options):
        return bench.profile(command, path, "--array", "x", *options, warmup=WARMUP_SECONDS)

    try:
        ours, name, call = WORK[work](profile, x, axis, bench.files.out)
        peer = None if bench.options.no_peers else milliseconds(call, x)
    finally:
        torch.cuda.empty_cache()  # Leaves the GPU's memory to gpucli.
    bench.table.kernel(ours, f"{name} on {x.device.type}", peer, MOST)


ROWS = {
    f"torch/{work}/{dtype.lower()}/{layout}": partial(compare, work, dtype, layout)
    for dtype in TYPES
    for work in WORK
    for layout in LAYOUTS
    if (layout == "flat") == (work == "stats")  # kernels.py has the flat sums and scans.
}
