// Fills one `level` of the nodes of group/group_ranges, from the level below, which must be complete. Levels start at 1.
// A thread makes one node. Fewer than 16 that are left over below get none.
#include lib/workgroup
#include group/group_ranges

#arg level: u32

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = workgroup_number(id) * WORKGROUP + thread;
    // Four at a time, because one long chain of additions would cost float sums their accuracy.
    // The ends depend on `elements`, or compilers would unroll these loops, with a costly monoid in each turn.
    let end = min(16u * (number + 1u), args.elements >> (4u * (args.level - 1u)));
    if end == 16u * (number + 1u) {
        var total = no_entry();
        for (var first = 16u * number; first < end; first += 4u) {
            total = combined_entries(total, fold_neighbours(args.level - 1u, first, min(first + 4u, end)));
        }
        nodes[first_node(args.level) + number] = total;
    }
}
