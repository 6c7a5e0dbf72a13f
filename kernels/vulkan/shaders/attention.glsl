// Paged attention, but for its two products. A workgroup of THREADS has up to QUERIES queries that
// share a KV head, and goes through a span four pages at a time with a running softmax. A thread
// keeps the sums of two channels. Spans and sections are blended as kernels/gpu/pages.h says: here,
// or by the merge kernel out of slots.
//
// A latent lies in its page like more keys, and is scored as such. A thread then keeps two channels
// of each of several parts.
#ifndef ATTENTION_GLSL
#define ATTENTION_GLSL

#include "cache.glsl"
#include "codes.glsl"
#include "common.glsl"
#include "dot.glsl"
#include "functions.glsl"

layout(constant_id = 0) const int HEAD_CHUNKS = 8;
layout(constant_id = 1) const int QUERIES = 16;
layout(constant_id = 2) const int TRAITS = ATTENTION_TRAITS(16, 16, 0);
layout(constant_id = 3) const int LATENT_CHUNKS = 0;

const int KEY_BITS = TRAITS & 0xff, VALUE_BITS = TRAITS >> 8 & 0xff, ADJUSTS = TRAITS >> 16;
const int CHUNKS = HEAD_CHUNKS + LATENT_CHUNKS; // that are scored
const int VALUE_CHUNKS = LATENT_CHUNKS != 0 ? LATENT_CHUNKS : HEAD_CHUNKS;
const int PARTS = DIVIDE_UP(16 * VALUE_CHUNKS, PART_CHANNELS);
const int MOST_PARTS = LATENT_CHUNKS != 0 ? LATENT_OWN_PARTS(QUERIES) : 1;
const int OWN_PARTS = PARTS < MOST_PARTS ? PARTS : MOST_PARTS;
#define LOG2_E 1.44269504089

// A shader defines these. The first two are for keys that are halves.
void stage_query(int query, int channel, vec4 four);
// Leaves the scores of the positions from `start` on in `shares`.
void score_halves(int start);
// Adds a part of the values times `shares` to that column of `span_sums`.
void add_values(int start, int part);

const int STRIDE = 64, SHARES_STRIDE = STRIDE + 8; // the second is spread over the banks
// A team of threads covers a stride's positions, or a part's channels, two to a thread. Team i has
// queries i, i + the number of teams, and so on.
const int SCORE_TEAMS = THREADS / 32, SCORED = QUERIES / SCORE_TEAMS;
const int SUM_TEAMS = THREADS / 64, SUMMED = QUERIES / SUM_TEAMS;
#define SCORED_QUERY(i) (THREAD / 32 + SCORE_TEAMS * (i))
#define SUMMED_QUERY(i) (THREAD / 64 + SUM_TEAMS * (i))

// For each group of codes: the even channels of each 8, the odd ones, and the scale.
shared uvec4 queries[KEY_BITS == 16 ? 1 : QUERIES][3 * CHUNKS / 2];
shared ivec2 bounds[QUERIES]; // the positions that each sees
shared float shares[QUERIES * SHARES_STRIDE], maxima[QUERIES][8], totals[QUERIES][8];
// Of the span so far, and what the last stride multiplied its sums by.
shared float span_largest[QUERIES], span_total[QUERIES], keeps[QUERIES];

GpuTask task;
Addresses pages;
int kv_head, first_part, first_query, query_count, first, end;
mat4x2 span_sums[SUMMED]; // a column for each of OWN_PARTS

// The first of one of the workgroup's own parts.
int part_chunk(int part) {
    return (first_part + part) * (PART_CHANNELS / 16);
}

int sharer_count() {
    return push.cache.head_count / push.cache.kv_head_count;
}

int row_of(int query) {
    return task.first_row + (first_query + query) / sharer_count();
}

int head_of(int query) {
    return kv_head * sharer_count() + (first_query + query) % sharer_count();
}

Floats head_in(uint64_t rows, int query, int size) {
    return Floats(float_row(rows, push.cache.head_count * size, row_of(query)) +
                  uint(4 * head_of(query) * size));
}

// A page that the workgroup does not see may not exist, so the nearest stands in for it.
uint64_t page_at(int position) {
    return cache_head(pages, clamp(position, first, end - 1), kv_head);
}

