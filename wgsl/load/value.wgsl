// The type of the value that a kernel works on. Its functions end in its name, as key_f32 does.
#switch VALUE
#switch TYPES // The includes that declare those functions.
#insert TYPES

alias Value = Bits_$VALUE;

// Of either sign.
fn is_zero(value: Value) -> bool {
    return same_$VALUE(plain_key_$VALUE(value), plain_key_$VALUE(Value(0u)));
}
