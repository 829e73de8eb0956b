"""Whole processes on u32 files, start-up included, against the one-liners that they replace. Files are cached."""

import math
from functools import cache, partial

import answers
import numpy as np
from answers import expect
from files import load
from harness import HALF, HAS_CUDA, lower_half

# A peer's arguments are its input and its output.
LOADED = "import sys, numpy as np; a = np.load(sys.argv[1]); "
MAPPED = "import sys, numpy as np; a = np.load(sys.argv[1], mmap_mode='c'); "
CUPY = MAPPED + "import cupy as cp; a = cp.asarray(a); "
ARGMIN = "print(a.argmin())"
THREADED_ARGMIN = MAPPED + (
    "from concurrent.futures import ThreadPoolExecutor as T; parts = np.array_split(a, 16); "
    "at = list(T(16).map(np.argmin, parts)); k = np.argmin([p[i] for p, i in zip(parts, at)]); "
    "print(sum(map(len, parts[:k])) + at[k])"
)
BARE_DISPATCH = """
import numpy, wgpu
device = wgpu.gpu.request_adapter_sync().request_device_sync()
code = '@group(0) @binding(0) var<storage, read_write> a: u32; @compute @workgroup_size(1) fn main() { a = 1u; }'
buffer = device.create_buffer(size=4, usage='STORAGE|COPY_SRC')
pipeline = device.create_compute_pipeline(layout='auto', compute={'module': device.create_shader_module(code=code)})
entries = [{'binding': 0, 'resource': {'buffer': buffer, 'offset': 0, 'size': 4}}]
encoder = device.create_command_encoder()
compute = encoder.begin_compute_pass()
compute.set_pipeline(pipeline)
compute.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
compute.dispatch_workgroups(1)
compute.end()
device.queue.submit([encoder.finish()])
print(device.queue.read_buffer(buffer)[0])
"""


@cache
def warm_up(bench, code):
    """Fills a peer's import and kernel caches."""
    bench.python(code, bench.files.tiny(), bench.files.out)


@cache
def printing_peer(bench, code, path, answer, repeat):
    """A timed peer that should print `answer`."""
    warm_up(bench, code)
    peer = bench.python(code, path, repeat=repeat)
    if peer:
        expect("the peer's answer", int(peer.out), answer)
    return peer


def checked_argmin(bench, path, repeat=3):
    ours = bench.gpucli("argmin", path, repeat=repeat)
    answers.check_argmin(load(path), ours.result)
    return ours


def tiny(bench):
    ours = checked_argmin(bench, bench.files.tiny(), repeat=5)
    bench.table.within(ours, "bare wgpu script", printing_peer(bench, BARE_DISPATCH, bench.files.tiny(), 1, 3), 0.6)


def argmin(bench):
    path = bench.files.uniform(4)
    ours = checked_argmin(bench, path, repeat=5)
    for name, start, repeat, least in (("np.load", LOADED, 1, 2), ("mapped NumPy", MAPPED, 3, 1)):
        if peer := printing_peer(bench, start + ARGMIN, path, ours.result["index"], repeat):
            bench.table.faster(ours, name, peer, least)
    if not peer:
        bench.table.faster(ours, "", None)


def upload(bench):
    path = bench.files.uniform(4)
    results = [bench.once("argmin", path, "--timings").result for _ in range(bench.repeats(3))]
    answers.check_argmin(load(path), results[-1])
    rate = np.median([row["gb_per_s"] for result in results for row in result["passes"] if row["pass"] == "upload"])
    bench.table.add(f"{rate:.1f} GB/s", target="20 GB/s", met=rate >= 20)


def count(bench):
    path = bench.files.uniform(4)
    ours = bench.gpucli("mask", path, "--where", HALF, repeat=5)
    answers.check_mask(load(path), ours.result, keeps=lower_half)
    peer = printing_peer(bench, MAPPED + "print(np.count_nonzero(a < 2**31))", path, ours.result["selected"], 3)
    bench.table.faster(ours, "NumPy", peer, 2)


def to_file(gib, words, check, peers, least, bench):
    path, out = bench.files.uniform(gib), bench.files.out
    ours = bench.gpucli(*words, path, "-o", out)
    check(load(path), ours.result, load(out))
    for name, code in peers.items():
        warm_up(bench, code)
        if peer := bench.python(code, path, out):
            check(load(path), ours.result, load(out))
        if peer or name == "NumPy":
            bench.table.faster(ours, name, peer, least)


