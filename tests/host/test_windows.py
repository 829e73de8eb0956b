"""What can be checked of Windows from Linux. tests/wine/run checks the rest, outside CI."""

import errno
import os
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, assert_fails, assert_same, fault, random_array

from gpucli.cli import wildcards
from gpucli.ground import streams

DATA = random_array("i4", 50_000)


def test_kernels_avoid_what_fxc_refuses():
    """For these, wgpu's HLSL declares a helper for each name of a type, and an alias's clashes with its target's."""
    constructor = re.compile(r"\barray(<.*>)?\(|(?<![\w$])([A-Z][a-z]\w*|\$[A-Z_]+|vec\d\w*(<\w+>)?|[fiu]\d\d)\(\)")
    assert all(map(constructor.search, ["return Wide();", "array(a, b)", "array<Wide, 2>(a, b)", "vec2<u32>()"]))
    lines = [(path.name, line) for path in (ROOT / "wgsl").rglob("*.wgsl") for line in path.read_text().splitlines()]
    assert len(lines) > 1000 and [(name, line) for name, line in lines if constructor.search(line)] == []


def test_wildcards_are_expanded_only_in_files(no_kernels, monkeypatch):
    monkeypatch.setattr(wildcards, "sys", SimpleNamespace(platform="win32"))
    os.mkdir("run[1]")
    for name in ("b.npy", "a.npy", "run[1]/c.npy"):
        np.save(name, np.array([5, 3]))
    Path("x2").touch()
    found = no_kernels.run("argmin", "*.npy", "run[1]/?.npy", "--map", "x*2", "--format", "json").results
    assert [(each["file"], each["value"]) for each in found] == [("a.npy", 6), ("b.npy", 6), ("run[1]/c.npy", 6)]
    assert_fails(no_kernels.run("argmin", "*.npz"), 2, "*.npz", "no such file")
    assert_fails(no_kernels.run("compare", "a.npy", "*.npy"), 2, "must match one file")


def test_a_shell_that_expands_wildcards_has_the_last_word(no_kernels):
    np.save("a.npy", DATA)
    assert_fails(no_kernels.run("argmin", "*.npy"), 2, "no such file")


def test_an_input_is_closed_before_the_output_replaces_it(no_kernels, monkeypatch):
    replace = os.replace

    def as_on_windows(source, target):
        held = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
        if os.path.realpath(target) in held:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    np.save("a.npy", DATA)
    with open("a.npy", "rb"):
        assert_fails(no_kernels.run("sort", "a.npy", "-o", "a.npy"), 2, "cannot write a.npy")
    assert_same(np.load("a.npy"), DATA)
    no_kernels.result("sort", "a.npy", "-o", "./a.npy")
    assert_same(np.load("a.npy"), np.sort(DATA))
    assert os.listdir() == ["a.npy"]


def test_einval_from_a_pipe_means_that_its_reader_has_gone(monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(streams, "os", SimpleNamespace(write=refuse, fstat=os.fstat, strerror=os.strerror))
    reader, writer = os.pipe()
    with open(reader), open(writer), open(tmp_path / "file", "w") as file:
        with pytest.raises(BrokenPipeError):
            streams.write(writer, b"x")
        with pytest.raises(OSError, match="Invalid argument"):
            streams.write(file.fileno(), b"x")


def test_files_are_read_and_written_without_the_calls_of_unix(no_kernels):
    env = fault("import os, sys; del os.preadv, os.pwrite, os.O_TMPFILE; sys.modules['lzma'] = None")
    np.savez("a.npz", a=DATA)
    assert no_kernels.installed("scan", "a.npz", "-o", "out.npy", "--chunk-size", "4KiB", env=env).code == 0
    assert_same(np.load("out.npy"), DATA.cumsum())
