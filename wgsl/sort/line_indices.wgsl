// Rewrites a list of `indices` into a chunk, which is seen as (outer, length, inner). It fills `slots` of `output`
// with:
//
//   lines     the number of each index's line.
//   indices   of a list that has `ranked` indices for each line in turn: the first `wanted`, as (outer, wanted, inner).
//   rows      the same, but as positions along their lines.
#switch GIVES: lines|indices|rows
#include lib/workgroup

#arg slots: u32
#arg length: u32
#arg inner: u32
#arg ranked: u32
#arg wanted: u32
@group(0) @binding(auto) var<storage, read> indices: array<u32>;
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;

fn rewritten(slot: u32) -> u32 {
#if GIVES == lines
    let index = indices[slot];
    return index / (args.length * args.inner) * args.inner + index % args.inner;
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
