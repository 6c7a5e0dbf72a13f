// KV pages, spans and slots, as kernels/gpu/layout.h draws them.
#ifndef CACHE_GLSL
#define CACHE_GLSL

#include "common.glsl"

#define NO_SCORE -1e30 // the largest of none; finite, so that it can be taken from itself

const int SHORT_SPAN = 64, LONG_SPAN = 256, SHORT_SPAN_COUNT = 16, SHORT_SPANS_END = 1024;
const int FIRST_SECTION_SHIFT = 10, SLOT_HEADER_FLOATS = 4, CODE_GROUP = 32, CODE_PLANE_BYTES = 256;

int head_chunk_count() {
    return DIVIDE_UP(push.cache.head_size, 16);
}

Addresses page_table(GpuRow row) {
    return Addresses(push.dispatch.step + (row.page_tables + (push.cache.group_and_reach & 0xff) *
                                                                 row.page_table_bytes));
}

int code_scales_offset(int bits) {
    return CODE_PLANE_BYTES * bits / 4;
}

int code_block_bytes(int bits) {
    return code_scales_offset(bits) + 2 * PAGE_TOKENS;
}

int head_side_bytes(int bits) {
    return bits == 16 ? head_chunk_count() * 16 * CHUNK_QUADS
                      : push.cache.head_size / CODE_GROUP * code_block_bytes(bits);
}

uint64_t cache_head(Addresses pages, int position, int kv_head) {
    int head_bytes = head_side_bytes(push.cache.key_bits) + head_side_bytes(push.cache.value_bits);
    return pages.at[position / PAGE_TOKENS] + uint(push.cache.page_offset + kv_head * head_bytes);
}

uint64_t head_values(uint64_t head) {
    return head + uint(head_side_bytes(push.cache.key_bits));
}

int scale_index(int token) {
    return token % 8 / 2 * 4 + token / 8 * 2 + token % 2;
}

int first_visible(int position) {
    return push.cache.window == 0 ? 0 : max(0, position - push.cache.window + 1);
}

// One past the last position that a row sees.
int visible_end(GpuRow row) {
    int reach = push.cache.group_and_reach >> 8;
    return reach != 0 && reach < row.visible_end - row.position ? row.position + reach
                                                                : row.visible_end;
}

int span_of(int position) {
    return position < SHORT_SPANS_END ? position / SHORT_SPAN
                                      : SHORT_SPAN_COUNT + (position - SHORT_SPANS_END) / LONG_SPAN;
}

int span_start(int span) {
    return span < SHORT_SPAN_COUNT ? span * SHORT_SPAN
                                   : SHORT_SPANS_END + (span - SHORT_SPAN_COUNT) * LONG_SPAN;
}

int section_of(int position) {
    int doublings = max(0, findMSB(position) - FIRST_SECTION_SHIFT - 2);
    return 4 * doublings + (position >> (FIRST_SECTION_SHIFT + doublings));
}

Floats slot_head(uint64_t slots, int slot, int head, int chunk_count) {
    int head_bytes = 4 * (SLOT_HEADER_FLOATS + 16 * chunk_count);
    return Floats(slots + uint64_t(slot * push.cache.head_count + head) * uint64_t(head_bytes));
}

// Scores are powers of two. A GPU's exp2 need not give 1 for 0.
float share_of(float score, float largest) {
    precise float power = score - largest;
    return power == 0 ? 1 : power < -126 ? 0 : exp2(power);
}

// What to multiply the sums so far by, and those of the next span.
vec2 blend_factors(inout float largest, float span_largest) {
    float both = max(largest, span_largest);
    vec2 factors = vec2(share_of(largest, both), share_of(span_largest, both));
    largest = both;
    return factors;
}

float blend(vec2 factors, float sum, float span_sum) {
    precise float blended = sum * factors.x + span_sum * factors.y;
    return blended;
}

// Once all spans are blended. A sink far above every score leaves nothing of the values.
float add_sink(uint64_t sinks, int head, float largest, float total) {
    if (sinks == 0) return total;
    precise float more = total + exp2(min(Floats(sinks).at[head] * 1.44269504089 - largest, 100.0));
    return more;
}

float attention_result(float sum, float total) {
    precise float result = sum / total;
    return result;
}

#endif
