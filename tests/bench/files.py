"""The benchmark's data files. Each is written on all cores when a row first needs it, and then reused."""

import json
import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

GIB = 1 << 30
BLOCK = 1 << 22  # Items that one thread makes at a time, from one seed.
ITEM_SIZES = {"F16": 2, "BF16": 2, "F32": 4, "F64": 8}


class Files:
    def __init__(self, folder, shrink=1):
        self.folder, self.shrink = Path(folder, f"gpucli-bench-{shrink}").absolute(), shrink
        self.folder.mkdir(parents=True, exist_ok=True)
        self.out = self.folder / "out.npy"  # Where commands write.
        self.in_use = set()  # These are not deleted to make room.

    def fewer(self, count):
        """For rows of many arrays, which shrink as much in number as in size."""
        return max(1, count // math.isqrt(self.shrink))

    def made(self, name, nbytes, write):
        """A file or folder of about `nbytes`, which `write(path)` makes unless an earlier row or run has."""
        path, unfinished = self.folder / name, self.folder / f"unfinished-{name}"
        self.in_use.add(path)
        if not path.exists():
            _remove(unfinished)
            self._make_room(nbytes + 5 * GIB // self.shrink)  # Outputs need room too.
            write(unfinished)
            unfinished.rename(path)
        return path

    def uniform(self, gib, dtype="u4", columns=None):
        """A .npy of uniform random u4 or f4 items, the same for any size as far as they go."""
        count = int(gib * GIB) // 4 // self.shrink
        shape = (count // columns, columns) if columns else (count,)
        name = f"{dtype}-{'x'.join(map(str, shape))}.npy"
        return self.made(name, 4 * count, lambda path: _write_uniform(path, dtype, shape))

    def derived(self, name, original, dtype, make):
        """A .npy whose blocks are `make(items, positions)` of those of a flat one."""
        items, size = load(original), np.dtype(dtype).itemsize

        def write(path):
            offset = np.lib.format.open_memmap(path, "w+", dtype, items.shape).offset

            def write_block(start):
                block = items[start : start + BLOCK]
                made = make(block, np.arange(start, start + len(block)))
                write_at(path, offset + size * start, np.ascontiguousarray(made, dtype))

            in_parallel(write_block, range(0, len(items), BLOCK))

        return self.made(f"{name}-{original.name}", size * len(items), write)

    def disturbed(self, gib):
        """The uniform f4 items, each changed by a few parts in a million, as another kernel's results might be."""

        def disturb(items, positions):
            return items * (1 + 8e-6 * (np.random.default_rng(positions[0] + 1).random(len(items), "f4") - 0.5))

        return self.derived("disturbed", self.uniform(gib, "f4"), "f4", disturb)

    def tiny(self):
        return self.made("tiny.npy", 4096, lambda path: _write_uniform(path, "u4", (1024,)))

    def remove_output(self):
        self.out.unlink(missing_ok=True)

    def _make_room(self, nbytes):
        for path in sorted(set(self.folder.iterdir()) - self.in_use, key=_size, reverse=True):
            if shutil.disk_usage(self.folder).free >= nbytes:
                return
            _remove(path)


def _size(path):
    return sum(map(_size, path.iterdir())) if path.is_dir() else path.stat().st_size


def _remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def load(path):
    return np.load(path, mmap_mode="r")


def in_parallel(function, jobs):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, jobs))


def write_at(path, offset, items):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(items)


def _write_uniform(path, dtype, shape):
    offset, count = np.lib.format.open_memmap(path, "w+", dtype, shape).offset, math.prod(shape)

    def write(start):
        generator, size = np.random.default_rng(start), min(BLOCK, count - start)
        block = generator.random(size, "f4") if dtype == "f4" else generator.integers(0, 2**32, size, "u4")
        write_at(path, offset + 4 * start, block)

    in_parallel(write, range(0, count, BLOCK))


def safetensors_header(dtype, shapes):
    """The bytes before the data, for tensors that follow one another in the order of `shapes`."""
    entries, end = {}, 0
    for name, shape in shapes.items():
        begin, end = end, end + ITEM_SIZES[dtype] * math.prod(shape)
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-(8 + len(text)) % 256)
    return len(text).to_bytes(8, "little") + text


def stored_as(dtype, floats):
    """Floats in a safetensors type. NumPy has no bf16, which is the upper half of an f32."""
    if dtype == "BF16":
        return (floats.astype("f4", copy=False).view("u4") >> 16).astype("u2")
    return floats.astype(f"f{ITEM_SIZES[dtype]}", copy=False)
