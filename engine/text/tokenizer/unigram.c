// Unigram: of all ways to cut a word, the one whose tokens' scores add up highest.
#include <math.h>

#include "base/common.h"
#include "engine/text/tokenizer/unicode.h"
#include "engine/text/tokenizer/vocabulary.h"

// A stretch is settled where no token reaches past its end. In real text that is every few bytes.
enum { MOST_STRETCH_BYTES = 1 << 20, UNKNOWN_PENALTY = 10 };

// The best way to one byte of the stretch.
typedef struct {
    double score;
    int32_t token; // its last; NO_TOKEN for an unknown character
    uint32_t size; // of that, in bytes; 0 if there is no way yet
} Way;

typedef struct {
    const Vocabulary *vocabulary;
    Buffer *ways, *tokens;
    bool after_unknown;
} Cutter;

void unigram_finish(Vocabulary *vocabulary) {
    vocabulary->cutting = CUT_AS_UNIGRAM;
    float lowest = 0;
    for (int32_t id = 0; id < vocabulary_size(vocabulary); id++) {
        const Token *token = vocabulary_token(vocabulary, id);
        if (token->flags) lowest = fminf(lowest, token->score);
    }
    vocabulary->unknown_score = (double)lowest - UNKNOWN_PENALTY;
}

static void offer(Buffer *ways, size_t start, size_t size, int32_t token, double score) {
    while (!ways->failed && BUFFER_COUNT(ways, Way) <= start + size)
        buffer_append(ways, &(Way){0}, sizeof(Way));
    if (ways->failed) return;
    Way *from = BUFFER_ITEMS(ways, Way) + start, *to = from + size;
    if (!to->size || from->score + score > to->score)
        *to = (Way){from->score + score, token, (uint32_t)size};
}

// Offers all tokens that start `rest`, which is `start` bytes into the stretch.
static void offer_tokens(const Cutter *cutter, Text rest, size_t start) {
    const Vocabulary *vocabulary = cutter->vocabulary;
    size_t first_size = unicode_character_size(*rest.data);
    // A space takes three bytes in a spelling.
    size_t most = MIN(rest.size, MAX(first_size, 3 * vocabulary->longest_piece_bytes));
    for (size_t size = first_size; size <= most; size += unicode_character_size(rest.data[size])) {
        int32_t token = vocabulary_find(vocabulary, text_slice(rest, 0, size));
        if (vocabulary_is_ordinary(vocabulary, token)) {
            offer(cutter->ways, start, size, token, vocabulary_token(vocabulary, token)->score);
        } else if (size == first_size) {
            offer(cutter->ways, start, size, NO_TOKEN, vocabulary->unknown_score);
        }
        if (size == rest.size ||
            !vocabulary_may_join(vocabulary, rest.data[size - 1], rest.data[size]))
            return;
    }
}

static void write_unknown(Cutter *cutter, Text character) {
    const Vocabulary *vocabulary = cutter->vocabulary;
    bool has_bytes = true;
    for (size_t i = 0; i < character.size; i++)
        has_bytes &= vocabulary->byte_tokens[(uint8_t)character.data[i]] != NO_TOKEN;
    for (size_t i = 0; has_bytes && i < character.size; i++)
        buffer_append(cutter->tokens, &vocabulary->byte_tokens[(uint8_t)character.data[i]],
                      sizeof(int32_t));
    if (!has_bytes && !cutter->after_unknown && vocabulary->unknown != NO_TOKEN)
        buffer_append(cutter->tokens, &vocabulary->unknown, sizeof(int32_t));
    cutter->after_unknown = !has_bytes;
}

// Writes the best way through a stretch, whose end then starts the next.
static void settle(Cutter *cutter, Text stretch) {
    Way *ways = BUFFER_ITEMS(cutter->ways, Way), last = ways[stretch.size], step = last;
    for (size_t at = stretch.size; at;) { // each step moves from its end to its start
        at -= step.size;
        Way earlier = ways[at];
        ways[at] = step;
        step = earlier;
    }
    for (size_t at = 0; at < stretch.size; at += ways[at].size) {
        if (ways[at].token == NO_TOKEN) {
            write_unknown(cutter, text_slice(stretch, at, at + ways[at].size));
            continue;
        }
        buffer_append(cutter->tokens, &ways[at].token, sizeof(int32_t));
        cutter->after_unknown = false;
    }
    ways[0] = last;
    buffer_truncate(cutter->ways, sizeof(Way));
}

bool unigram_cut(const Vocabulary *vocabulary, Text word, MergeScratch *scratch, Buffer *tokens,
                 size_t limit_bytes, Error *error) {
    Cutter cutter = {vocabulary, &scratch->symbols, tokens};
    buffer_truncate(cutter.ways, 0);
    buffer_append(cutter.ways, &(Way){0}, sizeof(Way));
    for (size_t start = 0, at = 0; at < word.size && tokens->size <= limit_bytes;) {
        if (at - start > MOST_STRETCH_BYTES) {
            return error_set(error, ERROR_INVALID,
                             "the text has a word that cannot be tokenized in parts of %d bytes",
                             MOST_STRETCH_BYTES);
        }
        offer_tokens(&cutter, text_slice(word, at, word.size), at - start);
        if (cutter.ways->failed) return error_memory(error);
        at += unicode_character_size(word.data[at]);
        if (BUFFER_COUNT(cutter.ways, Way) > at - start + 1) continue;
        settle(&cutter, text_slice(word, start, at));
        start = at;
    }
    return !tokens->failed || error_memory(error);
}
