"""Fills the last uniform of a user's shader: from `--uniform`, and with the item count."""

import math
import struct
from collections.abc import Mapping

from gpucli.custom.reflection import Binding, Scalar, Type
from gpucli.expr.syntax import parse_number
from gpucli.ground.errors import BadInput
from gpucli.ground.text import counted, listing

_STRUCT_CODES = {"f16": "<e", "f32": "<f", "f64": "<d", "i32": "<i", "u32": "<I", "i64": "<q", "u64": "<Q"}
_TRUTHS = {"true": "1", "false": "0"}  # A uniform cannot hold a bool, so shaders keep flags in integers.


def uniform_bytes(binding: Binding, type: Type, given: Mapping[str, str], count: int) -> bytes:
    """`given` has a text for each name: one number, or for a vector or the like one for each part, with commas.

    Every member needs a value, except the one that takes the count, and padding, whose names start with `_`.
    """
    if type.element_size:
        raise BadInput(f"the last uniform, {binding.name}, is an array; give its items with -i")
    # A uniform that is not a struct is its own only member.
    scalars = type.scalars if type.is_struct else tuple(_as_member(binding.name, each) for each in type.scalars)
    texts = _texts_by_scalar(binding, scalars, given)
    is_lone_u32 = [each.type for each in scalars] == ["u32"]
    for scalar in scalars:
        if scalar.name == "count" or is_lone_u32:
            texts.setdefault(scalar, str(count))
    begun = set(map(_member, texts))  # Giving one of these whole would repeat a part, so the rest are named in full.
    missing = [
        each.name if _member(each) in begun else _member(each)
        for each in scalars
        if each not in texts and not _is_padding(each)
    ]
    if missing:
        raise BadInput(
            f"the uniform {binding.name} needs a value for {listing(dict.fromkeys(missing), most=12)}; "
            f"give each as in --uniform {missing[0]}=V"
        )
    data = bytearray(type.size)
    for scalar, text in texts.items():
        _store(data, scalar, text)
    return bytes(data)


def _as_member(name: str, scalar: Scalar) -> Scalar:
    return scalar._replace(name=f"{name}.{scalar.name}" if scalar.name else name)


def _member(scalar: Scalar) -> str:
    return scalar.name.partition(".")[0]


def _is_padding(scalar: Scalar) -> bool:
    return any(part.startswith("_") for part in scalar.name.split("."))


def _texts_by_scalar(binding: Binding, scalars: tuple[Scalar, ...], given: Mapping[str, str]) -> dict[Scalar, str]:
    texts: dict[Scalar, str] = {}
    for name, text in given.items():
        parts = [each for each in scalars if each.name == name or each.name.startswith(f"{name}.")]
        values = [value.strip() for value in text.split(",")]
        if not parts:
            members = listing(dict.fromkeys(map(_member, scalars)), most=12)
            raise BadInput(f"--uniform: {binding.name} has no member {name[:40]!r}; it has {members}")
        if len(values) != len(parts):
            raise BadInput(f"--uniform {name} takes {counted(len(parts), 'number')}, not {text[:40]!r}")
        if repeated := texts.keys() & parts:
            raise BadInput(f"--uniform gives {min(repeated).name!r} twice")
        texts.update(zip(parts, values, strict=True))
    return texts


def _store(data: bytearray, scalar: Scalar, text: str) -> None:
    number = parse_number(_TRUTHS.get(text, text), f"--uniform {scalar.name}")
    is_float = scalar.type.startswith("f")
    try:
        if is_float or (math.isfinite(number) and number == int(number)):
            struct.pack_into(
                _STRUCT_CODES[scalar.type], data, scalar.offset, float(number) if is_float else int(number)
            )
            return
    except (struct.error, OverflowError):
        pass
    raise BadInput(f"--uniform {scalar.name} is {scalar.type}, which cannot hold {text[:40]}")
