"""Choosing a device, and what happens when it lets us down."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import _cffi_backend
import numpy as np
import pytest
from support import (
    SAMPLES,
    assert_fails,
    assert_same,
    fault,
    npy_bytes,
    random_array,
    safetensors_bytes,
    sparse_npy,
    wait_until,
)

from gpucli.gpu import adapters, kernels, native, startup
from gpucli.gpu.device import ComputePass, Device, Resolve, WgpuError
from gpucli.gpu.tuning import MIB, Overrides, tune
from gpucli.ground.errors import Failure
from gpucli.io.write.writers import DirectOutput
from gpucli.jobs import job
from gpucli.runtime import session

DATA = random_array("u4", 10_000)
NO_VULKAN = "install a Vulkan driver (an NVIDIA container needs the 'graphics' driver capability)"
NO_COMPUTE = "Old GPU cannot run compute shaders through OpenGL"
FELL_BACK = "gpucli: the driver refused a tuned kernel, so this runs on the portable ones\n"
AMD, INTEL, NVIDIA = 0x1002, 0x8086, 0x10DE
OLD_GPU = {"name": "Old GPU", "backend": "OpenGL", "type": "other"}
SOFTWARE = {"name": "Emulator", "type": "software"}
GPU = {"name": "New GPU", "type": "integrated"}


@pytest.fixture(scope="module")
def real():
    """The device that the tests run on."""
    return startup.open_device("wgpu")


@pytest.fixture
def machine(monkeypatch, real):
    """Makes the adapters found be the real one, once in each disguise. One called "Old GPU" compiles nothing."""
    pipeline = Device.pipeline

    def unless_old(device, *arguments):
        if device.adapter.name == "Old GPU":
            raise WgpuError("compute shaders need GLSL 4.30")
        return pipeline(device, *arguments)

    def with_adapters(*disguises):
        listed = [real.adapter._replace(number=number, **each) for number, each in enumerate(disguises)]
        monkeypatch.setattr(adapters, "_primary", lambda: listed)
        monkeypatch.setattr(adapters, "_opengl", list)

    monkeypatch.setattr(Device, "pipeline", unless_old)
    monkeypatch.setattr(startup, "_devices", {})
    monkeypatch.setattr(startup, "_refusals", {})
    yield with_adapters
    session.session_for.cache_clear()


def roomy(real, **disguise):
    """An adapter that offers everything, so that only its identity can hold a choice back."""
    limits = {"max_compute_invocations_per_workgroup": 1024, "max_compute_workgroup_size_x": 1024}
    return real.adapter._replace(
        type="discrete", features=frozenset(adapters.FEATURES), limits=real.adapter.limits | limits, **disguise
    )


@pytest.mark.parametrize(
    ("backend", "vendor_id", "name", "lanes", "trusted_further", "threads"),
    [
        ("Vulkan", NVIDIA, "NVIDIA H100 80GB HBM3", 32, True, 512),
        ("Vulkan", NVIDIA, "NVIDIA GeForce RTX 3060 (NVK GA106)", None, False, 512),
        ("Vulkan", AMD, "AMD Radeon RX 7900 XTX (RADV NAVI31)", None, False, 512),
        ("Vulkan", INTEL, "Intel(R) Arc(tm) A770 Graphics (DG2)", None, False, 512),
        ("Vulkan", 0x10005, "llvmpipe (LLVM 15.0.6, 256 bits)", 4, False, 512),
        ("Vulkan", 0x1AE0, "SwiftShader Device (Subzero)", 4, False, 512),
        ("D3D12", NVIDIA, "NVIDIA GeForce RTX 4090", None, False, 512),
        ("OpenGL", NVIDIA, "NVIDIA GeForce RTX 4090/PCIe/SSE2", None, False, 512),
        ("Metal", 0, "Apple M2 Pro", 32, False, 256),
        ("Metal", 0, "Apple Paravirtual device", None, False, 256),
        ("Metal", 0, "AMD Radeon Pro 5500M", None, False, 256),
        ("Metal", 0, "Intel(R) UHD Graphics 630", None, False, 256),
    ],
)
def test_what_is_assumed_of_each_adapter(real, backend, vendor_id, name, lanes, trusted_further, threads):
    adapter = roomy(real, backend=backend, vendor_id=vendor_id, name=name)
    tuning, portable = tune(adapter, Overrides()), tune(adapter, Overrides(portable=True))
    assert (tuning.min_lanes if tuning.subgroups else None) == lanes
    further = tuning.fixed_lanes == 32, tuning.starts_in_order, tuning.keeps_f64_denormals, tuning.unpacks_f16
    assert further == (trusted_further,) * 4
    assert max(tuning.workgroup_size, tuning.reduce_workgroup_size, tuning.sort_workgroup_size) == threads
    assert (portable.subgroups, portable.unpacks_f16, portable.has_f64) == (False, False, False)


def test_subgroups_need_the_feature_and_a_workgroup_that_fills_one(real):
    adapter = roomy(real, backend="Metal", vendor_id=0, name="Apple M1")
    assert [tune(adapter, Overrides(workgroup_size=size)).subgroups for size in (16, 32)] == [False, True]
    assert not tune(adapter._replace(features=frozenset({"subgroup"})), Overrides()).subgroups


@pytest.mark.parametrize(("backend", "threads"), [("Metal", 256), ("Vulkan", 1024)])
def test_a_large_workgroup_size_is_capped_on_metal(real, backend, threads):
    tuning = tune(roomy(real, backend=backend), Overrides(workgroup_size=1024))
    assert (tuning.workgroup_size, tuning.reduce_workgroup_size, tuning.sort_workgroup_size) == (threads,) * 3


@pytest.mark.parametrize(
    ("backend", "rows", "is_noted"), [("Metal", 32, True), ("Metal", 16, False), ("D3D12", 32, False)]
)
def test_run_warns_of_a_workgroup_that_metal_may_skip(gpucli, machine, backend, rows, is_noted):
    machine({"backend": backend})
    Path("count.wgsl").write_text(f"""
