#version 460
// Paged attention. A workgroup has up to QUERIES queries that share a KV head, and goes through a
// span four pages at a time with a running softmax. For the scores a thread has two positions; for
// the values, two channels. Spans start from nothing and are blended in order: here, or by the
// merge kernel out of slots.
#define PUSH AttentionPush
#include "cache.glsl"
#include "common.glsl"

layout(local_size_x = GROUP_THREADS) in;
layout(constant_id = 0) const int CHUNKS = 8;
layout(constant_id = 1) const int QUERIES = 16;

const int STRIDE = 64;
const int SCORED = QUERIES / 4,
          SUMMED = QUERIES / 2; // the queries of a thread, in each half of a stride

shared vec4 queries[QUERIES][4 * CHUNKS];
shared ivec2 bounds[QUERIES]; // the positions that each sees
shared float shares[QUERIES][STRIDE + 1], maxima[QUERIES][8], totals[QUERIES][8];
// Of the span so far, and what the last stride multiplied its sums by.
shared float span_largest[QUERIES], span_total[QUERIES], keeps[QUERIES];

GpuTask task;
Addresses pages;
int kv_head, first_query, query_count, first, end;
vec2 span_sums[SUMMED];

int sharer_count() {
    return push.cache.head_count / push.cache.kv_head_count;
}

int row_of(int query) {
    return task.first_row + (first_query + query) / sharer_count();
}

int head_of(int query) {
    return kv_head * sharer_count() + (first_query + query) % sharer_count();
}

Floats head_in(uint64_t rows, int query) {
    int size = push.cache.head_size;
    return Floats(float_row(rows, push.cache.head_count * size, row_of(query)) +
                  uint(4 * head_of(query) * size));
}

// A page that the workgroup does not see may not exist, so the nearest stands in for it.
Quads page_at(int position) {
    return Quads(cache_head(pages, clamp(position, first, end - 1), kv_head));
}

void load_queries() {
    for (int i = THREAD; i < query_count * 4 * CHUNKS; i += GROUP_THREADS) {
        int query = i / (4 * CHUNKS), channel = i % (4 * CHUNKS) * 4;
        Floats head = head_in(push.queries, query);
        vec4 four;
        [[unroll]] for (int k = 0; k < 4; k++) four[k] =
            channel + k < push.cache.head_size ? head.at[channel + k] : 0;
        queries[query][channel / 4] = four * (push.scale * 1.44269504089);
    }
    if (THREAD < query_count) {
        GpuRow row = step_row(row_of(THREAD));
        bounds[THREAD] = ivec2(first_visible(row.position), row.visible_end);
    }
}

vec4 floats_of(uvec2 halves) {
    return vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y));
}

vec2 multiply_add(vec2 sums, vec4 upper, vec4 lower, vec4 factors) {
    precise vec2 more = sums;
    [[unroll]] for (int i = 0; i < 4; i++) more += vec2(upper[i], lower[i]) * factors[i];
    return more;
}

void score(int start) {
    int place = THREAD % 32 / 8 * PAGE_TOKENS + THREAD % 8, own = THREAD / 32;
    if (own >= query_count) return;
    Quads keys = page_at(start + place / PAGE_TOKENS * PAGE_TOKENS);
    vec2 scores[SCORED];
    [[unroll]] for (int i = 0; i < SCORED; i++) scores[i] = vec2(0);
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        uvec4 quads[4];
        [[unroll]] for (int t = 0; t < 4; t++) quads[t] =
            keys.at[chunk * CHUNK_QUADS + THREAD % 8 * 4 + t];
        [[unroll]] for (int i = 0; i < SCORED; i++) {
            if (own + 4 * i >= query_count) continue;
            [[unroll]] for (int t = 0; t < 4; t++) {
                scores[i] = multiply_add(scores[i], floats_of(quads[t].xy), floats_of(quads[t].zw),
                                         queries[own + 4 * i][4 * chunk + t]);
            }
        }
    }
    [[unroll]] for (int i = 0; i < SCORED; i++) {
        shares[own + 4 * i][place] = scores[i].x;
        shares[own + 4 * i][place + 8] = scores[i].y;
    }
}

// Turns scores into shares. Eight threads have each query.
void weigh(int start, bool starts_span) {
    int query = THREAD / 8, from = THREAD % 8 * 8;
    bool has_query = query < query_count;
    float before = NO_SCORE, largest = NO_SCORE, scores[8];
    if (has_query) {
        if (!starts_span) largest = before = span_largest[query];
        [[unroll]] for (int i = 0; i < 8; i++) {
            int position = start + from + i;
            bool is_seen = position >= bounds[query].x && position < bounds[query].y;
            scores[i] = is_seen ? shares[query][from + i] : 2 * NO_SCORE;
            largest = max(largest, scores[i]);
        }
        maxima[query][THREAD % 8] = largest;
    }
    barrier();
    if (has_query) {
        precise float total = 0;
        [[unroll]] for (int i = 0; i < 8; i++) largest = max(largest, maxima[query][i]);
        [[unroll]] for (int i = 0; i < 8; i++) {
            float share = share_of(scores[i], largest);
            shares[query][from + i] = share;
            total += share;
        }
        totals[query][THREAD % 8] = total;
    }
    barrier();
    if (has_query && from == 0) {
        float keep = share_of(before, largest);
        precise float total = starts_span ? 0 : span_total[query] * keep;
        [[unroll]] for (int i = 0; i < 8; i++) total += totals[query][i];
        span_largest[query] = largest, span_total[query] = total, keeps[query] = keep;
    }
    barrier();
}

