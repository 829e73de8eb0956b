// Look-back with a fallback, as in lib/look_back, but with a chain for each digit.
#include lib/status
#include lib/tile_digits

// Where each digit starts in the output.
@group(0) @binding(auto) var<storage, read> digit_starts: array<u32, RADIX>;

var<workgroup> latest_stuck: atomic<u32>;
var<workgroup> stuck: u32;

fn announce(tile: u32, digit: u32, total: u32) {
    atomicStore(&statuses[tile * RADIX + digit], AGGREGATE | total);
    if digit == 0u {
        atomicStore(&latest_stuck, 0u);
    }
}

// Where this tile's items go, for each digit that the thread owns.
fn output_starts(tile: u32, own_totals: PerDigit) -> PerDigit {
    var totals = own_totals;
    var starts: PerDigit;
    var pending: PerDigit;
    for (var k = 0u; k < OWNED; k++) {
        pending[k] = select(0u, tile, owns_digits());
    }
    loop {
        for (var k = 0u; k < OWNED; k++) {
            let digit = owned_digit(k);
            var spins = 0u;
            while pending[k] > 0u && spins < SPINS {
                let word = atomicLoad(&statuses[(pending[k] - 1u) * RADIX + digit]);
                starts[k] += word & PAYLOAD;
                spins += u32(word == NOT_READY);
                pending[k] = select(pending[k] - u32(word != NOT_READY), 0u, word >= PREFIX);
            }
            if pending[k] > 0u {
                atomicMax(&latest_stuck, pending[k]);
            } else if owns_digits() {
                atomicStore(&statuses[tile * RADIX + digit], PREFIX | (starts[k] + totals[k]));
            }
        }
        workgroupBarrier();
        if thread == 0u {
            stuck = atomicExchange(&latest_stuck, 0u);
        }
        let missing_end = workgroupUniformLoad(&stuck);
        if missing_end == 0u {
            break;
        }
        count_tile_digits(missing_end - 1u, thread);
        for (var k = 0u; k < OWNED; k++) {
            if pending[k] == missing_end {
                starts[k] += atomicLoad(&tile_digits[owned_digit(k)]);
                pending[k]--;
            }
        }
    }
    for (var k = 0u; k < OWNED; k++) {
        starts[k] += digit_starts[owned_digit(k)];
    }
    return starts;
}
