// Writes a bool for each item, by following a condition that arrives as data: see values/steps.py.
// So no condition, however long, takes longer to compile than this does.
#switch OPERANDS // Declares stored_word(column, address) and decoded(kind, bits), for the columns and types in hand.
#include lib/workgroup
#include lib/count
#include lib/numbers

struct Operand {
    column: u32,
    stride: u32,
    offset: u32,
    size: u32,
    kind: u32,
    is_big_endian: u32,
}

struct Decoded {
    key: Wide,
    number: Number,
    is_nan: bool,
}

const WITHIN = 0u;
const LESS = 1u;
const AT_MOST = 2u;
const EQUAL = 3u;

// Step numbers 0 and 1 are the verdicts.
struct Step {
    test: u32,
    left: Operand,
    right: Operand,
    first_range: u32,
    last_range: u32,
    if_false: u32,
    if_true: u32,
}

#arg first_step: u32
@group(0) @binding(auto) var<storage, read> steps: array<Step>;
@group(0) @binding(auto) var<storage, read> ranges: array<vec4<u32>>; // Closed, apart and rising within a step.
@group(0) @binding(auto) var<storage, read_write> output: array<u32>;

#insert OPERANDS

fn fetch(operand: Operand, index: u32) -> Decoded {
    let address = index * operand.stride + operand.offset;
    var bits = Wide(stored_word(operand.column, address), 0u);
    if operand.size == 8u {
        bits.y = stored_word(operand.column, address + 4u);
    }
    if operand.is_big_endian != 0u {
        bits = wide_right(wide_swapped(bits), 64u - 8u * operand.size);
    }
    return decoded(operand.kind, bits);
}

fn is_within(key: Wide, first_range: u32, last_range: u32) -> bool {
    var low = first_range;
    var high = last_range;
    while low < high {
        let middle = (low + high) / 2u;
        let is_above = wide_less(ranges[middle].zw, key);
        low = select(low, middle + 1u, is_above);
        high = select(middle, high, is_above);
    }
    return !wide_less(key, ranges[low].xy) & !wide_less(ranges[low].zw, key);
}

fn holds(step: Step, index: u32) -> bool {
    let left = fetch(step.left, index);
    if step.test == WITHIN {
        return is_within(left.key, step.first_range, step.last_range);
    }
    let right = fetch(step.right, index);
    let is_less = number_less(left.number, right.number);
    let is_equal = !is_less & !number_less(right.number, left.number);
    return ((is_less & (step.test != EQUAL)) | (is_equal & (step.test != LESS))) & !left.is_nan & !right.is_nan;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let quad = workgroup_number(id) * WORKGROUP + thread;
    var verdicts = 0u;
    for (var index = 4u * quad; index < min(4u * quad + 4u, item_count()); index++) {
        var at = args.first_step;
        while at > 1u {
            let step = steps[at];
            at = select(step.if_false, step.if_true, holds(step, index));
        }
        verdicts |= at << (8u * (index % 4u));
    }
    if 4u * quad < item_count() {
        output[quad] = verdicts;
    }
}
