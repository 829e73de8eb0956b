"""Holds a user's shader against its arrays and the adapter, before anything is submitted."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpucli.custom.reflection import Binding, Module, Type, Unreadable
from gpucli.custom.shader_job import ShaderJob
from gpucli.custom.uniforms import uniform_bytes
from gpucli.gpu.adapters import Adapter
from gpucli.gpu.memory import padded
from gpucli.gpu.tuning import Tuning
from gpucli.ground.errors import BadInput
from gpucli.ground.text import counted, listing
from gpucli.types.layout import Layout

_MAX_UNIFORM = 1 << 16
_ORDER = "bindings go in the order -i, --inout, -o"


class BoundArray(NamedTuple):
    option: str  # That which gave it: -i, --inout or -o.
    path: str
    layout: Layout
    shape: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.length * self.layout.stride


class CheckedBinding(NamedTuple):
    number: int
    access: str
    size: int  # Of its buffer.


class Interface(NamedTuple):
    """How a shader meets its job, whatever values its overrides have."""

    bindings: list[CheckedBinding]  # One for each array, in order, and then any for the `uniform`.
    uniform: bytes | None
    entries: Sequence[str]
    override_keys: Mapping[str, str]
    notes: list[str]


def check_interface(
    module: Module, job: ShaderJob, arrays: Sequence[BoundArray], adapter: Adapter, tuning: Tuning
) -> Interface:
    """`arrays` are in the order of their bindings."""
    keys = module.override_keys()
    if unknown := {name for constants in job.variants.values() for name in constants} - keys.keys():
        raise BadInput(f"there is no override {min(unknown)[:40]!r}; it has {', '.join(keys) or 'none'}")
    for constants in job.variants.values():
        for name, value in constants.items():
            if module.is_integer(name) and not value.is_integer():
                raise BadInput(f"the override {name} is an integer, which cannot hold {value}")
    bindings = module.bindings()
    _check_bindable(bindings, adapter)
    uniforms = [binding for binding in bindings if binding.access == "uniform"]
    left_over = uniforms[-1] if uniforms and len(bindings) > len(arrays) else None
    for_arrays = [binding for binding in bindings if binding is not left_over]
    _check_number(for_arrays, arrays)
    checked = [
        _checked_binding(binding, module.type_of(binding.type), array, tuning.max_binding)
        for binding, array in zip(for_arrays, arrays, strict=True)
    ]
    uniform = None
    if left_over:
        uniform = uniform_bytes(left_over, module.type_of(left_over.type), job.uniforms, arrays[0].length)
        checked.append(CheckedBinding(left_over.number, "uniform", padded(len(uniform), 16)))
    elif job.uniforms:
        raise BadInput("--uniform needs a var<uniform> besides the arrays' bindings; an override takes --set")
    if not job.dispatching.threads and job.dispatching.workgroups is None:
        _check_lengths(module, for_arrays, [array for array in arrays if array.option != "-o"])
    entries = _choose_entries(module, job.dispatching.entries)
    return Interface(checked, uniform, entries, keys, _notes(module, job, for_arrays, entries))


def _notes(module: Module, job: ShaderJob, bindings: Sequence[Binding], entries: Sequence[str]) -> list[str]:
    """On likely mistakes. Raises BadInput for one that would leave the shader's work out of an -o."""
    notes = []
    is_profile = job.timing is not None and job.timing.repeat > 0  # Then its times are what it returns.
    written = [
        (each.name, path) for each, path in zip(bindings, job.inputs, strict=False) if each.access == "read_write"
    ]
    if written and not job.written_files and not is_profile:
        name, path = written[0]
        notes.append(f"nothing is saved of what the shader writes to {name}; to keep it, give --inout {path}:OUT.npy")
    for binding, file in zip(bindings[len(job.inputs) :], job.written_files, strict=True):
        if written and not module.may_write(binding.name):
            unwritten = f"{file.path} is bound to {binding.name}, which the shader never writes; {_ORDER}"
            if file in (output.file for output in job.outputs):  # It would be all zeros.
                raise BadInput(unwritten)
            notes.append(unwritten)
    variants = [Module(module.text, constants) for constants in job.variants.values()]
    try:
        is_resized = any(len({each.workgroup_size(entry) for each in variants}) > 1 for entry in entries)
    except Unreadable:
        is_resized = False
    if is_resized and job.dispatching.workgroups:
        notes.append(
            "the sweep changes the workgroup's size, but not --workgroups; --threads keeps the threads the same"
        )
    return notes


