#include "engine/model/weights/unread_tensors.h"

#include <stdlib.h>

#include "base/common.h"

enum { COMPARED_ROWS = 16 };

// Each list has parts of names, separated by '|'.

// What is computed from the settings, the scales of activations, which are not rounded here, and
// the attn_kv_b of a file that also has its two parts.
static const char DERIVED[] =
    "inv_freq|_cached|attn.bias|masked_bias|position_ids|token_type_ids|attn_kv_b.weight|"
    "input_scale|input_global_scale|activation_scale|kv_scale|"
    "attn.k_scale|attn.v_scale|attn.q_scale|prob_scale|_proj.output_scale|"
    "_proj.k_scale|_proj.v_scale|_proj.q_scale|input_zero_point";
// Left over in layers that attend to an earlier layer's keys and values.
static const char SHARED_KV[] = "k_proj|v_proj|k_norm|attn_k|attn_v";
// Outside the layers, the first part of a name says whether it belongs to the forward pass.
static const char FORWARD[] = "norm|emb|position|dense|scale";
static const char MEDIA[] = "vision|visual|image|audio|patch|mm_";

static bool contains_any(Text name, const char *parts) {
    for (Text rest = text_of(parts); rest.size;) {
        Text part = text_take_until(&rest, '|');
        if (memmem(name.data, name.size, part.data, part.size)) return true;
    }
    return false;
}

// What stands before the names of the text model's tensors, such as "model.language_model.".
static Text find_prefix(const Weights *weights) {
    Text name = weights_tensor(weights, "token_embd")->name;
    Text spelling = weights_spelling(weights, "token_embd");
    const char *bare = memmem(name.data, name.size, spelling.data, spelling.size);
    return text_slice(name, 0, (size_t)(bare - name.data));
}

// The layer that a name without its prefix belongs to, or NO_LAYER.
static long find_layer(const Convention *convention, Text name) {
    Text start = text_of(convention_layer_prefix(convention));
    return text_starts_with(name, start) ? strtol(name.data + start.size, NULL, 10) : NO_LAYER;
}

static bool changes_results(const ModelConfig *config, Text name) {
    if (contains_any(name, DERIVED)) return false;
    long layer = find_layer(config->convention, name);
    if (layer >= 0)
        return layer < config->layer_count &&
               (config->layers[layer].kv_layer == layer || !contains_any(name, SHARED_KV));
    Text first_part = text_take_until(&name, '.');
    return contains_any(first_part, FORWARD) && !contains_any(first_part, MEDIA);
}

bool has_own_output(Weights *weights) {
    const Tensor *output = weights_tensor(weights, "output");
    const Tensor *embedding = weights_tensor(weights, "token_embd");
    if (!output || !embedding || embedding->unsupported_type || !embedding->row_count ||
        embedding->width != (size_t)weights->config->width)
        return false;
    if (output->unsupported_type || output->format != embedding->format ||
        output->row_count != embedding->row_count || output->width != embedding->width)
        return true;
    size_t row_bytes = format_row_bytes(output->format, output->width);
    uint8_t *rows = malloc(2 * row_bytes);
    if (!rows) return error_memory(weights->error);
    bool differs = false;
    for (size_t i = 0; i < COMPARED_ROWS && !differs && weights_ok(weights); i++) {
        size_t row = i * (output->row_count - 1) / (COMPARED_ROWS - 1);
        differs =
            checkpoint_read(weights->config->checkpoint, output, row, 1, rows, weights->error) &&
            checkpoint_read(weights->config->checkpoint, embedding, row, 1, rows + row_bytes,
                            weights->error) &&
            memcmp(rows, rows + row_bytes, row_bytes) != 0;
    }
    free(rows);
    return differs;
}

static void mark_used(const WeightList *list, const Checkpoint *checkpoint, bool *is_used) {
    for (int i = 0; i < weight_list_count(list); i++) {
        const WeightSource *source = weight_source(list, i);
        if (!source->tensor || source->checkpoint != checkpoint) continue;
        for (int expert = 0; expert < (source->expert_list ? source->expert_count : 1); expert++)
            is_used[weight_tensor(list, source, expert) - checkpoint->tensors] = true;
    }
}

void refuse_unread_tensors(Weights *weights, const WeightList *const *lists, int list_count) {
    if (!weights_ok(weights)) return;
    const Checkpoint *checkpoint = weights->config->checkpoint;
    bool *is_used = calloc(checkpoint->tensor_count, sizeof *is_used);
    if (!is_used) {
        error_memory(weights->error);
        return;
    }
    for (int i = 0; i < list_count; i++) mark_used(lists[i], checkpoint, is_used);
    Text prefix = find_prefix(weights);
    for (size_t i = 0; weights_ok(weights) && i < checkpoint->tensor_count; i++) {
        Text name = checkpoint->tensors[i].name;
        if (is_used[i] || !text_starts_with(name, prefix) ||
            !changes_results(weights->config, text_slice(name, prefix.size, name.size)))
            continue;
        error_set(weights->error, ERROR_UNSUPPORTED,
                  "the tensor %.*s is not supported: a %s model has no use for it", TEXT_ARGS(name),
                  weights->config->architecture->name);
    }
    free(is_used);
}

// `spare` lists parts of further names that may stay unused. `owner` is for the message.
static void refuse_unread_under(Weights *weights, const WeightList *list, Text prefix,
                                const char *spare, const char *owner) {
    const Checkpoint *checkpoint = weights->config->checkpoint;
    bool *is_used = calloc(checkpoint->tensor_count, sizeof *is_used);
    if (!is_used) {
        error_memory(weights->error);
        return;
    }
    mark_used(list, checkpoint, is_used);
    for (size_t i = 0; weights_ok(weights) && i < checkpoint->tensor_count; i++) {
        Text name = checkpoint->tensors[i].name;
        if (!is_used[i] && text_starts_with(name, prefix) && !contains_any(name, DERIVED) &&
            !contains_any(name, spare))
            error_set(weights->error, ERROR_UNSUPPORTED,
                      "the tensor %.*s is not supported: the %s has no use for it", TEXT_ARGS(name),
                      owner);
    }
    free(is_used);
}

void refuse_unread_layer_tensors(Weights *weights, const WeightList *list) {
    weights->layer = 0;
    const Tensor *known = weights_ok(weights) ? weights_tensor(weights, "attn_norm") : NULL;
    weights->layer = NO_LAYER;
    if (!known) return;
    Text start = text_of(convention_layer_prefix(weights->config->convention));
    const char *layers = memmem(known->name.data, known->name.size, start.data, start.size);
    Text prefix = text_slice(known->name, 0, (size_t)(layers - known->name.data) + start.size);
    refuse_unread_under(weights, list, prefix, "", "tower");
}

void refuse_unread_head_tensors(Weights *weights) {
    const Tensor *known = weights_ok(weights) ? weights_tensor(weights, "attn_norm") : NULL;
    if (!known) return;
    // What stands before "input_layernorm.weight", or the like.
    const char *ending = memrchr(known->name.data, '.', known->name.size);
    const char *dot = memrchr(known->name.data, '.', (size_t)(ending - known->name.data));
    Text prefix = text_slice(known->name, 0, (size_t)((dot ?: ending) + 1 - known->name.data));
    refuse_unread_under(weights, weights->list, prefix, "embed_tokens|shared_head", "head");
}
