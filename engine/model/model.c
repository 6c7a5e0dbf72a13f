#include "engine/model/forward.h"
#include "engine/model/unread_tensors.h"

static void model_describe(Forward *forward, const char *pooling) {
    Builder *builder = &forward->builder;
    Model *model = builder->model;
    const Architecture *architecture = model->config.architecture;
    if (!readout_read(&model->readout, builder->checkpoint, architecture, pooling,
                      builder_has(builder, ROLE_SCORE), builder->error))
        return;
    adapters_start(&forward->adapters, builder);
    (architecture->is_encoder ? forward_encoder : forward_decoder)(forward);
    adapters_finish(&forward->adapters);
    refuse_unread_tensors(builder);
    model->readout.width = forward_width(forward, model->readout_activation);
}

bool model_build(Model *model, const Checkpoint *checkpoint, const ModelOptions *options,
                 Error *error) {
    *model = (Model){0};
    Forward forward = {.config = &model->config};
    Builder *builder = &forward.builder;
    if (!builder_start(builder, model, checkpoint, options->quantize, error)) return false;
    if (config_read(checkpoint, options->context_size, &model->config, error))
        model_describe(&forward, options->pooling);
    model->activations.failed |= forward.uses.failed;
    buffer_free(&forward.uses);
    return builder_finish(builder) || error_prefix(error, "%s", checkpoint->path);
}

void model_free(Model *model) {
    buffer_free(&model->ops);
    buffer_free(&model->weights);
    buffer_free(&model->activations);
    buffer_free(&model->cache_layers);
    buffer_free(&model->sources);
    buffer_free(&model->expert_tensors);
    buffer_free(&model->adapter_parts);
}
