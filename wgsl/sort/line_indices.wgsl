// Rewrites a list of `indices` into a chunk, which is seen as (outer, length, inner). It fills `slots` of `output`
// with:
//
//   lines     the number of each index's line.
//   segments  the same, in a chunk of ragged lines.
//   indices   of a list that has `ranked` indices for each line in turn: the first `wanted`, as (outer, wanted, inner).
//   rows      the same, but as positions along their lines.
#switch GIVES: lines|segments|indices|rows
#include lib/workgroup

#arg slots: u32
#if GIVES == segments
#arg all_pieces: u32
@group(0) @binding(auto) var<storage, read> bounds: array<u32>; // Where each line starts.
#else
#arg length: u32
#arg inner: u32
#endif
#arg ranked: u32
#arg wanted: u32
@group(0) @binding(auto) var<storage, read> indices: array<u32>;
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;

fn rewritten(slot: u32) -> u32 {
#if GIVES == lines
    let index = indices[slot];
    return index / (args.length * args.inner) * args.inner + index % args.inner;
#elif GIVES == segments
    var low = 0u;
    var high = args.all_pieces - 1u;
    while low < high {
        let middle = (low + high + 1u) / 2u;
        let has_begun = bounds[middle] <= indices[slot];
        low = select(low, middle, has_begun);
        high = select(middle - 1u, high, has_begun);
    }
    return low;
#else
    let row = slot / args.inner;
    let index = indices[(row / args.wanted * args.inner + slot % args.inner) * args.ranked + row % args.wanted];
#if GIVES == rows
    return index / args.inner % args.length;
#else
    return index;
#endif
#endif
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let slot = workgroup_number(id) * WORKGROUP + thread;
    if slot < args.slots {
        output[slot] = rewritten(slot);
    }
}
