"""Opens an input, decides its format, and lists its arrays."""

import functools
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from gpucli.errors import BadInput, UnsupportedType, from_os_error
from gpucli.files import npy
from gpucli.files.source import Source
from gpucli.files.storage import DiskFile, Extent, Joined, Pipe, Storage
from gpucli.layout import KEY_VALUE, Layout

_FOREIGN = {
    b"\x1f\x8b": "gzip data; pipe it in through zcat",
    b"\x28\xb5\x2f\xfd": "zstd data; pipe it in through zstdcat",
    b"\x89HDF": "an HDF5 file; save the array with np.save",
    b"PAR1": "a Parquet file; save the column with np.save",
    b"\x89PNG": "a PNG image; save its pixels with np.save",
    **{
        bytes([0x80, protocol]): "a pickle, which is never loaded; save the array with np.save"
        for protocol in range(2, 6)
    },
}


class ReadOptions(NamedTuple):
    layout: Layout | None = None
    offset: int = 0
    columns: tuple[str, ...] = ()
    array: str | None = None


class Stored(NamedTuple):
    """An array as its header describes it. No data has been read."""

    source: Source
    fortran: bool = False

    def for_reading(self, options: ReadOptions) -> Source:
        source, layout = self.source, self.source.layout
        if layout.stored.hasobject:
            raise UnsupportedType("the element type is object, which is pickled; nothing is ever unpickled")
        if not layout.is_record:
            layout.fields[0].numeric()
        elif not layout.stride or not layout.fields:
            raise UnsupportedType("the records are empty")
        if self.fortran:
            from gpucli.files.fortran import in_c_order

            source = in_c_order(source)
        return source.with_columns(options.columns) if options.columns else source


class Contents(NamedTuple):
    format: str
    # By member name, or under None when the file is one array. A bad member fails alone.
    arrays: dict[str | None, Callable[[], Stored]]
    note: str | None = None

    def chosen(self, array: str | None) -> dict[str | None, Callable[[], Stored]]:
        if array is None:
            return self.arrays
        if None in self.arrays:
            raise BadInput(f"--array needs an archive, but this is one {self.format} array")
        for name in (array, array.removesuffix(".npy")):
            if name in self.arrays:
                return {name: self.arrays[name]}
        listed = ", ".join(map(str, list(self.arrays)[:8])) + ", ..." * (len(self.arrays) > 8)
        raise BadInput(f"there is no member {array!r}; the members are {listed or 'none'}")


def open_input(path: str, options: ReadOptions) -> Contents:
    storage = _open(path)
    suffix = os.path.splitext(path)[1].lower()
    if options.layout or suffix == ".kv":
        return _raw(storage, options)
    head = storage.peek(0, 12)
    if head.startswith(npy.MAGIC):
        contents = Contents("npy", {None: lambda: Stored(*npy.read_header(storage))})
    elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        contents = _npz(_seekable(storage))
    elif _is_safetensors(head, suffix, storage.size):
        contents = _safetensors(_seekable(storage))
    elif suffix == ".bin":
        return _raw(storage, options)._replace(note="read as key:u32,value:u32 records; --layout says otherwise")
    else:
        raise BadInput(_what_it_is(storage.peek(0, 512), suffix))
    if options.offset:
        raise BadInput(f"--offset needs --layout, because this {contents.format} file has a header")
    return contents


def _open(path: str) -> Storage:
    try:
        descriptor = os.dup(0) if path == "-" else os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    except OSError as error:
        raise from_os_error("cannot open", error) from error
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISDIR(mode) or os.isatty(descriptor):
        os.close(descriptor)
        raise BadInput(
            "is a directory; name the files in it" if stat.S_ISDIR(mode) else "is a terminal; pipe an array in"
        )
    if not stat.S_ISREG(mode):
        return Pipe(descriptor)
    file = DiskFile(path, descriptor)
    file.read_ahead()
    # Standard input may already have been read in part.
    skipped = min(os.lseek(descriptor, 0, os.SEEK_CUR), file.size)
    return Joined([Extent(file, skipped, file.size - skipped)]) if skipped else file


def _seekable(storage: Storage) -> Storage:
    return storage.spooled() if isinstance(storage, Pipe) else storage


def _raw(storage: Storage, options: ReadOptions) -> Contents:
    storage, layout = _seekable(storage), options.layout or KEY_VALUE
    size = (storage.size or 0) - options.offset
    if size < 0:
        raise BadInput(f"--offset {options.offset} is past the end of the file's {storage.size} bytes")
    count, extra = divmod(size, layout.stride)
    if extra:
        raise BadInput(
            f"{size} bytes is not a whole number of {layout.stride}-byte {layout.name} records "
            f"({extra} left over); check --layout and --offset"
        )
    # With --columns, the items come in rows.
    width = len(options.columns)
    shape = (count // width, width) if width and not count % width else (count,)
    stored = Stored(Source(storage, options.offset, layout, shape))
    return Contents("raw" if options.layout else "kv", {None: lambda: stored})


def _npz(storage: Storage) -> Contents:
    from gpucli.files import npz

    def describe(open_member: Callable[[], Storage]) -> Stored:
        member = open_member()
        if member.peek(0, len(npy.MAGIC)) != npy.MAGIC:
            raise UnsupportedType("not a .npy array")
        return Stored(*npy.read_header(member))

    return Contents("npz", {name: functools.partial(describe, each) for name, each in npz.members(storage).items()})


def _safetensors(storage: Storage) -> Contents:
    from gpucli.files import safetensors

    def describe(tensor: Callable[[], Source]) -> Stored:
        return Stored(tensor())

    tensors = safetensors.members(storage)
    return Contents("safetensors", {name: functools.partial(describe, each) for name, each in tensors.items()})


def _is_safetensors(head: bytes, suffix: str, size: int | None) -> bool:
    if head[8:9] != b"{" or (suffix != ".safetensors" and head[5:8] != bytes(3)):
        return False
    # A key-value record can begin like a header by chance.
    fits = 2 <= int.from_bytes(head[:8], "little") <= (size or 2**63) - 8
    return suffix != ".bin" or (fits and head[9:10] in b'"} \n' and b"\0" not in head[8:])


def _what_it_is(head: bytes, suffix: str) -> str:
    if not head:
        return "the file is empty, so it has no header; raw data needs --layout"
    if npy.MAGIC.startswith(head):
        return "truncated: the file ends inside its .npy header"
    for magic, description in _FOREIGN.items():
        if head.startswith(magic):
            return f"this is {description}"
    if head.startswith(b"version https://git-lfs"):
        return "this is the text of a Git LFS pointer; fetch the data with 'git lfs pull'"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or all(byte >= 32 or byte in b"\t\n\r" for byte in head):
        return "this looks like text or CSV; convert it with np.loadtxt and np.save, or give --layout for raw binary"
    if suffix in (".npy", ".npz", ".safetensors"):
        return f"it does not start as a {suffix} file must, so it is corrupt or misnamed; raw binary needs --layout"
    return "not a .npy, .npz or .safetensors file; for raw binary give --layout, as in --layout f32"
