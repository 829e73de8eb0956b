"""What is checked: command lines that between them run every shader in wgsl/, and the files that they read."""

import shlex
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpucli.gpu.tuning import Tuning
from gpucli.passes import radix
from gpucli.types.blocks import GGUF_FORMATS
from gpucli.types.elements import Array

_CHUNK = "256KiB"
_LENGTH = 2 * 65536 + 1  # Two chunks of 32-bit items, and one item more.
_WHOLE_TILES = 32768  # A multiple of every kernel's tile but the sort's, which depends on the adapter's limits.
_VERIFY = f"--verify --chunk-size {_CHUNK}"


class Case(NamedTuple):
    """It passes if each line exits 0 with nothing on stderr. A line checks itself, by --verify, --expect or compare."""

    lines: tuple[str, ...]
    needs_f64: bool = False
    at_tile_ends: bool = False  # Each line also runs on just so many items that they end around the end of a tile.

    def command_lines(self, tuning: Tuning) -> Iterator[list[str]]:
        for words in map(shlex.split, self.lines):
            yield words
            if self.at_tile_ends:
                end = 3 * radix.tile_size(tuning, 4) if words[0] == "sort" else _WHOLE_TILES
                yield from ([*words, "--count", str(count)] for count in (1, end - 1, end, end + 1))


def _verified(*lines: str, needs_f64: bool = False) -> Case:
    return Case(tuple(f"{line} {_VERIFY}" for line in lines), needs_f64)


def _at_tile_ends(line: str) -> Case:
    return _verified(line)._replace(at_tile_ends=True)


def _not_finite(file: str) -> Case:
    """WGSL lets a driver assume that there are none, but kernels carry them through its additions and products."""
    return _verified(
        f"cat {file} --map 'x * 0 + x'",
        f"mask {file} --where 'isinf(x + x) and isinf(x * x)' --expect 'selected == 7'",  # --verify allows the largest.
        f"scan {file} --axis 1",
    )


CASES = {
    "argmin": _at_tile_ends("argmin special.npy --skip-nan"),
    "argmax of records": _verified("argmax pairs.kv"),
    "argmin along an axis": _verified("argmin rows.npy --axis 1", "argmin rows.npy --axis 0"),
    "sum of columns": _verified("reduce quads.npy --axis 0"),
    "two axes, and a broadcast": _verified("reduce box.npy --axis 0,2 --with w=weights.npy --map 'x * w[:, None]'"),
    "segments": _verified("argmin special.npy --offsets offsets.npy", "scan i32.npy --offsets offsets.npy"),
    "logsumexp": _verified("reduce rows.npy --op logsumexp --axis 1"),
    "aggregates in expressions": _verified(
        "reduce rows.npy --axis 1 --agg 'n = norm(x - mean(x)), a = average(x, abs(x)), median(x)'",
        "cat f32.npy --offsets short.npy --count 45057 --map 'x / norm(x)'",
        "mask f32.npy --by u8.npy --count 45057 --where 'x == max(x)'",
    ),
    "integer sum": _at_tile_ends("reduce i32.npy"),
    "float sum": _verified("reduce f32.npy", "reduce tiny.npy", "reduce special.npy"),
    "NaN and infinities": _not_finite("not_finite.npy"),
    "NaN and infinities of f64": _not_finite("not_finite_f64.npy")._replace(needs_f64=True),
    "float product": _verified("reduce near_one.npy --op prod"),
    "stats": _verified("stats special.npy", "stats near_one.npy"),
    "stats of f16": _verified("stats f16.npy"),
    "stats of f64": _verified("stats f64.npy", needs_f64=True),
    "many small arrays": Case(("compare many.npz last_differs.npz --atol 1 --expect 'max_abs == 1'",)),
    "percentiles": _verified("stats special.npy --percentiles 1,50,99.9"),
    "histogram": _verified("histogram special.npy --bins 100 --range -3 3", "histogram u8.npy --bins 7"),
    "mask": _at_tile_ends("mask special.npy --where '-1 < x <= 0 or isnan(x)' --as bits"),
    "compact": _at_tile_ends("compact i32.npy --where 'x > 0'"),
    "integer scan": _at_tile_ends("scan i32.npy"),
    "float scan": _at_tile_ends("scan f32.npy"),
    "f64 scan": _verified("scan f64.npy --exclusive", needs_f64=True),
    "scan along an axis": _verified("scan rows.npy --axis 1", "scan rows.npy --axis 0"),
    "sort": _at_tile_ends("sort special.npy"),
    "sort with indices": _verified("sort i64.npy --indices --descending --count 45057"),
    "sort along an axis": _verified("sort rows.npy --axis 1 --indices", "sort rows.npy --axis 1 --top 3"),
    "percentiles along an axis": _verified("stats rows.npy --axis 1 --percentiles 50"),
    "rle": _at_tile_ends("rle runs.npy"),
    "sum by key": _verified("reduce f32.npy --by u8.npy"),
    "argmin by key": _verified("argmin special.npy --by u8.npy --skip-nan"),
    "scan by key": _verified("scan i32.npy --by u8.npy --count 45057"),
    "take": _verified("take i32.npy --at order.npy"),
    "compare": Case((f"compare f32.npy nearly.npy --rtol 1e-3 {_VERIFY}",)),
    "float functions": _verified("cat special.npy --map 'sqrt(abs(x)) / 3 + log(x) - exp(round(x))'"),
    "angles and powers": _verified(
        "cat special.npy --map 'sin(x * 1e5) + cos(x % 0.3) + tanh(x) + log1p(abs(x) ** x)'"
    ),
    "integer functions": _verified("cat i64.npy --map 'x // 1000003 * x ^ (x >> 7)'"),
    "narrow floats": _verified("cat special.npy --map 'max(f32(bf16(x)), f32(f8_e4m3(x)))'"),
    "quantised blocks": _verified("cat blocks.gguf -o blocks.npz", "stats scaled.npz --dequantize"),
    "render": _verified("render rows.npy -o levels.npy"),
    "a user's operator": Case((f"scan order.npy --op-file largest.wgsl --expect 'total == {_LENGTH - 1}'",)),
    "a user's shader": Case(("run double.wgsl -i order.npy -o got.npy", "compare got.npy doubled.npy")),
    "profile": Case(("profile reduce i32.npy --repeat 1 --warmup 0 --verify",)),
}

