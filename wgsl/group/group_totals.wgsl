// Writes an Entry for each of `groups` groups from `first_group` on: its key, its count, and its total after any carry.
// A thread takes one group. The nodes of group/group_ranges must have been filled.
#include lib/workgroup
#include group/group_ranges
#include group/group_bounds
#include monoids/carry

#arg first_group: u32
#arg groups: u32
@group(0) @binding(auto) var<storage, read_write> output: array<Entry>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let slot = workgroup_number(id) * WORKGROUP + thread;
    if slot < args.groups {
        let group = args.first_group + slot;
        let total = fold_range(group_start(group), lasts[group] + 1u);
        output[slot] = Entry(total.count, element(lasts[group]).key, after_carry(0u, total.state));
    }
}
