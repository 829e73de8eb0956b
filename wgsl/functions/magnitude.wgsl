// The length of a vector of COMPONENTS values of type T, as the bits of a REAL. It is infinite if any component is
// infinite or NaN. Its names have no suffix, so a shader can have just one kind of vector.
#switch T
#switch COMPONENTS
#switch REAL
#include lib/real REAL=$REAL

alias Components = array<Bits_$T, $COMPONENTS>;

fn magnitude(vector: Components) -> Bits_$REAL {
    var components = vector;
    // Scaling by the largest component keeps the squares in range.
    var top = ZERO_EXPONENT;
    for (var k = 0u; k < $COMPONENTS; k++) {
        top = max(top, number_$T(components[k]).exponent);
    }
    var squares = Real(0.0);
    for (var k = 0u; k < $COMPONENTS; k++) {
        let part = scaled(number_$T(components[k]), -top);
        squares += part * part;
    }
    var size = number_$REAL(real_bits(sqrt(squares)));
    size.exponent = select(size.exponent + top, top, abs(top) == INFINITE_EXPONENT);
    return rounded_to_$REAL(size);
}
