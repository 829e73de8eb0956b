// The order key of an f32 or an f64, as an unsigned integer of its size.
#switch T: u32|u64

fn order_key_$T(a: Bits_$T) -> Bits_$T {
#if T == u64
    return key_f64(a);
#else
    return key_f32(a);
#endif
}
