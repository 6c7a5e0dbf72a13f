// Gemma 4's assistant: a few narrow layers of Gemma 4 that have only queries. They attend to the
// keys and values of the model's last layers, and take its hidden state after the last norm.
//
// The smaller assistants have centroids, which pick the tokens whose logits are worth computing.
// Here all are computed, and the picked ones come out the same.
#include "engine/model/drafts/head.h"
#include "engine/model/families/gemma.h"

// clang-format off
// Its file counts all of its layers as ones that only guess further tokens.
static const Convention ASSISTANT_GGUF = {
    &GEMMA4_GGUF,
    .keys = NAMES({"nextn_predict_layers", ""}),
    .ignored_keys = "attention.shared_kv_layers",
};

static const Convention ASSISTANT_FOLDER = {
    &GEMMA4_FOLDER,
    .tensors = NAMES(
        {"nextn.pre_projection", "pre_projection"},
        {"nextn.post_projection", "post_projection"}),
    .ignored_keys = "num_kv_shared_layers",
};
// clang-format on

// Its sizes: those of a head, and of a group of heads that share their keys, before and after.
static bool derive_regrouping(const Derivation *order, DerivationInput *input, int part,
                              float *output) {
    (void)input, (void)part;
    int size = order->sizes[0], before = order->sizes[1], after = order->sizes[2];
    for (int i = 0; i < order->width; i++) {
        int head = i / size, source = head / after * before + MIN(head % after, before - 1);
        output[i] = (float)(source * size + i % size);
    }
    return true;
}

// Repeats or drops the last heads of each group, so that there are `count` in all.
static Value regroup_heads(Builder *b, Value x, int count) {
    int size = b->layer->head_size, group_count = b->layer->kv_head_count;
    if (width_of(b, x) == count * size) return x;
    Derivation order = {derive_regrouping, .row_count = 1, .width = count * size,
                        .sizes = {size, width_of(b, x) / size / group_count, count / group_count}};
    PermuteOp op = {weights_derived_vector(b->weights, (SourceTensor){0}, order)};
    return emit(b, (Op){OP_PERMUTE, .input = x, .permute = op}, order.width);
}

// A cache layer serves one count of heads, and the assistant may have fewer than the model.
static Value attend_to_model(Builder *b, Value x) {
    Qkv qkv = norm_queries_and_keys(b, (Qkv){linear(b, x, "attn_q", query_width(b))});
    x = regroup_heads(b, qkv.queries, b->head->model->layers[b->layer->kv_layer].head_count);
    x = attend_to_stored(b, borrow_keys_and_values(b, x), (AttentionOp){0});
    return linear(b, regroup_heads(b, x, b->layer->head_count), "attn_output", b->config->width);
}

static void assistant_pass(Builder *b) {
    const char *output = has_tensor(b, "output") ? "output" : "token_embd";
    int model_width = b->head->model->width;
    head_check_vocabulary(b, weights_row_count(b->weights, output));
    Value hidden = recall_features(b);
    Value token = scale(b, head_embed(b, NULL), sqrt(model_width));
    Value x = linear(b, join(b, token, hidden), "nextn.pre_projection", b->config->width);
    while (next_layer(b)) {
        Value mixed = attend_to_model(b, rms_norm(b, x, "attn_norm"));
        x = add(b, x, rms_norm(b, mixed, "post_attention_norm"));
        x = add(b, x, rms_norm(b, gated_mlp(b, rms_norm(b, x, "ffn_norm")), "post_ffw_norm"));
        x = scale_gemma4_layer(b, x);
    }
    x = select_rows(b, rms_norm(b, x, "output_norm"));
    pass_on_features(b, linear(b, x, "nextn.post_projection", model_width));
    head_sample(b, head_logits(b, x, output));
}

static const Architecture ASSISTANT = {"gemma4-assistant", .gguf = &ASSISTANT_GGUF,
                                       .folder = &ASSISTANT_FOLDER, .read = read_gemma4_layers,
                                       .decoder = assistant_pass};

// A layer attends to the model's last one that has a window if it has one, and none otherwise.
static bool find_keys(LayerConfig *layer, const ModelConfig *model, Error *error) {
    const LayerConfig *source = NULL;
    FOR_EACH_LAYER (other, model) {
        if (!other->window == !layer->window) source = &model->layers[other->kv_layer];
    }
    if (!source)
        return error_set(error, ERROR_INVALID, "the model has no layer %s a window",
                         layer->window ? "with" : "without");
    layer->kv_layer = source->kv_layer, layer->kv_head_count = source->kv_head_count;
    return (layer->head_size == source->head_size && layer->head_count <= source->head_count &&
            layer->head_count % source->kv_head_count == 0) ||
           error_set(error, ERROR_INVALID,
                     "its %d heads of %d channels do not fit the model's layer %d, which has %d "
                     "heads and %d KV heads of %d",
                     layer->head_count, layer->head_size, source->kv_layer, source->head_count,
                     source->kv_head_count, source->head_size);
}

bool assistant_read(ModelConfig *head, const Checkpoint *checkpoint, const ModelConfig *model,
                    Error *error) {
    if (model->architecture->gguf != &GEMMA4_GGUF)
        return error_set(error, ERROR_INVALID, "it is for a gemma4 model, and this is a %s model",
                         model->architecture->name);
    ConfigOptions options = {model->asked_context_size, model->asked_stretch};
    if (!config_read(head, &ASSISTANT, checkpoint, &options, error)) return false;
    Weights weights = {head, .layer = NO_LAYER, .error = error};
    int width = weights_row_count(&weights, "nextn.post_projection");
    if (!weights_ok(&weights) || !head_check_width(width, model, error)) return false;
    FOR_EACH_LAYER (layer, head) {
        if (!find_keys(layer, model, error)) return false;
    }
    return true;
}