void round_query(int query, int group, float factor) {
    Floats head = Floats(uint64_t(head_in(push.queries, query, push.cache.head_size)) +
                         uint(4 * CODE_GROUP * group));
    uint largest = 0;
    for (int i = 0; i < CODE_GROUP; i++) largest = max(largest, magnitude_bits(head.at[i]));
    float inverse = inverse_of(largest);
    uvec4 words[2] = {uvec4(0), uvec4(0)};
    [[unroll]] for (int i = 0; i < CODE_GROUP; i++) {
        precise float scaled = head.at[i] * inverse;
        words[i % 2][i / 8] |= uint(int(roundEven(scaled)) & 0xff) << i % 8 / 2 * 8;
    }
    // Keys unpack to the top of bytes.
    precise float scale = uintBitsToFloat(largest) * (factor / float(127 * 256 >> KEY_BITS));
    queries[query][3 * group] = words[0], queries[query][3 * group + 1] = words[1];
    queries[query][3 * group + 2].x = floatBitsToUint(scale);
}

void load_queries() {
    float factor = push.scale * LOG2_E;
    for (int i = THREAD; KEY_BITS != 16 && i < query_count * CHUNKS / 2; i += THREADS)
        round_query(i % query_count, i / query_count, factor);
    for (int i = THREAD; KEY_BITS == 16 && i < query_count * 4 * CHUNKS; i += THREADS) {
        int query = i / (4 * CHUNKS), channel = i % (4 * CHUNKS) * 4;
        bool is_latent = LATENT_CHUNKS != 0 && channel >= 16 * HEAD_CHUNKS;
        int size = is_latent ? 16 * LATENT_CHUNKS : push.cache.head_size;
        int at = is_latent ? channel - 16 * HEAD_CHUNKS : channel;
        Floats head = head_in(is_latent ? push.latent_queries : push.queries, query, size);
        vec4 four;
        [[unroll]] for (int k = 0; k < 4; k++) four[k] = at + k < size ? head.at[at + k] : 0;
        stage_query(query, channel, four * factor);
    }
    if (THREAD < query_count) {
        GpuRow row = step_row(row_of(THREAD));
        bounds[THREAD] = ivec2(first_visible(row.position), visible_end(row));
    }
}

// A thread that scores has tokens g and g + 8 of this page of the stride.
#define SCORED_PAGE (THREAD % 32 / 8 * PAGE_TOKENS)

void keep_scores(vec2 scores[SCORED]) {
    [[unroll]] for (int i = 0; i < SCORED; i++) {
        int at = SCORED_QUERY(i) * SHARES_STRIDE + SCORED_PAGE + THREAD % 8;
        shares[at] = scores[i].x, shares[at + 8] = scores[i].y;
    }
}

void score_codes(int start) {
    if (SCORED_QUERY(0) >= query_count) return;
    uint64_t keys = page_at(start + SCORED_PAGE);
    vec2 scores[SCORED];
    [[unroll]] for (int i = 0; i < SCORED; i++) scores[i] = vec2(0);
    for (int group = 0; group < CHUNKS / 2; group++) {
        uint64_t block = keys + uint(group * code_block_bytes(KEY_BITS));
        Codes codes = load_codes(block, KEY_BITS, THREAD % 8);
        uvec2 pairs = load_scales(block, KEY_BITS, THREAD % 8 / 2) >> THREAD % 2 * 16;
        vec2 scales = vec2(widen_halves(pairs.x).x, widen_halves(pairs.y).x);
        [[unroll]] for (int i = 0; i < SCORED; i++) {
            int query = SCORED_QUERY(i);
            if (query >= query_count) continue;
            uvec4 even = queries[query][3 * group], odd = queries[query][3 * group + 1];
            ivec2 sums = ivec2(0);
            [[unroll]] for (int k = 0; k < 8; k++) {
                sums[k % 2] += DOT(codes.even[k % 2][k / 2], even[k / 2]) +
                               DOT(codes.odd[k % 2][k / 2], odd[k / 2]);
            }
            precise vec2 more =
                scores[i] +
                vec2(sums) * (scales * uintBitsToFloat(queries[query][3 * group + 2].x));
            scores[i] = more;
        }
    }
    keep_scores(scores);
}

// Applies the cap and the bias by distance to the scores of every eighth position from `from` on.
void adjust(int query, int start, int from) {
    int reach = push.bias_reach, middle = head_of(query) * (2 * reach + 1) + reach;
    int first_distance = start - step_row(row_of(query)).position;
    for (int at = from; at < STRIDE; at += 8) {
        precise float score = shares[query * SHARES_STRIDE + at];
        if (push.cap != 0) score = function_apply(FUNCTION_SOFT_CAP, push.cap * LOG2_E, score);
        if (push.distance_bias != 0)
            score +=
                Floats(push.distance_bias).at[middle + clamp(first_distance + at, -reach, reach)] *
                LOG2_E;
        shares[query * SHARES_STRIDE + at] = score;
    }
}

