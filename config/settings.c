#include "config/settings.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/common.h"
#include "config/draft_types.h"
#include "config/model_reference.h"
#include "config/values.h"
#include "engine/load/overrides.h"
#include "engine/model/drafts/kind.h"

bool settings_finish(Settings *settings, Error *error) {
    // llama-server's words for "automatic" and for "no GPU".
    settings->threads = MAX(settings->threads, 0);
    settings->parallel = MAX(settings->parallel, 0);
    settings->image_max_tokens = MAX(settings->image_max_tokens, 0);
    if (!strcmp(settings->device, "none")) settings->device = "cpu";
    if (!cache_choice_check(&settings->cache, error)) return false;
    return !!settings->model + !!settings->hf_repo + !!settings->shape <= 1 ||
           error_set(error, ERROR_INVALID, "%s and %s both name a model; give only one",
                     settings->model ? "--model" : "--hf-repo",
                     settings->shape ? "--shape" : "--hf-repo");
}

bool settings_is_path(const char *typed) {
    ModelReference reference;
    if (!access(typed, F_OK) || strchr("/.~", *typed)) return true;
    // As in models/missing, where the folder is there.
    char folder[NAME_MAX + 2];
    snprintf(folder, sizeof folder, "%.*s/", (int)strcspn(typed, "/"), typed);
    if (!access(folder, F_OK)) return true;
    if (!model_reference_parse(text_of(typed), &reference, &(Error){0}))
        return !strpbrk(typed, ":@");
    return !*reference.selector &&
           value_is_among(".gguf|.safetensors|.bin|.pt", strrchr(typed, '.') ?: "");
}

bool settings_name_model(Settings *settings, const char *typed, Error *error) {
    if (!settings_is_path(typed)) {
        settings->hf_repo = typed;
        return model_reference_parse(text_of(typed), &(ModelReference){0}, error);
    }
    settings->model = typed;
    return !access(typed, F_OK) || error_errno(error, "cannot open %s", typed);
}

bool settings_join_reference(Settings *settings, Arena *arena, Error *error) {
    if (!settings->hf_file && !settings->revision) return true;
    ModelReference reference = {0};
    if (settings->hf_repo && !model_reference_parse(text_of(settings->hf_repo), &reference, error))
        return false;
    if (!reference.fits_hub)
        return error_set(error, ERROR_INVALID,
                         "%s needs a single model on Hugging Face beside it; name each of several "
                         "as OWNER/REPO@REVISION:FILE",
                         settings->hf_file ? "--hf-file" : "--revision");
    // With a revision, the name cannot be taken for one of Ollama's.
    const char *revision = settings->revision ?: *reference.revision ? reference.revision : "main";
    const char *selector = settings->hf_file ?: reference.selector;
    settings->hf_file = settings->revision = NULL;
    settings->hf_repo =
        arena_printf(arena, "%s%s%s@%s%s%s", reference.host, *reference.host ? "/" : "",
                     reference.repository, revision, *selector ? ":" : "", selector);
    return settings->hf_repo || error_memory(error);
}

bool settings_load_alike(const Settings *first, const Settings *second) {
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (setting->scope == SCOPE_LOAD && !value_is_equal(setting, first, second)) return false;
    }
    return !strcmp(first->projector ?: "", second->projector ?: "") &&
           first->projector_stamp == second->projector_stamp &&
           !strcmp(first->drafter ?: "", second->drafter ?: "") &&
           first->drafter_stamp == second->drafter_stamp;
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

// As in llama-server, 0 and -1 leave a number to the model.
static Stretch settings_stretch(const Settings *settings) {
    const Stretch *given = &settings->stretch;
    const char *name = settings->rope_scaling ?: "";
    StretchKind kind = value_is_among("none", name)                               ? STRETCH_NONE
                       : given->extrapolation == 0                                ? STRETCH_LINEAR
                       : given->extrapolation > 0 || value_is_among("yarn", name) ? STRETCH_YARN
                       : *name                                                    ? STRETCH_LINEAR
                               : STRETCH_UNSTATED;
    double inverse = settings->rope_frequency_scale > 0 ? 1 / settings->rope_frequency_scale : 0;
    return (Stretch){kind,
                     fmax(given->base, 0),
                     fmax(given->factor, 0) ?: inverse,
                     fmax(given->original_context, 0),
                     fmax(given->fast_turns, 0),
                     fmax(given->slow_turns, 0),
                     fmax(given->extrapolation, 0),
                     fmax(given->attention_factor, 0)};
}

static bool checkpoint_check_is_model(const Checkpoint *checkpoint, Error *error) {
    if (!refuse_head_as_model(checkpoint, error))
        return error_prefix(error, "%s", checkpoint->path);
    return !text_is(json_text(json_get(checkpoint->metadata, "general.architecture")), "clip") ||
           error_set(error, ERROR_INVALID,
                     "%s is a projector: give it to --mmproj, beside its model", checkpoint->path);
}

Checkpoint *settings_open_checkpoint(const Settings *settings, const char *path, Error *error) {
    Checkpoint *checkpoint = checkpoint_open(path, error);
    if (!checkpoint || (checkpoint_check_is_model(checkpoint, error) &&
                        overrides_apply(checkpoint, settings->overrides, error)))
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

bool settings_speculate(const Settings *settings) {
    return settings->command != COMMAND_BENCH && !settings->no_speculation &&
           settings->most_draft_count != 0 && !(settings->draft_types & DRAFT_TYPES_NONE);
}

bool settings_allow_head(const Settings *settings, CompanionKind kind) {
    DraftOptions drafts = draft_types_options(settings->draft_types);
    return drafts.kinds ? drafts.kinds >> (kind == COMPANION_MTP ? DRAFT_MTP : DRAFT_EAGLE3) & 1
                        : !drafts.has_kinds || draft_is_named(settings->draft);
}

// An EAGLE-3 head is somebody else's work, and is used only on request.
bool settings_want_companion(const Settings *settings, CompanionKind kind) {
    if (kind == COMPANION_PROJECTOR) return !settings->mmproj && !settings->no_mmproj;
    return settings_speculate(settings) && !draft_is_named(settings->draft) &&
           settings_allow_head(settings, kind) &&
           (kind == COMPANION_MTP || settings->draft_types >> DRAFT_EAGLE3 & 1);
}

static DraftOptions settings_drafts(const Settings *settings) {
    DraftOptions drafts = draft_types_options(settings->draft_types);
    drafts.most_count = MAX(settings->most_draft_count, 0);
    drafts.least_count = MIN(settings->forced_draft_count, drafts.most_count ?: INT_MAX);
    return drafts;
}

EngineOptions settings_engine_options(const Settings *settings) {
    return (EngineOptions){
        .device = settings->device,
        .placement = settings_placement(settings),
        .quantize = settings->quantize,
        .pooling = settings->pooling,
        .context_size = settings->context_size,
        .stretch = settings_stretch(settings),
        .parallel = settings->parallel,
        .batch_rows = settings->batch_rows,
        .kv_memory_bytes = settings->kv_memory_bytes,
        .cache = settings->cache,
        .speculates = settings_speculate(settings),
        .drafts = settings_drafts(settings),
        .no_prefix_cache = settings->no_prefix_cache,
    };
}

int settings_thread_count(const Settings *settings) {
    return settings->threads ? settings->threads : workers_default_count();
}
