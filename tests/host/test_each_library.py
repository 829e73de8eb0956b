"""One short job for each library. tests/run also runs these on the lowest versions that pyproject.toml allows."""

from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from format_samples import WRITERS
from PIL import Image
from support import Gpucli, assert_fails, f32, npy_bytes, random_array, safetensors_bytes

ITEMS = random_array("i4", 10_000)
FORMATS = {
    **WRITERS,
    "npy": lambda path, items: Path(path).write_bytes(npy_bytes(items)),
    "npz": lambda path, items: (np.savez_compressed(path, v=items), Path(f"{path}.npz").rename(path)),
    "safetensors": lambda path, items: Path(path).write_bytes(safetensors_bytes(v=("I32", items))),
}


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_reaches_a_kernel(gpucli, format):
    FORMATS[format]("data", ITEMS)
    assert gpucli.result("argmin", "data")["index"] == ITEMS.argmin()
    assert Gpucli().result("info", "data")["unwritten"] == (0 if format in ("hdf5", "zarr") else None)


def write_words(format, path, words):
    if format == "parquet":
        pq.write_table(pa.table({"name": words}), path)
    elif format == "hdf5":
        with h5py.File(path, "w") as file:
            file["name"] = words
    else:
        zarr.create_array(path, shape=(len(words),), dtype=str)[:] = np.array(words)


@pytest.mark.parametrize("format", ["parquet", "hdf5", "zarr"])
def test_text(no_kernels, format):
    write_words(format, "a", ["cat", "dog"])
    write_words(format, "b", ["cat", "cow"])
    assert no_kernels.run("compare", "a", "b", "--format", "json").results[0]["index"] == 1


@pytest.mark.parametrize("to", ["parquet", "arrow"])
def test_tables(no_kernels, to):
    for number, kind in enumerate((pa.int8(), pa.int64())):
        Path(f"t/part={number}").mkdir(parents=True)
        columns = {"k": ["b", None], "n": pa.array([number, None], kind), "d": [Decimal("0.07"), None]}
        pq.write_table(pa.table(columns), f"t/part={number}/0.parquet")
    no_kernels.result(
        "sort", "t", "--field", "n", "--descending", "--where", "d == 0.07 or part == 1", "-o", f"out.{to}"
    )
    found = no_kernels.result("reduce", f"out.{to}", "--by", "k", "--agg", "sum(n)")["items"]
    assert found == [{"key": "b", "count": 2, "sum_n": 1}, {"key": None, "count": 1, "sum_n": 0}]


def test_packed_values(no_kernels):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("v", data=[2, 4], maxshape=(None,)).attrs["scale_factor"] = 0.5
    zarr.create_array("a.zarr", data=np.array([2, 4]), zarr_format=2, attributes={"scale_factor": 0.5})
    assert [result["items"] for result in no_kernels.results("cat", "a.h5", "a.zarr")] == [[1, 2], [1, 2]]


def test_options_help_and_tables(gpucli):
    assert "--exclude" in gpucli.run("reduce", "--help").out
    assert_fails(gpucli.run("reduce", ITEMS, "--op", "min", "--op", "max"), 2, "takes one value")
    assert "dispatch" in gpucli.run("profile", "argmin", ITEMS, "--repeat", 1, "--warmup", 0).out


def test_a_picture(no_kernels):
    no_kernels.result("render", f32([0, 1]), "-o", "out.png")
    assert np.asarray(Image.open("out.png"))[0, :, 0].tolist() == [0, 255]


def test_a_cluster(no_kernels):
    assert (
        no_kernels.installed("reduce", ITEMS, "--cluster", "local", "--format", "json").results[0]["value"]
        == ITEMS.sum()
    )
