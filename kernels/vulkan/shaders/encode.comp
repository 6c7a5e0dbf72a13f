#version 460
// RoPE and the write to the KV page, for layers that keep codes: see kernels/ops/codes.h. A
// workgroup has one KV head of one row, with the queries that share it, and works in shared memory.
#include "store.glsl"

layout(local_size_x = GROUP_THREADS) in;

#define FOR_THREADS(index, count) for (int index = THREAD; index < (count); index += GROUP_THREADS)
#define SIZE push.cache.head_size
#define SMALLEST uintBitsToFloat((127u - 100) << 23) // INPUT_SMALLEST_MAGNITUDE

const int MAX_HEAD_SIZE = 512, ROOM = 4 * MAX_HEAD_SIZE, CANDIDATES = 16, GUIDE_WEIGHT = 32;

shared float heads[ROOM], guide[MAX_HEAD_SIZE], gains[GROUP_THREADS];
shared uint spoiled;

GpuRow row;
int position;

void load(Floats from, int head_count, int frequency_count, int to) {
    FOR_THREADS (i, head_count * SIZE / 2) {
        int pair = i % (SIZE / 2);
        ivec2 at = 2 * (i - pair) + pair_channels(pair, frequency_count);
        vec2 two = vec2(from.at[at.x], from.at[at.y]);
        if (pair < frequency_count) two = pair_rotate(two, row, pair);
        heads[to + at.x] = two.x, heads[to + at.y] = two.y;
    }
}

// All threads may read the result.
void mix_heads(int bits, int start, int count, int width) {
    barrier();
    for (int apart = 1; bits != 16 && apart < width; apart *= 2) {
        FOR_THREADS (pair, count / 2) {
            int low = start + 2 * pair - (pair & (apart - 1));
            float a = heads[low], b = heads[low + apart];
            heads[low] = a + b, heads[low + apart] = a - b;
        }
        barrier();
    }
}

void prepare_queries(int row, int kv_head) {
    int count = push.cache.head_count / push.cache.kv_head_count, width = SIZE & -SIZE;
    float factor = push.cache.key_bits == 16 ? 1 : ldexp(1.0, -findLSB(width));
    factor *= query_temperature(position);
    FOR_THREADS (channel, SIZE) guide[channel] = 0;
    for (int first = 0; first < count; first += ROOM / SIZE) {
        int batch = min(ROOM / SIZE, count - first);
        Floats queries = head_in(push.queries, push.cache.head_count, row, kv_head * count + first);
        load(queries, batch, push.frequency_count, 0);
        mix_heads(push.cache.key_bits, 0, batch * SIZE, width);
        FOR_THREADS (channel, SIZE) {
            for (int at = channel; at < batch * SIZE; at += SIZE)
                guide[channel] += queries.at[at] = heads[at] * factor;
        }
        barrier();
    }
}

// ---- Fitting a group ----

struct Fit {
    int bits, start; // in `heads`; keys come first, and are at the same place in `guide`
    float extreme, value_factor, guide_factor;
    bool is_finite;
};

Fit fit_begin(int bits, int start) {
    float high = 0, low = 0, square = 0;
    uint largest = 0;
    for (int i = start; i < start + CODE_GROUP; i++) {
        high = max(high, heads[i]), low = min(low, heads[i]);
        largest = max(largest, magnitude_bits(heads[i]));
        if (start < SIZE) square += guide[i] * guide[i];
    }
    float extreme = high > -low ? high : low;
    bool has_guide = square >= SMALLEST && magnitude_bits(square) < 0x7f800000u;
    return Fit(bits, start, extreme, abs(extreme) < SMALLEST ? 0 : 1 / extreme,
               has_guide ? inversesqrt(square) : 0, largest < 0x7f800000u);
}

float fit_guide(Fit fit, int index) {
    return fit.guide_factor == 0 ? 0 : guide[fit.start + index] * fit.guide_factor;
}

float fit_code(Fit fit, int candidate, int index) {
    float limit = float(1 << fit.bits - 1), stretch = 1 - limit - float(candidate) * 0.125;
    precise float code = heads[fit.start + index] * fit.value_factor * stretch +
                         fit_guide(fit, index) * (float(candidate % 4 * 2 - 3) * (1.0 / 6));
    return roundEven(clamp(code, -limit, limit - 1));
}

// Its gain and its scale.
vec2 fit_try(Fit fit, int candidate) {
    float product = 0, square = 0, codes_along = 0, values_along = 0;
    for (int i = 0; i < CODE_GROUP; i++) {
        float code = fit_code(fit, candidate, i), value = heads[fit.start + i] * fit.value_factor;
        product += code * value, square += code * code;
        codes_along += code * fit_guide(fit, i), values_along += value * fit_guide(fit, i);
    }
    product += GUIDE_WEIGHT * codes_along * values_along;
    square += GUIDE_WEIGHT * codes_along * codes_along;
    return product / max(square, 1) * vec2(product, fit.extreme);
}

