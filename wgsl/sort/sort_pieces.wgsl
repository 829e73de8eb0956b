// Sorts pieces of candidates in workgroup memory, with a bitonic network, and hands on the first `wanted` of each.
//
// Each piece has WIDTH slots of a tile, and fillers take the spare ones. So `span` and `wanted` must be at most WIDTH.
// A thread takes eight slots at a time through up to three stages, so that most exchanges stay in registers.
#switch WIDTH // A power of two, from 2.
#switch TILE // A multiple of that, and of 8.
#include sort/candidates

// A gap after every 32 slots keeps strides of 8 free of bank conflicts.
var<workgroup> tile_keys: array<Value, TILE + TILE / 32u>;
var<workgroup> tile_indices: array<u32, TILE + TILE / 32u>;

var<private> held: array<Candidate, 8>;

fn put(slot: u32, candidate: Candidate) {
    tile_keys[slot + slot / 32u] = candidate.key;
    tile_indices[slot + slot / 32u] = candidate.index;
}

fn got(slot: u32) -> Candidate {
    return Candidate(tile_keys[slot + slot / 32u], tile_indices[slot + slot / 32u]);
}

// Up to three stages of merging runs into runs of `size`: those whose distance is `widest`, its half and its quarter.
fn merge_eight(number: u32, size: u32, widest: u32) {
    let stride = max(widest / 4u, 1u);
    let first = (number & ~(stride - 1u)) * 8u + (number & (stride - 1u));
    #unroll
    for (var k = 0u; k < 8u; k++) {
        held[k] = got(first + k * stride);
    }
    let falling_bit = size % WIDTH; // Runs rise and fall in turn, until they fill their pieces.
    #unroll
    for (var stage = 0u; stage < 3u; stage++) {
        const APART = 4u >> stage;
        if APART <= widest {
            #unroll
            for (var pair = 0u; pair < 4u; pair++) {
                const K = pair / APART * 2u * APART + pair % APART;
                let a = held[K];
                let b = held[K + APART];
                let swaps = precedes(b, a) != (((first + K * stride) & falling_bit) != 0u);
                held[K] = Candidate(select(a.key, b.key, swaps), select(a.index, b.index, swaps));
                held[K + APART] = Candidate(select(b.key, a.key, swaps), select(b.index, a.index, swaps));
            }
        }
    }
    #unroll
    for (var k = 0u; k < 8u; k++) {
        put(first + k * stride, held[k]);
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first_piece = workgroup_number(id) * (TILE / WIDTH);
    for (var slot = thread; slot < TILE; slot += WORKGROUP) {
        let piece = piece_at(first_piece + select(slot / WIDTH, 0u, TILE == WIDTH), args.span);
        put(slot, candidate_in(piece, piece.start + slot % WIDTH));
    }
    for (var size = 2u; size <= WIDTH; size *= 2u) {
        for (var widest = size / 2u; widest > 0u; widest /= 8u) {
            workgroupBarrier();
            for (var number = thread; number < TILE / 8u; number += WORKGROUP) {
                merge_eight(number, size, widest);
            }
        }
    }
    workgroupBarrier();
    for (var slot = thread; slot < TILE; slot += WORKGROUP) {
        let number = first_piece + select(slot / WIDTH, 0u, TILE == WIDTH);
        if number < args.all_pieces && slot % WIDTH < args.wanted {
            hand_on(piece_at(number, args.span), slot % WIDTH, got(slot));
        }
    }
}
