// One digit of a stable radix sort. A tile is sorted in workgroup memory first, so that each
// digit's items leave as one run. CHAINED makes this Onesweep (Adinets and Merrill, 2022).
// POSITIONS is `new` to start carrying each item's position, `carried` to go on, or `none`.
#include monoids/count
#include lib/workgroup_scan
#include lib/ranking
#include lib/tile_digits

#if STRIDE == 8
alias Stored = vec2<u32>;
#else
alias Stored = u32;
#endif

@group(0) @binding(auto) var<storage, read_write> output: array<Stored>;
#if POSITIONS == carried
@group(0) @binding(auto) var<storage, read> positions: array<u32>;
#endif
#if POSITIONS == carried|new
@group(0) @binding(auto) var<storage, read_write> sorted_positions: array<u32>;
#endif

var<workgroup> displacements: array<u32, RADIX>; // From a slot of the sorted tile to one of `output`.

fn stage(slot: u32, item: Stored) {
    atomicStore(&board[slot], Wide(item).x);
#if STRIDE == 8
    atomicStore(&board[TILE + slot], item.y);
#endif
}

fn staged(slot: u32) -> Stored {
#if STRIDE == 8
    return Stored(atomicLoad(&board[slot]), atomicLoad(&board[TILE + slot]));
#else
    return atomicLoad(&board[slot]);
#endif
}

// Each thread looks after OWNED consecutive digits.
const OWNED = max(RADIX / WORKGROUP, 1u);
alias PerDigit = array<u32, OWNED>;

fn owns_digits() -> bool {
    return WORKGROUP <= RADIX || thread < RADIX;
}

fn owned_digit(k: u32) -> u32 {
    return (thread * OWNED + k) % RADIX;
}

#if CHAINED
#include lib/digit_look_back
#else
#arg tiles: u32
@group(0) @binding(auto) var<storage, read> tile_starts: array<u32>;

fn announce(tile: u32, digit: u32, total: u32) {}

fn place_digits(tile: u32, totals: PerDigit, own_staged_starts: PerDigit) {
    var staged_starts = own_staged_starts;
    if owns_digits() {
        for (var k = 0u; k < OWNED; k++) {
            displacements[owned_digit(k)] = tile_starts[owned_digit(k) * args.tiles + tile] - staged_starts[k];
        }
    }
    workgroupBarrier();
}
#endif

fn index_of(tile: u32, row: u32) -> u32 {
    return tile * TILE + (thread / squad_size() * ROWS + row) * squad_size() + thread % squad_size();
}

// Slots past the end hold an item that sorts last. Being latest too, they rank after all others.
fn load_tile(tile: u32) -> array<Stored, ROWS> {
    var items: array<Stored, ROWS>;
    if (tile + 1u) * TILE <= item_count() {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            items[row] = input[index_of(tile, row)];
        }
    } else {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            items[row] = $LAST_ITEM;
            if index_of(tile, row) < item_count() {
                items[row] = input[index_of(tile, row)];
            }
        }
    }
    return items;
}

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation) {
    let tile = enter(invocation);
    let squads = WORKGROUP / squad_size();
    var items = load_tile(tile);
    clear_ranking();
    var slots: array<u32, ROWS>;
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        slots[row] = rank_in_squad(digit_of(Raw(items[row])));
    }
    workgroupBarrier();

    var totals: PerDigit;
    var owned_total = 0u;
    if owns_digits() {
        for (var k = 0u; k < OWNED; k++) {
            for (var squad = 0u; squad < squads; squad++) {
                totals[k] += atomicLoad(&board[squad * RADIX + owned_digit(k)]);
            }
            announce(tile, owned_digit(k), totals[k]);
            owned_total += totals[k];
        }
    }

    // Turn the counts into where each squad's items of each digit start in the tile.
    let in_group = scan_lanes(owned_total);
    var next = scan_groups(in_group.total).before + in_group.before;
    var staged_starts: PerDigit;
    if owns_digits() {
        for (var k = 0u; k < OWNED; k++) {
            staged_starts[k] = next;
            for (var squad = 0u; squad < squads; squad++) {
                let count = atomicLoad(&board[squad * RADIX + owned_digit(k)]);
                atomicStore(&board[squad * RADIX + owned_digit(k)], next);
                next += count;
            }
        }
    }
    workgroupBarrier();
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        slots[row] += atomicLoad(&board[thread / squad_size() * RADIX + digit_of(Raw(items[row]))]);
    }
    workgroupBarrier();
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        stage(slots[row], items[row]);
    }

    place_digits(tile, totals, staged_starts);

    let present = item_count() - min(tile * TILE, item_count());
    var targets: array<u32, ROWS>;
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let slot = row * WORKGROUP + thread;
        let item = staged(slot);
        targets[row] = displacements[digit_of(Raw(item))] + slot;
        if slot < present {
            output[targets[row]] = item;
        }
    }

#if POSITIONS == carried|new
    var moved: array<u32, ROWS>;
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        moved[row] = index_of(tile, row);
#if POSITIONS == carried
        moved[row] = positions[min(moved[row], item_count() - 1u)];
#endif
    }
    workgroupBarrier();
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        atomicStore(&board[slots[row]], moved[row]);
    }
    workgroupBarrier();
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        let slot = row * WORKGROUP + thread;
        if slot < present {
            sorted_positions[targets[row]] = atomicLoad(&board[slot]);
        }
    }
#endif
}
