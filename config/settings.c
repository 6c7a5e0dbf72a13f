#include "config/settings.h"

#include <limits.h>

#include "base/common.h"
#include "config/values.h"

bool settings_finish(Settings *settings, Error *error) {
    // llama-server's words for "automatic" and for "no GPU".
    settings->threads = MAX(settings->threads, 0);
    settings->parallel = MAX(settings->parallel, 0);
    if (!strcmp(settings->device, "none")) settings->device = "cpu";
    if (!cache_choice_check(&settings->cache, error)) return false;
    return !!settings->model + !!settings->hf_repo + !!settings->shape <= 1 ||
           error_set(error, ERROR_INVALID, "%s and %s both name a model; give only one",
                     settings->model ? "--model" : "--hf-repo",
                     settings->shape ? "--shape" : "--hf-repo");
}

bool settings_load_alike(const Settings *first, const Settings *second) {
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (setting->scope == SCOPE_LOAD && !value_is_equal(setting, first, second)) return false;
    }
    return true;
}

static PlacementOptions settings_placement(const Settings *settings) {
    PlacementOptions asked = {.host_expert_layer_count =
                                  settings->cpu_moe ? INT_MAX : settings->cpu_moe_layer_count,
                              .is_strict = !settings->fit};
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (!setting->place) continue;
        const char *text = *(const char *const *)((const char *)settings + setting->offset);
        if (text) setting->place(text, &asked, &(Error){0}); // it was checked when it was stored
    }
    return asked;
}

EngineOptions settings_engine_options(const Settings *settings) {
    return (EngineOptions){
        .device = settings->device,
        .placement = settings_placement(settings),
        .quantize = settings->quantize,
        .pooling = settings->pooling,
        .context_size = settings->context_size,
        .parallel = settings->parallel,
        .batch_rows = settings->batch_rows,
        .kv_memory_bytes = settings->kv_memory_bytes,
        .cache = settings->cache,
        .speculates = settings->command == COMMAND_SERVE && !settings->no_speculation,
        .no_prefix_cache = settings->no_prefix_cache,
    };
}

int settings_thread_count(const Settings *settings) {
    return settings->threads ? settings->threads : workers_default_count();
}
