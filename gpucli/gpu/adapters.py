"""Finds adapters, and picks the one that `--device` means."""

import functools
import os
import sys
from typing import Any, NamedTuple

from gpucli.gpu import native
from gpucli.ground.errors import BadInput, Failure

FEATURES = {
    "timestamp-query": "WGPUFeatureName_TimestampQuery",
    "subgroup": "WGPUNativeFeature_Subgroup",
    "subgroup-barrier": "WGPUNativeFeature_SubgroupBarrier",
    "shader-f16": "WGPUFeatureName_ShaderF16",
    "shader-f64": "WGPUNativeFeature_ShaderF64",
    "shader-int64": "WGPUNativeFeature_ShaderInt64",
}
_LIMITS = {
    "max_buffer_size": "maxBufferSize",
    "max_storage_buffer_binding_size": "maxStorageBufferBindingSize",
    "max_storage_buffers_per_shader_stage": "maxStorageBuffersPerShaderStage",
    "max_compute_workgroup_storage_size": "maxComputeWorkgroupStorageSize",
    "max_compute_invocations_per_workgroup": "maxComputeInvocationsPerWorkgroup",
    "max_compute_workgroup_size_x": "maxComputeWorkgroupSizeX",
    "max_compute_workgroup_size_y": "maxComputeWorkgroupSizeY",
    "max_compute_workgroup_size_z": "maxComputeWorkgroupSizeZ",
    "max_compute_workgroups_per_dimension": "maxComputeWorkgroupsPerDimension",
}
# By their numbers in WGPUBackendType and WGPUAdapterType.
_BACKENDS = {4: "D3D12", 5: "Metal", 6: "Vulkan", 7: "OpenGL", 8: "OpenGL"}
_TYPES = {1: "discrete", 2: "integrated", 3: "software"}
_RANK = ["discrete", "integrated", "other", "software"]  # Best first.
NO_GPU_HINT = "install a Vulkan driver (an NVIDIA container needs the 'graphics' driver capability)"


class Adapter(NamedTuple):
    number: int
    name: str
    backend: str
    type: str
    vendor_id: int
    driver: str
    features: frozenset[str]
    limits: dict[str, int]
    handle: Any
    instance: Any

    @property
    def is_hardware(self) -> bool:
        return self.type != "software"


def all_adapters() -> list[Adapter]:
    return _primary() + _opengl()


def candidates(choice: str) -> list[Adapter]:
    """Those that a `--device` value allows, best first. Several may be one GPU, through different backends."""
    if choice == "cpu":
        return []
    if choice not in ("auto", "gpu", "wgpu"):
        return [_named(choice)]
    found = [adapter for adapter in _likely_adapters() if adapter.is_hardware or choice != "gpu"]
    return sorted(found, key=lambda adapter: _RANK.index(adapter.type))


def _named(choice: str) -> Adapter:
    """The adapter of that index, or else the first that has those letters in its name or backend."""
    if not choice.strip():
        raise BadInput("--device is empty; use auto, gpu, wgpu, cpu, an index or part of a name")
    for listing in (_primary, _opengl):
        for adapter in listing():
            if choice.isdecimal() and len(choice) < 3:  # Longer numbers are names, as in "4090".
                if adapter.number == int(choice):
                    return adapter
            elif choice.lower() in f"{adapter.name} {adapter.backend}".lower():
                return adapter
    raise Failure(f"no adapter matches --device {choice!r}; 'gpucli devices' lists them")


def _likely_adapters() -> list[Adapter]:
    """Starting OpenGL is slow, so it is tried only where it could offer something better."""
    found = _primary()
    if any(adapter.is_hardware for adapter in found) or (found and not _may_have_gpu()):
        return found
    return all_adapters()


def _may_have_gpu() -> bool:
    return sys.platform != "linux" or any(map(os.path.exists, ("/dev/dri", "/dev/nvidiactl", "/dev/dxg")))


@functools.cache
def _primary() -> list[Adapter]:
    return _enumerate("WGPUInstanceBackend_Primary", 0)


@functools.cache
def _opengl() -> list[Adapter]:
    return _enumerate("WGPUInstanceBackend_GL", len(_primary()))


def quieten_drivers() -> None:
    """Without a desktop, Mesa's device selection and EGL write warnings to stderr."""
    os.environ.setdefault("NODEVICE_SELECT", "1")
    os.environ.setdefault("EGL_LOG_LEVEL", "fatal")


def _enumerate(backends: str, first_number: int) -> list[Adapter]:
    quieten_drivers()
    ffi, lib = native.load()
    extras = ffi.new("WGPUInstanceExtras *", {"backends": getattr(lib, backends)})
    extras.chain.sType = lib.WGPUSType_InstanceExtras
    extras.flags = lib.WGPUInstanceFlag_DiscardHalLabels
    instance = lib.wgpuCreateInstance(ffi.new("WGPUInstanceDescriptor *", [ffi.addressof(extras.chain)]))
    handles = ffi.new("WGPUAdapter[]", lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, ffi.NULL))
    lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, handles)
    return [_describe(number, handle, instance) for number, handle in enumerate(handles, first_number)]


def _describe(number: int, handle: Any, instance: Any) -> Adapter:
    api = ffi, lib = native.load()
    info, limits = ffi.new("WGPUAdapterInfo *"), ffi.new("WGPULimits *")
    lib.wgpuAdapterGetInfo(handle, info)
    lib.wgpuAdapterGetLimits(handle, limits)
    supported = ffi.new("WGPUSupportedFeatures *")
    lib.wgpuAdapterGetFeatures(handle, supported)
    codes = set(ffi.unpack(supported.features, supported.featureCount)) if supported.featureCount else ()
    return Adapter(
        number=number,
        name=api.text(info.device),
        backend=_BACKENDS.get(info.backendType, "other"),
        type=_TYPES.get(info.adapterType, "other"),
        vendor_id=info.vendorID,
        driver=f"{api.text(info.vendor)} {api.text(info.description)}".strip(),
        features=frozenset(name for name, code in FEATURES.items() if getattr(lib, code) in codes),
        limits={name: getattr(limits, member) for name, member in _LIMITS.items()},
        handle=handle,
        instance=instance,
    )
