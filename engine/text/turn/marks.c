// Cuts samples at their marks, and finds where the model's own words start and end in them.
#include <utf8proc.h>

#include "base/common.h"
#include "engine/text/grammar/characters.h"
#include "engine/text/turn/controls.h"
#include "engine/text/turn/deriver.h"

Text render_sample(const Deriver *deriver, TurnSample sample) {
    return deriver->sampler->render(deriver->sampler->context, &sample);
}

Text render_calls(const Deriver *deriver, int count, const char *arguments) {
    return render_sample(deriver, (TurnSample){.call_count = count, .arguments = arguments});
}

char *keep_markup(Deriver *deriver, Text text) {
    static char nothing[1];
    char *copy = text.size ? arena_copy(deriver->arena, text) : nothing;
    deriver->failed |= !copy;
    return copy ?: nothing;
}

// ---- Cutting ----

static Text cut_before_text(Text text, Text mark) {
    const char *found = text.data ? memmem(text.data, text.size, mark.data, mark.size) : NULL;
    return found ? (Text){text.data, (size_t)(found - text.data)} : MISSING;
}

Text cut_before(Text text, const char *mark) {
    return cut_before_text(text, text_of(mark));
}

Text cut_after(Text text, const char *mark) {
    Text before = cut_before(text, mark);
    return before.data ? text_slice(text, before.size + strlen(mark), text.size) : MISSING;
}

Text cut_between(Text text, const char *first, const char *second) {
    return cut_before(cut_after(text, first), second);
}

Text without_start(Text text, Text part) {
    bool fits = text.data && part.data && text_starts_with(text, part);
    return fits ? text_slice(text, part.size, text.size) : MISSING;
}

Text without_end(Text text, Text part) {
    bool fits = text.data && part.data && text_ends_with(text, part);
    return fits ? text_slice(text, 0, text.size - part.size) : MISSING;
}

Text without_blanks(Text text) {
    return turn_trim_start(turn_trim_end(text));
}

// ---- Markers ----

typedef enum { SIGN_OPENS, SIGN_CLOSES, SIGN_BREAKS, SIGN_OTHER } Sign;

// Braces, parentheses and quotes belong to values, and to no marker.
static Sign sign_at(Text text, size_t at) {
    Text rest = text_slice(text, at, text.size);
    uint32_t character;
    if (!scan_character(&rest, &character)) return SIGN_OTHER;
    if (character <= ' ' || (character < 128 && strchr("{}()\"", (int)character)))
        return SIGN_BREAKS;
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)character);
    if (character == '<' || category == UTF8PROC_CATEGORY_PS || category == UTF8PROC_CATEGORY_PI)
        return SIGN_OPENS;
    bool closes = category == UTF8PROC_CATEGORY_PE || category == UTF8PROC_CATEGORY_PF;
    return closes || character == '>' ? SIGN_CLOSES : SIGN_OTHER;
}

static size_t previous_character(Text text, size_t at) {
    while (--at && byte_continues_character(text.data[at])) continue;
    return at;
}

// The control token whose spelling holds the byte at `at`; its `end` is 0 if there is none.
static Control control_at(Deriver *deriver, Text text, size_t at) {
    Buffer found = {0};
    Error error = {0};
    Control control = {0};
    if (!controls_find(deriver->tokenizer, text, &found, &error))
        deriver->failed |= error.kind == ERROR_MEMORY;
    for (size_t i = 0; i < BUFFER_COUNT(&found, Control); i++) {
        Control other = BUFFER_ITEMS(&found, Control)[i];
        if (other.start <= at && at < other.end) control = other;
    }
    buffer_free(&found);
    return control;
}

// Where the word in brackets starts that is still open at `end`, or else `end`.
static size_t open_bracket(Text text, size_t end) {
    size_t start = end;
    for (size_t at = end; at;) {
        Sign sign = sign_at(text, at = previous_character(text, at));
        if (sign == SIGN_OPENS) {
            start = at;
        } else if (sign != SIGN_OTHER || start < end) {
            break;
        }
    }
    return start;
}

