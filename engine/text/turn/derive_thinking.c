// Finds the markers around a thought: from a thought that the template shows, or else from what it
// strips or opens, or else from the markers that its source mentions.
#include <stdio.h>

#include "base/common.h"
#include "engine/text/turn/deriver.h"

enum { MAX_TRIED_MARKERS = 64, MAX_CLOSING_BLANKS = 2 };

// These are for a template that only names its model's markers, in a system prompt perhaps.
static const struct {
    const char *open, *close, *opening, *closing;
} known_markers[] = {
    {"<think>", "</think>", "<think>\n", "\n</think>\n\n"},
    {"[THINK]", "[/THINK]", "[THINK]", "[/THINK]"},
};

// Both are with their blanks.
static bool set_markers(Deriver *deriver, Text opening, Text closing) {
    const Text parts[] = {opening, closing};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!without_blanks(parts[i]).size || parts[i].size > MAX_MARKER_BYTES ||
            before_end_token(deriver, parts[i]).size < parts[i].size ||
            strpbrk(keep_markup(deriver, parts[i]), HOLES))
            return false;
    }
    // A budget writes this for the model, and the grammar allows few blanks after a thought.
    size_t solid_size = turn_trim_end(closing).size;
    size_t blank_count = strspn(keep_markup(deriver, closing) + solid_size, " \n");
    closing.size = solid_size + MIN(blank_count, MAX_CLOSING_BLANKS);
    deriver->format->thinking = (ThinkingMarkers){
        text_of(keep_markup(deriver, without_blanks(opening))),
        text_of(keep_markup(deriver, without_blanks(closing))),
        text_of(keep_markup(deriver, opening)), text_of(keep_markup(deriver, closing))};
    return true;
}

static Text earlier_answer(const Deriver *deriver, const char *content) {
    return render_sample(deriver, (TurnSample){SAMPLE_BEFORE_USER, content});
}

static Text after_shared(Deriver *deriver, Text text, Text other) {
    return without_start(text, shared_start(deriver, text, other));
}

// ---- A thought that is shown ----

// Markers without brackets may all start alike: the last two bytes of @@end@@@@ are the next one's.
static Text without_next_start(Text markup) {
    Text start = turn_trim_start(markup);
    size_t size = 0;
    while (size < start.size && ispunct((uint8_t)start.data[size]) && start.data[size] != '/')
        size++;
    Text rest = without_end(markup, text_slice(start, 0, size));
    return rest.size && !isalnum((uint8_t)rest.data[rest.size - 1]) ? rest : markup;
}

// What stands between a thought and both content and calls. Either text may be MISSING.
static Text find_closing(Deriver *deriver, Text to_content, Text to_call) {
    Text closing = shared_start(deriver, to_content, to_call);
    if (without_blanks(closing).size)
        return closing.size < to_content.size ? without_next_start(closing) : closing;
    if (to_content.data) { // less what opens any content
        Text lead = cut_before(deriver->answer, MARK_CONTENT);
        Text open = turn_trim_start(text_slice(lead, header_size(deriver, lead), lead.size));
        closing = without_end(to_content, open);
        return without_blanks(closing).size ? closing : to_content;
    }
    Text solid = turn_trim_start(to_call);
    Text rest = turn_trim_start(without_start(solid, first_marker(deriver, solid)));
    return without_end(to_call, rest);
}

// A marker without brackets starts much as its partner does, as @@think@@ and @@/think@@.
static size_t size_of_end_like(Text text, Text partner) {
    size_t best = 0, best_likeness = 0;
    for (size_t size = 3; size <= MIN(text.size, MAX_MARKER_BYTES); size++) {
        size_t likeness = 0;
        while (likeness < MIN(size, partner.size) &&
               text.data[text.size - size + likeness] == partner.data[likeness])
            likeness++;
        if (likeness > best_likeness) best = size;
        best_likeness = MAX(best_likeness, likeness);
    }
    return best;
}

