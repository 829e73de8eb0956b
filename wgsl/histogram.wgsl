// Counts items by bin. Arithmetic only guesses the bin; order keys decide it, so that an item on an
// edge lands where NumPy puts it.
//
// Slot 0 counts the finite items below the bins, slot b + 1 bin b, and the next three slots the
// finite items above, the infinities and the NaNs.
#include lib/workgroup
#include lib/where
#include lib/real

#arg bins: u32
#arg origin: vec2<u32> // The guess is (item - origin) * 2^shift * scale.
#arg shift: i32
#arg scale: f32

const VALUE = $VALUE;
const SPARE_SLOTS = 4u;

#if WIDE_KEY
alias Key = Wide;
#else
alias Key = u32;
#endif

// Slot s holds the keys from starts[s]; slots from `reachable` up start above every key.
#arg reachable: u32
@group(0) @binding(auto) var<storage, read> starts: array<Key>;
@group(0) @binding(auto) var<storage, read_write> counts: array<atomic<u32>>;

#if PRIVATE_SLOTS
var<workgroup> private_starts: array<Key, PRIVATE_SLOTS>;
var<workgroup> private_counts: array<atomic<u32>, PRIVATE_SLOTS>;
#endif

fn is_before(key: Wide, slot: u32) -> bool {
#if PRIVATE_SLOTS
    let start = private_starts[slot];
#else
    let start = starts[slot];
#endif
#if WIDE_KEY
    return wide_less(key, start);
#else
    return key.x < start;
#endif
}

fn add(slot: u32, amount: u32) {
#if PRIVATE_SLOTS
    atomicAdd(&private_counts[slot], amount);
#else
    atomicAdd(&counts[slot], amount);
#endif
}

fn guess_offset(bits: Wide) -> f32 {
    if VALUE.kind == FLOAT && VALUE.size == 4u {
        let unit = bitcast<f32>((127 + clamp(args.shift, -126, 127)) << 23u);
        return (bitcast<f32>(bits.x) - bitcast<f32>(args.origin.x)) * unit;
    }
    return centred(bits, args.origin, VALUE, args.shift);
}

fn slot_of(bits: Wide) -> u32 {
    if !is_finite(bits, VALUE) {
        return args.bins + 2u + u32(is_nan(bits, VALUE));
    }
    let key = order_key(bits, VALUE);
    let last = args.reachable - 1u;
    let guess = min(u32(clamp(guess_offset(bits) * args.scale + 1.0, 0.0, 1e9)), last);
    let too_high = is_before(key, guess);
    if !too_high && (guess == last || is_before(key, guess + 1u)) {
        return guess;
    }
    var low = select(guess + 1u, 0u, too_high);
    var high = select(last, guess - 1u, too_high);
    var probe = select(low + 1u, high, too_high); // Most wrong guesses are off by one.
    while low < high {
        if is_before(key, probe) {
            high = probe - 1u;
        } else {
            low = probe;
        }
        probe = (low + high + 1u) / 2u;
    }
    return low;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
#if PRIVATE_SLOTS
    for (var slot = thread; slot < args.bins + SPARE_SLOTS; slot += WORKGROUP) {
        private_starts[slot] = starts[min(slot, args.reachable - 1u)];
        atomicStore(&private_counts[slot], 0u);
    }
    workgroupBarrier();
#endif

    // Repeats are counted in a register, or data that fills one bin would queue on one atomic.
    var last_slot = 0u;
    var repeats = 0u;
    let end = min((workgroup_number(id) + 1u) * STEPS * WORKGROUP * 4u, item_count());
    for (var at = (workgroup_number(id) * STEPS * WORKGROUP + thread) * 4u; at < end; at += WORKGROUP * 4u) {
        var quad = load_quad(at);
        #unroll
        for (var k = 0u; k < 4u; k++) {
            if at + k < end && matches(quad[k]) {
                let slot = slot_of(field_bits(quad[k], VALUE));
                if slot != last_slot {
                    add(last_slot, repeats);
                    last_slot = slot;
                    repeats = 0u;
                }
                repeats++;
            }
        }
    }
    add(last_slot, repeats);

#if PRIVATE_SLOTS
    workgroupBarrier();
    for (var slot = thread; slot < args.bins + SPARE_SLOTS; slot += WORKGROUP) {
        let count = atomicLoad(&private_counts[slot]);
        if count != 0u {
            atomicAdd(&counts[slot], count);
        }
    }
#endif
}
