// Finds the tokens that a checker allows.
#include <ctype.h>

#include "base/common.h"
#include "engine/text/grammar/checker.h"

// A search that gets so long or so deep is taken to be on its way to a new value. If it is not, the
// answer fails later: whether a value passes does not depend on a search.
enum { MAX_SEARCH_STEPS = 8192, MAX_SEARCH_DEPTH = 512 };
enum { WORK_FOR_SEARCH_STEP = 2, MAX_USED_UP = 1 << 18 };

typedef struct {
    Checker *checker;
    Automaton *automaton;
    int steps_left;
} Search;

// The sizes of a checker's buffers, to which it goes back after trying a text.
typedef struct {
    size_t levels, recent;
} Trial;

static Trial start_trial(const Checker *checker) {
    return (Trial){checker->levels.size, checker->recent.size};
}

static void end_trial(Checker *checker, Trial trial) {
    buffer_truncate(&checker->levels, trial.levels);
    buffer_truncate(&checker->recent, trial.recent);
}

// ---- A way to the end of a doubt ----

static bool has_way(Search *search, const Reader *reader, StateId state, int depth);

static bool has_way_through(Search *search, const Reader *from, StateId state, uint8_t byte,
                            int depth) {
    StateId next = automaton_step(search->automaton, state, byte);
    if (next == STATE_DEAD) return false;
    if (search->steps_left-- <= 0) return true;
    search->automaton->work_left -= WORK_FOR_SEARCH_STEP;
    Reader reader = *from;
    Trial trial = start_trial(search->checker);
    bool found = checker_read(search->checker, &reader, search->automaton, state, byte, next) &&
                 (reader.was_certain || has_way(search, &reader, next, depth + 1));
    end_trial(search->checker, trial);
    return found;
}

// Sets a bit for each byte that may come next.
static void find_bytes(Automaton *automaton, StateId id, uint32_t *bytes) {
    const State *state = automaton_expand(automaton, id);
    const Edge *edges = BUFFER_ITEMS(&automaton->edges, Edge);
    for (uint32_t i = state->first_edge; i < state->first_edge + state->edge_count; i++)
        for (uint32_t byte = edges[i].min; edges[i].kind == NODE_BYTE && byte <= edges[i].max;
             byte++)
            bytes[byte / 32] |= 1u << byte % 32;
}

// Tries first what ends a doubt soonest: in a string a rare character, and elsewhere an ending.
static bool try_bytes(Search *search, const Reader *reader, StateId state, int depth) {
    uint32_t bytes[(UINT8_MAX + 1) / 32] = {0};
    find_bytes(search->automaton, state, bytes);
    bool in_text = reader->lexeme >= IN_STRING;
    // Blanks change no value, but only a line's end may follow a parameter's number.
    const char *endings = in_text ? "" : reader->level.bracket ? "]}," : "]},\n";
    for (const char *ending = endings; *ending; ending++)
        if (has_way_through(search, reader, state, (uint8_t)*ending, depth)) return true;
    for (int i = 0; i <= UINT8_MAX; i++) {
        uint8_t byte = (uint8_t)('~' - i);
        if (!(bytes[byte / 32] >> byte % 32 & 1)) continue;
        if (!in_text && (byte <= ' ' || byte == ']' || byte == '}' || byte == ',')) continue;
        if (has_way_through(search, reader, state, byte, depth)) return true;
    }
    return false;
}

static bool has_way(Search *search, const Reader *reader, StateId state, int depth) {
    if (checker_is_certain(reader) || depth == MAX_SEARCH_DEPTH) return true;
    Checker *checker = search->checker;
    uint64_t path = reader->path;
    if (path && interner_find(&checker->used_up, &path, sizeof path, &(uint32_t){0})) return false;
    if (automaton_expand(search->automaton, state)->complete &&
        checker_may_end(reader, search->automaton, state))
        return true;
    if (try_bytes(search, reader, state, depth)) return true;
    // A later item's path may be used up only by an item that was tried, and then not written.
    if (path && reader->path_count == checker->reader.path_count &&
        checker->used_up.count < MAX_USED_UP)
        interner_add(&checker->used_up, &path, sizeof path);
    return false;
}

static bool can_go_on(Search *search, const Reader *reader, StateId state) {
    search->steps_left = MAX_SEARCH_STEPS;
    return has_way(search, reader, state, 0);
}

// ---- One token ----

// `last` is the state after the piece. It is known already if the piece is a token's own terminal,
// and then its bytes may lead nowhere.
static bool read_piece(Search *search, Reader *reader, StateId state, Text piece, StateId last) {
    for (size_t i = 0; i < piece.size; i++) {
        uint8_t byte = (uint8_t)piece.data[i];
        StateId next = i + 1 == piece.size && last != STATE_UNKNOWN
                           ? last
                           : automaton_step(search->automaton, state, byte);
        if (!checker_read(search->checker, reader, search->automaton, state, byte, next))
            return false;
        state = next;
    }
    return can_go_on(search, reader, state);
}

