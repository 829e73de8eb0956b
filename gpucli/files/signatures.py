"""Tells what a file is from its first bytes."""

import codecs
import io

from gpucli.files.storage import Storage

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
LFS_POINTER = "this is the text of a Git LFS pointer; fetch the data with 'git lfs pull'"

_SAMPLE = 4096
_WHITESPACE = b" \t\r\n"
_PICKLE_MAGIC = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_PICKLE = "this is a pickle, which is never loaded; save the array with np.save"
_GZIP = "this is gzip data; pipe it in through zcat"
_FOREIGN = {
    b"\x1f\x8b": _GZIP,
    b"\x28\xb5\x2f\xfd": "this is zstd data; pipe it in through zstdcat",
    b"\x89HDF": "this is an HDF5 file; save the array with np.save",
    b"PAR1": "this is a Parquet file; save the column with np.save",
    b"\x89PNG": "this is a PNG image; save its pixels with np.save",
    **dict.fromkeys(_PICKLE_MAGIC, _PICKLE),
}


def is_safetensors(storage: Storage, suffix: str) -> bool:
    size = int.from_bytes(storage.peek(0, 8), "little")
    start = storage.peek(8, _SAMPLE).lstrip(_WHITESPACE)
    if not start.startswith(b"{"):
        return False
    if suffix == ".safetensors":
        return True
    if suffix == ".bin":  # A key-value record can begin like a header by chance.
        fits = 2 <= size <= (storage.size or 2**40) - 8
        return fits and start[1:].lstrip(_WHITESPACE)[:1] in (b'"', b"}") and b"\0" not in start[: min(size, 4)]
    return size < 2**40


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
    return "gzip" if _is_gzip(head) else None


def why_not_key_value(storage: Storage) -> str | None:
    """For a .bin. Any key may equal a magic number, so these must hold beyond their first bytes."""
    head = storage.peek(0, _SAMPLE)
    if _is_gzip(head):
        return _GZIP
    # One long string fills the sample, but then the file ends as a pickle does: by storing it, and stopping.
    ending = storage.peek(max(0, storage.size - 3), 3) if storage.size else b""
    ends_as_pickle = head.startswith(_PICKLE_MAGIC) and ending.endswith((b"\x94.", b"q\x00."))
    return _PICKLE if ends_as_pickle or _is_pickle(head) else None


def why_unreadable(storage: Storage, suffix: str) -> str:
    """For a file of no known format."""
    if is_lfs_pointer(storage):
        return LFS_POINTER
    head = storage.peek(0, 512)
    if not head:
        return "the file is empty, so it has no header; raw data needs --layout"
    if NPY_MAGIC.startswith(head):
        return "truncated: the file ends inside its .npy header"
    for magic, description in _FOREIGN.items():
        if head.startswith(magic):
            return description
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or all(byte >= 32 or byte in _WHITESPACE for byte in head):
        return "this looks like text or CSV; convert it with np.loadtxt and np.save, or give --layout for raw binary"
    if suffix in (".npy", ".npz", ".safetensors"):
        return f"it does not start as a {suffix} file must, so it is corrupt or misnamed; raw binary needs --layout"
    return "not a .npy, .npz or .safetensors file; for raw binary give --layout, as in --layout f32"


def _is_gzip(head: bytes) -> bool:
    if not head.startswith(b"\x1f\x8b\x08"):
        return False
    import zlib

    inflater = zlib.decompressobj(wbits=31)
    try:
        return bool(inflater.decompress(head, _SAMPLE)) or inflater.eof
    except zlib.error:
        return False


def _is_pickle(head: bytes) -> bool:
    """Whether it parses as one for a while, or to its end. Nothing is executed."""
    if not head.startswith(_PICKLE_MAGIC):
        return False
    import pickletools

    parsed = 0
    try:
        for _ in pickletools.genops(io.BytesIO(head)):
            parsed += 1
    except ValueError:
        return parsed >= 8
    return parsed >= 3
