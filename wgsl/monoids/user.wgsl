// An --op-file. Linking adds the user's code, and points the USER_ names at it.
#include lib/real

alias State = USER_Item;

fn identity() -> State {
    return USER_identity();
}

fn combine(a: State, b: State) -> State {
    return USER_combine(a, b);
}

fn load_u32(raw: Raw, field: Field) -> u32 {
    return field_bits(raw, field).x;
}

fn load_i32(raw: Raw, field: Field) -> i32 {
    return bitcast<i32>(extended(field_bits(raw, field), field).x);
}

fn load_f32(raw: Raw, field: Field) -> f32 {
    return bitcast<f32>(float_bits_as(field_bits(raw, field), field, Field(0u, 4u, FLOAT, 23u, false)).x);
}

#if DOUBLE
fn load_u64(raw: Raw, field: Field) -> u64 {
    let bits = extended(field_bits(raw, field), field);
    return u64(bits.x) | (u64(bits.y) << 32u);
}

fn load_i64(raw: Raw, field: Field) -> i64 {
    return bitcast<i64>(load_u64(raw, field));
}

fn load_f64(raw: Raw, field: Field) -> f64 {
    return real_from(float_bits_as(field_bits(raw, field), field, REAL));
}
#endif

fn lift(raw: Raw, position: u32) -> State {
    return State($MEMBERS);
}
