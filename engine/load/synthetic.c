#include "engine/load/synthetic.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/common.h"

enum { LEVEL_COUNT = 256, TAPS = 4, ATTENTION_PERIOD = 4 };

static const float NORM_DEVIATION = 0.05f;

static const struct {
    const char *name;
    Shape shape;
} SHAPES[] = {
    {"1B", {16, 2048, 8192, 32, 8, 64, 128256, 131072, true}},
    {"8B", {32, 4096, 14336, 32, 8, 128, 128256, 131072, false}},
    {"30B-A3B", {48, 2048, 768, 32, 4, 128, 151936, 40960, false, 128, 8}},
    {"4B-hybrid", {32, 2560, 9216, 16, 4, 256, 248320, 262144, true, 0, 0, 16, 32, 128}},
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
    bool is_rate = text_ends_with(tensor->name, TEXT("ssm_a.weight")); // which has to be negative
    float mean = is_norm ? 1 : is_rate ? -2 * NORM_DEVIATION : 0;
    float deviation = is_norm || is_rate ? NORM_DEVIATION : 1 / sqrtf((float)tensor->width);
    float step = deviation * sqrtf(12) / LEVEL_COUNT, levels[LEVEL_COUNT];
    for (int i = 0; i < LEVEL_COUNT; i++) {
        levels[i] = mean + step * ((float)i - (LEVEL_COUNT - 1) / 2.f);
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

static const char *shape_architecture(const Shape *shape) {
    if (shape->delta_head_size) return shape->expert_count ? "qwen35moe" : "qwen35";
    return shape->expert_count ? "qwen3moe" : "llama";
}

static void synthetic_add_attention(Synthetic *synthetic, const char *prefix, const Shape *shape,
                                    Mix mix) {
    size_t width = shape->width, queries = (size_t)shape->head_count * shape->head_size;
    size_t keys = (size_t)shape->kv_head_count * shape->head_size;
    synthetic_add(synthetic, prefix, "attn_q", queries * (shape->delta_head_size ? 2 : 1), width,
                  mix.usual);
    synthetic_add(synthetic, prefix, "attn_k", keys, width, mix.usual);
    synthetic_add(synthetic, prefix, "attn_v", keys, width, mix.fine);
    synthetic_add(synthetic, prefix, "attn_output", width, queries, mix.usual);
    if (!shape->expert_count && !shape->delta_head_size) return;
    synthetic_add(synthetic, prefix, "attn_q_norm", 1, shape->head_size, FORMAT_F32);
    synthetic_add(synthetic, prefix, "attn_k_norm", 1, shape->head_size, FORMAT_F32);
}

static void synthetic_add_recurrence(Synthetic *synthetic, const char *prefix, const Shape *shape,
                                     Mix mix) {
    size_t width = shape->width, heads = shape->delta_value_head_count,
           size = shape->delta_head_size;
    size_t channels = (2 * (size_t)shape->delta_key_head_count + heads) * size;
    synthetic_add(synthetic, prefix, "attn_qkv", channels, width, mix.usual);
    synthetic_add(synthetic, prefix, "attn_gate", heads * size, width, mix.usual);
    synthetic_add(synthetic, prefix, "ssm_alpha", heads, width, mix.usual);
    synthetic_add(synthetic, prefix, "ssm_beta", heads, width, mix.usual);
    synthetic_add(synthetic, prefix, "ssm_conv1d", channels, TAPS, FORMAT_F32);
    synthetic_add(synthetic, prefix, "ssm_a", 1, heads, FORMAT_F32);
    synthetic_add(synthetic, prefix, "ssm_dt.bias", 1, heads, FORMAT_F32);
    synthetic_add(synthetic, prefix, "ssm_norm", 1, size, FORMAT_F32);
    synthetic_add(synthetic, prefix, "ssm_out", width, heads * size, mix.usual);
}

static void synthetic_add_feed_forward(Synthetic *synthetic, const char *prefix, const Shape *shape,
                                       Mix mix) {
    size_t width = shape->width, hidden = shape->hidden_width, experts = shape->expert_count;
    size_t count = MAX(experts, 1);
    synthetic_add(synthetic, prefix, "ffn_norm", 1, width, FORMAT_F32);
    synthetic_add(synthetic, prefix, experts ? "ffn_gate_exps" : "ffn_gate", count * hidden, width,
                  mix.usual);
    synthetic_add(synthetic, prefix, experts ? "ffn_up_exps" : "ffn_up", count * hidden, width,
                  mix.usual);
    synthetic_add(synthetic, prefix, experts ? "ffn_down_exps" : "ffn_down", count * width, hidden,
                  mix.fine);
    if (experts) synthetic_add(synthetic, prefix, "ffn_gate_inp", experts, width, FORMAT_F32);
}

static void synthetic_add_tensors(Synthetic *synthetic, const Shape *shape, Mix mix) {
    size_t width = shape->width, tokens = shape->vocabulary_size;
    synthetic_add(synthetic, "", "token_embd", tokens, width, shape->tied ? mix.fine : mix.usual);
    synthetic_add(synthetic, "", "output_norm", 1, width, FORMAT_F32);
    if (!shape->tied) synthetic_add(synthetic, "", "output", tokens, width, mix.fine);
    for (int layer = 0; layer < shape->layer_count; layer++) {
        const char *prefix = arena_printf(&synthetic->arena, "blk.%d.", layer);
        Mix own = mix;
        if (!synthetic_is_fine_layer(layer, shape->layer_count)) own.fine = mix.usual;
        bool is_recurrent = shape->delta_head_size && (layer + 1) % ATTENTION_PERIOD;
        synthetic_add(synthetic, prefix, "attn_norm", 1, width, FORMAT_F32);
        (is_recurrent ? synthetic_add_recurrence : synthetic_add_attention)(synthetic, prefix,
                                                                            shape, own);
        synthetic_add_feed_forward(synthetic, prefix, shape, own);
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
        {"expert_count", shape->expert_count},
        {"expert_used_count", shape->chosen_count},
        {"ssm.group_count", shape->delta_key_head_count},
        {"ssm.time_step_rank", shape->delta_value_head_count},
        {"ssm.state_size", shape->delta_head_size},
    };
    Buffer source = {0};
    buffer_printf(&source, "{\"general.architecture\": \"%s\"", shape_architecture(shape));
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        buffer_printf(&source, ", \"%s.%s\": %.10g", shape_architecture(shape), numbers[i].key,
                      numbers[i].value);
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
    error_set(error, ERROR_INVALID,
              "there is no shape \"%s\"; the shapes are 1B, 8B, 30B-A3B and 4B-hybrid", name);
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
