// The arithmetic that turns the codes of quantised blocks into the bits of f32 values.
#include functions/ieee T=f32
#needs as_f32_f16

// Four neighbouring items of a block.
struct BlockQuad {
    codes: u32, // A byte for each.
    scales: u32, // Two f16, the scale and above it any floor. MXFP4 and `scaled` have one f32 instead.
    scale_factor: i32, // What those are multiplied by, for these items.
    floor_factor: i32,
}

const BLOCK_NAN = 0x7fc00000u;

// An f16 times two small integers is exact and never a denormal. So only a subtraction can round, and a compiler that
// reorders or fuses these operations gets the same values.
fn half_times(half: u32, factor: i32) -> f32 {
    return bitcast<f32>(as_f32_f16(half)) * f32(factor);
}

// That product if the f16 is NaN or infinite, and otherwise 0. A driver may assume that its own floats are finite.
fn unbounded_product(half: u32, factor: i32) -> u32 {
    let infinity = 0x7f800000u | (((half << 16u) ^ bitcast<u32>(factor)) & 0x80000000u);
    return select(select(infinity, BLOCK_NAN, is_nan_f16(half) | (factor == 0)), 0u, is_finite_f16(half));
}

fn times_its_scale(quad: BlockQuad, level: i32) -> u32 {
    let scale = quad.scales & 0xffffu;
    if !is_finite_f16(scale) {
        return unbounded_product(scale, quad.scale_factor * level);
    }
    return bitcast<u32>(half_times(scale, quad.scale_factor) * f32(level));
}

fn less_its_floor(quad: BlockQuad, level: i32) -> u32 {
    let scale = quad.scales & 0xffffu;
    let lowest = quad.scales >> 16u;
    if !is_finite_f16(scale) | !is_finite_f16(lowest) {
        let a = unbounded_product(scale, quad.scale_factor * level);
        let b = unbounded_product(lowest, -quad.floor_factor);
        return select(a | b, BLOCK_NAN, (a ^ b) == 0x80000000u);
    }
    return bitcast<u32>(half_times(scale, quad.scale_factor) * f32(level) - half_times(lowest, quad.floor_factor));
}

// The lowest one.
fn signed_byte(word: u32) -> i32 {
    return bitcast<i32>(word << 24u) >> 24u;
}

// The four lowest, each in a byte of its own.
fn bits_in_bytes(bits: u32) -> u32 {
    return ((bits & 15u) * 0x00204081u) & 0x01010101u;
}

fn nibbles_in_bytes(nibbles: u32) -> u32 {
    let pairs = (nibbles & 0xffu) | ((nibbles & 0xff00u) << 8u);
    return (pairs | (pairs << 4u)) & 0x0f0f0f0fu;
}

// From a table of 16 signed bytes.
fn iq4_level(code: u32) -> i32 {
    let eight = select(vec2(0xbfad9881u, 0xf6eaddcfu), vec2(0x26190d01u, 0x71594535u), code >= 8u);
    return signed_byte(select(eight.x, eight.y, code % 8u >= 4u) >> (code % 4u * 8u));
}

// Twice an E2M1 float, from a table of its 8 sizes.
fn doubled_fp4(code: u32) -> u32 {
    return bitcast<u32>(f32((0xc8643210u >> (code % 8u * 4u)) & 15u)) | (code / 8u << 31u);
}

// 2^(exponent - 128). The first two are denormals.
fn halved_e8m0(exponent: u32) -> u32 {
    return select((exponent - 1u) << 23u, 0x200000u << (exponent & 1u), exponent < 2u);
}
