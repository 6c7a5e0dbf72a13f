#include "engine/fit/fit_copy.h"

#include "engine/fit/device_set.h"
#include "engine/model/drafts/drafts.h"

// Smaller models wait for the cache or for kernels to start, and not for memory.
enum { LEAST_FLOAT_BYTES = 128 << 20 };

// It keeps within the model's equal part of each place, so it sends no other model to sleep.
static bool leaves_room(const EngineInfo *plain, const EngineInfo *info) {
    for (int place = 0; place < PLACE_COUNT; place++) {
        const Budget *budget = &info->budgets[place];
        if (engine_is_in(info, place) &&
            engine_awake_bytes(info, place) > budget->shared_bytes / (uint64_t)budget->sharer_count)
            return false;
    }
    return info->context_size == plain->context_size && 2 * info->page_count >= plain->page_count;
}

bool fit_add_copy(Model *model, const EngineOptions *options, Workers *workers, EngineInfo *info,
                  Capacity *capacity, Error *error) {
    uint64_t float_bytes = self_copy_float_bytes(model->main);
    if (options->wakes_often || model->readout.kind ||
        float_bytes < MAX(LEAST_FLOAT_BYTES, info->weight_bytes / 2))
        return true;
    if (!self_copy_add(model->main, error)) return false;
    EngineInfo tried = *info;
    Capacity tried_capacity;
    Error problem = {0};
    if (device_set_fit(model, NULL, options, workers, &tried, &tried_capacity, &problem) &&
        fit_is_placed_alike(info, &tried) && leaves_room(info, &tried)) {
        *info = tried, *capacity = tried_capacity;
    } else {
        self_copy_remove(model->main);
    }
    return problem.kind != ERROR_MEMORY || error_memory(error);
}
