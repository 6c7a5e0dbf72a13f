#version 460
// The kernels that make whole rows. A thread has 8 values, and writes them as floats and in each
// form that a matmul will read.
#define PUSH RowsPush
#define THREADS GROUP_THREADS
#include "cache.glsl"
#include "common.glsl"
#include "reduce.glsl"
#include "tiles.glsl"

layout(local_size_x = GROUP_THREADS) in;
layout(constant_id = 0) const int KERNEL = 0;
layout(constant_id = 1) const int FORMAT = 0;
layout(constant_id = 2) const int POSITIONS_FORMAT = 0;

const int EMBED = 0, NORM = 1, SELECT = 2, MERGE = 3, GATE = 4;
const int BY_32 = 0, BY_256 = 1, FLOATS = 2;

int row, column; // of this thread's first value
shared vec4 fours[2 * THREADS];

// Zeroes past the row's end.
vec4 load_four(uint64_t from, int at) {
    if (at >= push.width) return vec4(0);
    return mix(vec4(0), Vectors(from).at[at / 4],
               lessThan(at + ivec4(0, 1, 2, 3), ivec4(push.width)));
}

mat2x4 load(uint64_t from) {
    return mat2x4(load_four(from, column), load_four(from, column + 4));
}

uint64_t own_row() {
    return float_row(push.target, push.width, row);
}

mat2x4 embed() {
    GpuRow place = step_row(row);
    int token = place.token;
    if (token < 0) token = max(0, int(Words(push.source).at[(-1 - token) * SAMPLE_WORDS]));
    [[dont_unroll]] for (int at = column; at < min(column + THREAD_VALUES, push.width); at++) {
        precise float value =
            matrix_value(push.first_weight, FORMAT, push.width, token, at) * push.factor;
        if (push.second_weight != 0) {
            value +=
                matrix_value(push.second_weight, POSITIONS_FORMAT, push.width, place.position, at);
        }
        Floats(own_row()).at[at] = value;
    }
    groupMemoryBarrier(); // pointers of two types may be taken not to alias
    return load(own_row());
}

// Each workgroup of a row works these out for itself, or each thread those of its part.
float part_mean(uint64_t part, float centre, bool squares) {
    bool is_whole = push.part_width == push.width;
    float sum = 0;
    for (int at = is_whole ? 4 * THREAD : 0; at < push.part_width;
         at += is_whole ? 4 * THREADS : 4) {
        bvec4 is_real = lessThan(at + ivec4(0, 1, 2, 3), ivec4(push.part_width));
        vec4 four = mix(vec4(0), Vectors(part).at[at / 4] - centre, is_real);
        sum += dot(four, squares ? four : vec4(1));
    }
    if (is_whole) sum = workgroup_sum(sum);
    return sum / float(push.part_width);
}

mat2x4 normalize_row() {
    uint64_t source = float_row(push.source, push.width, row);
    uint start = 4 * (min(column, push.width - 1) / push.part_width * push.part_width); // in bytes
    float mean = push.is_layer_norm != 0 ? part_mean(source + start, 0, false) : 0;
    float inverse = inversesqrt(part_mean(source + start, mean, true) + push.epsilon);
    mat2x4 values =
        matrixCompMult((load(source) - mean) * inverse, load(push.first_weight - start));
    if (push.second_weight != 0) values += load(push.second_weight - start);
    return push.accumulate != 0 ? values + load(own_row()) : values;
}

// Up to 8 values of one head.
void merge_spans(GpuRow place, int at, int count) {
    float largest = NO_SCORE, total = 0, sums[THREAD_VALUES] = {0, 0, 0, 0, 0, 0, 0, 0};
    int head = at / push.cache.head_size, channel = at % push.cache.head_size;
    for (int span = span_of(first_visible(place.position)); span <= span_of(place.visible_end - 1);
         span++) {
        Floats slot = slot_head(push.source, place.first_slot + span, head);
        vec2 factors = blend_factors(largest, slot.at[0]);
        total = blend(factors, total, slot.at[1]);
        [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
            sums[i] =
                blend(factors, sums[i], slot.at[SLOT_HEADER_FLOATS + channel + min(i, count - 1)]);
        }
    }
    [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
        if (i < count) Floats(own_row()).at[at + i] = attention_result(sums[i], total);
    }
}

mat2x4 merge() {
    GpuRow place = step_row(row);
    int end = place.first_slot < 0 ? 0 : min(column + THREAD_VALUES, push.width);
    for (int at = column, count; at < end; at += count) {
        count = min(end - at, push.cache.head_size - at % push.cache.head_size);
        merge_spans(place, at, count);
    }
    groupMemoryBarrier();
    return load(own_row());
}

