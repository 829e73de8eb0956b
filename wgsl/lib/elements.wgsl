// The inputs of one level of a reduction or scan: items at level 0, and States above it.
// A monoid declares State, identity(), combine(earlier, later) and lift(raw, index).
// With FINISH it also declares Output and finish(state), for what a scan writes.
#include lib/where
#include lib/tally
#include monoids/$MONOID

#if !FINISH
alias Output = State;

fn finish(state: State) -> Output {
    return state;
}
#endif

#if CARRY
#arg carries: u32
@group(0) @binding(auto) var<storage, read> carry: array<State>;

fn after_carry(line: u32, state: State) -> State {
    return combine(carry[min(line, args.carries - 1u)], state);
}
#else
fn after_carry(line: u32, state: State) -> State {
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
fn lift_if(raw: Raw, position: u32, present: bool) -> State {
    if present && matches(raw) {
        tallied[KEPT] += u32(FILTERED);
        return lift(raw, position);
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
