#include "engine/text/tags.h"

#include "engine/text/tokenizer/tokenizer.h"

// Takes `text` up to the end of its next tag: a word in angle or square brackets.
static bool take_tag(Text *text, Text *tag) {
    const char *start = NULL;
    for (const char *at = text->data, *end = at + text->size; at < end; at++) {
        if (*at == '<' || *at == '[') {
            start = at;
        } else if ((uint8_t)*at <= ' ') {
            start = NULL;
        } else if (start && *at == (*start == '<' ? '>' : ']')) {
            *tag = (Text){start, (size_t)(at + 1 - start)};
            *text = (Text){at + 1, (size_t)(end - at - 1)};
            return true;
        }
    }
    return false;
}

bool tags_collect(Interner *tags, Text source) {
    for (Text tag; take_tag(&source, &tag);) interner_add(tags, tag.data, tag.size);
    return !tags->failed;
}

static void mark_quoted(uint8_t *origins, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (origins[i] == ORIGIN_USER) origins[i] = ORIGIN_QUOTED;
}

void tags_mark_quoted(const Interner *tags, Text prompt, uint8_t *origins) {
    for (Text rest = prompt, tag; take_tag(&rest, &tag);)
        if (interner_find(tags, tag.data, tag.size, &(uint32_t){0}))
            mark_quoted(origins + (tag.data - prompt.data), tag.size);
}

void tags_mark_marker(Text marker, Text prompt, uint8_t *origins) {
    for (size_t at = 0; at < prompt.size; at++) { // two copies may overlap
        const char *found = memmem(prompt.data + at, prompt.size - at, marker.data, marker.size);
        if (!found) return;
        at = (size_t)(found - prompt.data);
        mark_quoted(origins + at, marker.size);
    }
}
