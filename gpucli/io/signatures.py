"""Tells what a file is from its first bytes."""

import codecs
import re
from collections.abc import Iterable
from typing import NamedTuple

from gpucli.io.storage.base import Storage

NPY_MAGIC = b"\x93NUMPY"
ZIP_MEMBER_MAGIC, ZIP_END_MAGIC = b"PK\x03\x04", b"PK\x05\x06"
ZIP_MAGIC = (ZIP_MEMBER_MAGIC, ZIP_END_MAGIC)  # An empty zip has only its end.
PARQUET_MAGIC = b"PAR1"
ARROW_MAGIC = b"ARROW1"
GGUF_MAGIC = b"GGUF"
ZARR_HEADERS = ("zarr.json", ".zarray", ".zgroup")
LFS_POINTER = "this is the text of a Git LFS pointer; fetch the data with 'git lfs pull'"

_SAMPLE = 4096
_WHITESPACE = b" \t\r\n"
_PICKLE_MAGIC = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_ARROW_MESSAGE = b"\xff" * 4
# PyTorch's magic number, pickled. Later protocols put a frame before it.
_OLD_PYTORCH_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_OLD_PYTORCH = "this is a PyTorch checkpoint in the non-zip form from before 1.6; load it, and torch.save it again"
_FOREIGN = {
    b"\x1f\x8b": "this is gzip data; pipe it in through zcat",
    b"\x28\xb5\x2f\xfd": "this is zstd data; pipe it in through zstdcat",
    b"\x89HDF": "truncated: the file ends inside its HDF5 signature, or that is corrupt",
    b"CDF": "this is classic NetCDF, which is not HDF5; convert it with 'nccopy -k nc4'",
    b"MATLAB 5.0": "this is a MAT-file from before version 7.3; save it with -v7.3",
    b"PARE": "this is an encrypted Parquet file; save it without encryption",
    b"FEA1": "this is Feather version 1; save it again with pyarrow",
    b"\x89PNG": "this is a PNG image; save its pixels with np.save",
    **dict.fromkeys((b"lmgg", b"fmgg", b"tjgg"), "this is a GGML file from before GGUF; convert it with llama.cpp"),
    **dict.fromkeys(_PICKLE_MAGIC, "this is a pickle, which is never loaded; save the array with np.save"),
}


def is_safetensors(storage: Storage, suffix: str) -> bool:
    size = int.from_bytes(storage.peek(0, 8), "little")
    start = storage.peek(8, _SAMPLE).lstrip(_WHITESPACE)
    if not start.startswith(b"{"):
        return False
    if suffix == ".safetensors":
        return True
    if suffix == ".bin":  # Raw items can begin like a header by chance.
        fits = 2 <= size <= (storage.size or 2**40) - 8
        return fits and start[1:].lstrip(_WHITESPACE)[:1] in (b'"', b"}") and b"\0" not in start[: min(size, 4)]
    return size < 2**40


def is_gguf(storage: Storage, suffix: str) -> bool:
    """Its version follows, in either byte order. That is small, and so has zeros in its middle."""
    head = storage.peek(0, 8)
    return head.startswith(GGUF_MAGIC) and (suffix == ".gguf" or head[5:7] == bytes(2))


class GgufPart(NamedTuple):
    stem: str
    number: int  # From 1.
    of: int

    def paths_of_all(self) -> list[str]:
        return [f"{self.stem}-{number:05}-of-{self.of:05}.gguf" for number in range(1, self.of + 1)]


def gguf_part(path: str) -> GgufPart | None:
    """If it is named as llama.cpp names the files of a model that is split."""
    match = re.fullmatch(r"(?s)(.*)-([0-9]{5})-of-([0-9]{5})\.gguf", path) if path.endswith(".gguf") else None
    return GgufPart(match[1], int(match[2]), int(match[3])) if match and 0 < int(match[2]) <= int(match[3]) else None


def is_hdf5(storage: Storage) -> bool:
    """A block of the writer's own may come first, as in MATLAB's files. Its size is a power of two."""
    starts = (0, *(2**power for power in range(9, (storage.size or _SAMPLE).bit_length())))
    return any(storage.peek(start, len(_HDF5_MAGIC)) == _HDF5_MAGIC for start in starts)


def is_parquet(storage: Storage, suffix: str) -> bool:
    """Here and below, raw items can begin like the format by chance, so a .bin must end like it too."""
    return storage.peek(0, 4) == PARQUET_MAGIC and (suffix != ".bin" or ends_with(storage, PARQUET_MAGIC))


