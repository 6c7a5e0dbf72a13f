// Runs a text through a tokenizer's steps.
#include "base/cancel.h"
#include "base/common.h"
#include "engine/text/tokenizer/character_map.h"
#include "engine/text/tokenizer/internal.h"
#include "engine/text/tokenizer/unicode.h"

// All steps together may write this much for each byte of input. Real tokenizers stay far below it;
// steps that multiply each other's output do not.
enum { BUDGET_PER_BYTE = 256, MAX_INPUT_BYTES = 1 << 28 };

typedef struct {
    const Tokenizer *tokenizer;
    const TokenizerInput *input;
    Buffer *tokens;
    Error *error;
    size_t budget_bytes;
    size_t token_limit, limit_bytes; // the second is the size of `tokens` at that limit
    Buffer mended, outputs[MAX_STEPS];
    PatternSearch search;
    MergeScratch merge;
} Encoder;

static Encoder encoder_start(const Tokenizer *tokenizer, Text text, Buffer *tokens, Error *error) {
    return (Encoder){.tokenizer = tokenizer,
                     .tokens = tokens,
                     .error = error,
                     .budget_bytes = MIN(BUDGET_PER_BYTE * text.size, (size_t)INT32_MAX)};
}

static void encoder_free(Encoder *encoder) {
    buffer_free(&encoder->mended);
    for (size_t i = 0; i < MAX_STEPS; i++) buffer_free(&encoder->outputs[i]);
    pattern_search_free(&encoder->search);
    merge_scratch_free(&encoder->merge);
}

static bool refuse_count(size_t token_limit, Error *error) {
    return error_set(error, ERROR_INVALID, "the text has more tokens than the limit of %zu",
                     token_limit);
}

static bool check_limit(const Encoder *encoder) {
    return encoder->tokens->size <= encoder->limit_bytes
               ? cancel_check(encoder->error)
               : refuse_count(encoder->token_limit, encoder->error);
}

static bool replace(Encoder *encoder, const Step *step, Text text, Buffer *out) {
    PatternMatch match = {0};
    do {
        size_t done = match.end;
        if (!cancel_check(encoder->error) ||
            !pattern_next(step->pattern, &encoder->search, text, &match, encoder->error))
            return false;
        buffer_append_text(out, text_slice(text, done, match.start));
        if (match.found) buffer_append_text(out, step->text);
    } while (match.found && out->size <= encoder->budget_bytes);
    return true;
}

// Applies a step that does not split. `first` says that `text` begins the input.
static bool rewrite(Encoder *encoder, size_t index, Text *text, bool first) {
    const Step *step = &encoder->tokenizer->steps[index];
    Buffer *out = &encoder->outputs[index];
    buffer_truncate(out, 0);
    if (!text->size || (step->kind == STEP_ENSURE_FIRST && !first)) return true;
    switch (step->kind) {
    case STEP_NORMALIZE: unicode_normalize(*text, step->form, out); break;
    case STEP_LOWER: unicode_lower(*text, out); break;
    case STEP_MAP: character_map_apply(step->text, *text, out); break;
    case STEP_SPELL_BYTES: vocabulary_spell_bytes(*text, out); break;
    case STEP_REPLACE:
        if (!replace(encoder, step, *text, out)) return false;
        break;
    default:
        if (encoder->input && encoder->input->is_code &&
            (first || index < encoder->tokenizer->normalizer_count))
            return true;
        if (step->kind != STEP_PREPEND && text_starts_with(*text, step->text)) return true;
        buffer_append_text(out, step->text);
        buffer_append_text(out, *text);
    }
    if (out->failed) return error_memory(encoder->error);
    if (out->size > encoder->budget_bytes)
        return error_set(encoder->error, ERROR_INVALID, "the tokenizer makes this text too long");
    encoder->budget_bytes -= out->size;
    *text = buffer_text(out);
    return true;
}

static bool normalize(Encoder *encoder, Text *text) {
    for (size_t i = 0; i < encoder->tokenizer->normalizer_count; i++)
        if (!rewrite(encoder, i, text, false)) return false;
    return true;
}

