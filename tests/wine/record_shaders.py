"""On Linux: runs commands on lavapipe disguised as a D3D12 adapter, and saves the WGSL that they compile.

    record_shaders.py ADAPTER.json SHADERS.json

It cannot be done under Wine, where D3D12's wrong answers would stop a command before its later kernels.
"""

import contextlib
import io
import json
import shutil
import sys
from pathlib import Path

from examples import readme_examples
from systems import ROOT

from gpucli.cli import app
from gpucli.gpu import adapters, kernels
from gpucli.gpu.device import Device
from gpucli.selfcheck.cases import CASES, write_files

# For the kernels that neither the README nor `devices --check` needs.
MORE_LINES = []


def disguise_lavapipe(facts):
    real = next(each for each in adapters.all_adapters() if each.backend == "Vulkan" and "llvmpipe" in each.name)
    disguised = real._replace(
        name=facts["name"],
        backend=facts["backend"],
        type=facts["type"],
        features=frozenset(facts["features"]),
        limits={name: min(limit, facts["limits"][name]) for name, limit in real.limits.items()},
    )
    adapters.candidates = lambda choice: [disguised]


def record_compiles():
    """Gives a list, to which every pipeline's making is added from now on."""
    shaders, kernel_of, modules = [], {}, {}
    assemble, module, pipeline = kernels.assemble, Device.module, Device.pipeline

    def noting_assemble(name, settings):
        shader = assemble(name, settings)
        kernel_of[shader.source] = name
        return shader

    def noting_module(device, source, trusted):
        handle = module(device, source, trusted)
        modules[handle] = {"kernel": kernel_of.get(source, "a user's WGSL"), "source": source, "trusted": trusted}
        return handle

    def noting_pipeline(device, handle, entry, access, overrides={}):  # noqa: B006 (it is only read)
        shaders.append(modules[handle] | {"entry": entry, "access": list(access.items()), "overrides": overrides})
        return pipeline(device, handle, entry, access, overrides)

    kernels.assemble, Device.module, Device.pipeline = noting_assemble, noting_module, noting_pipeline
    return shaders


def main():
    facts, target = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    disguise_lavapipe(facts)
    shaders = record_compiles()
    write_files(Path.cwd())
    shutil.copytree(ROOT / "samples", "samples", dirs_exist_ok=True)
    has_f64 = "shader-f64" in facts["features"]
    cases = [words for case in CASES.values() if has_f64 or not case.needs_f64 for words in case.command_lines()]
    for words in [*readme_examples(), *cases, *map(str.split, MORE_LINES)]:
        with contextlib.redirect_stdout(io.StringIO()):
            code = app.main([*words, "--device", "auto"])  # As for users, f64 goes to NumPy.
        assert code == 0, words
        for shader in shaders:
            shader.setdefault("line", " ".join(words))
    target.write_text(json.dumps(shaders))


if __name__ == "__main__":
    main()
