"""Whole processes, start-up included, against the one-liners that they replace. Files are cached."""

import importlib.util
import os
import tempfile
from contextlib import contextmanager

import numpy as np
from harness import BLOCK, by_blocks, gpucli, make_file, peak_mebibytes, profile_row, python, true_argmin

GIB_ITEMS = 1 << 28
HALF = "x < 0x80000000"
HAS_CUPY = importlib.util.find_spec("cupy") is not None
MAPPED = "import numpy as np; a = np.load('{}', mmap_mode='c'); "
THREADED = MAPPED + (
    "from concurrent.futures import ThreadPoolExecutor as T; parts = np.array_split(a, 16); "
    "at = list(T(16).map(np.argmin, parts)); k = np.argmin([p[i] for p, i in zip(parts, at)]); "
    "print(sum(map(len, parts[:k])) + at[k])"
)
CUPY = "import numpy as np, cupy as cp; a = cp.asarray(np.load('{}', mmap_mode='c')); "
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


def faster(table, work, ours, peer_name, peer, least):
    ratio = peer.seconds / ours.seconds
    table.add(
        work,
        f"{ours.seconds:.3f} s",
        f"{peer_name} {peer.seconds:.2f} s",
        f"{ratio:.1f}x faster",
        f"{least}x",
        ratio >= least,
    )


@contextmanager
def server():
    gpucli("serve", "start", "--gpu-memory", "40GiB", repeat=1)
    try:
        yield
    finally:
        gpucli("serve", "stop", repeat=1)


def prepare(folder):
    """Keeps any server of the user's out of the way, and fills the import and shader caches of every peer."""
    os.environ["XDG_RUNTIME_DIR"] = tempfile.mkdtemp()
    tiny = folder / "tiny.npy"
    make_file(tiny, 1024)
    for words in (
        ["argmin"],
        ["mask", "--where", HALF],
        ["scan", "--dtype", "u32"],
        ["compact", "--where", HALF],
        ["sort", "--indices"],
    ):
        gpucli(*words, tiny, repeat=1)
    python(THREADED.format(tiny))
    if HAS_CUPY:
        python(CUPY.format(tiny) + "a.argmin(); a.cumsum(dtype='u4')")
    return tiny


