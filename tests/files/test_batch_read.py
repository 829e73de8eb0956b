"""Many small arrays are read in few calls, and written side by side."""

import gc
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, flip_middle_bit, npy_bytes, random_array, safetensors_bytes

from gpucli.ground.errors import DamagedInput
from gpucli.inputs.accounting import after_reading_all
from gpucli.inputs.arrays import each_array
from gpucli.io.batch_read import read_batch
from gpucli.io.contents import ReadOptions
from gpucli.io.opening import may_block, total_size
from gpucli.io.write.forms import output_file
from gpucli.io.write.output import ShownOutput
from gpucli.io.write.sinks import ArraySpec
from gpucli.io.write.writers import open_output
from gpucli.types.results import Problem, Showing

pytestmark = pytest.mark.usefixtures("gpucli")  # For its empty directory.

ARRAYS = {f"t{number}": random_array("u4", number % 50, seed=number) for number in range(1500)}


def save(path, arrays):
    if path.endswith(".safetensors"):
        Path(path).write_bytes(safetensors_bytes(**{name: ("U32", array) for name, array in arrays.items()}))
    else:
        (np.savez_compressed if "deflated" in path else np.savez)(path, **arrays)


def sources_in(*paths):
    return [each.source for each in each_array(paths, ReadOptions())]


def read(sources):
    """The bytes of each source, or its failure."""
    views = [memoryview(bytearray(source.nbytes)) for source in sources]
    failures = read_batch(list(zip(sources, views, strict=True)))
    return [failure or bytes(view) for failure, view in zip(failures, views, strict=True)]


def count_calls(monkeypatch, *names):
    """A list that gains the name of each of these functions of `os` as it is called."""
    calls = []

    def counting(name, real):
        return lambda *arguments, **options: calls.append(name) or real(*arguments, **options)

    for name in names:
        monkeypatch.setattr(os, name, counting(name, getattr(os, name)))
    return calls


@pytest.mark.parametrize("path", ["all.safetensors", "stored.npz"])
def test_neighbours_are_read_in_a_few_calls(monkeypatch, path):
    save(path, ARRAYS)
    sources = sources_in(path)
    calls = count_calls(monkeypatch, "preadv", "pread")
    assert read(sources[::-1]) == [array.tobytes() for array in ARRAYS.values()][::-1]
    assert len(calls) <= 3


@pytest.mark.parametrize("most", [1, 7, 1000])
def test_short_reads_are_continued(monkeypatch, most):
    arrays = dict(list(ARRAYS.items())[:60])
    save("all.safetensors", arrays)
    sources = sources_in("all.safetensors")

    def short(descriptor, buffers, offset):
        data = rest = os.pread(descriptor, min(most, sum(map(len, buffers))), offset)
        for buffer in buffers:
            part, rest = rest[: len(buffer)], rest[len(buffer) :]
            buffer[: len(part)] = part
        return len(data)

    monkeypatch.setattr(os, "preadv", short)
    assert read(sources) == [array.tobytes() for array in arrays.values()]


def test_any_storages_can_be_mixed_and_repeated():
    grid = random_array("u4", (30, 40))
    np.save("fortran.npy", np.asfortranarray(grid))
    for path in ("all.safetensors", "stored.npz", "deflated.npz"):
        save(path, {"a": grid, "b": grid})
    sources = sources_in("fortran.npy", "all.safetensors", "stored.npz", "deflated.npz")
    assert read(sources * 2) == [grid.tobytes()] * 14


@pytest.mark.parametrize("path", ["stored.npz", "deflated.npz"])
def test_a_damaged_member_fails_alone_and_every_time(path):
    arrays = {name: random_array("u4", 5000, seed) for seed, name in enumerate("abc")}
    save(path, arrays)
    flip_middle_bit(path)
    sources = sources_in(path)
    for _ in range(2):
        first, second, third = read(sources)
        assert (first, third) == (arrays["a"].tobytes(), arrays["c"].tobytes())
        assert isinstance(second, DamagedInput) and "corrupt" in str(second)


def test_a_file_that_shrank_fails_only_the_arrays_that_it_lost():
    array = random_array("u4", 100)
    save("all.safetensors", dict.fromkeys("abc", array))
    sources = sources_in("all.safetensors")
    os.truncate("all.safetensors", os.path.getsize("all.safetensors") - 1)
    first, second, third = read(sources)
    assert first == second == array.tobytes() and isinstance(third, DamagedInput)


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_members_inflate_on_threads_of_their_own(compression):
    arrays = [random_array("u4", 300_000), np.zeros(1_500_000, "u4"), np.arange(9), np.arange(100_000)]
    with zipfile.ZipFile("all.npz", "w", compression) as archive:
        for number, array in enumerate(arrays):
            archive.writestr(f"{number}.npy", npy_bytes(array))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda source: read([source])[0], sources_in("all.npz")))
    assert found == [array.tobytes() for array in arrays]


