"""A .kv file: pairs of a u32 key and a u32 value, without a header."""

from gpucli.io.contents import Contents, ReadOptions
from gpucli.io.formats.raw import headerless
from gpucli.io.opening import InputFile
from gpucli.types.layout import KEY_VALUE


def contents(file: InputFile, options: ReadOptions) -> Contents:
    return headerless("kv", file, KEY_VALUE, options)
