// A column of items of any size. A Raw is only the item's address, and its fields load as they are needed.
// Addresses are u32, so the column must be under 4 GiB.
#switch C // The column's number, which ends each name here.
#switch STRIDE // Bytes from one item to the next.

alias Raw_$C = u32;

@group(0) @binding(auto) var<storage, read> column_$C: array<u32>;

fn load_raw_$C(index: u32) -> u32 {
    return index * $STRIDE;
}

fn load_raws_$C(index: u32) -> vec4<u32> {
    return (index + vec4(0u, 1u, 2u, 3u)) * $STRIDE;
}

// The four bytes from any address. Those past the buffer's end are garbage.
fn word_at_$C(address: u32) -> u32 {
    let low = column_$C[address / 4u];
    let high = column_$C[min(address / 4u + 1u, arrayLength(&column_$C) - 1u)];
    let skipped = 8u * (address % 4u);
    return (low >> skipped) | ((high << 1u) << (31u - skipped));
}
