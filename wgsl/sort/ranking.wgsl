// Stable ranks by digit. Neighbouring threads share a bank, which has a count for each digit, and rank a row of
// items at a time. They are a subgroup, or 32 threads that meet at barriers where there are none.
#switch MAX_BANKS // As many as there are with the smallest subgroups.
#switch BOARD_WORDS // At least MAX_BANKS * RADIX.
#include lib/teams
#include sort/digits

// The banks are the start of `board`, which the kernel reuses once the ranks are known.
var<workgroup> board: array<atomic<u32>, BOARD_WORDS>;

#if SUBGROUPS
fn bank_width() -> u32 {
    return lanes;
}

// How many earlier items of this bank have the digit: those of earlier calls, and then those of earlier threads. It
// counts this one in. The whole workgroup must call it, once for each row.
fn rank_in_bank(digit: u32) -> u32 {
    var peers = vote(true);
    #unroll
    for (var bit = 0u; bit < 8u; bit++) {
        let is_set = (digit & (1u << bit)) != 0u;
        peers &= vote(is_set) ^ Votes(select(0xffffffffu, 0u, is_set));
    }
    // A load and a store are cheaper than an atomic add and a shuffle.
    let rank = atomicLoad(&board[team * RADIX + digit]) + count_votes(peers & lanes_below(lane));
    subgroupBarrier();
    if votes_end(peers) == lane + 1u {
        atomicStore(&board[team * RADIX + digit], rank + 1u);
    }
    subgroupBarrier();
    return rank;
}
#else
var<workgroup> bank_peers: array<atomic<u32>, MAX_BANKS * RADIX>;

fn bank_width() -> u32 {
    return 32u;
}

fn rank_in_bank(digit: u32) -> u32 {
    let slot = thread / 32u * RADIX + digit;
    let own = 1u << (thread % 32u);
    atomicOr(&bank_peers[slot], own);
    workgroupBarrier();
    let peers = atomicLoad(&bank_peers[slot]);
    let before = atomicLoad(&board[slot]);
    workgroupBarrier();
    let earlier = countOneBits(peers & (own - 1u));
    if earlier == 0u {
        atomicStore(&board[slot], before + countOneBits(peers));
        atomicStore(&bank_peers[slot], 0u);
    }
    workgroupBarrier();
    return before + earlier;
}
#endif

// It must come before the first row, and ends with a barrier.
fn clear_ranking() {
    for (var row = 0u; row < MAX_BANKS * RADIX / WORKGROUP; row++) {
        atomicStore(&board[row * WORKGROUP + thread], 0u);
#if !SUBGROUPS
        atomicStore(&bank_peers[row * WORKGROUP + thread], 0u);
#endif
    }
    workgroupBarrier();
}
