#include "engine/text/grammar/masks.h"

#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/characters.h"

// The most characters in a token of each plain slice.
static const uint8_t slice_lengths[PLAIN_SLICE_COUNT] = {4, 8, 16, 32};

// Every plain character in UTF-8, as a range for each byte. A row ends at a range of zeros.
static const Range plain_forms[][5] = {
    {{' ', '"' - 1}},
    {{'"' + 1, '\\' - 1}},
    {{'\\' + 1, '~'}},
    {{0xc2, 0xdf}, {0x80, 0xbf}},
    {{0xe0, 0xe0}, {0xa0, 0xbf}, {0x80, 0xbf}},
    {{0xe1, 0xec}, {0x80, 0xbf}, {0x80, 0xbf}},
    {{0xed, 0xed}, {0x80, 0x9f}, {0x80, 0xbf}},
    {{0xee, 0xef}, {0x80, 0xbf}, {0x80, 0xbf}},
    {{0xf0, 0xf0}, {0x90, 0xbf}, {0x80, 0xbf}, {0x80, 0xbf}},
    {{0xf1, 0xf3}, {0x80, 0xbf}, {0x80, 0xbf}, {0x80, 0xbf}},
    {{0xf4, 0xf4}, {0x80, 0x8f}, {0x80, 0xbf}, {0x80, 0xbf}},
};

typedef struct {
    Text piece; // first, for compare_texts
    uint32_t token;
} Piece;

static void mask_add(uint32_t *mask, uint32_t token) {
    mask[token / 32] |= 1u << token % 32;
}

static void mask_add_all(uint32_t *restrict mask, const uint32_t *restrict other, size_t count) {
    for (size_t i = 0; i < count; i++) mask[i] |= other[i];
}

// ---- Building the index ----

static int choose_slice(Text piece) {
    size_t length = 0;
    for (uint32_t character; piece.size; length++)
        if (!scan_character(&piece, &character) || character < ' ' || character == '"' ||
            character == '\\' || character == 0x7f)
            return PLAIN_SLICE_COUNT;
    int slice = 0;
    while (slice < PLAIN_SLICE_COUNT && length > slice_lengths[slice]) slice++;
    return slice;
}

static bool build_trie(Buffer *trie, Piece *pieces, size_t count, uint32_t no_token) {
    if (count) qsort(pieces, count, sizeof *pieces, compare_texts);
    Text previous = TEXT("");
    for (size_t i = 0; i < count; previous = pieces[i++].piece) {
        Text piece = pieces[i].piece;
        size_t depth = 0; // the last byte is never shared: two tokens may have the same piece
        while (depth < MIN(previous.size, piece.size - 1) &&
               previous.data[depth] == piece.data[depth])
            depth++;
        for (; depth < piece.size; depth++) {
            TrieNode node = {.token = depth + 1 == piece.size ? pieces[i].token : no_token,
                             .depth = (uint16_t)depth,
                             .byte = (uint8_t)piece.data[depth]};
            buffer_append(trie, &node, sizeof node);
        }
    }
    TrieNode *nodes = BUFFER_ITEMS(trie, TrieNode);
    uint32_t node_count = BUFFER_COUNT(trie, TrieNode);
    for (uint32_t at = node_count; at-- > 0;) {
        uint32_t end = at + 1;
        while (end < node_count && nodes[end].depth > nodes[at].depth) end = nodes[end].subtree_end;
        nodes[at].subtree_end = end;
    }
    return !trie->failed;
}

static bool fill_index(TokenIndex *index, const Tokenizer *tokenizer) {
    Buffer pieces[COUNT_OF(index->slices)] = {0};
    size_t longest_bytes = 0;
    for (uint32_t token = 0; token < index->token_count; token++) {
        Text piece = tokenizer_piece(tokenizer, (int32_t)token);
        bool is_end = tokenizer_is_end(tokenizer, (int32_t)token);
        if (is_end) mask_add(index->end_tokens, token);
        if (is_end || !piece.size) continue;
        mask_add(index->inner_tokens, token);
        if (tokenizer_is_control(tokenizer, (int32_t)token)) continue;
        int slice = choose_slice(piece);
        mask_add(index->slices[slice].tokens, token);
        for (size_t i = 0; i < piece.size; i++) {
            char byte = piece.data[i];
            if (byte == ',') mask_add(index->with_comma, token);
            if (byte == '=') mask_add(index->with_equals, token);
            if (byte == '-' || (byte >= '0' && byte <= '9')) mask_add(index->with_number, token);
        }
        buffer_append(&pieces[slice], &(Piece){piece, token}, sizeof(Piece));
        longest_bytes = MAX(longest_bytes, piece.size);
    }
    index->path = ARENA_NEW(&index->arena, StateId, longest_bytes + 1);
    bool ok = index->path;
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        ok = ok && !pieces[i].failed &&
             build_trie(&index->slices[i].trie, BUFFER_ITEMS(&pieces[i], Piece),
                        BUFFER_COUNT(&pieces[i], Piece), (uint32_t)(index->word_count - 1) * 32);
        buffer_free(&pieces[i]);
    }
    return ok;
}

