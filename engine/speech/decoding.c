#include "engine/speech/decoding.h"

#include <math.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/common.h"

// Whisper's thresholds.
#define SILENCE_PROBABILITY 0.6f
#define MOST_COMPRESSION 2.4f
#define LEAST_LOGPROB (-1.0f)

// What models make up for a noise: mostly " you" or " Thank you.", and at most a short phrase.
enum { FRAGMENT_BYTES = 12, SENTENCE_TOKENS = 12 };
enum { PACKED_FRAGMENT_BYTES = FRAGMENT_BYTES + 16 }; // what zlib makes of one, however repeated

// A loop is looked for after fixed numbers of tokens, so that it is cut at the same one however
// they arrive. Few windows of real speech get as far as the first.
enum { LOOP_FIRST_CHECK = 128, LOOP_CHECK_STEP = 32 };
#define LOOP_COMPRESSION 4.0f

// Marks the text as failed if memory runs out.
static float compression_ratio(Buffer *buffer) {
    Text text = text_trim(buffer_text(buffer));
    uLongf size = compressBound(text.size);
    Bytef *packed = malloc(size);
    buffer->failed |=
        !packed || compress(packed, &size, (const Bytef *)text.data, text.size) != Z_OK;
    free(packed);
    return buffer->failed ? 0 : (float)text.size / (float)size;
}

void decoding_add(Decoding *decoding, const Speech *speech, const Tokenizer *tokenizer,
                  TokenLogprob token) {
    if (decoding->is_cut_short) return;
    buffer_append(&decoding->tokens, &token, sizeof token);
    if (token.token < speech->tokens.end)
        buffer_append_text(&decoding->text, tokenizer_piece(tokenizer, token.token));
    size_t count = BUFFER_COUNT(&decoding->tokens, TokenLogprob);
    decoding->logprob_sum += token.logprob;
    decoding->mean_logprob = (float)(decoding->logprob_sum / (double)MAX(count, 1));
    decoding->is_cut_short = count >= LOOP_FIRST_CHECK && count % LOOP_CHECK_STEP == 0 &&
                             compression_ratio(&decoding->text) > LOOP_COMPRESSION;
}

bool decoding_finish(Decoding *decoding, Error *error) {
    decoding->compression_ratio = compression_ratio(&decoding->text);
    return !(decoding->tokens.failed || decoding->text.failed) || error_memory(error);
}

bool decoding_is_fragment(const Decoding *decoding) {
    return decoding->text.size <= FRAGMENT_BYTES;
}

bool decoding_has_sentence(const Decoding *decoding) {
    return BUFFER_COUNT(&decoding->tokens, TokenLogprob) >= SENTENCE_TOKENS &&
           decoding->silence_probability <= SILENCE_PROBABILITY;
}

static bool repeats_fragment(const Decoding *decoding) {
    return decoding->compression_ratio > MOST_COMPRESSION &&
           (float)decoding->text.size / decoding->compression_ratio <= PACKED_FRAGMENT_BYTES;
}

Outcome decoding_judge(const Decoding *decoding) {
    bool is_unlikely = decoding->mean_logprob < LEAST_LOGPROB;
    // Whisper's own rule lets the " you" through that its models are fairly sure of in a noise.
    if (decoding->silence_probability > SILENCE_PROBABILITY &&
        (is_unlikely || decoding_is_fragment(decoding) || repeats_fragment(decoding)))
        return OUTCOME_SILENT;
    return is_unlikely || decoding->compression_ratio > MOST_COMPRESSION ? OUTCOME_BAD
                                                                         : OUTCOME_GOOD;
}

// A sentence that really was said three times beats a wild guess, and that beats a loop.
static float merit(const Decoding *decoding) {
    return decoding->mean_logprob - fmaxf(0, decoding->compression_ratio - MOST_COMPRESSION);
}

bool decoding_is_better(const Decoding *decoding, const Decoding *other) {
    return merit(decoding) > merit(other);
}

// Segments are <start> text <end>, so two timestamps in a row close one and open the next.
size_t decoding_find_resume(const Decoding *decoding, const Speech *speech) {
    const TokenLogprob *tokens = BUFFER_ITEMS(&decoding->tokens, TokenLogprob);
    size_t count = BUFFER_COUNT(&decoding->tokens, TokenLogprob);
    int32_t zero = speech->tokens.first_timestamp;
    bool has_ended = count && tokens[count - 1].token == speech->tokens.end;
    for (size_t i = count - has_ended; i-- > 1;) {
        if (tokens[i].token < zero) continue;
        if (tokens[i - 1].token > zero) return i;
        return has_ended || tokens[i].token == zero ? 0 : i + 1;
    }
    return 0;
}

size_t decoding_bytes(const Decoding *decoding) {
    return decoding->tokens.capacity + decoding->text.capacity + decoding->scores.capacity +
           decoding->token_ends.capacity;
}

void decoding_free(Decoding *decoding) {
    buffer_free(&decoding->tokens);
    buffer_free(&decoding->text);
    buffer_free(&decoding->scores);
    buffer_free(&decoding->token_ends);
    *decoding = (Decoding){0};
}
