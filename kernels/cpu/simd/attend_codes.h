// Attention straight from codes: they widen in registers only, once for a tile of queries.
#pragma once

#include "kernels/cpu/simd/unpack.h"

// Runs TILE, which knows `type`, with that constant too.
#define FOR_TYPED_TILES(given_type, total, largest, TILE)                                          \
    UNROLL for (CacheType type = CACHE_Q8; type <= CACHE_Q4; type++) {                             \
        if (type == (given_type)) FOR_TILES(total, largest, TILE)                                  \
    }

INLINE const uint8_t *page_codes(CacheType type, const HeadPages *pages, int page, int group) {
    return pages->heads[page] + pages->offset + group_codes_offset(type, group);
}

INLINE Floats page_scales(CacheType type, const HeadPages *pages, int page, int group, int part) {
    size_t offset = pages->offset + group_scales_offset(type, pages->size / CODE_GROUP, group);
    return floats_from_halves(pages->heads[page] + offset + sizeof(uint16_t) * part * LANES);
}

// Fetches a group's share of an upcoming page.
INLINE void fetch_group(CacheType type, const HeadPages *pages, int page, int group) {
    int size_bytes = cache_bytes(type, PAGE_TOKENS * CODE_GROUP);
    if (!pages->upcoming[page]) return;
    const uint8_t *start = pages->upcoming[page] + pages->offset + (size_t)group * size_bytes;
    UNROLL for (int i = 0; i < size_bytes; i += CACHE_LINE_BYTES)
        __builtin_prefetch(start + i, 0, 2);
}

// ---- Scores ----
//
// Steps and runs are as in unpack.h. Keys' codes start at 0, so 16-bit halves hold 8 steps of
// nibbles, or 2 of six bits.

enum { SCORE_TILE_QUERIES = MIN(INT8_TILE_ROWS * TILE_PANELS, 8) };

INLINE bool keys_go_by_nibbles(CacheType type) {
    return NARROW_DOTS && type == CACHE_Q8;
}

INLINE int key_run_steps(CacheType type) {
    return NARROW_DOTS && type == CACHE_Q6 ? 2 : 8;
}

INLINE int key_runs(CacheType type) {
    return keys_go_by_nibbles(type) ? 2 : 8 / key_run_steps(type);
}

INLINE Words key_codes(CacheType type, const uint8_t *codes, int step, int part) {
    if (keys_go_by_nibbles(type))
        return block_word(codes, step % 8, part) >> step / 8 * 4 & NIBBLES;
    if (type == CACHE_Q8) return block_word(codes, step, part) ^ (128 - BYTE_OFFSET) * 0x01010101u;
    Words low = block_word(codes, step % 4, part) >> step / 4 * 4 & NIBBLES;
    if (type == CACHE_Q4) return low;
    return low | high_bits(block_word(codes, 4 + step / 4, part), step % 4 * 2, 3);
}

// Adds one run to each query's total. The queries lie `stride` groups apart.
INLINE void score_run(CacheType type, int count, const uint8_t *codes, int run, int part,
                      const QueryGroup *queries, int stride, Ints *totals) {
    // Left free, the compiler holds on to the queries of all runs and parts, and spills them.
    __asm__ volatile("" : "+r"(queries));
    Words dots[SCORE_TILE_QUERIES];
    UNROLL for (int query = 0; query < count; query++) dots[query] =
        NARROW_DOTS ? (Words){0} : (Words)totals[query];
    UNROLL for (int i = 0; i < key_run_steps(type); i++) {
        int step = run * key_run_steps(type) + i;
        Words keys = key_codes(type, codes, step, part);
        UNROLL for (int query = 0; query < count; query++) {
            Words inputs = words_broadcast(queries[query * stride].codes + step % 8 * 4);
            dots[query] = dot_add(dots[query], keys, inputs);
        }
    }
    UNROLL for (int query = 0; query < count; query++) {
        Words multiplier = dots_multiplier((Words){0} + (keys_go_by_nibbles(type) && run ? 16 : 1));
        Ints before = NARROW_DOTS ? totals[query] : (Ints){0};
        totals[query] = before + dots_widen(dots[query], multiplier);
    }
}

INLINE void score_tile(CacheType type, int count, const HeadPages *keys, bool fetches,
                       const QueryGroup *queries, Lanes *scores) {
    int group_count = keys->size / CODE_GROUP;
    for (int page = 0; page < keys->page_count; page++, scores++) {
        for (int part = 0; part < PARTS; part++) {
            Floats sums[SCORE_TILE_QUERIES];
            UNROLL for (int query = 0; query < count; query++) sums[query] = (Floats){0};
            for (int group = 0; group < group_count; group++) {
                if (fetches && !part) fetch_group(type, keys, page, group);
                const QueryGroup *own = queries + group;
                Ints totals[SCORE_TILE_QUERIES];
                UNROLL for (int query = 0; query < count; query++) totals[query] =
                    type == CACHE_Q8 && !BYTE_OFFSET
                        ? (Ints){0}
                        : (Ints)words_broadcast(&own[query * group_count].seed);
                UNROLL for (int run = 0; run < key_runs(type); run++) {
                    score_run(type, count, page_codes(type, keys, page, group), run, part, own,
                              group_count, totals);
                }
                Floats scales = page_scales(type, keys, page, group, part);
                UNROLL for (int query = 0; query < count; query++) {
                    sums[query] =
                        floats_multiply_add(floats_from_ints(totals[query]),
                                            scales * own[query * group_count].scale, sums[query]);
                }
            }
            UNROLL for (int query = 0; query < count; query++)
                floats_store(scores[query * SPAN_PAGES].lane + part * LANES, sums[query]);
        }
    }
}

