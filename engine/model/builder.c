#include "engine/model/builder.h"

#include <stdio.h>

#include "base/common.h"

enum { NAME_BYTES = 128 };

// Appends an item, and returns its index.
static int builder_append(Buffer *items, const void *item, size_t size) {
    size_t index = items->size / size;
    buffer_append(items, item, size);
    return (int)index;
}

int builder_add_weight(Builder *builder, Weight weight, WeightSource source) {
    builder_append(&builder->model->sources, &source, sizeof source);
    return builder_append(&builder->model->weights, &weight, sizeof weight);
}

bool builder_start(Builder *builder, Model *model, const Checkpoint *checkpoint,
                   const char *quantize, Error *error) {
    *builder = (Builder){model, checkpoint, .quantizes = quantize != NULL, .error = error};
    builder_add_weight(builder, (Weight){0}, (WeightSource){0});
    builder_activation(builder, 0);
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
    // First, since a lost activation makes the tensors after it seem misshapen.
    if (model->ops.failed || model->weights.failed || model->activations.failed ||
        model->cache_layers.failed || model->sources.failed || model->expert_tensors.failed ||
        model->adapter_parts.failed) {
        return error_memory(builder->error);
    }
    if (!builder_ok(builder)) return false;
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

// ---- Finding tensors ----

typedef enum { PART_WEIGHT, PART_BIAS } Part;

static void spell_name(Text pattern, int layer, int expert, char name[NAME_BYTES]) {
    for (size_t i = 0, size = 0; i < pattern.size && size < NAME_BYTES; i++) {
        char letter = pattern.data[i];
        size += letter == '#' || letter == '@'
                    ? snprintf(name + size, NAME_BYTES - size, "%d", letter == '#' ? layer : expert)
                    : snprintf(name + size, NAME_BYTES - size, "%c", letter);
    }
}

static const Tensor *find_named(const Checkpoint *checkpoint, const Names *names, const char *start,
                                const char *bare_name, const char *ending) {
    // All but the first two are for the text part of a model that also takes images or sound.
    const char *prefixes[] = {names->optional_prefix,
                              "",
                              "language_model.model.",
                              "model.language_model.",
                              "language_model.",
                              "model.text_model.",
                              "model.language_model.model.",
                              "text_model.model.",
                              "text_model.",
                              "llm.model.",
                              "llm."};
    const Tensor *tensor = NULL;
    for (size_t i = 0; !tensor && i < COUNT_OF(prefixes); i++) {
        char name[2 * NAME_BYTES];
        snprintf(name, sizeof name, "%s%s%s%s", start, prefixes[i], bare_name, ending);
        tensor = checkpoint_find(checkpoint, name);
    }
    return tensor;
}

static const Tensor *builder_look_up(const Builder *builder, Text pattern, int expert, Part part) {
    static const char *const ENDINGS[][3] = {{".weight", "", ".gamma"},
                                             {".bias", "_bias", ".beta"}};
    char name[NAME_BYTES] = "";
    spell_name(pattern, builder->layer, expert, name);
    const Tensor *tensor = NULL;
    for (size_t i = 0; !tensor && i < COUNT_OF(*ENDINGS); i++)
        tensor = find_named(builder->checkpoint, builder->model->config.names, "", name,
                            ENDINGS[part][i]);
    return tensor;
}

const Tensor *builder_look_up_in(const Builder *builder, const Checkpoint *checkpoint,
                                 const Names *names, Role role, const char *start,
                                 const char *ending) {
    const Tensor *tensor = NULL;
    for (Text rest = text_of(names->tensors[role] ?: ""); !tensor && rest.size;) {
        char name[NAME_BYTES] = "";
        spell_name(text_take_until(&rest, '|'), builder->layer, 0, name);
        tensor = find_named(checkpoint, names, start, name, ending);
    }
    return tensor;
}

// The one of the role's names that the checkpoint uses, or else the first.
static Text builder_pattern(const Builder *builder, Role role) {
    Text all = text_of(builder->model->config.names->tensors[role] ?: "");
    for (Text rest = all; rest.size;) {
        Text pattern = text_take_until(&rest, '|');
        if (builder_look_up(builder, pattern, 0, PART_WEIGHT)) return pattern;
    }
    return text_take_until(&all, '|');
}

const Tensor *builder_tensor(const Builder *builder, Role role) {
    Text pattern = builder_pattern(builder, role);
    return pattern.size ? builder_look_up(builder, pattern, 0, PART_WEIGHT) : NULL;
}

// A weight has to be there, and a bias need not.
static const Tensor *builder_find(Builder *builder, Role role, int expert, Part part) {
    if (!builder_ok(builder)) return NULL;
    Text pattern = builder_pattern(builder, role);
    const Tensor *tensor = builder_look_up(builder, pattern, expert, part);
    char name[NAME_BYTES] = "";
    spell_name(pattern, builder->layer, expert, name);
    if (!tensor && part == PART_WEIGHT) {
        error_set(builder->error, ERROR_INVALID, "the tensor %s%s is missing", name,
                  text_ends_with(text_of(name), TEXT("bias")) ? "" : ".weight");
    } else if (tensor && tensor->unsupported_type) {
        error_set(builder->error, ERROR_UNSUPPORTED,
                  "the tensor %s.%s has the weight format %s, which is not supported", name,
                  part == PART_WEIGHT ? "weight" : "bias", tensor->unsupported_type);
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
    const Tensor *tensor = builder_find(builder, role, 0, PART_WEIGHT);
    // A count out of range then fails the check of the tensor's shape.
    return tensor ? (int)MAX(1, MIN(tensor->row_count, MAX_DIMENSION)) : 1;
}

// ---- Vectors ----

// The source lacks only its tensor.
static int builder_add_vector(Builder *builder, Role role, Part part, WeightSource source) {
    Rows rows = source.rows;
    source.tensor = builder_find(builder, role, 0, part);
    if (!builder_check_shape(builder, source.tensor, source.expert_count,
                             rows.total * rows.repeat_count))
        return 0;
    int width = source.expert_count * rows.repeat_count * rows.count;
    return builder_add_weight(builder, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, width}, source);
}

static int builder_add_bias(Builder *builder, Role role, Rows rows, int expert_count) {
    return builder_add_vector(builder, role, PART_BIAS,
                              (WeightSource){.rows = rows, .expert_count = expert_count});
}

int builder_vector(Builder *builder, Role role, int width, Conversion conversion) {
    return builder_add_vector(
        builder, role, PART_WEIGHT,
        (WeightSource){.rows = ALL_ROWS(width), .expert_count = 1, .conversion = conversion});
}

Parameters builder_norm(Builder *builder, Role role, int width, double factor) {
    bool lacks_one = builder->checkpoint->kind == CHECKPOINT_FOLDER && role != ROLE_DELTA_NORM &&
                     builder->model->config.architecture->folder_norms_lack_one;
    int weight =
        builder_vector(builder, role, width, (Conversion){lacks_one, .factor = (float)factor});
    return (Parameters){weight, builder_add_bias(builder, role, ALL_ROWS(width), 1)};
}

int builder_taps(Builder *builder, Role role, int width) {
    const Tensor *tensor = builder_find(builder, role, 0, PART_WEIGHT);
    if (!builder_check_shape(builder, tensor, width, TAP_COUNT)) return 0;
    return builder_add_weight(builder, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, TAP_COUNT * width},
                              (WeightSource){tensor, .expert_count = 1, .transposed = true});
}

