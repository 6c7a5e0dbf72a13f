#include "engine/text/tokenizer/vocabulary.h"

#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>
#include <xxhash.h>

#include "base/common.h"

enum {
    MAX_TEXT_BYTES = 1 << 30,
    // A slot holds an id plus one, under some bits of the hash that spare most comparisons.
    SLOT_ID_MASK = 2 * VOCABULARY_MAX_TOKENS - 1,
    // The byte-level alphabet gives the unprintable bytes, in order, the characters from U+0100 on:
    // the controls with the space, then 0x7f to 0xa0, then the soft hyphen.
    ALPHABET_LOW = 0x100,
    ALPHABET_HIGH = ALPHABET_LOW + ' ' + 1,
    ALPHABET_HYPHEN = ALPHABET_HIGH + 0xa0 - 0x7f + 1,
};

// One way to make a token from two others. Each token keeps its own in a list.
typedef struct {
    uint32_t left_size, rank, previous;
} Merge;

bool vocabulary_set(Vocabulary *vocabulary, int64_t id, Text spelling, unsigned flags,
                    Error *error) {
    if (id < 0 || id >= VOCABULARY_MAX_TOKENS)
        return error_set(error, ERROR_INVALID, "the id of token \"%.*s\" is not between 0 and %d",
                         TEXT_ARGS(spelling), VOCABULARY_MAX_TOKENS - 1);
    if (spelling.size > TOKEN_MAX_BYTES)
        return error_set(error, ERROR_INVALID, "token %d is longer than the limit of %d bytes",
                         (int)id, TOKEN_MAX_BYTES);
    if (vocabulary->texts.size > MAX_TEXT_BYTES)
        return error_set(error, ERROR_INVALID, "the tokens hold more than %d bytes",
                         MAX_TEXT_BYTES);
    if (id >= vocabulary_size(vocabulary)) {
        size_t size = (size_t)(id + 1 - vocabulary_size(vocabulary)) * sizeof(Token);
        void *room = buffer_extend(&vocabulary->tokens, size);
        if (!room) return error_memory(error);
        memset(room, 0, size);
    }
    Token *token = BUFFER_ITEMS(&vocabulary->tokens, Token) + id;
    if (token->flags && !text_equal(spelling, vocabulary_spelling(vocabulary, (int32_t)id)))
        return error_set(error, ERROR_INVALID, "two tokens have the id %d", (int)id);
    token->flags = (token->flags & TOKEN_ORDINARY) | flags;
    token->spelling_offset = (uint32_t)vocabulary->texts.size;
    token->spelling_size = (uint16_t)spelling.size;
    buffer_append_text(&vocabulary->texts, spelling);
    return !vocabulary->texts.failed || error_memory(error);
}

static int32_t slot_id(uint32_t slot) {
    return (int32_t)(slot & SLOT_ID_MASK) - 1;
}

// The slot that holds `spelling`, or the empty one where it belongs.
static uint32_t *find_slot(const Vocabulary *vocabulary, Text spelling, uint32_t *tag) {
    uint64_t hash = XXH3_64bits(spelling.data, spelling.size);
    *tag = (uint32_t)(hash >> 32) & ~(uint32_t)SLOT_ID_MASK;
    for (;; hash++) {
        uint32_t *slot = &vocabulary->slots[hash & vocabulary->slot_mask];
        if (!*slot || ((*slot ^ *tag) <= SLOT_ID_MASK &&
                       text_equal(spelling, vocabulary_spelling(vocabulary, slot_id(*slot)))))
            return slot;
    }
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Text spelling) {
    uint32_t tag;
    return slot_id(*find_slot(vocabulary, spelling, &tag));
}