static void score_codes(const HeadPages *keys, const QueryGroup *queries, int query_count,
                        Lanes *scores){
#define TILE(first, count)                                                                         \
    score_tile(type, count, keys, !(first), queries + (first)*keys->size / CODE_GROUP,             \
               scores + (first)*SPAN_PAGES)
    FOR_TYPED_TILES(keys->type, query_count, SCORE_TILE_QUERIES, TILE)
#undef TILE
}

// ---- Sums of values ----

// Codes widen where their sign bit lands at the top, which leaves them so many bits too high.
INLINE int value_shift(CacheType type, int half) {
    return type == CACHE_Q6 ? 26 : type == CACHE_Q4 && half == 0 ? 28 : 0;
}

// A token's channels from 16 * half + LANES * part on.
INLINE Floats value_codes(CacheType type, const uint8_t *codes, int half, int part) {
    if (type == CACHE_Q8)
        return floats_from_ints(ints_from_bytes(codes + 16 * half + part * LANES));
    Ints bytes = ints_from_bytes(codes + part * LANES);
    if (type == CACHE_Q4) return floats_from_ints(half ? bytes >> 4 : (Ints)((Words)bytes << 28));
    Words channels = (Words)lane_indexes() + (uint32_t)part * LANES;
    Words tops = words_broadcast(codes + 16 + 4 * half)
                 << (30 - channels % 4 * 8 - channels / 4 * 2);
    return floats_from_ints(
        (Ints)((tops & 0xc0000000u) | ((Words)bytes << (26 - 4 * half) & 0x3c000000u)));
}

INLINE void sum_part(CacheType type, int count, const HeadPages *values, bool fetches, int group,
                     int part, const Lanes *weights, size_t stride, Lanes *sums) {
    Floats tile[FLOAT_TILE_ROWS][2];
    UNROLL for (int i = 0; i < 2 * count; i++) tile[i / 2][i % 2] = (Floats){0};
    for (int page = 0; page < values->page_count; page++, weights += count) {
        if (fetches) fetch_group(type, values, page, group);
        const uint8_t *codes = page_codes(type, values, page, group);
        _Pragma("GCC unroll 2") for (int token = 0; token < PAGE_TOKENS; token++) {
            const uint8_t *own = codes + token * group_code_bytes(type);
            Floats low = value_codes(type, own, 0, part), high = value_codes(type, own, 1, part);
            UNROLL for (int query = 0; query < count; query++) {
                Floats weight = floats_of(weights[query].lane[token]);
                tile[query][0] = floats_multiply_add(low, weight, tile[query][0]);
                tile[query][1] = floats_multiply_add(high, weight, tile[query][1]);
            }
        }
    }
    UNROLL for (int i = 0; i < 2 * count; i++) {
        floats_store(sums[i / 2 * stride + 2 * group + i % 2].lane + part * LANES,
                     tile[i / 2][i % 2] * (1 / (float)(1 << value_shift(type, i % 2))));
    }
}

INLINE void sum_tile(CacheType type, int count, const HeadPages *values, bool fetches,
                     const Lanes *shares, size_t stride, Lanes *sums) {
    Lanes weights[SPAN_PAGES * FLOAT_TILE_ROWS];
    for (int group = 0; group < values->size / CODE_GROUP; group++) {
        for (int page = 0; page < values->page_count; page++) {
            FOR_PARTS (part) {
                Floats scales = page_scales(type, values, page, group, part);
                UNROLL for (int query = 0; query < count; query++) {
                    Floats share =
                        floats_load(shares[query * SPAN_PAGES + page].lane + part * LANES);
                    floats_store(weights[page * count + query].lane + part * LANES,
                                 (Floats)((Ints)(share * scales) & (share != 0)));
                }
            }
        }
        for (int part = 0; part < PARTS; part++)
            sum_part(type, count, values, fetches && !part, group, part, weights, stride, sums);
    }
}

static void sum_codes(const HeadPages *values, const Lanes *shares, int query_count, Lanes *sums) {
    size_t stride = result_size(values->size);
#define TILE(first, count)                                                                         \
    sum_tile(type, count, values, !(first), shares + (first)*SPAN_PAGES, stride,                   \
             sums + (first)*stride)
    FOR_TYPED_TILES(values->type, query_count, FLOAT_TILE_ROWS, TILE)
#undef TILE
}