static bool run_steps(Encoder *encoder, size_t index, Text text, bool first);

// A split sees its text as a row of segments, each a match or what lies between two.
typedef struct {
    size_t index; // of the step
    Text text;
    bool first;
    size_t start, end; // the segments that have not been handed on
    bool after_match;
} Split;

static bool split_flush(Encoder *encoder, Split *split) {
    size_t start = split->start;
    split->start = split->end;
    return run_steps(encoder, split->index + 1, text_slice(split->text, start, split->end),
                     split->first && !start);
}

static bool split_add_segment(Encoder *encoder, Split *split, size_t end, bool is_match) {
    const Step *step = &encoder->tokenizer->steps[split->index];
    is_match = is_match != step->invert;
    bool joins = (step->behavior == SPLIT_WITH_PREVIOUS && is_match && !split->after_match) ||
                 (step->behavior == SPLIT_WITH_NEXT && !is_match && split->after_match) ||
                 (step->behavior == SPLIT_CONTIGUOUS && is_match == split->after_match);
    if (!joins && !split_flush(encoder, split)) return false;
    split->end = end;
    split->after_match = is_match;
    if (step->behavior == SPLIT_REMOVED && is_match) split->start = end;
    return true;
}

static bool run_split(Encoder *encoder, Split split) {
    const pcre2_code *pattern = encoder->tokenizer->steps[split.index].pattern;
    PatternMatch match = {0};
    do {
        if (!pattern_next(pattern, &encoder->search, split.text, &match, encoder->error) ||
            (match.start > split.end && !split_add_segment(encoder, &split, match.start, false)) ||
            (match.found && !split_add_segment(encoder, &split, match.end, true)))
            return false;
    } while (match.end < split.text.size);
    return split_flush(encoder, &split);
}

// Takes `text` through the steps from `index` on, and cuts the words that come out.
static bool run_steps(Encoder *encoder, size_t index, Text text, bool first) {
    const Tokenizer *tokenizer = encoder->tokenizer;
    if (!text.size) return true;
    for (; index < tokenizer->step_count; index++) {
        if (tokenizer->steps[index].kind == STEP_SPLIT)
            return run_split(encoder, (Split){.index = index, .text = text, .first = first});
        if (!rewrite(encoder, index, &text, first)) return false;
    }
    static __typeof__(merge_word) *const CUTTERS[] = {[CUT_BY_MERGES] = merge_word,
                                                      [CUT_AS_WORDPIECE] = wordpiece_cut,
                                                      [CUT_AS_UNIGRAM] = unigram_cut};
    return CUTTERS[tokenizer->vocabulary.cutting](&tokenizer->vocabulary, text, &encoder->merge,
                                                  encoder->tokens, encoder->limit_bytes,
                                                  encoder->error) &&
           check_limit(encoder);
}

typedef bool EncodeStretch(Encoder *encoder, Text text, bool first);

// Writes the tokens of `added` that `input` holds, and hands what lies between them to `encode`.
static bool cut_at_added(Encoder *encoder, const AddedTokens *added, const TokenizerInput *input,
                         bool first, EncodeStretch *encode) {
    for (size_t at = 0; at < input->text.size;) {
        AddedMatch match = added_find(added, &encoder->tokenizer->vocabulary, input, at);
        if (!encode(encoder, text_slice(input->text, at, match.start), first && !at)) return false;
        if (match.token != NO_TOKEN)
            buffer_append(encoder->tokens, &match.token, sizeof match.token);
        if (!check_limit(encoder)) return false;
        at = match.end;
    }
    return true;
}

static bool encode_normalized(Encoder *encoder, Text text, bool first) {
    return run_steps(encoder, encoder->tokenizer->normalizer_count, text, first);
}

static bool mend_and_normalize(Encoder *encoder, Text *text) {
    buffer_truncate(&encoder->mended, 0);
    buffer_append_utf8(&encoder->mended, *text);
    if (encoder->mended.failed) return error_memory(encoder->error);
    *text = buffer_text(&encoder->mended);
    return normalize(encoder, text);
}

