"""The tensors of a PyTorch checkpoint: a zip of one pickle, and a member for each storage that it refers to."""

import functools
import math
import posixpath
import re
from typing import Any

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.ground.text import counted, listing
from gpucli.io.contents import Contents, Members, ReadOptions, Stored, repeats_among
from gpucli.io.formats import inert_pickle
from gpucli.io.formats.checkpoint_names import NUMPY_ARRAYS, arrays_in, is_local_shard
from gpucli.io.formats.inert_pickle import PERSISTENT, Node
from gpucli.io.opening import InputFile
from gpucli.io.signatures import checkpoint_pickle
from gpucli.io.source import MOST_AXES, Source, is_possible_shape
from gpucli.io.storage import zips
from gpucli.io.storage.base import InMemory, Storage
from gpucli.io.storage.strided import c_strides
from gpucli.io.unread import Unread
from gpucli.io.views import at_any_strides
from gpucli.types.elements import TYPES
from gpucli.types.layout import Layout, parse_type

_CORRUPT = "the checkpoint is corrupt: this tensor lacks a valid storage, shape or strides"
_MOST_REPEATED_ITEMS = 1 << 32  # A stride of 0 lets a tiny storage stand for any number.
# Checksums cost more than the rest of the work, and PyTorch ignores them. Beyond this size, only a check pays.
_LARGEST_ALWAYS_CHECKED = 64 << 20
_STORAGE_TYPES = {
    "Double": "f64",
    "Float": "f32",
    "Half": "f16",
    "BFloat16": "bf16",
    "Bool": "bool",
    "Untyped": "u8",
    "Long": "i64",
    "Int": "i32",
    "Short": "i16",
    "Char": "i8",
    "Byte": "u8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_NUMPY_CODES = {row.stored_code for row in TYPES.values() if not row.is_time}
_NEGATED_TYPES = ("f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u8")
_NOT_READ = {
    "_rebuild_sparse_tensor": Unread("a sparse tensor", True, "save it with to_dense()"),
    "_rebuild_qtensor": Unread("a quantized tensor", True, "save it with dequantize() or int_repr()"),
    "_rebuild_meta_tensor_no_storage": Unread("a meta tensor, which has no data", False),
}


def contents(file: InputFile, options: ReadOptions) -> Contents:
    checkpoint = _Checkpoint(file, options.is_check)
    arrays, others = arrays_in(checkpoint.unpickled())
    is_one_tensor = len(arrays) == 1 and not arrays[0][0]
    members: Members = {
        None if is_one_tensor else name: functools.partial(checkpoint.describe, node) for name, node in arrays
    }
    remarks = zips.remarks_on(file.zip, file.seekable())
    if others and not options.arrays:
        remarks.append(Unread(f"skipped {listing([name or 'the pickle' for name in others])} (not tensors)", False))
    if unclaimed := checkpoint.storages_other_than([node for _, node in arrays]):
        what = f"{counted(unclaimed, 'storage')} could not be traced to a tensor, and went unread"
        remarks.append(Unread(what, True, "save a state_dict"))
    return Contents("pytorch", file.seekable(), members, remarks, repeated=repeats_among(name for name, _ in arrays))


class _Checkpoint:
    def __init__(self, file: InputFile, is_check: bool) -> None:
        self._archive, self._storage = file.zip, file.seekable()
        self._folder = posixpath.dirname(checkpoint_pickle(self._archive.namelist()) or "")
        self._is_checked = is_check or (self._storage.size or 0) <= _LARGEST_ALWAYS_CHECKED
        order = self._member("byteorder")
        self._order = ">" if order and order.peek(0, 3) == b"big" else "<"

    def unpickled(self) -> Any:
        pickled = self._member("data.pkl", is_checked=True)
        assert pickled and pickled.size is not None
        if pickled.size > inert_pickle.MOST_BYTES:
            raise BadInput(f"the checkpoint's pickle has {pickled.size} bytes, over the limit of 100 MB")
        return inert_pickle.load(pickled.peek(0, pickled.size))

    def describe(self, node: Node) -> Stored | Unread:
        function = node.name.removeprefix("torch._utils.")
        if node.name in NUMPY_ARRAYS:
            return _numpy_array(node)
        if is_local_shard(node):
            return Unread("one rank's shard of a DTensor or a ShardedTensor", True, "save the full tensor")
        if node.name == PERSISTENT:
            return Unread("a bare storage", True, "save a tensor of it")
        if not function.startswith("_rebuild_tensor"):
            return _NOT_READ.get(function, Unread("an array of another kind", True, "save it as a plain tensor"))
        match node.arguments:
            case [storage, int(offset), Node(items=shape), Node(items=strides), *rest] if (
                named := _storage_named(storage)
            ) and _is_geometry(offset, shape, strides):
                # The rest are requires_grad, the hooks, in version 3 a dtype, and perhaps a dict of flags.
                has_flags = len(rest) > 2 and isinstance(rest[-1], Node)
                flags = [flag for flag, is_set in rest[-1].pairs[:8] if is_set] if has_flags else []
                storage_class, key = named
                has_own_type = function == "_rebuild_tensor_v3" and len(rest) > 2 and isinstance(rest[2], Node)
                layout = self._layout((rest[2].name if has_own_type else storage_class).rpartition(".")[2])
                if isinstance(layout, Unread):
                    return layout
                if flags and (flags != ["neg"] or layout.fields[0].type not in _NEGATED_TYPES):
                    return Unread("a conjugated or negated view", True, "save it with resolve_conj() and resolve_neg()")
                stored = self._tensor(key, layout, offset, tuple(shape), tuple(strides))
                return stored._replace(source=stored.source.negated()) if flags else stored
        raise BadInput(_CORRUPT)

    def storages_other_than(self, arrays: list[Node]) -> int:
        """How many hold data that none of these refers to, as a TorchScript's constants do."""
        keys, pending, seen = set(), list(arrays), set()
        while pending:  # A sparse tensor holds its storages some levels down.
            node = pending.pop()
            if named := _storage_named(node):
                keys.add(posixpath.join(self._folder, "data", named[1]))
                continue
            for parts in (node.arguments, node.items):
                if parts and id(parts) not in seen:
                    seen.add(id(parts))
                    pending += [part for part in parts if isinstance(part, Node)]
            if (node.pairs or node.state) and id(node) not in seen:
                seen.add(id(node))
                pending += [
                    part for part in (node.state, *(value for _, value in node.pairs)) if isinstance(part, Node)
                ]
        folders = posixpath.join(self._folder, "data"), posixpath.join(self._folder, "constants")
        stored = (info for info in self._archive.infolist() if posixpath.dirname(info.filename) in folders)
        return sum(info.filename not in keys for info in stored if info.file_size)

    def _member(self, name: str, is_checked: bool = False) -> Storage | None:
        try:
            info = self._archive.getinfo(posixpath.join(self._folder, name))
        except KeyError:
            return None
        return zips.open_member(self._storage, self._archive, info, is_checked and bool(info.CRC))  # It may be left 0.

    def _layout(self, name: str) -> Layout | Unread:
        """From the name of a storage's class, or of a dtype."""
        name = _STORAGE_TYPES.get(name.removesuffix("Storage"), name)
        if name in ("complex64", "complex128"):
            return Layout.of(np.dtype(name).newbyteorder(">" if self._order == ">" else "<"))
        try:
            return Layout.plain(parse_type(self._order + name))
        except BadInput:
            return Unread(f"{name} (unsupported)", True)

    def _tensor(
        self, key: str, layout: Layout, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Stored:
        length = math.prod(shape)
        # A view of a part never gets far enough through its storage to check it.
        storage = self._member(f"data/{key}", self._is_checked and not offset)
        if storage is None:
            raise BadInput("the checkpoint is corrupt: this tensor's storage is not in the archive")
        if not length:
            return Stored(Source(storage, 0, layout, shape))
        span = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
        if (needed := (offset + span) * layout.stride) > (storage.size or 0):
            raise BadInput(f"truncated: the tensor claims {needed} bytes of its storage, which holds {storage.size}")
        if length > max(span, _MOST_REPEATED_ITEMS):
            raise BadInput(f"the tensor repeats {span} stored items to make {length}; save it before it is expanded")
        source = Source(storage, offset * layout.stride, layout, shape)
        if _has_strides(shape, strides, c_strides(shape)):
            return Stored(source)
        if _has_strides(shape, strides, c_strides(shape[::-1])[::-1]):
            return Stored(source, fortran=True)
        spanned = source._replace(shape=(span,)).with_random_access()
        return Stored(at_any_strides(spanned, shape, strides))


def _storage_named(node: Any) -> tuple[str, str] | None:
    """The class and the key of the storage that it refers to, if it does."""
    match node:
        case Node(name=name, arguments=[Node(items=["storage", Node(name=kind), str(key), *_])]) if name == PERSISTENT:
            return kind, key
    return None


def _is_geometry(offset: int, shape: list[Any], strides: list[Any]) -> bool:
    if len(shape) != len(strides) or len(shape) > MOST_AXES:
        return False
    are_sizes = all(type(number) is int and 0 <= number < 2**63 for number in (offset, *shape, *strides))
    return are_sizes and is_possible_shape(shape)


def _has_strides(shape: tuple[int, ...], strides: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    return all(extent == 1 or ours == theirs for extent, ours, theirs in zip(shape, strides, wanted, strict=True))


def _numpy_array(node: Node) -> Stored | Unread:
    """Training checkpoints often hold some, such as the state of a random generator. Their bytes are in the pickle."""
    match node.state:
        case Node(
            items=[
                _,
                Node(items=shape),
                Node(arguments=[str(code), *_], state=Node(items=[_, order, *_])),
                fortran,
                data,
            ]
        ):
            match data:
                case Node(name="_codecs.encode", arguments=[str(text), "latin1"]):
                    data = text.encode("latin-1", errors="ignore")
                case Node(name="__builtin__.bytes", arguments=[]):
                    data = b""
            if (
                (code in _NUMPY_CODES or re.fullmatch(r"[US][1-9]\d{0,5}", code))
                and order in ("<", ">", "|")
                and isinstance(data, bytes)
                and _is_geometry(0, shape, shape)
            ):
                source = Source(InMemory(data), 0, Layout.of(np.dtype(order + code)), tuple(shape))
                if source.nbytes == len(data):
                    return Stored(source, bool(fortran))
            if code[:1] in ("U", "S"):
                return Unread("text", False)
    return Unread("a NumPy array that is not of plain numbers", True)
