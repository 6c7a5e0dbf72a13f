#include "engine/model/drafts/head.h"

#include "engine/model/weights/alike.h"

// ---- The pass ----

static bool has_quantized_matrix(const WeightList *list) {
    for (int i = 1; i < weight_list_count(list); i++) {
        if (!format_is_float(weight_shape(list, i)->format)) return true;
    }
    return false;
}

void head_start(Head *head, Builder *b, const ModelConfig *config) {
    *head = (Head){config, b->config, *b->weights, b->weights, b->adapters};
    head->weights.config = config;
    b->head = head;
    if (b->result->draft.kind == DRAFT_EAGLE3) b->tap = eagle3_tap;
}

void head_enter(Builder *b) {
    Head *head = b->head;
    // Heads come as floats, which would take a large share of a quantized model's time.
    if (!head->weights.quantizes && head->config->checkpoint != head->model->checkpoint &&
        has_quantized_matrix(head->weights.list))
        head->weights.quantizes = true, head->weights.quantize = FORMAT_Q8_0;
    b->config = head->config, b->weights = &head->weights, b->adapters = NULL;
}

void head_leave(Builder *b) {
    const Head *head = b->head;
    b->config = head->model, b->weights = head->model_weights, b->adapters = head->model_adapters;
    if (!builder_ok(b))
        head_blame(b->result->draft.kind, head->config->checkpoint, head->model, b->weights->error);
}

void head_describe(Builder *b) {
    if (!b->result->logits) BUILDER_FAIL(b, ERROR_INVALID, "it gives no tokens to draft");
    if (!builder_ok(b)) return;
    const Readout *readout = b->readout, last_row = {0};
    builder_start_draft(b);
    head_enter(b);
    b->readout = &last_row;
    b->config->architecture->decoder(b);
    b->readout = readout;
    head_leave(b);
}

bool head_blame(DraftKind kind, const Checkpoint *checkpoint, const ModelConfig *model,
                Error *error) {
    if (checkpoint == model->checkpoint) return error_prefix(error, "its MTP layer");
    return error_prefix(error, "the %s head %s", draft_kind_name(kind), checkpoint->path);
}

// ---- Whether it fits the model ----

bool head_check_width(int width, const ModelConfig *model, Error *error) {
    return width == model->width ||
           error_set(error, ERROR_INVALID, "it is for a model of width %d, and this one's is %d",
                     width, model->width);
}

void head_check_vocabulary(Builder *b, int token_count) {
    if (token_count != b->result->vocabulary_size)
        BUILDER_FAIL(b, ERROR_INVALID, "it is for a model with %d tokens, and this one has %d",
                     token_count, b->result->vocabulary_size);
}

// ---- The ends ----

// Whether the head needs its tensor `name` in place of the model's `weight`.
static bool has_own(Builder *b, const char *name, int weight) {
    if (!builder_ok(b) || !name || !has_tensor(b, name)) return false;
    head_check_vocabulary(b, weights_row_count(b->weights, name));
    const WeightSource *source = weight_source(b->weights->list, weight);
    return builder_ok(b) &&
           !tensors_are_alike(b->config->checkpoint, weights_tensor(b->weights, name),
                              source->checkpoint, source->tensor, b->weights->error);
}

Value head_embed(Builder *b, const char *name) {
    int table = b->embedding.weight, width = b->head->model->width;
    if (has_own(b, name, table)) {
        width = b->config->width;
        table = weights_matrix(b->weights, name, ALL_ROWS(b->result->vocabulary_size), width,
                               PRECISION_VOCABULARY)
                    .weight;
    }
    return emit(b, (Op){OP_EMBED, .embed.table = table}, width);
}

Value head_logits(Builder *b, Value x, const char *name) {
    int count = b->result->vocabulary_size;
    if (has_own(b, name, b->output_matrix.matrix.weight))
        return linear_with(b, x, name, ALL_ROWS(count), PRECISION_VOCABULARY);
    if (builder_ok(b)) head_check_width(width_of(b, x), b->head->model, b->weights->error);
    return emit(b, product_op(b, x, b->output_matrix), count);
}

void head_sample(Builder *b, Value logits) {
    b->result->logits = logits;
    emit(b, (Op){OP_SAMPLE, .input = logits}, 0);
}