@group(0) @binding(0) var<storage, read_write> numbers: array<u32>;
@compute @workgroup_size(16, {rows}) fn main(@builtin(local_invocation_index) at: u32) {{ numbers[at] = at; }}
""")
    shape = "--out-dtype", "u32", "--out-shape", 16 * rows, "--workgroups", 1
    outcome = gpucli.run("run", "count.wgsl", "-o", "out.npy", *shape)
    note = "main has 512 threads in a workgroup, and Metal may skip a complex shader with over 256 without an error"
    assert (outcome.code, outcome.err) == (0, f"gpucli: {note}; check the output\n" if is_noted else "")
    assert_same(np.load("out.npy"), np.arange(16 * rows, dtype="u4"))


def test_timestamps_are_resolved_only_after_waiting_for_their_passes(gpucli, monkeypatch):
    submit, wait, unfinished, were_unfinished = Device.submit, Device.wait, set(), []

    def watched_submit(device, commands):
        submission = submit(device, commands)
        if any(isinstance(each, ComputePass) and each.timestamps for each in commands):
            unfinished.add(submission)
        if any(isinstance(each, Resolve) for each in commands):
            were_unfinished.append(len(unfinished))
        return submission

    def watched_wait(device, submission):
        wait(device, submission)
        unfinished.difference_update([each for each in unfinished if each <= submission])

    monkeypatch.setattr(Device, "submit", watched_submit)
    monkeypatch.setattr(Device, "wait", watched_wait)
    # Its results are too large to come down with their passes, so nothing else waits for those.
    words = "run", SAMPLES / "saxpy.wgsl", "-i", np.ones(100_000, "f4"), "-i", np.ones(100_000, "f4"), "--timings"
    assert gpucli.result(*words, "-o", "out.npy")["count"] == 100_000
    assert set(were_unfinished) == {0}


def device_and_messages(gpucli, *words):
    outcome = gpucli.run("argmin", DATA, DATA, *words, "--format", "json")
    assert outcome.code == 0 and [result["index"] for result in outcome.results] == [DATA.argmin()] * 2
    (device,) = {result["device"] for result in outcome.results}
    return device, outcome.err


def test_auto_passes_over_an_adapter_without_compute_shaders(gpucli, machine):
    machine(OLD_GPU)
    note = f"gpucli: {NO_COMPUTE}, so this runs on NumPy; to use a GPU, {NO_VULKAN}\n"
    assert device_and_messages(gpucli, "--device", "auto") == ("numpy", note)
    assert gpucli.run("argmin", DATA, "--device", "auto", "--quiet") == (0, "", "")
    for choice in ("wgpu", "gpu", "0", "old"):
        assert_fails(gpucli.run("argmin", DATA, "--device", choice), 3, NO_COMPUTE, NO_VULKAN, "--device auto")
    assert_fails(gpucli.run("scan", DATA, "--op-file", SAMPLES / "min_max.wgsl", "--device", "auto"), 3, NO_COMPUTE)

    outcome = gpucli.run("devices", "--check", "--format", "json")
    assert (outcome.code, outcome.results[0]["passed"], outcome.results[0]["failed"]) == (3, 0, [])
    assert f"adapter 0 was not checked: {NO_COMPUTE}" in outcome.err and "no adapter to check" in outcome.err


def test_the_next_best_adapter_stands_in(gpucli, machine):
    machine(SOFTWARE, OLD_GPU)
    note = f"gpucli: {NO_COMPUTE}, so this runs on Emulator; to use a GPU, {NO_VULKAN}\n"
    for choice in ("auto", "wgpu"):
        assert device_and_messages(gpucli, "--device", choice) == ("Emulator", note)
    assert device_and_messages(gpucli, "--device", "0") == ("Emulator", "")
    assert_fails(gpucli.run("argmin", DATA, "--device", "gpu"), 3, NO_COMPUTE)


def test_a_gpu_that_will_not_open_gives_way_to_another_backend(gpucli, machine, monkeypatch):
    request = Device._request

    def unless_vulkan(device):
        if device.adapter.backend == "Vulkan":
            raise device._unusable("Not enough memory left")
        return request(device)

    monkeypatch.setattr(Device, "_request", unless_vulkan)
    machine(GPU | {"backend": "Vulkan"}, GPU | {"backend": "D3D12"})
    cause = "New GPU cannot be opened through Vulkan (Not enough memory left)"
    note = f"gpucli: {cause}, so this runs on New GPU through D3D12\n"
    assert device_and_messages(gpucli, "--device", "gpu") == ("New GPU", note)
    assert_fails(gpucli.run("argmin", DATA, "--device", 0), 3, f"{cause}; check its driver")


def test_devices_lists_what_a_choice_means(gpucli, machine):
    machine(SOFTWARE, GPU)
    for words, names in [
        ([], ["Emulator", "New GPU"]),
        (["--device", "auto"], ["New GPU"]),
        (["--device", "0"], ["Emulator"]),
    ]:
        assert [each["name"] for each in gpucli.run("devices", *words, "--format", "json").results] == names
    assert_fails(gpucli.run("devices", "--device", "cpu"), 2, "NumPy")


def test_auto_leaves_a_software_adapter_from_64_mib(gpucli, machine):
    machine(SOFTWARE)
    sparse_npy("large.npy", "u4", 16 * MIB)[-1] = 7
    outcome = gpucli.run("argmax", "large.npy", "--device", "auto", "--format", "json")
    assert [(result["device"], result["index"]) for result in outcome.results] == [("numpy", 16 * MIB - 1)]
    cause = "only a software adapter was found, which is slow on large input"
    assert outcome.err == f"gpucli: {cause}, so this runs on NumPy; to use a GPU, {NO_VULKAN}\n"
    result = gpucli.result("argmax", "large.npy", "--device", "auto", "--rows", "1:")
    assert (result["device"], result["count"]) == ("Emulator", 16 * MIB - 1)


def test_what_counts_as_large_and_what_stays_on_a_software_adapter(gpucli, machine, monkeypatch):
    def devices_of(*words):
        outcome = gpucli.run(words[0], "--device", "auto", *words[1:], "--format", "json")
        used = {result["device"] for result in outcome.results}
        assert (outcome.code, len(outcome.err.splitlines())) == (0, int(used == {"numpy"})), outcome
        return used

    machine(SOFTWARE)
    monkeypatch.setattr(job, "_TOO_LARGE_FOR_SOFTWARE", DATA.nbytes)
    np.save("large.npy", DATA)
    np.save("half.npy", DATA[:5000])
    np.savez("halves.npz", a=DATA[:5000], b=DATA[5000:])
    np.savez_compressed("zeros.npz", np.zeros_like(DATA))
    os.mkdir("model")
    Path("model/model.safetensors").write_bytes(safetensors_bytes(a=("U32", DATA[:5000]), b=("U32", DATA[5000:])))
    for words in (["large.npy"], ["half.npy"] * 2, ["halves.npz"], ["zeros.npz"], ["model"]):
        assert devices_of("argmin", *words) == {"numpy"}, words
    assert devices_of("compare", "half.npy", "half.npy") == {"numpy"}

    for words in (["half.npy"], ["halves.npz[a]"], ["halves.npz", "--array", "a"], ["large.npy", "--count", 9]):
        assert devices_of("argmin", *words) == {"Emulator"}, words
    for options in (["--device", "wgpu"], ["--timings"], ["--verify"], ["--chunk-size", "1MiB"]):
        assert devices_of("argmin", "large.npy", *options) == {"Emulator"}, options
    assert devices_of("reduce", DATA.astype("f4"), "--op-file", SAMPLES / "min_max.wgsl") == {"Emulator"}


def test_auto_keeps_large_input_on_a_gpu(gpucli, machine, monkeypatch):
    machine(SOFTWARE, GPU)
    monkeypatch.setattr(job, "_TOO_LARGE_FOR_SOFTWARE", 1)
    assert device_and_messages(gpucli, "--device", "auto") == ("New GPU", "")


@pytest.fixture
def refuses(machine, monkeypatch):
    """Starts a device whose driver will not compile a shader that has this text."""
    module = Device.module

    def refusing(text):
        def unless_it_has_the_text(device, source, trusted):
            if text in source:
                raise WgpuError.of("the compiler crashed")
            return module(device, source, trusted)

        machine({})
        monkeypatch.setattr(Device, "module", unless_it_has_the_text)

    return refusing


@contextmanager
def piped(array):
    """A path to read it from. It must fit the pipe's buffer."""
    reader, writer = os.pipe()
    with open(writer, "wb") as file:
        file.write(npy_bytes(array))
    with open(reader, "rb"):
        yield f"/dev/fd/{reader}"