def warm(command, check, bench):
    path = bench.files.uniform(4)
    with bench.server():
        ours = bench.gpucli(command, path, repeat=9)
    expect("resident", ours.result["resident"], True)
    check(load(path), ours.result)
    if idle := bench.python("pass", repeat=9):
        extra = 1000 * (ours.seconds - idle.seconds)
        cells = f"{ours.seconds:.3f} s", f"python -c pass {idle.seconds:.3f} s", f"{extra:+.0f} ms", "+40 ms"
        bench.table.add(*cells, met=extra <= 40)
    threaded = printing_peer(bench, THREADED_ARGMIN, path, answers.true_argmin(load(path)), 3)
    bench.table.faster(ours, "NumPy's argmin on 16 threads", threaded, 1)


def size(gib, bench):
    """A point of each line in the chart."""
    path = bench.files.uniform(gib)
    cold = checked_argmin(bench, path)
    with bench.server():
        served = checked_argmin(bench, path, repeat=5)
    timings, index = {"gpucli, cold": cold, "gpucli, warm": served}, cold.result["index"]
    timings["NumPy"] = printing_peer(bench, MAPPED + ARGMIN, path, index, 3)
    timings["NumPy, 16 threads"] = printing_peer(bench, THREADED_ARGMIN, path, index, 3)
    if HAS_CUDA:
        timings["CuPy"] = printing_peer(bench, CUPY + ARGMIN, path, index, 1)
    for name, timed in timings.items():
        if timed:
            bench.table.series.setdefault(name, []).append([gib / bench.files.shrink, round(timed.seconds, 4)])
    bench.table.faster(cold, "mapped NumPy", timings["NumPy"], 2.5 if gib == 16 else None)


def layout(rearrange, bench):
    path = bench.files.uniform(4)
    stored = rearrange(load(path))
    other = bench.files.made("layout.npy", stored.nbytes, lambda unfinished: np.save(unfinished, stored))
    try:
        ours = bench.gpucli("argmin", other)
    finally:
        other.unlink()
    expect("the item at index", stored.flat[ours.result["index"]], stored.min())
    bench.table.within(ours, "plain", checked_argmin(bench, path), 3)


SCAN_PEERS = {"NumPy": MAPPED + "np.save(sys.argv[2], a.cumsum(dtype='u4'))"}
if HAS_CUDA:
    SCAN_PEERS["CuPy"] = CUPY + "cp.save(sys.argv[2], a.cumsum(dtype='u4'))"
COMPACT_PEERS = {"NumPy": MAPPED + "np.save(sys.argv[2], a[a < 2**31])"}
SORT_PEERS = {"NumPy": MAPPED + "np.save(sys.argv[2], a.argsort(kind='stable'))"}
SIZES = {"1MiB": 2**-10, "64MiB": 2**-4, "256MiB": 0.25, "1GiB": 1, "2GiB": 2, "4GiB": 4, "16GiB": 16}

ROWS = {
    "cold/tiny": tiny,
    "cold/argmin": argmin,
    "cold/upload": upload,
    "cold/count": count,
    "cold/scan": partial(
        to_file, 4, ["scan", "--dtype", "u32"], partial(answers.check_scan, dtype="u4"), SCAN_PEERS, 3
    ),
    "cold/compact": partial(
        to_file, 4, ["compact", "--where", HALF], partial(answers.check_compact, keeps=lower_half), COMPACT_PEERS, 6
    ),
    "cold/sort": partial(to_file, 1, ["sort", "--indices"], answers.check_sort_indices, SORT_PEERS, 20),
    "warm/argmin": partial(warm, "argmin", answers.check_argmin),
    "warm/stats": partial(warm, "stats", answers.check_stats),
    "warm/histogram": partial(warm, "histogram", answers.check_histogram),
    **{f"sizes/{name}": partial(size, gib) for name, gib in SIZES.items()},
    "layouts/big-endian": partial(layout, lambda items: items.view(">u4")),
    "layouts/fortran": partial(layout, lambda items: items.reshape(math.isqrt(len(items)), -1).T),
}
