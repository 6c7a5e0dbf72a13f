// Byte-pair merging. A word starts as characters; the best pair of neighbours merges until none
// can, by a heap of candidates.
//
// A long word is merged in overlapping windows, so its time is linear and its memory fixed. That is
// exact: if a merge crossed a border between tokens in the whole word, the first to do so would
// also cross it in any window where the same two tokens are neighbours. So each window starts with
// a token of the one before, and has to arrive at that token again.
#include <utf8proc.h>

#include "base/cancel.h"
#include "base/common.h"
#include "engine/text/tokenizer/vocabulary.h"

enum {
    FIRST_WINDOW_BYTES = 1 << 12,
    WINDOW_GROWTH = 16, // if two windows disagree
    MAX_WINDOW_BYTES = 1 << 20,
    WINDOW_MARGIN_DIVISOR = 16, // the last part of a window is left to the next one
};

// A run of the word that is one token so far. Symbols are indexed by their first byte's offset.
typedef struct {
    uint32_t previous;
    uint32_t end; // 0 once it has merged into the symbol before it
    int32_t token;
    uint32_t source; // its offset before characters were left out
} Symbol;

typedef struct {
    uint32_t rank, start, end;
    int32_t token;
} Candidate;

typedef struct {
    const Vocabulary *vocabulary;
    Text word;
    Symbol *symbols;
    Buffer *queue;      // a binary heap of Candidate
    bool after_unknown; // the last symbol that was written
} Merger;

static bool comes_first(Candidate a, Candidate b) {
    return ((uint64_t)a.rank << 32 | a.start) < ((uint64_t)b.rank << 32 | b.start);
}

