"""Kernel times on resident data, by GPU timestamps, against CUB in the same run."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
from harness import by_blocks, in_process, make_file, profile_row

HALF = "x < 0x80000000"


def cub_times(folder, path, data):
    """Milliseconds and a check value by primitive, or nothing where there is no CUDA."""
    if not (shutil.which("nvcc") and shutil.which("nvidia-smi")):
        return {}
    program = folder / "cub_peer"
    if not program.exists():
        source = Path(__file__).with_name("cub_peer.cu")
        subprocess.run(["nvcc", "-O3", "-std=c++17", "-arch=native", source, "-o", program], check=True)
    lines = subprocess.check_output([program, path, str(data.offset), str(len(data))], text=True).splitlines()
    return {name: (float(time), int(value)) for name, time, value in map(str.split, lines)}


def run(folder, scale, table):
    count = (1 << 28) // scale
    path, out = folder / "kernels.npy", folder / "out.npy"
    data = make_file(path, count)
    cub = cub_times(folder, path, data)

    def measure(*words):
        # --chunk-size keeps float passes, too, in one piece.
        result = in_process(
            "profile", *words, "--repeat", 31, "--warmup", 0.5, "--chunk-size", "1GiB", "--gpu-memory", "32GiB"
        )
        return result, profile_row(result, "dispatch")["median_ns"] / 1e6

    def against_cub(work, ours, name, most, check=None):
        if name not in cub:
            return table.add(work, f"{ours:.3f} ms")
        peer, value = cub[name]
        assert check in (None, value), f"CUB's {name} gave {value}, not {check}"
        return table.add(
            work, f"{ours:.3f} ms", f"CUB {peer:.3f} ms", f"{ours / peer:.2f}x", f"{most}x", ours <= most * peer
        )

    def against_copy(work, result, ours, useful_bytes, least):
        row = profile_row(result, "dispatch")
        copy = row["gb_per_s"] / row["pct_of_copy"] * 100
        share = useful_bytes / ours / 1e6 / copy
        table.add(work, f"{ours:.3f} ms", f"copy {copy:.0f} GB/s", f"{share:.0%}", f"{least:.0%}", share >= least)

    def written():
        array = np.load(out, mmap_mode="c")
        out.unlink()
        return array

    result, ours = measure("argmin", path)
    assert result["index"] == data.argmin()
    against_cub("argmin", ours, "argmin", 1.0, result["index"])

    result, ours = measure("argmin", path, "--layout", "key:u32,value:u32", "--offset", data.offset)
    assert result["index"] == ((data[::2].astype("u8") << 32) | data[1::2]).argmin()
    against_cub("argmin, half as many key-value records", ours, "argmin", 1.05)

    rows = 1 << (count.bit_length() - 1) // 2
    square = make_file(folder / "square.npy", count, shape=(rows, count // rows))
    _, ours = measure("argmin", folder / "square.npy", "--axis", 1, "-o", out)
    assert np.array_equal(written(), square.argmin(1))
    against_cub("argmin along the rows of a square", ours, "argmin", 1.25)

    result, ours = measure("reduce", path)
    assert result["value"] == data.sum()
    against_cub("sum, widened to u64", ours, "sum", 1.0, result["value"] % 2**32)

    mask = data < 2**31
    result, ours = measure("mask", path, "--where", HALF, "-o", out)
    assert np.array_equal(written(), mask)
    against_copy("mask", result, ours, 5 * count, 0.85)

    sums = data.cumsum()
    result, ours = measure("scan", path, "--dtype", "u32", "-o", out)
    assert np.array_equal(written(), sums.astype("u4"))
    against_cub("scan, wrapping", ours, "scan", 1.05, result["total"])

    result, ours = measure("scan", path, "-o", out)
    assert np.array_equal(written(), sums)
    against_copy("scan, widened to u64", result, ours, 12 * count, 0.55)

    sums = make_file(folder / "floats.npy", count, "f4").cumsum(dtype="f8")
    result, ours = measure("scan", folder / "floats.npy", "-o", out)
    assert np.all(np.abs(written() - sums) <= 2e-6 * sums)
    against_copy("scan, f32", result, ours, 8 * count, 0.55)

    result, ours = measure("compact", path, "--where", HALF, "-o", out)
    assert np.array_equal(written(), data[mask])
    against_cub("compact, keeping half", ours, "compact", 1.1, result["selected"])

    result, spread = measure("histogram", path, "--bins", 256, "--range", 0, 2**32)
    assert result["counts"] == sum(by_blocks(lambda block: np.bincount(block >> 24, minlength=256), data)).tolist()
    against_cub("histogram, 256 bins", spread, "histogram", 1.0, result["counts"][0])
    result, ours = measure("histogram", path, "--bins", 256, "--range", 0, 2**40)
    assert result["counts"][0] == count
    against_cub("histogram, all in one bin", ours, "histogram", 2.0)

    result, ours = measure("rle", path, "-o", out)
    runs, ends = written(), np.flatnonzero(np.append(data[1:] != data[:-1], True))
    assert np.array_equal(runs["value"], data[ends]) and np.array_equal(runs["length"], np.diff(ends, prepend=-1))
    against_cub("rle, random items", ours, "rle", 1.25, result["runs"])

    _, ours = measure("sort", path, "-o", out)
    ordered = np.sort(data)
    assert np.array_equal(written(), ordered)
    against_cub("sort, keys", ours, "sort", 1.25, ordered[count // 2])

    _, ours = measure("sort", path, "--indices", "-o", out)
    order = written()
    assert np.array_equal(np.concatenate(by_blocks(data.take, order)), ordered)
    assert np.all((ordered[1:] > ordered[:-1]) | (order[1:] > order[:-1]))
    against_cub("sort, keys with positions", ours, "pairs", 1.5, order[count // 2])
