#arg capacity: u32
@group(0) @binding(auto) var<uniform> counted: u32;

// An earlier pass may have decided how many items there are, so that is a GPU value.
fn item_count() -> u32 {
    return min(counted, args.capacity);
}
