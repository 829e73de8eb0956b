// Gives each element the value of its group or segment. A thread takes one element.
#switch WORDS // Of a value.
#switch IS_SORTED // Then each goes to the place that its element had before the sort.
#include lib/workgroup
#include group/group_bounds

#arg elements: u32
#arg groups: u32
@group(0) @binding(auto) var<storage, read> values: array<u32>;
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;
#if IS_SORTED
@group(0) @binding(auto) var<storage, read> origins: array<u32>;
#endif

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_number(id) * WORKGROUP + thread;
    if index < args.elements {
        let group = group_of(index, args.groups);
#if IS_SORTED
        let place = origins[index];
#else
        let place = index;
#endif
        for (var word = 0u; word < WORDS; word++) {
            output[place * WORDS + word] = values[group * WORDS + word];
        }
    }
}
