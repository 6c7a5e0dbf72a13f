#version 460
// Sampling without sorting. A workgroup has one row of logits.
//
// Each token has a key, which is lower for a likelier one, and an integer mass, so that sums are
// exact in any order. Top-k and top-p lower the highest key that may be drawn, by radix selection.
#define PUSH SamplePush
#include "common.glsl"

layout(local_size_x_id = 0) in;
const int THREADS = int(gl_WorkGroupSize.x);

#include "reduce.glsl"

#define MASS_OF_LIKELIEST 274877906944.0 // 2^38
#define NO_KEY 0xffffffffffffffffUL

const int FAILED = -1, NONE_ALLOWED = -2;
const int TOKEN_BITS = 28, KEY_BITS = 32 + TOKEN_BITS, DIGIT_BITS = 10, BINS = 1 << DIGIT_BITS;

// Steered logits are written and read by different threads.
layout(buffer_reference, std430, buffer_reference_align = 16) coherent buffer Logits {
    float at[];
};
layout(buffer_reference, std430, buffer_reference_align = 16) coherent buffer LogitQuads {
    vec4 at[];
};

shared uint counts[BINS], low[BINS], high[BINS];
shared uint64_t coarse[32];

uint64_t logits;
float largest, factor;
uint64_t highest_key, least_mass;

#define FOR_LOGITS(logit, token, body)                                                             \
    for (int first = 4 * THREAD; first < push.vocabulary_size; first += 4 * THREADS) {             \
        vec4 four = LogitQuads(logits).at[first / 4];                                              \
        [[unroll]] for (int i = 0; i < 4; i++) {                                                   \
            int token = first + i;                                                                 \
            float logit = four[i];                                                                 \
            if (token < push.vocabulary_size) body                                                 \
        }                                                                                          \
    }

uint64_t key_of(float logit, int token) {
    uint bits = magnitude_bits(logit) == 0 ? 0 : floatBitsToUint(logit); // -0 ranks as 0
    return uint64_t(bits >> 31 != 0 ? bits : bits ^ 0x7fffffffu) << TOKEN_BITS | uint64_t(token);
}

int key_token(uint64_t key) {
    return int(uint(key) % (1u << TOKEN_BITS));
}

float key_logit(uint64_t key) {
    return Logits(logits).at[key_token(key)];
}

// The lowest key above `after`; or 0, if it `checks`, for logits that are not all finite.
uint64_t next_key(uint64_t after, bool checks) {
    uint64_t best = NO_KEY;
    FOR_LOGITS(logit, token, {
        uint64_t key = key_of(logit, token);
        if (key > after) best = min(best, key);
        if (checks && magnitude_bits(logit) >= 0x7f800000u) best = 0;
    })
    uint upper = workgroup_least(uint(best >> 32));
    return uint64_t(upper) << 32 |
           workgroup_least(uint(best >> 32) == upper ? uint(best) : 0xffffffffu);
}

void weigh_from(uint64_t key, float temperature) {
    largest = key_logit(key), factor = temperature < 1e-37 ? LARGEST_FLOAT : 1 / temperature;
    highest_key = NO_KEY, least_mass = 1;
}

// 0 for a token that is out.
uint64_t mass_of(float logit, int token) {
    precise float power = (logit - largest) * factor;
    if (key_of(logit, token) > highest_key || !(power > -30)) return 0;
    precise float share = power == 0 ? 1 : exp(power);
    uint64_t mass = uint64_t(share * MASS_OF_LIKELIEST);
    return mass >= least_mass ? mass : 0;
}

uint64_t total_mass() {
    uint64_t own = 0, total = 0;
    FOR_LOGITS(logit, token, { own += mass_of(logit, token); })
    for (int shift = 0; shift < 63; shift += 21)
        total += uint64_t(workgroup_sum(uint(own >> shift) & 0x1fffffu)) << shift;
    return total;
}

// The upper half of the product.
uint64_t fraction_of(uint64_t total, uint64_t fraction) {
    uint64_t a = total >> 32, b = uint(total), c = fraction >> 32, d = uint(fraction);
    uint64_t middle = b * c + (b * d >> 32);
    return a * c + (middle >> 32) + (a * d + uint(middle) >> 32);
}

// At least 1, for a share below 1.
uint64_t share_rounded_up(uint64_t total, float share) {
    uint64_t fraction = uint64_t(share * 4294967296.0) << 32;
    return fraction == 0 ? 1 : total - fraction_of(total, NO_KEY - fraction + 1);
}

uint64_t share_in(int bin, bool by_mass) {
    return by_mass ? uint64_t(high[bin]) << 32 | low[bin] : uint64_t(counts[bin]);
}

// The first bin up to which the shares reach `wanted`, or -1. Takes the earlier ones from `wanted`.
int bins_pick(bool by_mass, inout uint64_t wanted) {
    barrier();
    if (THREAD < 32) {
        uint64_t share = 0;
        for (int i = 0; i < 32; i++) share += share_in(32 * THREAD + (i + THREAD) % 32, by_mass);
        coarse[THREAD] = share;
    }
    barrier();
    int bin = 0;
    for (; bin < BINS && coarse[bin / 32] < wanted; bin += 32) wanted -= coarse[bin / 32];
    for (; bin < BINS && share_in(bin, by_mass) < wanted; bin++) wanted -= share_in(bin, by_mass);
    return bin < BINS ? bin : -1;
}

void bins_clear() {
    barrier();
    for (int i = THREAD; i < BINS; i += THREADS) counts[i] = low[i] = high[i] = 0;
    barrier();
}

