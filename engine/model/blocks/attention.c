#include <math.h>

#include "engine/model/blocks/blocks.h"

Qkv project_qkv(Builder *b, Value x) {
    Qkv qkv = {linear(b, x, "attn_q", query_width(b))};
    qkv.keys = linear(b, x, "attn_k", kv_width(b));
    qkv.values = linear(b, x, "attn_v", kv_width(b));
    return qkv;
}

Qkv project_fused_qkv(Builder *b, Value x) {
    const int widths[] = {query_width(b), kv_width(b), kv_width(b)};
    int total = widths[0] + widths[1] + widths[2];
    Value parts[COUNT_OF(widths)];
    for (int i = 0, first = 0; i < (int)COUNT_OF(widths); first += widths[i++])
        parts[i] =
            linear_with(b, x, "attn_qkv", SOME_ROWS(first, widths[i], total), PRECISION_USUAL);
    return (Qkv){parts[0], parts[1], parts[2]};
}

Qkv project_stored_qkv(Builder *b, Value x) {
    return has_tensor(b, "attn_qkv") ? project_fused_qkv(b, x) : project_qkv(b, x);
}

Qkv norm_queries_and_keys(Builder *b, Qkv qkv) {
    qkv.queries = norm_heads(b, qkv.queries, "attn_q_norm", b->layer->head_size);
    if (qkv.keys) qkv.keys = norm_heads(b, qkv.keys, "attn_k_norm", b->layer->head_size);
    return qkv;
}

Qkv norm_whole_queries_and_keys(Builder *b, Qkv qkv) {
    qkv.queries = rms_norm(b, qkv.queries, "attn_q_norm");
    qkv.keys = rms_norm(b, qkv.keys, "attn_k_norm");
    return qkv;
}

static bool derive_temperatures(const Derivation *table, DerivationInput *input, int part,
                                float *output) {
    (void)input, (void)part;
    for (int i = 0; i < table->width; i++) output[i] = (float)(1 + table->numbers[0] * log(1 + i));
    return true;
}

static void add_temperatures(Builder *b, const Temperature *temperature, StoreKvOp *store) {
    Derivation table = {derive_temperatures, .row_count = 1, .width = temperature->period_count,
                        .numbers = {temperature->slope}};
    store->temperatures = weights_derived_vector(b->weights, (SourceTensor){0}, table);
    store->period = temperature->period;
}

static void add_rotation(Builder *b, const Rotation *rotation, StoreKvOp *store) {
    bool is_adjacent = weights_storage(b->weights, "attn_q") & STORED_PAIRS_ADJACENT;
    store->pairing = is_adjacent ? PAIRING_ADJACENT : PAIRING_HALVES;
    store->magnitude = rotation->magnitude;
    store->frequencies = weights_frequencies(b->weights, rotation->frequencies, rotation->count);
    if (rotation->has_axes)
        store->axes = weights_frequencies(b->weights, rotation->axes, rotation->count);
    if (!rotation->short_context) return;
    b->result->program.short_context = rotation->short_context;
    store->long_frequencies =
        weights_frequencies(b->weights, rotation->long_frequencies, rotation->count);
}

static int layer_reach(const Builder *b) {
    if (!b->config->sight.two_way) return 0;
    return b->layer->window || b->config->sight.two_way == TWO_WAY_ALWAYS ? REACH_ALL : 1;
}

static Stored rotate_and_store(Builder *b, Value queries, StoreKvOp store) {
    const Rotation *rotation = b->layer->rotation;
    if (rotation && rotation->count) add_rotation(b, rotation, &store);
    if (b->config->temperature.slope) add_temperatures(b, &b->config->temperature, &store);
    return (Stored){emit_over(b, (Op){OP_STORE_KV, .store_kv = store}, queries), store.layer};
}

Stored store_keys_and_values(Builder *b, Qkv qkv) {
    const LayerConfig *layer = b->layer;
    KvState state = {layer->head_count, layer->kv_head_count,   layer->head_size,
                     layer->window,     b->config->latent.size, layer_reach(b)};
    StoreKvOp store = {layer->kv_layer == b->layer_index
                           ? declare_kv_state(b, state)
                           : share_kv_state(b, state, layer->kv_layer),
                       qkv.keys, qkv.values};
    return rotate_and_store(b, qkv.queries, store);
}

Stored borrow_keys_and_values(Builder *b, Value queries) {
    return rotate_and_store(b, queries, (StoreKvOp){borrow_kv_state(b, b->layer->kv_layer)});
}

Value attend_to_stored(Builder *b, Stored stored, AttentionOp op) {
    const LayerConfig *layer = b->layer;
    op.layer = stored.layer;
    op.scale = score_scale(b);
    op.cap = layer->score_cap;
    int latent_width = layer->head_count * b->config->latent.size;
    return emit(b, (Op){OP_ATTENTION, .input = stored.queries, .attention = op},
                latent_width ?: width_of(b, stored.queries));
}

Value attention_of(Builder *b, Qkv qkv) {
    return linear(b, attend(b, qkv, (AttentionOp){0}), "attn_output", b->config->width);
}
