// MPNet: RoBERTa with a learned bias on each score, by the distance between the two positions.
// llama.cpp does not convert it.
#include <stdlib.h>

#include "engine/model/families/bert.h"

// All distances from FARTHEST on share the last bucket of their side.
enum { BUCKET_COUNT = 32, FARTHEST = 128, FIRST_POSITION = 2 };

// clang-format off
static const Convention MPNET_FOLDER = {
    &ROBERTA_FOLDER,
    .tensors = NAMES(
        {"attn_rel_b", "encoder.relative_attention_bias"},
        {"attn_q", "attention.attn.q"},
        {"attn_k", "attention.attn.k"},
        {"attn_v", "attention.attn.v"},
        {"attn_output", "attention.attn.o"},
        {"attn_output_norm", "attention.LayerNorm"}),
    .model_prefix = "mpnet.",
};
// clang-format on

static void read_mpnet(const Reader *reader, ModelConfig *config) {
    read_bert(reader, config);
    config->first_position = FIRST_POSITION;
    config->context_size = MAX(1, config->context_size - FIRST_POSITION);
    const char *key = "relative_attention_num_buckets";
    if (reader_size(reader, key, BUCKET_COUNT, MAX_DIMENSION) != BUCKET_COUNT)
        reader_refuse(reader, "setting", text_of(key));
}

// Half of the buckets are for later keys. On each side, the distances up to 7 have one each, and
// every doubling from there has two.
static int bucket_of(int distance) {
    enum { SIDE = BUCKET_COUNT / 2, EXACT = SIDE / 2 };
    int far = abs(distance);
    int bucket = far < EXACT ? far : EXACT + ilogb((double)far * far / (EXACT * EXACT));
    return MIN(bucket, SIDE - 1) + (distance > 0 ? SIDE : 0);
}

// From a row for each bucket, it makes one for each head.
static bool derive_distance_bias(const Derivation *derivation, DerivationInput *input, int part,
                                 float *output) {
    (void)part;
    const float *buckets = derivation_read(input, 0, BUCKET_COUNT);
    int head_count = derivation->row_count;
    for (int head = 0; buckets && head < head_count; head++) {
        for (int distance = -FARTHEST; distance <= FARTHEST; distance++)
            *output++ = buckets[bucket_of(distance) * head_count + head];
    }
    return buckets != NULL;
}

static void mpnet_encoder(Builder *b) {
    int head_count = b->config->layers[0].head_count;
    Derivation table = {derive_distance_bias, .row_count = head_count, .width = 2 * FARTHEST + 1};
    SourceTensor buckets = {"attn_rel_b", BUCKET_COUNT, head_count};
    AttentionOp op = {.distance_bias = weights_derived_vector(b->weights, buckets, table)};
    Value x = layer_norm(b, embed_tokens(b), "token_embd_norm");
    while (next_layer(b)) {
        if (b->layer->head_count != head_count)
            BUILDER_FAIL(b, ERROR_INVALID, "the model's layers differ in their count of heads");
        x = layer_norm(b, add(b, x, bert_attention(b, x, op)), "attn_output_norm");
        x = layer_norm(b, add(b, x, plain_mlp(b, x)), "layer_output_norm");
    }
    read_out(b, x, bert_score);
}

const Architecture MPNET[] = {
    {.name = "mpnet",
     .gguf = &LAYER_NORM_GGUF,
     .folder = &MPNET_FOLDER,
     .read = read_mpnet,
     .encoder = mpnet_encoder},
    {0},
};
