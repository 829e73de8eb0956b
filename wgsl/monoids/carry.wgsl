// States that come before the lines: none, one for them all, or one for each.
#needs State combine

#arg carries: u32
@group(0) @binding(auto) var<storage, read> carry: array<State>;

fn after_carry(line: u32, state: State) -> State {
    if args.carries == 0u {
        return state;
    }
    return combine(carry[min(line, args.carries - 1u)], state);
}
