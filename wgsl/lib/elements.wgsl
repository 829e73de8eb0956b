// The inputs of one level of a reduction or scan: items at level 0, and States above it.
//
// A monoid declares State, identity() and combine(earlier, later). For level 0 it declares lift(item, position).
// With FINISH it declares Output and finish(state), for the results that users get.
#switch MONOID
#switch FROM_STATES
#switch FINISH
#include lib/count
#include lib/tally
#include monoids/$MONOID
#needs State identity combine

#if !FINISH
alias Output = State;

fn finish(state: State) -> Output {
    return state;
}
#endif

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
#include lib/items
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
