"""`devices --check`: what it covers, and that it tells a bad kernel from a good one."""

import json
import os
from pathlib import Path

import pytest
from support import ROOT, fault

# Logs what each command line sent to the adapter. The check's processes inherit it.
WATCHED = """
import json, os
from gpucli.cli import app
from gpucli.runtime.executor import Executor
from gpucli.gpu.submitter import Submitter
main, send, dispatch = app.main, Executor._send, Submitter._dispatch
chunks, dispatches = [], []
def watched_send(executor, sweep, chunk, *others):
    chunks.append(chunk.size)
    return send(executor, sweep, chunk, *others)
def watched_dispatch(submitter, each, *others):
    dispatches.append((each.kernel.shader, each.record.workgroups))
    return dispatch(submitter, each, *others)
def watched_main(words):
    del chunks[:], dispatches[:]
    code = main(words)
    with open(os.path.join(os.environ["LOGS"], str(os.getpid())), "a") as log:
        print(json.dumps({"words": words, "chunks": chunks, "dispatches": dispatches}), file=log)
    return code
app.main, Executor._send, Submitter._dispatch = watched_main, watched_send, watched_dispatch
"""
# How the lines begin that must cross the ends of tiles and chunks, and the kernel that each is for.
TILED = {
    "argmin special.npy --skip-nan": "reduce/reduce",
    "reduce i32.npy": "reduce/reduce",
    "mask special.npy": "select/mask",
    "compact i32.npy": "select/compact",
    "scan i32.npy --verify": "scan/scan",
    "scan f32.npy": "scan/scan",
    "sort special.npy": "sort/sort_scatter",
    "rle runs.npy": "select/runs",
}


def check(gpucli, env):
    """Also makes sure that it leaves no files behind."""
    os.mkdir("temporary")
    env = env | {"TMPDIR": os.path.abspath("temporary")}
    outcome = gpucli.installed("devices", "--check", "--device", "wgpu", "--format", "json", env=env)
    assert os.listdir("temporary") == []
    return outcome


def with_only(*names):
    """Code that leaves these cases, all for one process on each path."""
    return f"""
from gpucli.selfcheck import cases, report
report.CASES, report._MOST_PROCESSES = {{name: cases.CASES[name] for name in {names}}}, 1
"""


@pytest.mark.whole_check
def test_the_check_passes_and_covers_every_shader_and_boundary(gpucli):
    os.mkdir("logs")
    outcome = check(gpucli, fault(WATCHED) | {"LOGS": os.path.abspath("logs")})
    (result,) = outcome.results
    assert (result["failed"], outcome.code, outcome.err) == ([], 0, "")
    has_f64 = {"shader-f64", "shader-int64"} <= set(result["features"])
    assert result["passed"] == (85 if has_f64 else 82)  # 41 cases on each path, and three in f64 on the tuned one.

    runs = [json.loads(line) for log in Path("logs").iterdir() for line in log.read_text().splitlines()]
    kernels = [path for path in (ROOT / "wgsl").rglob("*.wgsl") if "@compute" in path.read_text()]
    kernels.remove(ROOT / "wgsl/scan/tile_prefix.wgsl")  # Its `main` is a stage of the kernels that include it.
    shaders = {shader for run in runs for shader, _ in run["dispatches"]}
    assert shaders == {f"{path.parent.name}/{path.stem}" for path in kernels}

    for is_portable in (False, True):
        on_path = [run for run in runs if ("--portable" in run["words"]) == is_portable]
        for line, shader in TILED.items():
            whole, *cut = (run for run in on_path if " ".join(run["words"]).startswith(line))
            assert whole["chunks"][:3] == [65536, 65536, 1], (line, is_portable)
            one, short, full, over = (most_workgroups(run, shader) for run in cut)
            assert one <= 1 and short == full == over - 1, (line, is_portable)


def most_workgroups(run, shader):
    return max((workgroups for name, workgroups in run["dispatches"] if name == shader), default=0)


def test_a_broken_kernel_is_named(gpucli):
    swaps_two_bits = """
from gpucli.gpu import assembly
read = assembly._read
def broken(name):
    swapped = "(2u, 1u, 4u, 8u)" if name == "select/mask" else "(1u, 2u, 4u, 8u)"
    return [line.replace("(1u, 2u, 4u, 8u)", swapped) for line in read(name)]
assembly._read = broken
"""
    outcome = check(gpucli, fault(with_only("mask", "integer sum") + swaps_two_bits))
    (result,) = outcome.results
    assert (outcome.code, result["passed"]) == (1, 2)
    assert [line.split(": ")[0] for line in result["failed"]] == ["mask, tuned", "mask, portable"]
    assert all("but NumPy gives" in line for line in result["failed"])
    assert outcome.err == f"gpucli: adapter {result['index']}: 2 cases failed; please put this output in a bug report\n"


@pytest.mark.parametrize("lost", ["> 0x7f800000u", "== 0x7f800000u"], ids=["NaN", "infinities"])
@pytest.mark.parametrize(
    ("shader", "result"),
    [
        ("functions/hardware", "bits_$T(left_$T(a) + right_$T(b))"),
        ("functions/hardware", "bits_$T(left_$T(a) * right_$T(b))"),
        ("monoids/float_sum", "real_bits(real_from(a) + real_from(b))"),
    ],
    ids=["additions", "products", "sums"],
)
def test_arithmetic_that_loses_what_is_not_finite_fails(gpucli, shader, result, lost):
    clamped = f"select({result}, 0x7f7fffffu, ({result} & 0x7fffffffu) {lost})"
    clamps = f"""
from gpucli.gpu import assembly
read = assembly._read
def broken(name):
    return [line.replace({result!r}, {clamped!r}) if name == {shader!r} else line for line in read(name)]
assembly._read = broken
"""
    outcome = check(gpucli, fault(with_only("NaN and infinities") + clamps))
    failed = outcome.results[0]["failed"]
    assert (
        outcome.code == 1
        and len(failed) == 2
        and all("NumPy gives" in line or "selected is" in line for line in failed)
    )


def test_a_crash_or_a_hang_loses_only_its_own_case(gpucli):
    crashes_then_hangs = """
import os, resource, signal, sys, threading
from gpucli.gpu.kernels import Compiler
compile = Compiler._compile
def badly(compiler, kernel):
    if kernel.shader == "select/mask" and "tuned" in sys.argv:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.write(2, b"the driver's last words\\n")
        os.kill(os.getpid(), signal.SIGSEGV)
    if kernel.shader == "select/mask":  # Its time is up at once, so that the test need not wait.
        timers = [each for each in threading.enumerate() if isinstance(each, threading.Timer)]
        (watchdog,) = [each for each in timers if not each.finished.is_set()]
        threading.Thread(target=watchdog.function).start()
        threading.Event().wait()
    return compile(compiler, kernel)
Compiler._compile = badly
"""
    outcome = check(gpucli, fault(with_only("mask", "integer sum") + crashes_then_hangs))
    (result,) = outcome.results
    assert (outcome.code, result["passed"]) == (1, 2)
    assert result["failed"] == [
        "mask, tuned: the process ended with code -11: the driver's last words",
        "mask, portable: the process ended with code 3: it did not finish in 120 s",
    ]
