"""The parts of an input that cannot be read, and whether they may hold numbers.

A check must not pass over numbers. Text, and objects that are not arrays, are only noted.
"""

import io
import math
from collections.abc import Callable
from typing import NamedTuple

from gpucli.io.signatures import NPY_MAGIC, is_text
from gpucli.io.source import Source
from gpucli.io.storage.base import Storage, StorageReader
from gpucli.io.storage.pipe import Pipe
from gpucli.types.layout import Field

_SAMPLE = 1 << 16
_PIPE_PATIENCE_SECONDS = 0.5
_OTHER_REBUILDERS = ("_frombuffer", "_mareconstruct", "_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")


class Unread(NamedTuple):
    what: str
    holds_numbers: bool
    advice: str = ""
    text: Source | None = None  # If it is text, which only `compare` reads.
    unwritten: Callable[[], int] | None = None  # Of that text, as for an array that is read.

    @property
    def message(self) -> str:
        return f"{self.what}; {self.advice}" if self.advice else self.what


def unreadable_type(source: Source, is_check: bool = False) -> Unread | None:
    """Names the element type, unless it can be read. Only for a check are objects and bytes searched for numbers."""
    layout = source.layout
    if layout.stored.hasobject:
        holds_numbers = any(field.is_numeric for field in layout.fields) or (is_check and _pickles_numbers(source))
        return Unread("object", holds_numbers, "nothing is ever unpickled, so save each array by itself")
    if source.storage.is_table:
        return None if layout.fields else Unread("a table without columns", False)
    if layout.is_record:
        return None if layout.stride and layout.fields else Unread("an empty record", False)
    field = layout.fields[0]
    if field.is_numeric:
        return None
    if field.stored.kind == "S" and is_check:  # What np.savez makes of `array.tobytes()`.
        sample = source.storage.peek(source.offset, min(source.nbytes, _SAMPLE))
        if not is_text(sample.replace(b"\0", b" ")):
            return Unread("binary strings", True)
    if field.stored.kind in "SU":
        return Unread(field.type, False, text=source)
    return Unread(field.type, source.length > 0, _view_advice(field, is_check))


def _view_advice(field: Field, is_check: bool) -> str:
    order = ">" if field.is_big_endian else ""
    if field.stored.kind == "c" and field.size <= 16:
        part = f"{order}f{4 * field.size}"
        return f"taken alone, --view 're:{part},im:{part}' with --field reads either part"
    if field.stored.kind in "mM":
        return f"--view '{order}i64' reads the ticks"
    if field.size == 2:
        return "if it is bf16, add --view bf16"
    if field.size == 1 and field.type == "<f1":  # ml_dtypes saves its other fp8 types as raw bytes.
        return "if it is ml_dtypes' float8_e5m2, add --view f8_e5m2"
    if field.size == 1 and field.type == "raw bytes":
        return "if it is fp8, add its type, as in --view f8_e4m3"
    if field.size in (1, 4, 8) and not is_check:  # As integers, the NaN of an unknown float would pass.
        return f"--view u{8 * field.size} reads the bits as integers"
    return ""


def _pickles_numbers(source: Source) -> bool:
    """Whether an object array holds data rather than settings. Nothing is executed.

    Data is an array, a list of floats, a float that is not finite, or NumPy scalars that no dict names.
    """
    import pickletools

    stream = io.BufferedReader(StorageReader(source.storage, source.offset))
    has_dict = has_scalars = False
    previous, memo_size = "", 0
    rebuilder = None  # The memo's slot for the function that rebuilds the outer array. An inner one fetches it.
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            match opcode.name, argument:
                case ("MEMOIZE" | "BINPUT" | "LONG_BINPUT", slot):
                    if rebuilder is None and previous in ("GLOBAL", "STACK_GLOBAL"):
                        rebuilder = memo_size if slot is None else slot
                    memo_size += 1
                case ("BINGET" | "LONG_BINGET", slot) if slot == rebuilder:
                    return True
                case ("APPEND" | "APPENDS", _) if previous == "BINFLOAT":
                    return True
                case (_, float(number)) if not math.isfinite(number):
                    return True
                case (_, str(name)):
                    if name.endswith(_OTHER_REBUILDERS):
                        return True
                    has_scalars |= name == "scalar" or name.endswith("multiarray scalar")
                case ("EMPTY_DICT", _):
                    has_dict = True
            previous = opcode.name
    except ValueError:  # Damaged, so there is no telling.
        return True
    return has_scalars and not has_dict


def trailing(storage: Storage, end: int, wait: bool = False) -> Unread | None:
    """What follows a .npy or a zip that ends at `end`. Without `wait`, a pipe that stays open is soon left alone."""
    if isinstance(storage, Pipe):
        rest = storage.remainder(end, _SAMPLE, None if wait else _PIPE_PATIENCE_SECONDS)
    else:
        rest = storage.peek(end, _SAMPLE) if (storage.size or 0) > end else b""
    if not rest.strip():
        return None
    if NPY_MAGIC in rest:
        return Unread("a further array is appended, and was not read", True, "save them together with np.savez")
    if is_text(rest):
        return Unread("text is appended, and was not read", False)
    return Unread("more data is appended than the header describes, and was not read", True, "save it again")
