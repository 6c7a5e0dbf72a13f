#include "engine/load/synthetic.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/common.h"

enum { LEVEL_COUNT = 256 };

static const float NORM_DEVIATION = 0.05f;

static const struct {
    const char *name;
    Shape shape;
} SHAPES[] = {
    {"1B", {16, 2048, 8192, 32, 8, 64, 128256, 131072, true}},
    {"8B", {32, 4096, 14336, 32, 8, 128, 128256, 131072, false}},
};

// A mix gives the matrices that matter most a finer format.
typedef struct {
    const char *name;
    Format usual, fine;
} Mix;

static const Mix MIXES[] = {
    {"Q4_K_M", FORMAT_Q4_K, FORMAT_Q6_K},
    {"Q5_K_M", FORMAT_Q5_K, FORMAT_Q6_K},
};

typedef struct {
    Checkpoint checkpoint;
    Arena arena;
    Buffer tensors;
} Synthetic;

// ---- Weights ----

static void synthetic_fill_bytes(uint64_t seed, uint8_t *bytes, size_t size) {
    uint64_t bits;
    for (; size >= sizeof bits; size -= sizeof bits, bytes += sizeof bits) {
        bits = random_next(&seed);
        memcpy(bytes, &bits, sizeof bits);
    }
    bits = random_next(&seed);
    memcpy(bytes, &bits, size);
}

// Each weight's first byte picks one of evenly spaced levels, which is quicker than encoding it.
static void synthetic_mend_floats(const Tensor *tensor, uint8_t *bytes, size_t size) {
    bool is_norm = text_ends_with(tensor->name, TEXT("norm.weight"));
    float deviation = is_norm ? NORM_DEVIATION : 1 / sqrtf((float)tensor->width);
    float step = deviation * sqrtf(12) / LEVEL_COUNT, levels[LEVEL_COUNT];
    for (int i = 0; i < LEVEL_COUNT; i++) {
        levels[i] = (is_norm ? 1.f : 0.f) + step * ((float)i - (LEVEL_COUNT - 1) / 2.f);
    }
    if (tensor->format == FORMAT_F32) {
        for (size_t at = 0; at < size; at += sizeof *levels) {
            memcpy(bytes + at, &levels[bytes[at]], sizeof *levels);
        }
        return;
    }
    uint16_t halves[LEVEL_COUNT];
    format_encode(tensor->format, levels, LEVEL_COUNT, halves);
    for (size_t at = 0; at < size; at += sizeof *halves) {
        memcpy(bytes + at, &halves[bytes[at]], sizeof *halves);
    }
}

static bool synthetic_read(const Checkpoint *checkpoint, const Tensor *tensor, size_t first_row,
                           size_t row_count, void *rows, Error *error) {
    (void)checkpoint;
    (void)error;
    size_t row_bytes = format_row_bytes(tensor->format, tensor->width);
    for (size_t row = 0; row < row_count; row++) {
        uint64_t seed = tensor->offset + (first_row + row) * row_bytes;
        synthetic_fill_bytes(seed, (uint8_t *)rows + row * row_bytes, row_bytes);
    }
    if (format_is_float(tensor->format)) {
        synthetic_mend_floats(tensor, rows, row_count * row_bytes);
    } else {
        format_mend_random(tensor->format, 1 / sqrtf((float)tensor->width),
                           row_count * tensor->width, rows);
    }
    return true;
}

// ---- The checkpoint ----

static bool synthetic_mix(const char *name, Mix *mix, Error *error) {
    for (size_t i = 0; i < COUNT_OF(MIXES); i++) {
        *mix = MIXES[i];
        if (!name || !strcasecmp(name, mix->name)) return true;
    }
    if (!format_parse(name, &mix->usual)) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "\"%s\" is neither a weight format nor one of the mixes Q4_K_M and Q5_K_M",
                         name);
    }
    mix->fine = mix->usual;
    return true;
}

// The layers that GGUF's mixes favour: the first and last eighth, and every third in between.
static bool synthetic_is_fine_layer(int layer, int layer_count) {
    int eighth = layer_count / 8;
    return layer < eighth || layer >= 7 * layer_count / 8 || (layer - eighth) % 3 == 2;
}

static void synthetic_add(Synthetic *synthetic, const char *prefix, const char *stem,
                          size_t row_count, size_t width, Format format) {
    char *name = prefix ? arena_printf(&synthetic->arena, "%s%s.weight", prefix, stem) : NULL;
    if (!name) {
        synthetic->tensors.failed = true;
        return;
    }
    Tensor tensor = {text_of(name), row_count, width, format,
                     .offset = synthetic->checkpoint.size_bytes};
    buffer_append(&synthetic->tensors, &tensor, sizeof tensor);
    synthetic->checkpoint.size_bytes += row_count * format_row_bytes(format, width);
}

