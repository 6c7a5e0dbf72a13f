#include "server/api/scorer.h"

#include <math.h>

#include "base/common.h"

static bool is_embedder(const Inputs *inputs) {
    return inputs->info->readout.kind == READOUT_EMBEDDING;
}

Scorer scorer_create(Inputs *inputs, const Fields *body) {
    Text named = inputs_named_prompt(inputs, body);
    Text instruction = json_text(fields_get(body, "instruction", JSON_STRING));
    if (!instruction.size) instruction = named.data ? named : inputs->prompts->usual;
    return (Scorer){inputs, instruction};
}

void scorer_free(Scorer *scorer) {
    pair_prompt_free(&scorer->pair);
}

// As in sentence-transformers, an encoder's instruction goes before the query.
bool scorer_set_query(Scorer *scorer, const Fields *field, Text query) {
    Inputs *inputs = scorer->inputs;
    if (!fields_ok(field)) return false;
    if (is_embedder(inputs)) {
        scorer->query_input = inputs->count;
        return inputs_add_text(inputs, field, scorer->instruction, query);
    }
    if (!inputs->info->is_encoder) {
        pair_prompt_free(&scorer->pair);
        return pair_prompt_start(&scorer->pair, inputs, field, scorer->instruction, query);
    }
    if (!inputs_encode_prompted(inputs, field, scorer->instruction, (TokenizerInput){query},
                                &scorer->tokens))
        return false;
    scorer->tokens.items =
        (const int32_t *)arena_copy(inputs->arena, buffer_text(&inputs->scratch));
    return scorer->tokens.items || api_error_memory(field->error);
}

bool scorer_add_document(Scorer *scorer, const Fields *field, Text document, ScoredPair *pair) {
    Inputs *inputs = scorer->inputs;
    *pair = (ScoredPair){scorer->query_input, inputs->count};
    if (is_embedder(inputs))
        return inputs_add_text(inputs, field, inputs->prompts->usual, document);
    if (inputs->info->is_encoder) return inputs_add_pair(inputs, field, scorer->tokens, document);
    return pair_prompt_add(&scorer->pair, field, document);
}

// The first field is vLLM's, and the second TEI's.
bool scorer_read_squashing(const Inputs *inputs, const Fields *body) {
    bool is_wanted =
        fields_bool(body, "use_activation", true) && !fields_bool(body, "raw_scores", false);
    return is_wanted && !is_embedder(inputs) && inputs->info->readout.squashes;
}

static double dot(const float *left, const float *right, int width) {
    double sum = 0;
    for (int i = 0; i < width; i++) sum += (double)left[i] * right[i];
    return sum;
}

double scorer_raw_score(const Inputs *inputs, const float *readouts, ScoredPair pair) {
    if (!is_embedder(inputs)) return readouts[pair.document_input];
    const Readout *readout = &inputs->info->readout;
    const float *query = readouts + pair.query_input * (size_t)readout->width;
    const float *document = readouts + pair.document_input * (size_t)readout->width;
    int width = MIN(readout->usual_width ?: readout->width, readout->width);
    double lengths = sqrt(dot(query, query, width) * dot(document, document, width));
    return lengths > 0 ? dot(query, document, width) / lengths : 0;
}

double scorer_squash(double score) {
    return 1 / (1 + exp(-score));
}
