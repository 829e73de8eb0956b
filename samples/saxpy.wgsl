// out = A * x + y
//   gpucli run samples/saxpy.wgsl -i samples/loss.npy -i samples/loss.npy -o out.npy --set A=3
override A: f32 = 1.0;

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> y: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
@group(0) @binding(3) var<uniform> count: u32;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < count {
        out[id.x] = A * x[id.x] + y[id.x];
    }
}
