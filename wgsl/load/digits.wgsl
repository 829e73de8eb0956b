// What load/broadcast knows of the chunk, for all the columns. A digit has the first item's coordinate, its extent, and
// two strides: of the coordinate, if the buffer has the whole extent, and else of the steps from the first item's.
// It is not a uniform, for the same reason as in load/positions.
@group(0) @binding(auto) var<storage, read> digits: array<vec4<u32>>;