def test_a_refused_tuned_kernel_gives_way_to_the_portable_one(gpucli, refuses):
    refuses("subgroup_invocation_id")
    floats = DATA[:5000].astype("f8")  # Their sums are exact in f64, so that must survive the fallback.
    for data in (DATA, floats):
        with piped(data) as pipe:
            for source in (data, pipe):
                outcome = gpucli.run("scan", source, "-o", "out.npy", "--chunk-size", "16KiB")
                assert (outcome.code, outcome.err) == (0, FELL_BACK)
                assert_same(np.load("out.npy"), data.cumsum())
                os.remove("out.npy")
    with piped(DATA) as pipe:
        outcome = gpucli.run("sort", pipe, "-o", "out.npy")
    assert (outcome.code, outcome.err) == (0, FELL_BACK)
    assert_same(np.load("out.npy"), np.sort(DATA))


def test_a_batch_falls_back_with_one_note(gpucli, machine, monkeypatch, real):
    assemble = kernels.assemble

    def only_portable(name, settings):  # Few kernels that batch use subgroups, so this goes by another switch.
        if settings["F64"] != "absent":
            raise WgpuError.of("the compiler crashed")
        return assemble(name, settings)

    machine({})
    monkeypatch.setattr(kernels, "assemble", only_portable)
    assert device_and_messages(gpucli) == (real.adapter.name, FELL_BACK)


