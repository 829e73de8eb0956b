// 64-bit unsigned arithmetic on (low, high) words, so that no adapter needs 64-bit integers. It wraps.
alias Wide = vec2<u32>;

fn wide_less(a: Wide, b: Wide) -> bool {
    return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn wide_add(a: Wide, b: Wide) -> Wide {
    let low = a.x + b.x;
    return Wide(low, a.y + b.y + u32(low < a.x));
}

fn wide_subtract(a: Wide, b: Wide) -> Wide {
    return Wide(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

// The upper word of a * b.
fn high_product(a: u32, b: u32) -> u32 {
    let p = vec2(a & 0xffffu, a >> 16u);
    let q = vec2(b & 0xffffu, b >> 16u);
    let middle = p.y * q.x + ((p.x * q.x) >> 16u);
    return p.y * q.y + (middle >> 16u) + ((p.x * q.y + (middle & 0xffffu)) >> 16u);
}

fn whole_product(a: u32, b: u32) -> Wide {
    return Wide(a * b, high_product(a, b));
}

fn wide_multiply(a: Wide, b: Wide) -> Wide {
    return Wide(a.x * b.x, high_product(a.x, b.x) + a.x * b.y + a.y * b.x);
}

// Both shifts take 0 to 63 bits.
fn wide_left(a: Wide, bits: u32) -> Wide {
    let by = bits & 31u;
    let moved = Wide(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by)));
    return select(moved, Wide(0u, moved.x), bits >= 32u);
}

fn wide_right(a: Wide, bits: u32) -> Wide {
    let by = bits & 31u;
    let moved = Wide((a.x >> by) | ((a.y << 1u) << (31u - by)), a.y >> by);
    return select(moved, Wide(moved.y, 0u), bits >= 32u);
}

fn wide_leading_zeros(a: Wide) -> u32 {
    return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u);
}

// Reverses the order of the bytes.
fn swapped(word: u32) -> u32 {
    let pairs = ((word & 0x00ff00ffu) << 8u) | ((word >> 8u) & 0x00ff00ffu);
    return (pairs << 16u) | (pairs >> 16u);
}

fn wide_swapped(a: Wide) -> Wide {
    return Wide(swapped(a.y), swapped(a.x));
}
