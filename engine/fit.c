#include "engine/fit.h"

#include <inttypes.h>

#include "base/common.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/scheduler.h"

enum {
    DEFAULT_BATCH_ROWS = 512,
    LEAST_OUTPUTS = 64,  // so that scoring a prompt goes in tiles of a useful size
    LEAST_CONTEXT = 256, // a model that would get less, unasked, does not fit
    MAX_PAGES = 1 << 24,
    POOL_SHARE_OF_HOST = 4, // beyond one longest sequence, the pool takes at most a quarter
    CARD_MARGIN_SHARE = 8, // or all but an eighth of what is left of a card, which has no other use
};

bool fit_check_context(const ModelConfig *config, int wanted, Error *error) {
    if (wanted <= config->context_size) return true;
    if (config->architecture->learned_positions || wanted > MAX_DIMENSION) {
        return error_set(error, ERROR_INVALID,
                         "a context of %d tokens is more than the %d positions that the model has",
                         wanted, config->context_size);
    }
    log_warning("the context of %d tokens is longer than the %d that the model was trained for",
                wanted, config->context_size);
    return true;
}

static void fit_find_place(EngineInfo *info, const Device *device, const EngineOptions *options) {
    info->place = device->card;
    if (info->place == PLACE_HOST) {
        info->place_bytes = options->memory_bytes ? options->memory_bytes : machine_free_bytes("");
    } else {
        info->place_bytes = MIN(device->card_bytes, options->card_limit_bytes ?: UINT64_MAX);
    }
    const Claims *claims = &options->claims[info->place];
    info->shared_bytes = info->place_bytes - MIN(info->place_bytes, claims->pinned_bytes);
    info->sharer_count = MAX(claims->sharer_count, 1);
}

// The longest context, in whole pages, that a pool holds.
static int fit_longest_context(const Program *program, const Capacity *capacity,
                               size_t page_count) {
    int pages = 0;
    for (int step = MAX_DIMENSION / PAGE_TOKENS; step; step /= 2) {
        if (scheduler_least_pages(program, capacity, (pages + step) * PAGE_TOKENS) <= page_count)
            pages += step;
    }
    return pages * PAGE_TOKENS;
}

static uint64_t fit_left_bytes(const EngineInfo *info) {
    return info->shared_bytes - MIN(info->weight_bytes + info->work_bytes, info->shared_bytes);
}

// The pages that a pool of no given size may take. Each model that shares the memory has an equal
// part; one whose weights alone fill its part still gets some of the rest.
static uint64_t fit_room_in_pages(const EngineInfo *info) {
    uint64_t fixed_bytes = info->shared_bytes - fit_left_bytes(info);
    uint64_t part_bytes = MAX(info->shared_bytes / (uint64_t)info->sharer_count, fixed_bytes);
    uint64_t rest_bytes = fit_left_bytes(info) / (2 * (uint64_t)info->sharer_count);
    return MAX(part_bytes - fixed_bytes, rest_bytes) / info->page_bytes;
}

static uint64_t fit_ample_bytes(const EngineInfo *info) {
    if (info->place == PLACE_HOST) return info->shared_bytes / POOL_SHARE_OF_HOST;
    return fit_left_bytes(info) - fit_left_bytes(info) / CARD_MARGIN_SHARE;
}

// The pool always holds one longest sequence. Of the pool and the context, one that was not given
// yields.
static bool fit_choose_pool(EngineInfo *info, const Program *program, const Capacity *capacity,
                            const EngineOptions *options, Error *error) {
    uint64_t longest = scheduler_least_pages(program, capacity, info->context_size);
    uint64_t count = options->kv_memory_bytes / info->page_bytes;
    if (!options->kv_memory_bytes) {
        uint64_t least =
            scheduler_least_pages(program, capacity, options->context_size ?: LEAST_CONTEXT);
        count = fit_ample_bytes(info) / info->page_bytes;
        uint64_t with_snapshots = longest + (uint64_t)MARK_COUNT * capacity->state_page_count;
        count = MAX(longest, MIN(count, with_snapshots * (uint64_t)info->parallel));
        count = MIN(count, fit_room_in_pages(info));
        count = MAX(count, MIN(least, longest));
    }
    info->page_count = MIN(count, MAX_PAGES);
    if (info->page_count >= longest) return true;
    int held = fit_longest_context(program, capacity, info->page_count);
    if (options->context_size || !held) {
        return error_set(error, ERROR_INVALID,
                         "the KV memory holds %d tokens, and a context of %d needs %" PRIu64
                         " MiB of it",
                         held, info->context_size, DIVIDE_UP(longest * info->page_bytes, 1 << 20));
    }
    info->context_size = held;
    return true;
}

bool fit_choose(const Model *model, const Device *device, const EngineOptions *options,
                EngineInfo *info, Capacity *capacity, Error *error) {
    info->device = device->name;
    info->parallel = options->parallel ? options->parallel : ENGINE_DEFAULT_PARALLEL;
    info->trained_context_size = model->config.context_size;
    info->context_size = options->context_size ?: info->trained_context_size;
    *capacity =
        (Capacity){.row_count = options->batch_rows ? options->batch_rows : DEFAULT_BATCH_ROWS,
                   .output_count = MAX(info->parallel, LEAST_OUTPUTS)};
    Footprint footprint = device->functions->footprint(&model->program, capacity);
    info->weight_bytes = footprint.weight_bytes;
    info->work_bytes = footprint.work_bytes;
    info->page_bytes = footprint.page_bytes;
    capacity->state_page_count = state_page_count(&model->program.recurrence, info->page_bytes);
    fit_find_place(info, device, options);
    if (!fit_choose_pool(info, &model->program, capacity, options, error)) return false;
    info->least_page_count = scheduler_least_pages(&model->program, capacity, info->context_size);
    capacity->context_size = info->context_size;
    capacity->page_count = (int)info->page_count;
    return true;
}

bool fit_check(const EngineInfo *info, const EngineOptions *options, Error *error) {
    bool is_on_host = info->place == PLACE_HOST;
    uint64_t most_bytes = info->place_bytes + (is_on_host ? options->spare_bytes : 0);
    if (engine_awake_bytes(info) <= most_bytes) return true;
    return error_set(error, ERROR_INVALID,
                     "the model does not fit%s%s: it needs %.1f MiB (%.1f for weights, %.1f for a "
                     "batch, %.1f for KV pages with a context of %d), and there are %.1f MiB",
                     is_on_host ? "" : " on ", is_on_host ? "" : info->device,
                     mebibytes(engine_awake_bytes(info)), mebibytes(info->weight_bytes),
                     mebibytes(info->work_bytes), mebibytes(info->page_count * info->page_bytes),
                     info->context_size, mebibytes(most_bytes));
}
