"""Writes the typed tree as WGSL functions of an `item`.

Only the shape of a tree becomes code. Its numbers stay data, in the buffer `constants`. So the user's text never
reaches a compiler, and expressions that differ only in their numbers share a kernel.
"""

from collections.abc import Callable, Sequence

from gpucli.expr.functions import FUNCTIONS
from gpucli.expr.key_tests import Joined, KeyTest, Negated, Ordered, Within, as_key_test
from gpucli.expr.tree import Aggregated, Apply, Cast, Constant, Fixed, Load, Magnitude, Value, Verdict
from gpucli.expr.wgsl_types import declarations, float_shape, minifloat_shape
from gpucli.types.elements import F32, F64, ElementType

_MOST_UNIFORM_CONSTANTS = 256
_MOST_TERMS_IN_A_LINE = 8  # Compilers recurse over a line's operators.


class ExpressionWriter:
    """`value` and `test` add steps to the function in hand, and give the result's name. `function` then ends it."""

    def __init__(self, stored: Callable[[Load], str]) -> None:
        self._stored = stored
        self._types: list[ElementType] = []
        self._includes: list[str] = []
        self._constants = [bytes(16)]  # The zeros of wgsl/functions/hardware.wgsl.
        self._slots: dict[Fixed | bytes, int] = {}
        self._searches = False
        self._steps: dict[str, str] = {}  # The name of each expression.
        self._names: dict[Value, str] = {}

    @property
    def constants(self) -> bytes:
        return b"".join(self._constants)

    def declarations(self) -> str:
        """All that the functions so far need."""
        lines = [declarations(self._types), *dict.fromkeys(self._includes)]
        if self._searches or len(self._constants) > _MOST_UNIFORM_CONSTANTS:
            lines.append("@group(0) @binding(auto) var<storage, read> constants: array<vec4<u32>>;")
        elif self._includes or len(self._constants) > 1:
            lines.append(f"@group(0) @binding(auto) var<uniform> constants: array<vec4<u32>, {len(self._constants)}>;")
        return "\n".join(lines)

    def function(self, signature: str, result: str) -> str:
        steps = [f"    let {name} = {expression};" for expression, name in self._steps.items()]
        self._steps, self._names = {}, {}
        return "\n".join([f"fn {signature} {{", *steps, f"    return {result};", "}"])

    def value(self, value: Value) -> str:
        """Its bits."""
        if value not in self._names:
            self._types.append(value.type)
            self._names[value] = self._step(self._computed(value))
        return self._names[value]

    def test(self, test: KeyTest) -> str:
        match test:
            case Within():
                return self._within(test)
            case Ordered():
                return self._ordered(test)
            case Joined(word, tests):
                return self._joined("&" if word == "and" else "|", [self.test(each) for each in tests])
            case Negated(inner):
                return self._step(f"!{self.test(inner)}")
            case Constant(holds):
                return "true" if holds else "false"

    def _step(self, expression: str) -> str:
        return self._steps.setdefault(expression, f"step_{len(self._steps)}")

    def _include(self, file: str, parameters: str) -> None:
        self._includes.append(f"#include {file} {parameters}")

    def _slot(self, key: Fixed | bytes, data: bytes) -> int:
        """Where it starts among the constants."""
        if key not in self._slots:
            self._slots[key] = len(self._constants)
            self._constants += [data[at : at + 16] for at in range(0, len(data), 16)]
        return self._slots[key]

    def _computed(self, value: Value) -> str:
        match value:
            case Load():
                return self._decoded(self._stored(value), value.type)
            case Fixed(element, bits):
                return (
                    f"constants[{self._slot(value, bits.to_bytes(16, 'little'))}].{'xy' if element.size == 8 else 'x'}"
                )
            case Cast(target, operand):
                return self._cast(self.value(operand), operand.type, target)
            case Apply("distance", _, (left, right)):
                self._include("functions/distance", "")
                return f"distance_between({self._number(left)}, {self._number(right)})"
            case Apply(function, element, operands):
                code, arguments = FUNCTIONS[function].code(element), list(map(self.value, operands))
                self._include(f"functions/{code.file}", f"T={element.wgsl_name}")
                if code.table:
                    arguments.append(f"{self._slot(code.table, code.table)}u")
                return f"{function}_{element.wgsl_name}({', '.join(arguments)})"
            case Verdict(condition):
                return f"u32({self.test(as_key_test(condition))})"
            case Magnitude(components):
                parameters = (
                    f"T={components[0].type.wgsl_name} COMPONENTS={len(components)}u REAL={value.type.wgsl_name}"
                )
                self._include("functions/magnitude", parameters)
                return f"magnitude(Components({', '.join(map(self.value, components))}))"
            case Aggregated():
                raise AssertionError("an aggregate must be worked out first")

    def _decoded(self, stored: str, element: ElementType) -> str:
        if not element.minifloat:
            return stored
        self._include("functions/minifloat", minifloat_shape(element.name, element.minifloat))
        return f"decoded_{element.name}({stored})"

    def _cast(self, bits: str, source: ElementType, target: ElementType) -> str:
        if target in (F32, F64):
            return f"as_{target.wgsl_name}_{source.wgsl_name}({bits})"
        if target.is_float:
            self._types.append(F32)
            single = f"as_f32_{source.wgsl_name}({bits})"
            if not F32.holds_exactly(source):
                self._include("functions/odd_f32", "")
                single = f"odd_f32({single}, number_{source.wgsl_name}({bits}))"
            if target.minifloat:
                return self._decoded(f"encoded_{target.name}({single})", target)
            self._include("functions/narrow_float", f"T={target.wgsl_name} {float_shape(target)}")
            return f"narrowed_{target.wgsl_name}({single})"
        if source.is_float:
            self._include("functions/truncate", "")
            is_signed = str(target.kind == "signed").lower()
            number = f"number_{source.wgsl_name}({bits}), is_nan_{source.wgsl_name}({bits})"
            return f"from_wide_{target.wgsl_name}(truncated({number}, {8 * target.size}u, {is_signed}))"
        return f"from_wide_{target.wgsl_name}(extended_{source.wgsl_name}({bits}))"

    def _number(self, value: Value) -> str:
        return self._step(f"number_{value.type.wgsl_name}({self.value(value)})")

    def _within(self, test: Within) -> str:
        name = test.operand.type.wgsl_name
        key = self._step(f"key_{name}({self.value(test.operand)})")
        first = len(self._constants)
        self._constants += test.packed
        if test.needs_search:
            self._searches = True
            self._include("functions/search", f"T={name}")
            return self._step(f"is_listed_{name}({key}, {first}u, {len(test.packed)}u)")
        slots = range(first, len(self._constants))
        return self._joined("|", [f"within_{name}({key}, constants[{slot}])" for slot in slots])

    def _ordered(self, test: Ordered) -> str:
        sides = test.left, test.right
        is_nan = [self._step(f"is_nan_{side.type.wgsl_name}({self.value(side)})") for side in sides]
        if test.left.type == test.right.type:
            name = test.left.type.wgsl_name
            a, b = (self._step(f"plain_key_{name}({self.value(side)})") for side in sides)
            less, same = f"less_{name}", f"same_{name}"
        else:
            a, b = map(self._number, sides)
            less, same = "number_less", "number_same"
        order = {"<": f"{less}({a}, {b})", "<=": f"!{less}({b}, {a})", "==": f"{same}({a}, {b})"}[test.symbol]
        return self._step(f"{order} & !{is_nan[0]} & !{is_nan[1]}")

    def _joined(self, symbol: str, terms: Sequence[str]) -> str:
        lines = [
            self._step(f" {symbol} ".join(terms[at : at + _MOST_TERMS_IN_A_LINE]))
            for at in range(0, len(terms), _MOST_TERMS_IN_A_LINE)
        ]
        return lines[0] if len(lines) == 1 else self._joined(symbol, lines)
