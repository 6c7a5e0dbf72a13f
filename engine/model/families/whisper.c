// Whisper: an encoder of sound, and a decoder that attends to its result. The encoder is the
// program's second pass, and fills the memory with each decoder layer's keys and values.
#include <stdlib.h>

#include "engine/model/families/family.h"

enum { CONVOLUTION_TAPS = 3 };

// clang-format off
static const Convention DECODER = {
    &ANY_FOLDER,
    .keys = NAMES(
        {"block_count", "decoder_layers"},
        {"embedding_length", "d_model"},
        {"feed_forward_length", "decoder_ffn_dim"},
        {"attention.head_count", "decoder_attention_heads"},
        {"context_length", "max_target_positions"},
        {"activation", "activation_function"}),
    .tensors = NAMES(
        {"token_embd", "embed_tokens"},
        {"position_embd", "embed_positions"},
        {"attn_norm", "self_attn_layer_norm"},
        {"attn_q", "self_attn.q_proj"},
        {"attn_k", "self_attn.k_proj"},
        {"attn_v", "self_attn.v_proj"},
        {"attn_output", "self_attn.out_proj"},
        {"cross_attn_norm", "encoder_attn_layer_norm"},
        {"cross_attn_q", "encoder_attn.q_proj"},
        {"cross_attn_k", "encoder_attn.k_proj"},
        {"cross_attn_v", "encoder_attn.v_proj"},
        {"cross_attn_output", "encoder_attn.out_proj"},
        {"ffn_norm", "final_layer_norm"},
        {"ffn_up", "fc1"},
        {"ffn_down", "fc2"},
        {"output_norm", "layer_norm"},
        {"output", "proj_out"}),
    .model_prefix = "model.decoder.|decoder.",
    .defaults = DEFAULTS({"norm_epsilon", 1e-5}, {"tie_word_embeddings", true}),
};

static const Convention ENCODER = {&DECODER, .model_prefix = "model.encoder.|encoder."};
// clang-format on

static void read_whisper(const Reader *reader, ModelConfig *config) {
    read_heads(reader, config);
    read_function(reader, config, FUNCTION_GELU);
    config->has_learned_positions = true;
    speech_read(reader, config);
}

// The memory's layers come after the decoder's own.
static int memory_layer(const ModelConfig *decoder, int layer) {
    return decoder->layer_count + layer;
}

// ---- The encoder ----

// From [output][input][tap] to [output][tap][input].
static bool derive_convolution(const Derivation *matrix, DerivationInput *input, int part,
                               float *output) {
    (void)part;
    size_t count = (size_t)matrix->width / CONVOLUTION_TAPS;
    const float *stored = derivation_read(input, 0, (int)input->tensor->row_count);
    for (int row = 0; stored && row < matrix->row_count; row++, output += matrix->width) {
        for (size_t i = 0; i < (size_t)matrix->width; i++)
            output[i % CONVOLUTION_TAPS * count + i / CONVOLUTION_TAPS] = *stored++;
    }
    return stored != NULL;
}

// A row of x has the frames under the convolution side by side.
static Value convolve(Builder *b, Value x, const char *name, Precision precision) {
    int width = b->config->width;
    int64_t row_count = (int64_t)width * (width_of(b, x) / CONVOLUTION_TAPS);
    SourceTensor origin = {name, (int)MIN(row_count, INT32_MAX), CONVOLUTION_TAPS};
    Derivation matrix = {derive_convolution, 1, width, width_of(b, x)};
    Affine affine = {weights_derived_matrix(b->weights, origin, matrix, precision),
                     weights_bias(b->weights, name, width)};
    x = emit(b, (Op){OP_MATMUL, .input = x, .matmul.matrix = affine}, width);
    return activate(b, x, FUNCTION_GELU, 0);
}

// Each row's token is its position.
static Value embed_sound(Builder *b) {
    int width = b->config->width;
    Affine table = weights_matrix(b->weights, "position_embd", ALL_ROWS(SPEECH_POSITIONS), width,
                                  PRECISION_STORED);
    Value mels = stage_receive(b, STASH_INPUT, CONVOLUTION_TAPS * b->config->speech.mel_count);
    stage_send(b, STASH_FRAMES, convolve(b, mels, "conv1", PRECISION_STORED));
    Value frames = stage_receive(b, STASH_FRAMES, CONVOLUTION_TAPS * width);
    Value positions = emit(b, (Op){OP_EMBED, .embed.table = table.weight}, width);
    return add(b, positions, convolve(b, frames, "conv2", PRECISION_USUAL));
}

