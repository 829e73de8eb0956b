"""The same numbers as Parquet, Arrow, HDF5 and Zarr. Each file is written as its library would by default."""

import itertools
import math
import subprocess
import sys
import zlib

import numpy as np
from files import GIB, in_parallel, load

_CHUNK = 512  # Each side of one, which makes 1 MiB of f32.
_TO_PYTORCH = (
    "import sys, torch, safetensors.torch as s; "
    "torch.save({k: v for path in sys.argv[2:] for k, v in s.load_file(path).items()}, sys.argv[1])"
)
_BY_DUCKDB = "import sys, duckdb; duckdb.sql(f\"copy (from '{sys.argv[1]}') to '{sys.argv[2]}' (format parquet)\")"


def as_pytorch(files, model):
    def write(path):
        subprocess.run([sys.executable, "-c", _TO_PYTORCH, path, *model.paths], check=True)

    return files.made(f"{model.paths[0].parent.name}.pt", sum(path.stat().st_size for path in model.paths), write)


def readings(files):
    """1 GiB of f32 with three decimals, which compress as measurements do. Other files hold these, or repeat them."""
    return files.derived("readings", files.uniform(1, "f4"), "f4", lambda items, _: (items * 50).round(3))


def table_columns(files):
    """The items of each column, without its nulls."""
    items = load(readings(files))
    return {"value": items, "key": (items * 20).astype("i4"), "gappy": items[items >= 5].astype("f8")}


def parquet(files, writer):
    import pyarrow as pa
    import pyarrow.parquet as pq

    def by_pyarrow(path):
        items = load(readings(files))
        columns = {
            "value": items,
            "key": (items * 20).astype("i4"),
            "gappy": pa.array(items.astype("f8"), mask=items < 5),
        }
        pq.write_table(pa.table(columns), path)

    def by_duckdb(path):
        subprocess.run(
            [sys.executable, "-c", _BY_DUCKDB, parquet(files, "pyarrow"), path], check=True, capture_output=True
        )

    return files.made(f"{writer}.parquet", 3 * GIB // files.shrink, by_pyarrow if writer == "pyarrow" else by_duckdb)


def long_table(files, format, gib):
    """One column of f64."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def write(path):
        table = pa.table({"value": load(readings(files)).astype("f8")})
        if format == "parquet":  # Row groups of 512 MiB, as older writers made them.
            with pq.ParquetWriter(path, table.schema, use_dictionary=False, compression="none") as writer:
                for _ in range(gib // 2):
                    writer.write_table(table, row_group_size=1 << 26)
        else:
            with pa.ipc.new_file(path, table.schema) as writer:
                for _ in range(gib // 2):
                    writer.write_table(table, max_chunksize=1 << 16)

    return files.made(f"{gib}GiB.{format}", gib * GIB // files.shrink, write)


def contiguous_hdf5(files, npy):
    import h5py

    def write(path):
        with h5py.File(path, "w") as file:
            file["x"] = load(npy)

    return files.made(f"{npy.stem}.h5", npy.stat().st_size, write)


def packed_hdf5(files):
    """The readings as NetCDF packs them. Also gives the values that those stand for."""
    import h5py

    items = load(readings(files))
    scale, offset = np.ptp(items).astype("f8") / 65_000, (items.min() + items.max()).astype("f8") / 2
    stored = np.rint((items - offset) / scale).astype("i2")

    def write(path):
        with h5py.File(path, "w") as file:
            file["x"] = stored
            file["x"].attrs.update(scale_factor=scale, add_offset=offset, _FillValue=np.int16(-32767))

    return files.made("packed.h5", stored.nbytes, write), stored * scale + offset


def grid(files):
    items = load(readings(files))
    return items.reshape(math.isqrt(len(items)), -1)


def chunked_hdf5(files, compression, gib=1):
    import h5py

    items = grid(files)
    side = min(_CHUNK, len(items))
    corners = list(itertools.product(range(0, len(items), side), repeat=2))

    def deflated(corner):
        """As HDF5 would, but on all cores."""
        chunk = items[corner[0] :, corner[1] :][:side, :side].copy()
        return zlib.compress(chunk.view("u1").reshape(-1, 4).T.copy(), 4)

    def write(path):
        with h5py.File(path, "w") as file:
            shape = gib * len(items), len(items)
            dataset = file.create_dataset("x", shape, "f4", chunks=(side, side), compression=compression, shuffle=True)
            if compression != "gzip":
                dataset[...] = items
                return
            for (row, column), data in zip(corners, in_parallel(deflated, corners), strict=True):
                for first in range(0, shape[0], len(items)):
                    dataset.id.write_direct_chunk((first + row, column), data)

    return files.made(f"{compression}-{gib}GiB.h5", gib * GIB // files.shrink, write)


def chunked_zarr(files, gib=1):
    import zarr

    items = grid(files)
    side = min(2 * _CHUNK, len(items))

    def write(path):
        array = zarr.create_array(path, shape=(gib * len(items), len(items)), dtype="f4", chunks=(side, side))
        array[: len(items)] = items
        rows = len(items) // side
        for row in range(rows, gib * rows):  # The rest are links, to spare the disk.
            (path / f"c/{row}").mkdir()
            for chunk in (path / f"c/{row % rows}").iterdir():
                (path / f"c/{row}" / chunk.name).hardlink_to(chunk)

    return files.made(f"{gib}GiB.zarr", GIB // files.shrink, write)
