#include "engine/text/turn/writer.h"

static void spell_token(Writer *writer, int32_t token) {
    for (size_t i = 0; i < BUFFER_COUNT(&writer->spelled, int32_t); i++)
        if (BUFFER_ITEMS(&writer->spelled, int32_t)[i] == token) return;
    buffer_append(&writer->spelled, &token, sizeof token);
}

void put_markup(Writer *writer, const char *markup) {
    Buffer tokens = {0};
    Text rest = text_of(markup);
    TokenizerInput input = {.text = rest, .parse_control = true};
    writer->gbnf.failed |= !tokenizer_encode(writer->tokenizer, &input, &tokens, writer->error);
    for (size_t i = 0; i < BUFFER_COUNT(&tokens, int32_t); i++) {
        int32_t token = BUFFER_ITEMS(&tokens, int32_t)[i];
        Text piece = tokenizer_piece(writer->tokenizer, token);
        const char *found = memmem(rest.data, rest.size, piece.data, piece.size);
        if (!found || !tokenizer_is_control(writer->tokenizer, token)) continue;
        size_t start = (size_t)(found - rest.data);
        put_literal(writer, text_slice(rest, 0, start));
        buffer_printf(&writer->gbnf, " (<[%d]> |", token);
        put_literal(writer, piece);
        put(writer, ")");
        spell_token(writer, token);
        rest = text_slice(rest, start + piece.size, rest.size);
    }
    put_literal(writer, rest);
    buffer_free(&tokens);
}

void put_markup_rule(Writer *writer, const char *rule, const char *markup) {
    buffer_printf(&writer->gbnf, "%s ::=", rule);
    put_markup(writer, markup);
    put(writer, "\n");
}
