"""A file without a header, whose items are of the type that --layout gives."""

import math

from gpucli.ground.errors import BadInput
from gpucli.io import signatures
from gpucli.io.contents import Contents, ReadOptions, Stored
from gpucli.io.opening import InputFile
from gpucli.io.source import Source, is_possible_shape
from gpucli.io.storage.base import Storage
from gpucli.types.layout import Layout


def contents(file: InputFile, options: ReadOptions) -> Contents:
    assert options.layout
    return headerless("raw", file, options.layout, options)


def headerless(format: str, file: InputFile, layout: Layout, options: ReadOptions) -> Contents:
    storage, offset = file.seekable(), options.offset or 0
    if options.offset is None:
        _check_has_no_header(storage, bool(options.layout))
    if options.needs_bytes and not storage.size:
        raise BadInput("it has no bytes, so there is nothing to check; if that is no fault, add --expect 'count >= 0'")
    size = (storage.size or 0) - offset
    if size < 0:
        raise BadInput(f"--offset {offset} is past the end of the file's {storage.size} bytes")
    count, extra = divmod(size, layout.stride)
    if extra:
        raise BadInput(
            f"{size} bytes is not a whole number of {layout.stride}-byte {layout.name} records "
            f"({extra} left over); check --layout and --offset"
        )
    for disk_file in storage.files():
        disk_file.allow_growth()
    stored = Stored(Source(storage, offset, layout, _shape(count, layout, options)))
    return Contents(format, storage, {None: lambda: stored})


def _shape(count: int, layout: Layout, options: ReadOptions) -> tuple[int, ...]:
    if options.shape is None:
        width = 0 if layout.is_record else len(options.columns)  # With --columns, the items come in rows.
        return (count // width, width) if width and not count % width else (count,)
    known = math.prod(extent for extent in options.shape if extent != -1)
    shape = tuple(count // (known or 1) if extent == -1 else extent for extent in options.shape)
    if math.prod(shape) != count or not is_possible_shape(shape):
        raise BadInput(f"--shape {','.join(map(str, options.shape))} does not fit the file's {count:,} items")
    return shape


def _check_has_no_header(storage: Storage, has_layout: bool) -> None:
    if signatures.is_lfs_pointer(storage):
        raise BadInput(signatures.LFS_POINTER)
    if format := signatures.own_header(storage):
        remedy = "leave out --layout" if has_layout else "rename it from .kv"
        raise BadInput(
            f"this file has a {format} header, which would be read as items; "
            f"{remedy} if it is that format, or say where the items start with --offset, which may be 0"
        )
