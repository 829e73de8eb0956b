// How many items a pass has. An earlier pass may have decided that, so it is a GPU value, and at most `capacity`.
#arg capacity: u32
@group(0) @binding(auto) var<uniform> counted: u32;

fn item_count() -> u32 {
    return min(counted, args.capacity);
}
