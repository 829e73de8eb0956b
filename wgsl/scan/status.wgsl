// The word that a tile publishes in a chained pass: a flag over 30 bits of a State.
// The host must clear the words before each run.
#switch TICKETS // Workgroups may start in any order.
#include lib/teams

const NOT_READY = 0u;
const AGGREGATE = 0x40000000u; // The State is this tile's own total.
const PREFIX = 0x80000000u; // The State includes every earlier tile.
const FLAG_MASK = 0xc0000000u;
const STATE_MASK = 0x3fffffffu;

// One more word than the tiles need: the last counts tickets.
@group(0) @binding(auto) var<storage, read_write> statuses: array<atomic<u32>>;

#if TICKETS
var<workgroup> ticket: u32;

// Tiles go out in the order in which workgroups start, so every earlier tile has at least begun.
// Otherwise a workgroup that starts early could have to reduce most of the input itself.
fn enter_tile(invocation: Invocation) -> u32 {
    enter(invocation);
    if thread == 0u {
        ticket = atomicAdd(&statuses[arrayLength(&statuses) - 1u], 1u);
    }
    return workgroupUniformLoad(&ticket);
}
#else
fn enter_tile(invocation: Invocation) -> u32 {
    return enter(invocation);
}
#endif
