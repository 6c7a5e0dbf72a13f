#include "engine/model/blocks/blocks.h"
#include "engine/model/weights/unread_tensors.h"

static Precision vocabulary_precision(const Builder *b, bool is_output) {
    return is_output && b->config->output_needs_floats ? PRECISION_FLOAT : PRECISION_VOCABULARY;
}

Value embed_tokens(Builder *b) {
    const ModelConfig *config = b->config;
    bool is_tied = has_tensor(b, "output") ? config->is_tied && !has_own_output(b->weights)
                                           : config->is_tied || config->may_tie;
    b->result->vocabulary_size = weights_row_count(b->weights, "token_embd");
    Affine table = weights_matrix(b->weights, "token_embd", ALL_ROWS(b->result->vocabulary_size),
                                  config->width, vocabulary_precision(b, is_tied));
    b->embedding = table;
    if (is_tied) b->tied_output = table;
    Op op = {OP_EMBED, .embed.table = table.weight};
    if (config->has_learned_positions) {
        int first = config->first_position, count = config->context_size;
        Rows rows = SOME_ROWS(first, count, first + count);
        op.embed.positions =
            weights_matrix(b->weights, "position_embd", rows, config->width, PRECISION_STORED)
                .weight;
    }
    return emit(b, op, config->width);
}

Value take_pictures(Builder *b, Value x) {
    int part = b->layer ? 1 + b->layer_index : 0;
    if (part >= b->config->sight.part_count) return x;
    b->result->takes_pictures = true;
    return emit_over(
        b, (Op){OP_PICTURE, .accumulate = part > 0, .picture = {part * b->config->width}}, x);
}

void predict(Builder *b, Value x, Logits logits) {
    ModelProgram *result = b->result;
    if (b->head && !b->tap) b->features = join(b, x, 0);
    x = select_rows(b, x);
    result->readout = decoder_readout(b, x, logits);
    bool is_tied = b->tied_output.weight;
    // A decoder that was published only to embed or to rerank may have no output matrix.
    bool may_lack = b->readout->kind && (!is_tied || has_tensor(b, "cls.output"));
    if (may_lack && !has_tensor(b, "output")) return;
    b->output_matrix =
        is_tied ? (OrderedMatrix){b->tied_output}
                : weights_ordered_matrix(b->weights, "output", ALL_ROWS(result->vocabulary_size),
                                         width_of(b, x), vocabulary_precision(b, true));
    x = emit(b, product_op(b, x, b->output_matrix), result->vocabulary_size);
    // Only the matmul can cap, so that comes first, at the size that the factor turns into the cap.
    double factor = logits.factor ?: 1;
    if (logits.cap) x = activate(b, x, FUNCTION_SOFT_CAP, (float)(logits.cap / factor));
    result->logits = scale(b, x, factor);
    emit(b, (Op){OP_SAMPLE, .input = result->logits}, 0);
}
