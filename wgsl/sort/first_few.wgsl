// Hands on the first few candidates of each piece, in order, without sorting it. Fillers make up for a short piece.
//
// A workgroup takes a piece, and has at least `wanted` threads. Each finds the first candidate of its own share. The
// `wanted`-th of those bounds the answer, and only the shares of the threads up to it can hold anything within that
// bound. So those alone are read again. They are listed in no fixed order, but no two tie, so their ranks repeat.
#switch ROOM // At least WORKGROUP, and at least `wanted` times the size of a share.
#include sort/candidates

var<workgroup> board: array<Candidate, ROOM>; // First each thread's leader, and then all that are within the bound.
var<workgroup> leading_threads: array<u32, WORKGROUP>;
var<workgroup> bound: Candidate;
var<workgroup> listed: atomic<u32>;

fn earlier_of(a: Candidate, b: Candidate) -> Candidate {
    let takes_b = precedes(b, a);
    return Candidate(select(a.key, b.key, takes_b), select(a.index, b.index, takes_b));
}

fn rank_on_board(candidate: Candidate, count: u32) -> u32 {
    var rank = 0u;
    for (var slot = 0u; slot < count; slot++) {
        rank += u32(precedes(board[slot], candidate));
    }
    return rank;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let piece = piece_at(workgroup_number(id), args.span);
    var leader = filler();
    for (var at = piece.start + thread; at < piece.end; at += 4u * WORKGROUP) {
        leader = earlier_of(leader, earlier_of(
            earlier_of(candidate_in(piece, at), candidate_in(piece, at + WORKGROUP)),
            earlier_of(candidate_in(piece, at + 2u * WORKGROUP), candidate_in(piece, at + 3u * WORKGROUP)),
        ));
    }
    board[thread] = leader;
    leading_threads[thread] = NO_POSITION;
    if thread == 0u {
        bound = filler();
        atomicStore(&listed, 0u);
    }
    workgroupBarrier();

    let leader_rank = rank_on_board(leader, WORKGROUP);
    if leader_rank < args.wanted && leader.index != NO_POSITION {
        leading_threads[leader_rank] = thread;
        if leader_rank + 1u == args.wanted {
            bound = leader;
        }
    }
    workgroupBarrier();

    let share = (args.span + WORKGROUP - 1u) / WORKGROUP;
    for (var turn = thread; turn < args.wanted * share; turn += WORKGROUP) {
        let owner = leading_threads[turn % args.wanted];
        if owner != NO_POSITION {
            let candidate = candidate_in(piece, piece.start + owner + turn / args.wanted * WORKGROUP);
            if candidate.index != NO_POSITION && !precedes(bound, candidate) {
                board[atomicAdd(&listed, 1u)] = candidate;
            }
        }
    }
    workgroupBarrier();

    let count = atomicLoad(&listed);
    for (var slot = thread; slot < max(count, args.wanted); slot += WORKGROUP) {
        var candidate = filler();
        var rank = slot;
        if slot < count {
            candidate = board[slot];
            rank = rank_on_board(candidate, count);
        }
        if rank < args.wanted {
            hand_on(piece, rank, candidate);
        }
    }
}
