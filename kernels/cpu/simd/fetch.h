// Fetches weights into the cache ahead of the arithmetic. That is spread evenly over the work,
// since a burst would stall it.
#pragma once

#include "kernels/cpu/simd/vector.h"

// The distance is for all panels together, and beyond the slab at hand.
enum { FETCH_LINES = 4, FETCH_UNIT = 1 << 16, FETCH_AHEAD_BYTES = 6144 };

// Only as far as the second-level cache, which can wait for many more lines at once than the first.
INLINE void fetch_line(const void *line) {
    __builtin_prefetch(line, 0, 2);
}

// As far as the first-level cache, for one stream. A processor that waits for many lines seems to
// drop such requests, since asking for each line a second time reads about 8% faster on Zen 5.
enum { STREAM_AHEAD_BYTES = 12288, SECOND_FETCH_LAG_BYTES = 6144 };

INLINE void fetch_stream_line(const uint8_t *line) {
    __builtin_prefetch(line);
    __builtin_prefetch(line - SECOND_FETCH_LAG_BYTES);
}

// A round is FETCH_LINES lines, shared among the panels that are computed side by side.
typedef struct {
    const uint8_t *panels;
    size_t lines[FETCH_LINES]; // where each lies from the first
    size_t offset, step_bytes; // in a panel
    size_t stride, group_bytes;
    int due;            // in FETCH_UNITs of a round
    bool is_one_stream; // as in CpuKernels; only fetch_part heeds it
} Fetcher;

INLINE Fetcher fetcher_at(const uint8_t *panels, size_t stride, int panel_count, size_t offset) {
    int shift = panel_count == 1 ? 2 : panel_count == 2;
    Fetcher fetcher = {panels, .offset = offset + (FETCH_AHEAD_BYTES / FETCH_LINES << shift),
                       .step_bytes = CACHE_LINE_BYTES << shift, .stride = stride,
                       .group_bytes = panel_count * stride};
    UNROLL for (int i = 0; i < FETCH_LINES; i++) fetcher.lines[i] =
        (i >> shift) * stride + (i & ((1 << shift) - 1)) * CACHE_LINE_BYTES;
    return fetcher;
}

// What is due when `size_bytes` of a panel are worked off in `part_count` parts.
INLINE int fetch_rate(size_t size_bytes, int part_count) {
    return (int)size_bytes * (FETCH_UNIT / FETCH_LINES / CACHE_LINE_BYTES) / part_count;
}

// Past the panels' ends it goes on with those that follow them.
INLINE void fetch_share(Fetcher *fetcher, int share) {
    for (fetcher->due += share; fetcher->due > 0; fetcher->due -= FETCH_UNIT) {
        if (fetcher->offset >= fetcher->stride)
            fetcher->offset -= fetcher->stride, fetcher->panels += fetcher->group_bytes;
        const uint8_t *first = fetcher->panels + fetcher->offset;
        UNROLL for (int i = 0; i < FETCH_LINES; i++) fetch_line(first + fetcher->lines[i]);
        fetcher->offset += fetcher->step_bytes;
    }
}

// For a kernel that works off the `size_bytes` at `block` in `part_count` parts, as it starts one.
INLINE void fetch_part(Fetcher *fetcher, const uint8_t *block, size_t size_bytes, int part,
                       int part_count) {
    if (!fetcher->is_one_stream) {
        fetch_share(fetcher, fetch_rate(size_bytes, part_count));
        return;
    }
    int line_count = (int)DIVIDE_UP(size_bytes, CACHE_LINE_BYTES);
    UNROLL for (int line = line_count * part / part_count;
                line < line_count * (part + 1) / part_count; line++)
        fetch_stream_line(block + STREAM_AHEAD_BYTES + line * CACHE_LINE_BYTES);
}
