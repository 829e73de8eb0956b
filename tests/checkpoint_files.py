"""Writes PyTorch checkpoints as torch.save does, without PyTorch."""

import pickle
import struct
import zipfile
from typing import NamedTuple

import numpy as np

STORAGE_CLASSES = {"f8": "Double", "f4": "Float", "f2": "Half", "i8": "Long", "i4": "Int", "u1": "Byte", "b1": "Bool"}


class Name(NamedTuple):
    dotted: str


class Call(NamedTuple):
    function: str
    arguments: tuple = ()
    state: object = None
    items: dict | None = None


class Storage(NamedTuple):
    items: np.ndarray
    kind: str = ""


class Opcodes(NamedTuple):
    data: bytes


def tensor(array, *, offset=0, shape=None, strides=None, kind="", dtype=None):
    """A view of the array's items. With a dtype, as for the types that have no class of storage."""
    shape = array.shape if shape is None else shape
    strides = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))) if strides is None else strides
    arguments = (Storage(array, "storage.Untyped" if dtype else kind), offset, shape, strides, False, ordered({}))
    if dtype:
        return Call("torch._utils._rebuild_tensor_v3", (*arguments, Name(f"torch.{dtype}")))
    return Call("torch._utils._rebuild_tensor_v2", arguments)


def parameter(array):
    return Call("torch._utils._rebuild_parameter", (tensor(array), True, ordered({})))


def ordered(items, state=None):
    return Call("collections.OrderedDict", (), state, items)


def save(path, value, compression=zipfile.ZIP_STORED, **members):
    storages = {}
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + pickled(value, storages) + pickle.STOP)
        for key, items in storages.values():
            archive.writestr(f"archive/data/{key}", items.tobytes())
        for name, data in {"version": "3\n", **members}.items():
            archive.writestr(f"archive/{name}", data)


def pickled(value, storages):
    def each(values):
        return pickle.MARK + b"".join(pickled(part, storages) for part in values)

    def set_items(items):
        return each(part for pair in items.items() for part in pair) + pickle.SETITEMS

    match value:
        case Opcodes(data):
            return data
        case Name(dotted):
            return pickle.GLOBAL + "{0}\n{2}\n".format(*dotted.rpartition(".")).encode()
        case Call(function, arguments, state, items):
            made = pickled(Name(function), storages) + pickled(arguments, storages) + pickle.REDUCE
            made += set_items(items) if items else b""
            return made + (pickled(state, storages) + pickle.BUILD if state else b"")
        case Storage(items, kind):
            key, _ = storages.setdefault(id(items), (str(len(storages)), items))
            name = Name(f"torch.{kind or STORAGE_CLASSES[items.dtype.str[1:]]}Storage")
            return pickled(("storage", name, key, "cpu", items.size), storages) + pickle.BINPERSID
        case dict():
            return pickle.EMPTY_DICT + set_items(value)
        case list():
            return pickle.EMPTY_LIST + each(value) + pickle.APPENDS
        case tuple():
            return each(value) + pickle.TUPLE
        case str():
            return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
    return pickle.dumps(value, protocol=2)[2:-1]
