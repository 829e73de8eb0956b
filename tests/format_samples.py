"""One array in each of the formats that are more than a header and the items."""

import json
from pathlib import Path

import h5py
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from checkpoint_files import save, tensor
from support import safetensors_bytes


def _model(path, items):
    Path(path).mkdir(exist_ok=True)
    Path(path, "shard.safetensors").write_bytes(safetensors_bytes(v=("I32", items)))
    Path(path, "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"v": "shard.safetensors"}}))


def _arrow(path, items):
    with pa.ipc.new_file(path, pa.schema({"v": pa.int32()})) as writer:
        writer.write_table(pa.table({"v": items}), max_chunksize=3000)


def _hdf5(path, items):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=items, chunks=(9000,), compression="gzip")


# Each takes a path and some flat i32 items. The Parquet file has a null after them.
WRITERS = {
    "pytorch": lambda path, items: save(path, {"v": tensor(items.repeat(2), shape=items.shape, strides=(2,))}),
    "model": _model,
    "parquet": lambda path, items: pq.write_table(pa.table({"v": pa.array([*items.tolist(), None], "i4")}), path, 3000),
    "arrow": _arrow,
    "hdf5": _hdf5,
    "zarr": lambda path, items: zarr.create_array(path, data=items, chunks=(3000,), overwrite=True),
}