// Undoes the mixing of values, of which four neighbouring threads have 8 each.
mat2x4 unmix(mat2x4 values) {
    [[unroll]] for (int i = 0; i < 2; i++) {
        precise vec4 pairs = values[i].xxzz + values[i].yyww * vec4(1, -1, 1, -1);
        precise vec4 four = pairs.xyxy + pairs.zwzw * vec4(1, 1, -1, -1);
        fours[2 * THREAD + i] = four;
    }
    barrier();
    [[unroll]] for (int i = 0; i < 2; i++) {
        precise vec4 sum = vec4(0);
        [[unroll]] for (int k = 0; k < 8; k++) {
            vec4 four = fours[THREAD / 4 * 8 + k];
            sum += (bitCount(k & (2 * THREAD + i)) & 1) != 0 ? -four : four;
        }
        values[i] = sum * (1.0 / CODE_GROUP);
    }
    return values;
}

// ---- Rounding ----

uint64_t input_tile(int form, int slab_width) {
    int index = row / 8 * DIVIDE_UP(push.width, slab_width) + column / slab_width;
    return push.forms[form] + uint64_t(index) * uint64_t(16 * INPUT_QUADS);
}

// Of the values that the `count` threads around this one have left in `partials`.
uint neighbours_largest(int count) {
    uint largest = 0;
    for (int i = 0; i < count; i++) largest = max(largest, partials[THREAD / count * count + i]);
    return largest;
}

void round_to_bytes(mat2x4 values, int form, int block_width) {
    // As bits, so that a NaN is the largest and reaches the product through the scale.
    uvec4 bits =
        max(floatBitsToUint(values[0]) & 0x7fffffffu, floatBitsToUint(values[1]) & 0x7fffffffu);
    partials[THREAD] = max(max(bits.x, bits.y), max(bits.z, bits.w));
    barrier();
    uint largest = neighbours_largest(block_width / THREAD_VALUES);
    barrier();
    float inverse = inverse_of(largest);
    bool is_in_slab = column / 256 * 256 < push.width;
    Words tile = Words(input_tile(form, 256));
    int step = column % 256 / 16, token = row % 8, sum = 0;
    [[unroll]] for (int i = 0; i < 2; i++) {
        precise vec4 scaled = values[i] * inverse;
        ivec4 codes = ivec4(roundEven(scaled));
        uvec4 bytes = uvec4(codes & 0xff) << uvec4(0, 8, 16, 24);
        int lane = 4 * token + column % 16 / 4 + i;
        if (is_in_slab)
            tile.at[(step / 4 * CHUNK_QUADS + lane) * 4 + step % 4] =
                bytes.x | bytes.y | bytes.z | bytes.w;
        sum += codes.x + codes.y + codes.z + codes.w;
    }
    partials[THREAD] = uint(sum);
    barrier();
    if (is_in_slab && column % 32 == 0) {
        uint scale = floatBitsToUint(uintBitsToFloat(largest) / 127);
        sum += int(partials[THREAD + 1] + partials[THREAD + 2] + partials[THREAD + 3]);
        tile.at[INPUT_GROUP_WORDS + step / 2 * 8 + token] =
            form == BY_32 ? scale : floatBitsToUint(float(sum));
        if (step == 0) tile.at[INPUT_SCALE_WORDS + token] = scale;
    }
    barrier();
}

void write_floats(mat2x4 values) {
    if (column / 64 * 64 >= push.width) return;
    int quad = column % 64 / 16 * CHUNK_QUADS + row % 8 * 4 + column % 16 / 4;
    [[unroll]] for (int i = 0; i < 2; i++) Vectors(input_tile(FLOATS, 64)).at[quad + i] = values[i];
}

void main() {
    int groups_per_row = DIVIDE_UP(push.width, THREADS * THREAD_VALUES);
    row = WORKGROUP / groups_per_row;
    column = (WORKGROUP % groups_per_row * THREADS + THREAD) * THREAD_VALUES;
    if (row >= step_count()) return;

    mat2x4 values;
    bool unmixes = KERNEL == MERGE && push.cache.value_bits != 16;
    if (KERNEL == EMBED) {
        values = embed();
    } else if (KERNEL == NORM) {
        values = normalize_row();
    } else if (KERNEL == SELECT) {
        values = load(float_row(push.source, push.width, step_output(row).row));
    } else if (KERNEL == MERGE) {
        values = merge();
        if (unmixes) values = unmix(values);
    } else {
        values = load(own_row());
        if (KERNEL == GATE)
            values = matrixCompMult(values, load(float_row(push.source, push.width, row)));
    }
    if ((KERNEL == NORM || KERNEL == SELECT || KERNEL == GATE || unmixes) && column < push.width) {
        [[unroll]] for (int i = 0; i < 2; i++) Vectors(own_row()).at[column / 4 + i] = values[i];
    }
    for (int form = BY_32; form <= BY_256; form++) {
        if (push.forms[form] != 0) round_to_bytes(values, form, form == BY_32 ? 32 : 256);
    }
    if (push.forms[FLOATS] != 0) write_floats(values);
}