static Stored store_in_memory(Builder *b, Qkv qkv, int layer) {
    Op op = {OP_STORE_KV, .store_kv = {layer, qkv.keys, qkv.values}};
    return (Stored){emit_over(b, op, qkv.queries), layer};
}

// Its own keys and values need no pages besides: its layers take turns at two of the memory's.
static Value encode(Builder *b, const ModelConfig *decoder) {
    Value x = embed_sound(b);
    while (next_layer(b)) {
        Qkv qkv = project_qkv(b, layer_norm(b, x, "attn_norm"));
        Stored stored = store_in_memory(b, qkv, memory_layer(decoder, b->layer_index % 2));
        Value mixed = attend_in_next_stage(b, &x, stored);
        x = add(b, x, linear(b, mixed, "attn_output", b->config->width));
        x = add(b, x, plain_mlp(b, layer_norm(b, x, "ffn_norm")));
    }
    stage_send(b, STASH_STATE, x);
    return layer_norm(b, stage_receive(b, STASH_STATE, b->config->width), "output_norm");
}

static void fill_memory(Builder *b, Value x) {
    Value unused_queries = join(b, x, 0);
    while (next_layer(b)) {
        const LayerConfig *layer = b->layer;
        KvState state = {layer->head_count, layer->kv_head_count, layer->head_size,
                         .memory_size = SPEECH_POSITIONS};
        Qkv qkv = {unused_queries, linear(b, x, "cross_attn_k", kv_width(b))};
        qkv.values = linear(b, x, "cross_attn_v", kv_width(b));
        unused_queries = store_in_memory(b, qkv, declare_kv_state(b, state)).queries;
    }
}

// The two halves call their tensors alike, but for a prefix.
static void switch_half(Builder *b, const ModelConfig *config) {
    b->config = b->weights->config = config;
    adapters_use_convention(b->adapters, config->convention);
}

static void describe_encoder(Builder *b) {
    const ModelConfig *decoder = b->config;
    ModelConfig *config = malloc(sizeof *config);
    if (!config) {
        BUILDER_FAIL(b, ERROR_MEMORY, "out of memory");
        return;
    }
    *config = *decoder;
    config->convention = &ENCODER;
    config->layer_count = decoder->speech.encoder_layer_count;
    FOR_EACH_LAYER (layer, config) {
        *layer = decoder->layers[0];
        layer->hidden_width = decoder->speech.encoder_hidden_width;
    }
    builder_start_second_pass(b);
    b->weights->may_round = true;
    switch_half(b, config);
    Value x = encode(b, decoder);
    switch_half(b, decoder);
    free(config);
    b->layer_index = 0;
    fill_memory(b, x);
}

// ---- The decoder ----

// `scores` gathers those of the alignment heads of all layers.
static Value cross_attention(Builder *b, Value x, Value *scores, int *score_offset) {
    const Speech *speech = &b->config->speech;
    Stored stored = {linear(b, x, "cross_attn_q", query_width(b)),
                     memory_layer(b->config, b->layer_index)};
    unsigned heads = speech->alignment_heads[b->layer_index];
    if (heads) {
        Op op = {OP_SCORES, .accumulate = *scores != 0, .input = stored.queries,
                 .scores = {stored.layer, heads, score_scale(b), *score_offset}};
        *scores = *scores ? emit_over(b, op, *scores)
                          : emit(b, op, speech->alignment_head_count * SPEECH_POSITIONS);
        *score_offset += __builtin_popcount(heads) * SPEECH_POSITIONS;
    }
    Value mixed = attend_to_stored(b, stored, (AttentionOp){0});
    return linear(b, mixed, "cross_attn_output", b->config->width);
}

static void whisper(Builder *b) {
    Value x = embed_tokens(b), scores = 0;
    if (b->result->vocabulary_size != b->config->speech.vocabulary_size)
        BUILDER_FAIL(b, ERROR_INVALID, "the model embeds %d tokens, and its vocab_size is %d",
                     b->result->vocabulary_size, b->config->speech.vocabulary_size);
    for (int score_offset = 0; next_layer(b);) {
        x = add(b, x, attention(b, layer_norm(b, x, "attn_norm")));
        Value normed = layer_norm(b, x, "cross_attn_norm");
        x = add(b, x, cross_attention(b, normed, &scores, &score_offset));
        x = add(b, x, plain_mlp(b, layer_norm(b, x, "ffn_norm")));
    }
    predict(b, layer_norm(b, x, "output_norm"), (Logits){0});
    b->result->readout = scores;
    describe_encoder(b);
}

const Architecture WHISPER[] = {
    {.name = "whisper",
     .gguf = &DECODER,
     .folder = &DECODER,
     .read = read_whisper,
     .decoder = whisper},
    {0},
};
