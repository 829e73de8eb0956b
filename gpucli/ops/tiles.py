"""Passes in which each tile needs the total of the tiles before it: see wgsl/lib/tile_prefix.wgsl."""

from typing import NamedTuple

from gpucli.gpu.assembly import Settings
from gpucli.gpu.device import Span
from gpucli.gpu.recorder import Recorder, Value, ceil_div
from gpucli.gpu.tuning import Tuning
from gpucli.ops.base import Items
from gpucli.ops.lines import new_tally
from gpucli.ops.operators import Arithmetic
from gpucli.values.layout import Array, DType, Field, parse_type

COUNTING = Arithmetic("sum", parse_type("u32"), parse_type("u32"))
_STATE_TYPES = {4: "u32", 8: "vec2<u32>", 16: "vec4<u32>"}


def lane_settings(tuning: Tuning) -> Settings:
    if not tuning.subgroups:
        return {"SUBGROUPS": False, "NARROW_VOTES": True, "MIN_LANES": 1}
    return {
        "SUBGROUPS": True,
        "MIN_LANES": tuning.min_lanes,
        "FIXED_LANES": tuning.fixed_lanes,
        "NARROW_VOTES": 0 < tuning.fixed_lanes <= 32,
        "SPINS": tuning.spins,
        "TICKETS": not tuning.starts_in_order,
    }


class TileKernel(NamedTuple):
    shader: str
    settings: Settings
    values: dict[str, Value]
    items: Items
    tile_size: int
    arithmetic: Arithmetic  # How tile totals combine.
    state_bits: int
    written: int = 0  # Bytes, as far as they are known beforehand.
    denormals: str = "none"


class TilesRun(NamedTuple):
    total: Span
    label: str  # Of the pass that wrote the output.


def run_tiles(gpu: Recorder, name: str, kernel: TileKernel, level: int = 0) -> TilesRun:
    """One chained pass where that is exact and subgroups exist; otherwise totals, their scan, and apply."""
    items, size = kernel.items, kernel.arithmetic.state_size
    tiles = max(1, ceil_div(items.capacity, kernel.tile_size))
    settings = {**kernel.settings, **lane_settings(gpu.tuning), "STRIDE": items.stride}
    settings["PLAIN_SUM"] = kernel.arithmetic.name == "sum" and not kernel.arithmetic.rounds and size == 4
    total = gpu.scratch(f"{name}.total.{level}", size)
    values = {**kernel.values, **items.values, "tiles": tiles, "grand_total": total}
    stage, label = "alone", f"{name}.apply.{level}"
    if gpu.tuning.subgroups and not kernel.arithmetic.result.is_float:
        stage, label = "chained", f"{name}.chained.{level}"
        pieces = ceil_div(kernel.state_bits, 30)
        words = max(pieces, gpu.tuning.status_words)
        settings |= {"PIECES": pieces, "STATUS_WORDS": words}
        values["statuses"] = gpu.zeroed(f"{name}.clear", "statuses", 4 * (words * tiles + 1))
    elif tiles > 1:
        stage = "apply"
        totals = Items(gpu.scratch(f"totals.{level}", tiles * size), size, tiles)
        first = gpu.kernel(kernel.shader, {**settings, "STAGE": "totals", "TALLY": False})
        gpu.dispatch(
            f"{name}.totals.{level}", first, tiles, items.nbytes + totals.nbytes, **values, tile_totals=totals.span
        )
        arithmetic = kernel.arithmetic
        above = scan_tiles(gpu, name, totals, arithmetic.result, arithmetic, True, None, kernel.denormals, level + 1)
        values["tile_prefixes"] = above.output
    main = gpu.kernel(kernel.shader, {**settings, "STAGE": stage, "CHAINED": stage == "chained"})
    gpu.dispatch(label, main, tiles, items.nbytes + kernel.written, **values)
    return TilesRun(total, label)


class Scanned(NamedTuple):
    output: Span
    total: Span  # One state, without the carry.
    state: DType
    tally: Span | None
    label: str


def scan_tiles(
    gpu: Recorder,
    name: str,
    items: Items,
    field: Field,
    arithmetic: Arithmetic,
    exclusive: bool,
    carry: Array | None = None,
    denormals: str = "none",
    level: int = 0,
) -> Scanned:
    """Scans a flat array: of items at level 0, and of tile totals above it. `carry` is a partial to fold in first."""
    size = arithmetic.state_size
    monoid = arithmetic.monoid(field, denormals)
    rows = max(1, gpu.tuning.scan_rows * 4 // size)
    output = gpu.scratch(f"scanned.{level}", items.capacity * monoid.output_size(level))
    tally = new_tally(gpu, name) if monoid.tallies else None
    options: Settings = {
        "ROWS": rows,
        "QUADS": True,
        "EXCLUSIVE": exclusive,
        "FILTERED": False,
        "TALLY": monoid.tallies,
        "STATE_TYPE": _STATE_TYPES[size],
        "LIFTS_STATES": bool(monoid.finished_size) and level > 0,  # Other monoids' states are plain values.
    }
    kernel = TileKernel(
        "scan",
        {**monoid.settings, **monoid.output_settings(level), **options},
        {
            "output": output,
            "tally": tally or 0,
            "carry": arithmetic.state_bits(arithmetic.identity if carry is None else carry),
        },
        items,
        4 * rows * gpu.tuning.workgroup_size,
        arithmetic,
        8 * size,
        items.nbytes // items.stride * monoid.output_size(level),
        "keep" if denormals == "keep" else "none",
    )
    total, label = run_tiles(gpu, name, kernel, level)
    return Scanned(output, total.part(0, size), monoid.state, tally, label)
