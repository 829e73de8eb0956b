"""Every kind of kernel compiles with FXC, which is what wgpu uses for D3D12."""

import json
import statistics

from systems import HERE, ROOT, adapters, findings, linux_python, run, windows_python

# Each has tiles of its own size. Windows offers a software adapter where there is no GPU.
ADAPTER_TYPES = ("discrete", "integrated", "software")
# The parts of kernels that are used only with subgroups, which FXC does not have.
NOT_FOR_D3D12 = {"scan/look_back", "scan/tree_look_back", "scan/status", "scan/tile_status", "sort/digit_look_back"}


def check(folder):
    facts = patiently(lambda: [each for each in adapters(windows_python) if each["backend"] == "D3D12"])[0]
    shaders = {}
    for type in ADAPTER_TYPES:
        for shader in recorded(facts | {"type": type}, folder):
            shaders.setdefault((shader["source"], shader["entry"]), shader | {"type": type})
    shaders = list(shaders.values())
    print(f"Compiling {len(shaders)} shaders")
    (folder / "all.json").write_text(json.dumps(shaders))
    results = patiently(lambda: list(findings(windows_python(HERE / "compile_shaders.py", "all.json"), folder)))
    for shader, result in zip(shaders, results, strict=True):
        shader.update(result)

    for kernel in sorted({shader["kernel"] for shader in shaders}):
        forms = [shader for shader in shaders if shader["kernel"] == kernel]
        faults = [f"{shader['line']} ({shader['type']}): {shader['fault']}" for shader in forms if shader["fault"]]
        yield f"{kernel}: {len(forms)} compiled, {times_of(forms)}", "\n".join(faults) or None
    print(f"In all: {times_of(shaders)}")

    shipped = {path.relative_to(ROOT / "wgsl").with_suffix("").as_posix() for path in (ROOT / "wgsl").rglob("*.wgsl")}
    missed = shipped - NOT_FOR_D3D12 - {file for shader in shaders for file in shader["files"]}
    advice = f"add lines to record_shaders.py that use {', '.join(sorted(missed))}"
    yield "every file in wgsl/ that D3D12 can use was among them", advice if missed or not shipped else None


def patiently(attempt):
    """Wine does not list its D3D12 adapter to every process."""
    for _ in range(5):
        if found := attempt():
            return found
    raise AssertionError("Wine lists no D3D12 adapter")


def recorded(facts, folder):
    (folder / "adapter.json").write_text(json.dumps(facts))
    run(linux_python(HERE / "record_shaders.py", "adapter.json", "recorded.json"), folder)
    return json.loads((folder / "recorded.json").read_text())


def times_of(shaders):
    seconds = [shader["seconds"] for shader in shaders]
    return f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s"
