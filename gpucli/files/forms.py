"""The forms that `-o` can take, and which of them a command line means."""

import os
from typing import NamedTuple

from gpucli.ground.errors import BadInput

_BY_SUFFIX = {
    ".raw": "raw",
    ".kv": "kv",
    ".bin": "kv",
    ".png": "png",
    ".csv": "csv",
    ".npz": "npz",
    ".safetensors": "safetensors",
}
_MISLEADING_SUFFIXES = (".txt", ".tsv", ".json", ".parquet", ".h5")
_PICTURE_SUFFIXES = ("", ".png", ".npy", ".raw", ".csv", ".npz", ".safetensors")


class OutputFile(NamedTuple):
    path: str
    form: str
    note: str | None = None

    @property
    def is_archive(self) -> bool:
        """Whether it takes many results."""
        return self.form in ("npz", "safetensors")


def output_file(path: str, to: str | None, pictures: bool = False) -> OutputFile:
    """`to` is the option --to, which overrules the suffix. Only render makes `pictures`."""
    if to is not None:
        return OutputFile(path, to)
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".png" and not pictures:
        raise BadInput(f"only render writes .png files ({path}); use .npy, .csv, .npz, .safetensors or .raw")
    if pictures and suffix not in _PICTURE_SUFFIXES:
        raise BadInput(f"render cannot write {suffix} files ({path}); use .png, or .npy for the levels")
    if suffix in _MISLEADING_SUFFIXES:
        return OutputFile(
            path, "npy", "this gets .npy bytes despite its name; --to csv writes text, and --to npy is quiet"
        )
    return OutputFile(path, _BY_SUFFIX.get(suffix, "npy"))
