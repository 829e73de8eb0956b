// Where each format keeps its codes and scales, and what a code stands for.
#switch C // The column's number, which ends each name here.
#switch LAYOUT: q4_0|q4_1|q5_0|q5_1|q8_0|q2_k|q3_k|q4_k|q5_k|q6_k|iq4_nl|iq4_xs|mxfp4|mxfp4_pairs|scaled
#switch NAME // For the layout `scaled`, the type of its codes.
#include load/bytes C=$C
#include load/block_values

// Code number `at` of some that have so many bits, in the lowest byte. A run of bytes has its first codes in its lowest
// bits. If `at` and `run` are multiples of four, the other bytes have the next three codes.
fn codes_$C(address: u32, at: u32, bits: u32, run: u32) -> u32 {
    let planes = 8u / bits;
    let word = word_at_$C(address + at / (run * planes) * run + at % run);
    return (word >> (at / run % planes * bits)) & (0x01010101u * ((1u << bits) - 1u));
}

// The four items from `at`, a multiple of four, in the block at this address.
fn block_quad_$C(block: u32, at: u32) -> BlockQuad {
#if LAYOUT == q4_0|iq4_nl
    return BlockQuad(codes_$C(block + 2u, at, 4u, 16u), word_at_$C(block), 1, 0);
#elif LAYOUT == q4_1
    return BlockQuad(codes_$C(block + 4u, at, 4u, 16u), word_at_$C(block), 1, -1);
#elif LAYOUT == q5_0
    let fifths = bits_in_bytes(word_at_$C(block + 2u) >> at);
    return BlockQuad(codes_$C(block + 6u, at, 4u, 16u) | (fifths << 4u), word_at_$C(block), 1, 0);
#elif LAYOUT == q5_1
    let fifths = bits_in_bytes(word_at_$C(block + 4u) >> at);
    return BlockQuad(codes_$C(block + 8u, at, 4u, 16u) | (fifths << 4u), word_at_$C(block), 1, -1);
#elif LAYOUT == q8_0
    return BlockQuad(word_at_$C(block + 2u + at), word_at_$C(block), 1, 0);
#elif LAYOUT == q2_k
    let factors = i32(word_at_$C(block + at / 16u) & 0xffu);
    return BlockQuad(codes_$C(block + 16u, at, 2u, 32u), word_at_$C(block + 80u), factors & 15, factors >> 4u);
#elif LAYOUT == q3_k
    let factor = codes_$C(block + 96u, at / 16u, 4u, 8u) | (codes_$C(block + 104u, at / 16u, 2u, 4u) << 4u);
    let codes = codes_$C(block + 32u, at, 2u, 32u) | (codes_$C(block, at, 1u, 32u) << 2u);
    return BlockQuad(codes, word_at_$C(block + 108u), i32(factor & 63u) - 32, 0);
#elif LAYOUT == q4_k|q5_k
    // Of eight six-bit factors, four have a byte each, whose top bits go with a nibble to make one of the others.
    let shift = at / 32u % 4u * 8u;
    let whole = vec2(word_at_$C(block + 4u), word_at_$C(block + 8u)) >> vec2(shift);
    let nibbles = (vec2(word_at_$C(block + 12u)) >> vec2(shift, shift + 4u)) & vec2(15u);
    let factors = select(whole & vec2(63u), nibbles | ((whole >> vec2(2u)) & vec2(48u)), at >= 128u);
#if LAYOUT == q4_k
    let codes = codes_$C(block + 16u, at, 4u, 32u);
#else
    let codes = codes_$C(block + 48u, at, 4u, 32u) | (codes_$C(block + 16u, at, 1u, 32u) << 4u);
#endif
    return BlockQuad(codes, word_at_$C(block), i32(factors.x), i32(factors.y));
#elif LAYOUT == q6_k
    let codes = codes_$C(block, at, 4u, 64u) | (codes_$C(block + 128u, at, 2u, 32u) << 4u);
    return BlockQuad(codes, word_at_$C(block + 208u), signed_byte(word_at_$C(block + 192u + at / 16u)), 0);
#elif LAYOUT == iq4_xs
    let factor = codes_$C(block + 4u, at / 32u, 4u, 1u) | (codes_$C(block + 2u, at / 32u, 2u, 1u) << 4u);
    return BlockQuad(codes_$C(block + 8u, at, 4u, 16u), word_at_$C(block), i32(factor & 63u) - 32, 0);
#elif LAYOUT == mxfp4
    return BlockQuad(codes_$C(block + 1u, at, 4u, 16u), halved_e8m0(word_at_$C(block) & 0xffu), 1, 0);
#elif LAYOUT == mxfp4_pairs
    let exponent = word_at_$C(block) & 0xffu;
    let scale = select(halved_e8m0(exponent), BLOCK_NAN, exponent == 255u);
    return BlockQuad(nibbles_in_bytes(word_at_$C(block + 1u + at / 2u)), scale, 1, 0);
#else
    return BlockQuad(word_at_$C(block + 4u + at), word_at_$C(block), 1, 0);
#endif
}

// The value of one of the quad's items.
fn block_item_$C(quad: BlockQuad, nth: u32) -> u32 {
    let code = (quad.codes >> (8u * nth)) & 0xffu;
#if LAYOUT == q4_1|q5_1|q2_k|q4_k|q5_k
    return less_its_floor(quad, i32(code));
#elif LAYOUT == q3_k
    return times_its_scale(quad, i32(code) - 4);
#elif LAYOUT == q4_0
    return times_its_scale(quad, i32(code) - 8);
#elif LAYOUT == q5_0
    return times_its_scale(quad, i32(code) - 16);
#elif LAYOUT == q6_k
    return times_its_scale(quad, i32(code) - 32);
#elif LAYOUT == q8_0
    return times_its_scale(quad, signed_byte(code));
#elif LAYOUT == iq4_nl|iq4_xs
    return times_its_scale(quad, iq4_level(code));
#elif LAYOUT == mxfp4
    return ieee_multiply_f32(doubled_fp4(select(code, 0u, code == 8u)), quad.scales); // ggml has no -0.0.
#elif LAYOUT == mxfp4_pairs
    return ieee_multiply_f32(doubled_fp4(code), quad.scales);
#elif NAME == i8
    return ieee_multiply_f32(bitcast<u32>(f32(signed_byte(code))), quad.scales);
#else
    return ieee_multiply_f32(decoded_$NAME(code) << 16u, quad.scales);
#endif
}
