// A column that is read at any address. Addresses are u32, so it must be under 4 GiB.
#switch C // The column's number, which ends each name here.

@group(0) @binding(auto) var<storage, read> column_$C: array<u32>;

// The four bytes from any address. Those past the buffer's end are garbage.
fn word_at_$C(address: u32) -> u32 {
    let low = column_$C[address / 4u];
    let high = column_$C[min(address / 4u + 1u, arrayLength(&column_$C) - 1u)];
    let skipped = 8u * (address % 4u);
    return (low >> skipped) | ((high << 1u) << (31u - skipped));
}
