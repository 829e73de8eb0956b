"""`argmin` of u32 as a whole process at the extremes of size, where start-up or the upload is all of the time."""

import math
from functools import cache, partial

import answers
import numpy as np
from answers import expect
from files import load
from harness import HAS_CUDA

# A peer's arguments are its input and its output.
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


def large(bench):
    path = bench.files.uniform(16)
    ours = checked_argmin(bench, path)
    peers = {"NumPy": MAPPED + ARGMIN, "NumPy on 16 threads": THREADED_ARGMIN}
    if HAS_CUDA:
        peers["CuPy"] = CUPY + ARGMIN
    for name, code in peers.items():
        bench.table.faster(ours, name, printing_peer(bench, code, path, ours.result["index"], 1 if "Cu" in name else 3))
    with bench.server():
        served = checked_argmin(bench, path)
    expect("resident", served.result["resident"], True)
    bench.table.within(served, "no server", ours, 1, "served")


def upload(bench):
    path = bench.files.uniform(4)
    results = [bench.once("argmin", path, "--timings").result for _ in range(bench.repeats(3))]
    answers.check_argmin(load(path), results[-1])
    rate = np.median([row["gb_per_s"] for result in results for row in result["passes"] if row["pass"] == "upload"])
    bench.table.add(f"{rate:.1f} GB/s", target="20 GB/s", met=rate >= 20)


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


ROWS = {
    "argmin/tiny": tiny,
    "argmin/16GiB": large,
    "argmin/upload": upload,
    "argmin/big-endian": partial(layout, lambda items: items.view(">u4")),
    "argmin/fortran": partial(layout, lambda items: items.reshape(math.isqrt(len(items)), -1).T),
}