// Keeps the halves of two neighbouring positions if the workgroup sees them. Others may be stale.
uint mask_of(int position) {
    return (position >= first && position < end ? 0xffffu : 0) |
           (position + 1 >= first && position + 1 < end ? 0xffff0000u : 0);
}

void add_values(int start, int chunk) {
    int own = THREAD / 64;
    if (chunk >= CHUNKS || own >= query_count) return;
    [[unroll]] for (int i = 0; i < SUMMED; i++) {
        precise vec2 kept = span_sums[i] * keeps[own + 2 * i];
        span_sums[i] = kept;
    }
    for (int page = 0; page < STRIDE && start + page < end; page += PAGE_TOKENS) {
        Quads values = page_at(start + page);
        vec4 upper[4], lower[4];
        [[unroll]] for (int t = 0; t < 4; t++) {
            uvec4 quad = values.at[(CHUNKS + chunk) * CHUNK_QUADS + THREAD % 8 * 4 + t];
            uvec2 masks = uvec2(mask_of(start + page + 2 * t), mask_of(start + page + 2 * t + 8));
            upper[t] = floats_of(quad.xy & masks), lower[t] = floats_of(quad.zw & masks);
        }
        [[unroll]] for (int i = 0; i < SUMMED; i++) {
            int query = own + 2 * i;
            if (query >= query_count) continue;
            [[unroll]] for (int t = 0; t < 4; t++) {
                int at = page + 2 * t;
                vec4 four = vec4(shares[query][at], shares[query][at + 1], shares[query][at + 8],
                                 shares[query][at + 9]);
                span_sums[i] = multiply_add(span_sums[i], upper[t], lower[t], four);
            }
        }
    }
}

// One span goes to its slot as it is; all of them give the output.
void write(int query, int chunk, float largest, float total, vec2 sums) {
    int channel = 16 * chunk + THREAD % 8;
    Floats target = head_in(push.target, query);
    if (task.span >= 0) {
        Floats slot =
            slot_head(push.slots, step_row(row_of(query)).first_slot + task.span, head_of(query));
        if (channel == 0) slot.at[0] = largest, slot.at[1] = total;
        target = Floats(uint64_t(slot) + 4 * SLOT_HEADER_FLOATS);
    } else {
        sums = vec2(attention_result(sums.x, total), attention_result(sums.y, total));
    }
    if (channel < push.cache.head_size) target.at[channel] = sums.x;
    if (channel + 8 < push.cache.head_size) target.at[channel + 8] = sums.y;
}

void main() {
    if (WORKGROUP % push.most_tasks >= STEP.task_count) return;
    task = Tasks(push.dispatch.step + STEP.tasks).at[WORKGROUP % push.most_tasks];
    int unit = WORKGROUP / push.most_tasks,
        tile_count = DIVIDE_UP(task.row_count * sharer_count(), QUERIES);
    int first_chunk = unit / tile_count / push.cache.kv_head_count * (PART_CHANNELS / 16);
    if (first_chunk >= CHUNKS) return;
    kv_head = unit / tile_count % push.cache.kv_head_count;
    first_query = unit % tile_count * QUERIES;
    query_count = min(QUERIES, task.row_count * sharer_count() - first_query);
    GpuRow row = step_row(row_of(0));
    pages = page_table(row);
    first = first_visible(row.position), end = step_row(row_of(query_count - 1)).visible_end;
    if (task.span >= 0)
        first = max(first, span_start(task.span)), end = min(end, span_start(task.span + 1));
    if (first >= end) return;
    load_queries();

    int chunk = first_chunk + THREAD % 64 / 8, own = THREAD / 64;
    float largest[SUMMED], total[SUMMED];
    vec2 sums[SUMMED];
    [[unroll]] for (int i = 0; i < SUMMED; i++) {
        largest[i] = NO_SCORE, total[i] = 0, sums[i] = span_sums[i] = vec2(0);
    }
    bool starts_span = true;
    for (int start = first / STRIDE * STRIDE; start < end; start += STRIDE) {
        barrier();
        score(start);
        barrier();
        weigh(start, starts_span);
        add_values(start, chunk);
        starts_span = start + STRIDE >= end || span_of(start + STRIDE) != span_of(start);
        if (!starts_span) continue;
        [[unroll]] for (int i = 0; i < SUMMED; i++) { // the first span comes out as it went in
            vec2 factors = blend_factors(largest[i], span_largest[own + 2 * i]);
            total[i] = blend(factors, total[i], span_total[own + 2 * i]);
            sums[i] = vec2(blend(factors, sums[i].x, span_sums[i].x),
                           blend(factors, sums[i].y, span_sums[i].y));
            span_sums[i] = vec2(0);
        }
    }
    [[unroll]] for (int i = 0; i < SUMMED; i++) {
        if (chunk < CHUNKS && own + 2 * i < query_count)
            write(own + 2 * i, chunk, largest[i], total[i], sums[i]);
    }
}
