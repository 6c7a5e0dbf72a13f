#include "engine/model/builder.h"

#include <stdio.h>

#include "base/common.h"

enum { NAME_BYTES = 128 };

static bool builder_ok(const Builder *builder) {
    return builder->error->kind == ERROR_NONE;
}

// Appends an item, and returns its index.
static int builder_append(Buffer *items, const void *item, size_t size) {
    size_t index = items->size / size;
    buffer_append(items, item, size);
    return (int)index;
}

static int builder_add_weight(Builder *builder, Weight weight, WeightSource source) {
    builder_append(&builder->model->sources, &source, sizeof source);
    return builder_append(&builder->model->weights, &weight, sizeof weight);
}

bool builder_start(Builder *builder, Model *model, const Checkpoint *checkpoint,
                   const char *quantize, Error *error) {
    *builder = (Builder){model, checkpoint, .quantizes = quantize != NULL, .error = error};
    builder_add_weight(builder, (Weight){0}, (WeightSource){0});
    error->kind = ERROR_NONE;
    if (!quantize) return true;
    if (format_parse(quantize, &builder->quantize) && format_has_encoder(builder->quantize))
        return true;
    Buffer known = {0};
    for (Format format = 0; format_has_encoder(format); format++) {
        buffer_printf(&known, "%s%s", format ? ", " : "", FORMATS[format].name);
    }
    error_set(error, ERROR_UNSUPPORTED, "cannot quantize to \"%s\"; the formats are %s", quantize,
              buffer_text(&known).data);
    buffer_free(&known);
    return false;
}

bool builder_finish(Builder *builder) {
    Model *model = builder->model;
    if (!builder_ok(builder)) return false;
    if (model->ops.failed || model->weights.failed || model->activations.failed ||
        model->cache_layers.failed || model->sources.failed) {
        return error_memory(builder->error);
    }
    Program *program = &model->program;
    program->ops = BUFFER_ITEMS(&model->ops, Op);
    program->op_count = (int)BUFFER_COUNT(&model->ops, Op);
    program->weights = BUFFER_ITEMS(&model->weights, Weight);
    program->weight_count = (int)BUFFER_COUNT(&model->weights, Weight);
    program->activations = BUFFER_ITEMS(&model->activations, Activation);
    program->activation_count = (int)BUFFER_COUNT(&model->activations, Activation);
    program->cache_layers = BUFFER_ITEMS(&model->cache_layers, CacheLayer);
    program->cache_layer_count = (int)BUFFER_COUNT(&model->cache_layers, CacheLayer);
    return true;
}

// The role's "weight", which has to be there, or its "bias", which need not.
static const Tensor *builder_find(Builder *builder, Role role, const char *part) {
    if (!builder_ok(builder)) return NULL;
    const Names *names = builder->model->config.names;
    const char *pattern = names->tensors[role], *mark = strchr(pattern, '#');
    char bare_name[NAME_BYTES], name[2 * NAME_BYTES];
    if (mark) {
        snprintf(bare_name, sizeof bare_name, "%.*s%d%s.%s", (int)(mark - pattern), pattern,
                 builder->layer, mark + 1, part);
    } else {
        snprintf(bare_name, sizeof bare_name, "%s.%s", pattern, part);
    }
    // The last three are for the text part of a model that also takes images.
    const char *prefixes[] = {names->optional_prefix, "", "language_model.model.",
                              "model.language_model.", "language_model."};
    const Tensor *tensor = NULL;
    for (size_t i = 0; !tensor && i < COUNT_OF(prefixes); i++) {
        snprintf(name, sizeof name, "%s%s", prefixes[i], bare_name);
        tensor = checkpoint_find(builder->checkpoint, name);
    }
    if (!tensor && !strcmp(part, "weight")) {
        error_set(builder->error, ERROR_INVALID, "the tensor %s is missing", bare_name);
    } else if (tensor && tensor->unsupported_type) {
        error_set(builder->error, ERROR_UNSUPPORTED,
                  "the tensor %s has the weight format %s, which is not supported", bare_name,
                  tensor->unsupported_type);
    }
    return builder_ok(builder) ? tensor : NULL;
}

