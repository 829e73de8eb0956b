"""Which reader a file gets.

A reader is a module of this package with a function `contents(file: InputFile, options: ReadOptions) -> Contents`.
It is imported only once its format turns up, so it may import a heavy library, and the test that recognises the format
lives here instead. To add a format, write its reader and add a row to FORMATS.
"""

import functools
import importlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpucli.ground.errors import BadInput, one_line
from gpucli.io import signatures
from gpucli.io.contents import Contents, ReadOptions
from gpucli.io.opening import InputFile

Reader = Callable[[InputFile, ReadOptions], Contents]


class Format(NamedTuple):
    module: str
    recognises: Callable[[InputFile], bool]  # It may only peek, or list a zip, because the file may be a pipe.
    has_header: bool = True  # Then --offset and --shape do not apply.
    title: str = ""  # What users call it, if it needs an extra.
    extra: str = ""


_RAW = Format("raw", lambda file: True, has_header=False)
_SPLIT_GGUF = Format("model", lambda file: bool(signatures.gguf_part(file.path)))

# The first that recognises a file gets it. Content decides, except that any bytes at all can start a .kv.
FORMATS = (
    Format("zarr", lambda file: file.is_folder and _is_zarr_folder(file.path), title="Zarr", extra="zarr"),
    Format("parquet_folder", lambda file: file.is_folder and _is_table(file.path), title="Parquet", extra="tables"),
    Format("model", lambda file: file.is_folder),
    Format("key_value", lambda file: file.suffix == ".kv", has_header=False),
    Format("npy", lambda file: file.starts_with(signatures.NPY_MAGIC)),
    Format("pytorch", lambda file: bool(signatures.checkpoint_pickle(file.zip_names))),
    Format("zarr", lambda file: signatures.is_zarr(file.zip_names), title="Zarr", extra="zarr"),
    Format("npz", lambda file: file.starts_with(signatures.ZIP_MAGIC)),
    Format("safetensors", lambda file: signatures.is_safetensors(file.storage, file.suffix)),
    _SPLIT_GGUF,
    Format("gguf", lambda file: signatures.is_gguf(file.storage, file.suffix)),
    Format("parquet", lambda file: signatures.is_parquet(file.storage, file.suffix), title="Parquet", extra="tables"),
    Format("arrow", lambda file: signatures.is_arrow(file.storage, file.suffix), title="Arrow", extra="tables"),
    Format("hdf5", lambda file: signatures.is_hdf5(file.storage), title="HDF5", extra="hdf5"),
    Format("model", lambda file: signatures.is_model_index(file.storage, file.path)),
)


def has_header(file: InputFile) -> bool:
    return file.is_folder or bool(signatures.own_header(file.storage)) or file.path.endswith(".index.json")


def read_contents(file: InputFile, options: ReadOptions, among: Sequence[str] = ()) -> Contents:
    """Lists the file's arrays. With --layout, any file is raw, unless the options spare headers.

    `among` names the only readers that may have it, if it is a part of something else.
    """
    if options.spares_headers and has_header(file):
        options = options._replace(layout=None, offset=None, shape=None)
    if options.layout and file.is_folder:
        raise BadInput("is a directory, and --layout is for raw files; name the files in it")
    format = _RAW if options.layout else _format_of(file, is_part=bool(among))
    if among and format.module not in among:
        raise BadInput(f"this is not {' or '.join(among)}")
    contents = _reader(format)(file, options)
    if options.offset and format.has_header:
        raise BadInput(f"--offset needs --layout, because this {contents.format} file has a header")
    if options.shape is not None and format.has_header:
        raise BadInput(f"--shape is for raw files, and this {contents.format} file's header gives its own")
    return contents


def _format_of(file: InputFile, is_part: bool) -> Format:
    for format in FORMATS:
        if not (is_part and format is _SPLIT_GGUF) and format.recognises(file):
            return format
    raise BadInput(signatures.why_unreadable(file.storage, file.suffix))


def _is_zarr_folder(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in signatures.ZARR_HEADERS)


def _is_table(folder: str) -> bool:
    from gpucli.io.formats import folders, model_files

    files = () if model_files.has_model(folder) else folders.table_files(folder)
    return any(folders.is_parquet_name(folder, name) for name in files)


@functools.cache
def _reader(format: Format) -> Reader:
    try:
        reader: Reader = importlib.import_module(f"{__package__}.{format.module}").contents
    except ImportError as error:
        if not format.extra:
            raise
        install = f"pip install 'gpucli[{format.extra}]'"
        raise BadInput(f"reading {format.title} needs an extra ({one_line(error)}); run: {install}") from error
    return reader
