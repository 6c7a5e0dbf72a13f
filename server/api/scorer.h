// Scores documents against queries, for /v1/rerank and /v1/score. A reranker reads each pair as one
// input. An embedder reads each text alone, and the score is the cosine of the two vectors.
//
// A scorer borrows from the body, and is needed only to read that. One thread at a time.
#pragma once

#include "server/api/pair_prompt.h"

// Start from scorer_create, and end with scorer_free.
typedef struct {
    Inputs *inputs;
    Text instruction;
    // The current query.
    size_t query_input; // an embedder's
    TokenList tokens;   // a cross-encoder's
    PairPrompt pair;    // a decoder's
} Scorer;

// The inputs whose readouts make one score. Only an embedder has one for the query.
typedef struct {
    size_t query_input, document_input;
} ScoredPair;

Scorer scorer_create(Inputs *inputs, const Fields *body);
void scorer_free(Scorer *scorer);
// For the documents that follow. `field` is the query's, in the body.
bool scorer_set_query(Scorer *scorer, const Fields *field, Text query);
bool scorer_add_document(Scorer *scorer, const Fields *field, Text document, ScoredPair *pair);

// Whether scores go through the sigmoid: the model's files say, unless the body turns it off.
bool scorer_read_squashing(const Inputs *inputs, const Fields *body);
// Before any sigmoid, which would make some that differ equal. `readouts` are those of all inputs.
double scorer_raw_score(const Inputs *inputs, const float *readouts, ScoredPair pair);
double scorer_squash(double score);
