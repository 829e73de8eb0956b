"""Pairs of a u32 key and a u32 value, without a header: a .kv, or as a guess a .bin that is nothing else."""

from gpucli.files import signatures
from gpucli.files.contents import Contents, ReadOptions
from gpucli.files.formats.raw import headerless
from gpucli.files.opening import InputFile
from gpucli.files.unread import Unread
from gpucli.ground.errors import BadInput
from gpucli.values.layout import KEY_VALUE

_GUESSED = Unread(
    "no header was recognised, so it is read as pairs of a u32 key and a u32 value",
    False,
    "for anything else, name the type, as in --layout f32",
)


def contents(file: InputFile, options: ReadOptions) -> Contents:
    if signatures.is_lfs_pointer(file.storage):
        raise BadInput(signatures.LFS_POINTER)
    if file.suffix == ".kv":
        return headerless("kv", file, KEY_VALUE, options)
    if reason := signatures.why_not_key_value(file.storage):
        raise BadInput(reason)
    return headerless("kv", file, KEY_VALUE, options)._replace(remarks=[_GUESSED])