// Keeps the fewest likeliest whose masses, or whose number, add up to `wanted`.
void keep_likeliest(bool by_mass, uint64_t wanted) {
    uint64_t prefix = 0;
    for (int shift = KEY_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        bins_clear();
        FOR_LOGITS(logit, token, {
            uint64_t digit = key_of(logit, token) - prefix >> shift;
            uint64_t mass = digit < BINS ? mass_of(logit, token) : 0;
            if (mass != 0) atomicAdd(counts[uint(digit)], 1);
            if (mass != 0 && by_mass) {
                uint carried = uint(atomicAdd(low[uint(digit)], uint(mass)) + mass >> 32);
                if (carried != 0) atomicAdd(high[uint(digit)], carried);
            }
        })
        int bin = bins_pick(by_mass, wanted);
        if (bin < 0) return; // there are not that many
        prefix += uint64_t(bin) << shift;
        if (counts[bin] == 1 || share_in(bin, by_mass) == wanted) {
            highest_key = min(highest_key, prefix + (1UL << shift) - 1);
            return;
        }
    }
}

// In the order of the tokens: each thread weighs a part, and all go on with the one that `wanted`
// falls into.
int draw(uint64_t wanted) {
    int first = 0;
    for (int size = push.vocabulary_size; size > 1;) {
        int end = min(first + size, push.vocabulary_size);
        size = DIVIDE_UP(size, THREADS);
        uint64_t mass = 0;
        for (int token = first + THREAD * size; token < min(first + (THREAD + 1) * size, end);
             token++) {
            mass += mass_of(Logits(logits).at[token], token);
        }
        bins_clear();
        low[THREAD] = uint(mass), high[THREAD] = uint(mass >> 32);
        first += max(bins_pick(true, wanted), 0) * size;
    }
    return first;
}

// Goes on with a steered copy of the logits. The arithmetic is adjustment_apply's.
void steer(GpuOutput wish) {
    Logits steered = Logits(float_row(push.steered, push.vocabulary_size, WORKGROUP));
    Words allowed = Words(push.dispatch.step + wish.allowed);
    FOR_LOGITS(logit, token, {
        bool is_out = wish.allowed != 0 && (allowed.at[token / 32] >> token % 32 & 1) == 0;
        steered.at[token] = is_out ? -INFINITY : logit;
    })
    groupMemoryBarrier();
    barrier();
    for (int i = THREAD; i < wish.adjustment_count; i += THREADS) {
        Words adjustment = Words(push.dispatch.step + wish.adjustments + uint(16 * i));
        vec3 by = uintBitsToFloat(uvec3(adjustment.at[1], adjustment.at[2], adjustment.at[3]));
        precise float logit = steered.at[adjustment.at[0]] + by.x;
        logit = logit > 0 ? logit / by.y : logit * by.y;
        steered.at[adjustment.at[0]] = min(logit - by.z, LARGEST_FLOAT);
    }
    groupMemoryBarrier();
    barrier();
    logits = uint64_t(steered);
}

int pick(GpuOutput wish, uint64_t key) {
    if (wish.adjustment_count != 0 || wish.allowed != 0) {
        steer(wish);
        key = next_key(0, false);
    }
    if (floatBitsToUint(key_logit(key)) == 0xff800000u) return NONE_ALLOWED;
    if (magnitude_bits(wish.temperature) == 0) return key_token(key);
    weigh_from(key, wish.temperature);
    uint64_t total;
    for (int cut = 0; cut < 3; cut++) { // top-k, top-p and min-p
        if (cut == 0 && (wish.top_k <= 0 || wish.top_k >= push.vocabulary_size)) continue;
        if (cut == 1 && wish.top_p >= 1) continue;
        if (cut == 2) least_mass = max(uint64_t(wish.min_p * MASS_OF_LIKELIEST), 1UL);
        if (cut > 0) total = total_mass();
        if (cut == 2) break;
        keep_likeliest(cut == 1,
                       cut == 0 ? uint64_t(wish.top_k) : share_rounded_up(total, wish.top_p));
    }
    return draw(fraction_of(total, wish.random) + 1);
}

void main() {
    if (WORKGROUP >= step_count()) return;
    GpuOutput wish = step_output(WORKGROUP);
    uint64_t own_logits = float_row(push.logits, push.vocabulary_size, WORKGROUP);
    logits = own_logits;
    uint64_t key = next_key(0, true);
    int token = key == 0 ? FAILED : wish.next_token;
    if (key != 0 && token < 0) token = pick(wish, key);

    logits = own_logits;
    Words result = Words(push.samples + uint(4 * SAMPLE_WORDS * WORKGROUP));
    int top_count = key == 0 ? 0 : clamp(wish.top_count, 0, push.vocabulary_size);
    float logprob = 0;
    if (key != 0 && wish.top_count >= 0) {
        weigh_from(key, 1);
        float log_total = largest + log(float(total_mass()) / MASS_OF_LIKELIEST);
        if (token >= 0) logprob = Logits(logits).at[token] - log_total;
        for (int i = 0; i < top_count; i++) {
            if (i > 0) key = next_key(key, false);
            if (THREAD == 0) {
                result.at[3 + 2 * i] = key_token(key);
                result.at[4 + 2 * i] = floatBitsToUint(key_logit(key) - log_total);
            }
        }
    }
    if (THREAD == 0)
        result.at[0] = token, result.at[1] = floatBitsToUint(logprob), result.at[2] = top_count;
    if (THREAD >= 3 + 2 * top_count && THREAD < SAMPLE_WORDS) result.at[THREAD] = 0;
}
