#include "engine/text/grammar/characters.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/common.h"

void characters_add(Buffer *set, uint32_t low, uint32_t high) {
    if (low <= high) buffer_append(set, &(Range){low, high}, sizeof(Range));
}

static void add_without_surrogates(Buffer *set, uint32_t low, uint32_t high) {
    characters_add(set, low, MIN(high, FIRST_SURROGATE - 1));
    characters_add(set, MAX(low, LAST_SURROGATE + 1), high);
}

static int compare_ranges(const void *a, const void *b) {
    return (int)((const Range *)a)->low - (int)((const Range *)b)->low;
}

void characters_normalize(Buffer *set, bool negate) {
    Range *ranges = BUFFER_ITEMS(set, Range);
    size_t count = BUFFER_COUNT(set, Range);
    if (count) qsort(ranges, count, sizeof *ranges, compare_ranges);
    Buffer result = {.failed = set->failed};
    uint32_t gap_start = 0;
    for (size_t i = 0; i < count;) {
        Range run = ranges[i++];
        for (; i < count && ranges[i].low <= run.high + 1; i++)
            run.high = MAX(run.high, ranges[i].high);
        if (!negate) add_without_surrogates(&result, run.low, run.high);
        if (negate && run.low) add_without_surrogates(&result, gap_start, run.low - 1);
        gap_start = run.high + 1;
    }
    if (negate) add_without_surrogates(&result, gap_start, LAST_CHARACTER);
    buffer_free(set);
    *set = result;
}

bool characters_have(const Range *ranges, size_t count, uint32_t character) {
    while (count && ranges[count - 1].low > character) count--;
    return count && ranges[count - 1].high >= character;
}

static void append_member(Buffer *gbnf, uint32_t character) {
    if (character < 0x80 && isalnum((int)character)) {
        buffer_printf(gbnf, "%c", (int)character);
    } else {
        buffer_printf(gbnf, character < 0x100 ? "\\x%02x" : "\\U%08x", character);
    }
}

void characters_append_class(Buffer *gbnf, const Buffer *set, bool negate) {
    buffer_append_text(gbnf, negate ? TEXT("[^") : TEXT("["));
    for (size_t i = 0; i < BUFFER_COUNT(set, Range); i++) {
        Range range = BUFFER_ITEMS(set, Range)[i];
        append_member(gbnf, range.low);
        if (range.high == range.low) continue;
        buffer_append_text(gbnf, TEXT("-"));
        append_member(gbnf, range.high);
    }
    buffer_append_text(gbnf, TEXT("]"));
    gbnf->failed |= set->failed;
}

int compare_texts(const void *left, const void *right) {
    const Text *a = left, *b = right;
    int order = memcmp(a->data, b->data, MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

size_t line_number(Text source, const char *place) {
    size_t line = 1;
    for (const char *at = source.data; at < place; at++) line += *at == '\n';
    return line;
}

static bool skip(Text *text, size_t size) {
    *text = text_slice(*text, size, text->size);
    return true;
}

bool scan_word(Text *text, const char *word) {
    return text_starts_with(*text, text_of(word)) && skip(text, strlen(word));
}

bool scan_character(Text *text, uint32_t *character) {
    utf8proc_int32_t code_point;
    utf8proc_ssize_t size =
        utf8proc_iterate((const uint8_t *)text->data, (utf8proc_ssize_t)text->size, &code_point);
    *character = (uint32_t)code_point;
    return size > 0 && skip(text, (size_t)size);
}

bool scan_hex(Text *text, size_t digit_count, uint32_t *value) {
    *value = 0;
    for (size_t i = 0; i < digit_count; i++) {
        int digit = i < text->size ? tolower((uint8_t)text->data[i]) : 0;
        if (!isxdigit(digit)) return false;
        *value = *value * 16 + (uint32_t)(isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    return skip(text, digit_count);
}

bool scan_count(Text *text, uint32_t *count) {
    size_t size = 0;
    uint64_t value = 0;
    for (; size < text->size && isdigit((uint8_t)text->data[size]); size++)
        value = MIN(value * 10 + (uint64_t)(text->data[size] - '0'), MAX_COUNT + 1);
    *count = (uint32_t)value;
    return size && skip(text, size);
}

static bool scan_padded_count(Text *text, uint32_t *count) {
    while (scan_word(text, " ")) continue;
    bool found = scan_count(text, count);
    while (scan_word(text, " ")) continue;
    return found;
}

bool scan_repetition(Text *text, uint32_t *min, uint32_t *max) {
    *min = text_starts_with(*text, TEXT("+"));
    *max = text_starts_with(*text, TEXT("?")) ? 1 : UNBOUNDED;
    if (scan_word(text, "*") || scan_word(text, "+") || scan_word(text, "?")) return true;
    Text rest = *text;
    if (!scan_word(&rest, "{") || !scan_padded_count(&rest, min)) return false;
    *max = *min;
    if (scan_word(&rest, ",") && !scan_padded_count(&rest, max)) *max = UNBOUNDED;
    return scan_word(&rest, "}") && skip(text, text->size - rest.size);
}
