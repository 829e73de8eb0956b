// One level of a reduction. A team of threads folds each piece into one State, which goes where reduce/folded says. An
// empty piece gives the identity.
//
// The order of combining is fixed, so floats repeat. It is the elements' own only with a TEAM of 1, pieces that are not
// INTERLEAVED, and a FOLD other than `quads`. Otherwise the monoid must commute.
#switch SHAPE: arrays|lines|segments
#switch FOLD: quads|singles|one_by_one|differences
#switch TEAM // Threads in a team: a power of two, whatever a subgroup has. For arrays it must be WORKGROUP.
#switch SPAN // Positions in a piece.
#switch SHUFFLED // So many of a team's threads are lanes of one subgroup, which can exchange a State directly.
#switch BEGINS_LINES // The monoid declares begin_line(line).
#include lib/workgroup
#include shapes/$SHAPE
#include reduce/fold_$FOLD
#include reduce/folded

var<workgroup> shares: array<State, select(1u, WORKGROUP, TEAM > SHUFFLED)>;

// Only the team's first thread gets the whole result.
fn fold_team(own: State, thread: u32) -> State {
    var state = own;
    for (var distance = TEAM / 2u; distance >= SHUFFLED; distance /= 2u) {
        if thread % TEAM / distance == 1u {
            shares[thread] = state;
        }
        workgroupBarrier();
        if thread % TEAM < distance {
            state = combine(state, shares[thread + distance]);
        }
    }
#if SHUFFLED != 1
    for (var distance = SHUFFLED / 2u; distance > 0u; distance /= 2u) {
        state = combine(state, subgroupShuffleDown(state, distance));
    }
#endif
    return state;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let number = workgroup_number(id) * (WORKGROUP / TEAM) + select(thread / TEAM, 0u, TEAM == WORKGROUP);
    let piece = piece_at(number, SPAN);
#if BEGINS_LINES
    begin_line(piece.line);
#endif
    let state = fold_team(fold_share(piece, thread % TEAM), thread);
    if thread % TEAM == 0u && number < args.all_pieces {
        store_folded(number, piece.line, piece.is_whole_line, state);
    }
#if SHAPE == arrays
    flush_tally(thread, piece.line);
#else
    flush_tally(thread, 0u);
#endif
}
