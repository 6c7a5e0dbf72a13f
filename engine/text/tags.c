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

void tags_mark_quoted(const Interner *tags, Text prompt, uint8_t *origins) {
    for (Text rest = prompt, tag; take_tag(&rest, &tag);) {
        if (!interner_find(tags, tag.data, tag.size, &(uint32_t){0})) continue;
        uint8_t *first = origins + (tag.data - prompt.data);
        for (uint8_t *origin = first; origin < first + tag.size; origin++)
            if (*origin == ORIGIN_USER) *origin = ORIGIN_QUOTED;
    }
}
