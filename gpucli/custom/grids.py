"""How many workgroups each pass of a user's shader gets, and whether the adapter can run them."""

import math
from collections.abc import Mapping

from gpucli.custom.reflection import Module, Unreadable
from gpucli.custom.shader_job import Dispatching, Grid
from gpucli.gpu.adapters import Adapter
from gpucli.gpu.vendors import sure_threads
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.errors import BadInput

Limits = Mapping[str, int]


def grid_for(module: Module, entry: str, asked: Dispatching, count: int, limits: Limits) -> Grid:
    """`count` is the number of threads unless something else was asked for. Only an explicit cap leaves any out."""
    most = limits["max_compute_workgroups_per_dimension"]
    try:
        size = module.workgroup_size(entry)
        _check_workgroup(entry, size, module.workgroup_memory(entry), limits)
    except Unreadable as error:
        if asked.workgroups is None:
            raise BadInput(f"{error}; give it with --set, or give the dispatch with --workgroups") from None
        size = (1, 1, 1)  # wgpu still judges the workgroup size itself.
    if asked.workgroups:
        if max(asked.workgroups) > most:
            raise BadInput(f"--workgroups allows at most {most} in each dimension on this adapter")
        return asked.workgroups
    threads = asked.threads[0] if asked.threads else (count,)
    if math.prod(size[len(threads) :]) > 1:
        raise BadInput(
            f"{entry} has a workgroup of {size}, so say how many to run with --threads X,Y,Z or --workgroups X,Y,Z"
        )
    needed = [ceil_div(wanted, side) for wanted, side in zip((*threads, 1, 1), size, strict=False)]
    if asked.max_workgroups is None and max(needed) > most:
        axis = needed.index(max(needed))
        raise BadInput(
            f"{threads[axis]} threads need {needed[axis]} workgroups of {size[axis]}, over the limit of {most}; "
            "raise @workgroup_size, give --max-workgroups if the shader strides, or --threads X,Y if it indexes by y"
        )
    x, y, z = (min(each, asked.max_workgroups or most, most) for each in needed)
    return x, y, z


def _check_workgroup(entry: str, size: Grid, memory: int, limits: Limits) -> None:
    """Lavapipe would run a workgroup with too much memory, where a GPU would not."""
    if memory > (allowed := limits["max_compute_workgroup_storage_size"]):
        raise BadInput(f"{entry} uses {memory} bytes of workgroup memory, and this adapter has {allowed}")
    sides = tuple(limits[f"max_compute_workgroup_size_{axis}"] for axis in "xyz")
    threads = limits["max_compute_invocations_per_workgroup"]
    if not 0 < math.prod(size) <= threads or any(side > limit for side, limit in zip(size, sides, strict=True)):
        raise BadInput(
            f"the workgroup size {size} of {entry} is outside this adapter's limit: {threads} threads within {sides}"
        )


def may_be_skipped(module: Module, entry: str, adapter: Adapter) -> str | None:
    """A warning, if the workgroup is within the adapter's limit but may be over its pipeline's."""
    try:
        threads = math.prod(module.workgroup_size(entry))
    except Unreadable:
        return None
    if threads <= sure_threads(adapter):
        return None
    return (
        f"{entry} has {threads} threads in a workgroup, and {adapter.backend} may skip a complex shader with over "
        f"{sure_threads(adapter)} without an error; check the output"
    )
