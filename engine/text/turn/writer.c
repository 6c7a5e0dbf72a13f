#include "engine/text/turn/writer.h"

#include "engine/text/turn/controls.h"

static void spell_token(Writer *writer, int32_t token) {
    for (size_t i = 0; i < BUFFER_COUNT(&writer->spelled, int32_t); i++)
        if (BUFFER_ITEMS(&writer->spelled, int32_t)[i] == token) return;
    buffer_append(&writer->spelled, &token, sizeof token);
}

// `text` has no holes.
static void put_text(Writer *writer, Text text) {
    Buffer found = {0};
    writer->gbnf.failed |= !controls_find(writer->tokenizer, text, &found, writer->error);
    size_t done = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&found, Control); i++) {
        Control control = BUFFER_ITEMS(&found, Control)[i];
        put_literal(writer, text_slice(text, done, control.start));
        buffer_printf(&writer->gbnf, " (<[%d]> |", control.token);
        put_literal(writer, text_slice(text, control.start, control.end));
        put(writer, ")");
        spell_token(writer, control.token);
        done = control.end;
    }
    put_literal(writer, text_slice(text, done, text.size));
    buffer_free(&found);
}

void put_markup(Writer *writer, const char *markup) {
    for (;; markup++) {
        size_t size = strcspn(markup, HOLES);
        put_text(writer, (Text){markup, size});
        markup += size;
        if (!*markup) return;
        put(writer, *markup == *HOLE_ID ? " id" : " index");
    }
}

void put_markup_rule(Writer *writer, const char *rule, const char *markup) {
    buffer_printf(&writer->gbnf, "%s ::=", rule);
    put_markup(writer, markup);
    put(writer, "\n");
}
