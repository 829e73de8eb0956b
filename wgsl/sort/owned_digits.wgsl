// Shares out the digits of a sort among a workgroup's threads. Where there are more threads than digits, the later own
// none.
#include lib/teams
#include sort/tile_digits

// Each thread looks after OWNED consecutive digits.
const OWNED = max(RADIX / WORKGROUP, 1u);
alias PerDigit = array<u32, OWNED>;

fn owns_digits() -> bool {
    return WORKGROUP <= RADIX || thread < RADIX;
}

fn owned_digit(k: u32) -> u32 {
    return (thread * OWNED + k) % RADIX;
}

var<workgroup> displacements: array<u32, RADIX>; // From a slot of the sorted tile to one of the output.