int builder_ones(Builder *builder, int width) {
    return builder_add_weight(builder, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, width},
                              (WeightSource){.expert_count = 1});
}

int builder_frequencies(Builder *builder, LayerKind kind, bool is_long) {
    const Rotation *rotation = &builder->model->config.rotations[kind];
    if (!rotation->count || (is_long && !rotation->short_context)) return 0;
    const float *frequencies = is_long ? rotation->long_frequencies : rotation->frequencies;
    return builder_add_weight(builder, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, rotation->count},
                              (WeightSource){.frequencies = frequencies, .expert_count = 1});
}

// ---- Matrices ----

// These are small, and a rounding error in them counts for much.
static bool role_stays_float(Role role) {
    return role == ROLE_POSITIONS || role == ROLE_ROUTER || role == ROLE_SHARED_ROUTER ||
           role == ROLE_DELTA_DECAYS || role == ROLE_DELTA_GAINS || role == ROLE_PARTS ||
           role == ROLE_POOLER || role == ROLE_SCORE;
}

// What --quantize makes of a matrix. The vocabulary's matrices keep at least 6 bits, since the
// answers depend most on them, and a width that is no multiple of 256 takes blocks of 32 with more
// bits. FP8, which is read as F32, stays about as large as its file unless a format is asked for.
static Format builder_format(const Builder *builder, Role role, const Tensor *tensor, int width) {
    Format stored = tensor->format;
    bool converts = builder->quantizes || tensor->scales.kind == SCALING_FP8;
    if (!converts || !format_is_float(stored) || role_stays_float(role)) return stored;
    Format format = builder->quantizes ? builder->quantize : FORMAT_Q8_0;
    bool vocabulary = role == ROLE_EMBEDDING || role == ROLE_EXTRA_EMBEDDING || role == ROLE_OUTPUT;
    if (vocabulary && !format_is_float(format) && format != FORMAT_Q8_0) format = FORMAT_Q6_K;
    if (width % FORMATS[format].block_width)
        format = format == FORMAT_Q4_K ? FORMAT_Q5_0 : FORMAT_Q8_0;
    return width % FORMATS[format].block_width ? stored : format;
}

