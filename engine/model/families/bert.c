// BERT and RoBERTa: encoders with a norm after each sum. GGUF calls them all bert.
#include "engine/model/families/family.h"

enum { OWN_PAIR_IS_ONE_PART };

// clang-format off
static const Convention BERT_FOLDER = {
    &ANY_FOLDER,
    .keys = NAMES({"norm_epsilon", "layer_norm_eps"}, {"attention.causal", "is_decoder"}),
    .tensors = NAMES(
        {"token_embd", "embeddings.word_embeddings"},
        {"position_embd", "embeddings.position_embeddings"},
        {"token_types", "embeddings.token_type_embeddings"},
        {"token_embd_norm", "embeddings.LayerNorm"},
        {"attn_q", "attention.self.query"},
        {"attn_k", "attention.self.key"},
        {"attn_v", "attention.self.value"},
        {"attn_output", "attention.output.dense"},
        {"attn_output_norm", "attention.output.LayerNorm"},
        {"ffn_up", "intermediate.dense"},
        {"ffn_down", "output.dense"},
        {"layer_output_norm", "output.LayerNorm"},
        {"cls", "pooler.dense"},
        {"cls.output", "classifier"}),
    .model_prefix = "bert.",
    .layer_prefix = "encoder.layer.",
    .defaults = DEFAULTS({"norm_epsilon", 1e-12}),
};

static const Convention ROBERTA_FOLDER = {
    &BERT_FOLDER,
    .tensors = NAMES({"cls", "classifier.dense"}, {"cls.output", "classifier.out_proj"}),
    .model_prefix = "roberta.",
};
// clang-format on

static void read_bert(const Reader *reader, ModelConfig *config) {
    Text positions = json_text(reader_get(reader, "position_embedding_type"));
    if (positions.size && !text_is(positions, "absolute"))
        reader_refuse(reader, "position_embedding_type", positions);
    config->has_learned_positions = true;
    read_heads(reader, config);
    read_function(reader, config, FUNCTION_GELU);
}

// Its positions start after the padding token's number.
static void read_roberta(const Reader *reader, ModelConfig *config) {
    read_bert(reader, config);
    config->first_position = 1 + reader_count(reader, "pad_token_id", 1, MAX_DIMENSION);
    config->context_size = MAX(1, config->context_size - config->first_position);
    config->own[OWN_PAIR_IS_ONE_PART] = true;
}

static Value embed_tokens_and_parts(Builder *b) {
    Value x = embed_tokens(b);
    int count = weights_row_count(b->weights, "token_types");
    b->result->tells_parts_apart = count > 1 && !b->config->own[OWN_PAIR_IS_ONE_PART];
    Affine parts = weights_matrix(b->weights, "token_types", ALL_ROWS(count), b->config->width,
                                  PRECISION_STORED);
    return emit_over(b, (Op){OP_ADD_PART, .embed.table = parts.weight}, x);
}

static Value bert_attention(Builder *b, Value x) {
    Qkv qkv = {linear(b, x, "attn_q", query_width(b))};
    qkv.keys = linear(b, x, "attn_k", kv_width(b));
    // Rounding this input to int8 would cost the vectors as much as all other rounding does.
    qkv.values = linear_with(b, x, "attn_v", ALL_ROWS(kv_width(b)), PRECISION_FLOAT);
    return attention_of(b, qkv);
}

// A reranker's one number. A cap at 1 is the tanh.
static Value score(Builder *b, Value x) {
    int label_count = weights_row_count(b->weights, "cls.output");
    if (label_count != 1)
        BUILDER_FAIL(b, ERROR_UNSUPPORTED,
                     "the model's classifier has %d labels, and a reranker has one", label_count);
    if (has_tensor(b, "cls")) {
        x = linear_with(b, x, "cls", ALL_ROWS(b->config->width), PRECISION_STORED);
        x = activate(b, x, FUNCTION_SOFT_CAP, 1);
    }
    return linear_with(b, x, "cls.output", ALL_ROWS(1), PRECISION_STORED);
}

static void bert_encoder(Builder *b) {
    Value x = layer_norm(b, embed_tokens_and_parts(b), "token_embd_norm");
    while (next_layer(b)) {
        x = layer_norm(b, add(b, x, bert_attention(b, x)), "attn_output_norm");
        x = layer_norm(b, add(b, x, plain_mlp(b, x)), "layer_output_norm");
    }
    x = select_rows(b, x);
    b->result->readout = b->readout->kind == READOUT_SCORE ? score(b, x) : x;
}

const Architecture BERT[] = {
    {.name = "bert",
     .gguf = &LAYER_NORM_GGUF,
     .folder = &BERT_FOLDER,
     .read = read_bert,
     .encoder = bert_encoder},
    {.name = "roberta",
     .gguf = &LAYER_NORM_GGUF,
     .folder = &ROBERTA_FOLDER,
     .read = read_roberta,
     .encoder = bert_encoder},
    {.name = "xlm-roberta",
     .gguf = &LAYER_NORM_GGUF,
     .folder = &ROBERTA_FOLDER,
     .read = read_roberta,
     .encoder = bert_encoder},
    {0},
};
