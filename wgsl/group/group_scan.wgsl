// Writes each element's running total within its group, to the place that the element had before the sort.
// The carry comes first, then with PREFIXED the group's total from earlier chunks, and then the elements.
// A thread takes one element. There must be some, and `groups` counts all their groups.
#switch EXCLUSIVE
#switch PREFIXED
#include lib/workgroup
#include group/group_ranges
#include group/group_bounds
#include monoids/carry

#arg groups: u32
@group(0) @binding(auto) var<storage, read> origins: array<u32>; // Each element's index before the sort.
@group(0) @binding(auto) var<storage, read_write> output: array<Output>;
#if PREFIXED
@group(0) @binding(auto) var<storage, read> prefixes: array<State>;
#endif

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_number(id) * WORKGROUP + thread;
    if index < args.elements {
        let group = group_of(index, args.groups);
        var state = fold_range(group_start(group), index + u32(!EXCLUSIVE)).state;
#if PREFIXED
        state = combine(prefixes[group], state);
#endif
        output[origins[index]] = finish(after_carry(0u, state));
    }
}
