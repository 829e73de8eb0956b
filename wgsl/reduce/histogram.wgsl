// Counts each array's matching items by bin. Arithmetic only guesses the bin; order keys decide it, so that an item
// on an edge lands where NumPy puts it.
//
// The array of line n has `all_bins[n]`, and adds to the n-th row of `counts`, which must start as zeros. In a row,
// slot 0 counts the finite items below the bins, slot b + 1 bin b, and the next three slots the finite items above, the
// infinities and the NaNs.
#switch SPAN // Items for each workgroup.
#switch COUNTERS: of_bytes|private|global // In workgroup memory for each value of a byte, or each slot; or none there.
#switch PRIVATE_SLOTS // Room for those.
#include lib/workgroup
#include load/items
#include load/value
#include shapes/arrays

const SPARE_SLOTS = 4u;

struct Bins {
    origin: Wide, // The guess is (item - origin) * 2^shift * scale.
    shift: i32,
    scale: f32,
    first_start: u32, // Slot s holds the keys from starts[first_start + s].
    reachable: u32, // The slots from this one up start above every key.
}

#arg bin_count: u32
@group(0) @binding(auto) var<storage, read> all_bins: array<Bins>;
@group(0) @binding(auto) var<storage, read> starts: array<Value>;
@group(0) @binding(auto) var<storage, read_write> counts: array<atomic<u32>>;

var<private> bins: Bins;
var<private> first_count: u32;

#if COUNTERS == private
var<workgroup> private_starts: array<Value, PRIVATE_SLOTS>;

fn is_before(key: Value, slot: u32) -> bool {
    return less_$VALUE(key, private_starts[slot]);
}
#else
fn is_before(key: Value, slot: u32) -> bool {
    return less_$VALUE(key, starts[bins.first_start + min(slot, bins.reachable - 1u)]);
}
#endif

// A finite value has the last slot that starts at or before its key.
fn slot_of(value: Value) -> u32 {
    let key = plain_key_$VALUE(value);
    let last = bins.reachable - 1u;
    let offset = rough_offset_$VALUE(value, from_wide_$VALUE(bins.origin), bins.shift);
    let guess = min(u32(clamp(offset * bins.scale + 1.0, 0.0, 1e9)), last);
    let too_high = is_before(key, guess);
    if is_finite_$VALUE(value) & !too_high & ((guess == last) | is_before(key, guess + 1u)) {
        return guess;
    }
    if !is_finite_$VALUE(value) {
        return args.bin_count + 2u + u32(is_nan_$VALUE(value));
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

#if COUNTERS == global
// Repeats are counted in a register, or data that fills one bin would queue on one atomic.
var<private> last_slot: u32;
var<private> repeats: u32;

fn begin_counting(thread: u32) {}

fn count(value: Value) {
    let slot = slot_of(value);
    if slot != last_slot {
        atomicAdd(&counts[first_count + last_slot], repeats);
        last_slot = slot;
        repeats = 0u;
    }
    repeats++;
}

fn end_counting(thread: u32) {
    atomicAdd(&counts[first_count + last_slot], repeats);
}
#else
var<workgroup> private_counts: array<atomic<u32>, PRIVATE_SLOTS>;

fn begin_counting(thread: u32) {
    for (var at = thread; at < PRIVATE_SLOTS; at += WORKGROUP) {
        atomicStore(&private_counts[at], 0u);
#if COUNTERS == private
        private_starts[at] = starts[bins.first_start + min(at, bins.reachable - 1u)];
#endif
    }
    workgroupBarrier();
}

fn count(value: Value) {
#if COUNTERS == private
    atomicAdd(&private_counts[slot_of(value)], 1u);
#else
    atomicAdd(&private_counts[value], 1u);
#endif
}

fn end_counting(thread: u32) {
    workgroupBarrier();
    for (var at = thread; at < PRIVATE_SLOTS; at += WORKGROUP) {
        let found = atomicLoad(&private_counts[at]);
        if found != 0u {
#if COUNTERS == private
            atomicAdd(&counts[first_count + at], found);
#else
            atomicAdd(&counts[first_count + slot_of(at)], found);
#endif
        }
    }
}
#endif

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let piece = piece_at(workgroup_number(id), SPAN);
    bins = all_bins[piece.line];
    first_count = piece.line * (args.bin_count + SPARE_SLOTS);
    begin_counting(thread);
    let end = piece.base + piece.end;
    for (var at = piece.base + piece.start + 4u * thread; at < end; at += 4u * WORKGROUP) {
        var quad = load_quad(at);
        #unroll
        for (var k = 0u; k < 4u; k++) {
            if at + k < end && matches(quad[k]) {
                count(value_0(quad[k]));
            }
        }
    }
    end_counting(thread);
}