// `lead` is a sample up to its thought.
static Text find_opening(Deriver *deriver, Text lead, Text closing) {
    Text opening = text_slice(lead, header_size(deriver, lead), lead.size);
    if (without_blanks(opening).size) return opening;
    // Perhaps only the generation prompt has it.
    opening = without_start(deriver->prompt, lead);
    Text close = without_blanks(closing);
    if (without_blanks(opening).size && !text_ends_with(turn_trim_end(opening), close))
        return opening;
    // Or the prompt and the last answer both have it, and perhaps every answer has.
    Text earlier = cut_before(earlier_answer(deriver, MARK_CONTENT), MARK_CONTENT);
    opening = after_shared(deriver, lead, earlier);
    if (without_blanks(opening).size) return opening;
    if (!text_starts_with(turn_trim_start(after_shared(deriver, earlier, lead)), close))
        return MISSING;
    Text solid = turn_trim_end(lead);
    size_t size = last_marker(deriver, solid).size ?: size_of_end_like(solid, close);
    return text_slice(lead, solid.size - size, lead.size);
}

static bool derive_from_thought(Deriver *deriver) {
    Text answer =
        render_sample(deriver, (TurnSample){.content = MARK_CONTENT, .has_thought = true});
    Text call = render_sample(
        deriver, (TurnSample){.has_thought = true, .call_count = 1, .arguments = TEXT_ARGUMENT});
    Text to_content = cut_between(answer, MARK_THOUGHT, MARK_CONTENT);
    Text to_call = cut_between(call, MARK_THOUGHT, MARK_TOOL);
    if (!cut_before(deriver->answer, MARK_CONTENT).data || (!to_content.data && !to_call.data))
        return false;
    Text closing = find_closing(deriver, to_content, to_call);
    Text lead = cut_before(to_content.data ? answer : call, MARK_THOUGHT);
    Text opening = find_opening(deriver, lead, closing);
    if (!set_markers(deriver, opening, closing)) return false;
    ThinkingMarkers *markers = &deriver->format->thinking;
    markers->close_ends_prompts =
        text_ends_with(turn_trim_end(without_end(lead, opening)), markers->close);
    return true;
}

// ---- A thought that is not ----

// A marker with a slash, up to which the template strips an earlier answer; or MISSING.
static Text find_stripped_close(Deriver *deriver) {
    Text source = deriver->sampler->source;
    int tried = 0;
    for (size_t at = 1; at < source.size && tried < MAX_TRIED_MARKERS; at++) {
        if (source.data[at - 1] != '\'' && source.data[at - 1] != '"') continue;
        Text rest = text_slice(source, at, MIN(source.size, at + MAX_MARKER_BYTES));
        Text word = cut_before(rest, source.data[at - 1] == '"' ? "\"" : "'");
        if (!cut_before(word, "/").data || cut_before(word, "\\").data ||
            first_marker(deriver, word).size < word.size)
            continue;
        tried++;
        char content[3 * MAX_MARKER_BYTES];
        snprintf(content, sizeof content, MARK_THOUGHT "%.*s" MARK_CONTENT, TEXT_ARGS(word));
        Text shown = earlier_answer(deriver, content);
        if (cut_before(shown, MARK_CONTENT).data && !cut_before(shown, MARK_THOUGHT).data)
            return word;
    }
    return MISSING;
}

// The closing marker is one that is stripped, or that ends the prompt when thinking is off. The
// opening one is the same without its slash.
static bool derive_from_close(Deriver *deriver) {
    Text close = find_stripped_close(deriver);
    Text off = render_sample(deriver, (TurnSample){SAMPLE_PROMPT, .turns_thinking_off = true});
    if (!close.data && deriver->prompt.data && !text_equal(off, deriver->prompt))
        close = last_marker(deriver, turn_trim_end(off));
    Text start = cut_before(close, "/"), end = cut_after(close, "/");
    if (!start.data) return false;
    char opening[2 * MAX_MARKER_BYTES], closing[2 * MAX_MARKER_BYTES];
    snprintf(opening, sizeof opening, "%.*s%.*s\n", TEXT_ARGS(start), TEXT_ARGS(end));
    snprintf(closing, sizeof closing, "\n%.*s\n\n", TEXT_ARGS(close));
    return set_markers(deriver, text_of(opening), text_of(closing));
}

void derive_thinking(Deriver *deriver) {
    if (derive_from_thought(deriver) || derive_from_close(deriver)) return;
    Text source = deriver->sampler->source;
    for (size_t i = 0; i < COUNT_OF(known_markers); i++) {
        __auto_type row = &known_markers[i];
        if (!cut_before(source, row->open).data && !cut_before(source, row->close).data) continue;
        deriver->format->thinking =
            (ThinkingMarkers){text_of(row->open), text_of(row->close), text_of(row->opening),
                              text_of(row->closing), .is_built_in = true};
        return;
    }
}
