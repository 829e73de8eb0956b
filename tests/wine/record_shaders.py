"""On Linux: runs commands on lavapipe disguised as a D3D12 adapter, and saves the WGSL that they compile.

    record_shaders.py ADAPTER.json SHADERS.json

It cannot be done under Wine, where D3D12's wrong answers would stop a command before its later kernels.
"""

import contextlib
import io
import json
import os
import shlex
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
from examples import EXAMPLES
from systems import ROOT

from gpucli.cli import app
from gpucli.gpu import adapters, assembly, kernels
from gpucli.gpu.device import Device
from gpucli.gpu.tuning import Overrides, tune
from gpucli.selfcheck.cases import CASES, write_files

# For what neither examples.py nor `devices --check` needs. FXC's faults can depend on the width of a type, too.
MORE_LINES = """
reduce square.npy --axis 0
reduce i64.npy --op prod
reduce f64.npy --op max
reduce f32.npy --by i64.npy --op min
stats i64.npy --percentiles 50
stats f32.npy --offsets offsets.npy --percentiles 50
scan f32.npy --offsets offsets.npy --op logsumexp --exclusive --append-total
argmax box.npy --axis 0,2 --where 'x < 1'
reduce f32.npy --by u8.npy,runs.npy
histogram i64.npy --bins 5000
compare f64.npy f64.npy --rtol 1e-3
compare square.npy ones.npy
argmin rows.npy --axis 1 --map 'x * f32(index)'
compact f64.npy --where 'x > 0' --indices
compact i32.npy --where 'x in (1, 5, 9, 14, 22, 37, 41, 58, 63, 70, 85, 99, 104, 118, 120, 133, 147, 152, 169, 171)'
mask f32.npy --where 'x > 0' --as bits -o bits.npy
compact i32.npy --mask bits.npy
stats packed.npy --field value
sort dates.npy
cat dates.npy --map 'x - x'
cat f32.npy --map 'where(x > 0, x ** 5, f32(i64(x))) + f32(f16(x))'
cat f64.npy --map 'f32(f16(x))'
cat i32.npy --map 'x % 7 + x ** 5'
stats blocks.gguf
compare blocks.gguf blocks.gguf --array q4_k --array mxfp4 --slice 5:
stats samples/fp8.safetensors --dequantize
render rows.npy --scale symlog -o picture.png
render field.npy --magnitude -o picture.png
scan samples/smoothing.npy --op-file samples/recurrence.wgsl
"""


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
    return disguised


def write_more_files():
    np.save("dates.npy", np.arange(1000).astype("M8[s]"))
    np.save("square.npy", np.ones((256, 256), "i4"))
    np.save("field.npy", np.ones((64, 64, 2), "f4"))
    np.save("ones.npy", np.ones((256, 256), "f2"))
    np.save("packed.npy", np.zeros(1000, [("flag", "u1"), ("value", ">f4")]))


def record_compiles():
    """Gives a list, to which the making of every pipeline is added from now on."""
    shaders, modules = [], {}
    thread = threading.local()  # A kernel is assembled and compiled on one thread, beside others.
    read, assemble, module, pipeline = assembly._read, kernels.assemble, Device.module, Device.pipeline

    def noting_read(name):
        thread.files.append(name)
        return read(name)

    def noting_assemble(name, settings):
        thread.files = []
        return assemble(name, settings)

    def noting_module(device, source, trusted):
        handle, files = module(device, source, trusted), vars(thread).pop("files", [])
        kernel = files[0] if files else "users' shaders"
        modules[handle] = {"kernel": kernel, "files": files, "source": source, "trusted": trusted}
        return handle

    def noting_pipeline(device, handle, entry, access, overrides={}):  # noqa: B006 (it is only read)
        shaders.append(modules[handle] | {"entry": entry, "access": list(access.items()), "overrides": overrides})
        return pipeline(device, handle, entry, access, overrides)

    assembly._read, kernels.assemble = noting_read, noting_assemble
    Device.module, Device.pipeline = noting_module, noting_pipeline
    return shaders


def main():
    facts, target = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    tuning = tune(disguise_lavapipe(facts), Overrides())
    shaders = record_compiles()
    write_files(Path.cwd())
    shutil.copytree(ROOT / "samples", "samples", dirs_exist_ok=True)
    write_more_files()
    os.environ["GPUCLI_DEVICE"] = "auto"  # As for users, f64 arithmetic goes to NumPy.
    cases = [words for case in CASES.values() if not case.needs_f64 for words in case.command_lines(tuning)]
    for words in [*map(shlex.split, EXAMPLES.splitlines()), *cases, *map(shlex.split, MORE_LINES.strip().splitlines())]:
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            code = app.main(words)
        assert code == 0, f"{shlex.join(words)}\n{printed.getvalue()}"
        for shader in shaders:
            shader.setdefault("line", shlex.join(words))
    target.write_text(json.dumps(shaders))


if __name__ == "__main__":
    main()
    os._exit(0)  # As gpucli leaves, without tearing the driver down.
