"""Passes in which each tile needs the total of the tiles before it: see wgsl/scan/tile_prefix.wgsl."""

from typing import NamedTuple

from gpucli.expr.costs import affordable_copies
from gpucli.expr.query import Query
from gpucli.gpu.assembly import Settings
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Input, Inputs, Recording
from gpucli.gpu.tuning import Tuning
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.timeline import GpuPass
from gpucli.passes.items import Items
from gpucli.passes.monoid import NO_CARRY, Carry, Monoid, elements_reader, new_tallies, team_settings

STATUS_BITS = 30  # Of a State, in each word that a chained tile publishes.


class TileKernel(NamedTuple):
    """A shader that includes wgsl/scan/tile_prefix.wgsl, and all that it needs but for that file's own."""

    shader: str
    settings: Settings
    inputs: Inputs
    items: Items
    tile_size: int  # In items.
    monoid: Monoid  # How tile totals combine.
    state_bits: int  # How many of a State's bits a tile must publish.
    written: int = 0  # Bytes, as far as they are known beforehand.


class TilesRun(NamedTuple):
    total: Span  # One State.
    record: GpuPass  # Of the pass that wrote the output.


class ScannedTiles(NamedTuple):
    output: Span
    total: Span  # One State, without the carry. Of no items, it is the identity.
    tallies: Span | None  # One Tally, if the monoid keeps any.
    record: GpuPass


def run_tiles(gpu: Recording, label: str, kernel: TileKernel, level: int = 0) -> TilesRun:
    """Runs the kernel on every tile: in one pass where tiles can look back, else as totals, their scan, and apply.

    No items still make one tile, so the total is always written. `level` counts scans of totals, for the labels.
    """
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
    """That of the pass that writes the output. Look-backs need subgroups, and a State that fits a Wide."""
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

    The monoid must be a vector, and so commute. The query must have no conditions: compact the items first. The scan
    starts from `carry`, which is one State or none. `into` gives an output and tallies to use, in place of new ones;
    that output needs room for whole quads.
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
        "scan/scan",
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
