"""Which reader a file gets.

A reader is a module of this package with a function `contents(file: InputFile, options: ReadOptions) -> Contents`.
It is imported only once its format turns up, so it may import a heavy library, and the test that recognises the format
lives here instead. To add a format, write its reader and add a row to FORMATS.
"""

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

from gpucli.files import signatures
from gpucli.files.contents import Contents, ReadOptions
from gpucli.files.opening import InputFile
from gpucli.ground.errors import BadInput

Reader = Callable[[InputFile, ReadOptions], Contents]


class Format(NamedTuple):
    module: str
    recognises: Callable[[InputFile], bool]  # It may only peek, because the file may be a pipe.
    has_header: bool = True  # Then --offset and --shape do not apply.


_RAW = Format("raw", lambda file: True, has_header=False)

# The first that recognises a file gets it. Content decides, except that any bytes at all can start a .kv.
FORMATS = (
    Format("key_value", lambda file: file.suffix == ".kv", has_header=False),
    Format("npy", lambda file: file.starts_with(signatures.NPY_MAGIC)),
    Format("npz", lambda file: file.starts_with(signatures.ZIP_MAGIC)),
    Format("safetensors", lambda file: signatures.is_safetensors(file.storage, file.suffix)),
    Format("key_value", lambda file: file.suffix == ".bin", has_header=False),
)


def read_contents(file: InputFile, options: ReadOptions) -> Contents:
    """Lists the file's arrays. With --layout, any file is raw, unless the options spare headers."""
    if options.spares_headers and signatures.own_header(file.storage):
        options = options._replace(layout=None, offset=None, shape=None)
    format = _RAW if options.layout else _format_of(file)
    contents = _reader(format.module)(file, options)
    if options.offset and format.has_header:
        raise BadInput(f"--offset needs --layout, because this {contents.format} file has a header")
    if options.shape is not None and format.has_header:
        raise BadInput(f"--shape is for raw files, and this {contents.format} file's header gives its own")
    return contents


def _format_of(file: InputFile) -> Format:
    for format in FORMATS:
        if format.recognises(file):
            return format
    raise BadInput(signatures.why_unreadable(file.storage, file.suffix))


@functools.cache
def _reader(module: str) -> Reader:
    reader: Reader = importlib.import_module(f"{__package__}.{module}").contents
    return reader
