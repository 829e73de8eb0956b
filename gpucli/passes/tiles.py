"""Passes in which each tile needs the total of the tiles before it: see wgsl/lib/tile_prefix.wgsl."""

from typing import NamedTuple

from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Input, Inputs, Recording
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.timeline import GpuPass
from gpucli.passes.items import Items
from gpucli.passes.monoid import NO_CARRY, Carry, Monoid, elements_reader, new_tallies, team_settings
from gpucli.values.costs import affordable_copies
from gpucli.values.query import Query

STATUS_BITS = 30  # Of a State, in each word that a chained tile publishes.


class TileKernel(NamedTuple):
    shader: str
    settings: Settings
    inputs: Inputs
    items: Items
    tile_size: int
    monoid: Monoid  # How tile totals combine.
    state_bits: int
    written: int = 0  # Bytes, as far as they are known beforehand.


class TilesRun(NamedTuple):
    total: Span  # One State.
    record: GpuPass  # Of the pass that wrote the output.


class ScannedTiles(NamedTuple):
    output: Span
    total: Span  # One State, without the carry.
    tallies: Span | None
    record: GpuPass


def run_tiles(gpu: Recording, label: str, kernel: TileKernel, level: int = 0) -> TilesRun:
    """One pass where tiles can look back; otherwise totals, their scan, and apply."""
    items, monoid, size = kernel.items, kernel.monoid, kernel.monoid.state.itemsize
    tiles = ceil_div(items.capacity, kernel.tile_size) or 1
    settings = {**kernel.settings, **team_settings(gpu.tuning, gpu.tuning.subgroups)}
    total = gpu.buffer(size)
    inputs: dict[str, Input] = {**kernel.inputs, "tiles": tiles, "grand_total": total, "tile_prefixes": bytes(size)}
    stage = _stage(gpu.tuning, monoid)
    if stage != "apply":
        parts = ceil_div(kernel.state_bits, STATUS_BITS)
        levels = _tree_levels(gpu.tuning, size * kernel.tile_size) if stage == "tree" else 1
        words = max(levels * parts, gpu.tuning.status_words)
        settings |= {"STATUS_PARTS": parts, "STATUS_WORDS": words, "TREE_LEVELS": levels}
        inputs["statuses"] = gpu.zeroed(
            f"{label}.tree.clear" if stage == "tree" else f"{label}.clear", 4 * (words * tiles + 1)
        )
    elif tiles > 1:
        totals = Items.of(gpu.buffer(tiles * size), size, tiles)
        first = gpu.kernel(kernel.shader, {**settings, "STAGE": "totals", "TALLY": False})
        traffic = items.nbytes + totals.nbytes
        gpu.dispatch(f"{label}.totals.{level}", first, tiles, traffic, **inputs, tile_totals=totals.span)
        inputs["tile_prefixes"] = scan_tiles(gpu, label, totals, None, monoid, level=level + 1).output
    main = gpu.kernel(kernel.shader, {**settings, "STAGE": stage})
    record = gpu.dispatch(f"{label}.{stage}.{level}", main, tiles, items.nbytes + kernel.written, **inputs)
    return TilesRun(total.part(0, size), record)


def _stage(tuning: Tuning, monoid: Monoid) -> str:
    if not tuning.subgroups or monoid.state.itemsize > 8:
        return "apply"
    if monoid.is_exact:
        return "chained"
    return "tree" if tuning.starts_in_order and not monoid.is_costly else "apply"


def _tree_levels(tuning: Tuning, tile_bytes: int) -> int:
    """Enough for the most tiles that any chunk can have, so that all sizes share a kernel."""
    most_tiles = tuning.max_binding // tile_bytes
    return ceil_div(most_tiles.bit_length(), tuning.min_lanes.bit_length() - 1)


def scan_tiles(
    gpu: Recording,
    label: str,
    items: Items,
    query: Query | None,
    monoid: Monoid,
    exclusive: bool = True,
    carry: Carry = NO_CARRY,
    level: int = 0,
    into: tuple[Span, Span | None] | None = None,
) -> ScannedTiles:
    """Scans a flat array into finished results, or with no query, States into States.

    `into` gives an output and tallies to use, in place of new ones.
    """
    finish, size = query is not None, monoid.state.itemsize
    rows = min(2, gpu.tuning.scan_rows) if monoid.is_costly or not finish else max(1, gpu.tuning.scan_rows * 4 // size)
    # A row is a quad, loaded once for whole tiles and once for the last.
    rows = max(1, affordable_copies(query, 8 * rows) // 8)
    output_size = monoid.output_size(finish)
    output, tallies = into or (
        gpu.buffer(items.capacity * output_size),
        new_tallies(gpu, label) if monoid.tallies and finish else None,
    )
    settings, inputs = elements_reader(gpu, label, items, query, monoid, True, finish)
    own: Settings = {"ROWS": rows, "EXCLUSIVE": exclusive, "TALLY": bool(tallies), "OUTPUT_WORDS": output_size // 4}
    kernel = TileKernel(
        "scan",
        {**settings, **own},
        {**inputs, "output": output, "tallies": tallies or 0, **carry.inputs(monoid)},
        items,
        4 * rows * gpu.tuning.workgroup_size,
        monoid,
        8 * size,
        items.known_count * output_size,
    )
    total, record = run_tiles(gpu, label, kernel, level)
    return ScannedTiles(output, total, tallies, record)
