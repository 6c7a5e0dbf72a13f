#include "engine/speech/words.h"

static bool is_among(Text text, const char *marks) {
    return memmem(marks, strlen(marks), text.data, text.size);
}

static bool continues_word(Text left, Text right) {
    (void)left;
    return !text_starts_with(right, TEXT(" ")) &&
           !is_among(text_trim(right), "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~");
}

static bool follows_opening_mark(Text left, Text right) {
    (void)right;
    return text_starts_with(left, TEXT(" ")) && is_among(text_trim(left), "\"'“¡¿([{-");
}

static bool is_closing_mark(Text left, Text right) {
    return !text_ends_with(left, TEXT(" ")) && is_among(right, "\"'.。,，!！?？:：”)]}、");
}

static size_t join(TokenSpan *spans, size_t count, Text text,
                   bool (*joins)(Text left, Text right)) {
    size_t kept = 0;
    Text left = {0};
    for (size_t i = 0; i < count; i++) {
        Text right = text_slice(text, spans[i].start, spans[i].end);
        if (i && joins(left, right)) {
            spans[kept - 1].end_token = spans[i].end_token;
            spans[kept - 1].end = spans[i].end;
        } else {
            spans[kept++] = spans[i];
        }
        left = right;
    }
    return kept;
}

size_t words_group(TokenSpan *spans, size_t count, Text text, Language language) {
    bool has_spaces = !text_is_listed(text_of(language.code), "zh ja th lo my yue", ' ');
    if (has_spaces) count = join(spans, count, text, continues_word);
    count = join(spans, count, text, follows_opening_mark);
    return join(spans, count, text, is_closing_mark);
}