bool checker_accept(Checker *checker, Automaton *automaton, StateId state, Text piece,
                    StateId next) {
    Reader reader = checker->reader;
    Trial trial = start_trial(checker);
    bool allowed = read_piece(&(Search){checker, automaton}, &reader, state, piece, next);
    if (allowed) {
        checker_keep(checker, &reader);
    } else {
        end_trial(checker, trial);
    }
    return allowed;
}

// ---- A mask ----

static void mask_remove(uint32_t *mask, uint32_t token) {
    mask[token / 32] &= ~(1u << token % 32);
}

static void filter_token(Search *search, const TokenIndex *index, StateId state, uint32_t token,
                         StateId last, uint32_t *mask) {
    Reader reader = search->checker->reader;
    Trial trial = start_trial(search->checker);
    if (!read_piece(search, &reader, state, tokenizer_piece(index->tokenizer, (int32_t)token),
                    last))
        mask_remove(mask, token);
    end_trial(search->checker, trial);
}

// Follows the nodes from `at` to `end` of a trie, and those below them, while the doubt lasts.
static void filter_in_doubt(Search *search, const TokenIndex *index, const TrieNode *nodes,
                            uint32_t at, uint32_t end, const Reader *from, StateId state,
                            uint32_t *mask) {
    for (; at < end; at = nodes[at].subtree_end) {
        TrieNode node = nodes[at];
        StateId next = automaton_step(search->automaton, state, node.byte);
        if (next == STATE_DEAD) continue;
        Reader reader = *from;
        Trial trial = start_trial(search->checker);
        if (!checker_read(search->checker, &reader, search->automaton, state, node.byte, next) ||
            (node.token < index->token_count && !can_go_on(search, &reader, next))) {
            for (uint32_t i = at; i < node.subtree_end; i++) mask_remove(mask, nodes[i].token);
        } else if (!checker_is_certain(&reader)) {
            filter_in_doubt(search, index, nodes, at + 1, node.subtree_end, &reader, next, mask);
        }
        end_trial(search->checker, trial);
    }
}

// Those that can begin a new doubt. To do so from inside a JSON string, a token has to end it.
static uint32_t find_suspects(const Search *search, const TokenIndex *index, size_t word) {
    unsigned marks = search->automaton->grammar->marks;
    const Reader *reader = &search->checker->reader;
    uint32_t suspects = (marks & MARK_UNIQUE ? index->with_comma[word] : 0) |
                        (marks & MARK_NAME ? index->with_equals[word] : 0) |
                        (marks & MARK_MULTIPLE ? index->with_number[word] : 0);
    bool in_json_string = reader->lexeme == IN_STRING && !reader->is_delimited;
    return in_json_string ? suspects & index->slices[PLAIN_SLICE_COUNT].tokens[word] : suspects;
}

// Control tokens are in no trie.
static void filter_terminals(Search *search, const TokenIndex *index, StateId id, uint32_t *mask) {
    Automaton *automaton = search->automaton;
    const State *state = automaton_expand(automaton, id);
    for (uint32_t i = state->first_edge, end = i + state->edge_count; i < end; i++) {
        Edge edge = BUFFER_ITEMS(&automaton->edges, Edge)[i];
        if (edge.kind != NODE_TOKEN || edge.min >= index->token_count) continue;
        StateId last = automaton_step_token(automaton, id, edge.min, STATE_DEAD);
        filter_token(search, index, id, edge.min, last, mask);
    }
}

bool checker_filter(Checker *checker, const TokenIndex *index, Automaton *automaton, StateId state,
                    uint32_t *mask) {
    Search search = {checker, automaton};
    const Reader *reader = &checker->reader;
    for (size_t i = 0; i < COUNT_OF(index->slices) && !checker_is_certain(reader); i++) {
        const Buffer *trie = &index->slices[i].trie;
        filter_in_doubt(&search, index, BUFFER_ITEMS(trie, TrieNode), 0,
                        BUFFER_COUNT(trie, TrieNode), reader, state, mask);
    }
    filter_terminals(&search, index, state, mask);
    bool may_end = checker_may_end(reader, automaton, state), has_any = false;
    for (uint32_t word = 0; word < index->word_count; word++) {
        if (!may_end) mask[word] &= ~index->end_tokens[word];
        for (uint32_t bits = mask[word] & find_suspects(&search, index, word); bits;
             bits &= bits - 1)
            filter_token(&search, index, state, word * 32 + (uint32_t)__builtin_ctz(bits),
                         STATE_UNKNOWN, mask);
        has_any |= mask[word] != 0;
    }
    return has_any;
}
