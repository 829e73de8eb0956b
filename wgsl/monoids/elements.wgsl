// The inputs of one level of a reduction or scan: items at level 0, and States above it. An element that is not
// `present`, or an item that fails the conditions, gives the identity. So callers may load past the end.
#include load/item_count
#include monoids/monoid

#if FROM_STATES
@group(0) @binding(auto) var<storage, read> states: array<State>;

fn element(index: u32, position: u32, present: bool) -> State {
    let state = states[index];
    if present {
        return state;
    }
    return identity();
}
#else
#switch FILTERED
#include load/items
#needs lift

fn lift_if(item: Item, position: u32, present: bool) -> State {
    if present & matches(item) {
        tallied[KEPT] += u32(FILTERED);
        return lift(item, position);
    }
    return identity();
}

#if !QUADS
// `index` counts through the buffer, and `position` along the line.
fn element(index: u32, position: u32, present: bool) -> State {
    return lift_if(load_item(index), position, present);
}
#endif
#endif
