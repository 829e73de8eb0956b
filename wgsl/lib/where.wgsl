// --where. MATCHES is only the and/or/not skeleton over the tests below. The numbers arrive as
// data, in `ranges`, so the user's text never becomes WGSL.
#include lib/items

#if FILTERED
#include lib/numbers

@group(0) @binding(auto) var<uniform> ranges: array<vec4<u32>, RANGES>;

fn field_key(raw: Raw, field: Field) -> Wide {
    return order_key(field_bits(raw, field), field);
}

// Every comparison with a number is a closed range of order keys.
fn within(key: Wide, range: vec4<u32>) -> bool {
    return (range.x <= key.x) & (key.x <= range.z);
}

fn wide_within(key: Wide, range: vec4<u32>) -> bool {
    return !wide_less(key, range.xy) & !wide_less(range.zw, key);
}

// Compares two fields of any types exactly.
fn precedes(raw: Raw, left: Field, right: Field, or_equal: bool) -> bool {
    let a = field_bits(raw, left);
    let b = field_bits(raw, right);
    let x = as_number(a, left);
    let y = as_number(b, right);
    return select(number_less(x, y), !number_less(y, x), or_equal) & !is_nan(a, left) & !is_nan(b, right);
}

fn matches(raw: Raw) -> bool {
    $MATCHES
}
#else
fn matches(raw: Raw) -> bool {
    return true;
}
#endif