bool vocabulary_index(Vocabulary *vocabulary, Error *error) {
    int32_t count = vocabulary_size(vocabulary);
    if (!count) return error_set(error, ERROR_INVALID, "the vocabulary is empty");
    size_t slot_count = 2;
    while (slot_count < (size_t)count * 3 / 2 + 1) slot_count *= 2;
    vocabulary->slots = calloc(slot_count, sizeof *vocabulary->slots);
    if (!vocabulary->slots) return error_memory(error);
    vocabulary->slot_mask = slot_count - 1;
    for (int32_t id = 0; id < count; id++) {
        Text spelling = vocabulary_spelling(vocabulary, id);
        if (!spelling.size) continue;
        const uint8_t *bytes = (const uint8_t *)spelling.data;
        for (size_t i = 1; i < spelling.size; i++)
            vocabulary->byte_pairs[bytes[i - 1]][bytes[i] / 8] |= 1 << (bytes[i] % 8);
        uint32_t tag, *slot = find_slot(vocabulary, spelling, &tag);
        if (!vocabulary_is_ordinary(vocabulary, slot_id(*slot))) *slot = tag | (uint32_t)(id + 1);
    }
    return true;
}

static Merge *find_listed_merge(const Vocabulary *vocabulary, const Token *token,
                                size_t left_size) {
    for (uint32_t number = token->last_merge; number;) {
        Merge *merge = BUFFER_ITEMS(&vocabulary->merges, Merge) + number - 1;
        if (merge->left_size == left_size) return merge;
        number = merge->previous;
    }
    return NULL;
}

bool vocabulary_add_merge(Vocabulary *vocabulary, Text left, Text right, uint32_t rank,
                          Error *error) {
    char joined[TOKEN_MAX_BYTES];
    Token *token = NULL;
    if (left.size && right.size && left.size + right.size <= sizeof joined) {
        memcpy(joined, left.data, left.size);
        memcpy(joined + left.size, right.data, right.size);
        Text spelling = {joined, left.size + right.size};
        token = vocabulary_token(vocabulary, vocabulary_find(vocabulary, spelling));
    }
    if (!token)
        return error_set(error, ERROR_INVALID, "merging \"%.*s\" with \"%.*s\" gives no token",
                         TEXT_ARGS(left), TEXT_ARGS(right));
    Merge *merge = find_listed_merge(vocabulary, token, left.size);
    if (!merge) {
        merge = buffer_extend(&vocabulary->merges, sizeof *merge);
        if (!merge) return error_memory(error);
        *merge = (Merge){.left_size = (uint32_t)left.size, .previous = token->last_merge};
        token->last_merge = (uint32_t)BUFFER_COUNT(&vocabulary->merges, Merge);
    }
    merge->rank = rank; // of a merge that is listed twice, the later counts
    return true;
}

bool vocabulary_find_merge(const Vocabulary *vocabulary, Text spelling, size_t left_size,
                           int32_t *id, uint32_t *rank) {
    *id = vocabulary_find(vocabulary, spelling);
    if (!vocabulary_is_ordinary(vocabulary, *id)) return false;
    const Token *token = BUFFER_ITEMS(&vocabulary->tokens, Token) + *id;
    if (vocabulary->scored) {
        *rank = token->rank;
        return true;
    }
    const Merge *merge = find_listed_merge(vocabulary, token, left_size);
    if (merge) *rank = merge->rank;
    return merge;
}

static int32_t alphabet_character(uint8_t byte) {
    if (byte <= ' ') return ALPHABET_LOW + byte;
    if (byte >= 0x7f && byte <= 0xa0) return ALPHABET_HIGH + byte - 0x7f;
    return byte == 0xad ? ALPHABET_HYPHEN : byte;
}

// -1 for a character outside the alphabet.
static int alphabet_byte(int32_t character) {
    uint8_t byte = character >= ALPHABET_HYPHEN ? 0xad
                   : character >= ALPHABET_HIGH ? character - ALPHABET_HIGH + 0x7f
                                                : character % ALPHABET_LOW;
    return alphabet_character(byte) == character ? byte : -1;
}

