// Where a reduction puts what it has folded. A whole line is done: it is finished after its carry, and goes to
// `results`. Other pieces go to `partials` by their number, for the next level.
#include monoids/elements
#include monoids/carry

@group(0) @binding(auto) var<storage, read_write> results: array<Output>;
@group(0) @binding(auto) var<storage, read_write> partials: array<State>;

fn store_folded(number: u32, line: u32, is_whole_line: bool, state: State) {
    if is_whole_line {
        results[line] = finish(after_carry(line, state));
    } else {
        partials[number] = state;
    }
}
