// The smallest and largest f32 so far. A plain item fills both members.
//   gpucli reduce samples/loss.npy --op-file samples/min_max.wgsl
struct Item {
    low: f32,
    high: f32,
}

const LARGEST = 3.40282346e38;

fn identity() -> Item {
    return Item(LARGEST, -LARGEST);
}

fn combine(a: Item, b: Item) -> Item {
    return Item(min(a.low, b.low), max(a.high, b.high));
}
