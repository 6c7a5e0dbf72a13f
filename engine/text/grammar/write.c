// Helpers for code that writes GBNF.
#include "engine/text/grammar/characters.h"
#include "engine/text/grammar/grammar.h"

void grammar_append_literal(Buffer *gbnf, Text text) {
    buffer_append_text(gbnf, TEXT("\""));
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (byte == '"' || byte == '\\') buffer_append_text(gbnf, TEXT("\\"));
        if (byte < ' ') {
            buffer_printf(gbnf, "\\x%02x", byte);
        } else {
            buffer_append(gbnf, &byte, 1);
        }
    }
    buffer_append_text(gbnf, TEXT("\""));
}

// Text without markers has a rule for each start of a marker that the text so far may end with.
typedef struct {
    const char *rule;
    const Text *markers;
    size_t count;
} Search;

// Whether `seen` and then `next` end with `end`.
static bool pair_ends_with(Text seen, Text next, Text end) {
    return text_ends_with(end, next) &&
           text_ends_with(seen, text_slice(end, 0, end.size - next.size));
}

// Appends the alternative for the character `next` after `seen`, unless that completes a marker.
// False if it leads back to the first rule, like most characters.
static bool append_step(Buffer *gbnf, const Search *search, Text seen, Text next) {
    size_t best_marker = 0, best_size = 0;
    for (size_t i = 0; i < search->count; i++) {
        Text marker = search->markers[i];
        if (pair_ends_with(seen, next, marker)) return true;
        for (size_t size = best_size + 1; size < marker.size; size++) {
            if (!pair_ends_with(seen, next, text_slice(marker, 0, size))) continue;
            best_marker = i;
            best_size = size;
        }
    }
    if (!best_size) return false;
    grammar_append_literal(gbnf, next);
    buffer_printf(gbnf, " %s--%zu-%zu | ", search->rule, best_marker, best_size);
    return true;
}

static void append_steps(Buffer *gbnf, const Search *search, Text seen) {
    Buffer special = {0};
    for (size_t i = 0; i < search->count; i++) {
        Text rest = search->markers[i];
        uint32_t character;
        for (const char *start = rest.data; scan_character(&rest, &character); start = rest.data)
            if (append_step(gbnf, search, seen, (Text){start, (size_t)(rest.data - start)}))
                characters_add(&special, character, character);
    }
    characters_append_class(gbnf, &special, true);
    buffer_printf(gbnf, " %s | \"\"\n", search->rule);
    buffer_free(&special);
}

void grammar_append_text_without(Buffer *gbnf, const char *rule, const Text *markers,
                                 size_t count) {
    Search search = {rule, markers, count};
    buffer_printf(gbnf, "%s ::= ", rule);
    append_steps(gbnf, &search, TEXT(""));
    for (size_t i = 0; i < count; i++) {
        for (size_t size = 1; size < markers[i].size; size++) {
            buffer_printf(gbnf, "%s--%zu-%zu ::= ", rule, i, size);
            append_steps(gbnf, &search, text_slice(markers[i], 0, size));
        }
    }
}
