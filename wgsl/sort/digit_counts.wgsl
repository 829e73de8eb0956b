// Counts every digit of the matching items' sort keys in one read. When BOUNDED, only keys from `low` to `high`, both
// included. It adds to `counts`, which are laid out (place, digit) and must start as zeros.
#switch BOUNDED
#switch STEPS // Quads for each thread.
#include lib/workgroup
#include sort/digits

#arg low: vec2<u32>
#arg high: vec2<u32>
@group(0) @binding(auto) var<storage, read_write> counts: array<atomic<u32>>;

var<workgroup> private_counts: array<atomic<u32>, PLACES * RADIX>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    for (var slot = thread; slot < PLACES * RADIX; slot += WORKGROUP) {
        atomicStore(&private_counts[slot], 0u);
    }
    workgroupBarrier();
    let end = min((workgroup_number(id) + 1u) * STEPS * WORKGROUP * 4u, item_count());
    for (var at = (workgroup_number(id) * STEPS * WORKGROUP + thread) * 4u; at < end; at += WORKGROUP * 4u) {
        var quad = load_quad(at);
        #unroll
        for (var k = 0u; k < 4u; k++) {
            let key = sort_key(quad[k]);
            let outside = BOUNDED && (wide_less(key, args.low) | wide_less(args.high, key));
            if at + k < end && matches(quad[k]) && !outside {
                #unroll
                for (var place = 0u; place < PLACES; place++) {
                    atomicAdd(&private_counts[place * RADIX + digit_at(key, place)], 1u);
                }
            }
        }
    }
    workgroupBarrier();
    for (var slot = thread; slot < PLACES * RADIX; slot += WORKGROUP) {
        let count = atomicLoad(&private_counts[slot]);
        if count != 0u {
            atomicAdd(&counts[slot], count);
        }
    }
}
