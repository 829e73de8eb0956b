"""`stats` on fp8, and on PyTorch, Parquet, Arrow, HDF5 and Zarr files, as a whole process."""

from functools import partial

import checkpoints
import format_files
import models
from answers import by_blocks, check_stats, expect, expect_stats, joined_stats, partial_stats
from files import load

MOST_MEBIBYTES = 2048
DUCKDB = (
    "import sys, duckdb; print(duckdb.sql('select count({1}), min({1}), max({1}), avg({1}), stddev_pop({1}) "
    "from {0!r}'.format(*sys.argv[1:])).fetchall())"
)
ASK_NUMPY = "; print(np.isnan(a).sum(), np.isinf(a).sum(), a.min(), a.max(), a.mean(), a.std())"
LOAD_HDF5 = "import sys, h5py, numpy as np; a = h5py.File(sys.argv[1])['x'][...]" + ASK_NUMPY
UNPACK_HDF5 = (
    "import sys, h5py, numpy as np; x = h5py.File(sys.argv[1])['x']; n = x[...]; a = n * x.attrs['scale_factor']; "
    "a += x.attrs['add_offset']; a[n == x.attrs['_FillValue']] = np.nan" + ASK_NUMPY
)
LOAD_ZARR = "import sys, zarr, numpy as np; a = zarr.open_array(sys.argv[1], mode='r')[...]" + ASK_NUMPY


def pytorch(make_model, most, bench):
    model = make_model(bench.files)
    path, plain = format_files.as_pytorch(bench.files, model), checkpoints.gpucli_stats(bench, make_model, "json")
    ours = bench.gpucli("stats", path)
    checkpoints.check_json(model, ours)
    bench.table.within(ours, "safetensors", plain, most)
    checked = bench.gpucli("stats", path, "--expect", "nan == 0", repeat=1)
    bench.table.within(checked, "safetensors", plain, None, "under a check")


def contiguous_hdf5(bench):
    npy = bench.files.uniform(4, "f4")
    ours, plain = (
        bench.gpucli("stats", path, repeat=5) for path in (format_files.contiguous_hdf5(bench.files, npy), npy)
    )
    check_stats(load(npy), ours.result)
    with_h5py, without = (bench.python(f"import numpy{more}", repeat=5) for more in (", h5py", ""))
    importing = with_h5py.seconds - without.seconds if with_h5py and without else 0
    bench.table.within(
        ours, f".npy {plain.seconds:.3f} s with the import,", plain._replace(seconds=plain.seconds + importing), 1.25
    )


def packed_hdf5(bench):
    path, values = format_files.packed_hdf5(bench.files)
    ours = bench.gpucli("stats", path, repeat=5)
    check_stats(values, ours.result)
    bench.table.faster(ours, "unpacking and NumPy", bench.python(UNPACK_HDF5, path), 2)
    bench.table.within(ours, "--stored", bench.gpucli("stats", path, "--stored", repeat=5), 1.25)


def parquet(writer, bench):
    path = format_files.parquet(bench.files, writer)
    for name, items in format_files.table_columns(bench.files).items():
        ours = bench.gpucli("stats", path, "--field", name, repeat=5)
        check_stats(items, ours.result)
        expect("the rows", ours.result["count"] + ours.result["nulls"], len(load(format_files.readings(bench.files))))
        bench.table.within(ours, "DuckDB", bench.python(DUCKDB, path, name, repeat=5), 1, name)


def chunked(write, peer, bench):
    path = write(bench.files)
    ours = bench.gpucli("stats", path)
    check_stats(load(format_files.readings(bench.files)), ours.result)
    bench.table.faster(ours, "loading and NumPy", bench.python(peer, path), 2)
    in_order = bench.gpucli("argmin", path, repeat=1)
    expect("index", in_order.result["index"], load(format_files.readings(bench.files)).argmin())
    bench.table.faster(in_order, "", None, detail="argmin")


def large(write, copies, bench):
    """For its memory. It holds so many copies of the readings."""
    path = write(bench.files)
    ours, partials = bench.once("stats", path), by_blocks(partial_stats, load(format_files.readings(bench.files)))
    expect_stats("the items", ours.result, joined_stats(copies * partials))
    bench.table.faster(ours, "DuckDB", bench.python(DUCKDB, path, "value") if path.suffix == ".parquet" else None)
    bench.table.faster(bench.once("argmin", path), "", None, detail="argmin")
    bench.files.in_use.discard(path)


def fp8(bench):
    """Against the same bytes as bf16, which are half as many items."""
    import ml_dtypes

    codes = bench.files.derived("fp8", bench.files.uniform(1), "u4", lambda words, _: words & 0xBFBFBFBF)  # No NaN.
    raw = codes, "--offset", load(codes).offset, "--layout"
    ours, wider = (bench.gpucli("stats", *raw, type) for type in ("f8_e4m3", "bf16"))
    check_stats(load(codes).view(ml_dtypes.float8_e4m3fn), ours.result)
    bench.table.within(ours, "bf16", wider, None)
    ours_ms, wider_ms = (bench.profile("stats", *raw, type, warmup=0.2)[1] for type in ("f8_e4m3", "bf16"))
    bench.table.kernel(ours_ms, "bf16", wider_ms, None)


ROWS = {
    "fp8": fp8,
    "pytorch/290": partial(pytorch, models.dense, 1.25),
    "pytorch/10000": partial(pytorch, models.experts, None),
    "hdf5/contiguous": contiguous_hdf5,
    "hdf5/packed": packed_hdf5,
    "hdf5/gzip": partial(chunked, partial(format_files.chunked_hdf5, compression="gzip"), LOAD_HDF5),
    "hdf5/lzf": partial(chunked, partial(format_files.chunked_hdf5, compression="lzf"), LOAD_HDF5),
    "zarr": partial(chunked, format_files.chunked_zarr, LOAD_ZARR),
    "parquet/pyarrow": partial(parquet, "pyarrow"),
    "parquet/duckdb": partial(parquet, "duckdb"),
    "16GiB/hdf5": partial(large, partial(format_files.chunked_hdf5, compression="gzip", gib=16), 16),
    "16GiB/zarr": partial(large, partial(format_files.chunked_zarr, gib=16), 16),
    "16GiB/parquet": partial(large, partial(format_files.long_table, format="parquet", gib=16), 8),
    "16GiB/arrow": partial(large, partial(format_files.long_table, format="arrow", gib=16), 8),
}
