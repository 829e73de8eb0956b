"""What kernels may assume of an adapter beyond WGSL's promises. Nothing is assumed of one that is not listed here.

The tuned kernels need more of subgroups than the feature says: that they are all full, that one kernel's all have one
size, and that a ballot has a bit for every lane. wgpu asks Vulkan for neither of the first two, and reports only that
there are 4 to 128 lanes. On Metal a ballot has 32 bits, even where an AMD GPU has 64 lanes.
"""

import re
from typing import NamedTuple

from gpucli.gpu.adapters import Adapter

_NVIDIA = 0x10DE
# Metal gives each pipeline a limit of its own, and skips a dispatch that is over it without a word.
_THREADS_ON_METAL = 256


class Assumptions(NamedTuple):
    min_lanes: int = 0  # The smallest subgroup, or 0 where subgroups must not be used.
    fixed_lanes: int = 0  # The subgroup size, or 0 where it may vary from one kernel to the next.
    starts_in_order: bool = False  # Workgroups start by number, and keep running.
    keeps_denormals: bool = False  # In f64 arithmetic, and when it widens f16.


def assumptions(adapter: Adapter) -> Assumptions:
    """They are for a GPU together with its driver, so NVIDIA's do not carry over to D3D12 or to Mesa's NVK."""
    if adapter.backend == "Vulkan" and adapter.vendor_id == _NVIDIA and "NVK" not in adapter.name:
        return Assumptions(min_lanes=32, fixed_lanes=32, starts_in_order=True, keeps_denormals=True)
    if adapter.backend == "Vulkan" and adapter.name.startswith(("llvmpipe", "SwiftShader")):
        return Assumptions(min_lanes=4)
    if adapter.backend == "Metal" and re.match(r"Apple M\d", adapter.name):  # Metal reports no vendor.
        return Assumptions(min_lanes=32)
    return Assumptions()


def sure_threads(adapter: Adapter) -> int:
    """The largest workgroup that runs, whatever the kernel."""
    allowed = adapter.limits["max_compute_invocations_per_workgroup"]
    return min(allowed, _THREADS_ON_METAL) if adapter.backend == "Metal" else allowed
