// Finds where a tile's items of each digit go in the output. It is look-back with a fallback, as in scan/look_back, but
// with a chain for each digit. So `statuses` has RADIX words for each tile.
#switch SPINS
#switch REACH // Predecessors that a thread reads at once.
#include scan/status
#include sort/owned_digits

// Where each digit starts in the output.
@group(0) @binding(auto) var<storage, read> digit_starts: array<u32, RADIX>;

var<workgroup> latest_stuck: atomic<u32>; // One past the latest tile that a thread gave up waiting for, or 0.

// Publishes the tile's own count of a digit. Each digit's owner must call it, with a barrier before `place_digits`.
fn announce(tile: u32, digit: u32, total: u32) {
    atomicStore(&statuses[tile * RADIX + digit], AGGREGATE | total);
    if digit == 0u {
        atomicStore(&latest_stuck, 0u);
    }
}

// Fills `displacements`, and ends with a barrier.
fn place_digits(tile: u32, own_totals: PerDigit, own_staged_starts: PerDigit) {
    var totals = own_totals;
    var staged_starts = own_staged_starts;
    var earlier: PerDigit;
    var pending: PerDigit;
    for (var k = 0u; k < OWNED; k++) {
        pending[k] = select(0u, tile, owns_digits());
        staged_starts[k] -= digit_starts[owned_digit(k)]; // Loaded now, to overlap with the waiting.
    }
    loop {
        for (var k = 0u; k < OWNED; k++) {
            let digit = owned_digit(k);
            for (var spins = 0u; pending[k] > 0u && spins < SPINS;) {
                // Several predecessors at once, since each load is a long wait.
                var words: array<u32, REACH>;
                #unroll
                for (var back = 0u; back < REACH; back++) {
                    words[back] = atomicLoad(&statuses[(pending[k] - min(back + 1u, pending[k])) * RADIX + digit]);
                }
                var open = true;
                #unroll
                for (var back = 0u; back < REACH; back++) {
                    open = open & (words[back] != NOT_READY) & (pending[k] > 0u);
                    earlier[k] += select(0u, words[back] & STATE_MASK, open);
                    pending[k] = select(pending[k], select(pending[k] - 1u, 0u, words[back] >= PREFIX), open);
                }
                spins += u32(words[0] == NOT_READY);
            }
            if pending[k] > 0u {
                atomicMax(&latest_stuck, pending[k]);
            } else if owns_digits() {
                atomicStore(&statuses[tile * RADIX + digit], PREFIX | (earlier[k] + totals[k]));
                displacements[digit] = earlier[k] - staged_starts[k];
            }
        }
        workgroupBarrier();
        let missing_end = atomicLoad(&latest_stuck); // The same for every thread.
        if missing_end == 0u {
            break;
        }
        count_tile_digits(missing_end - 1u, thread);
        for (var k = 0u; k < OWNED; k++) {
            if pending[k] == missing_end {
                earlier[k] += atomicLoad(&tile_digits[owned_digit(k)]);
                pending[k]--;
            }
        }
        atomicStore(&latest_stuck, 0u);
        workgroupBarrier();
    }
}
