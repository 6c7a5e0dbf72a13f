// Unicode's properties as sets of characters. PCRE2 has the tables, but no way to list them, so it
// is asked for the runs of a property in a text of all characters.
#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>
#include <utf8proc.h>

#include "base/common.h"
#include "engine/text/grammar/language.h"

enum { MAX_NAME_BYTES = 64, WORK_FOR_PROPERTY = 1 << 17, CHUNK_CHARACTERS = 2048 };

// PCRE2 knows general categories only by their short names.
static const char *const categories[][2] = {
    {"Letter", "L"},
    {"Cased_Letter", "L&"},
    {"LC", "L&"},
    {"Uppercase_Letter", "Lu"},
    {"Lowercase_Letter", "Ll"},
    {"Titlecase_Letter", "Lt"},
    {"Modifier_Letter", "Lm"},
    {"Other_Letter", "Lo"},
    {"Mark", "M"},
    {"Nonspacing_Mark", "Mn"},
    {"Spacing_Mark", "Mc"},
    {"Enclosing_Mark", "Me"},
    {"Number", "N"},
    {"Decimal_Number", "Nd"},
    {"digit", "Nd"},
    {"Letter_Number", "Nl"},
    {"Other_Number", "No"},
    {"Punctuation", "P"},
    {"Connector_Punctuation", "Pc"},
    {"Dash_Punctuation", "Pd"},
    {"Open_Punctuation", "Ps"},
    {"Close_Punctuation", "Pe"},
    {"Initial_Punctuation", "Pi"},
    {"Final_Punctuation", "Pf"},
    {"Other_Punctuation", "Po"},
    {"Symbol", "S"},
    {"Math_Symbol", "Sm"},
    {"Currency_Symbol", "Sc"},
    {"Modifier_Symbol", "Sk"},
    {"Other_Symbol", "So"},
    {"Separator", "Z"},
    {"Space_Separator", "Zs"},
    {"Line_Separator", "Zl"},
    {"Paragraph_Separator", "Zp"},
    {"Other", "C"},
    {"Control", "Cc"},
    {"Format", "Cf"},
    {"Private_Use", "Co"},
    {"Unassigned", "Cn"},
};

static pcre2_code *compile_runs(const char *prefix, Text name) {
    char source[MAX_NAME_BYTES + 16];
    snprintf(source, sizeof source, "\\p{%s%.*s}+", prefix, (int)name.size, name.data);
    return pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &(int){0},
                         &(PCRE2_SIZE){0}, NULL);
}

// NULL if the name is unknown.
static pcre2_code *compile_property(Text name) {
    if (name.size > MAX_NAME_BYTES) return NULL;
    for (size_t i = 0; i < name.size; i++)
        if (!isalnum((uint8_t)name.data[i]) && name.data[i] != '_' && name.data[i] != '=')
            return NULL;
    if (!scan_word(&name, "General_Category=")) scan_word(&name, "gc=");
    scan_word(&name, "Is"); // as Java, Perl and Rust allow
    for (size_t i = 0; i < COUNT_OF(categories); i++)
        if (text_is(name, categories[i][0])) return compile_runs("", text_of(categories[i][1]));
    // To PCRE2, a script's bare name also takes in what it shares with other scripts.
    return compile_runs("sc=", name) ?: compile_runs("", name);
}

// The characters of a chunk are equally long in UTF-8, and all or none of them are surrogates.
static void add_runs(const pcre2_code *code, pcre2_match_data *data, Range chunk, Buffer *set) {
    uint8_t text[CHUNK_CHARACTERS * 4];
    size_t size = 0;
    for (uint32_t character = chunk.low; character <= chunk.high; character++)
        size += (size_t)utf8proc_encode_char((utf8proc_int32_t)character, text + size);
    size_t width = size / (chunk.high - chunk.low + 1);
    const PCRE2_SIZE *run = pcre2_get_ovector_pointer(data);
    for (size_t at = 0; at < size; at = run[1]) {
        int result = pcre2_match(code, text, size, at, PCRE2_NO_UTF_CHECK, data, NULL);
        set->failed |= result < PCRE2_ERROR_NOMATCH;
        if (result < 0) return;
        characters_add(set, chunk.low + (uint32_t)(run[0] / width),
                       chunk.low + (uint32_t)(run[1] / width) - 1);
    }
}

static bool find_property(Languages *languages, Text name, Term *term) {
    pcre2_code *code = compile_property(name);
    if (!code) return false;
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); // where this fails, PCRE2 interprets
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    Buffer set = {.failed = !data};
    for (Range chunk = {0, 0x7f}; data && chunk.low <= LAST_CHARACTER;) {
        if (chunk.low != FIRST_SURROGATE) add_runs(code, data, chunk, &set);
        chunk = (Range){chunk.high + 1, (chunk.high + 1) | (CHUNK_CHARACTERS - 1)};
    }
    pcre2_match_data_free(data);
    pcre2_code_free(code);
    languages->work += WORK_FOR_PROPERTY;
    *term = language_set(languages, &set, false);
    return true;
}

bool language_add_property(Languages *languages, Text name, Buffer *set) {
    uint32_t id;
    Term term;
    if (interner_find(&languages->properties, name.data, name.size, &id) &&
        !languages_failed(languages)) {
        term = BUFFER_ITEMS(&languages->property_sets, Term)[id];
    } else {
        if (!find_property(languages, name, &term)) return false;
        interner_add(&languages->properties, name.data, name.size);
        buffer_append(&languages->property_sets, &term, sizeof term);
    }
    language_add_set(languages, term, set);
    return true;
}
