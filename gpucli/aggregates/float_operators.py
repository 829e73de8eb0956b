"""The two operators that round: sums and products of floats."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpucli.aggregates.base import Request, Total
from gpucli.aggregates.operators import Operator, result_type
from gpucli.expr.tree import Value
from gpucli.gpu.assembly import Settings
from gpucli.passes.items import value_settings
from gpucli.passes.lines import EvenLines, Lines, RaggedLines
from gpucli.passes.monoid import Monoid
from gpucli.plan.operation import Tolerance
from gpucli.types.elements import Array

_TINY = {"f32": 2.0**-63, "f64": 2.0**-959}  # As is_tiny in wgsl/monoids/float_sum.wgsl.
_SUM_BLOCK = 16
_PRODUCT_BLOCK = 512  # So many mantissas of 0.5 or more multiply without underflow.

# mantissa * 2^exponent, as np.frexp splits a float. Zero, infinity and NaN stay in the mantissa.
_SCALED = np.dtype([("mantissa", "<f8"), ("exponent", "<i8")])
# The State of wgsl/monoids/product.wgsl.
_PRODUCT_STATE = np.dtype([("mantissa", "<u8"), ("exponent_and_flags", "<i8")])
_IS_NEGATIVE, _HAS_ZERO, _HAS_INFINITY = 1, 2, 4
_FLAG_BITS = 3


def sum_of(request: Request) -> Operator:
    return (FloatSum if _is_float(request) else Operator)(request)


def product_of(request: Request) -> Operator:
    return (FloatProduct if _is_float(request) else Operator)(request)


def _is_float(request: Request) -> bool:
    return result_type(request.name, request.query.value.type, request.wanted).is_float


class FloatSum(Operator):
    """Partials are f64, whatever the result's type."""

    rounds = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        # As in NumPy, a sum starts from 0.0, but an inclusive scan from its first item, which may be -0.0.
        if self.initial is None and request.use != "inclusive":
            self.initial = np.array([0.0])
        self.identity = np.array([-0.0])
        # f64 partials of f32 have precision to spare. Only after a -0.0 would it show that slots start from 0.0.
        if self.result.size < 8 and not np.signbit(self.after_initial(None)[0]):
            self.slot_ufunc = np.add

    def tolerances(self, length: int) -> Mapping[str, Tolerance]:
        return {"value": Tolerance(1e-14 if self.result.size == 8 else 2e-6, scale="sum of magnitudes")}

    def monoid(self, exactly: bool = False) -> Monoid:
        """The faster one only detects items so small that flushing would matter. Integers and f16 are never so."""
        element = self.element
        may_be_tiny = element.is_float and 2.0 ** (1 - element.exponent_bias) < _TINY[self.result.name]
        denormals = "keep" if exactly else "detect" if may_be_tiny else "ignore"
        return Monoid(
            "float_sum",
            {**self._state_settings(), "REAL": self.result.name, "DENORMALS": denormals},
            np.dtype(f"<u{self.result.size}"),
            is_vector=True,
            is_costly=exactly or (element.size == 8 and element != self.result),
            tallies=denormals == "detect",
        )

    def needs_exactness(self, before: Array) -> bool:
        return bool(np.any((before != 0) & (np.abs(before) < _TINY[self.result.name])))

    def lift(self, values: Sequence[Array]) -> Array:
        return super().lift(values).astype(np.float64, copy=False)

    def from_states(self, states: Array) -> Array:
        return super().from_states(states).astype(np.float64, copy=False)

    def add(self, earlier: Total, later: Total) -> Total:
        a, b = earlier.partials, later.partials
        total = a + b
        lost = np.where(np.abs(a) >= np.abs(b), (a - total) + b, (b - total) + a)
        return Total(total, earlier.error + later.error + np.where(np.isfinite(total), lost, 0.0))

    def resolve(self, total: Total) -> Array:
        partials, error = total
        return np.where(error == 0, partials, partials + error) if np.any(error) else partials  # It keeps a -0.0.

    def merged(self, partials: Array, lines: Lines) -> Array:
        if isinstance(lines, RaggedLines):
            return super().merged(partials, lines)
        # NumPy sums pairwise only along a contiguous axis.
        return np.asarray(
            np.ascontiguousarray(lines.end_to_end(partials)).reshape(lines.count, -1).sum(1, initial=-0.0)
        )

    def reduce_slots(self, partials: Array, slots: Array, size: int) -> Array:
        """Unlike np.add.at, this lets go of the GIL. But a sum of negative zeros comes out positive."""
        return np.bincount(slots, partials, size)

    def accumulate(self, partials: Array, lines: Lines) -> Array:
        if isinstance(lines, EvenLines) and self.result.size == 8:
            return _running_sums(lines.shaped(partials))
        return super().accumulate(partials, lines)


def _running_sums(lines: Array) -> Array:
    """In blocks, because one long np.cumsum misses the promised accuracy."""
    outer, length, inner = lines.shape
    blocks = _in_blocks(lines, _SUM_BLOCK).cumsum(axis=2)
    if length > _SUM_BLOCK:
        blocks[:, 1:] += _running_sums(blocks[:, :-1, -1])[:, :, None]
    return blocks.reshape(outer, -1, inner)[:, :length]


