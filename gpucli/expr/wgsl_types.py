"""Declares element types in WGSL, by filling the templates of wgsl/types/ from their rows of the table.

For a type whose `wgsl_name` is T, a shader then has:

    Bits_T                          u32, or Wide for eight bytes. Values and order keys both have this form.
    ALL_BITS_T                      the largest key
    is_nan_T, is_finite_T
    key_T, plain_key_T              the order key; the plain one only of a value that is not NaN
    directed_key_T                  for either direction, with NaN first or last
    less_T, same_T, within_T        compare keys, and lower_T and higher_T pick one
    to_wide_T, from_wide_T          the same bits, in two words
    number_T                        exactly, as in lib/numbers.wgsl
    as_f32_T, as_f64_T              the bits of the nearest float
    rough_offset_T                  (value - origin) * 2^shift, only good for a guess

Integers also have `extended_T` (as 64 bits of two's complement), `gap_T` (a difference, as the nearest f32),
`add_T` and `multiply_T`. Times have all of those but the last.
"""

from collections.abc import Iterable

from gpucli.types.blocks import BlockFormat
from gpucli.types.elements import F32, TYPES, ElementType
from gpucli.types.minifloats import Minifloat


def declarations(elements: Iterable[ElementType]) -> str:
    includes = (_include(element.as_computed) for element in elements)
    return "\n".join(["#switch HALF_WIDENING: unpack|rebias", *dict.fromkeys(includes)])


def block_declarations(column: int, format: BlockFormat) -> str:
    """For a column that is quantised: wgsl/load/blocks.wgsl, and the types that it needs."""
    lines = [declarations([TYPES["f16"], F32])]
    if format.name in TYPES and (minifloat := TYPES[format.name].minifloat):
        lines.append(f"#include functions/minifloat {minifloat_shape(format.name, minifloat)}")
    shape = f"ITEMS={format.items}u SIZE={format.size}u LAYOUT={format.layout} NAME={format.name}"
    return "\n".join([*lines, f"#include load/blocks C={column} {shape}"])


def float_shape(element: ElementType) -> str:
    """The switches of the templates for a float of up to four bytes."""
    return f"INFINITY={element.infinity_bits:#x}u FRACTION_BITS={element.fraction_bits}u BIAS={element.exponent_bias}u"


def minifloat_shape(name: str, minifloat: Minifloat) -> str:
    """The switches of wgsl/functions/minifloat.wgsl."""
    return (
        f"NAME={name} FAMILY={minifloat.family} FRACTION_BITS={minifloat.fraction_bits}u BIAS={minifloat.bias}u "
        f"OVERFLOW_CODE={minifloat.overflow_code}u NAN_CODE={minifloat.nan_code}u"
    )


def _include(element: ElementType) -> str:
    if element.is_time:
        return "#include types/time"
    if element.size == 8:
        if element.is_float:
            return "#include types/pair_float"
        return f"#include types/pair_integer T={element.name} SIGN_BIT={element.sign_bit >> 32:#x}u"
    common = f"T={element.name} ALL_BITS={element.all_bits:#x}u SIGN_BIT={element.sign_bit:#x}u"
    if not element.is_float:
        return f"#include types/word_integer {common}"
    if element.exponent_bias == F32.exponent_bias:
        widening = "shift"
    else:
        widening = "$HALF_WIDENING" if element.name == "f16" else "rebias"
    return f"#include types/word_float {common} {float_shape(element)} WIDENING={widening}"
