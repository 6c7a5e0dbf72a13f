#include "engine/fit/planner.h"

#include "base/log.h"
#include "engine/fit/device_set.h"
#include "engine/fit/fit_copy.h"
#include "engine/model/drafts/drafts.h"

static void describe_model(EngineInfo *info, const Model *model) {
    const Program *program = &model->main->program;
    uint64_t format_bytes[ALL_FORMAT_COUNT] = {0};
    Format commonest = FORMAT_F32;
    const DraftPass *draft = &model->main->draft;
    for (int i = 1; i < (draft->kind ? draft->first_weight : program->weight_count); i++) {
        const Weight *weight = &program->weights[i];
        const WeightSource *source = weight_source(&model->main->weights, i);
        if (!source->tensor || source->takes != TAKES_VALUES) continue;
        info->parameter_count += (uint64_t)weight->row_count * weight->width;
        format_bytes[weight->format] += weight_bytes(weight);
        if (format_bytes[weight->format] > format_bytes[commonest]) commonest = weight->format;
    }
    info->architecture = model->config.architecture->name;
    info->format = FORMATS[commonest].name;
    info->vocabulary_size = model->main->vocabulary_size;
    info->generates = model->main->logits && !model_hears(model);
    info->is_encoder = architecture_is_encoder(model->config.architecture);
    info->readout = model->readout;
    info->forgets = program->recurrence.layer_count > 0;
    for (int i = 0; i < program->group_count; i++) info->forgets |= program->groups[i].window > 0;
    info->kv_bits = cache_mean_bits(program->cache_layers, program->cache_layer_count);
}

static void describe_drafter(EngineInfo *info, const ModelProgram *main) {
    info->drafter = main->draft.kind;
    for (int i = main->draft.first_weight; info->drafter && i < main->program.weight_count; i++)
        info->drafter_bytes += weight_bytes(&main->program.weights[i]);
}

// Settings are often given to all models at once, and an encoder has no use for those of a cache.
static EngineOptions options_for_encoder(EngineOptions options, const Model *model) {
    const ModelConfig *config = &model->config;
    // Whoever stretches its RoPE does mean this model, and gets any context that they ask for.
    bool is_stretched = options.stretch.factor && config->layers[0].rotation;
    int most = MAX(config->context_size, is_stretched ? options.context_size : 0);
    options.context_size = MIN(options.context_size ?: model->readout.usual_length ?: most, most);
    options.batch_rows = MAX(options.batch_rows ?: FIT_CHUNK_ROWS, options.context_size);
    options.cache = (CacheChoice){0};
    options.kv_memory_bytes = 0;
    return options;
}

// Nor has a model that hears a use for another context. Each of its places takes a memory.
static EngineOptions options_for_speech(EngineOptions options) {
    options.context_size = 0;
    options.parallel = options.parallel ?: ENGINE_DEFAULT_SPEECH_PARALLEL;
    options.batch_rows = MIN(options.batch_rows, SPEECH_POSITIONS);
    options.placement.limits_layers &= !options.placement.card_layer_count;
    return options;
}

static bool planner_fit(Planner planner, const EngineOptions *given, Error *error) {
    Model *model = planner.model;
    EngineInfo *info = planner.info;
    bool is_encoder = architecture_is_encoder(model->config.architecture);
    EngineOptions own = is_encoder           ? options_for_encoder(*given, model)
                        : model_hears(model) ? options_for_speech(*given)
                                             : *given;
    EngineOptions *options = &own;
    // A copy that nobody has asked for gets only the room that is left.
    bool copy_is_optional = model->main->draft.kind == DRAFT_SELF && !options->drafts.has_kinds;
    if (copy_is_optional) self_copy_remove(model->main);
    if (model->main->draft.kind == DRAFT_SELF && !self_copy_float_bytes(model->main))
        return error_set(error, ERROR_INVALID, "%s has no float weights to make a 4-bit copy of",
                         planner.checkpoint->path);
    if (!cache_choice_apply(&options->cache, BUFFER_ITEMS(&model->main->cache_layers, CacheLayer),
                            model_own_layer_count(model->main), error))
        return false;
    describe_model(info, model);
    info->adapter_count = planner.checkpoint->adapter_count;
    const char *name = planner.is_quiet ? NULL : planner.checkpoint->path;
    if ((name && !fit_check_context(&model->config, options->context_size, error)) ||
        !device_set_fit(model, name, options, planner.workers, info, planner.capacity, error) ||
        (copy_is_optional &&
         !fit_add_copy(model, options, planner.workers, info, planner.capacity, error)))
        return false;
    describe_drafter(info, model->main);
    return true;
}