class FloatProduct(Operator):
    """Partials and states carry their exponents apart, so that only the final value can overflow or underflow."""

    rounds = True

    def tolerances(self, length: int) -> Mapping[str, Tolerance]:
        """One rounding to the result's type, and one to f64 for each of NumPy's multiplications."""
        info = np.finfo(self.result.dtype)
        return {"value": Tolerance(float(info.eps) + length * 2.0**-52, float(info.smallest_subnormal))}

    def gpu_operands(self, values: Sequence[Value]) -> Sequence[Value]:
        return values  # They are taken exactly, whatever the result's type.

    def monoid(self, exactly: bool = False) -> Monoid:
        high, low = divmod(self.element.sign_bit, 1 << 32)
        settings: Settings = {
            **value_settings(self.element),
            "RESULT": self.result.name,
            "SIGN_LOW": low,
            "SIGN_HIGH": high,
        }
        return Monoid(
            "product", settings, _PRODUCT_STATE, is_vector=True, is_costly=True, finished_size=self.result.size
        )

    def from_states(self, states: Array) -> Array:
        packed = states["exponent_and_flags"]
        has_zero, has_infinity = packed & _HAS_ZERO != 0, packed & _HAS_INFINITY != 0
        size = np.select([has_zero & has_infinity, has_zero, has_infinity], [np.nan, 0, np.inf], states["mantissa"])
        return _scaled(np.where(packed & _IS_NEGATIVE, -size, size), (packed >> _FLAG_BITS) - 63)

    def to_states(self, partials: Array) -> Array:
        mantissa = partials["mantissa"]
        flags = (
            np.where(np.signbit(mantissa), _IS_NEGATIVE, 0)
            | np.where((mantissa == 0) | np.isnan(mantissa), _HAS_ZERO, 0)
            | np.where(np.isfinite(mantissa), 0, _HAS_INFINITY)
        )
        states = np.empty(partials.shape, _PRODUCT_STATE)
        states["mantissa"] = np.ldexp(np.where(np.isfinite(mantissa), np.abs(mantissa), 0), 64)
        states["exponent_and_flags"] = (partials["exponent"] - 1) << _FLAG_BITS | flags
        return states

    def lift(self, values: Sequence[Array]) -> Array:
        return _scaled(values[0].astype(np.float64, copy=False), 0)

    def finish(self, partials: Array) -> Sequence[Array]:
        exponent = np.clip(partials["exponent"], -4000, 4000).astype(np.int32)  # Far past every float's range.
        values = np.ldexp(partials["mantissa"], exponent)
        return [np.where(np.isnan(values), np.nan, values).astype(self.dtype)]  # The NaN that the GPU writes.

    def combine(self, earlier: Array, later: Array) -> Array:
        return _scaled(earlier["mantissa"] * later["mantissa"], earlier["exponent"] + later["exponent"])

    def merged(self, partials: Array, lines: Lines) -> Array:
        if isinstance(lines, RaggedLines):
            return self.accumulate(partials, lines).take(lines.bounds[1:] - 1)
        box = lines.shaped(partials)
        while box.shape[1] > 1:
            mantissas = _in_blocks(box["mantissa"], _PRODUCT_BLOCK, padding=1)
            box = _scaled(mantissas.prod(axis=2), _in_blocks(box["exponent"], _PRODUCT_BLOCK).sum(axis=2))
        return box.reshape(-1)

    def accumulate(self, partials: Array, lines: Lines) -> Array:
        is_ragged = isinstance(lines, RaggedLines)
        return super().accumulate(partials, lines) if is_ragged else _running_products(lines.shaped(partials))


def _running_products(lines: Array) -> Array:
    outer, length, inner = lines.shape
    mantissas = _in_blocks(lines["mantissa"], _PRODUCT_BLOCK).cumprod(axis=2)
    exponents = _in_blocks(lines["exponent"], _PRODUCT_BLOCK).cumsum(axis=2)
    if length > _PRODUCT_BLOCK:
        earlier = _running_products(_scaled(mantissas[:, :-1, -1], exponents[:, :-1, -1]))[:, :, None]
        mantissas[:, 1:] *= earlier["mantissa"]
        exponents[:, 1:] += earlier["exponent"]
    return _scaled(mantissas, exponents).reshape(outer, -1, inner)[:, :length]


def _scaled(values: Array, exponents: Array | int) -> Array:
    """values * 2^exponents, as partials of a product."""
    partials = np.empty(values.shape, _SCALED)
    partials["mantissa"], partials["exponent"] = np.frexp(values)
    partials["exponent"] += exponents
    return partials


def _in_blocks(lines: Array, size: int, padding: int = 0) -> Array:
    """(outer, length, inner) as (outer, blocks, size, inner). A line shorter than `size` is one short block."""
    outer, length, inner = lines.shape
    size = min(size, length)
    return np.pad(lines, [(0, 0), (0, -length % size), (0, 0)], constant_values=padding).reshape(outer, -1, size, inner)
