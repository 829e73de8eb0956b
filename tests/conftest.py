import os

import pytest
from hypothesis import HealthCheck, settings
from support import PATHS, Gpucli

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Demands a real adapter, so that no test passes on NumPy, and hides any server of the developer's."""
    os.environ["GPUCLI_DEVICE"] = "wgpu"
    os.environ["XDG_RUNTIME_DIR"] = str(tmp_path_factory.mktemp("run"))
    for name in ("GPUCLI_DEBUG", "NO_COLOR", "FORCE_COLOR", "COLUMNS"):
        os.environ.pop(name, None)


@pytest.fixture
def gpucli(tmp_path, monkeypatch):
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


@pytest.fixture(params=[pytest.param(name, marks=PATHS[name][1]) for name in ("tuned-tiny", "portable-tiny", "numpy")])
def tiny_path(request, gpucli):
    """Fewer paths, for tests that compile many shaders."""
    return gpucli.with_options(*PATHS[request.param][0])
