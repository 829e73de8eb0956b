// Finds an item of a column that is broadcast, of which only the box that the chunk reaches is in the buffer.
// It counts on from the coordinates of the chunk's first item. plan/columns.py gives the digits, lowest first.
#switch C // The column's number, which ends each name here.
#switch FIRST // Where the column's entries start in `digits`: the width of the chunk's rows, and then each digit.
#switch COUNT // Of digits.
#switch HAS_PITCH // The chunk's rows lie apart in the file.
#switch ROW_DIGIT // Then from this digit on it counts rows. It is zero if no digit does.
#include load/digits

fn broadcast_index_$C(index: u32) -> u32 {
    var rest = index;
#if HAS_PITCH
    let row = index / digits[$FIRST].x;
    rest -= row * digits[$FIRST].x;
#endif
    var found = 0u;
    #unroll
    for (var k = 0u; k < $COUNT; k++) {
#if HAS_PITCH
        rest = select(rest, row, k == $ROW_DIGIT && k != 0u);
#endif
        let digit = digits[$FIRST + 1u + k];
        let carried = (digit.x + rest) / digit.y;
        found += (digit.x + rest - carried * digit.y) * digit.z + rest * digit.w;
        rest = carried;
    }
    return found;
}
