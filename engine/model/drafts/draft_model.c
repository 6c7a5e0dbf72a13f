// A draft model is described by its own family, as the second pass of the larger model's program.
#include <stdlib.h>

#include "engine/model/drafts/drafts.h"
#include "engine/model/families/list.h"

bool draft_model_read(Model *model, Error *error) {
    const Checkpoint *checkpoint = model->config.checkpoint->drafter;
    const Architecture *architecture = architecture_find(checkpoint, error);
    if (!architecture) return false;
    if (architecture_is_encoder(architecture))
        return error_set(error, ERROR_INVALID, "it is an encoder, and gives no tokens");
    ModelConfig *config = model->draft_config = calloc(1, sizeof *config);
    if (!config) return error_memory(error);
    ConfigOptions options = {model->config.asked_context_size};
    if (!config_read(config, architecture, checkpoint, &options, error)) return false;
    if (config->speech.mel_count)
        return error_set(error, ERROR_INVALID, "it turns speech into text, and cannot draft");
    if (config->has_learned_positions && config->context_size < config->asked_context_size)
        return error_set(error, ERROR_UNSUPPORTED,
                         "it has only %d positions, and the context %d; -c %d lets it draft",
                         config->context_size, config->asked_context_size, config->context_size);
    FOR_EACH_LAYER (layer, config) {
        if (layer->mixer != MIXER_ATTENTION && layer->mixer != MIXER_NONE)
            return error_set(error, ERROR_UNSUPPORTED,
                             "a recurrent model cannot draft for another, since its state cannot "
                             "be taken back");
    }
    return true;
}

void draft_model_describe(Builder *b, const ModelConfig *config) {
    Weights own = {config,
                   .quantizes = true,
                   .quantize = FORMAT_Q8_0,
                   .avoids_fp8 = true,
                   .layer = NO_LAYER,
                   .list = b->weights->list,
                   .error = b->weights->error};
    Builder model = *b;
    Readout readout = {0};
    builder_start_draft(b);
    b->config = config, b->readout = &readout, b->weights = &own, b->adapters = NULL;
    b->tied_output = (Affine){0};
    config->architecture->decoder(b);
    b->config = model.config, b->readout = model.readout;
    b->weights = model.weights, b->adapters = model.adapters;
    if (!builder_ok(b))
        error_prefix(b->weights->error, "the draft model %s", config->checkpoint->path);
}
