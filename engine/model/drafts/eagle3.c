// EAGLE-3: one layer of Llama, for a model of any family. Its features are a projection of the
// model's residual before three layers, the *taps*. It may know only the most frequent tokens.
#include "engine/model/drafts/head.h"
#include "engine/model/weights/unread_tensors.h"

enum { LAYER_TAPS = 3 };
enum {
    OWN_NORMS_RESIDUAL, // the residual starts from the features after their norm
    OWN_NORMS_OUTPUT,   // a draft's next step takes the hidden state after the last norm
    OWN_TOKEN_COUNT,    // of the model; 0 if the files do not say
    OWN_FIRST_TAP,      // the three layers, in order
};

// The logit of a token that the head does not know.
static const float NO_CHANCE = -1e30f;

#define TAPS_KEY "eagle_aux_hidden_state_layer_ids"
#define IN_LAYER(name) "/midlayer." name "|" name

// clang-format off
static const Convention EAGLE3_GGUF = {
    &LLAMA_GGUF,
    .ignored_keys = "norm_before_fc|attention.sliding_window|expert_count|expert_used_count",
};

// Tensors tell which norms it has. The keys of experts are left over from the model's own file.
static const Convention EAGLE3_FOLDER = {
    &USUAL_FOLDER,
    .keys = NAMES({"target_layers", TAPS_KEY}),
    .tensors = NAMES(
        {"enc.output_norm", "input_norm"},
        {"attn_norm", IN_LAYER("input_layernorm")},
        {"attn_norm_2", IN_LAYER("hidden_norm")},
        {"attn_q", IN_LAYER("self_attn.q_proj")},
        {"attn_k", IN_LAYER("self_attn.k_proj")},
        {"attn_v", IN_LAYER("self_attn.v_proj")},
        {"attn_q_norm", IN_LAYER("self_attn.q_norm")},
        {"attn_k_norm", IN_LAYER("self_attn.k_norm")},
        {"attn_output", IN_LAYER("self_attn.o_proj")},
        {"ffn_norm", IN_LAYER("post_attention_layernorm")},
        {"ffn_gate", IN_LAYER("mlp.gate_proj")},
        {"ffn_up", IN_LAYER("mlp.up_proj")},
        {"ffn_down", IN_LAYER("mlp.down_proj")}),
    .ignored_keys =
        "norm_before_fc|fc_norm|sliding_window|num_experts|num_local_experts|num_experts_per_tok|"
        "moe_intermediate_size",
};
// clang-format on

// ---- In the model's pass ----

// A tap may have a norm of its own, and the three together one more.
void eagle3_tap(Builder *b, int layer, Value residual) {
    static const char *const NORMS[] = {"fc_norm.0", "fc_norm.1", "fc_norm.2"};
    Head *head = b->head;
    for (int i = 0; builder_ok(b) && i < LAYER_TAPS; i++) {
        if (head->config->own[OWN_FIRST_TAP + i] != layer) continue;
        head_enter(b);
        double factor = head->model->residual_factor;
        Value x = factor ? scale(b, join(b, residual, 0), factor) : residual;
        if (has_tensor(b, NORMS[i])) x = rms_norm(b, x, NORMS[i]);
        x = head->taps = i ? join(b, head->taps, x) : x == residual ? join(b, x, 0) : x;
        if (i == LAYER_TAPS - 1) {
            if (has_tensor(b, "enc.output_norm")) x = rms_norm(b, x, "enc.output_norm");
            b->features = linear(b, x, "fc", b->config->width);
        }
        head_leave(b);
    }
}

// ---- The draft pass ----

// For each of the model's tokens: its place among the head's, or the bias of its logit. The tensor
// "d2t" has the head's tokens, and a folder's has them less their places.
static bool derive_widening(const Derivation *table, DerivationInput *input, int part,
                            float *output) {
    (void)part;
    bool is_bias = table->sizes[0], is_relative = table->sizes[1];
    const float *tokens = derivation_read(input, 0, 1);
    for (int i = 0; is_bias && i < table->width; i++) output[i] = NO_CHANCE;
    for (size_t i = 0; tokens && i < input->tensor->width; i++) {
        double token = (double)tokens[i] + (is_relative ? (double)i : 0);
        if (!(token >= 0 && token < table->width))
            return error_set(input->error, ERROR_INVALID,
                             "the EAGLE-3 head %s drafts the token %.0f, and the model has %d",
                             input->checkpoint->path, token, table->width);
        output[(int)token] = is_bias ? 0 : (float)i;
    }
    return tokens != NULL;
}

static int widening(Builder *b, int count, bool is_bias) {
    Derivation table = {derive_widening, .row_count = 1, .width = b->result->vocabulary_size,
                        .sizes = {is_bias, b->config->convention == &EAGLE3_FOLDER}};
    return weights_derived_vector(b->weights, (SourceTensor){"d2t", 1, count, true}, table);
}

static Value eagle3_logits(Builder *b, Value x) {
    int all_count = b->result->vocabulary_size;
    int count = has_tensor(b, "output") ? weights_row_count(b->weights, "output") : all_count;
    if (count >= all_count || !has_tensor(b, "d2t")) return head_logits(b, x, "output");
    x = linear_with(b, x, "output", ALL_ROWS(count), PRECISION_VOCABULARY);
    x = emit(b, (Op){OP_PERMUTE, .input = x, .permute.order = widening(b, count, false)},
             all_count);
    return emit(b, (Op){OP_RESCALE, .input = x, .rescale.bias = widening(b, count, true)},
                all_count);
}

