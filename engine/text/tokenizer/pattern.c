#include "engine/text/tokenizer/pattern.h"

#include <ctype.h>

#include "base/common.h"

// Real patterns go back over a run of like characters a few times. One that does far more is
// stopped.
enum { MATCH_LIMIT_BASE = 1 << 16, MATCH_LIMIT_PER_BYTE = 64, MAX_PATTERN_BYTES = 1 << 16 };

// Oniguruma's syntax as PCRE2 spells it. The first that fits counts.
static const struct {
    const char *from, *to;
} TRANSLATIONS[] = {
    // PCRE2's own \s also takes U+180E.
    {"\\s", "\\p{White_Space}"},
    {"\\S", "\\P{White_Space}"},
    {"\\p{Han}", "\\p{sc:Han}"},
};

// The length of what starts `rest`, if the two dialects disagree about it; otherwise 0.
static size_t foreign_syntax(const char *rest, bool in_class) {
    if (rest[0] == '\\') {
        if (rest[1] != 'p' && rest[1] != 'P')
            return isalpha((uint8_t)rest[1]) && !strchr("AZdDfnrtxz", rest[1]) ? 2 : 0;
        size_t size = strcspn(rest, "}") + 1;
        return size > strlen("\\p{Lu}") ? size : 0; // they agree on the general categories
    }
    if (in_class) return rest[0] == '[' ? 1 : !strncmp(rest, "&&", 2) ? 2 : 0;
    if (!strncmp(rest, "(?m", 3)) return 3;
    if (!strncmp(rest, "{,", 2)) return 2;
    return isdigit((uint8_t)rest[0]) && !strncmp(rest + 1, "}+", 2) ? 3 : 0;
}

// A NUL follows `source`.
static bool translate(Text source, Buffer *out, Error *error) {
    // The same matches, without starting again from each space of a run that ends no line.
    if (text_is(source, "\\s+$")) source = TEXT("\\s+$|\\s+(*SKIP)(*FAIL)");
    bool in_class = false;
    for (size_t at = 0; at < source.size;) {
        Text rest = text_slice(source, at, source.size);
        size_t i = 0;
        while (i < COUNT_OF(TRANSLATIONS) && !text_starts_with(rest, text_of(TRANSLATIONS[i].from)))
            i++;
        if (i < COUNT_OF(TRANSLATIONS)) {
            buffer_append_text(out, text_of(TRANSLATIONS[i].to));
            at += strlen(TRANSLATIONS[i].from);
            continue;
        }
        size_t foreign_size = foreign_syntax(rest.data, in_class);
        if (foreign_size)
            return error_set(error, ERROR_UNSUPPORTED,
                             "\"%.*s\" is not supported in the pattern \"%.*s\"",
                             (int)MIN(foreign_size, 32), rest.data, TEXT_ARGS(source));
        if (rest.data[0] == '[' || rest.data[0] == ']') in_class = rest.data[0] == '[';
        size_t size = rest.data[0] == '\\' && rest.size > 1 ? 2 : 1;
        buffer_append(out, rest.data, size);
        at += size;
    }
    return !out->failed || error_memory(error);
}

static bool report(int code, Error *error) {
    if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY) return error_memory(error);
    PCRE2_UCHAR message[128];
    pcre2_get_error_message(code, message, sizeof message);
    return error_set(error, ERROR_INVALID, "%s", (const char *)message);
}

static pcre2_code *compile(Text source, uint32_t options, Error *error) {
    int code;
    size_t offset;
    pcre2_code *pattern = pcre2_compile((PCRE2_SPTR)source.data, source.size, PCRE2_UTF | options,
                                        &code, &offset, NULL);
    if (!pattern) {
        report(code, error);
        error_prefix(error, "cannot compile the pattern \"%.*s\"", TEXT_ARGS(source));
        return NULL;
    }
    pcre2_jit_compile(pattern, PCRE2_JIT_COMPLETE); // where this fails, PCRE2 interprets
    return pattern;
}

pcre2_code *pattern_compile(Text source, bool literal, Error *error) {
    if (!source.size || source.size > MAX_PATTERN_BYTES) {
        error_set(error, ERROR_INVALID, "a pattern must have between 1 and %d bytes",
                  MAX_PATTERN_BYTES);
        return NULL;
    }
    if (literal) return compile(source, PCRE2_LITERAL, error);
    Buffer translated = {0};
    pcre2_code *pattern = NULL;
    if (translate(source, &translated, error))
        pattern = compile(buffer_text(&translated), PCRE2_UCP | PCRE2_MULTILINE, error);
    buffer_free(&translated);
    return pattern;
}

bool pattern_next(const pcre2_code *pattern, PatternSearch *search, Text text, PatternMatch *match,
                  Error *error) {
    if (!search->data) search->data = pcre2_match_data_create(1, NULL);
    if (!search->context) search->context = pcre2_match_context_create(NULL);
    if (!search->data || !search->context) return error_memory(error);
    size_t limit = MATCH_LIMIT_BASE + MATCH_LIMIT_PER_BYTE * (text.size - match->end);
    pcre2_set_match_limit(search->context, (uint32_t)MIN(limit, UINT32_MAX));
    uint32_t options = PCRE2_NO_UTF_CHECK | (match->found ? PCRE2_NOTEMPTY_ATSTART : 0);
    int code = pcre2_match(pattern, (PCRE2_SPTR)text.data, text.size, match->end, options,
                           search->data, search->context);
    if (code >= 0) {
        const size_t *offsets = pcre2_get_ovector_pointer(search->data);
        *match = (PatternMatch){offsets[0], offsets[1], true};
        return true;
    }
    *match = (PatternMatch){text.size, text.size, false};
    if (code == PCRE2_ERROR_NOMATCH) return true;
    report(code, error);
    return error_prefix(error, "the tokenizer's pattern failed on this text");
}

void pattern_search_free(PatternSearch *search) {
    pcre2_match_data_free(search->data);
    pcre2_match_context_free(search->context);
}