TokenIndex *token_index_create(const Tokenizer *tokenizer, int32_t vocabulary_size) {
    TokenIndex *index = calloc(1, sizeof *index);
    if (!index) return NULL;
    index->tokenizer = tokenizer;
    index->token_count = (uint32_t)vocabulary_size;
    index->word_count = DIVIDE_UP(index->token_count, 32) + 1;
    uint32_t *masks =
        ARENA_NEW(&index->arena, uint32_t, (COUNT_OF(index->slices) + 5) * index->word_count);
    if (masks) {
        index->end_tokens = masks;
        index->inner_tokens = masks + index->word_count;
        index->with_comma = masks + 2 * index->word_count;
        index->with_equals = masks + 3 * index->word_count;
        index->with_number = masks + 4 * index->word_count;
        for (size_t i = 0; i < COUNT_OF(index->slices); i++)
            index->slices[i].tokens = masks + (i + 5) * index->word_count;
        if (fill_index(index, tokenizer)) return index;
    }
    token_index_free(index);
    return NULL;
}

void token_index_free(TokenIndex *index) {
    if (!index) return;
    for (size_t i = 0; i < COUNT_OF(index->slices); i++) buffer_free(&index->slices[i].trie);
    arena_free(&index->arena);
    free(index);
}

// ---- Finding a mask ----

static bool is_open(Automaton *automaton, StateId state, uint8_t length);

// Whether all bytes of `form` lead on from `state`, to states that are open for `length`.
static bool is_open_after(Automaton *automaton, StateId state, const Range *form, uint8_t length) {
    if (!form->high) return is_open(automaton, state, length);
    automaton->work_left--;
    StateId checked = STATE_UNKNOWN;
    for (uint32_t byte = form->low; byte <= form->high; byte++) {
        StateId next = automaton_step(automaton, state, (uint8_t)byte);
        if (next == checked) continue;
        if (next == STATE_DEAD || !is_open_after(automaton, next, form + 1, length)) return false;
        checked = next;
    }
    return true;
}

// Whether every plain text of `length` characters may follow. A state remembers the longest length
// that was proved and the shortest that was not. Giving up is safe: it only costs a walk.
static bool is_open(Automaton *automaton, StateId id, uint8_t length) {
    State *state = automaton_state(automaton, id);
    if (length <= state->open_length) return true;
    if (state->closed_length && length >= state->closed_length) return false;
    bool open = automaton->work_left > AUTOMATON_WORK_LIMIT - AUTOMATON_WORK_LIMIT / 8;
    for (size_t i = 0; open && i < COUNT_OF(plain_forms); i++)
        open = is_open_after(automaton, id, plain_forms[i], length - 1);
    state = automaton_state(automaton, id);
    *(open ? &state->open_length : &state->closed_length) = length;
    return open;
}

static void walk(const Buffer *trie, Automaton *automaton, StateId *path, uint32_t *mask) {
    const TrieNode *nodes = BUFFER_ITEMS(trie, TrieNode);
    for (size_t at = 0, count = BUFFER_COUNT(trie, TrieNode); at < count;) {
        TrieNode node = nodes[at++];
        StateId next = automaton_step(automaton, path[node.depth], node.byte);
        if (next == STATE_DEAD) {
            at = node.subtree_end;
        } else {
            path[node.depth + 1] = next;
            mask_add(mask, node.token);
        }
    }
}

// Starts a mask with the tokens that are allowed as themselves, and not for their text.
static void start_mask(const TokenIndex *index, Automaton *automaton, StateId id, uint32_t *mask) {
    const State *state = automaton_expand(automaton, id);
    const Edge *edges = BUFFER_ITEMS(&automaton->edges, Edge);
    uint32_t end = state->first_edge + state->edge_count;
    const Edge *excluding = NULL;
    bool several_excluding = false; // what one excludes, another then allows
    for (uint32_t i = state->first_edge; i < end; i++) {
        if (edges[i].kind != NODE_OTHER_TOKEN) continue;
        several_excluding |= excluding && excluding->min != edges[i].min;
        excluding = &edges[i];
    }
    memset(mask, 0, index->word_count * sizeof *mask);
    if (excluding) mask_add_all(mask, index->inner_tokens, index->word_count);
    if (excluding && !several_excluding && excluding->min < index->token_count)
        mask[excluding->min / 32] &= ~(1u << excluding->min % 32);
    for (uint32_t i = state->first_edge; i < end; i++)
        if (edges[i].kind == NODE_TOKEN && edges[i].min < index->token_count)
            mask_add(mask, edges[i].min);
    if (state->complete) mask_add_all(mask, index->end_tokens, index->word_count);
}

static bool is_empty(const uint32_t *mask, size_t word_count) {
    while (word_count && !mask[word_count - 1]) word_count--;
    return !word_count;
}

bool token_index_mask(TokenIndex *index, Automaton *automaton, StateId state, uint32_t *mask,
                      Error *error) {
    size_t size_bytes = index->word_count * sizeof *mask;
    uint32_t known = automaton_state(automaton, state)->mask;
    if (known) {
        memcpy(mask, interner_get(&automaton->masks, known - 1).data, size_bytes);
        return true;
    }
    start_mask(index, automaton, state, mask);
    int slice = PLAIN_SLICE_COUNT; // the first that needs a walk
    while (slice > 0 && !is_open(automaton, state, slice_lengths[slice - 1])) slice--;
    for (int i = 0; i < slice; i++) mask_add_all(mask, index->slices[i].tokens, index->word_count);
    index->path[0] = state;
    for (; slice <= PLAIN_SLICE_COUNT; slice++)
        walk(&index->slices[slice].trie, automaton, index->path, mask);
    mask[index->word_count - 1] = 0;

    uint32_t id = interner_add(&automaton->masks, mask, size_bytes);
    if (!automaton_check(automaton, error)) return false;
    if (is_empty(mask, index->word_count))
        return error_set(error, ERROR_INVALID, "no token of this model can continue the grammar");
    automaton_state(automaton, state)->mask = id + 1;
    return true;
}