static void synthetic_add_tensors(Synthetic *synthetic, const Shape *shape, Mix mix) {
    size_t width = shape->width, hidden = shape->hidden_width, tokens = shape->vocabulary_size;
    size_t queries = (size_t)shape->head_count * shape->head_size;
    size_t keys = (size_t)shape->kv_head_count * shape->head_size;
    synthetic_add(synthetic, "", "token_embd", tokens, width, shape->tied ? mix.fine : mix.usual);
    synthetic_add(synthetic, "", "output_norm", 1, width, FORMAT_F32);
    if (!shape->tied) synthetic_add(synthetic, "", "output", tokens, width, mix.fine);
    for (int layer = 0; layer < shape->layer_count; layer++) {
        const char *prefix = arena_printf(&synthetic->arena, "blk.%d.", layer);
        Format favoured = synthetic_is_fine_layer(layer, shape->layer_count) ? mix.fine : mix.usual;
        synthetic_add(synthetic, prefix, "attn_norm", 1, width, FORMAT_F32);
        synthetic_add(synthetic, prefix, "attn_q", queries, width, mix.usual);
        synthetic_add(synthetic, prefix, "attn_k", keys, width, mix.usual);
        synthetic_add(synthetic, prefix, "attn_v", keys, width, favoured);
        synthetic_add(synthetic, prefix, "attn_output", width, queries, mix.usual);
        synthetic_add(synthetic, prefix, "ffn_norm", 1, width, FORMAT_F32);
        synthetic_add(synthetic, prefix, "ffn_gate", hidden, width, mix.usual);
        synthetic_add(synthetic, prefix, "ffn_up", hidden, width, mix.usual);
        synthetic_add(synthetic, prefix, "ffn_down", width, hidden, favoured);
    }
}

static int synthetic_compare(const void *left, const void *right) {
    return strcmp(((const Tensor *)left)->name.data, ((const Tensor *)right)->name.data);
}

static bool synthetic_list_tensors(Synthetic *synthetic, const Shape *shape, Mix mix,
                                   Error *error) {
    synthetic_add_tensors(synthetic, shape, mix);
    if (synthetic->tensors.failed) return error_memory(error);
    Tensor *tensors = BUFFER_ITEMS(&synthetic->tensors, Tensor);
    size_t count = BUFFER_COUNT(&synthetic->tensors, Tensor);
    for (size_t i = 0; i < count; i++) {
        const FormatInfo *format = &FORMATS[tensors[i].format];
        if (tensors[i].width % format->block_width == 0) continue;
        return error_set(error, ERROR_INVALID, "%s is %zu wide, but %s needs a multiple of %zu",
                         tensors[i].name.data, tensors[i].width, format->name, format->block_width);
    }
    qsort(tensors, count, sizeof *tensors, synthetic_compare);
    synthetic->checkpoint.tensors = tensors;
    synthetic->checkpoint.tensor_count = count;
    return true;
}

static bool synthetic_describe(Synthetic *synthetic, const Shape *shape, Error *error) {
    const struct {
        const char *key;
        double value;
    } numbers[] = {
        {"block_count", shape->layer_count},
        {"embedding_length", shape->width},
        {"feed_forward_length", shape->hidden_width},
        {"vocab_size", shape->vocabulary_size},
        {"context_length", shape->context_size},
        {"attention.head_count", shape->head_count},
        {"attention.head_count_kv", shape->kv_head_count},
        {"attention.key_length", shape->head_size},
        {"attention.value_length", shape->head_size},
        {"attention.layer_norm_rms_epsilon", 1e-5},
        {"rope.dimension_count", shape->head_size},
        {"rope.freq_base", 500000},
    };
    Buffer source = {0};
    buffer_printf(&source, "{\"general.architecture\": \"llama\"");
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        buffer_printf(&source, ", \"llama.%s\": %.10g", numbers[i].key, numbers[i].value);
    }
    buffer_printf(&source, "}");
    if (source.failed) {
        error_memory(error);
    } else {
        synthetic->checkpoint.metadata = json_parse(&synthetic->arena, buffer_text(&source), error);
    }
    buffer_free(&source);
    return synthetic->checkpoint.metadata != NULL;
}

static void synthetic_close(Checkpoint *checkpoint) {
    Synthetic *synthetic = (Synthetic *)checkpoint;
    arena_free(&synthetic->arena);
    buffer_free(&synthetic->tensors);
    free(synthetic);
}

const Shape *synthetic_shape(const char *name, Error *error) {
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        if (!strcasecmp(name, SHAPES[i].name)) return &SHAPES[i].shape;
    }
    error_set(error, ERROR_INVALID, "there is no shape \"%s\"; the shapes are 1B and 8B", name);
    return NULL;
}

Checkpoint *synthetic_open(const Shape *shape, const char *format, Error *error) {
    Mix mix;
    if (!synthetic_mix(format, &mix, error)) return NULL;
    Synthetic *synthetic = calloc(1, sizeof *synthetic);
    if (!synthetic) {
        error_memory(error);
        return NULL;
    }
    synthetic->checkpoint = (Checkpoint){.kind = CHECKPOINT_GGUF,
                                         .path = "random weights",
                                         .read = synthetic_read,
                                         .close = synthetic_close};
    if (synthetic_describe(synthetic, shape, error) &&
        synthetic_list_tensors(synthetic, shape, mix, error)) {
        return &synthetic->checkpoint;
    }
    synthetic_close(&synthetic->checkpoint);
    return NULL;
}
