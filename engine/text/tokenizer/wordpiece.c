// WordPiece: a word is the longest token that starts it, and then the longest that go on.
#include "base/common.h"
#include "engine/text/tokenizer/unicode.h"
#include "engine/text/tokenizer/vocabulary.h"

// Takes that token off `rest`.
static int32_t take_longest(const Vocabulary *vocabulary, Text mark, Text *rest, Buffer *spelling) {
    buffer_truncate(spelling, 0);
    buffer_append_text(spelling, mark);
    buffer_append(spelling, rest->data, MIN(rest->size, vocabulary->longest_piece_bytes));
    for (size_t size = spelling->size; !spelling->failed && size > mark.size; size--) {
        int32_t token = vocabulary_find(vocabulary, (Text){spelling->data, size});
        if (!vocabulary_is_ordinary(vocabulary, token)) continue;
        *rest = text_slice(*rest, size - mark.size, rest->size);
        return token;
    }
    return NO_TOKEN;
}

bool wordpiece_cut(const Vocabulary *vocabulary, Text word, MergeScratch *scratch, Buffer *tokens,
                   size_t limit_bytes, Error *error) {
    (void)limit_bytes;
    size_t start = tokens->size;
    bool is_known = text_character_count(word) <= vocabulary->longest_word;
    Text mark = vocabulary->marks_starts ? TEXT(SPACE_MARK) : TEXT("");
    for (; is_known && word.size; mark = vocabulary->marks_starts ? TEXT("") : TEXT("##")) {
        int32_t token = take_longest(vocabulary, mark, &word, &scratch->word);
        is_known = token != NO_TOKEN;
        buffer_append(tokens, &token, sizeof token);
    }
    if (!is_known) buffer_truncate(tokens, start);
    if (!is_known && vocabulary->unknown != NO_TOKEN)
        buffer_append(tokens, &vocabulary->unknown, sizeof(int32_t));
    return (!tokens->failed && !scratch->word.failed) || error_memory(error);
}
