"""Writes the WGSL that loads a query's values, for just the columns and types in hand: see wgsl/lib/items.wgsl.

Only the shape of a condition becomes code. Its literals stay data, so the user's text never reaches a compiler, and
queries that differ only in their numbers share a kernel.
"""

import functools
from typing import NamedTuple

from gpucli.values.expressions import Cast, Constant, Load, Magnitude, Value, parts_of
from gpucli.values.key_tests import Joined, KeyTest, Negated, Ordered, Within, as_key_test
from gpucli.values.query import Payload, Query
from gpucli.values.types import ElementType
from gpucli.values.wgsl_types import declarations

PACKED_BITS = 0  # The stride of a column that has eight items in a byte.
_IN_ONE_WORD = (PACKED_BITS, 1, 2, 4)


class GeneratedLoad(NamedTuple):
    wgsl: str
    ranges: bytes  # For the uniform of that name.


@functools.lru_cache(64)
def generate_load(query: Query, strides: tuple[int, ...], quads: bool) -> GeneratedLoad:
    """Every condition must fit inline. `strides` has each column's bytes from one item to the next."""
    writer = _Writer(strides)
    functions = [writer.item(quads), writer.payload(query.payload)]
    for number, value in enumerate(query.values):
        functions.append(_function(f"value_{number}(item: Item) -> Bits_{value.type.name}", writer.value(value)))
    verdict = " & ".join(writer.test(as_key_test(condition)) for condition in query.conditions)
    functions.append(_function("matches(item: Item) -> bool", verdict or "true"))
    if writer.ranges:
        functions.append(f"@group(0) @binding(auto) var<uniform> ranges: array<vec4<u32>, {len(writer.ranges)}>;")
    wgsl = "\n".join([declarations(writer.types), *writer.includes, *functions])
    return GeneratedLoad(wgsl, b"".join(writer.ranges))


def _function(signature: str, result: str) -> str:
    return f"fn {signature} {{\n    return {result};\n}}"


class _Writer:
    """Each method gives an expression of `item`, or declarations. It notes what those need."""

    def __init__(self, strides: tuple[int, ...]) -> None:
        self.strides = strides
        self.includes = [_column_include(column, stride) for column, stride in enumerate(strides)]
        self.types: list[ElementType] = []
        self.ranges: list[bytes] = []

    def item(self, quads: bool) -> str:
        columns = range(len(self.strides))
        struct = f"struct Item {{ {', '.join(f'raw_{column}: Raw_{column}' for column in columns)} }}"
        if not quads:
            raws = ", ".join(f"load_raw_{column}(index)" for column in columns)
            return f"{struct}\n{_function('load_item(index: u32) -> Item', f'Item({raws})')}"
        return "\n".join(
            [
                struct,
                "fn load_quad(index: u32) -> array<Item, 4> {",
                *(f"    let raws_{column} = load_raws_{column}(index);" for column in columns),
                "    var quad: array<Item, 4>;",
                *(f"    quad[{k}] = Item({', '.join(f'raws_{column}[{k}]' for column in columns)});" for k in range(4)),
                "    return quad;",
                "}",
            ]
        )

    def value(self, value: Value) -> str:
        self.types += [part.type for part in parts_of(value)]
        match value:
            case Load():
                return self._stored(value)
            case Cast(target, operand) if target.is_float:
                return f"as_{target.name}_{operand.type.name}({self.value(operand)})"
            case Cast(target, operand):
                return f"from_wide_{target.name}(extended_{operand.type.name}({self.value(operand)}))"
            case Magnitude(components):
                parameters = f"T={components[0].type.name} COMPONENTS={len(components)}u REAL={value.type.name}"
                self.includes.append(f"#include lib/magnitude {parameters}")
                return f"magnitude(Components({', '.join(map(self.value, components))}))"

    def test(self, test: KeyTest) -> str:
        match test:
            case Within(operand):
                name = operand.type.name
                key = f"key_{name}({self.value(operand)})"
                first = len(self.ranges)
                self.ranges += test.packed
                return f"({' | '.join(f'within_{name}({key}, ranges[{at}])' for at in range(first, len(self.ranges)))})"
            case Ordered(symbol, left, right):
                name, sides = left.type.name, (self.value(left), self.value(right))
                a, b = (f"plain_key_{name}({side})" for side in sides)
                order = {"<": f"less_{name}({a}, {b})", "<=": f"!less_{name}({b}, {a})", "==": f"same_{name}({a}, {b})"}
                return f"({order[symbol]} & !is_nan_{name}({sides[0]}) & !is_nan_{name}({sides[1]}))"
            case Joined(word, tests):
                return f"({(' & ' if word == 'and' else ' | ').join(map(self.test, tests))})"
            case Negated(inner):
                return f"!{self.test(inner)}"
            case Constant(holds):
                return "true" if holds else "false"

    def payload(self, payload: Payload | None) -> str:
        offset, size = (payload.offset, payload.size) if payload else (0, 0)
        words, stride = (size + 3) // 4, self.strides[0]
        if words <= 1:
            word = self._word(0, offset, size) if size else "0u"
        elif words == 2:
            word = f"select({self._word(0, offset, 4)}, {self._word(0, offset + 4, size - 4)}, word == 1u)"
        else:
            address = f"item.raw_0 + {offset}u + 4u * word"
            word = f"word_at_0({address})" if stride % 4 or offset % 4 else f"column_0[({address}) / 4u]"
            if size % 4:
                word += f" & select(0xffffffffu, {_mask(size % 4)}, word == {words - 1}u)"
        return f"const PAYLOAD_WORDS = {words}u;\n{_function('payload_word(item: Item, word: u32) -> u32', word)}"

    def _stored(self, load: Load) -> str:
        column, field = load
        if field.size == 8:
            bits = f"Wide({self._word(column, field.offset, 4)}, {self._word(column, field.offset + 4, 4)})"
            return f"wide_swapped({bits})" if field.is_big_endian else bits
        bits = self._word(column, field.offset, field.size)
        if load.type.kind == "bool":
            return f"min({bits}, 1u)"
        return f"(swapped({bits}) >> {32 - 8 * field.size}u)" if field.is_big_endian else bits

    def _word(self, column: int, offset: int, size: int) -> str:
        """One to four of an item's bytes, with zeros above them."""
        stride, raw = self.strides[column], f"item.raw_{column}"
        whole_words, skipped = divmod(offset, 4)
        straddles = skipped + size > 4
        if stride in _IN_ONE_WORD:
            word = raw
        elif stride == 8:
            word, skipped = (
                (f"wide_right({raw}, {8 * offset}u).x", 0) if straddles else (f"{raw}[{whole_words}]", skipped)
            )
        elif stride % 4 or straddles:
            word, skipped = f"word_at_{column}({raw} + {offset}u)", 0
        else:
            word = f"column_{column}[{raw} / 4u + {whole_words}u]"
        if skipped:
            word = f"({word} >> {8 * skipped}u)"
        return f"({word} & {_mask(size)})" if size < 4 else word


def _mask(size: int) -> str:
    return f"{(1 << 8 * size) - 1:#x}u"


def _column_include(column: int, stride: int) -> str:
    if stride == PACKED_BITS:
        return f"#include columns/bits C={column}"
    if stride == 8:
        return f"#include columns/pair C={column}"
    if stride in _IN_ONE_WORD:
        return f"#include columns/word C={column} STRIDE={stride}"
    return f"#include columns/addressed C={column} STRIDE={stride}u"
