// Reads items from the file's bytes as they are: STRIDE bytes each, at any alignment.
// With QUADS, kernels load four neighbours at once; otherwise one item at a time.
#include lib/scalars

#arg capacity: u32
@group(0) @binding(auto) var<uniform> counted: u32;

// An earlier pass may have decided the count, so it is a GPU value.
fn item_count() -> u32 {
    return min(counted, args.capacity);
}

// The item's bytes when STRIDE is 1, 2, 4 or 8; otherwise its address.
alias Raw = vec2<u32>;

#if !QUADS
#if STRIDE == 8
@group(0) @binding(auto) var<storage, read> input: array<vec2<u32>>;
#else
@group(0) @binding(auto) var<storage, read> input: array<u32>;
#endif

fn load_item(index: u32) -> Raw {
#if STRIDE == 8
    return input[index];
#elif STRIDE == 1|2|4
    return Raw(input[index / (4u / STRIDE)] >> (8u * STRIDE * (index % (4u / STRIDE))), 0u);
#else
    return Raw(index * STRIDE, 0u);
#endif
}

#elif STRIDE == 4|8
@group(0) @binding(auto) var<storage, read> input: array<vec4<u32>>;
#elif STRIDE == 2
@group(0) @binding(auto) var<storage, read> input: array<vec2<u32>>;
#else
@group(0) @binding(auto) var<storage, read> input: array<u32>;
#endif

#if QUADS
// The four items from `index`, a multiple of four. Those past the count hold garbage.
fn load_quad(index: u32) -> array<Raw, 4> {
#if STRIDE == 8
    let a = input[index / 2u];
    let b = input[index / 2u + 1u];
    return array<Raw, 4>(a.xy, a.zw, b.xy, b.zw);
#else
#if STRIDE == 4
    let four = input[index / 4u];
#elif STRIDE == 2
    let four = input[index / 4u].xxyy >> vec4(0u, 16u, 0u, 16u);
#elif STRIDE == 1
    let four = vec4(input[index / 4u]) >> vec4(0u, 8u, 16u, 24u);
#else
    let four = (index + vec4(0u, 1u, 2u, 3u)) * STRIDE;
#endif
    return array(Raw(four.x, 0u), Raw(four.y, 0u), Raw(four.z, 0u), Raw(four.w, 0u));
#endif
}
#endif

// One to eight of an item's bytes.
fn item_bytes(raw: Raw, offset: u32, size: u32) -> Wide {
#if STRIDE == 1|2|4|8
    return wide_right(raw, 8u * offset) & low_bytes(size);
#else
    let word = (raw.x + offset) / 4u;
    let skip = select((raw.x + offset) % 4u, offset % 4u, STRIDE % 4u == 0u);
    var words = vec3(input[word], 0u, 0u);
    if skip + size > 4u {
        words.y = input[word + 1u];
    }
    if skip + size > 8u {
        words.z = input[word + 2u];
    }
    return Wide(wide_right(words.xy, 8u * skip).x, wide_right(words.yz, 8u * skip).x) & low_bytes(size);
#endif
}

// Word number `word` of the `size` bytes at `offset`, zero-padded.
fn item_word(raw: Raw, offset: u32, size: u32, word: u32) -> u32 {
    return item_bytes(raw, offset + 4u * word, min(4u, size - 4u * word)).x;
}

fn field_bits(raw: Raw, field: Field) -> Wide {
    let bits = item_bytes(raw, field.offset, field.size);
    if field.kind == BOOLEAN {
        return min(bits, Wide(1u));
    }
    if !field.big_endian {
        return bits;
    }
    let pairs = ((bits & Wide(0x00ff00ffu)) << Wide(8u)) | ((bits >> Wide(8u)) & Wide(0x00ff00ffu));
    return wide_right(((pairs << Wide(16u)) | (pairs >> Wide(16u))).yx, 64u - 8u * field.size);
}