static bool encode_without_added(Encoder *encoder, Text text, bool first) {
    return mend_and_normalize(encoder, &text) && encode_normalized(encoder, text, first);
}

// Some added tokens are looked for after normalizing, which loses the origins. So in a text that
// quotes a marker they are looked for before it.
static bool encode_raw(Encoder *encoder, Text text, bool first) {
    const AddedTokens *added = &encoder->tokenizer->normalized_added;
    const TokenizerInput *whole = encoder->input;
    const uint8_t *origins =
        whole->from_user ? whole->from_user + (text.data - whole->text.data) : NULL;
    if (origins && memchr(origins, ORIGIN_QUOTED, text.size))
        return cut_at_added(encoder, added, &(TokenizerInput){text, .from_user = origins}, first,
                            encode_without_added);
    TokenizerInput input = {.text = text, .is_code = whole->is_code};
    return mend_and_normalize(encoder, &input.text) &&
           cut_at_added(encoder, added, &input, first, encode_normalized);
}

// Puts the frames around the ids from byte `start` on, unless they are there already.
static void add_frames(const Tokenizer *tokenizer, Buffer *tokens, size_t start, bool with_end) {
    Text before = {(const char *)tokenizer->before.tokens,
                   tokenizer->before.count * sizeof(int32_t)};
    Text after = {(const char *)tokenizer->after.tokens, tokenizer->after.count * sizeof(int32_t)};
    Text ids = text_slice(buffer_text(tokens), start, tokens->size);
    if (!text_starts_with(ids, before) && buffer_extend(tokens, before.size)) {
        memmove(tokens->data + start + before.size, tokens->data + start, ids.size);
        memcpy(tokens->data + start, before.data, before.size);
    }
    if (tokens->failed || !with_end) return;
    ids = text_slice(buffer_text(tokens), start + before.size, tokens->size);
    if (!text_ends_with(ids, after)) buffer_append_text(tokens, after);
}

size_t tokenizer_least_count(const Tokenizer *tokenizer, Text text) {
    // The others drop white space, and make one token of any amount of unknown text.
    if (tokenizer->vocabulary.cutting != CUT_BY_MERGES) return 0;
    return text.size / MAX(tokenizer->vocabulary.longest_piece_bytes, 1);
}

bool tokenizer_encode(const Tokenizer *tokenizer, const TokenizerInput *input, Buffer *tokens,
                      Error *error) {
    if (input->text.size > MAX_INPUT_BYTES)
        return error_set(error, ERROR_INVALID, "the text is longer than the limit of %d bytes",
                         MAX_INPUT_BYTES);
    if (input->token_limit && !input->stops_quietly &&
        tokenizer_least_count(tokenizer, input->text) > input->token_limit)
        return refuse_count(input->token_limit, error);
    size_t start = tokens->size;
    Encoder encoder = encoder_start(tokenizer, input->text, tokens, error);
    encoder.input = input;
    encoder.token_limit = input->token_limit;
    encoder.limit_bytes =
        input->token_limit ? start + input->token_limit * sizeof(int32_t) : SIZE_MAX;
    bool ok = cut_at_added(&encoder, &tokenizer->added, input, !input->continues, encode_raw);
    encoder_free(&encoder);
    if (input->stops_quietly && tokens->size > encoder.limit_bytes && !tokens->failed) return true;
    if (ok && input->add_special) add_frames(tokenizer, tokens, start, !input->is_unfinished);
    return ok && check_limit(&encoder) && (!tokens->failed || error_memory(error));
}

bool tokenizer_normalize(const Tokenizer *tokenizer, Text text, Buffer *out, Error *error) {
    Encoder encoder = encoder_start(tokenizer, text, NULL, error);
    bool ok = normalize(&encoder, &text);
    if (ok) buffer_append_text(out, text);
    encoder_free(&encoder);
    return ok && (!out->failed || error_memory(error));
}
