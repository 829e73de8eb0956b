"""Writes the WGSL that loads a query's values, for just the columns and types in hand: see wgsl/load/items.wgsl."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from gpucli.expr.key_tests import as_key_test
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import INPUT, POSITIONS, Fixed, Junction, Load
from gpucli.expr.wgsl_expressions import ExpressionWriter
from gpucli.expr.wgsl_types import block_declarations
from gpucli.ground.arithmetic import ceil_div
from gpucli.types.blocks import BlockFormat
from gpucli.types.elements import U32

PACKED_BITS = 0  # The stride of a column that has eight items in a byte.
_IN_ONE_WORD = (PACKED_BITS, 1, 2, 4)
_NARROW_RECORD = 16


class Addressing(NamedTuple):
    """How a kernel finds an item in a column's buffer. The digits are for wgsl/load/broadcast.wgsl."""

    stride: int  # Bytes from one item to the next, or PACKED_BITS.
    digit_count: int | None = None  # None if the buffer has just the chunk's items, in their order.
    row_digit: int = 0
    has_pitch: bool = False
    blocks: BlockFormat | None = None  # Then the stride is that of the values which the load makes of them.

    def size_of(self, count: int) -> int:
        """The bytes that so many items take, from the start of the buffer."""
        if self.blocks:
            return ceil_div(count, self.blocks.items) * self.blocks.size
        return ceil_div(count, 8) if self.stride == PACKED_BITS else count * self.stride


class GeneratedLoad(NamedTuple):
    wgsl: str
    constants: bytes  # For the buffer of that name.


@functools.lru_cache(64)
def generate_load(query: Query, stored: tuple[tuple[int, Addressing], ...], quads: bool) -> GeneratedLoad:
    """`stored` has the number of each column that has a buffer, in the order of their `digits`."""
    # An Item needs some member, even if the query reads nothing.
    columns = _Columns(sorted(query.columns) or [POSITIONS], dict(stored))
    writer = columns.writer
    functions = [
        writer.function(f"value_{number}(item: Item) -> Bits_{value.type.wgsl_name}", writer.value(value))
        for number, value in enumerate(query.values)
    ]
    verdict = writer.test(as_key_test(Junction("and", query.conditions)))
    functions.append(writer.function("matches(item: Item) -> bool", verdict))
    payload = query.payload
    if payload and payload.computed:
        bits = writer.value(payload.computed)
        word = f"select({bits}.x, {bits}.y, word == 1u)" if payload.size == 8 else bits
    else:
        word = columns.payload_word(payload) if payload else "0u"
    functions.append(f"const PAYLOAD_WORDS = {(payload.size + 3) // 4 if payload else 0}u;")
    functions.append(writer.function("payload_word(item: Item, word: u32) -> u32", word))
    return GeneratedLoad("\n".join([writer.declarations(), *columns.item(quads), *functions]), writer.constants)


class _Columns:
    """Writes how an Item is loaded, and expressions for what it holds."""

    def __init__(self, numbers: list[int], stored: dict[int, Addressing]) -> None:
        self.numbers, self.strides = numbers, {column: each.stride for column, each in stored.items()}
        self.broadcast = {column: each for column, each in stored.items() if each.digit_count is not None}
        self.blocks = {column: each.blocks for column, each in stored.items() if each.blocks}
        self.writer = ExpressionWriter(self.stored)

    def item(self, quads: bool) -> list[str]:
        columns = self.numbers
        lines = [self._include(column) for column in columns]
        lines += self._broadcast_includes()
        lines.append(f"struct Item {{ {', '.join(f'raw_{column}: Raw_{column}' for column in columns)} }}")
        if not quads:
            raws = ", ".join(self._raw(column, "index") for column in columns)
            return [*lines, "fn load_item(index: u32) -> Item {", f"    return Item({raws});", "}"]
        return [
            *lines,
            "fn load_quad(index: u32) -> array<Item, 4> {",
            *(
                f"    let raws_{column} = load_raws_{column}(index);"
                for column in columns
                if column not in self.broadcast
            ),
            "    var quad: array<Item, 4>;",
            *(
                f"    quad[{k}] = Item({', '.join(self._raw_in_quad(column, k) for column in columns)});"
                for k in range(4)
            ),
            "    return quad;",
            "}",
        ]

    def _raw(self, column: int, index: str) -> str:
        return f"load_raw_{column}({f'broadcast_index_{column}({index})' if column in self.broadcast else index})"

    def _raw_in_quad(self, column: int, k: int) -> str:
        return self._raw(column, f"index + {k}u") if column in self.broadcast else f"raws_{column}[{k}]"

    def _broadcast_includes(self) -> Iterator[str]:
        first = 0
        for column, (_, count, row_digit, has_pitch, _) in self.broadcast.items():
            if column in self.numbers:
                digits = f"FIRST={first}u COUNT={count}u ROW_DIGIT={row_digit}u HAS_PITCH={has_pitch or ''}"
                yield f"#include load/broadcast C={column} {digits}"
            first += 1 + (count or 0)

    def payload_word(self, payload: Payload) -> str:
        offset, size = payload.offset, payload.size
        words, stride = (size + 3) // 4, self.strides[INPUT]
        if words <= 1:
            return self._word(INPUT, offset, size) if size else "0u"
        if words == 2:
            return f"select({self._word(INPUT, offset, 4)}, {self._word(INPUT, offset + 4, size - 4)}, word == 1u)"
        address = f"item.raw_{INPUT} + {offset}u + 4u * word"
        word = f"word_at_{INPUT}({address})" if stride % 4 or offset % 4 else f"column_{INPUT}[({address}) / 4u]"
        return f"{word} & select(0xffffffffu, {_mask(size % 4)}, word == {words - 1}u)" if size % 4 else word

    def stored(self, load: Load) -> str:
        column, field = load
        if column == POSITIONS:
            return f"position_in_file(item.raw_{column})"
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
        elif stride == 8 and straddles:
            word, skipped = f"wide_right({raw}, {8 * offset}u).x", 0
        elif stride == 8:
            word = f"{raw}[{whole_words}]"
        elif stride % 4 or straddles:
            word, skipped = f"word_at_{column}({raw} + {self._place(offset, stride)})", 0
        else:
            word = f"column_{column}[{raw} / 4u + {self._place(whole_words, stride)}]"
        if skipped:
            word = f"({word} >> {8 * skipped}u)"
        return f"({word} & {_mask(size)})" if size < 4 else word

    def _place(self, number: int, stride: int) -> str:
        """In a wide record it is data, so that `stats` does not compile a kernel for each of many fields."""
        return self.writer.value(Fixed(U32, number)) if stride > _NARROW_RECORD else f"{number}u"

    def _include(self, column: int) -> str:
        if column == POSITIONS:
            return f"#include load/positions C={column}"
        if column in self.blocks:
            return block_declarations(column, self.blocks[column])
        stride = self.strides[column]
        if stride == PACKED_BITS:
            return f"#include load/bits C={column}"
        one_by_one = " QUADS=" if column in self.broadcast else ""  # Its neighbours are not the chunk's.
        if stride == 8:
            return f"#include load/pair C={column}{one_by_one}"
        if stride in _IN_ONE_WORD:
            return f"#include load/word C={column} STRIDE={stride}{one_by_one}"
        return f"#include load/addressed C={column} STRIDE={stride}u"


def _mask(size: int) -> str:
    return f"{(1 << 8 * size) - 1:#x}u"