def test_a_kernel_that_is_refused_in_both_forms(gpucli, refuses):
    refuses("fn main")
    outcome = gpucli.run("scan", DATA, "-o", "out.npy")
    assert_fails(outcome, 3, "the compiler crashed", "another --device")
    assert "--portable" not in outcome.err  # It has been tried.
    assert os.listdir() == ["input1.npy"]


@pytest.mark.parametrize("options", [[], ["--portable"]])
def test_a_pipes_kernel_that_is_refused_in_both_forms(gpucli, refuses, options):
    refuses("fn main")
    with piped(DATA) as pipe:
        outcome = gpucli.run("scan", pipe, "-o", "out.npy", *options)
    assert_fails(outcome, 3, "the compiler crashed", "another --device")
    assert "--portable" not in outcome.err
    assert os.listdir() == []


def test_portable_is_advised_only_where_it_is_untried_and_too_late_to_try(gpucli, refuses, monkeypatch):
    refuses("fn main")
    monkeypatch.setattr(DirectOutput, "can_restart", False)
    words = "scan", DATA, "-o", "out.npy"
    assert_fails(gpucli.run(*words), 3, "the compiler crashed", "try --portable")
    outcome = gpucli.run(*words, "--portable")
    assert_fails(outcome, 3, "the compiler crashed", "try --device cpu")
    assert "--portable" not in outcome.err


