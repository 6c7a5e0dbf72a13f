// One try at a window: what the model wrote, and whether that is good. One thread at a time.
#pragma once

#include "engine/model/config/speech.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "kernels/ops/sampling.h"

// Start from zeroes.
typedef struct {
    double start_seconds, end_seconds; // of its sound, in the recording
    float temperature;
    bool is_translated;
    // As in Progress, and set before any token is added.
    int32_t language;
    float silence_probability;
    Buffer tokens; // a TokenLogprob for each, the end token included
    Buffer text;   // the bytes of those that are text
    // With word times, the scores of alignment.h, and later the positions that it finds.
    Buffer scores, token_ends;
    double logprob_sum;
    bool is_cut_short; // it loops, and takes no more tokens
    float mean_logprob;
    float compression_ratio; // once it is finished
} Decoding;

typedef enum { OUTCOME_GOOD, OUTCOME_SILENT, OUTCOME_BAD } Outcome;

void decoding_add(Decoding *decoding, const Speech *speech, const Tokenizer *tokenizer,
                  TokenLogprob token);
bool decoding_finish(Decoding *decoding, Error *error);
// Whether it has only a word or two.
bool decoding_is_fragment(const Decoding *decoding);
// Whether it has more than the short phrase that a model may be sure of in a noise.
bool decoding_has_sentence(const Decoding *decoding);
Outcome decoding_judge(const Decoding *decoding);
// Of two that are bad.
bool decoding_is_better(const Decoding *decoding, const Decoding *other);
// If it stopped within a segment, the number of tokens before that, the last of which is the
// timestamp to go on from. Otherwise 0.
size_t decoding_find_resume(const Decoding *decoding, const Speech *speech);
size_t decoding_bytes(const Decoding *decoding);
// Leaves it as zeroes.
void decoding_free(Decoding *decoding);