_SHADERS = {
    "largest.wgsl": """
alias Item = u32;
fn identity() -> Item { return 0u; }
fn combine(a: Item, b: Item) -> Item { return max(a, b); }
""",
    "double.wgsl": """
@group(0) @binding(0) var<storage, read> given: array<u32>;
@group(0) @binding(1) var<storage, read_write> doubled: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < arrayLength(&given) { doubled[id.x] = 2u * given[id.x]; }
}
""",
}


def write_files(folder: Path) -> None:
    """The same ones every time."""
    random = np.random.default_rng(0)
    normal = random.standard_normal(_LENGTH, np.float32)
    special = normal.copy()
    special[1::37] = random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45], len(special[1::37]))
    small = random.integers(0, 3, _LENGTH, np.uint8)
    order = random.permutation(_LENGTH).astype(np.uint32)
    arrays: dict[str, Array] = {
        "f32": normal,
        "nearly": normal * np.float32(1.0001),
        "special": special,
        "not_finite": _each_way_to_lose_a_number(np.float32),
        "not_finite_f64": _each_way_to_lose_a_number(np.float64),
        "tiny": normal * np.float32(1e-40),
        "near_one": 1 + normal / 1000,
        "f16": (special / 1000).astype(np.float16),
        "f64": random.standard_normal(_LENGTH),
        "rows": normal[: 171 * 765].reshape(171, 765),
        "quads": normal[:-1].reshape(-1, 8),  # Its columns are folded four abreast.
        "box": normal[:-1].reshape(32, 128, 32),
        "weights": normal[:128],
        "offsets": np.array([0, 0, 1, 9, 1000, 1257, 40000, 40000, _LENGTH]),
        "short": np.array([0, 0, 1, 9, 1000, 1257, 40000, 40000, 45057]),
        "u8": small,
        "runs": small.astype(np.uint32),
        "i32": random.integers(-(2**31), 2**31, _LENGTH, np.int32),
        "i64": random.integers(-(2**63), 2**63, _LENGTH, np.int64),
        "order": order,
        "doubled": 2 * order,
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    many = np.split(small, [1, 4, 1000, 1257, 40000])
    np.savez(folder / "many.npz", *many)
    np.savez(folder / "last_differs.npz", *(np.append(part[:-1], part[-1:] + 1) for part in many))
    random.integers(0, 1000, 2 * _LENGTH).astype("<u4").tofile(folder / "pairs.kv")
    np.savez(folder / "scaled.npz", weight=small[:-1].view(np.int8).reshape(-1, 256), weight_scale=normal[:512])
    (folder / "blocks.gguf").write_bytes(_gguf_of_every_type(random))
    for name, text in _SHADERS.items():
        (folder / name).write_text(text)


def _each_way_to_lose_a_number(real: type[np.floating]) -> Array:
    """Rows whose sums carry an infinity or NaN along, or make one."""
    largest = np.finfo(real).max
    return np.array([[1, np.inf, 1], [1, -np.inf, 1], [1, np.nan, 1], [np.inf, -np.inf, 1], [largest] * 3], real)


def _gguf_of_every_type(random: np.random.Generator) -> bytes:
    """Its blocks are random bytes, so some of their scales are NaN or denormal."""
    header, data = b"GGUF" + struct.pack("<I2Q", 3, len(GGUF_FORMATS), 0), b""
    for number, (name, items, size, _) in GGUF_FORMATS.items():
        header += struct.pack(f"<Q{len(name)}sIQIQ", len(name), name.encode(), 1, 256 * items, number, len(data))
        data += random.bytes(256 * size)
    return header + bytes(-len(header) % 32) + data