void vocabulary_spell_bytes(Text bytes, Buffer *out) {
    uint8_t *end = buffer_extend(out, 2 * bytes.size);
    if (!end) return;
    for (size_t i = 0; i < bytes.size; i++)
        end += utf8proc_encode_char(alphabet_character((uint8_t)bytes.data[i]), end);
    buffer_truncate(out, (size_t)((char *)end - out->data));
}

// The next three write a piece, which is at most a byte longer than its spelling, to `room`.
static Text read_alphabet(Text spelling, char *room) {
    size_t size = 0;
    for (size_t at = 0; at < spelling.size;) {
        int32_t character;
        at += (size_t)utf8proc_iterate((const uint8_t *)spelling.data + at,
                                       (utf8proc_ssize_t)(spelling.size - at), &character);
        int byte = alphabet_byte(character);
        if (byte < 0) return spelling;
        room[size++] = (char)byte;
    }
    return (Text){room, size};
}

static Text read_space_marks(Text spelling, char *room) {
    size_t size = 0;
    for (size_t at = 0; at < spelling.size;) {
        bool mark = text_starts_with(text_slice(spelling, at, spelling.size), TEXT(SPACE_MARK));
        room[size++] = mark ? ' ' : spelling.data[at];
        at += mark ? strlen(SPACE_MARK) : 1;
    }
    return (Text){room, size};
}

static Text read_continuation_mark(Text spelling, char *room) {
    *room = ' ';
    memcpy(room + 1, spelling.data, spelling.size);
    Text piece = {room, 1 + spelling.size};
    return text_slice(piece, text_starts_with(spelling, TEXT("##")) ? 3 : 0, piece.size);
}

static void set_piece(Vocabulary *vocabulary, int32_t id, Text piece) {
    Token *token = BUFFER_ITEMS(&vocabulary->tokens, Token) + id;
    token->piece_offset = token->spelling_offset;
    token->piece_size = (uint16_t)piece.size;
    vocabulary->longest_piece_bytes = MAX(vocabulary->longest_piece_bytes, piece.size);
    if (text_equal(piece, vocabulary_spelling(vocabulary, id))) return;
    token->piece_offset = (uint32_t)vocabulary->texts.size;
    buffer_append_text(&vocabulary->texts, piece);
}

static void find_byte_tokens(Vocabulary *vocabulary) {
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        char name[sizeof "<0x00>"];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        int32_t id =
            vocabulary->byte_fallback ? vocabulary_find(vocabulary, text_of(name)) : NO_TOKEN;
        vocabulary->byte_tokens[byte] = id;
        Token *token = vocabulary_token(vocabulary, id);
        if (!token) continue;
        token->flags &= TOKEN_END; // only its byte leads to it, never its name
        set_piece(vocabulary, id, (Text){&(char){(char)byte}, 1});
    }
}

bool vocabulary_finish(Vocabulary *vocabulary, bool byte_level, Error *error) {
    char room[TOKEN_MAX_BYTES + 1];
    bool continues = vocabulary->cutting == CUT_AS_WORDPIECE && !vocabulary->marks_starts;
    __auto_type read = byte_level  ? read_alphabet
                       : continues ? read_continuation_mark
                                   : read_space_marks;
    for (int32_t id = 0; id < vocabulary_size(vocabulary); id++) {
        unsigned flags = vocabulary_flags(vocabulary, id);
        if (!flags) continue;
        Text text = vocabulary_spelling(vocabulary, id);
        bool literal = flags & (byte_level ? TOKEN_ADDED : TOKEN_CONTROL);
        if (!literal) text = read(text, room);
        set_piece(vocabulary, id, text);
    }
    find_byte_tokens(vocabulary);
    return !vocabulary->texts.failed || error_memory(error);
}

void vocabulary_free(Vocabulary *vocabulary) {
    buffer_free(&vocabulary->tokens);
    buffer_free(&vocabulary->texts);
    buffer_free(&vocabulary->merges);
    free(vocabulary->slots);
}
