// A running sum of `value` that starts again at each record whose `head` is not 0.
struct Item {
    head: u32,
    value: i32,
}

fn identity() -> Item {
    return Item(0u, 0);
}

fn combine(a: Item, b: Item) -> Item {
    return Item(a.head | b.head, select(a.value + b.value, b.value, b.head != 0u));
}
