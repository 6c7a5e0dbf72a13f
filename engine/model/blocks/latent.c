// Multi-head latent attention, in the form that never expands the latent. A head's key is
// K · latent, so its query takes the transpose of K and meets the latent itself. Its value is
// V · latent, so V is applied to the weighted sum of latents.
#include "engine/model/blocks/blocks.h"

// Its two inner norms do not take the model's epsilon.
#define INNER_EPSILON 1e-6f

static Value inner_norm(Builder *b, Value x, const char *name) {
    return rms_norm_with(b, x, weights_norm(b->weights, name, width_of(b, x), 1), INNER_EPSILON);
}

// Folders and older GGUF files keep each head's K and then its V in one tensor, "attn_kv_b". The
// derivation's first size is how many rows a head has there.
static bool derive_transposed_keys(const Derivation *keys, DerivationInput *input, int head,
                                   float *output) {
    const float *rows = derivation_read(input, head * keys->sizes[0], keys->width);
    for (int row = 0; rows && row < keys->width; row++) {
        for (int i = 0; i < keys->row_count; i++)
            output[i * keys->width + row] = rows[row * keys->row_count + i];
    }
    return rows != NULL;
}

static bool derive_values(const Derivation *values, DerivationInput *input, int head,
                          float *output) {
    int count = values->row_count;
    const float *rows = derivation_read(input, (head + 1) * values->sizes[0] - count, count);
    if (rows) memcpy(output, rows, sizeof(float) * count * values->width);
    return rows != NULL;
}

// Each head of x times its own matrix, with `count` outputs.
static Value per_head(Builder *b, Value x, const char *name, Derive *derive, int count) {
    const Latent *latent = &b->config->latent;
    int head_count = b->layer->head_count, width = width_of(b, x) / head_count;
    int both = latent->plain_size + latent->value_size;
    Affine matrix = {0};
    if (has_tensor(b, name)) {
        matrix =
            weights_matrix(b->weights, name, ALL_ROWS(head_count * count), width, PRECISION_USUAL);
    } else {
        matrix.weight = weights_derived_matrix(
            b->weights, (SourceTensor){"attn_kv_b", head_count * both, latent->size},
            (Derivation){derive, head_count, count, width, .sizes = {both}}, PRECISION_USUAL);
    }
    if (matrix.bias) BUILDER_FAIL(b, ERROR_UNSUPPORTED, "a bias of %s is not supported", name);
    return emit(b, (Op){OP_HEAD_MATMUL, .input = x, .matmul.matrix = matrix}, head_count * count);
}

Value latent_attention(Builder *b, Value x) {
    const Latent *latent = &b->config->latent;
    int head_count = b->layer->head_count, rotated = b->layer->head_size;
    int plain = latent->plain_size, size = latent->size;

    Value lowered = latent->query_rank ? linear(b, x, "attn_q_a", latent->query_rank) : 0;
    const char *name = "attn_kv_a_mqa";
    Qkv qkv = {0};
    qkv.keys = linear_with(b, x, name, SOME_ROWS(size, rotated, size + rotated), PRECISION_USUAL);
    qkv.values = linear_with(b, x, name, SOME_ROWS(0, size, size + rotated), PRECISION_USUAL);
    qkv.values = inner_norm(b, qkv.values, "attn_kv_a_norm");

    if (lowered) x = inner_norm(b, lowered, "attn_q_a_norm");
    name = lowered ? "attn_q_b" : "attn_q";
    qkv.queries = linear_with(b, x, name, (Rows){plain, rotated, plain + rotated, head_count},
                              PRECISION_USUAL);
    x = linear_with(b, x, name, (Rows){0, plain, plain + rotated, head_count}, PRECISION_USUAL);
    x = per_head(b, x, "attn_k_b", derive_transposed_keys, size);

    x = attend(b, qkv, (AttentionOp){.latent_queries = x});
    x = per_head(b, x, "attn_v_b", derive_values, latent->value_size);
    return linear(b, x, "attn_output", b->config->width);
}
