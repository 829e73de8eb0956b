"""Knows what holds each input open. Windows will not replace an open file, and `-o` may name an input."""

import gc
import os
import weakref
from contextlib import suppress
from typing import Protocol, TypeVar


class Holder(Protocol):
    def close(self) -> None: ...


H = TypeVar("H", bound=Holder)

# By the path and the holder's id, since some holders cannot be hashed. An entry goes when its holder does.
_holders: "weakref.WeakValueDictionary[tuple[str, int], Holder]" = weakref.WeakValueDictionary()


def holding(path: str, holder: H) -> H:
    """Notes that the holder has this file open or mapped."""
    _holders[path, id(holder)] = holder
    return holder


def let_go_of(path: str) -> None:
    """Closes what holds the file, under whatever name. All reading of it must be over."""
    gc.collect()  # A map cannot be closed while a view of it lives on in a cycle.
    for (held, _), holder in list(_holders.items()):
        with suppress(OSError, BufferError):  # If it matters, replacing the file fails, and that is reported.
            if os.path.samefile(held, path):
                holder.close()
