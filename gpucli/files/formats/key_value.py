"""A .kv file: pairs of a u32 key and a u32 value, without a header."""

from gpucli.files.contents import Contents, ReadOptions
from gpucli.files.formats.raw import headerless
from gpucli.files.opening import InputFile
from gpucli.values.layout import KEY_VALUE


def contents(file: InputFile, options: ReadOptions) -> Contents:
    return headerless("kv", file, KEY_VALUE, options)