def test_a_npy_file_costs_few_system_calls(monkeypatch):
    np.save("data.npy", ARRAYS["t9"])
    calls = count_calls(monkeypatch, "open", "stat", "fstat", "pread", "preadv", "lseek", "isatty", "close")
    after_reading_all(next(each_array(["data.npy"], ReadOptions())).origins, ReadOptions(is_check=True))
    assert calls == ["open", "fstat", "preadv", "fstat", "close"]


@pytest.mark.parametrize("path", ["all.safetensors", "stored.npz"])
def test_a_batch_looks_at_its_file_once_and_sees_a_change(monkeypatch, path):
    save(path, ARRAYS)
    calls = count_calls(monkeypatch, "stat", "fstat")
    arrays = each_array([path], ReadOptions())
    origins = [origin for _, each in zip(range(1000), arrays, strict=False) for origin in each.origins]
    assert after_reading_all(origins, ReadOptions(is_check=True)) == [[]] * 1000
    assert len(calls) == 2
    os.utime(path, ns=(0, 0))
    for (problem,) in after_reading_all(origins, ReadOptions(is_check=True)):
        assert problem.subject == path and "changed" in str(problem.failure)
    assert [type(event) for event in arrays] == [Problem]  # The rest of the file is not offered.


def open_here():
    """The files of the current directory that this process has open. A GPU driver opens others as it pleases."""
    targets = [Path(os.path.realpath(f"/dev/fd/{descriptor}")) for descriptor in os.listdir("/dev/fd")]
    return [target.name for target in targets if target.parent == Path.cwd().resolve()]


def test_neither_dropped_inputs_nor_kept_problems_hold_descriptors():
    good = npy_bytes(ARRAYS["t9"])
    for name, data in {"good.npy": good, "cut.npy": good[:-1], "cut.npz": b"PK\x03\x04", "text": b"1,2"}.items():
        Path(name).write_bytes(data)
    for path in ("all.safetensors", "stored.npz", "deflated.npz"):
        save(path, {"a": ARRAYS["t9"]})
    gc.collect()
    gc.disable()
    try:
        problems = [event for event in each_array(os.listdir(), ReadOptions()) if isinstance(event, Problem)]
        assert len(problems) == 3 and open_here() == []
    finally:
        gc.enable()


def test_sizes_and_pipes_are_known_before_opening():
    Path("file").write_bytes(bytes(100))
    os.mkfifo("pipe")
    assert [may_block(path) for path in ("file", "missing", ".", "pipe", "-")] == [False, False, False, True, True]
    assert total_size(["file", "missing", ".", "file"]) == 200
    assert total_size(["file", "pipe"]) is None


def test_an_archive_takes_arrays_that_are_open_together():
    arrays = {name: ARRAYS[name] for name in ("t9", "t0", "t30", "t5")}
    with closing(open_output(output_file("out.npz", None))) as output:
        parts = {name: output.another() for name in ["failed", *arrays]}
        parts["failed"].open(ArraySpec(np.dtype("u4"), (7,))).write(0, np.ones(7, "u4"))
        for _ in ("first try", "retry"):
            sinks = {name: parts[name].open(ArraySpec(array.dtype, array.shape)) for name, array in arrays.items()}
        for name in reversed(arrays):
            sinks[name].write(0, arrays[name])
        for name, array in arrays.items():
            assert parts[name].finish(name).shape == array.shape
        for name in ("t7", "t8"):  # Of unknown length, and so one at a time.
            arrays[name] = ARRAYS[name]
            output.open(ArraySpec(np.dtype("u4"), None)).write(0, arrays[name])
            output.finish(name)
        output.commit()
    with np.load("out.npz") as written:
        assert list(written) == list(arrays)
        for name, array in arrays.items():
            assert_same(written[name], array)


def test_shown_arrays_can_be_open_together():
    output = ShownOutput(Showing(100, 100, 3))
    parts = {name: output.another() for name in ("t3", "t4")}
    for name, part in parts.items():
        part.open(ArraySpec(np.dtype("u4"), ARRAYS[name].shape)).write(0, ARRAYS[name])
    for name, part in parts.items():
        assert_same(part.finish(name).items, ARRAYS[name])
