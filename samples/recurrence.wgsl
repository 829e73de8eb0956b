// The linear recurrence y = a * y + b, from y = 0. Each record is one step, and steps compose,
// so the scan's `b` is y after each.
//   gpucli scan samples/smoothing.npy --op-file samples/recurrence.wgsl
struct Item {
    a: f32,
    b: f32,
}

fn identity() -> Item {
    return Item(1.0, 0.0);
}

fn combine(first: Item, second: Item) -> Item {
    return Item(second.a * first.a, second.a * first.b + second.b);
}
