#include "engine/text/tokenizer/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/common.h"

enum {
    LONGEST_DECOMPOSITION = 18, // U+FDFA
    CHARACTER_BITS = 21,
    NEXT_LINE = 0x85,
    DOTTED_CAPITAL_I = 0x130,
};

int32_t unicode_next(Text text, size_t *at) {
    int32_t character;
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.data + *at,
                                             (utf8proc_ssize_t)(text.size - *at), &character);
    *at += size > 0 ? (size_t)size : 1;
    return character;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

// Puts each run of combining marks in canonical order. utf8proc_map would do that too, but in time
// quadratic in the run's length, which a user chooses. False if memory runs out.
static bool order_marks(int32_t *characters, size_t count) {
    Buffer run = {0}; // of sort keys: the combining class, the position, the character
    for (size_t i = 0; i <= count && !run.failed; i++) {
        uint64_t class = i < count ? utf8proc_get_property(characters[i])->combining_class : 0;
        if (class) {
            uint64_t key = (class << 32 | i) << CHARACTER_BITS | (uint64_t)characters[i];
            buffer_append(&run, &key, sizeof key);
        } else if (run.size) {
            uint64_t *keys = BUFFER_ITEMS(&run, uint64_t);
            size_t length = BUFFER_COUNT(&run, uint64_t);
            qsort(keys, length, sizeof *keys, compare_keys);
            for (size_t k = 0; k < length; k++)
                characters[i - length + k] = (int32_t)(keys[k] % (1 << CHARACTER_BITS));
            buffer_truncate(&run, 0);
        }
    }
    bool ok = !run.failed;
    buffer_free(&run);
    return ok;
}

void unicode_normalize(Text text, unsigned form, Buffer *out) {
    utf8proc_option_t options = UTF8PROC_STABLE |
                                (form & UNICODE_COMPOSED ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                (form & UNICODE_COMPATIBLE ? UTF8PROC_COMPAT : 0);
    Buffer decomposed = {0};
    for (size_t at = 0; at < text.size;) {
        int32_t parts[LONGEST_DECOMPOSITION];
        size_t part_count = (size_t)utf8proc_decompose_char(unicode_next(text, &at), parts,
                                                            COUNT_OF(parts), options, NULL);
        buffer_append(&decomposed, parts, MIN(part_count, COUNT_OF(parts)) * sizeof *parts);
    }
    int32_t *characters = BUFFER_ITEMS(&decomposed, int32_t);
    size_t count = BUFFER_COUNT(&decomposed, int32_t);
    if (decomposed.failed || !order_marks(characters, count)) {
        out->failed = true;
    } else if (count) {
        // Composes, and writes UTF-8 over the characters.
        utf8proc_ssize_t size = utf8proc_reencode(characters, (utf8proc_ssize_t)count, options);
        buffer_append(out, characters, (size_t)size);
    }
    buffer_free(&decomposed);
}

void unicode_lower(Text text, Buffer *out) {
    for (size_t at = 0; at < text.size;) {
        int32_t character = unicode_next(text, &at);
        uint8_t bytes[4];
        buffer_append(out, bytes, (size_t)utf8proc_encode_char(utf8proc_tolower(character), bytes));
        if (character == DOTTED_CAPITAL_I) buffer_append_text(out, TEXT("\u0307")); // its dot stays
    }
}

static bool is_space(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == NEXT_LINE ||
           category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

size_t unicode_leading_space(Text text) {
    size_t size = 0;
    for (size_t at = 0; at < text.size && is_space(unicode_next(text, &at));) size = at;
    return size;
}

size_t unicode_trailing_space(Text text) {
    size_t start = 0;
    for (size_t at = 0; at < text.size;)
        if (!is_space(unicode_next(text, &at))) start = at;
    return text.size - start;
}