Text first_marker(Deriver *deriver, Text text) {
    if (!text.size) return text;
    text.size = MIN(text.size, MAX_MARKUP_BYTES);
    size_t size = control_at(deriver, text, 0).end;
    if (size || sign_at(text, 0) != SIGN_OPENS) return text_slice(text, 0, size);
    bool is_closed = false;
    for (; size < text.size; size++) {
        if (byte_continues_character(text.data[size])) continue;
        Sign sign = sign_at(text, size);
        if (is_closed ? sign != SIGN_CLOSES : sign == SIGN_BREAKS) break;
        is_closed = sign == SIGN_CLOSES;
    }
    return text_slice(text, 0, is_closed ? size : 0);
}

Text last_marker(Deriver *deriver, Text text) {
    if (!text.size) return text;
    Control control = control_at(deriver, text, text.size - 1);
    if (control.end) return text_slice(text, control.start, text.size);
    size_t end = text.size;
    while (end && sign_at(text, previous_character(text, end)) == SIGN_CLOSES)
        end = previous_character(text, end);
    size_t start = open_bracket(text, end);
    return text_slice(text, start < end && end < text.size ? start : text.size, text.size);
}

Text shared_start(Deriver *deriver, Text text, Text other) {
    if (!text.data || !other.data) return MISSING;
    size_t size = 0;
    while (size < MIN(text.size, other.size) && text.data[size] == other.data[size]) size++;
    if (size == MIN(text.size, other.size)) return text_slice(text, 0, size);
    while (size && byte_continues_character(text.data[size])) size--;
    Control own = control_at(deriver, text, size), others = control_at(deriver, other, size);
    if (!own.end && !others.end) return text_slice(text, 0, open_bracket(text, size));
    return text_slice(text, 0, MIN(own.end ? own.start : size, others.end ? others.start : size));
}

Text before_end_token(Deriver *deriver, Text text) {
    Buffer found = {0};
    Error error = {0};
    if (text.size && !controls_find(deriver->tokenizer, text, &found, &error))
        deriver->failed |= error.kind == ERROR_MEMORY;
    for (size_t i = BUFFER_COUNT(&found, Control); i--;) {
        Control control = BUFFER_ITEMS(&found, Control)[i];
        if (tokenizer_is_end(deriver->tokenizer, control.token)) text.size = control.start;
    }
    buffer_free(&found);
    return text;
}

// ---- The model's own words ----

static Text without_last(Text text, Text marker) {
    Text rest = marker.size ? without_end(turn_trim_end(text), marker) : MISSING;
    return rest.data ? rest : text;
}

size_t header_size(Deriver *deriver, Text lead) {
    const ThinkingMarkers *markers = &deriver->format->thinking;
    Text shared = shared_start(deriver, lead, cut_before(deriver->answer, MARK_CONTENT));
    size_t size = shared.data ? shared.size : lead.size;
    Text prompt = without_last(without_last(deriver->prompt, markers->close), markers->open);
    if (!text_starts_with(lead, prompt)) prompt = turn_trim_end(prompt);
    return without_start(lead, prompt).data ? MIN(size, prompt.size) : size;
}

Text skip_empty_thought(const Deriver *deriver, Text text) {
    const ThinkingMarkers *markers = &deriver->format->thinking;
    const Text parts[] = {markers->open, markers->close};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        Text rest = without_start(turn_trim_start(text), parts[i]);
        if (rest.data) text = rest;
    }
    return turn_trim_start(text);
}

// The end of a turn is what answers with content and with calls both end in, or an end token.
Text before_turn_end(Deriver *deriver, Text tail, Text *content_close) {
    Text ending = without_blanks(cut_after(deriver->answer, MARK_CONTENT)), rest = ending;
    while (rest.size && !cut_before_text(tail, rest).data) {
        // Each round searches the whole tail, so their number has a limit.
        bool is_near = ending.size - rest.size < MAX_MARKUP_BYTES;
        size_t size = (is_near ? first_marker(deriver, rest).size : 0) ?: rest.size;
        rest = turn_trim_start(text_slice(rest, size, rest.size));
    }
    ending.size -= rest.size;
    if (content_close) *content_close = turn_trim_end(before_end_token(deriver, ending));
    return turn_trim_end(before_end_token(deriver, rest.size ? cut_before_text(tail, rest) : tail));
}