# Destroys the device just before the tenth call of a function in wgpu. Outputs get temporary files that have names.
LOSES_THE_DEVICE = """
import itertools, os
from gpucli.gpu.device import Device
del os.O_TMPFILE
class Library:
    def __init__(self, device):
        self.device, self.real, self.calls = device, device._lib, itertools.count(1)
    def __getattr__(self, name):
        if name == os.environ["LOST_BEFORE"] and next(self.calls) == 10:
            self.real.wgpuDeviceDestroy(self.device._handle)
        return getattr(self.real, name)
init = Device.__init__
def with_that_library(device, adapter):
    init(device, adapter)
    device._lib = Library(device)
    device._api = device._api._replace(lib=device._lib)
Device.__init__ = with_that_library
"""


@pytest.mark.parametrize(
    ("function", "aborts"),
    [("wgpuDeviceCreateCommandEncoder", False), ("wgpuQueueSubmitForIndex", True), ("wgpuBufferGetMappedRange", False)],
)
def test_a_lost_device_exits_3_and_leaves_no_output(gpucli, function, aborts):
    env = fault(LOSES_THE_DEVICE) | {"LOST_BEFORE": function}
    # From a pipe, so that no lane is writing to the memory that destroying the device frees.
    outcome = gpucli.installed("scan", "-", "-o", "out.npy", "--chunk-size", "1KiB", input=npy_bytes(DATA), env=env)
    assert (outcome.code, outcome.out, os.listdir()) == (3, "", [])
    *before, message = outcome.err.splitlines()
    assert message.startswith("gpucli: ") and "the GPU was lost" in message and "--device cpu" in message
    assert ("panicked" in outcome.err, bool(before)) == (aborts, aborts)


@pytest.mark.parametrize("cause", ["os.abort()", "os.kill(os.getpid(), 6)"])
def test_an_abort_outside_wgpu_is_not_blamed_on_the_gpu(cause):
    no_core_file = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    code = f"{no_core_file}; import os; from gpucli.gpu import aborts; aborts.catch(); {cause}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert (done.returncode, done.stderr) == (-signal.SIGABRT, b"")


def test_another_version_of_wgpus_library_is_refused(monkeypatch):
    monkeypatch.setattr(native.Native, "version", "27.0.4.0")
    with pytest.raises(Failure, match=r"is wgpu-native 27\.0\.4\.0, but gpucli needs version 29; reinstall gpucli"):
        native.load.__wrapped__()


@pytest.mark.parametrize("library", ["missing.so", _cffi_backend.__file__], ids=["missing", "another library"])
def test_wgpu_lib_path_must_name_wgpus_library(gpucli, library):
    outcome = gpucli.installed("argmin", DATA, env={"WGPU_LIB_PATH": library})
    assert_fails(outcome, 3, "cannot load wgpu's library", "unset WGPU_LIB_PATH")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux releases files after a process has ended")
def test_only_the_drivers_files_are_left_to_the_system_and_it_releases_them(tmp_path):
    """A lock lasts as long as any reference to its file. Where the system refuses them, both go when closed."""
    script = """
import fcntl, os, sys
from gpucli.gpu.teardown import leave_to_the_system

def is_locked(path):
    try:
        with open(path, "w") as file:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) or False
    except BlockingIOError:
        return True

if sys.argv[1] == "ask":
    sys.exit(is_locked("driver"))
with open("driver", "w") as driver, open("other", "w") as other:
    fcntl.flock(driver, fcntl.LOCK_EX), fcntl.flock(other, fcntl.LOCK_EX)
    assert not leave_to_the_system(os.path.abspath("none"))
    were_left = leave_to_the_system(os.path.abspath("driver"))
assert (is_locked("driver"), is_locked("other")) == (were_left, False)
"""

    def run(part):
        return subprocess.run([sys.executable, "-c", script, part], cwd=tmp_path, check=False).returncode

    assert run("hold") == 0
    wait_until(lambda: run("ask") == 0)
