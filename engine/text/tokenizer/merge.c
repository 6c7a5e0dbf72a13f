// Byte-pair merging. A word starts as characters; the best pair of neighbours merges until none
// can. A heap of candidates keeps that at n log n, however long the word is.
#include <utf8proc.h>

#include "base/common.h"
#include "engine/text/tokenizer/vocabulary.h"

// A run of the word that is one token so far. Symbols are indexed by their first byte's offset.
typedef struct {
    uint32_t previous;
    uint32_t end; // 0 once it has merged into the symbol before it
    int32_t token;
} Symbol;

typedef struct {
    uint32_t rank, start, end;
    int32_t token;
} Candidate;

typedef struct {
    const Vocabulary *vocabulary;
    Text word;
    Symbol *symbols;
    Buffer *queue; // a binary heap of Candidate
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
        symbols[start] = (Symbol){previous, (uint32_t)kept->size, token};
        previous = start;
    }
}

static void write_tokens(const Merger *merger, Buffer *tokens) {
    const Vocabulary *vocabulary = merger->vocabulary;
    bool after_unknown = false;
    for (uint32_t at = 0; at < merger->word.size; at = merger->symbols[at].end) {
        const Symbol *symbol = &merger->symbols[at];
        Text text = text_slice(merger->word, at, symbol->end);
        bool unknown = symbol->token == NO_TOKEN && !has_byte_tokens(vocabulary, text);
        if (symbol->token != NO_TOKEN) {
            buffer_append(tokens, &symbol->token, sizeof(int32_t));
        } else if (!unknown) {
            for (size_t i = 0; i < text.size; i++)
                buffer_append(tokens, &vocabulary->byte_tokens[(uint8_t)text.data[i]],
                              sizeof(int32_t));
        } else if (!after_unknown || !vocabulary->fuse_unknown) {
            buffer_append(tokens, &vocabulary->unknown, sizeof(int32_t));
        }
        after_unknown = unknown;
    }
}

bool merge_word(const Vocabulary *vocabulary, Text word, MergeScratch *scratch, Buffer *tokens) {
    int32_t whole = vocabulary->whole_words ? vocabulary_find(vocabulary, word) : NO_TOKEN;
    if (vocabulary_is_ordinary(vocabulary, whole)) {
        buffer_append(tokens, &whole, sizeof whole);
        return !tokens->failed;
    }
    buffer_truncate(&scratch->word, 0);
    buffer_truncate(&scratch->symbols, 0);
    // The symbol past the end is only written to.
    Symbol *symbols = buffer_extend(&scratch->symbols, (word.size + 1) * sizeof *symbols);
    if (!symbols) return false;
    split_characters(vocabulary, word, symbols, &scratch->word);
    Merger merger = {vocabulary, buffer_text(&scratch->word), symbols, &scratch->queue};
    merge_symbols(&merger);
    write_tokens(&merger, tokens);
    return !scratch->word.failed && !scratch->queue.failed && !tokens->failed;
}

void merge_scratch_free(MergeScratch *scratch) {
    buffer_free(&scratch->word);
    buffer_free(&scratch->symbols);
    buffer_free(&scratch->queue);
}
