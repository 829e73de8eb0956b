// The length of each vector of COMPONENTS values, as a Real.
#include lib/workgroup
#include lib/items
#include lib/real

const FIRST = $FIRST;

@group(0) @binding(auto) var<storage, read_write> output: array<Real>;

fn component(raw: Raw, k: u32) -> Wide {
    return field_bits(raw, Field(k * FIRST.size, FIRST.size, FIRST.kind, FIRST.fraction_bits, FIRST.big_endian));
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_number(id) * WORKGROUP + thread;
    if index >= item_count() {
        return;
    }
    let raw = load_item(index);
    // Scaling by the largest component keeps the squares in range.
    var top = ZERO_EXPONENT;
    for (var k = 0u; k < COMPONENTS; k++) {
        top = max(top, as_number(component(raw, k), FIRST).exponent);
    }
    var squares = Real();
    for (var k = 0u; k < COMPONENTS; k++) {
        let part = scaled(as_number(component(raw, k), FIRST), -top);
        squares += part * part;
    }
    let size = scaled(as_number(real_bits(sqrt(squares)), REAL), top);
    output[index] = select(select(size, Real(), top == ZERO_EXPONENT), real_from(infinity_bits(REAL)), top == INFINITE_EXPONENT);
}