def cold(folder, scale, table):
    tiny, path, out = prepare(folder), folder / "4.npy", folder / "out.npy"
    data = make_file(path, 4 * GIB_ITEMS // scale)

    def remove_output():
        out.unlink(missing_ok=True)

    assert python(BARE_DISPATCH).out == "1"
    ours, bare = gpucli("argmin", tiny, repeat=5), python(BARE_DISPATCH, repeat=3)
    assert ours.result["index"] == np.load(tiny).argmin()
    ratio = ours.seconds / bare.seconds
    table.add(
        "argmin, tiny file",
        f"{ours.seconds:.3f} s",
        f"bare wgpu script {bare.seconds:.2f} s",
        f"{ratio:.2f}x the time",
        "0.6x",
        ratio <= 0.6,
    )

    ours = gpucli("argmin", path, repeat=5)
    loaded, mapped = (
        python(f"import numpy as np; print(np.load('{path}').argmin())"),
        python(MAPPED.format(path) + "print(a.argmin())", 3),
    )
    assert ours.result["index"] == int(loaded.out) == int(mapped.out)
    faster(table, "argmin", ours, "np.load", loaded, 2)
    faster(table, "argmin", ours, "mapped NumPy", mapped, 1)
    rates = [profile_row(gpucli("argmin", path, "--timings", repeat=1).result, "upload")["gb_per_s"] for _ in range(3)]
    table.add("upload from a cached file", f"{np.median(rates):.1f} GB/s", target="20 GB/s", met=np.median(rates) >= 20)

    ours, peer = (
        gpucli("mask", path, "--where", HALF, repeat=5),
        python(MAPPED.format(path) + "print(np.count_nonzero(a < 2**31))", 3),
    )
    assert ours.result["selected"] == int(peer.out)
    faster(table, "count of matches", ours, "NumPy", peer, 2)

    def to_file(work, words, source, peers):
        ours = gpucli(*words, source, "-o", out, before=remove_output)
        written = np.load(out, mmap_mode="r")
        for name, code, least in peers:
            peer = python(code.format(source, out), before=remove_output)
            expected = np.load(out, mmap_mode="r")
            assert len(written) == len(expected)
            assert all(
                np.array_equal(written[at : at + BLOCK], expected[at : at + BLOCK])
                for at in range(0, len(written), BLOCK)
            )
            faster(table, work, ours, name, peer, least)
        remove_output()

    peers = [("NumPy", MAPPED + "np.save('{}', a.cumsum(dtype='u4'))", 3)]
    peers += [("CuPy", CUPY + "cp.save('{}', a.cumsum(dtype='u4'))", 3)] * HAS_CUPY
    to_file("scan --dtype u32 to a file", ["scan", "--dtype", "u32"], path, peers)
    to_file(
        "compact half to a file",
        ["compact", "--where", HALF],
        path,
        [("NumPy", MAPPED + "np.save('{}', a[a < 2**31])", 6)],
    )
    make_file(folder / "1.npy", len(data) // 4)
    to_file(
        "sort --indices, 1 GiB",
        ["sort", "--indices"],
        folder / "1.npy",
        [("NumPy", MAPPED + "np.save('{}', a.argsort(kind='stable'))", 20)],
    )


def warm(folder, scale, table):
    prepare(folder)
    path = folder / "4.npy"
    data = make_file(path, 4 * GIB_ITEMS // scale)
    idle, threaded = python("pass", 9), python(THREADED.format(path), 3)
    low, high = min(by_blocks(np.min, data)), max(by_blocks(np.max, data))
    checks = {
        "argmin": lambda result: result["index"] == int(threaded.out),
        "stats": lambda result: abs(result["mean"] * len(data) / sum(by_blocks(np.sum, data)) - 1) < 1e-5,
        "histogram": lambda result: (
            result["counts"] == sum(by_blocks(lambda block: np.histogram(block, 10, (low, high))[0], data)).tolist()
        ),
    }
    with server():
        for command, is_right in checks.items():
            gpucli(command, path, repeat=1)
            ours = gpucli(command, path, repeat=9)
            assert ours.result["resident"] and is_right(ours.result)
            extra = 1000 * (ours.seconds - idle.seconds)
            table.add(
                f"warm {command}",
                f"{ours.seconds:.3f} s",
                f"python -c pass {idle.seconds:.3f} s",
                f"{extra:+.0f} ms",
                "+40 ms",
                extra <= 40,
            )
            faster(table, f"warm {command}", ours, "NumPy's argmin on 16 threads", threaded, 1)


def sizes(folder, scale, table):
    """argmin against file size, for the chart."""
    prepare(folder)
    peers = {"NumPy": MAPPED + "print(a.argmin())", "NumPy, 16 threads": THREADED}
    peers |= {"CuPy": CUPY + "print(a.argmin())"} if HAS_CUPY else {}
    files = {gib: folder / f"{gib}.npy" for gib in (2**-10, 2**-4, 0.25, 1, 2, 4, 16)}
    answers, timings = {}, {}
    for gib, path in files.items():
        answers[gib] = true_argmin(make_file(path, int(gib * GIB_ITEMS) // scale))
        timings["gpucli, cold", gib] = gpucli("argmin", path)
        timings |= {(name, gib): python(code.format(path), 1 if name == "CuPy" else 3) for name, code in peers.items()}
    with server():
        for gib, path in files.items():
            gpucli("argmin", path, repeat=1)
            timings["gpucli, warm", gib] = gpucli("argmin", path, repeat=5)
    for (name, gib), timed in timings.items():
        assert answers[gib] == (timed.result["index"] if name.startswith("gpucli") else int(timed.out))
        table.series.setdefault(name, []).append([gib / scale, round(timed.seconds, 4)])
    faster(table, "argmin, 16 GiB", timings["gpucli, cold", 16], "mapped NumPy", timings["NumPy", 16], 2.5)


def scaling(folder, scale, table):
    """Peak host memory, and how time grows."""
    prepare(folder)
    files = {gib: folder / f"{gib}.npy" for gib in (1, 4, 16)}
    for gib, path in files.items():
        make_file(path, gib * GIB_ITEMS // scale)
    discard = ["-o", os.devnull]
    for words in (
        ["argmin"],
        ["mask", "--where", HALF, *discard],
        ["scan", *discard],
        ["reduce"],
        ["stats"],
        ["compact", "--where", HALF, *discard],
        ["histogram"],
        ["rle", *discard],
    ):
        small, large = (peak_mebibytes(*words, files[gib]) for gib in (4, 16))
        counts = (gib * GIB_ITEMS // scale for gib in (1, 10))
        one, ten = (
            profile_row(gpucli(*words, files[16], "--count", n, "--timings", repeat=1).result, "wall")["median_ns"]
            for n in counts
        )
        table.add(
            f"{words[0]}: peak memory",
            f"{large:.0f} MiB on 16 GiB",
            f"{small:.0f} MiB on 4 GiB",
            "",
            "1 GiB",
            large < 1024,
        )
        table.add(
            f"{words[0]}: 10 GiB against 1",
            f"{ten / 1e9:.2f} s",
            f"{one / 1e9:.2f} s",
            f"{ten / one:.1f}x the time",
            "10x",
            ten <= 10 * one,
        )
    table.add(
        "sort --indices: peak memory", f"{peak_mebibytes('sort', '--indices', *discard, files[1]):.0f} MiB on 1 GiB"
    )


def layouts(folder, scale, table):
    prepare(folder)
    side = int((4 * GIB_ITEMS // scale) ** 0.5)
    data = make_file(folder / "4.npy", 4 * GIB_ITEMS // scale)[: side * side]
    plain = gpucli("argmin", folder / "4.npy")
    for name, stored in (("big-endian", data.view(">u4")), ("Fortran-order", data.reshape(side, side).T)):
        np.save(folder / "layout.npy", stored)
        gpucli("argmin", folder / "layout.npy", repeat=1)
        ours = gpucli("argmin", folder / "layout.npy")
        assert stored.flat[ours.result["index"]] == stored.min()
        ratio = ours.seconds / plain.seconds
        table.add(
            f"argmin, {name}",
            f"{ours.seconds:.3f} s",
            f"plain {plain.seconds:.3f} s",
            f"{ratio:.2f}x the time",
            "3x",
            ratio <= 3,
        )
    (folder / "layout.npy").unlink()