def _choose_entries(module: Module, asked: Sequence[str]) -> Sequence[str]:
    entries = module.entry_points()
    if not entries:
        raise BadInput("there is no @compute entry point")
    for name in asked:
        if name not in entries:
            raise BadInput(f"there is no entry point {name!r}; it has {', '.join(entries)}")
    if not asked and len(entries) > 1 and "main" not in entries:
        raise BadInput(f"choose among the entry points {', '.join(entries)} with --entry, which may repeat")
    return asked or (entries if len(entries) == 1 else ["main"])


def _check_bindable(bindings: Sequence[Binding], adapter: Adapter) -> None:
    for binding in bindings:
        if binding.group or not binding.access:
            raise BadInput(f"{binding.name} cannot be bound: only buffers in @group(0) can")
    most = adapter.limits["max_storage_buffers_per_shader_stage"]
    if sum(binding.access != "uniform" for binding in bindings) > most:
        raise BadInput(f"this adapter allows {most} storage buffers")


def _check_number(bindings: Sequence[Binding], arrays: Sequence[BoundArray]) -> None:
    if len(bindings) == len(arrays):
        return
    options = [array.option for array in arrays]
    names = listing([binding.name for binding in bindings], most=12)
    advice = "a buffer that is both read and written takes --inout, and parameters take a var<uniform>"
    raise BadInput(
        f"it binds {counted(len(bindings), 'buffer')} ({names}), but there are {options.count('-i')} -i, "
        f"{options.count('--inout')} --inout and {options.count('-o')} -o; {advice}"
    )


def _checked_binding(binding: Binding, type: Type, array: BoundArray, max_binding: int) -> CheckedBinding:
    if array.option != "-i" and binding.access != "read_write":
        raise BadInput(
            f"{binding.name} gets {array.option} {array.path}, so it must be var<storage, read_write>; {_ORDER}"
        )
    _check_items(binding, type, array)
    most, alignment = (_MAX_UNIFORM, 16) if binding.access == "uniform" else (max_binding, 4)
    if array.nbytes > most:
        raise BadInput(
            f"{array.path} has {array.nbytes} bytes, and this adapter binds at most {most} at once; split the array"
        )
    return CheckedBinding(binding.number, binding.access, max(padded(array.nbytes, alignment), type.size))


def _check_items(binding: Binding, type: Type, array: BoundArray) -> None:
    element, layout = type.element_size or type.size, array.layout
    # The two must agree over a stretch that holds a whole number of each.
    stretch = math.lcm(element, layout.stride) if type.element_size else element
    wanted = [(start + s.offset, s.type) for start in range(0, stretch, element) for s in type.scalars]
    offered = [(start + f.offset, f.type) for start in range(0, stretch, layout.stride) for f in layout.fields]
    # As with vec3f, whose fourth float is padding. Only the shape can tell that an array has room for it.
    fills_padding = math.prod(array.shape[1:]) * layout.stride == element and set(wanted) <= set(offered)
    if wanted != offered and not fills_padding and (type.element_size or wanted != offered[: len(wanted)]):
        raise BadInput(
            f"{binding.name} is {binding.type}, but {array.path} holds {layout.name}; {_advice_on_type(type, array)}"
        )
    needed = type.size if type.element_size else wanted[-1][0] + 1
    if array.nbytes % element if type.is_open else array.nbytes < needed:
        raise BadInput(
            f"{binding.name} is {binding.type}, and the {array.length} items of {array.path} do not fill it evenly"
        )


def _advice_on_type(type: Type, array: BoundArray) -> str:
    scalars, layout = {scalar.type for scalar in type.scalars}, array.layout
    if scalars == {layout.name}:
        columns = (type.element_size or type.size) // layout.stride
        return f"with its padding, each element takes {columns} items, so give an array of {columns} columns"
    if array.option == "-o":
        return "change the shader, or give --out-dtype"
    if len(scalars) == 1 and not layout.is_record:
        return f"change the shader, or convert it first with cat's --map '{min(scalars)}(x)'"
    return "change the shader, or see --columns and --layout"


def _check_lengths(module: Module, bindings: Sequence[Binding], inputs: Sequence[BoundArray]) -> None:
    """An input may be short, as a lookup table is, but not if it is read at the first input's own index."""
    elements = [
        array.nbytes // (module.type_of(binding.type).element_size or array.layout.stride)
        for binding, array in zip(bindings, inputs, strict=False)
    ]
    for binding, array, count in zip(bindings, inputs, elements, strict=False):
        if count < elements[0] and module.indices(binding.name) & module.indices(bindings[0].name):
            raise BadInput(
                f"{binding.name} is indexed like {bindings[0].name}, but {array.path} has {count} items "
                f"and {inputs[0].path} has {elements[0]}; if that is meant, give --threads or --workgroups"
            )
