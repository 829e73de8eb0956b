"""Unpickles without running anything. Each name in the pickle, and each call of one, becomes a plain record."""

import io
import pickle
from collections.abc import Callable, Iterable
from typing import Any

from gpucli.ground.errors import BadInput, one_line

MOST_BYTES = 100_000_000
_MOST_STEPS = 3_000_000  # A tensor takes about 30.
# Numbers are not counted. They make no Node, and a checkpoint may hold a long list of losses.
_NUMBERS = frozenset(pickle.BINFLOAT + pickle.BININT + pickle.BININT1 + pickle.BININT2 + pickle.LONG1)


class Node:
    """Anything that can hold other things. It is hashed by its identity, so nesting costs neither time nor stack."""

    __slots__ = ("arguments", "items", "name", "pairs", "state")

    def __init__(self, name: str, arguments: Iterable[Any] = (), items: Iterable[Any] = ()) -> None:
        self.name = name  # That of the class or function, as in "collections.OrderedDict". Plain containers have none.
        self.arguments = list(arguments)  # Those of a call.
        self.items = list(items)  # As a list, tuple or set has them.
        self.pairs: list[tuple[Any, Any]] = []  # As a dict has them.
        self.state: Any = None  # An object's attributes.

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def append(self, item: Any) -> None:
        self.items.append(item)

    def extend(self, items: Iterable[Any]) -> None:
        self.items.extend(items)

    add = append


PERSISTENT = "persistent id"  # The name of a Node whose one argument is such an id.


def load(data: bytes) -> Any:
    """Numbers, text, bytes and None come as themselves, and all else as Nodes."""
    try:
        return _Unpickler(io.BytesIO(data), encoding="latin-1").load()
    except BadInput:
        raise
    except Exception as error:  # A bad pickle can raise nearly any kind.
        raise BadInput(
            f"this PyTorch checkpoint's pickle is corrupt ({one_line(error) or type(error).__name__})"
        ) from None


class _Steps(dict[int, Callable[[Any], None]]):
    """The unpickler's table of opcodes, which counts how often it is used."""

    taken = 0

    def __getitem__(self, opcode: int) -> Callable[[Any], None]:
        self.taken += opcode not in _NUMBERS
        if self.taken > _MOST_STEPS:
            raise BadInput("the checkpoint's pickle has too many objects; save its tensors by themselves, or in shards")
        if opcode not in self:
            raise ValueError(f"opcode {opcode:#x} is not one that torch.save writes")
        return super().__getitem__(opcode)


class _Unpickler(pickle._Unpickler):
    """The one that is written in Python, since only that lets containers be replaced.

    The one in C would hash keys that nest deeply enough to overflow its stack, and allocate whatever an index asks.
    """

    stack: list[Any]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, file: io.BytesIO, encoding: str) -> None:
        super().__init__(file, encoding=encoding)
        steps = _Steps(pickle._Unpickler.dispatch | {opcode[0]: step for opcode, step in _REPLACED.items()})
        for opcode in _REFUSED:
            del steps[opcode[0]]
        self.dispatch = steps  # type: ignore[misc]

    def find_class(self, module: str, name: str) -> Node:
        return Node(f"{module:.200}.{name:.200}")

    def persistent_load(self, identifier: Any) -> Node:
        return Node(PERSISTENT, [identifier])


def _container_of_last(count: int) -> Callable[[_Unpickler], None]:
    def step(unpickler: _Unpickler) -> None:
        items = [unpickler.stack.pop() for _ in range(count)]
        unpickler.stack.append(Node("", items=reversed(items)))

    return step


def _container_since_mark(unpickler: _Unpickler) -> None:
    items = unpickler.pop_mark()  # This swaps the stack.
    unpickler.stack.append(Node("", items=items))


def _call(unpickler: _Unpickler) -> None:
    arguments, called = unpickler.stack.pop(), unpickler.stack.pop()
    made = Node(called.name)
    made.arguments = arguments.items  # Not a copy, which a pickle could ask for again and again.
    unpickler.stack.append(made)


def _call_with_keywords(unpickler: _Unpickler) -> None:
    keywords = unpickler.stack.pop()
    _call(unpickler)
    unpickler.stack[-1].state = keywords


def _bytearray_as_bytes(unpickler: Any) -> None:
    """The standard step allocates the length that is claimed. That for bytes allocates only what is there."""
    pickle._Unpickler.dispatch[pickle.BINBYTES8[0]](unpickler)


_REPLACED: dict[bytes, Callable[[_Unpickler], None]] = {
    **dict.fromkeys(
        (pickle.EMPTY_TUPLE, pickle.EMPTY_LIST, pickle.EMPTY_DICT, pickle.EMPTY_SET), _container_of_last(0)
    ),
    pickle.TUPLE1: _container_of_last(1),
    pickle.TUPLE2: _container_of_last(2),
    pickle.TUPLE3: _container_of_last(3),
    **dict.fromkeys((pickle.TUPLE, pickle.FROZENSET), _container_since_mark),
    **dict.fromkeys((pickle.REDUCE, pickle.NEWOBJ), _call),
    pickle.NEWOBJ_EX: _call_with_keywords,
    pickle.BYTEARRAY8: _bytearray_as_bytes,
}
# Those of protocol 0, of the extension registry, and of buffers outside the pickle.
_REFUSED = (
    *(pickle.DICT, pickle.LIST, pickle.INST, pickle.OBJ, pickle.PUT, pickle.GET),
    *(pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.NEXT_BUFFER, pickle.READONLY_BUFFER),
)