static bool builder_check_shape(Builder *builder, const Tensor *tensor, int row_count, int width) {
    if (!tensor) return false;
    if (tensor->row_count == (size_t)row_count && tensor->width == (size_t)width) return true;
    return error_set(builder->error, ERROR_INVALID,
                     "the tensor %.*s is %zu by %zu, where the model's sizes call for %d by %d",
                     TEXT_ARGS(tensor->name), tensor->row_count, tensor->width, row_count, width);
}

int builder_row_count(Builder *builder, Role role) {
    const Tensor *tensor = builder_find(builder, role, "weight");
    // A count out of range then fails the check of the tensor's shape.
    return tensor ? (int)MAX(1, MIN(tensor->row_count, MAX_DIMENSION)) : 1;
}

static int builder_add_vector(Builder *builder, Role role, const char *part, Rows rows) {
    const Tensor *tensor = builder_find(builder, role, part);
    if (!builder_check_shape(builder, tensor, 1, rows.total)) return 0;
    bool lacks_one = builder->checkpoint->kind == CHECKPOINT_FOLDER && !strcmp(part, "weight") &&
                     builder->model->config.architecture->folder_norms_lack_one;
    return builder_add_weight(builder, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, rows.count},
                              (WeightSource){tensor, rows.first, .lacks_one = lacks_one});
}

Parameters builder_vector(Builder *builder, Role role, int width) {
    int weight = builder_add_vector(builder, role, "weight", ALL_ROWS(width));
    return (Parameters){weight, builder_add_vector(builder, role, "bias", ALL_ROWS(width))};
}

// What --quantize makes of a matrix. The vocabulary's matrices keep at least 6 bits, since the
// answers depend most on them, and a width that is no multiple of 256 takes blocks of 32 with more
// bits. FP8, which is read as F32, stays about as large as its file unless a format is asked for.
static Format builder_format(const Builder *builder, Role role, const Tensor *tensor, int width) {
    Format stored = tensor->format;
    bool converts = builder->quantizes || tensor->scales.kind == SCALING_FP8;
    if (!converts || !format_is_float(stored) || role == ROLE_POSITIONS) return stored;
    Format format = builder->quantizes ? builder->quantize : FORMAT_Q8_0;
    bool vocabulary = role == ROLE_EMBEDDING || role == ROLE_OUTPUT;
    if (vocabulary && !format_is_float(format) && format != FORMAT_Q8_0) format = FORMAT_Q6_K;
    if (width % FORMATS[format].block_width)
        format = format == FORMAT_Q4_K ? FORMAT_Q5_0 : FORMAT_Q8_0;
    return width % FORMATS[format].block_width ? stored : format;
}

Parameters builder_matrix(Builder *builder, Role role, Rows rows, int width) {
    const ModelConfig *config = &builder->model->config;
    bool transposed = builder->checkpoint->kind == CHECKPOINT_FOLDER &&
                      config->architecture->folder_transposes &&
                      strchr(config->names->tensors[role], '#');
    const Tensor *tensor = builder_find(builder, role, "weight");
    if (!builder_check_shape(builder, tensor, transposed ? width : rows.total,
                             transposed ? rows.total : width)) {
        return (Parameters){0};
    }
    Format format = builder_format(builder, role, tensor, width);
    bool output = role == (config->tied ? ROLE_EMBEDDING : ROLE_OUTPUT);
    if (output && config->architecture->output_needs_floats && !format_is_float(format)) {
        format = FORMAT_F16;
    }
    Weight weight = {WEIGHT_MATRIX, format, rows.count, width};
    int index = builder_add_weight(builder, weight, (WeightSource){tensor, rows.first, transposed});
    return (Parameters){index, builder_add_vector(builder, role, "bias", rows)};
}

int builder_frequencies(Builder *builder, LayerKind kind) {
    Weight weight = {WEIGHT_VECTOR, FORMAT_F32, 1, builder->model->config.rotations[kind].count};
    return weight.width ? builder_add_weight(builder, weight, (WeightSource){.rotation = kind}) : 0;
}

int builder_activation(Builder *builder, int width) {
    Activation activation = {width, builder->selected};
    return builder_append(&builder->model->activations, &activation, sizeof activation);
}

int builder_cache_layer(Builder *builder, CacheLayer layer) {
    return builder_append(&builder->model->cache_layers, &layer, sizeof layer);
}

void builder_op(Builder *builder, Op op) {
    op.selected = builder->selected;
    builder_append(&builder->model->ops, &op, sizeof op);
}
