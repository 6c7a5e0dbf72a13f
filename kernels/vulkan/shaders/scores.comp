#version 460
// The scores of chosen heads of cross-attention. A workgroup has one head of one row, and its
// threads take the positions in turn.
#define PUSH ScoresPush
#include "cache.glsl"
#include "common.glsl"
#include "halves.glsl"

layout(local_size_x = GROUP_THREADS) in;

float product_with_key(Floats query, Quads keys, int token) {
    precise float sum = 0;
    for (int channel = 0; channel < push.cache.head_size; channel += 4) {
        uvec4 lane = keys.at[channel / 16 * CHUNK_QUADS + token % 8 * 4 + channel % 16 / 4];
        vec4 four = floats_of(token < 8 ? lane.xy : lane.zw);
        [[unroll]] for (int i = 0; i < 4; i++) {
            if (channel + i < push.cache.head_size) sum += query.at[channel + i] * four[i];
        }
    }
    return sum;
}

void main() {
    int index = WORKGROUP / bitCount(push.heads), nth = WORKGROUP % bitCount(push.heads);
    if (index >= step_count()) return;
    GpuRow row = step_row(index);
    if (row.wants_scores == 0) return;
    uint heads = push.heads;
    for (int i = 0; i < nth; i++) heads &= heads - 1;
    int head = findLSB(heads), kv_head = head / (push.cache.head_count / push.cache.kv_head_count);
    int size = push.cache.head_size;
    Floats query = Floats(float_row(push.queries, push.cache.head_count * size, index) +
                          uint(4 * head * size));
    Floats target = Floats(float_row(push.target, push.width, index));
    for (int position = THREAD; position < row.visible_end; position += GROUP_THREADS) {
        Quads keys = Quads(cache_head(page_table(row), position, kv_head));
        target.at[nth * push.memory_size + position] =
            product_with_key(query, keys, position % PAGE_TOKENS) * push.scale;
    }
}
