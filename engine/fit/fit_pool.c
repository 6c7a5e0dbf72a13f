// How many pages the pool gets, and how long a context. A page has a part in each share, so the
// place that is shortest of memory decides.
#include <inttypes.h>

#include "engine/fit/fit.h"
#include "engine/kv/sequence.h"

enum {
    MAX_PAGES = 1 << 24,
    POOL_SHARE_OF_HOST = 4, // beyond one longest sequence, the pool takes at most a quarter
    CARD_MARGIN_SHARE = 8, // or all but an eighth of what is left of a card, which has no other use
};

// The longest context, in whole pages, that a pool holds.
static int fit_longest_context(const Program *program, const Capacity *capacity,
                               size_t page_count) {
    int pages = 0;
    for (int step = MAX_DIMENSION / PAGE_TOKENS; step; step /= 2) {
        if (cache_least_pages(program, capacity, (pages + step) * PAGE_TOKENS) <= page_count)
            pages += step;
    }
    return pages * PAGE_TOKENS;
}

// In pages, for a pool of no given size.
typedef struct {
    uint64_t ample; // more would be of little use
    uint64_t most;
} PoolLimits;

// Each model that shares a place has an equal part; one whose weights alone fill its part still
// gets some of the rest.
static PoolLimits fit_pool_limits(const EngineInfo *info) {
    PoolLimits limits = {MAX_PAGES, MAX_PAGES};
    for (int place = 0; place < PLACE_COUNT; place++) {
        Footprint footprint = placement_footprint(&info->placement, place);
        if (!footprint.page_bytes) continue;
        const Budget *budget = &info->budgets[place];
        uint64_t fixed_bytes = MIN(footprint_bytes(footprint, 0), budget->shared_bytes);
        uint64_t left_bytes = budget->shared_bytes - fixed_bytes,
                 sharer_count = (uint64_t)budget->sharer_count;
        uint64_t part_bytes = MAX(budget->shared_bytes / sharer_count, fixed_bytes);
        uint64_t most_bytes = MAX(part_bytes - fixed_bytes, left_bytes / (2 * sharer_count));
        uint64_t ample_bytes = place == PLACE_HOST ? budget->shared_bytes / POOL_SHARE_OF_HOST
                                                   : left_bytes - left_bytes / CARD_MARGIN_SHARE;
        limits.ample = MIN(limits.ample, ample_bytes / footprint.page_bytes);
        limits.most = MIN(limits.most, most_bytes / footprint.page_bytes);
    }
    return limits;
}

// The pool always holds one longest sequence. Of the pool and the context, one that was not given
// yields.
bool fit_size_pool(EngineInfo *info, const Program *program, const EngineOptions *options,
                   int least_context, Capacity *capacity, Error *error) {
    Footprint whole = placement_footprint(&info->placement, -1);
    info->weight_bytes = whole.weight_bytes;
    info->work_bytes = whole.work_bytes;
    info->page_bytes = whole.page_bytes;
    info->context_size = options->context_size ?: info->trained_context_size;
    uint64_t longest = cache_least_pages(program, capacity, info->context_size);
    uint64_t count = options->kv_memory_bytes / MAX(1, info->page_bytes);
    if (info->is_encoder) { // one step's: each of its sequences ends inside a page, and has one to
                            // spare
        count = DIVIDE_UP(capacity->row_count, PAGE_TOKENS) + 2 * (uint64_t)info->parallel;
        count *= program->group_count;
    } else if (!options->kv_memory_bytes) {
        PoolLimits limits = fit_pool_limits(info);
        uint64_t least =
            cache_least_pages(program, capacity, options->context_size ?: least_context);
        uint64_t with_snapshots = longest + (uint64_t)MARK_COUNT * capacity->state_page_count;
        count = MAX(longest, MIN(limits.ample, with_snapshots * (uint64_t)info->parallel));
        count = MAX(MIN(count, limits.most), MIN(least, longest));
    }
    info->page_count = MIN(count, MAX_PAGES);
    if (info->page_count < longest) {
        int held = fit_longest_context(program, capacity, info->page_count);
        if (options->context_size || !held || program_memory_size(program)) {
            return error_set(
                error, ERROR_INVALID,
                "the KV memory holds %d tokens, and a context of %d needs %" PRIu64 " MiB of it",
                held, info->context_size, DIVIDE_UP(longest * info->page_bytes, 1 << 20));
        }
        info->context_size = held;
    }
    info->least_page_count = cache_least_pages(program, capacity, info->context_size);
    capacity->context_size = info->context_size;
    capacity->page_count = (int)info->page_count;
    return true;
}
