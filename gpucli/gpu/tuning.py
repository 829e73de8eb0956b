"""The tuning table: tile shapes and transfer sizes by adapter, and the user's overrides."""

from typing import NamedTuple

from gpucli.gpu.adapters import Adapter
from gpucli.gpu.vendors import assumptions, sure_threads
from gpucli.ground.arithmetic import floor_power_of_two
from gpucli.ground.cores import usable_cores
from gpucli.ground.errors import BadInput

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


class Overrides(NamedTuple):
    """The tuning options of the command line."""

    workgroup_size: int | None = None
    max_workgroups: int | None = None
    chunk_size: int | None = None
    gpu_memory: int | None = None
    portable: bool = False


class Tuning(NamedTuple):
    """All that passes and the runtime know of an adapter. The defaults suit one of any type."""

    workgroup_size: int = 256
    # --workgroup-size sets these two as well. From 256 up, the sort's may be any multiple of 64.
    reduce_workgroup_size: int = 256
    sort_workgroup_size: int = 256
    # A thread's share of a piece or a tile: single items for selecting and sorting, and otherwise quads of them.
    reduce_steps: int = 16
    scan_rows: int = 8
    mask_rows: int = 4
    select_rows: int = 16
    sort_rows: int = 16
    histogram_steps: int = 64
    # How often a tile looks at an unfinished predecessor before it reduces that tile itself.
    spins: int = 4
    sort_reach: int = 2  # Predecessors that a thread of the sort reads at once.
    # From one tile's status to the next. Statuses that share a cache line slow each other down.
    status_words: int = 1

    subgroups: bool = False
    min_lanes: int = 4  # The smallest subgroup.
    fixed_lanes: int = 0  # The subgroup size where it never varies, so that loops over it unroll.
    starts_in_order: bool = False  # Workgroups start by number and keep running, so one can wait for an earlier one.
    has_f64: bool = False
    keeps_f64_denormals: bool = False  # Vulkan does not promise it.
    unpacks_f16: bool = False  # Its own widening of f16 keeps denormals and NaN, which WGSL does not promise.

    chunk_size: int = 64 * MIB
    chunk_size_is_explicit: bool = False
    gpu_memory: int = 1 * GIB
    transfer_lanes: int = 8
    transfer_size: int = 8 * MIB  # What a lane moves at a time.
    kept_kernels: int = 128  # From one job to the next, in a server or a cluster's worker.

    max_workgroups: int = 65535  # In one dispatch.
    max_binding: int = 128 * MIB
    workgroup_memory: int = 16 * KIB


_BY_TYPE = {
    # From tests/bench/sweep.py on an H100.
    "discrete": Tuning(
        reduce_workgroup_size=512,
        sort_workgroup_size=512,
        select_rows=32,
        sort_rows=22,
        histogram_steps=16,
        spins=64,
        sort_reach=4,
        status_words=32,
        chunk_size=256 * MIB,
        gpu_memory=8 * GIB,
        transfer_size=16 * MIB,
    ),
    # Small tiles, because a software adapter's time goes into compiling them.
    "software": Tuning(
        workgroup_size=64,
        reduce_workgroup_size=64,
        sort_workgroup_size=64,
        scan_rows=4,
        select_rows=8,
        sort_rows=8,
        chunk_size=16 * MIB,
        transfer_size=4 * MIB,
        kept_kernels=24,  # Lavapipe holds 7 MiB for a usual kernel, and over 20 for one with a long --where.
    ),
}


def tune(adapter: Adapter, overrides: Overrides) -> Tuning:
    """The table's row for the adapter's type, with the overrides, and within the adapter's limits."""
    base = _BY_TYPE.get(adapter.type, Tuning())
    limits = adapter.limits
    most_threads = min(limits["max_compute_invocations_per_workgroup"], limits["max_compute_workgroup_size_x"])
    if (overrides.workgroup_size or 0) > most_threads:
        raise BadInput(f"--workgroup-size {overrides.workgroup_size} is over this adapter's {most_threads}")
    most_threads = min(most_threads, sure_threads(adapter))
    workgroup_size = floor_power_of_two(min(overrides.workgroup_size or base.workgroup_size, most_threads))

    def own_size(preferred: int) -> int:
        return workgroup_size if overrides.workgroup_size or preferred > most_threads else preferred

    features = frozenset() if overrides.portable else adapter.features
    known = assumptions(adapter)
    most_workgroups = limits["max_compute_workgroups_per_dimension"]
    largest_buffer = min(limits["max_storage_buffer_binding_size"], limits["max_buffer_size"], 2 * GIB)
    return base._replace(
        workgroup_size=workgroup_size,
        reduce_workgroup_size=own_size(base.reduce_workgroup_size),
        sort_workgroup_size=own_size(base.sort_workgroup_size),
        subgroups={"subgroup", "subgroup-barrier"} <= features and 0 < known.min_lanes <= workgroup_size,
        min_lanes=known.min_lanes or base.min_lanes,
        fixed_lanes=known.fixed_lanes,
        starts_in_order=known.starts_in_order,
        keeps_f64_denormals=known.keeps_denormals,
        unpacks_f16=known.keeps_denormals and not overrides.portable,
        has_f64={"shader-f64", "shader-int64"} <= features,  # f64 is loaded by way of u64.
        chunk_size=overrides.chunk_size or base.chunk_size,
        chunk_size_is_explicit=overrides.chunk_size is not None,
        gpu_memory=overrides.gpu_memory or base.gpu_memory,
        transfer_lanes=max(2, min(base.transfer_lanes, usable_cores())),
        max_workgroups=min(overrides.max_workgroups or most_workgroups, most_workgroups),
        max_binding=largest_buffer // 256 * 256,
        workgroup_memory=limits["max_compute_workgroup_storage_size"],
    )
