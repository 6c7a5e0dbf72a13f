#include "engine/text/tokenizer/added.h"

#include "engine/text/tokenizer/unicode.h"

typedef struct {
    uint32_t child, sibling;
    int32_t token; // that ends here, or NO_TOKEN
    uint8_t byte;
} Node;

static Node *node_at(const AddedTokens *added, uint32_t number) {
    return BUFFER_ITEMS(&added->nodes, Node) + number - 1;
}

// 0 if there is none. The root is 0 too.
static uint32_t find_child(const AddedTokens *added, uint32_t parent, uint8_t byte) {
    if (!parent) return added->roots[byte];
    uint32_t child = node_at(added, parent)->child;
    while (child && node_at(added, child)->byte != byte) child = node_at(added, child)->sibling;
    return child;
}

bool added_insert(AddedTokens *added, Text spelling, int32_t token) {
    uint32_t parent = 0;
    for (size_t i = 0; i < spelling.size; i++) {
        uint8_t byte = (uint8_t)spelling.data[i];
        uint32_t child = find_child(added, parent, byte);
        if (!child) {
            Node *node = buffer_extend(&added->nodes, sizeof *node);
            if (!node) return false;
            uint32_t *link = parent ? &node_at(added, parent)->child : &added->roots[byte];
            *node = (Node){.sibling = *link, .token = NO_TOKEN, .byte = byte};
            child = *link = (uint32_t)BUFFER_COUNT(&added->nodes, Node);
        }
        parent = child;
    }
    if (parent) node_at(added, parent)->token = token;
    return true;
}

static AddedMatch longest_at(const AddedTokens *added, const Vocabulary *vocabulary,
                             const TokenizerInput *input, size_t start) {
    AddedMatch match = {start, start, NO_TOKEN};
    bool control_allowed = input->parse_control;
    uint32_t node = 0;
    for (size_t at = start; at < input->text.size; at++) {
        node = find_child(added, node, (uint8_t)input->text.data[at]);
        if (!node) break;
        Origin origin = input->from_user ? input->from_user[at] : ORIGIN_TEMPLATE;
        if (origin == ORIGIN_QUOTED) break;
        if (origin != ORIGIN_TEMPLATE) control_allowed = false;
        int32_t token = node_at(added, node)->token;
        if (token == NO_TOKEN) continue;
        unsigned refused =
            (control_allowed ? 0 : TOKEN_CONTROL) | (input->is_code ? TOKEN_INFILL | TOKEN_END : 0);
        if (!(vocabulary_flags(vocabulary, token) & refused))
            match = (AddedMatch){start, at + 1, token};
    }
    return match;
}

AddedMatch added_find(const AddedTokens *added, const Vocabulary *vocabulary,
                      const TokenizerInput *input, size_t from) {
    Text text = input->text;
    for (size_t start = from; start < text.size; start++) {
        AddedMatch match = longest_at(added, vocabulary, input, start);
        if (match.token == NO_TOKEN) continue;
        unsigned flags = vocabulary_flags(vocabulary, match.token);
        if (flags & TOKEN_STRIPS_LEFT)
            match.start -= unicode_trailing_space(text_slice(text, from, start));
        if (flags & TOKEN_STRIPS_RIGHT)
            match.end += unicode_leading_space(text_slice(text, match.end, text.size));
        return match;
    }
    return (AddedMatch){text.size, text.size, NO_TOKEN};
}

void added_free(AddedTokens *added) {
    buffer_free(&added->nodes);
}
