// Includes the file of monoids/ that a kernel combines with. passes/monoid.py describes each to the host. It declares:
//
//   State
//   identity()                   which changes nothing on either side of a combine
//   combine(earlier, later)      which is associative, but for rounding
//   lift(item, position)         unless FROM_STATES: the State of one item, at that position along its line
//   Output, finish(state)        if FINISH: the result that users get
//   widen(state), narrow(bits)   if a State has at most 8 bytes: it as a Wide, and back, for a scan's tiles to look back at
//   begin_line(line)             if it has inputs for each line: called before any lift
//
// expr/wgsl_types.py says which helpers a value's type has, such as `is_finite_$VALUE`.
// Only `lift` may add to the counters of monoids/tally, since how often the others are called is not fixed.
#switch MONOID
#switch FROM_STATES // The elements are States that an earlier pass wrote, and not items.
#switch FINISH
#include monoids/tally
#include monoids/$MONOID
#needs State identity combine

#if !FINISH
alias Output = State;

fn finish(state: State) -> Output {
    return state;
}
#endif
