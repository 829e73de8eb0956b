// Fills `output` from an `input` that is as long, 16 bytes a thread. It is the yardstick of profiles: the bandwidth
// that a kernel can reach when it does nothing else.
#include lib/workgroup

@group(0) @binding(auto) var<storage, read> input: array<vec4<u32>>;
@group(0) @binding(auto) var<storage, read_write> output: array<vec4<u32>>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_number(id) * WORKGROUP + thread;
    if index < arrayLength(&output) {
        output[index] = input[index];
    }
}
