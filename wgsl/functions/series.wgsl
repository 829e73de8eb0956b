// What exp and the logarithms share. WGSL's own may be off by hundreds of units, and it has none for f64.
#switch T: f32|f64
#include functions/hardware T=$T

// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
const LN2_HIGH_$T = $T(0x1.62ep-1);
const LN2_LOW_$T = $T(3.19461849453094172321e-5);

// One step of Horner's rule.
fn horner_$T(sum: $T, x: $T, coefficient: $T) -> $T {
    return hidden_$T(hidden_$T(sum * x) + coefficient);
}
