// The logistic function, as a kernel to test against want.npy.
//   gpucli run samples/k.wgsl -i samples/a.npy -o - | gpucli compare - samples/want.npy --atol 1e-6
@group(0) @binding(0) var<storage, read> input: array<f32>;
@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<uniform> count: u32;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < count {
        output[id.x] = 1.0 / (1.0 + exp(-input[id.x]));
    }
}
