"""On Windows: compiles recorded shaders through D3D12, and prints a line of JSON about each.

compile_shaders.py SHADERS.json
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

from gpucli.gpu import adapters
from gpucli.gpu.device import Device, WgpuError

# wgpu's HLSL for this declares one helper twice, which only FXC objects to.
KNOWN_TO_FAIL = {
    "source": """
        @group(0) @binding(0) var<storage, read_write> words: array<u32>;
        alias Wide = vec2<u32>;
        fn first() -> array<Wide, 2> { return array<Wide, 2>(Wide(words[0]), Wide(words[1])); }
        fn second() -> array<vec2<u32>, 2> { return array(vec2(words[2]), vec2(words[3])); }
        @compute @workgroup_size(1) fn main() { words[0] = first()[1].x + second()[1].x; }
    """,
    "trusted": True,
    "entry": "main",
    "access": [(0, "read_write")],
    "overrides": {},
}


def fault_in(shader, device):
    try:
        module = device.module(shader["source"], shader["trusted"])
        device.pipeline(module, shader["entry"], dict(shader["access"]), shader["overrides"])
    except WgpuError as error:
        return error.causes
    return None


def assert_fxc_judges(device):
    """Or every shader might pass only because nothing looks at it, or Wine's own compiler does."""
    refusal = fault_in(KNOWN_TO_FAIL, device)
    assert "FXC" in (refusal or ""), f"FXC should have refused a faulty shader: {refusal}"
    kernel32, path = ctypes.windll.kernel32, ctypes.create_unicode_buffer(1024)
    kernel32.GetModuleHandleW.restype = ctypes.c_void_p
    kernel32.GetModuleFileNameW(ctypes.c_void_p(kernel32.GetModuleHandleW("d3dcompiler_47.dll")), path, len(path))
    assert Path(path.value) == Path(sys.executable).with_name("d3dcompiler_47.dll"), path.value


def main():
    found = [adapter for adapter in adapters.all_adapters() if adapter.backend == "D3D12"]
    if not found:
        return  # Printing nothing tells the caller to try again.
    device = Device(found[0])
    assert_fxc_judges(device)
    for shader in json.loads(Path(sys.argv[1]).read_text()):
        began = time.process_time()  # Other work on the machine does not count.
        fault = fault_in(shader, device)
        print(json.dumps({"fault": fault, "seconds": time.process_time() - began}), flush=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # As gpucli leaves.
