#include "engine/model/model.h"

#include <stdlib.h>

#include "base/log.h"
#include "engine/model/drafts/drafts.h"
#include "engine/model/drafts/head.h"
#include "engine/model/families/list.h"
#include "engine/model/weights/unread_tensors.h"

static bool build_programs(Model *model, Weights *weights, DraftKind drafter) {
    const Architecture *architecture = model->config.architecture;
    void (*const describe[PROGRAM_KIND_COUNT])(Builder *) = {
        [PROGRAM_DECODER] = architecture->decoder,
        [PROGRAM_ENCODER] = architecture->encoder,
    };
    const WeightList *lists[PROGRAM_KIND_COUNT];
    int count = 0;
    Adapters adapters;
    adapters_start(&adapters, weights);
    for (ProgramKind kind = 0; kind < PROGRAM_KIND_COUNT; kind++) {
        if (!describe[kind]) continue;
        ModelProgram *program = &model->programs[kind];
        Builder builder = {kind, &model->config, &model->readout, weights, &adapters, program};
        if (kind == PROGRAM_DECODER && drafter != DRAFT_SELF) program->draft.kind = drafter;
        builder_start(&builder);
        Head head;
        if (draft_is_head(program->draft.kind)) head_start(&head, &builder, model->draft_config);
        describe[kind](&builder);
        if (builder.head) head_describe(&builder);
        if (!program->logits) program->draft.kind = DRAFT_NONE;
        if (program->draft.kind == DRAFT_MODEL) draft_model_describe(&builder, model->draft_config);
        builder_finish(&builder);
        model->main = model->main ?: program;
        lists[count++] = &program->weights;
    }
    adapters_finish(&adapters);
    refuse_unread_tensors(weights, lists, count);
    return weights_ok(weights) && (drafter != DRAFT_SELF || !model->main->logits ||
                                   self_copy_add(model->main, weights->error));
}

static bool build_tower(Model *model, const ModelOptions *options, const Weights *weights) {
    model->tower = malloc(sizeof *model->tower);
    if (!model->tower) return error_memory(weights->error);
    return tower_build(model->tower, &model->programs[PROGRAM_TOWER], options->tower,
                       &model->config, options->most_picture_tokens,
                       weights->quantizes && !format_is_float(weights->quantize), weights->error) ||
           error_prefix(weights->error, "the tower in %s", options->tower->path);
}

static bool check_tower_fits(const Model *model, Error *error) {
    return !model->tower || model->main->takes_pictures ||
           error_set(error, ERROR_UNSUPPORTED, "a %s model takes no pictures",
                     model->config.architecture->name);
}

// What only a model of text may have: a readout, a tower and a drafter.
static bool add_extras(Model *model, const ModelOptions *options, const Weights *weights,
                       DraftKind *drafter) {
    return readout_read(&model->readout, &model->config, options->pooling,
                        weights_tensor(weights, "cls.output"), weights->error) &&
           (!options->tower || build_tower(model, options, weights)) &&
           (!options->drafts || drafter_find(model, options->drafts, drafter, weights->error));
}

// `drafter` is the kind that was chosen, even if this fails.
static bool build(Model *model, const Checkpoint *checkpoint, const ModelOptions *options,
                  DraftKind *drafter, Error *error) {
    *model = (Model){0};
    Weights weights = {&model->config, .avoids_fp8 = options->avoids_fp8, .layer = NO_LAYER,
                       .error = error};
    if (!weights_set_quantize(&weights, options->quantize)) return false;
    if (!refuse_head_as_model(checkpoint, error)) return false;
    const Architecture *architecture =
        options->architecture ?: architecture_find(checkpoint, error);
    bool ok = architecture &&
              config_read(&model->config, architecture, checkpoint,
                          &(ConfigOptions){options->context_size, options->stretch}, error);
    // Whisper was trained in F16, though some of its folders have twice the bits.
    if (model_hears(model) && !weights.quantizes) weights_set_quantize(&weights, "f16");
    ok = ok && (model_hears(model) || add_extras(model, options, &weights, drafter)) &&
         build_programs(model, &weights, *drafter) && check_tower_fits(model, error);
    if (!ok) return false;
    model->readout.width = model->main->program.activations[model->main->readout].width;
    return true;
}

// An MTP layer that nobody has asked for must not keep its model from loading.
bool model_build(Model *model, const Checkpoint *checkpoint, const ModelOptions *options,
                 Error *error) {
    DraftKind drafter = DRAFT_NONE;
    if (build(model, checkpoint, options, &drafter, error)) return true;
    if (drafter != DRAFT_MTP || checkpoint->drafter || options->drafts->has_kinds ||
        error->kind == ERROR_MEMORY)
        return error_prefix(error, "%s", checkpoint->path);
    Error problem = *error;
    ModelOptions others = *options;
    others.drafts = &(DraftOptions){.has_kinds = true, .kinds = 1u << DRAFT_SELF};
    model_free(model);
    if (!build(model, checkpoint, &others, &drafter, error))
        return error_prefix(error, "%s", checkpoint->path);
    log_warning("%s runs without its MTP layer: %s", checkpoint->path, problem.message);
    return true;
}

void model_free(Model *model) {
    for (ProgramKind kind = 0; kind < PROGRAM_KIND_COUNT; kind++)
        model_program_free(&model->programs[kind]);
    free(model->tower);
    free(model->draft_config);
    *model = (Model){0};
}

bool model_has_fp8(const Model *model) {
    const Program *program = &model->main->program;
    for (int i = 1; i < program->weight_count; i++) {
        if (program->weights[i].format == FORMAT_FP8) return true;
    }
    return false;
}
