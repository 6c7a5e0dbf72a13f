#version 460
// The kernels that make whole rows.
#define PUSH RowsPush
#define THREADS GROUP_THREADS
#include "cache.glsl"
#include "common.glsl"
#include "functions.glsl"
#include "pieces.glsl"
#include "reduce.glsl"
#include "tiles.glsl"

layout(local_size_x = GROUP_THREADS) in;
layout(constant_id = 0) const int KERNEL = 0;
layout(constant_id = 1) const int TRAITS = 0;
layout(constant_id = 2) const int POSITIONS_TRAITS = 0;
layout(constant_id = 3) const int FUNCTION = 0;
layout(constant_id = 4) const int POOLING = 0;
layout(constant_id = 5) const int HAS_WIDE_SCALE = 0;

shared vec4 fours[2 * THREADS];

mat2x4 embed() {
    GpuRow place = step_row(row);
    int token = place.token;
    if (token < 0) token = max(0, int(Words(push.source).at[(-1 - token) * SAMPLE_WORDS]));
    if (push.accumulate != 0) token = place.part;
    [[dont_unroll]] for (int at = column; at < min(column + THREAD_VALUES, push.width); at++) {
        precise float value =
            matrix_value(push.first_weight, TRAITS, push.width, token, at) * push.factor;
        if (push.second_weight != 0) {
            value +=
                matrix_value(push.second_weight, POSITIONS_TRAITS, push.width, place.position, at);
        }
        if (push.accumulate != 0) value += Floats(own_row()).at[at];
        Floats(own_row()).at[at] = value;
    }
    groupMemoryBarrier(); // pointers of two types may be taken not to alias
    return load(own_row());
}

const int TEAM_THREADS = 16;

float team_sum(float own) {
    partials[THREAD] = floatBitsToUint(own);
    barrier();
    precise float sum = 0;
    for (int i = 0; i < TEAM_THREADS; i++)
        sum += uintBitsToFloat(partials[THREAD / TEAM_THREADS * TEAM_THREADS + i]);
    barrier();
    return sum;
}

// Each workgroup of a row works these out for itself, or each thread those of its part. In long
// parts with their own weights, a team of neighbouring threads shares that work.
float part_mean(uint64_t part, float centre, bool squares) {
    bool is_whole = push.part_width == push.width;
    bool has_teams = HAS_WIDE_SCALE != 0 && push.part_width % (TEAM_THREADS * THREAD_VALUES) == 0;
    int sharer_count = is_whole ? THREADS : has_teams ? TEAM_THREADS : 1;
    float sum = 0;
    for (int at = THREAD % sharer_count * 4; at < push.part_width; at += 4 * sharer_count) {
        bvec4 is_real = lessThan(at + ivec4(0, 1, 2, 3), ivec4(push.part_width));
        vec4 four = mix(vec4(0), Vectors(part).at[at / 4] - centre, is_real);
        sum += dot(four, squares ? four : vec4(1));
    }
    if (is_whole) {
        sum = workgroup_sum(sum);
    } else if (has_teams) {
        sum = team_sum(sum);
    }
    return sum / float(push.part_width);
}

mat2x4 normalize_row() {
    uint64_t source = float_row(push.source, push.width, row);
    uint start = 4 * (min(column, push.width - 1) / push.part_width * push.part_width); // in bytes
    float mean = push.is_layer_norm != 0 ? part_mean(source + start, 0, false) : 0;
    float inverse = inversesqrt(part_mean(source + start, mean, true) + push.epsilon);
    if (HAS_WIDE_SCALE != 0) start = 0;
    mat2x4 values =
        matrixCompMult((load(source) - mean) * inverse, load(push.first_weight - start));
    if (push.second_weight != 0) values += load(push.second_weight - start);
    return push.accumulate != 0 ? values + load(own_row()) : values;
}

// The result of some positions, for up to 8 values of one head.
struct Partial {
    float largest, total, sums[THREAD_VALUES];
};

const Partial NOTHING = {NO_SCORE, 0, {0, 0, 0, 0, 0, 0, 0, 0}};

void blend_in(inout Partial earlier, Partial later) {
    vec2 factors = blend_factors(earlier.largest, later.largest);
    earlier.total = blend(factors, earlier.total, later.total);
    [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
        earlier.sums[i] = blend(factors, earlier.sums[i], later.sums[i]);
    }
}

void merge_slots(GpuRow place, int at, int count) {
    int head = at / push.cache.head_size, channel = at % push.cache.head_size;
    bool by_spans = place.has_span_slots != 0;
    int first = first_visible(place.position), last = visible_end(place) - 1;
    first = by_spans ? span_of(first) : section_of(first);
    last = by_spans ? span_of(last) : section_of(last);
    Partial section = NOTHING, result = NOTHING, next;
    for (int index = first; index <= last; index++) {
        Floats slot = slot_head(push.source, place.first_slot + index, head, head_chunk_count());
        next.largest = slot.at[0], next.total = slot.at[1];
        [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
            next.sums[i] = slot.at[SLOT_HEADER_FLOATS + channel + min(i, count - 1)];
        }
        blend_in(section, next);
        if (by_spans && index < last &&
            section_of(span_start(index + 1)) == section_of(span_start(index)))
            continue;
        blend_in(result, section);
        section = NOTHING;
    }
    float total = add_sink(push.second_weight, head, result.largest, result.total);
    [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
        if (i < count) Floats(own_row()).at[at + i] = attention_result(result.sums[i], total);
    }
}

