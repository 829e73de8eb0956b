"""Opens an input, decides its format, and lists its arrays."""

import os
import stat

from gpucli.files import npy, signatures
from gpucli.files.contents import Contents, ReadOptions, Stored
from gpucli.files.pipe import Pipe
from gpucli.files.source import Source
from gpucli.files.storage import DiskFile, Extent, Joined, Storage, read_at
from gpucli.files.unread import Unread
from gpucli.ground.errors import BadInput, from_os_error
from gpucli.values.layout import KEY_VALUE

_GUESSED_PAIRS = Unread(
    "no header was recognised, so it is read as pairs of a u32 key and a u32 value",
    False,
    "for anything else, name the type, as in --layout f32",
)


def open_input(path: str, options: ReadOptions) -> Contents:
    storage = _open(path)
    suffix = os.path.splitext(path)[1].lower()
    if options.layout:
        return _raw(storage, options)
    head = storage.peek(0, 12)
    if head.startswith(npy.MAGIC) and suffix != ".kv":
        contents = Contents("npy", storage, {None: lambda: Stored(*npy.read_header(storage), ends_storage=True)})
    elif signatures.is_lfs_pointer(storage):
        raise BadInput(signatures.LFS_POINTER)
    elif suffix == ".kv":
        return _raw(storage, options)
    elif head.startswith(signatures.ZIP_MAGIC):
        from gpucli.files import npz

        contents = npz.contents(_seekable(storage))
    elif signatures.is_safetensors(storage, suffix):
        from gpucli.files import safetensors

        contents = safetensors.contents(_seekable(storage))
    elif suffix == ".bin":
        if reason := signatures.why_not_key_value(storage):
            raise BadInput(reason)
        return _raw(storage, options)._replace(remarks=[_GUESSED_PAIRS])
    else:
        raise BadInput(signatures.why_unreadable(storage, suffix))
    if options.offset:
        raise BadInput(f"--offset needs --layout, because this {contents.format} file has a header")
    return contents


def _open(path: str) -> Storage:
    try:
        descriptor = os.dup(0) if path == "-" else os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    except OSError as error:
        raise from_os_error("cannot open", error) from error
    status = os.fstat(descriptor)
    if stat.S_ISDIR(status.st_mode) or os.isatty(descriptor):
        os.close(descriptor)
        raise BadInput(
            "is a directory; name the files in it"
            if stat.S_ISDIR(status.st_mode)
            else "is a terminal; pipe an array in"
        )
    if not stat.S_ISREG(status.st_mode) or (not status.st_size and _has_bytes(descriptor)):
        return Pipe(descriptor)
    file = DiskFile(path, descriptor)
    file.read_ahead()
    # Standard input may already have been read in part.
    skipped = min(os.lseek(descriptor, 0, os.SEEK_CUR), file.size)
    return Joined([Extent(file, skipped, file.size - skipped)]) if skipped else file


def _has_bytes(descriptor: int) -> bool:
    """/proc and some FUSE file systems give a size of 0 for files that are not empty."""
    try:
        return bool(read_at(descriptor, 0, memoryview(bytearray(1))))
    except OSError:
        return True  # Reading it properly reports why.


def _seekable(storage: Storage) -> Storage:
    return storage.spooled() if isinstance(storage, Pipe) else storage


def _raw(storage: Storage, options: ReadOptions) -> Contents:
    storage, layout, offset = _seekable(storage), options.layout or KEY_VALUE, options.offset or 0
    remarks = [] if options.offset is not None else _remarks_on_raw(storage, bool(options.layout))
    size = (storage.size or 0) - offset
    if size < 0:
        raise BadInput(f"--offset {offset} is past the end of the file's {storage.size} bytes")
    count, extra = divmod(size, layout.stride)
    if extra:
        raise BadInput(
            f"{size} bytes is not a whole number of {layout.stride}-byte {layout.name} records "
            f"({extra} left over); {remarks[0].message if remarks else 'check --layout and --offset'}"
        )
    for file in storage.files():
        file.allow_growth()
    # With --columns, the items come in rows.
    width = len(options.columns)
    shape = (count // width, width) if width and not count % width else (count,)
    stored = Stored(Source(storage, offset, layout, shape))
    return Contents("raw" if options.layout else "kv", storage, {None: lambda: stored}, remarks)


def _remarks_on_raw(storage: Storage, has_layout: bool) -> list[Unread]:
    if signatures.is_lfs_pointer(storage):
        return [Unread(signatures.LFS_POINTER, True)]
    if format := signatures.own_header(storage):
        what = f"this file has a {format} header, which is being read as items"
        remedy = "leave out --layout" if has_layout else "rename it from .kv"
        return [Unread(what, False, f"{remedy} if it is that format, or give --offset")]
    return []