// Turns scores into shares. Eight threads have each query.
void weigh(int start, bool starts_span) {
    int query = THREAD / 8, from = THREAD % 8;
    bool has_query = query < query_count;
    float before = NO_SCORE, largest = NO_SCORE, scores[8];
    if (has_query) {
        if (ADJUSTS != 0) adjust(query, start, from);
        if (!starts_span) largest = before = span_largest[query];
        [[unroll]] for (int i = 0; i < 8; i++) {
            int position = start + from + 8 * i;
            bool is_seen = position >= bounds[query].x && position < bounds[query].y;
            scores[i] = is_seen ? shares[query * SHARES_STRIDE + from + 8 * i] : 2 * NO_SCORE;
            largest = max(largest, scores[i]);
        }
        maxima[query][from] = largest;
    }
    barrier();
    if (has_query) {
        precise float total = 0;
        [[unroll]] for (int i = 0; i < 8; i++) largest = max(largest, maxima[query][i]);
        [[unroll]] for (int i = 0; i < 8; i++) {
            float share = share_of(scores[i], largest);
            shares[query * SHARES_STRIDE + from + 8 * i] = share;
            total += share;
        }
        totals[query][from] = total;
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

// Of positions 2t, 2t + 1, 2t + 8 and 2t + 9 of a page of the stride, as its values come.
vec4 four_shares(int query, int page, int t) {
    int at = query * SHARES_STRIDE + page + 2 * t;
    return vec4(shares[at], shares[at + 1], shares[at + 8], shares[at + 9]);
}

// Keeps the halves of two neighbouring positions if the workgroup sees them. Others may be stale.
uint mask_of(int position) {
    return (position >= first && position < end ? 0xffffu : 0) |
           (position + 1 >= first && position + 1 < end ? 0xffff0000u : 0);
}

uvec2 masks_of(int page_start, int t) {
    return uvec2(mask_of(page_start + 2 * t), mask_of(page_start + 2 * t + 8));
}

// Which two channels this thread sums: of a chunk, or with codes of the group that holds the chunk.
ivec2 channels_of(int chunk) {
    if (VALUE_BITS == 16) return 16 * chunk + THREAD % 8 + ivec2(0, 8);
    return chunk / 2 * CODE_GROUP + THREAD % 8 * 4 + chunk % 2 * 2 + ivec2(0, 1);
}

// Lane 4g + t of a chunk of values that are halves. Of a latent it gets channels 2g and 2g + 1,
// where values have g and g + 8.
uvec4 load_value_lane(uint64_t values, int chunk, int g, int t) {
    if (LATENT_CHUNKS == 0) return Quads(values).at[chunk * CHUNK_QUADS + 4 * g + t];
    int at = 4 * (chunk * CHUNK_QUADS + 8 * t + g / 2) + g % 2;
    Words words = Words(values);
    uvec2 even = uvec2(words.at[at], words.at[at + 2]); // tokens 2t and 2t + 8
    uvec2 odd = uvec2(words.at[at + 16], words.at[at + 18]);
    return uvec4(even & 0xffffu | odd << 16, even >> 16 | odd & 0xffff0000u);
}

// Both channels, each for tokens 2t, 2t + 1, 2t + 8 and 2t + 9 of the page at `start`.
void load_values(int start, int chunk, out vec4 upper[4], out vec4 lower[4]) {
    uint64_t values = head_values(page_at(start));
    uint64_t block = values + uint(chunk / 2 * code_block_bytes(VALUE_BITS));
    Codes codes;
    if (VALUE_BITS != 16) codes = load_codes(block, VALUE_BITS, THREAD % 8);
    [[unroll]] for (int t = 0; t < 4; t++) {
        uvec2 masks = masks_of(start, t);
        if (VALUE_BITS == 16) {
            uvec4 quad = load_value_lane(values, chunk, THREAD % 8, t);
            upper[t] = floats_of(quad.xy & masks), lower[t] = floats_of(quad.zw & masks);
            continue;
        }
        vec4 scales = floats_of(load_scales(block, VALUE_BITS, t) & masks);
        upper[t] = scales * widen(codes.even[0][t], codes.even[1][t], VALUE_BITS, chunk % 2);
        lower[t] = scales * widen(codes.odd[0][t], codes.odd[1][t], VALUE_BITS, chunk % 2);
    }
}

// The result of some positions, for one query and this thread's channels.
struct Partial {
    float largest, total;
    mat4x2 sums;
};

const Partial NOTHING = Partial(NO_SCORE, 0, mat4x2(0));

// The first comes out as it went in.
void blend_in(inout Partial earlier, Partial later) {
    vec2 factors = blend_factors(earlier.largest, later.largest);
    earlier.total = blend(factors, earlier.total, later.total);
    [[unroll]] for (int i = 0; i < 2 * OWN_PARTS; i++) {
        earlier.sums[i / 2][i % 2] =
            blend(factors, earlier.sums[i / 2][i % 2], later.sums[i / 2][i % 2]);
    }
}

// A span or a section goes to its slot as it is; all positions give the output.
void write(int query, Partial result) {
    int size = LATENT_CHUNKS != 0 ? 16 * LATENT_CHUNKS : push.cache.head_size;
    int chunk = part_chunk(0) + THREAD % 64 / 8;
    ivec2 channels =
        LATENT_CHUNKS != 0 ? 16 * chunk + THREAD % 8 * 2 + ivec2(0, 1) : channels_of(chunk);
    Floats target = head_in(push.target, query, size);
    if (task.slot >= 0) {
        Floats slot = slot_head(push.slots, step_row(row_of(query)).first_slot + task.slot,
                                head_of(query), VALUE_CHUNKS);
        if (channels.x == 0) slot.at[0] = result.largest, slot.at[1] = result.total;
        target = Floats(uint64_t(slot) + 4 * SLOT_HEADER_FLOATS);
    } else {
        float total = add_sink(push.sinks, head_of(query), result.largest, result.total);
        [[unroll]] for (int i = 0; i < 2 * OWN_PARTS; i++) result.sums[i / 2][i % 2] =
            attention_result(result.sums[i / 2][i % 2], total);
    }
    [[unroll]] for (int i = 0; i < 2 * OWN_PARTS; i++) {
        int channel = i / 2 * PART_CHANNELS + channels[i % 2];
        if (channel < size) target.at[channel] = result.sums[i / 2][i % 2];
    }
}

void main() {
    if (WORKGROUP % push.most_tasks >= STEP.task_count) return;
    task = Tasks(push.dispatch.step + STEP.tasks).at[WORKGROUP % push.most_tasks];
    int unit = WORKGROUP / push.most_tasks,
        tile_count = DIVIDE_UP(task.row_count * sharer_count(), QUERIES);
    first_part = unit / tile_count / push.cache.kv_head_count * OWN_PARTS;
    if (part_chunk(0) >= VALUE_CHUNKS) return;
    kv_head = unit / tile_count % push.cache.kv_head_count;
    first_query = unit % tile_count * QUERIES;
    query_count = min(QUERIES, task.row_count * sharer_count() - first_query);
    GpuRow row = step_row(row_of(0));
    pages = page_table(row);
    first = max(task.start, first_visible(row.position));
    end = min(task.end, visible_end(step_row(row_of(query_count - 1))));
    if (first >= end) return;
    load_queries();

    Partial section[SUMMED], result[SUMMED];
    [[unroll]] for (int i = 0; i < SUMMED; i++) {
        section[i] = result[i] = NOTHING, span_sums[i] = mat4x2(0);
    }
    bool starts_span = true;
    for (int start = first / STRIDE * STRIDE; start < end; start += STRIDE) {
        barrier();
        if (KEY_BITS == 16) {
            score_halves(start);
        } else {
            score_codes(start);
        }
        barrier();
        weigh(start, starts_span);
        [[unroll]] for (int i = 0; i < SUMMED; i++) {
            precise mat4x2 kept = span_sums[i] * keeps[SUMMED_QUERY(i)];
            if (SUMMED_QUERY(i) < query_count) span_sums[i] = kept;
        }
        [[unroll]] for (int part = 0; part < OWN_PARTS; part++) {
            if (part == 0 || part_chunk(part) < VALUE_CHUNKS) add_values(start, part);
        }
        starts_span = start + STRIDE >= end || span_of(start + STRIDE) != span_of(start);
        if (!starts_span) continue;
        [[unroll]] for (int i = 0; i < SUMMED; i++) {
            blend_in(section[i], Partial(span_largest[SUMMED_QUERY(i)], span_total[SUMMED_QUERY(i)],
                                         span_sums[i]));
            span_sums[i] = mat4x2(0);
        }
        if (start + STRIDE < end && section_of(start + STRIDE) == section_of(start)) continue;
        [[unroll]] for (int i = 0; i < SUMMED; i++) {
            blend_in(result[i], section[i]);
            section[i] = NOTHING;
        }
    }
    [[unroll]] for (int i = 0; i < SUMMED; i++) {
        if (SUMMED_QUERY(i) < query_count) write(SUMMED_QUERY(i), result[i]);
    }
}

#endif