mat2x4 merge() {
    GpuRow place = step_row(row);
    int end = place.first_slot < 0 ? 0 : min(column + THREAD_VALUES, push.width);
    for (int at = column, count; at < end; at += count) {
        count = min(end - at, push.cache.head_size - at % push.cache.head_size);
        merge_slots(place, at, count);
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

// The factors may start at any float, and their rows are `part_width` wide.
mat2x4 multiply() {
    Floats factors = Floats(float_row(push.source, push.part_width, row));
    mat2x4 values = load(own_row());
    [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
        if (column + i >= push.width) continue;
        precise float value = values[i / 4][i % 4];
        if (FUNCTION != FUNCTION_NONE) value = function_apply(FUNCTION, 1, value);
        value *= factors.at[push.part_width > 1 ? column + i : 0];
        values[i / 4][i % 4] = value;
    }
    return values;
}

// The input's rows are `part_width` wide.
mat2x4 permute() {
    Floats source = Floats(float_row(push.source, push.part_width, row));
    mat2x4 order = load(push.first_weight), values = mat2x4(0);
    [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
        if (column + i < push.width) values[i / 4][i % 4] = source.at[int(order[i / 4][i % 4])];
    }
    return values;
}

// Its features start at channel `part_width`.
mat2x4 picture() {
    uint features = step_row(row).features;
    mat2x4 values = load(own_row());
    [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
        if (features == 0 || column + i >= push.width) continue;
        float feature = Floats(push.dispatch.step + features).at[push.part_width + column + i];
        values[i / 4][i % 4] = push.accumulate != 0 ? values[i / 4][i % 4] + feature : feature;
    }
    return values;
}

mat2x4 rescale() {
    precise mat2x4 values = load(float_row(push.source, push.width, row));
    if (push.first_weight != 0) values = matrixCompMult(values, load(push.first_weight));
    if (push.second_weight != 0) values += load(push.second_weight);
    return values;
}

mat2x4 clamp_row() {
    mat2x4 values = load(float_row(push.source, push.width, row));
    float low = -INFINITY, high = INFINITY;
    if (push.first_weight != 0) low = Floats(push.first_weight).at[0];
    if (push.second_weight != 0) high = Floats(push.second_weight).at[0];
    [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
        float value = values[i / 4][i % 4];
        if (column + i < push.width)
            values[i / 4][i % 4] = value < low ? low : value > high ? high : value;
    }
    return values;
}

// The first input's rows are `part_width` wide. The second may start at any channel.
mat2x4 join() {
    Floats first = Floats(float_row(push.source, push.part_width, row));
    Floats second = Floats(float_row(push.first_weight, push.width - push.part_width, row));
    mat2x4 values = mat2x4(0);
    [[unroll]] for (int i = 0; i < THREAD_VALUES; i++) {
        int at = column + i;
        if (at < push.part_width) {
            values[i / 4][i % 4] = first.at[at];
        } else if (at < push.width) {
            values[i / 4][i % 4] = second.at[at - push.part_width];
        }
    }
    return values;
}

mat2x4 select_row() {
    int last = step_output(row).row;
    int first = POOLING == POOLING_LAST
                    ? last
                    : last - step_row(last).position + step_row(last).pooling_start;
    mat2x4 values = load(float_row(push.source, push.width, first));
    if (POOLING != POOLING_MEAN) return values;
    for (int i = first + 1; i <= last; i++) values += load(float_row(push.source, push.width, i));
    return values / float(last - first + 1);
}

void main() {
    locate_piece();
    if (row >= step_count()) return;

    mat2x4 values;
    bool unmixes = KERNEL == KERNEL_MERGE && push.cache.value_bits != 16;
    if (KERNEL == KERNEL_EMBED) {
        values = embed();
    } else if (KERNEL == KERNEL_NORM) {
        values = normalize_row();
    } else if (KERNEL == KERNEL_SELECT) {
        values = select_row();
    } else if (KERNEL == KERNEL_MERGE) {
        values = merge();
        if (unmixes) values = unmix(values);
    } else if (KERNEL == KERNEL_PERMUTE) {
        values = permute();
    } else if (KERNEL == KERNEL_PICTURE) {
        values = picture();
    } else if (KERNEL == KERNEL_RESCALE) {
        values = rescale();
    } else if (KERNEL == KERNEL_CLAMP) {
        values = clamp_row();
    } else if (KERNEL == KERNEL_JOIN) {
        values = join();
    } else if (KERNEL == KERNEL_RECALL) {
        values = load(float_row(push.source, push.width, step_row(row).recalled_row));
    } else if (KERNEL == KERNEL_MULTIPLY) {
        values = multiply();
    } else {
        values = load(own_row());
        if (KERNEL == KERNEL_GATE)
            values = gated(values, load(float_row(push.source, push.width, row)), push.factor);
    }
    bool is_stored =
        KERNEL == KERNEL_EMBED || KERNEL == KERNEL_ROUND || (KERNEL == KERNEL_MERGE && !unmixes);
    if (!is_stored) store(values);
    write_forms(values, row);
}