static bool planner_build(Planner planner, const EngineOptions *given, bool avoids_fp8,
                          Error *error) {
    model_free(planner.model);
    *planner.info = (EngineInfo){0};
    ModelOptions options = {given->quantize,
                            given->context_size,
                            given->pooling,
                            given->stretch,
                            avoids_fp8,
                            .tower = given->tower,
                            .most_picture_tokens = given->most_picture_tokens,
                            .drafts = given->speculates ? &given->drafts : NULL};
    return model_build(planner.model, planner.checkpoint, &options, error);
}

// FP8 weights stay FP8 only if the whole model fits on devices that have kernels for them.
static bool planner_fit_or_convert(Planner planner, const EngineOptions *given, Error *error) {
    if (planner.model->config.latent.size && !cache_choice_is_plain(&given->cache))
        log_warning("%s keeps its KV pages as f16: latent attention takes no other type",
                    planner.checkpoint->path);
    if (!model_has_fp8(planner.model)) return planner_fit(planner, given, error);
    return planner_fit(planner, given, &(Error){0}) ||
           (planner_build(planner, given, true, error) && planner_fit(planner, given, error));
}

// A head that nobody has asked for must not change where the model runs or in what format, since
// that changes its bits; nor leave it too little context.
static bool planner_plan_with_drafter(Planner planner, const EngineOptions *given, Error *error) {
    if (!planner_build(planner, given, false, error)) return false;
    DraftKind kind = planner.model->main->draft.kind;
    if (!draft_is_head(kind) || given->drafts.has_kinds)
        return planner_fit_or_convert(planner, given, error);
    EngineOptions without = *given;
    without.drafts.has_kinds = true;
    if (!planner_build(planner, &without, false, error) ||
        !planner_fit_or_convert(planner, &without, error))
        return false;
    EngineInfo plain = *planner.info;
    bool avoids_fp8 = !model_has_fp8(planner.model);
    planner.is_quiet = true;
    Error problem = {0};
    if (planner_build(planner, given, avoids_fp8, &problem) &&
        planner_fit(planner, given, &problem) && fit_is_placed_alike(&plain, planner.info) &&
        planner.info->context_size >= MIN(plain.context_size, FIT_USEFUL_CONTEXT))
        return true;
    if (problem.kind == ERROR_MEMORY) return error_memory(error);
    log_warning("%s leaves no room for its %s head; --spec-type draft-%s makes room",
                planner.checkpoint->path, draft_kind_name(kind),
                kind == DRAFT_EAGLE3 ? "eagle3" : "mtp");
    return planner_build(planner, &without, avoids_fp8, error) &&
           planner_fit(planner, &without, error);
}

static bool planner_check_context(Planner planner, const EngineOptions *given, Error *error) {
    const EngineInfo *info = planner.info;
    return given->kv_memory_bytes || !fit_is_cramped(info, given) ||
           error_set(
               error, ERROR_UNAVAILABLE,
               "its tower would leave room for a context of only %d tokens; give -c to take it",
               info->context_size);
}

// A tower that nobody has asked for must not keep a model from answering text.
bool planner_plan(Planner planner, const EngineOptions *given, Error *error) {
    if (!given->tower || given->needs_tower)
        return planner_plan_with_drafter(planner, given, error);
    Error problem = {0};
    if (planner_plan_with_drafter(planner, given, &problem) &&
        planner_check_context(planner, given, &problem))
        return true;
    EngineOptions options = *given;
    options.tower = NULL;
    if (problem.kind == ERROR_MEMORY) return error_memory(error);
    if (!planner_plan_with_drafter(planner, &options, error)) return false;
    log_warning("%s reads only text: %s", planner.checkpoint->path, problem.message);
    return true;
}
