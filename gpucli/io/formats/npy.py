"""A .npy file and its header, versions 1.0 to 3.0. NumPy's public readers stop at 2.0."""

import ast
import functools
import re
import warnings
from typing import Any

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.io.contents import Contents, ReadOptions, Stored
from gpucli.io.opening import InputFile
from gpucli.io.signatures import NPY_MAGIC
from gpucli.io.source import Source, is_possible_shape
from gpucli.io.storage.base import Storage
from gpucli.types.elements import DType
from gpucli.types.layout import Layout

_LARGEST_HEADER = 1 << 20
# What np.save writes for plain numbers. Python's parser would take ten times as long over it.
_USUAL_HEADER = re.compile(
    r"\{'descr': '([<>|][biuf][1248])', 'fortran_order': (True|False), 'shape': \((|\d+,|\d+(?:, \d+)+)\), \} *\n"
)
_SCALAR_DESCR = r"[<>|=]?[A-Za-z]([1-9][0-9]?)"
_PYTHON_2_LONG = r"""('[^']*'|"[^"]*")|(?<=\d)[lL]\b"""


class _UnknownType(BadInput):
    """The header is sound, but even the size of its items is unknown."""


def contents(file: InputFile, options: ReadOptions) -> Contents:
    return Contents("npy", file.storage, {None: functools.partial(read_header, file.storage)})


def read_header(storage: Storage) -> Stored:
    """It only peeks, so a pipe can still be read afterwards."""
    start = storage.peek(0, 12)
    if not start.startswith(NPY_MAGIC):
        raise BadInput("not a .npy array")
    if len(start) < 12:
        raise BadInput("truncated: the file ends inside its .npy header")
    if start[6] not in (1, 2, 3):
        raise BadInput(f".npy version {start[6]}.{start[7]} is unknown; versions 1.0 to 3.0 work")
    text_offset = 10 if start[6] == 1 else 12
    size = int.from_bytes(start[8:text_offset], "little")
    if size > _LARGEST_HEADER:
        raise BadInput(f"the .npy header claims {size} bytes, over the limit of 1 MiB")
    text = storage.peek(text_offset, size)
    if len(text) < size:
        raise BadInput("truncated: the file ends inside its .npy header")
    try:
        layout, shape, fortran = _interpret(text.decode("utf-8" if start[6] == 3 else "latin-1"))
    except _UnknownType:
        raise
    except Exception as error:  # Python's parser and np.dtype raise many kinds between them.
        detail = f" ({error})" if type(error) is BadInput else ""
        raise BadInput(f"the .npy header is corrupt{detail}; save the array again") from None
    source = Source(storage, text_offset + size, layout, shape)
    if storage.size is not None and not layout.stored.hasobject:
        held = storage.size - source.offset
        if source.nbytes > held:
            raise BadInput(f"truncated: the header claims {source.nbytes} bytes of data, but there are {held}")
    return Stored(source, fortran, ends_storage=True)


@functools.lru_cache(8)  # The files of one job are often all alike.
def _interpret(text: str) -> tuple[Layout, tuple[int, ...], bool]:
    """The type of the items, the shape, and whether the order is Fortran's."""
    if usual := _USUAL_HEADER.fullmatch(text):
        shape = tuple(map(int, usual[3].replace(",", " ").split()))
        return _plain_type(usual[1]), _within_limits(shape), usual[2] == "True"
    with warnings.catch_warnings(action="ignore"):
        text = text.strip(" \t\r\n\0")
        try:
            header: Any = ast.literal_eval(text)
        except SyntaxError:
            header = ast.literal_eval(re.sub(_PYTHON_2_LONG, lambda match: match[1] or "", text))
        layout, item_shape = _item_type(header["descr"])
    shape, fortran = header["shape"], header["fortran_order"]
    if not isinstance(shape, tuple | list) or any(type(extent) is not int or extent < 0 for extent in shape):
        raise BadInput("the shape is not a list of sizes")
    shape = _within_limits(tuple(shape))
    if not isinstance(fortran, bool) or (fortran and item_shape):
        raise BadInput("fortran_order is not valid")
    return layout, (*shape, *item_shape), fortran


def _within_limits(shape: tuple[int, ...]) -> tuple[int, ...]:
    if not is_possible_shape(shape):
        raise BadInput("the shape is too large for any array")
    return shape


@functools.cache
def _plain_type(descr: str) -> Layout:
    return _item_type(descr)[0]


def _item_type(descr: Any) -> tuple[Layout, tuple[int, ...]]:
    """The layout, and any axes that the type itself adds."""
    try:
        dtype = np.lib.format.descr_to_dtype(descr)
    except TypeError:
        if isinstance(descr, str) and (match := re.fullmatch(_SCALAR_DESCR, descr)):  # ml_dtypes saves fp8 as <f1.
            return Layout.opaque(descr, int(match[1])), ()
        raise _UnknownType(f"NumPy does not know the type {descr!r:.80}; read it with --layout and --offset") from None
    return Layout.of(dtype.base), dtype.shape


def header_bytes(dtype: DType, shape: tuple[int, ...]) -> bytes:
    """What np.save writes. The size does not depend on the first extent, which may be filled in later."""
    descr = np.lib.format.dtype_to_descr(dtype)
    text = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape!r}, }}"
    text += " " * (21 - len(str(shape[0]))) if shape else ""
    try:
        data = text.encode("latin-1")
        version = 1 if len(data) < 65400 else 2
    except UnicodeEncodeError:
        data, version = text.encode(), 3
    width = 2 if version == 1 else 4
    data += b" " * (64 - (len(data) + 9 + width) % 64) + b"\n"
    return NPY_MAGIC + bytes([version, 0]) + len(data).to_bytes(width, "little") + data