// A tensor may hold several matrices, one after another.
static bool builder_check_matrix(Builder *builder, const Tensor *tensor, const WeightSource *source,
                                 int matrix_count, int width) {
    int row_count = source->rows.total * source->rows.repeat_count;
    return builder_check_shape(builder, tensor,
                               matrix_count * (source->transposed ? width : row_count),
                               source->transposed ? row_count : width);
}

static Parameters builder_add_matrix(Builder *builder, Role role, WeightSource source, int width) {
    const ModelConfig *config = &builder->model->config;
    Format format = builder_format(builder, role, source.tensor, width);
    bool output = role == (config->tied ? ROLE_EMBEDDING : ROLE_OUTPUT);
    // Rounding the input of an encoder's values to int8 would cost its vectors as much as all else.
    bool needs_floats = (output && config->architecture->output_needs_floats) ||
                        (role == ROLE_VALUE && config->architecture->is_encoder);
    if (needs_floats && !format_is_float(format)) format = FORMAT_F16;
    int row_count = source.expert_count * source.rows.repeat_count * source.rows.count;
    int index =
        builder_add_weight(builder, (Weight){WEIGHT_MATRIX, format, row_count, width}, source);
    return (Parameters){index, builder_add_bias(builder, role, source.rows, source.expert_count)};
}

Parameters builder_matrix(Builder *builder, Role role, Rows rows, int width) {
    const ModelConfig *config = &builder->model->config;
    WeightSource source = {builder_find(builder, role, 0, PART_WEIGHT), .rows = rows,
                           .expert_count = 1};
    source.transposed = builder->checkpoint->kind == CHECKPOINT_FOLDER &&
                        config->architecture->folder_transposes &&
                        strchr(config->names->tensors[role], '#');
    if (!source.tensor || !builder_check_matrix(builder, source.tensor, &source, 1, width))
        return (Parameters){0};
    return builder_add_matrix(builder, role, source, width);
}

static bool builder_list_experts(Builder *builder, Role role, WeightSource *source, int width) {
    Buffer *list = &builder->model->expert_tensors;
    source->expert_list = 1 + (int)BUFFER_COUNT(list, const Tensor *);
    for (int expert = 0; expert < source->expert_count; expert++) {
        const Tensor *tensor = builder_find(builder, role, expert, PART_WEIGHT);
        if (!builder_check_matrix(builder, tensor, source, 1, width)) return false;
        if (tensor->format != source->tensor->format) {
            return error_set(builder->error, ERROR_UNSUPPORTED,
                             "the tensor %.*s is %s, and that of the first expert %s",
                             TEXT_ARGS(tensor->name), FORMATS[tensor->format].name,
                             FORMATS[source->tensor->format].name);
        }
        buffer_append(list, &tensor, sizeof(const Tensor *));
    }
    return true;
}

Parameters builder_experts(Builder *builder, Role role, Rows rows, int width) {
    const ModelConfig *config = &builder->model->config;
    WeightSource source = {builder_find(builder, role, 0, PART_WEIGHT), .rows = rows,
                           .expert_count = config->mixture.count};
    if (!source.tensor) return (Parameters){0};
    source.transposed = builder->checkpoint->kind == CHECKPOINT_FOLDER &&
                        config->architecture->folder_interleaves_experts &&
                        format_is_float(source.tensor->format);
    Text pattern = builder_pattern(builder, role);
    bool ok =
        memchr(pattern.data, '@', pattern.size)
            ? builder_list_experts(builder, role, &source, width)
            : builder_check_matrix(builder, source.tensor, &source, source.expert_count, width);
    return ok ? builder_add_matrix(builder, role, source, width) : (Parameters){0};
}

// ---- The rest ----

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
