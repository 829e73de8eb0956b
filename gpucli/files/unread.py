"""The parts of an input that cannot be read, and whether they may hold numbers.

A check must not pass over numbers. Text, and objects that are not arrays, are only noted.
"""

import io
from typing import NamedTuple

from gpucli.files import npy
from gpucli.files.signatures import is_text
from gpucli.files.source import Source
from gpucli.files.storage import Pipe, Storage, StorageReader

_SAMPLE = 1 << 16
_PIPE_PATIENCE_SECONDS = 0.5


class Unread(NamedTuple):
    what: str
    holds_numbers: bool
    advice: str = ""

    @property
    def message(self) -> str:
        return f"{self.what}; {self.advice}" if self.advice else self.what


def unreadable_type(source: Source, look_inside: bool = False) -> Unread | None:
    """Names the element type, unless it can be read. `look_inside` searches objects for arrays."""
    layout = source.layout
    if layout.stored.hasobject:
        holds_numbers = any(field.is_numeric for field in layout.fields) or (look_inside and _pickles_numbers(source))
        return Unread("object", holds_numbers, "nothing is ever unpickled, so save each array by itself")
    if layout.is_record:
        return None if layout.stride and layout.fields else Unread("an empty record", False)
    field = layout.fields[0]
    if field.is_numeric:
        return None
    if field.stored.kind in "SU":
        return Unread(field.type, False)
    return Unread(field.type, source.length > 0, _view_advice(field.stored.kind, field.size))


def _view_advice(kind: str, size: int) -> str:
    if kind == "c" and size <= 16:
        return f"--view re:f{4 * size},im:f{4 * size} with --field reads either part"
    if kind in "mM":
        return "--view i64 reads the ticks"
    if size == 2:
        return "if it is bf16, add --view bf16"
    return f"--view u{8 * size} reads the bits as integers" if size in (1, 4, 8) else ""


def _pickles_numbers(source: Source) -> bool:
    """Whether an object array holds arrays or lists of floats, rather than settings. Nothing is executed."""
    import pickletools

    stream = io.BufferedReader(StorageReader(source.storage, source.offset))
    seen: set[str] = set()
    # The first function that the pickle names rebuilds the outer array. An inner one fetches it from the memo.
    rebuilder, memo_size = None, 0
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            if opcode.name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
                if rebuilder is None and seen & {"GLOBAL", "STACK_GLOBAL"}:
                    rebuilder = memo_size if argument is None else argument
                memo_size += 1
            is_fetched = opcode.name in ("BINGET", "LONG_BINGET") and argument == rebuilder
            if is_fetched or (isinstance(argument, str) and "_rebuild_tensor" in argument):  # The second is PyTorch's.
                return True
            seen.add(opcode.name)
    except ValueError:  # Damaged, so there is no telling.
        return True
    return "BINFLOAT" in seen and "EMPTY_DICT" not in seen


def after_npy(storage: Storage, end: int, wait: bool) -> Unread | None:
    """What follows a .npy array that ends at `end`. Without `wait`, a pipe that stays open is soon left alone."""
    if isinstance(storage, Pipe):
        rest = storage.remainder(end, _SAMPLE, None if wait else _PIPE_PATIENCE_SECONDS)
    else:
        rest = storage.peek(end, _SAMPLE) if (storage.size or 0) > end else b""
    if not rest.strip():
        return None
    if npy.MAGIC in rest:
        return Unread("a further array follows the first, and was not read", True, "save them together with np.savez")
    if is_text(rest):
        return Unread("text follows the array, and was not read", False)
    return Unread("more data follows the array than its header describes, and was not read", True, "save it again")