static void queue_push(Buffer *queue, Candidate candidate) {
    size_t at = BUFFER_COUNT(queue, Candidate);
    if (!buffer_extend(queue, sizeof candidate)) return;
    Candidate *heap = BUFFER_ITEMS(queue, Candidate);
    for (; at && comes_first(candidate, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = candidate;
}

static Candidate queue_pop(Buffer *queue) {
    Candidate *heap = BUFFER_ITEMS(queue, Candidate);
    size_t count = BUFFER_COUNT(queue, Candidate) - 1, at = 0;
    Candidate best = heap[0], last = heap[count];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && comes_first(heap[child + 1], heap[child]);
        if (!comes_first(heap[child], last)) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    buffer_truncate(queue, count * sizeof last);
    return best;
}

// Queues the merge of the symbol at `start` with the one after it, if there is such a merge.
static void consider(Merger *merger, uint32_t start) {
    uint32_t middle = merger->symbols[start].end;
    if (middle == merger->word.size) return;
    Candidate candidate = {.start = start, .end = merger->symbols[middle].end};
    if (vocabulary_find_merge(merger->vocabulary, text_slice(merger->word, start, candidate.end),
                              middle - start, &candidate.token, &candidate.rank))
        queue_push(merger->queue, candidate);
}

static void merge_queued(Merger *merger) {
    Symbol *symbols = merger->symbols;
    while (merger->queue->size) {
        Candidate best = queue_pop(merger->queue);
        Symbol *left = &symbols[best.start];
        bool stale = !left->end || left->end >= best.end || symbols[left->end].end != best.end;
        if (stale) continue;
        symbols[left->end].end = 0;
        left->end = best.end;
        left->token = best.token;
        symbols[best.end].previous = best.start;
        if (best.start) consider(merger, left->previous);
        consider(merger, best.start);
    }
}

// SentencePiece takes a whole text as one word. Merging as soon as a seam that no token spans is
// reached gives the same tokens, from a heap that stays small.
static void merge_symbols(Merger *merger) {
    const char *word = merger->word.data;
    for (uint32_t at = 0, end; at < merger->word.size; at = end) {
        end = merger->symbols[at].end;
        if (end < merger->word.size &&
            vocabulary_may_join(merger->vocabulary, word[end - 1], word[end]))
            consider(merger, at);
        else
            merge_queued(merger);
    }
}

static bool has_byte_tokens(const Vocabulary *vocabulary, Text character) {
    for (size_t i = 0; i < character.size; i++)
        if (vocabulary->byte_tokens[(uint8_t)character.data[i]] == NO_TOKEN) return false;
    return true;
}

// Makes a symbol of each character, and copies the character to `kept`. One that nothing can stand
// for is left out here, so that its neighbours may merge as they did in training.
static void split_characters(const Vocabulary *vocabulary, Text word, Symbol *symbols,
                             Buffer *kept) {
    uint32_t previous = 0;
    for (size_t at = 0; at < word.size;) {
        Text character = {word.data + at, (size_t)utf8proc_utf8class[(uint8_t)word.data[at]]};
        at += character.size;
        int32_t token = vocabulary_find(vocabulary, character);
        if (!vocabulary_is_ordinary(vocabulary, token)) {
            token = NO_TOKEN;
            if (vocabulary->unknown == NO_TOKEN && !has_byte_tokens(vocabulary, character))
                continue;
        }
        uint32_t start = (uint32_t)kept->size;
        buffer_append_text(kept, character);
        symbols[start] =
            (Symbol){previous, (uint32_t)kept->size, token, (uint32_t)(character.data - word.data)};
        previous = start;
    }
}

static void write_tokens(Merger *merger, uint32_t end, Buffer *tokens) {
    const Vocabulary *vocabulary = merger->vocabulary;
    for (uint32_t at = 0; at < end; at = merger->symbols[at].end) {
        const Symbol *symbol = &merger->symbols[at];
        Text text = text_slice(merger->word, at, symbol->end);
        bool unknown = symbol->token == NO_TOKEN && !has_byte_tokens(vocabulary, text);
        if (symbol->token != NO_TOKEN) {
            buffer_append(tokens, &symbol->token, sizeof(int32_t));
        } else if (!unknown) {
            for (size_t i = 0; i < text.size; i++)
                buffer_append(tokens, &vocabulary->byte_tokens[(uint8_t)text.data[i]],
                              sizeof(int32_t));
        } else if (!merger->after_unknown || !vocabulary->fuse_unknown) {
            buffer_append(tokens, &vocabulary->unknown, sizeof(int32_t));
        }
        merger->after_unknown = unknown;
    }
}

// False if memory runs out.
static bool merge_window(Merger *merger, Text window, MergeScratch *scratch) {
    buffer_truncate(&scratch->word, 0);
    buffer_truncate(&scratch->symbols, 0);
    // The symbol past the end is only written to.
    merger->symbols = buffer_extend(&scratch->symbols, (window.size + 1) * sizeof(Symbol));
    if (!merger->symbols) return false;
    split_characters(merger->vocabulary, window, merger->symbols, &scratch->word);
    merger->word = buffer_text(&scratch->word);
    merge_symbols(merger);
    return !scratch->word.failed && !scratch->queue.failed;
}

// The last symbol that ends before the window's margin, or else the first.
static uint32_t find_overlap(const Merger *merger) {
    size_t margin = merger->word.size - merger->word.size / WINDOW_MARGIN_DIVISOR;
    uint32_t last = 0;
    for (uint32_t at = 0; at < margin && merger->symbols[at].end < margin;
         at = merger->symbols[at].end)
        last = at;
    return last;
}

// False if the windows are too small, or the work is cancelled. If memory runs out, `tokens` is
// marked as failed.
static bool merge_windows(const Vocabulary *vocabulary, Text word, size_t window_bytes,
                          MergeScratch *scratch, Buffer *tokens, size_t limit_bytes) {
    Merger merger = {vocabulary, .queue = &scratch->queue};
    for (uint32_t overlap_size = 0; tokens->size <= limit_bytes;) {
        size_t size = MIN(window_bytes, word.size);
        while (size < word.size && byte_continues_character(word.data[size])) size++;
        tokens->failed |= !merge_window(&merger, text_slice(word, 0, size), scratch);
        if (tokens->failed) break;
        if (overlap_size && merger.symbols[0].end != overlap_size) return false;
        uint32_t end = size == word.size ? (uint32_t)merger.word.size : find_overlap(&merger);
        write_tokens(&merger, end, tokens);
        if (size == word.size) break;
        if (!end || !cancel_check(&(Error){0})) return false;
        overlap_size = merger.symbols[end].end - end;
        word = text_slice(word, merger.symbols[end].source, word.size);
    }
    return true;
}

bool merge_word(const Vocabulary *vocabulary, Text word, MergeScratch *scratch, Buffer *tokens,
                size_t limit_bytes, Error *error) {
    int32_t whole = vocabulary->whole_words ? vocabulary_find(vocabulary, word) : NO_TOKEN;
    if (vocabulary_is_ordinary(vocabulary, whole)) {
        buffer_append(tokens, &whole, sizeof whole);
        return !tokens->failed || error_memory(error);
    }
    size_t start = tokens->size;
    for (size_t size = FIRST_WINDOW_BYTES; size <= MAX_WINDOW_BYTES; size *= WINDOW_GROWTH) {
        if (merge_windows(vocabulary, word, size, scratch, tokens, limit_bytes))
            return !tokens->failed || error_memory(error);
        buffer_truncate(tokens, start);
        if (!cancel_check(error)) return false;
    }
    return error_set(error, ERROR_INVALID,
                     "the text has a word that cannot be tokenized in parts of %d bytes",
                     MAX_WINDOW_BYTES);
}

void merge_scratch_free(MergeScratch *scratch) {
    buffer_free(&scratch->word);
    buffer_free(&scratch->symbols);
    buffer_free(&scratch->queue);
}
