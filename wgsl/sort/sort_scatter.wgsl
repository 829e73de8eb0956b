// One digit of a stable radix sort: moves the items of `column_0` to `output`, in the order of the digit at `place`.
// The key must lie within the item. There must be some items, and fewer than 2^30.
//
// A tile is sorted in workgroup memory first, so that each digit's items leave as one run. CHAINED makes this Onesweep
// (Adinets and Merrill, 2022). Otherwise `tile_starts` must be the exclusive scan of what sort_counts.wgsl wrote.
#switch CHAINED
#switch POSITIONS: none|new|carried // Whether each item's position moves with it, and where that comes from.
#switch STRIDE: 4|8
#switch LAST_ITEM // One that sorts after or with every other.
#include monoids/count
#include scan/team_scan
#include sort/ranking
#include sort/owned_digits

alias Stored = Raw_0;

@group(0) @binding(auto) var<storage, read_write> output: array<Stored>;
#if POSITIONS == carried
@group(0) @binding(auto) var<storage, read> positions: array<u32>;
#endif
#if POSITIONS != none
@group(0) @binding(auto) var<storage, read_write> sorted_positions: array<u32>;
#endif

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

#if CHAINED
#include sort/digit_look_back
#else
#arg tiles: u32
@group(0) @binding(auto) var<storage, read> tile_starts: array<u32>;

fn enter_tile(invocation: Invocation) -> u32 {
    return enter(invocation);
}

fn announce(tile: u32, digit: u32, total: u32) {}

// Fills `displacements`, and ends with a barrier.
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
    return tile * TILE + (thread / bank_width() * ROWS + row) * bank_width() + thread % bank_width();
}

// Slots past the end hold an item that sorts last. Being latest too, they rank after all others.
fn load_tile(tile: u32) -> array<Stored, ROWS> {
    var items: array<Stored, ROWS>;
    if (tile + 1u) * TILE <= item_count() {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            items[row] = column_0[index_of(tile, row)];
        }
    } else {
        #unroll
        for (var row = 0u; row < ROWS; row++) {
            items[row] = $LAST_ITEM;
            if index_of(tile, row) < item_count() {
                items[row] = column_0[index_of(tile, row)];
            }
        }
    }
    return items;
}

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation) {
    let tile = enter_tile(invocation);
    let banks = WORKGROUP / bank_width();
    var items = load_tile(tile);
    clear_ranking();
    var slots: array<u32, ROWS>;
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        slots[row] = rank_in_bank(digit_of(Item(items[row])));
    }
    workgroupBarrier();

    var totals: PerDigit;
    var owned_total = 0u;
    if owns_digits() {
        for (var k = 0u; k < OWNED; k++) {
            for (var bank = 0u; bank < banks; bank++) {
                totals[k] += atomicLoad(&board[bank * RADIX + owned_digit(k)]);
            }
            announce(tile, owned_digit(k), totals[k]);
            owned_total += totals[k];
        }
    }

    // Turn the counts into where each bank's items of each digit start in the tile.
    let in_team = scan_lanes(owned_total);
    var next = scan_teams(in_team.total).before + in_team.before;
    var staged_starts: PerDigit;
    if owns_digits() {
        for (var k = 0u; k < OWNED; k++) {
            staged_starts[k] = next;
            for (var bank = 0u; bank < banks; bank++) {
                let count = atomicLoad(&board[bank * RADIX + owned_digit(k)]);
                atomicStore(&board[bank * RADIX + owned_digit(k)], next);
                next += count;
            }
        }
    }
    workgroupBarrier();
    #unroll
    for (var row = 0u; row < ROWS; row++) {
        slots[row] += atomicLoad(&board[thread / bank_width() * RADIX + digit_of(Item(items[row]))]);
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
        targets[row] = displacements[digit_of(Item(item))] + slot;
        if slot < present {
            output[targets[row]] = item;
        }
    }

#if POSITIONS != none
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