// ---- Writing ----

void write_four(Fit fit, int best, int four, uint64_t block) {
    int token = position % PAGE_TOKENS;
    uvec2 planes = uvec2(0);
    [[unroll]] for (int i = 0; i < 4; i++) {
        int code = int(fit_code(fit, best, 4 * four + i));
        if (fit.bits == 8) {
            planes[i % 2] |= uint(code & 0xff) << i / 2 * 8;
        } else {
            planes |= uvec2(code >> fit.bits - 4 & 15, code & 3) << uvec2(4 * i, 2 * i);
        }
    }
    int index = fit.start < SIZE ? (token % 8 * 4 + four / 2) * 4 + token / 8 * 2 + four % 2
                                 : four * PAGE_TOKENS + scale_index(token);
    Halves(block).at[index] = uint16_t(planes.x);
    if (fit.bits == 8) Halves(block + CODE_PLANE_BYTES).at[index] = uint16_t(planes.y);
    if (fit.bits != 6) return;
    // Not every card can store single bytes.
    atomicAnd(Words(block + CODE_PLANE_BYTES).at[index / 4], ~(0xffu << index % 4 * 8));
    atomicOr(Words(block + CODE_PLANE_BYTES).at[index / 4], planes.y << index % 4 * 8);
}

// Keys and values go side by side. A thread is one candidate of one group.
void write_codes(uint64_t stored, int first_unit) {
    int unit = first_unit + THREAD / CANDIDATES, candidate = THREAD % CANDIDATES;
    int group_count = SIZE / CODE_GROUP;
    bool is_key = unit < group_count;
    int bits = is_key ? push.cache.key_bits : push.cache.value_bits;
    bool is_idle = bits == 16 || unit >= 2 * group_count;
    Fit fit = fit_begin(bits, is_idle ? 0 : unit * CODE_GROUP);
    vec2 result = fit_try(fit, candidate);
    gains[THREAD] = result.x;
    barrier();
    int best = 0;
    for (int i = 1, first = THREAD - candidate; i < CANDIDATES; i++)
        best = gains[first + i] > gains[first + best] ? i : best;
    barrier();
    if (is_idle) return;
    uint64_t block =
        (is_key ? stored : head_values(stored)) + uint(unit % group_count * code_block_bytes(bits));
    if (candidate < CODE_GROUP / 4) write_four(fit, best, candidate, block);
    uint scale = fit.is_finite ? half_bits_of(result.y) : 0x7e00u;
    if (spoiled != 0) scale = is_key ? 0x7e00u : 0;
    if (candidate == best)
        Halves(block + uint(code_scales_offset(bits))).at[scale_index(position % PAGE_TOKENS)] =
            uint16_t(scale);
}

void main() {
    int index = WORKGROUP / push.cache.kv_head_count, head = WORKGROUP % push.cache.kv_head_count;
    if (index >= step_count()) return;
    row = step_row(index);
    position = row.position;
    if (THREAD == 0) spoiled = 0;
    prepare_queries(index, head);
    if (push.keys == 0) return;
    load(head_in(push.keys, push.cache.kv_head_count, index, head), 1, push.frequency_count, 0);
    load(head_in(push.values, push.cache.kv_head_count, index, head), 1, 0, SIZE);
    mix_heads(push.cache.key_bits, 0, SIZE, SIZE & -SIZE);
    mix_heads(push.cache.value_bits, SIZE, SIZE, CODE_GROUP);
    // As in store.comp, a value that is not finite as a half is stored as zero, and spoils its
    // keys.
    FOR_THREADS (channel, SIZE) {
        if (!half_is_finite(half_bits_of(heads[SIZE + channel]))) atomicOr(spoiled, 1);
    }
    barrier();

    uint64_t stored = cache_head(page_table(row), position, head);
    for (int unit = 0; unit < 2 * SIZE / CODE_GROUP; unit += GROUP_THREADS / CANDIDATES)
        write_codes(stored, unit);
    FOR_THREADS (channel, SIZE) {
        int token = position % PAGE_TOKENS;
        if (push.cache.key_bits == 16)
            write_key_half(stored, token, channel,
                           spoiled != 0 ? 0x7e00u : half_bits_of(heads[channel]));
        if (push.cache.value_bits == 16)
            write_value_half(stored, token, channel,
                             spoiled != 0 ? 0 : half_bits_of(heads[SIZE + channel]));
    }
}
