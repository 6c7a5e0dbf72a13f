#include "engine/fit.h"

#include <inttypes.h>

#include "base/common.h"
#include "base/log.h"
#include "base/machine.h"

enum {
    DEFAULT_BATCH_ROWS = 512,
    LEAST_OUTPUTS = 64,  // so that scoring a prompt goes in tiles of a useful size
    LEAST_CONTEXT = 256, // a model that would get less, unasked, does not fit
    MAX_PAGES = 1 << 24,
    POOL_SHARE_OF_MEMORY = 4, // beyond one longest sequence, the pool takes at most a quarter
    BYTES_PER_ACTIVATION = 7, // a float, and its forms in int8
};

static bool fit_choose_context(EngineInfo *info, const ModelConfig *config, int wanted,
                               Error *error) {
    info->trained_context_size = config->context_size;
    info->context_size = wanted ? wanted : config->context_size;
    if (info->context_size <= config->context_size) return true;
    if (config->architecture->learned_positions || wanted > MAX_DIMENSION) {
        return error_set(error, ERROR_INVALID,
                         "a context of %d tokens is more than the %d positions that the model has",
                         wanted, config->context_size);
    }
    log_warning("the context of %d tokens is longer than the %d that the model was trained for",
                wanted, config->context_size);
    return true;
}

static uint64_t fit_work_bytes(const Program *program, const Capacity *capacity) {
    uint64_t count = 0;
    for (int i = 0; i < program->activation_count; i++) {
        const Activation *activation = &program->activations[i];
        count += (uint64_t)activation->width *
                 (uint64_t)(activation->selected ? capacity->output_count : capacity->row_count);
    }
    return count * BYTES_PER_ACTIVATION;
}

static uint64_t fit_pages_for(int token_count, int group_count) {
    return DIVIDE_UP((uint64_t)token_count, PAGE_TOKENS) * (uint64_t)group_count;
}

// The pages that a pool of no given size may take. Each model that shares the memory has an equal
// part; one whose weights alone fill its part still gets some of the rest.
static uint64_t fit_room_in_pages(const EngineInfo *info, uint64_t memory_bytes, int sharer_count) {
    uint64_t fixed_bytes = MIN(info->weight_bytes + info->work_bytes, memory_bytes);
    uint64_t part_bytes = MAX(memory_bytes / (uint64_t)sharer_count, fixed_bytes);
    uint64_t rest_bytes = (memory_bytes - fixed_bytes) / (2 * (uint64_t)sharer_count);
    return MAX(part_bytes - fixed_bytes, rest_bytes) / info->page_bytes;
}

// The pool always holds one longest sequence. Of the pool and the context, one that was not given
// yields.
static bool fit_choose_pool(EngineInfo *info, int group_count, const EngineOptions *options,
                            uint64_t memory_bytes, Error *error) {
    uint64_t longest = fit_pages_for(info->context_size, group_count);
    uint64_t count = options->kv_memory_bytes / info->page_bytes;
    if (!options->kv_memory_bytes) {
        uint64_t least = fit_pages_for(
            options->context_size ? options->context_size : LEAST_CONTEXT, group_count);
        count = memory_bytes / POOL_SHARE_OF_MEMORY / info->page_bytes;
        count = MAX(longest, MIN(count, longest * (uint64_t)info->parallel));
        count = MIN(count, fit_room_in_pages(info, memory_bytes, MAX(options->sharer_count, 1)));
        count = MAX(count, MIN(least, longest));
    }
    info->page_count = MIN(count, MAX_PAGES);
    if (info->page_count >= longest) return true;
    int held = (int)(info->page_count / (size_t)group_count * PAGE_TOKENS);
    if (options->context_size || !held) {
        return error_set(error, ERROR_INVALID,
                         "the KV memory holds %d tokens, and a context of %d needs %" PRIu64
                         " MiB of it",
                         held, info->context_size, DIVIDE_UP(longest * info->page_bytes, 1 << 20));
    }
    info->context_size = held;
    return true;
}

static bool fit_check(const EngineInfo *info, uint64_t memory_bytes, Error *error) {
    if (engine_awake_bytes(info) <= memory_bytes) return true;
    return error_set(error, ERROR_INVALID,
                     "the model does not fit: it needs %.1f MiB (%.1f for weights, %.1f for a "
                     "batch, %.1f for KV pages with a context of %d), and there are %.1f MiB",
                     mebibytes(engine_awake_bytes(info)), mebibytes(info->weight_bytes),
                     mebibytes(info->work_bytes), mebibytes(info->page_count * info->page_bytes),
                     info->context_size, mebibytes(memory_bytes));
}

bool fit_choose(const Model *model, const EngineOptions *options, EngineInfo *info,
                Capacity *capacity, Error *error) {
    uint64_t memory_bytes = options->memory_bytes ? options->memory_bytes : machine_free_bytes("");
    info->parallel = options->parallel ? options->parallel : ENGINE_DEFAULT_PARALLEL;
    *capacity =
        (Capacity){.row_count = options->batch_rows ? options->batch_rows : DEFAULT_BATCH_ROWS,
                   .output_count = MAX(info->parallel, LEAST_OUTPUTS)};
    info->work_bytes = fit_work_bytes(&model->program, capacity);
    if (!fit_choose_context(info, &model->config, options->context_size, error) ||
        !fit_choose_pool(info, model->program.group_count, options, memory_bytes, error))
        return false;
    capacity->context_size = info->context_size;
    capacity->page_count = (int)info->page_count;
    return fit_check(info, memory_bytes + options->spare_bytes, error);
}
