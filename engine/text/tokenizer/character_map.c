// A map is a u32 size, a double-array trie of that many bytes, and strings that end in NUL. A unit
// of the trie is a u32:
//
//     0-7 the byte that leads to it   8 a key ends here   9 scales the offset by 256   10-31 offset
//
// A unit's place XOR its offset, XOR a byte, is its child's place. The child for byte 0 has bit 31
// set, and below it where the replacement starts.
#include "engine/text/tokenizer/character_map.h"

#include <utf8proc.h>

#include "base/common.h"
#include "engine/text/tokenizer/unicode.h"

// `tokenizers` looks up a whole grapheme only if it is shorter than the first.
enum { LONG_GRAPHEME_BYTES = 6, MOST_REPLACEMENT_BYTES = 64 };

static uint32_t word_at(Text map, size_t index) {
    uint32_t word;
    memcpy(&word, map.data + index * sizeof word, sizeof word);
    return word;
}

bool character_map_check(Text map, Error *error) {
    return (map.size >= 2 * sizeof(uint32_t) && word_at(map, 0) >= sizeof(uint32_t) &&
            word_at(map, 0) <= map.size - sizeof(uint32_t)) ||
           error_set(error, ERROR_INVALID, "the precompiled character map is damaged");
}

// Past the trie's end, one that no byte leads to.
static uint32_t unit_at(Text map, uint32_t place) {
    return place < word_at(map, 0) / sizeof(uint32_t) ? word_at(map, 1 + place) : UINT32_MAX;
}

static uint32_t unit_offset(uint32_t unit) {
    return unit >> 10 << (unit >> 9 & 1) * 8;
}

// Appends the replacement of the shortest key that starts `text`, if there is one.
static bool replace(Text map, Text text, Buffer *out) {
    Text strings = text_slice(map, sizeof(uint32_t) + word_at(map, 0), map.size);
    uint32_t place = unit_offset(unit_at(map, 0));
    for (size_t i = 0; i < text.size && text.data[i]; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        uint32_t unit = unit_at(map, place ^ byte);
        if ((unit & 0x800000ffu) != byte) return false;
        place ^= byte ^ unit_offset(unit);
        if (!(unit >> 8 & 1)) continue;
        size_t start = MIN(unit_at(map, place) & INT32_MAX, strings.size);
        size_t size =
            strnlen(strings.data + start, MIN(strings.size - start, MOST_REPLACEMENT_BYTES));
        buffer_append_utf8(out, text_slice(strings, start, start + size));
        return true;
    }
    return false;
}

static void apply_to_grapheme(Text map, Text grapheme, Buffer *out) {
    if (grapheme.size < LONG_GRAPHEME_BYTES && replace(map, grapheme, out)) return;
    for (size_t at = 0, end; at < grapheme.size; at = end) {
        end = at + unicode_character_size(grapheme.data[at]);
        if (!replace(map, text_slice(grapheme, at, end), out))
            buffer_append_text(out, text_slice(grapheme, at, end));
    }
}

void character_map_apply(Text map, Text text, Buffer *out) {
    size_t start = 0;
    int32_t before = 0, state = 0;
    for (size_t at = 0, next = 0; at < text.size; at = next) {
        int32_t character = unicode_next(text, &next);
        if (at && utf8proc_grapheme_break_stateful(before, character, &state)) {
            apply_to_grapheme(map, text_slice(text, start, at), out);
            start = at;
        }
        before = character;
    }
    apply_to_grapheme(map, text_slice(text, start, text.size), out);
}