static void eagle3_pass(Builder *b) {
    const double *own = b->config->own;
    if (own[OWN_TOKEN_COUNT]) head_check_vocabulary(b, (int)own[OWN_TOKEN_COUNT]);
    Value x = recall_features(b), token = head_embed(b, "token_embd");
    while (next_layer(b)) {
        Value hidden = rms_norm(b, x, "attn_norm_2");
        Qkv qkv = project_qkv(b, join(b, rms_norm(b, token, "attn_norm"), hidden));
        if (has_tensor(b, "attn_q_norm")) qkv = norm_queries_and_keys(b, qkv);
        x = add(b, own[OWN_NORMS_RESIDUAL] ? hidden : x, attention_of(b, qkv));
        x = add(b, x, gated_mlp(b, rms_norm(b, x, "ffn_norm")));
        refuse_unread_head_tensors(b->weights);
    }
    x = select_rows(b, x);
    Value normed = rms_norm(b, x, "output_norm");
    pass_on_features(b, own[OWN_NORMS_OUTPUT] ? normed : x);
    head_sample(b, eagle3_logits(b, normed));
}

// ---- Settings ----

// A folder of Speculators has the layer's settings in a part, and the head's beside that.
static Reader outer_reader(const Reader *reader, const ModelConfig *config) {
    if (!reader->is_part) return *reader;
    return (Reader){config->checkpoint->metadata, reader->error, .convention = reader->convention};
}

// They stay -1 if the files list none. The list in `eagle_config` names the layers before the taps.
static void read_taps(const Reader *outer, double *taps) {
    Reader inner = reader_enter(outer, "eagle_config");
    const Json *direct = reader_get(outer, "target_layers");
    const Json *list = direct ?: reader_get(&inner, TAPS_KEY);
    for (int i = 0; i < LAYER_TAPS; i++) taps[i] = -1;
    if (!list || (json_is(list, JSON_ARRAY) && !list->count)) return;
    bool is_sound = json_is(list, JSON_ARRAY) && list->count == LAYER_TAPS;
    for (int i = 0; is_sound && i < LAYER_TAPS; i++) {
        int64_t layer;
        is_sound = json_integer(&list->items[i], &layer) && layer >= 0 && layer <= MAX_LAYERS;
        if (is_sound) taps[i] = (double)(layer + !direct);
    }
    if (!is_sound)
        READER_FAIL(outer, ERROR_UNSUPPORTED, "its %s is not a list of %d layers",
                    reader_name(outer, "target_layers").data, LAYER_TAPS);
}

static void read_eagle3(const Reader *reader, ModelConfig *config) {
    Reader outer = outer_reader(reader, config);
    if (config->layer_count != 1)
        READER_FAIL(reader, ERROR_UNSUPPORTED, "it has %d layers, and only 1 is supported",
                    config->layer_count);
    config->own[OWN_NORMS_RESIDUAL] = reader_flag(&outer, "norm_before_residual", reader->is_part);
    config->own[OWN_NORMS_OUTPUT] = reader_flag(&outer, "norm_output", false);
    config->own[OWN_TOKEN_COUNT] = reader_count(reader, "vocab_size", 0, MAX_DIMENSION);
    read_taps(&outer, &config->own[OWN_FIRST_TAP]);
    if (reader_get(reader, "layer_types")) read_windows(reader, config, (FullLayers){0});
    read_heads(reader, config);
    if (weights_tensor(&(Weights){config}, "attn_q_norm")) check_head_norms(reader, config);
    read_function(reader, config, FUNCTION_SILU);
    read_rope(reader, config, (Rope){.rotated_share = 1});
}

static const Architecture EAGLE3 = {"eagle3", .gguf = &EAGLE3_GGUF, .folder = &EAGLE3_FOLDER,
                                    .read = read_eagle3, .decoder = eagle3_pass};

static bool place_taps(double *taps, int layer_count, Error *error) {
    int middle = layer_count / 2;
    if (taps[0] < 0) taps[0] = 2, taps[1] = middle, taps[2] = layer_count - 3;
    double low = fmin(fmin(taps[0], taps[1]), taps[2]),
           high = fmax(fmax(taps[0], taps[1]), taps[2]);
    taps[1] = taps[0] + taps[1] + taps[2] - low - high, taps[0] = low, taps[2] = high;
    return (low >= 0 && high <= layer_count) ||
           error_set(error, ERROR_INVALID,
                     "it takes what goes into the layers %.0f, %.0f and %.0f, and the model has %d",
                     low, taps[1], high, layer_count);
}

bool eagle3_read(ModelConfig *head, const Checkpoint *checkpoint, const ModelConfig *model,
                 Error *error) {
    if (!config_read(head, &EAGLE3, checkpoint, &(ConfigOptions){model->asked_context_size}, error))
        return false;
    const Tensor *fc = weights_tensor(&(Weights){head, .layer = NO_LAYER}, "fc");
    size_t width = fc ? MIN(fc->width / LAYER_TAPS, MAX_DIMENSION) : (size_t)model->width;
    return head_check_width((int)width, model, error) &&
           place_taps(&head->own[OWN_FIRST_TAP], model->layer_count, error);
}