def is_arrow(storage: Storage, suffix: str) -> bool:
    """A file, or a stream, which starts with a marker, its schema's size, and where in that the root lies."""
    head = storage.peek(0, 12)
    if head.startswith(ARROW_MAGIC):
        return suffix != ".bin" or ends_with(storage, ARROW_MAGIC)
    size, root = (int.from_bytes(head[at : at + 4], "little") for at in (4, 8))
    is_stream = head.startswith(_ARROW_MESSAGE) and size % 8 == 0 and 4 <= root < min(size, 256)
    return is_stream and (suffix != ".bin" or ends_with(storage, _ARROW_MESSAGE + bytes(4)))


def is_model_index(storage: Storage, path: str) -> bool:
    head = storage.peek(0, _SAMPLE)
    return b"{" in head[:64] and (path.endswith(".index.json") or b'"weight_map"' in head) and is_text(head)


def checkpoint_pickle(zip_names: Iterable[str]) -> str | None:
    """The member that makes a zip a PyTorch checkpoint."""
    return next((name for name in zip_names if name.partition("/")[2] == "data.pkl"), None)


def is_zarr(names: Iterable[str]) -> bool:
    return any(name.rpartition("/")[2] in ZARR_HEADERS for name in names)


def is_lfs_pointer(storage: Storage) -> bool:
    return storage.peek(0, 64).startswith(b"version https://git-lfs")


def is_text(sample: bytes) -> bool:
    """Strict, because a check may pass over text. The sample may end inside a character."""
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        return False
    return "".join(text.removeprefix("\ufeff").split()).isprintable()


def own_header(storage: Storage) -> str | None:
    """The format of a file that is being read as raw bytes although it has a header."""
    head = storage.peek(0, _SAMPLE)
    if head.startswith(NPY_MAGIC):
        return ".npy"
    if head.startswith(ZIP_MAGIC):
        return "zip"
    if is_safetensors(storage, ".bin"):
        return "safetensors"
    for format, matches in (("Parquet", is_parquet), ("Arrow", is_arrow), ("GGUF", is_gguf)):
        if matches(storage, ".bin"):
            return format
    if is_hdf5(storage):
        return "HDF5"
    return "gzip" if _is_gzip(head) else None


def why_unreadable(storage: Storage, suffix: str) -> str:
    """For a file of no known format."""
    cause = _likely_cause(storage, suffix)
    if suffix == ".bin" and "--layout" not in cause:  # Raw items can begin like anything, by chance.
        return f"{cause}; if it is raw binary, give its type with --layout"
    return cause


def _likely_cause(storage: Storage, suffix: str) -> str:
    if is_lfs_pointer(storage):
        return LFS_POINTER
    head = storage.peek(0, 512)
    if not head:
        return "the file is empty, so it has no header; raw data needs --layout"
    if NPY_MAGIC.startswith(head):
        return "truncated: the file ends inside its .npy header"
    if _OLD_PYTORCH_MAGIC in head[:32]:
        return _OLD_PYTORCH
    for magic, description in _FOREIGN.items():
        if head.startswith(magic) and not (magic.isalnum() and is_text(head)):
            return description
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or all(byte >= 32 or byte in _WHITESPACE for byte in head):
        return (
            "this looks like text or CSV; convert it with pd.read_csv(...).to_parquet, or np.loadtxt and np.save, "
            "or give --layout for raw binary"
        )
    if suffix == ".gguf":
        return "it does not start as a GGUF file must, so it is corrupt or misnamed; fetch or save it again"
    if suffix in (".npy", ".npz", ".safetensors", ".pt", ".pth", ".parquet", ".arrow", ".feather", ".h5", ".hdf5"):
        return f"it does not start as a {suffix} file must, so it is corrupt or misnamed; raw binary needs --layout"
    return (
        "not a .npy, .npz, safetensors, PyTorch, GGUF, Parquet, Arrow or HDF5 file; "
        "raw binary needs a type, such as --layout f32, or --layout kv for u32 pairs"
    )


def ends_with(storage: Storage, magic: bytes) -> bool:
    """A pipe, whose end cannot be seen yet, is taken to."""
    return storage.size is None or storage.peek(max(0, storage.size - len(magic)), len(magic)) == magic


def _is_gzip(head: bytes) -> bool:
    if not head.startswith(b"\x1f\x8b\x08"):
        return False
    import zlib

    inflater = zlib.decompressobj(wbits=31)
    try:
        return bool(inflater.decompress(head, _SAMPLE)) or inflater.eof
    except zlib.error:
        return False
