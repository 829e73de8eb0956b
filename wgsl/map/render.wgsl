// Maps each value to 0..1 on a SCALE, then writes that to `output` as an f32, or with COLOUR as an RGBA8 pixel. Values
// beyond the range are clamped, and on a log scale zero and below count as its low end. `gamma` applies before INVERT.
// Non-finite values become NaN, or transparent.
#switch SCALE: linear|log|symlog
#switch INVERT
#switch COLOUR
#include lib/workgroup
#include load/items
#include lib/centred

// On its scale, a value is measured from `pivot`. The host gives the range's ends in that measure.
#arg pivot: vec2<u32>
#arg shift: i32
#arg low: f32
#arg inverse_width: f32
#arg pivot_size: f32 // |pivot| (log) or 1 + |pivot| (symlog), times 2^shift.
#arg gamma: f32

const LN_2 = 0.6931471805599453;

@group(0) @binding(auto) var<storage, read_write> output: array<u32>;
#if COLOUR
@group(0) @binding(auto) var<storage, read> colours: array<u32, 256>;
#endif

// log(1 + x). GPUs promise little of log near 1.
fn log1p(x: f32) -> f32 {
    let z = x / (2.0 + x);
    let zz = z * z;
    return select(log(1.0 + x), 2.0 * z * (1.0 + zz * (1.0 / 3.0 + zz * (0.2 + zz / 7.0))), abs(x) < 0.25);
}

fn log_magnitude(number: Number) -> f32 {
    return f32(number.exponent) * LN_2 + log(f32(number.mantissa.y) / 2147483648.0);
}

fn curve(number: Number) -> f32 {
#if SCALE == log
    return log_magnitude(number);
#else
    let size = select(log1p(abs(f32(scaled(number, 0)))), log_magnitude(number), number.exponent > 30);
    return select(size, -size, number.negative);
#endif
}

fn measure(value: Value) -> f32 {
    let offset = clamp(f32(centred(value, from_wide_$VALUE(args.pivot), args.shift)), -1e30, 1e30);
#if SCALE == linear
    return offset;
#else
    let number = number_$VALUE(value);
    let pivot = number_$VALUE(from_wide_$VALUE(args.pivot));
#if SCALE == log
    if number.negative || number.exponent == ZERO_EXPONENT {
        return -1e30;
    }
#endif
    // Close to the pivot, the difference of two logarithms would cancel.
    if number.negative == pivot.negative && abs(offset) < 0.25 * args.pivot_size {
        let direction = select(1.0, -1.0, pivot.negative);
        return direction * log1p(direction * offset / args.pivot_size);
    }
    return curve(number) - curve(pivot);
#endif
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_number(id) * WORKGROUP + thread;
    if index >= item_count() {
        return;
    }
    let value = value_0(load_item(index));
    var level = clamp((measure(value) - args.low) * args.inverse_width, 0.0, 1.0);
    if args.gamma != 1.0 && level > 0.0 {
        level = min(pow(level, args.gamma), 1.0);
    }
    level = select(level, 1.0 - level, INVERT);
#if COLOUR
    output[index] = select(0u, colours[u32(level * 255.0 + 0.5)], is_finite_$VALUE(value));
#else
    output[index] = select(0x7fc00000u, bitcast<u32>(level), is_finite_$VALUE(value));
#endif
}
