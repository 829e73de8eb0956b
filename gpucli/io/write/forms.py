"""The forms that `-o` can take, and which of them a command line means."""

import os
from typing import NamedTuple

from gpucli.ground.errors import BadInput

FORMS_WITH_NARROW_TYPES = ("raw", "safetensors")  # The others lack bf16 and fp8, and get those as f32.

_BY_SUFFIX = {
    ".raw": "raw",
    ".bin": "raw",
    ".kv": "kv",
    ".png": "png",
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "tsv",
    ".npz": "npz",
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow"),
    ".safetensors": "safetensors",
}
# Other programs would take a file of such a name for a format that gpucli does not write.
_FOREIGN_SUFFIXES = (
    *(".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".zarr", ".mat", ".fits", ".grib", ".grib2"),
    *(".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".pkl", ".pickle"),
    *(".arrows", ".orc", ".json", ".jsonl", ".xls", ".xlsx"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".jpg", ".jpeg", ".tif", ".tiff", ".wav"),
)


class OutputFile(NamedTuple):
    path: str
    form: str

    @property
    def is_archive(self) -> bool:
        """Whether it takes many results."""
        return self.form in ("npz", "safetensors")

    @property
    def is_table(self) -> bool:
        """Whether it holds any column that a table can have."""
        return self.form in ("parquet", "arrow")


def output_file(path: str, to: str | None, pictures: bool = False) -> OutputFile:
    """`to` is the option --to, which overrules the suffix. Only render makes `pictures`."""
    if to is not None:
        return OutputFile(path, to)
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".png" and not pictures:
        raise BadInput(f"only render writes .png files ({path}); use .npy, .csv, .npz, .safetensors or .raw")
    if pictures and suffix not in ("", ".npy", *_BY_SUFFIX):
        raise BadInput(f"render cannot write {suffix} files ({path}); use .png, or .npy for the levels")
    if suffix in _FOREIGN_SUFFIXES:
        raise BadInput(
            f"gpucli does not write {suffix} files ({path}); "
            "use .npy, .csv, .parquet, .npz, .safetensors or .raw, or name the form with --to"
        )
    return OutputFile(path, _BY_SUFFIX.get(suffix, "npy"))
