"""Finds the arrays in an unpickled checkpoint, and names each by the way to it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gpucli.ground.errors import BadInput
from gpucli.io.formats.inert_pickle import PERSISTENT, Node

NUMPY_ARRAYS = ("numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct")

_OTHER_ARRAYS = ("._mareconstruct", "._frombuffer", "array.array", "array._array_reconstructor")
_MOST_ARGUMENTS = 16  # Of a call that makes a tensor. Many calls can share one huge tuple of them.
_DEEPEST = 100
_MOST_REPEATS = 1_000_000  # Shared parts are walked once for each way to them, and those can double at each level.
_MOST_CHARACTERS = 100_000_000
_MODULE_PARTS = ("_modules", "_parameters", "_buffers")  # A module's state_dict leaves these out of its names.
_PARAMETERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_SUBCLASS = "torch._tensor._rebuild_from_type_v2"
_SHARDED = (".DTensor", ".ShardedTensor")


class Found(NamedTuple):
    arrays: list[tuple[str, Node]]
    others: list[str]  # The outermost parts that hold something, but no array.


def arrays_in(root: Any) -> Found:
    walk = _Walk()
    walk.visit("", root, is_attribute=False)
    return walk.found


class _Walk:
    def __init__(self) -> None:
        self.found = Found([], [])
        self._ancestors: set[Node] = set()
        self._seen: set[Node] = set()
        self._flat: dict[Node, bool] = {}
        self._repeats = self._characters = 0

    def visit(self, name: str, value: Any, is_attribute: bool) -> None:
        """Among attributes, such as an object's settings or a state_dict's versions, only arrays are worth a note."""
        self._characters += len(name)
        if self._repeats > _MOST_REPEATS or self._characters > _MOST_CHARACTERS:
            raise BadInput("the checkpoint has too many parts to name; save its tensors by themselves, or in shards")
        if not isinstance(value, Node):
            if value is not None and not is_attribute:
                self.found.others.append(name)
        elif name and self._is_flat(value):  # Such as a million losses, which need no names of their own.
            if not is_attribute:
                self.found.others.append(name)
        elif array := _as_array(value):
            self.found.arrays.append((name, array))
            if array is not value and len(value.arguments) > 3 and value not in self._ancestors:
                self._visit_parts(name, value, [], value.arguments[3], is_attribute=True)  # A tensor's own attributes.
        elif value not in self._ancestors:  # Whatever that holds is being named already.
            self._visit_parts(name, value, _parts_of(value), value.state, is_attribute)

    def _is_flat(self, node: Node) -> bool:
        """Whether it is a list of plain values, and not of nothing."""
        if node.name or node.pairs or node.state is not None:
            return False
        if node not in self._flat:
            kinds = set(map(type, node.items))
            self._flat[node] = Node not in kinds and bool(kinds - {type(None)})
        return self._flat[node]

    def _visit_parts(
        self, name: str, node: Node, parts: Iterable[tuple[str, Any]], state: Any, is_attribute: bool
    ) -> None:
        if len(self._ancestors) == _DEEPEST:
            raise BadInput(f"the checkpoint is nested over {_DEEPEST} levels deep")
        arrays, others = self.found
        is_repeat = node in self._seen
        self._seen.add(node)
        array_count, other_count = len(arrays), len(others)
        self._ancestors.add(node)
        for key, part in parts:
            self._repeats += is_repeat
            if is_attribute and key in _MODULE_PARTS:
                self.visit(name, part, is_attribute)
            else:
                self.visit(f"{name}.{key}" if name else key, part, is_attribute)
        self.visit(name, state, is_attribute=True)
        self._ancestors.remove(node)
        is_object = bool(node.name and not node.pairs and node.state and not is_attribute)
        if len(arrays) == array_count and name and (len(others) > other_count or is_object):
            others[other_count:] = [name]


def _parts_of(node: Node) -> Iterator[tuple[str, Any]]:
    for number, (key, value) in enumerate(node.pairs):
        is_tuple = isinstance(key, Node) and not key.name and 0 < len(key.items) <= _MOST_ARGUMENTS
        words = key.items if is_tuple else [key]
        yield ",".join(map(str, words)) if all(map(_is_spelt, words)) else str(number), value
    for parts in (node.items, node.arguments):
        yield from ((str(number), part) for number, part in enumerate(parts))


def is_local_shard(node: Node) -> bool:
    """Whether it makes a tensor of which the file holds only one rank's part."""
    kind = node.arguments[1] if node.name == _SUBCLASS and len(node.arguments) > 1 else node
    return isinstance(kind, Node) and kind.name.startswith("torch.distributed.") and kind.name.endswith(_SHARDED)


def _is_spelt(key: Any) -> bool:
    return isinstance(key, str | float | None) or (isinstance(key, int) and key.bit_length() <= 64)


def _as_array(node: Node) -> Node | None:
    """The call that would make it, without the wrapping of a parameter or a subclass."""
    match node.name, node.arguments:
        case name, [Node() as inner, *_] if name in _PARAMETERS and inner.name not in _PARAMETERS:
            node = inner
    if is_local_shard(node):
        return node
    match node.name, node.arguments:
        case name, [Node() as rebuild, _, Node() as arguments, *_] if name == _SUBCLASS:
            node = Node(rebuild.name, arguments.items[:_MOST_ARGUMENTS])
    if node.name == "torch._utils._rebuild_wrapper_subclass":  # Its data is in the tensors among its attributes.
        return None
    if node.name.startswith("torch._utils._rebuild") and len(node.arguments) > _MOST_ARGUMENTS:
        raise BadInput("this PyTorch checkpoint is corrupt: a tensor has too many arguments")
    is_array = node.name.startswith("torch._utils._rebuild") or node.name.endswith(_OTHER_ARRAYS)
    return node if is_array or node.name in (PERSISTENT, *NUMPY_ARRAYS) else None
