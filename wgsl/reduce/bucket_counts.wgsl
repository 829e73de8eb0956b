// Counts each array's order keys in BINS equal parts of a range. Keys outside that range, and items that fail the
// conditions, are not counted.
//
// The array of line n has `buckets[n]`, and adds to the BINS `counts` from n * BINS, which must start as zeros.
#switch BINS
#switch SPAN // Items for each workgroup.
#include lib/workgroup
#include load/items
#include load/value
#include shapes/arrays

struct Bucket {
    low: Wide,
    shift: u32, // Each part has 2^shift keys.
}

@group(0) @binding(auto) var<storage, read> buckets: array<Bucket>;
@group(0) @binding(auto) var<storage, read_write> counts: array<atomic<u32>>;

var<workgroup> private_counts: array<atomic<u32>, BINS>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let piece = piece_at(workgroup_number(id), SPAN);
    let bucket = buckets[piece.line];
    for (var bin = thread; bin < BINS; bin += WORKGROUP) {
        atomicStore(&private_counts[bin], 0u);
    }
    workgroupBarrier();
    let end = piece.base + piece.end;
    for (var at = piece.base + piece.start + 4u * thread; at < end; at += 4u * WORKGROUP) {
        var quad = load_quad(at);
        #unroll
        for (var k = 0u; k < 4u; k++) {
            let key = to_wide_$VALUE(key_$VALUE(value_0(quad[k])));
            let bin = wide_right(wide_subtract(key, bucket.low), bucket.shift);
            if (at + k < end) & !wide_less(key, bucket.low) & wide_less(bin, Wide(BINS, 0u)) & matches(quad[k]) {
                atomicAdd(&private_counts[bin.x], 1u);
            }
        }
    }
    workgroupBarrier();
    for (var bin = thread; bin < BINS; bin += WORKGROUP) {
        let count = atomicLoad(&private_counts[bin]);
        if count != 0u {
            atomicAdd(&counts[piece.line * BINS + bin], count);
        }
    }
}
