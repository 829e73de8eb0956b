// Writes the first value of each item to `output` at the item's index, in whole words. Conditions are not tested.
#include lib/workgroup
#include load/items
#include load/value

@group(0) @binding(auto) var<storage, read_write> output: array<Value>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_number(id) * WORKGROUP + thread;
    if index < item_count() {
        output[index] = value_0(load_item(index));
    }
}
