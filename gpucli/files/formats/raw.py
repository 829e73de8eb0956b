"""A file without a header, whose items are of the type that --layout gives."""

from gpucli.files import signatures
from gpucli.files.contents import Contents, ReadOptions, Stored
from gpucli.files.opening import InputFile
from gpucli.files.source import Source
from gpucli.files.storage import Storage
from gpucli.files.unread import Unread
from gpucli.ground.errors import BadInput
from gpucli.values.layout import Layout


def contents(file: InputFile, options: ReadOptions) -> Contents:
    assert options.layout
    return headerless("raw", file, options.layout, options)


def headerless(format: str, file: InputFile, layout: Layout, options: ReadOptions) -> Contents:
    storage, offset = file.seekable(), options.offset or 0
    remarks = [] if options.offset is not None else _remarks(storage, bool(options.layout))
    size = (storage.size or 0) - offset
    if size < 0:
        raise BadInput(f"--offset {offset} is past the end of the file's {storage.size} bytes")
    count, extra = divmod(size, layout.stride)
    if extra:
        raise BadInput(
            f"{size} bytes is not a whole number of {layout.stride}-byte {layout.name} records "
            f"({extra} left over); {remarks[0].message if remarks else 'check --layout and --offset'}"
        )
    for disk_file in storage.files():
        disk_file.allow_growth()
    # With --columns, the items come in rows.
    width = len(options.columns)
    shape = (count // width, width) if width and not count % width else (count,)
    stored = Stored(Source(storage, offset, layout, shape))
    return Contents(format, storage, {None: lambda: stored}, remarks)


def _remarks(storage: Storage, has_layout: bool) -> list[Unread]:
    if signatures.is_lfs_pointer(storage):
        return [Unread(signatures.LFS_POINTER, True)]
    if format := signatures.own_header(storage):
        what = f"this file has a {format} header, which is being read as items"
        remedy = "leave out --layout" if has_layout else "rename it from .kv"
        return [Unread(what, False, f"{remedy} if it is that format, or give --offset")]
    return []
