#include "engine/text/turn/controls.h"

bool controls_find(const Tokenizer *tokenizer, Text text, Buffer *found, Error *error) {
    Buffer tokens = {0};
    TokenizerInput input = {.text = text, .parse_control = true};
    bool ok = tokenizer_encode(tokenizer, &input, &tokens, error);
    size_t done = 0;
    for (size_t i = 0; ok && i < BUFFER_COUNT(&tokens, int32_t); i++) {
        int32_t token = BUFFER_ITEMS(&tokens, int32_t)[i];
        if (!tokenizer_is_control(tokenizer, token)) continue;
        Text piece = tokenizer_piece(tokenizer, token);
        const char *at = memmem(text.data + done, text.size - done, piece.data, piece.size);
        if (!at) continue;
        size_t start = (size_t)(at - text.data);
        done = start + piece.size;
        buffer_append(found, &(Control){token, start, done}, sizeof(Control));
    }
    buffer_free(&tokens);
    return ok && (!found->failed || error_memory(error));
}
