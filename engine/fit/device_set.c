#include "engine/fit/device_set.h"

#include <stdio.h>
#include <strings.h>

#include "base/log.h"
#include "engine/fit/fit.h"
#include "kernels/registry/registry.h"

typedef struct {
    Device *host, *devices[MAX_SHARES - 1];
    int count;
    bool takes_all;
} Opened;

static bool open_listed(Opened *opened, const char *list, Workers *workers, Error *error) {
    bool has_card = false;
    for (Text rest = text_of(list); rest.size;) {
        Text item = text_trim(text_take_until(&rest, ','));
        if (!item.size) continue;
        if (opened->count == COUNT_OF(opened->devices))
            return error_set(error, ERROR_INVALID, "a model can be on at most %zu devices",
                             COUNT_OF(opened->devices));
        char name[64];
        snprintf(name, sizeof name, "%.*s", TEXT_ARGS(item));
        Device *device = device_open(name, workers, error);
        if (!device) return false;
        opened->devices[opened->count++] = device;
        has_card |= device->card != PLACE_HOST;
    }
    if (!opened->count) return error_set(error, ERROR_INVALID, "\"%s\" names no device", list);
    opened->takes_all = true;
    return !has_card || (opened->host = device_open("cpu", workers, error));
}

static bool opened_fit(const Opened *opened, const Model *model, const EngineOptions *options,
                       EngineInfo *info, Capacity *capacity, Error *error) {
    DeviceSet set = {opened->host, .count = opened->count, .takes_all = opened->takes_all};
    for (int i = 0; i < opened->count; i++) set.devices[i] = opened->devices[i];
    if (!model_has_fp8(model)) return fit_choose(model, &set, options, info, capacity, error);
    bool has_kernels = true;
    for (int i = 0; i < opened->count; i++)
        has_kernels &= device_takes_fp8(opened->devices[i]->name);
    if (has_kernels && !fit_choose(model, &set, options, info, capacity, error)) return false;
    if (has_kernels && !(opened->host && info->placement.shares[0].place == PLACE_HOST))
        return true;
    return error_set(error, ERROR_UNSUPPORTED, "only CUDA cards take FP8 weights");
}

static bool placement_has_split(const PlacementOptions *asked) {
    for (size_t i = 0; i < COUNT_OF(asked->split); i++) {
        if (asked->split[i] > 0) return true;
    }
    return false;
}

// Whether the host has more of the model than was asked for, or pinned models are in its way.
static bool has_spilled(const EngineInfo *info, const PlacementOptions *asked) {
    const Placement *placement = &info->placement;
    int asked_count =
        asked->limits_layers ? MAX(0, info->layer_count - asked->card_layer_count) : 0;
    int last = placement->shares[placement->share_count - 1].place;
    return engine_awake_bytes(info, last) > info->budgets[last].shared_bytes ||
           placement->host_expert_layer_count > asked->host_expert_layer_count ||
           (placement->shares[0].place == PLACE_HOST &&
            placement->shares[0].layer_count > asked_count);
}

static bool fit_to_named(const char *name, const Model *model, const EngineOptions *options,
                         Workers *workers, EngineInfo *info, Capacity *capacity, bool *had_card,
                         Error *error) {
    Opened opened = {0};
    bool is_open = open_listed(&opened, name, workers, error);
    bool ok = is_open && opened_fit(&opened, model, options, info, capacity, error);
    *had_card = opened.host != NULL;
    bool has_split = placement_has_split(&options->placement);
    if (*had_card && opened.count == 1 && device_is_any_card(name) &&
        (has_split || !ok || has_spilled(info, &options->placement) ||
         fit_is_cramped(info, options))) {
        opened.count +=
            device_open_others(opened.devices[0], opened.devices + 1, COUNT_OF(opened.devices) - 1);
        opened.takes_all = has_split;
        if (opened.count > 1) ok = opened_fit(&opened, model, options, info, capacity, error);
    }
    device_close(opened.host);
    for (int i = 0; i < opened.count; i++) device_close(opened.devices[i]);
    return ok;
}

bool device_set_fit(const Model *model, const char *name, const EngineOptions *options,
                    Workers *workers, EngineInfo *info, Capacity *capacity, Error *error) {
    const PlacementOptions *asked = &options->placement;
    const char *device = options->device ?: "auto";
    if (asked->limits_layers && !asked->card_layer_count && device_names_card(device))
        device = "cpu";
    Error problem;
    bool had_card,
        ok = fit_to_named(device, model, options, workers, info, capacity, &had_card, &problem);
    if (!ok && had_card && !strcasecmp(device, "auto") && problem.kind != ERROR_MEMORY &&
        !model_has_fp8(model)) {
        Error on_host;
        ok = fit_to_named("cpu", model, options, workers, info, capacity, &had_card, &on_host);
        if (ok && name) log_warning("%s runs on the CPU: %s", name, problem.message);
        if (!ok && on_host.kind == ERROR_MEMORY) problem = on_host;
    }
    if (!ok) *error = problem;
    if (ok && name && fit_is_cramped(info, options))
        log_warning("%s gets a context of only %d tokens, since %s%s", name, info->context_size,
                    options->kv_memory_bytes ? "--kv-memory holds no more" : "memory is short",
                    model->config.latent.size ? "" : "; a smaller --kv-type gives more");
    return ok;
}
