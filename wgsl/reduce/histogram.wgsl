// Counts each array's matching items by bin. Arithmetic only guesses the bin; order keys decide it, so that an item
// on an edge lands where NumPy puts it.
//
// The array of line n has `all_bins[n]`, and adds to the n-th row of `counts`, which must start as zeros. In a row,
// slot 0 counts the finite items below the bins, slot b + 1 bin b, and the next three slots the finite items above, the
// infinities and the NaNs.
#switch SPAN // Items for each workgroup.
#switch PRIVATE_SLOTS // Room for slots in workgroup memory. Zero if they do not fit there.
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

#if PRIVATE_SLOTS
var<workgroup> private_starts: array<Value, PRIVATE_SLOTS>;
var<workgroup> private_counts: array<atomic<u32>, PRIVATE_SLOTS>;

fn begin_counting(thread: u32) {
    for (var slot = thread; slot < args.bin_count + SPARE_SLOTS; slot += WORKGROUP) {
        private_starts[slot] = starts[bins.first_start + min(slot, bins.reachable - 1u)];
        atomicStore(&private_counts[slot], 0u);
    }
    workgroupBarrier();
}

fn is_before(key: Value, slot: u32) -> bool {
    return less_$VALUE(key, private_starts[slot]);
}

fn add(slot: u32, amount: u32) {
    atomicAdd(&private_counts[slot], amount);
}

fn end_counting(thread: u32) {
    workgroupBarrier();
    for (var slot = thread; slot < args.bin_count + SPARE_SLOTS; slot += WORKGROUP) {
        let count = atomicLoad(&private_counts[slot]);
        if count != 0u {
            atomicAdd(&counts[first_count + slot], count);
        }
    }
}
#else
fn begin_counting(thread: u32) {}

fn is_before(key: Value, slot: u32) -> bool {
    return less_$VALUE(key, starts[bins.first_start + slot]);
}

fn add(slot: u32, amount: u32) {
    atomicAdd(&counts[first_count + slot], amount);
}

fn end_counting(thread: u32) {}
#endif

// For a finite value, the last slot that starts at or before its key.
fn slot_of(value: Value) -> u32 {
    if !is_finite_$VALUE(value) {
        return args.bin_count + 2u + u32(is_nan_$VALUE(value));
    }
    let key = plain_key_$VALUE(value);
    let last = bins.reachable - 1u;
    let offset = rough_offset_$VALUE(value, from_wide_$VALUE(bins.origin), bins.shift);
    let guess = min(u32(clamp(offset * bins.scale + 1.0, 0.0, 1e9)), last);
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
    let piece = piece_at(workgroup_number(id), SPAN);
    bins = all_bins[piece.line];
    first_count = piece.line * (args.bin_count + SPARE_SLOTS);
    begin_counting(thread);

    // Repeats are counted in a register, or data that fills one bin would queue on one atomic.
    var last_slot = 0u;
    var repeats = 0u;
    let end = piece.base + piece.end;
    for (var at = piece.base + piece.start + 4u * thread; at < end; at += 4u * WORKGROUP) {
        var quad = load_quad(at);
        #unroll
        for (var k = 0u; k < 4u; k++) {
            if at + k < end && matches(quad[k]) {
                let slot = slot_of(value_0(quad[k]));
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
    end_counting(thread);
}
