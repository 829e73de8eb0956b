"""Holds a user's shader against its arrays and the adapter, before anything is submitted."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpucli.custom.reflection import Binding, Module, Type, Unreadable
from gpucli.gpu.adapters import Adapter
from gpucli.gpu.vendors import sure_threads
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.errors import BadInput
from gpucli.values.layout import Layout

Limits = Mapping[str, int]
Grid = tuple[int, int, int]
_MAX_UNIFORM = 1 << 16


class CheckedBinding(NamedTuple):
    number: int
    access: str
    least_size: int


def choose_entries(module: Module, asked: Sequence[str]) -> Sequence[str]:
    entries = module.entry_points()
    if not entries:
        raise BadInput("there is no @compute entry point")
    for name in asked:
        if name not in entries:
            raise BadInput(f"there is no entry point {name!r}; it has {', '.join(entries)}")
    if not asked and len(entries) > 1 and "main" not in entries:
        raise BadInput(f"choose among the entry points {', '.join(entries)} with --entry, which may repeat")
    return asked or (entries if len(entries) == 1 else ["main"])


def check_bindings(
    module: Module, arrays: Sequence[tuple[str, Layout, int]], inputs: int, limits: Limits, max_binding: int
) -> list[CheckedBinding]:
    """`arrays` lists the path, layout and length of the inputs, then of the outputs."""
    bindings = module.bindings()
    for binding in bindings:
        if binding.group or not binding.access:
            raise BadInput(f"{binding.name} cannot be bound: only buffers in @group(0) can")
    types = [module.type_of(binding.type) for binding in bindings]
    counted = len(bindings) > len(arrays) and bindings[-1].access == "uniform"
    if len(bindings) - counted != len(arrays):
        names = ", ".join(binding.name for binding in bindings[: len(bindings) - counted])
        raise BadInput(
            f"it binds {len(bindings) - counted} buffers ({names}), "
            f"but there are {inputs} -i and {len(arrays) - inputs} -o"
        )
    if counted and [scalar.type for scalar in types[-1].scalars] != ["u32"]:
        raise BadInput(f"the last uniform, {bindings[-1].name}, gets the item count, so it must be a u32")
    if sum(binding.access != "uniform" for binding in bindings) > limits["max_storage_buffers_per_shader_stage"]:
        raise BadInput(f"this adapter allows {limits['max_storage_buffers_per_shader_stage']} storage buffers")
    for at, (binding, type, (path, layout, length)) in enumerate(zip(bindings, types, arrays, strict=False)):
        if at >= inputs and binding.access != "read_write":
            raise BadInput(f"{binding.name} gets the output {path}, so it must be var<storage, read_write>")
        _check_array(binding, type, path, layout, length, "--out-dtype" if at >= inputs else "--layout")
        size, most = layout.stride * length, _MAX_UNIFORM if binding.access == "uniform" else max_binding
        if size > most:
            raise BadInput(f"{path} has {size} bytes, and this adapter binds at most {most} at once; split the array")
    return [
        CheckedBinding(binding.number, binding.access, type.size) for binding, type in zip(bindings, types, strict=True)
    ]


def check_lengths(module: Module, inputs: Sequence[tuple[str, Layout, int]]) -> None:
    """An input may be short, as a lookup table is, but not if it is read at the first input's own index."""
    bindings = module.bindings()
    elements = [
        layout.stride * length // (module.type_of(binding.type).element_size or layout.stride)
        for binding, (_, layout, length) in zip(bindings, inputs, strict=False)
    ]
    for binding, (path, _, _), count in zip(bindings, inputs, elements, strict=False):
        if count < elements[0] and module.indices(binding.name) & module.indices(bindings[0].name):
            raise BadInput(
                f"{binding.name} is indexed like {bindings[0].name}, but {path} has {count} items "
                f"and {inputs[0][0]} has {elements[0]}; if that is meant, give --workgroups"
            )


def _check_array(binding: Binding, type: Type, path: str, layout: Layout, length: int, option: str) -> None:
    element = type.element_size or type.size
    # The two must agree over a stretch that holds a whole number of each.
    stretch = math.lcm(element, layout.stride) if type.element_size else element
    wanted = [(start + s.offset, s.type) for start in range(0, stretch, element) for s in type.scalars]
    offered = [(start + f.offset, f.type) for start in range(0, stretch, layout.stride) for f in layout.fields]
    if wanted != offered and (type.element_size or wanted != offered[: len(wanted)]):
        raise BadInput(
            f"{binding.name} is {binding.type}, but {path} holds {layout.name}; change the shader, or see {option}"
        )
    size = layout.stride * length
    needed = type.size if type.element_size else wanted[-1][0] + 1
    if size % element if type.is_open else size < needed:
        raise BadInput(f"{binding.name} is {binding.type}, and the {length} items of {path} do not fill it evenly")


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


def grid_for(module: Module, entry: str, count: int, asked: Grid | None, cap: int | None, limits: Limits) -> Grid:
    most = limits["max_compute_workgroups_per_dimension"]
    try:
        memory = module.workgroup_memory(entry)
        size = module.workgroup_size(entry)
    except Unreadable as error:
        if asked is None:
            raise BadInput(f"{error}; give it with --set, or give the dispatch with --workgroups") from None
        memory, size = 0, (1, 1, 1)  # wgpu still judges the workgroup size itself.
    if memory > (allowed := limits["max_compute_workgroup_storage_size"]):
        raise BadInput(f"{entry} uses {memory} bytes of workgroup memory, and this adapter has {allowed}")
    sides = tuple(limits[f"max_compute_workgroup_size_{axis}"] for axis in "xyz")
    threads = limits["max_compute_invocations_per_workgroup"]
    if not 0 < math.prod(size) <= threads or any(side > limit for side, limit in zip(size, sides, strict=True)):
        raise BadInput(
            f"the workgroup size {size} of {entry} is outside this adapter's limit: {threads} threads within {sides}"
        )
    if asked:
        if max(asked) > most:
            raise BadInput(f"--workgroups allows at most {most} in each dimension on this adapter")
        return asked
    if size[1:] != (1, 1):
        raise BadInput(f"{entry} has a workgroup of {size}, so say how many to run with --workgroups X,Y,Z")
    needed = ceil_div(count, size[0])
    if cap is None and needed > most:
        raise BadInput(
            f"{count} items need {needed} workgroups of {size[0]}, over the limit of {most}; raise @workgroup_size, "
            "give --workgroups X,Y, or give --max-workgroups if the shader strides"
        )
    return min(needed, cap or most, most), 1, 1
