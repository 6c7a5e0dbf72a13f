#include "engine/sampling/endings.h"

#include "base/common.h"

bool ending_is_in_last_token(const Tokenizer *tokenizer, TokenList tokens, const Text *texts,
                             size_t text_count) {
    enum { SIDE = ENDING_MAX_BYTES };
    if (!tokens.count || !text_count) return false;
    Text last = tokenizer_piece(tokenizer, tokens.items[tokens.count - 1]);
    // The bytes on either side of that token's start, which is in the middle.
    char seam[2 * SIDE];
    size_t before = 0, after = MIN(last.size, SIDE);
    memcpy(seam + SIDE, last.data, after);
    for (size_t back = 2; back <= MIN(tokens.count, SIDE + 1) && before < SIDE; back++) {
        Text piece = tokenizer_piece(tokenizer, tokens.items[tokens.count - back]);
        size_t size = MIN(piece.size, SIDE - before);
        before += size;
        memcpy(seam + SIDE - before, piece.data + piece.size - size, size);
    }
    for (const Text *text = texts; text < texts + text_count; text++) {
        size_t lead = MIN(before, text->size - 1);
        if (memmem(seam + SIDE - lead, lead + after, text->data, text->size) ||
            (last.size > after && memmem(last.data, last.size, text->data, text->size)))
            return true;
    }
    return false;
}
