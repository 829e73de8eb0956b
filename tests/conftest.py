import gc
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from support import PATHS, Gpucli

from gpucli.gpu.device import Device
from gpucli.ground.errors import OutOfGpuMemory
from gpucli.runtime import session

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

TINY_PATHS = ("tuned-tiny", "portable-tiny")


def pytest_addoption(parser):
    parser.addoption("--in-turn", action="store_true", help="run each case of a matrix test on one tiny path, not both")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--in-turn"):
        return
    cases_seen, left_out = Counter(), set()
    for item in items:
        if not item.get_closest_marker("matrix"):
            continue
        path = next((value for value in item.callspec.params.values() if str(value) in TINY_PATHS), None)
        if path:
            # The turns go ABBA BAAB, because plain alternation would give every second type to the same path.
            turn = cases_seen[item.function, path].bit_count() % 2
            cases_seen[item.function, path] += 1
            if path != TINY_PATHS[turn]:
                left_out.add(item)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Demands a real adapter, so that no test passes on NumPy, and hides any server of the developer's."""
    gc.freeze()  # Or each full collection would go through all the tests, and the libraries that they import.
    os.environ["GPUCLI_DEVICE"] = "wgpu"
    os.environ["XDG_RUNTIME_DIR"] = str(tmp_path_factory.mktemp("run"))
    for name in ("GPUCLI_DEBUG", "NO_COLOR", "FORCE_COLOR", "COLUMNS"):
        os.environ.pop(name, None)


@pytest.fixture
def gpucli(tmp_path, monkeypatch):
    """The command on an adapter, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    return Gpucli()


@pytest.fixture
def no_kernels(gpucli):
    """The command on NumPy, for cases that no kernel bears on. A new process would spend most of its time compiling."""
    return gpucli.with_options("--device", "cpu")


@pytest.fixture(params=[pytest.param(name, marks=marks) for name, (_, marks) in PATHS.items()])
def every_path(request, gpucli):
    """The command on each way of computing, with ordinary and with tiny tiles and chunks."""
    return gpucli.with_options(*PATHS[request.param][0])


@pytest.fixture(params=[pytest.param(name, marks=PATHS[name][1]) for name in (*TINY_PATHS, "numpy")])
def tiny_path(request, gpucli):
    """Fewer paths, for tests that compile many shaders."""
    return gpucli.with_options(*PATHS[request.param][0])


@pytest.fixture(params=["wgpu", "cpu"])
def both(request, gpucli):
    """The command on an adapter and on NumPy, with tiny tiles and chunks."""
    return gpucli.with_options("--device", request.param, "--workgroup-size", 32, "--chunk-size", "10000")


@pytest.fixture
def limit_buffers(monkeypatch):
    """A function that has the GPU refuse buffers over a size. It returns a list that gains each size refused."""
    allocate = Device.buffer

    def limit(largest):
        refused = []

        def scarce(device, size, usage="device"):
            if size > largest:
                refused.append(size)
                raise OutOfGpuMemory("out of GPU memory")
            return allocate(device, size, usage)

        session.session_for.cache_clear()  # An earlier test's session may hold large buffers already.
        monkeypatch.setattr(Device, "buffer", scarce)
        return refused

    return limit


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a table's small groups share a block, large ones have several, and rows are gathered in many windows."""
    monkeypatch.setattr("gpucli.io.formats.arrow_blocks._MOST_ROWS", 512)
    monkeypatch.setattr("gpucli.io.formats.arrow_blocks._FEWEST_ROWS", 128)
    monkeypatch.setattr("gpucli.io.tables._TURN", 300)
    monkeypatch.setattr("gpucli.io.rows.gathering._BATCH_BYTES", 20_000)
    monkeypatch.setattr("gpucli.io.rows.gathering._WINDOW_BYTES", 50_000)
    monkeypatch.setattr("gpucli.io.rows.gathering._FEWEST_FOR_THREADS", 100)
    monkeypatch.setattr("gpucli.io.write.table_encoders._GROUP_ROWS", 600)
