// Zeroes all of `output`. A thread takes 64 bytes.
#include lib/workgroup

@group(0) @binding(auto) var<storage, read_write> output: array<vec4<u32>>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    for (var row = 0u; row < 4u; row++) {
        let index = (workgroup_number(id) * 4u + row) * WORKGROUP + thread;
        if index < arrayLength(&output) {
            output[index] = vec4(0u);
        }
    }
}
