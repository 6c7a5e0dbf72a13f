// The list of weights, the search for their tensors, and vectors.
#include "engine/model/weights/internal.h"

bool weights_set_quantize(Weights *weights, const char *name) {
    weights->quantizes = name != NULL;
    if (!name || (format_parse(name, &weights->quantize) && format_has_encoder(weights->quantize)))
        return true;
    Buffer known = {0};
    for (Format format = 0; format < ALL_FORMAT_COUNT; format++) {
        if (format_has_encoder(format))
            buffer_printf(&known, "%s%s", known.size ? ", " : "", FORMATS[format].name);
    }
    error_set(weights->error, ERROR_UNSUPPORTED, "cannot quantize to \"%s\"; the formats are %s",
              name, buffer_text(&known).data);
    buffer_free(&known);
    return false;
}

void weights_start(Weights *weights, WeightList *list) {
    weights->list = list;
    weights_add(weights, (Weight){0}, (WeightSource){0}); // the one that stands for none
}

void weight_list_free(WeightList *list) {
    buffer_free(&list->shapes);
    buffer_free(&list->sources);
    buffer_free(&list->expert_tensors);
    buffer_free(&list->adapter_parts);
}

int weights_append(Weights *weights, Buffer *buffer, const void *items, size_t count, size_t size) {
    if (!weights_ok(weights)) return 0;
    size_t index = buffer->size / size;
    buffer_append(buffer, items, count * size);
    if (buffer->failed) error_memory(weights->error);
    return buffer->failed ? 0 : (int)index;
}

int weights_add(Weights *weights, Weight shape, WeightSource source) {
    source.checkpoint = weights->config->checkpoint;
    weights_append(weights, &weights->list->sources, &source, 1, sizeof source);
    return weights_append(weights, &weights->list->shapes, &shape, 1, sizeof shape);
}

// ---- Finding tensors ----

static const Tensor *look_up(const Weights *weights, Text spelling, int expert, Part part) {
    static const char *const ENDINGS[][3] = {{".weight", "", ".gamma"},
                                             {".bias", "_bias", ".beta"}};
    const ModelConfig *config = weights->config;
    Spelled name = tensor_spell(config->convention, spelling, weights->layer, expert);
    const Tensor *tensor = NULL;
    for (size_t i = 0; !tensor && i < COUNT_OF(*ENDINGS); i++)
        tensor = tensor_find(config->checkpoint, config->convention, "", &name, ENDINGS[part][i]);
    return tensor;
}

Text weights_spelling(const Weights *weights, const char *name) {
    Text all = text_of(convention_tensor(weights->config->convention, name).spellings);
    for (Text rest = all; rest.size;) {
        Text spelling = text_take_until(&rest, '|');
        if (look_up(weights, spelling, 0, PART_WEIGHT)) return spelling;
    }
    return text_take_until(&all, '|');
}

const Tensor *weights_tensor(const Weights *weights, const char *name) {
    return look_up(weights, weights_spelling(weights, name), 0, PART_WEIGHT);
}

unsigned weights_storage(const Weights *weights, const char *name) {
    return convention_tensor(weights->config->convention, name).storage;
}

const Tensor *weights_require(Weights *weights, const char *name, int expert, Part part) {
    if (!weights_ok(weights)) return NULL;
    Text spelling = weights_spelling(weights, name);
    const Tensor *tensor = look_up(weights, spelling, expert, part);
    if (!tensor && part == PART_WEIGHT) {
        error_set(weights->error, ERROR_INVALID, "the tensor %s%s is missing",
                  tensor_spell(weights->config->convention, spelling, weights->layer, expert).text,
                  text_ends_with(spelling, TEXT("bias")) ? "" : ".weight");
    }
    return tensor;
}

bool weights_has_shape(Weights *weights, const Tensor *tensor, int row_count, int width) {
    return tensor && tensor_check(tensor, (size_t)row_count, (size_t)width, weights->error);
}

int weights_row_count(Weights *weights, const char *name) {
    const Tensor *tensor = weights_require(weights, name, 0, PART_WEIGHT);
    // A count out of range then fails the check of the tensor's shape.
    return tensor ? (int)MAX(1, MIN(tensor->row_count, MAX_DIMENSION)) : 1;
}

Rows stored_rows(Rows rows, unsigned storage) {
    if (storage & STORED_SECOND_HALF) rows.first += rows.total;
    if (storage & (STORED_FIRST_HALF | STORED_SECOND_HALF)) rows.total *= 2;
    return rows;
}

// ---- Vectors ----

int weights_add_floats(Weights *weights, int width, WeightSource source) {
    source.expert_count = source.expert_count ?: 1;
    return weights_add(weights, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, width}, source);
}

// The source lacks only its tensor.
static int add_vector(Weights *weights, const char *name, Part part, WeightSource source) {
    Rows rows = source.rows;
    source.tensor = weights_require(weights, name, 0, part);
    if (!weights_has_shape(weights, source.tensor, source.expert_count,
                           rows.total * rows.repeat_count))
        return 0;
    return weights_add_floats(weights, source.expert_count * rows.repeat_count * rows.count,
                              source);
}

int weights_add_bias(Weights *weights, const char *name, Rows rows, int expert_count) {
    return add_vector(weights, name, PART_BIAS,
                      (WeightSource){.rows = rows, .expert_count = expert_count});
}

static int add_scaled_vector(Weights *weights, const char *name, int row_count, int width,
                             double factor) {
    unsigned storage = weights_storage(weights, name);
    Conversion conversion = {storage & STORED_LESS_ONE, storage & STORED_AS_LOGARITHM,
                             (float)factor};
    return add_vector(weights, name, PART_WEIGHT,
                      (WeightSource){.rows = ALL_ROWS(width),
                                     .expert_count = row_count,
                                     .conversion = conversion});
}

int weights_vector(Weights *weights, const char *name, int width) {
    return add_scaled_vector(weights, name, 1, width, 1);
}

int weights_flat_vector(Weights *weights, const char *name, int width) {
    int row_count = weights_row_count(weights, name);
    if (width % row_count) row_count = 1; // which then fails the check of its shape
    return add_scaled_vector(weights, name, row_count, width / row_count, 1);
}

Affine weights_norm(Weights *weights, const char *name, int width, double factor) {
    int scale = add_scaled_vector(weights, name, 1, width, factor);
    return (Affine){scale, weights_add_bias(weights, name, ALL_ROWS(width), 1)};
}

int weights_bias(Weights *weights, const char *name, int width) {
    return weights_add_bias(weights, name, ALL_ROWS(width), 1);
}

int weights_constant(Weights *weights, int width, double value) {
    return weights_add_floats(weights, width, (WeightSource){.conversion.factor = (float)value});
}

int weights_frequencies(Weights *weights, const float *table, int count) {
    for (int i = 1; i < weight_list_count(weights->list); i++) {
        if (weight_source(weights->list, i)->frequencies == table) return i;
    }
    return weights_add_floats(weights, count, (WeightSource){.frequencies = table});
}
