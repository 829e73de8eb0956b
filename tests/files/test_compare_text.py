"""compare holds text against text, and says equal of nothing that it skipped."""

import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from checkpoint_files import Call, save, tensor
from support import assert_fails, f32, npy_bytes, records

from gpucli.io import texts

WORDS = [f"größe {number}" for number in range(3000)]
CHANGED = [*WORDS[:2500], "größe", *WORDS[2501:]]
NUMBERS = np.arange(len(WORDS), dtype="f4")


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(texts.Texts, "step", 256)


def write_arrow(path, words):
    table = pa.table({"name": pa.array(words, pa.string_view()), "v": NUMBERS})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 333)


def write_hdf5(path, words, dtype):
    with h5py.File(path, "w") as file:
        file["name"] = np.array([word.encode() for word in words], dtype).reshape(30, -1)


def write_zarr(path, words):
    zarr.create_array(path, name="name", shape=(30, 100), chunks=(7, 9), dtype=str)[...] = np.reshape(words, (30, -1))


def write_numpy(write, path, **arrays):
    with open(path, "wb") as file:
        write(file, **arrays)


TABLES = {
    "parquet": lambda path, words: pq.write_table(pa.table({"v": NUMBERS, "name": words}), path, 700),
    "dictionary": lambda path, words: pq.write_table(
        pa.table({"v": NUMBERS, "name": pa.array(words).dictionary_encode()}), path
    ),
    "arrow": write_arrow,
    "records": lambda path, words: write_numpy(np.save, path, arr=records(name=words, v=NUMBERS)),
}
ARCHIVES = {
    "npz": lambda path, words: write_numpy(np.savez_compressed, path, name=np.reshape(words, (30, -1))),
    "fortran": lambda path, words: write_numpy(np.savez, path, name=np.asfortranarray(np.reshape(words, (30, -1)))),
    "hdf5": lambda path, words: write_hdf5(path, words, h5py.string_dtype()),
    "hdf5, fixed": lambda path, words: write_hdf5(path, words, "S20"),
    "zarr": write_zarr,
}


def compared(gpucli, *words):
    outcome = gpucli.run("compare", *words, "--format", "json")
    (found,) = outcome.results
    assert outcome.code == (found["status"] not in ("equal", "close")), outcome
    return found


@pytest.mark.parametrize("format", [*TABLES, *ARCHIVES])
def test_text_is_compared_within_and_across_formats(both, format):
    writers = TABLES if format in TABLES else ARCHIVES
    writers[format]("a", WORDS)
    writers[format]("changed", CHANGED)
    next(iter(writers.values()))("b", WORDS)
    assert compared(both, "a", "b")["status"] == "equal"
    found = compared(both, "a", "changed", "--atol", "inf")
    assert [found[name] for name in ("status", "mismatched", "index", "count")] == ["differs", 1, 2500, 3000]
    assert found["max_abs"] == (0 if format in TABLES else None)
    later = "2400:" if format in TABLES else "24:"
    assert compared(both, "changed", "b", "--rows", later)["index"] == 2500
    assert compared(both, "changed", "b", "--where", "index != 2500")["status"] == "equal"


def test_tables_that_differ_only_in_text(both):
    pq.write_table(pa.table({"v": [1, None, 3], "name": ["a", "b", None]}), "a")
    for names, index in ((["a", "b", None], None), (["a", "B", None], 1), (["a", "b", ""], 2)):
        pq.write_table(pa.table({"v": [1, None, 3], "name": names}), "b")
        for options in ([], ["--field", "name"], ["--exclude", "v", "--verify"]):
            assert compared(both, "a", "b", *options)["index"] == index
        assert compared(both, "a", "b", "--exclude", "name")["status"] == "equal"
    assert "first with null against ''" in both.run("compare", "a", "b").err


def test_text_is_not_held_against_anything_else(no_kernels):
    pq.write_table(pa.table({"v": [1], "name": ["1"]}), "a")
    for other, phrase in (({"v": [1]}, "the fields differ"), ({"v": [1], "name": [1]}, "cannot compare text with i64")):
        pq.write_table(pa.table(other), "b")
        assert_fails(no_kernels.run("compare", "a", "b"), 2, phrase)
    assert_fails(no_kernels.run("compare", np.array(["1"]), np.array([1])), 2, "cannot compare")


def test_text_beside_the_numbers_of_an_archive(no_kernels):
    for path, label in (("a.npz", "cat"), ("b.npz", "dog")):
        np.savez(path, w=f32(1), label=label)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("notes.txt", f"a {label}")
    outcome = no_kernels.run("compare", "a.npz", "b.npz", "--map", "abs(x)", "--format", "json")
    found = {result["array"]: result["status"] for result in outcome.results}
    assert (outcome.code, found) == (1, {"w": "equal", "label": "differs", "notes.txt": "differs"})
    assert no_kernels.run("compare", "a.npz", "a.npz", "--atol", "inf", "--expect", "rmse < 1").code == 0
    np.savez("c.npz", w=f32(1))
    assert no_kernels.run("compare", "a.npz", "c.npz").code == 1
    piped = no_kernels.installed("compare", "-", "a.npz[label]", input=npy_bytes(np.array("cow")))
    assert piped.code == 1 and "'cow' against 'cat'" in piped.err


def test_what_cannot_be_compared_is_no_match_but_settings_are_only_noted(no_kernels):
    np.savez("a.npz", w=f32(1), settings=np.array({"seed": 1}))
    outcome = no_kernels.run("compare", "a.npz", "a.npz")
    assert outcome.code == 2 and "settings (object)" in outcome.err
    save("a.pt", {"w": tensor(f32(1)), "epoch": 3})
    save("b.pt", {"w": tensor(f32(1)), "epoch": 4})
    assert no_kernels.run("compare", "a.pt", "b.pt").code == 0
    save("a.pt", {"w": tensor(f32(1)), "empty": Call("torch._utils._rebuild_meta_tensor_no_storage")})
    assert no_kernels.run("compare", "a.pt", "a.pt").code == 2
