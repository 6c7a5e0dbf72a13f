// What turns a text's pooled vector into its embedding or its score.
#include "engine/model/blocks/blocks.h"

// sentence-transformers leaves it as torch has it.
static const float MODULE_NORM_EPSILON = 1e-5f;

static void require_one_label(Builder *b, int label_count) {
    if (label_count != 1)
        BUILDER_FAIL(b, ERROR_UNSUPPORTED,
                     "the model's classifier has %d labels, and a reranker has one", label_count);
}

static Value project(Builder *b, Value x, const char *name, Projection projection) {
    if (projection.is_norm) {
        NormOp op = {weights_norm(b->weights, name, width_of(b, x), 1), NORM_LAYER,
                     MODULE_NORM_EPSILON};
        return emit(b, (Op){OP_NORM, .input = x, .norm = op}, width_of(b, x));
    }
    x = linear_with(b, x, name, ALL_ROWS(weights_row_count(b->weights, name)), PRECISION_STORED);
    Function function = projection.function;
    return function ? activate(b, x, function, function == FUNCTION_SOFT_CAP ? 1 : 0) : x;
}

Value project_pooled(Builder *b, Value x) {
    for (int i = 0; i < MAX_MODULES && has_tensor(b, module_tensor_name(i).text); i++)
        x = project(b, x, module_tensor_name(i).text, b->readout->projections[i]);
    if (b->readout->projects_to_score) require_one_label(b, width_of(b, x));
    return x;
}

Value classify(Builder *b, Value x) {
    require_one_label(b, weights_row_count(b->weights, "cls.output"));
    return linear_with(b, x, "cls.output", ALL_ROWS(1), PRECISION_STORED);
}

void read_out(Builder *b, Value x, Value (*score)(Builder *b, Value pooled)) {
    const Readout *readout = b->readout;
    bool classifies = readout->kind == READOUT_SCORE && !readout->projects_to_score;
    b->result->readout = (classifies ? score : project_pooled)(b, select_rows(b, x));
}

// Its sizes are those of a Verdict.
static bool derive_difference(const Derivation *derivation, DerivationInput *input, int part,
                              float *output) {
    (void)part;
    for (int k = 0; k < derivation->sizes[0]; k++) {
        const float *row = derivation_read(input, derivation->sizes[1 + k], 1);
        if (!row) return false;
        for (int i = 0; i < derivation->width; i++) output[i] += k ? -row[i] : row[i];
    }
    return true;
}

// The difference of two logits is the product with the difference of their rows.
static Value compare_logits(Builder *b, Value x, const char *matrix) {
    const Verdict *verdict = &b->readout->verdict;
    SourceTensor origin = {matrix, weights_row_count(b->weights, matrix), width_of(b, x)};
    if (MAX(verdict->rows[0], verdict->rows[1]) >= origin.row_count)
        BUILDER_FAIL(b, ERROR_INVALID, "the model scores by a token that it does not have");
    if (weights_bias(b->weights, matrix, origin.row_count))
        BUILDER_FAIL(b, ERROR_UNSUPPORTED, "a score from logits with a bias is not supported");
    Derivation difference = {derive_difference, .row_count = 1, .width = origin.width,
                             .sizes = {verdict->count, verdict->rows[0], verdict->rows[1]}};
    int weight = weights_derived_matrix(b->weights, origin, difference, PRECISION_STORED);
    return emit(b, (Op){OP_MATMUL, .input = x, .matmul.matrix.weight = weight}, 1);
}

Value decoder_readout(Builder *b, Value pooled, Logits logits) {
    const Readout *readout = b->readout;
    if (!readout->kind) return pooled;
    if (readout->kind != READOUT_SCORE || readout->projects_to_score)
        return project_pooled(b, pooled);
    if (has_tensor(b, "cls.output"))
        return readout->verdict.count ? compare_logits(b, pooled, "cls.output")
                                      : classify(b, pooled);
    if (logits.cap)
        BUILDER_FAIL(b, ERROR_UNSUPPORTED, "a score from capped logits is not supported");
    Value score = compare_logits(b, pooled, b->tied_output.weight ? "token_embd" : "output");
    return scale(b, score, logits.factor ?: 1);
}
