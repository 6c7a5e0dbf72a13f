// Finds the markup around the names and arguments of calls, by cutting samples into four parts:
//
//   head NAME middle ARGUMENTS link NAME middle ARGUMENTS tail
#include "base/common.h"
#include "engine/text/turn/deriver.h"

// An opener commits the model to a call, so one that prose may well hold would be a trap.
enum { MIN_OPENER_BYTES = 3, MAX_ID_MEMBER_BYTES = 24 };

// Copies with holes in place of ids and numbers. `link` is NULL if there is one call at most.
typedef struct {
    char *head, *middle, *link, *tail;
    bool may_omit_end;
} Parts;

// ---- The parts ----

// NULL for a part that is missing or too long, or has an end token.
static char *keep_part(Deriver *deriver, Text text) {
    if (!text.data || text.size > MAX_MARKUP_BYTES ||
        before_end_token(deriver, text).size < text.size)
        return NULL;
    char *part = keep_markup(deriver, text);
    for (char *id; (id = strstr(part, MARK_ID)) && id[strlen(MARK_ID)];) {
        *id = *HOLE_ID;
        char *rest = id + strlen(MARK_ID) + 1;
        memmove(id + 1, rest, strlen(rest) + 1);
    }
    return part;
}

// A digit that differs in the same part of the next call is the call's number.
static void find_indexes(char *part, const char *next) {
    if (!part || !next || strlen(part) != strlen(next)) return;
    for (; *part; part++, next++)
        if (*part != *next && isdigit((uint8_t)*part)) *part = *HOLE_INDEX;
}

// The link starts as the tail does and ends as the head does, so they have its numbers too.
static void spread_indexes(const Parts *parts) {
    const char *link = parts->link;
    for (size_t at = 0; link[at] && parts->tail[at]; at++) {
        if (link[at] == *HOLE_INDEX && isdigit((uint8_t)parts->tail[at]))
            parts->tail[at] = *HOLE_INDEX;
        if (link[at] != parts->tail[at]) break;
    }
    for (size_t at = strlen(link), own = strlen(parts->head); at-- && own--;) {
        if (link[at] == *HOLE_INDEX && isdigit((uint8_t)parts->head[own]))
            parts->head[own] = *HOLE_INDEX;
        if (link[at] != parts->head[own]) break;
    }
}

static Text after_arguments(Text sample, const char *name, const ArgumentEdges *edges) {
    return without_start(cut_after(cut_after(sample, name), MARK_TEXT), edges->after_value);
}

static char *find_link(Deriver *deriver, Text sample, const char *name,
                       const ArgumentEdges *edges) {
    return keep_part(deriver, cut_before(after_arguments(sample, name, edges), MARK_TOOL));
}

static char *find_tail(Deriver *deriver, Text sample, const char *name,
                       const ArgumentEdges *edges) {
    return keep_part(deriver, before_turn_end(deriver, after_arguments(sample, name, edges), NULL));
}

static bool find_parts(Deriver *deriver, const ArgumentEdges *edges, Parts *parts) {
    Text one = render_calls(deriver, 1, TEXT_ARGUMENT), lead = cut_before(one, MARK_TOOL);
    Text head =
        skip_empty_thought(deriver, text_slice(lead, header_size(deriver, lead), lead.size));
    // Calls in a turn of their own come after the model has ended its answer.
    if (before_turn_end(deriver, head, NULL).size < turn_trim_end(head).size) return false;
    *parts = (Parts){keep_part(deriver, head), keep_part(deriver, edges->after_name),
                     .tail = find_tail(deriver, one, MARK_TOOL "a", edges)};
    if (!parts->head || !parts->middle || !parts->tail) return false;

    Text two = render_calls(deriver, 2, TEXT_ARGUMENT);
    char *link = find_link(deriver, two, MARK_TOOL "a", edges);
    char *tail = find_tail(deriver, two, MARK_TOOL "b", edges);
    if (!link || !tail ||
        before_turn_end(deriver, text_of(link), NULL).size < turn_trim_end(text_of(link)).size)
        return true;
    parts->may_omit_end = strlen(parts->tail) < strlen(tail);
    parts->link = link;
    parts->tail = tail;
    Text second = cut_after(two, MARK_TOOL "b");
    second.size = MIN(second.size, edges->after_name.size);
    find_indexes(parts->middle, keep_part(deriver, second));
    find_indexes(link,
                 find_link(deriver, render_calls(deriver, 3, TEXT_ARGUMENT), MARK_TOOL "b", edges));
    spread_indexes(parts);
    return true;
}

// ---- From the parts to the format ----

static bool split_head(Deriver *deriver, const char *head, CallFormat *format) {
    // Llama 3 writes these too, though its template does not.
    static const char *const starts[] = {"<|python_tag|>{", "{\"type\": \"function\", ",
                                         "<|python_tag|>{\"type\": \"function\", "};
    Text opener = {head, MIN(strcspn(head, HOLES), MAX_MARKER_BYTES)};
    while (byte_continues_character(head[opener.size])) opener.size--;
    opener.size = first_marker(deriver, opener).size ?: opener.size;
    format->openers[0] = keep_markup(deriver, opener);
    format->before_name = head + opener.size;
    format->only_at_start = turn_starts_as_json(head);
    for (size_t i = 0; text_starts_with(opener, TEXT("{\"")) && i < COUNT_OF(starts); i++) {
        format->openers[i + 1] =
            arena_printf(deriver->arena, "%s%s", starts[i], format->openers[0] + 1);
        deriver->failed |= !format->openers[i + 1];
    }
    return opener.size >= MIN_OPENER_BYTES;
}

static bool ends_any_name(char byte) {
    return !turn_name_size(NULL, (Text){&byte, 1});
}

static void split_middle(Deriver *deriver, const char *middle, CallFormat *format) {
    const char *id = strchr(middle, *HOLE_ID);
    if (id && (id[1] == *middle || (id[1] && ends_any_name(id[1]))))
        format->id_marker = keep_markup(deriver, (Text){middle, (size_t)(id + 1 - middle)});
    format->before_arguments = format->id_marker ? id + 1 : middle;
}

// Where no markup of its own follows a name, the arguments do, or what comes after them.
static bool find_name_enders(const Parts *parts, CallFormat *format) {
    bool is_list = format->syntax == ARGUMENTS_PARAMETERS;
    const char *nexts[] = {is_list ? format->parameters.before_name : "{", parts->tail,
                           parts->link ?: ""};
    if (*parts->middle) nexts[0] = parts->middle;
    size_t count = 0;
    for (size_t i = 0; i < (is_list && !*parts->middle ? COUNT_OF(nexts) : 1); i++) {
        char byte = *nexts[i];
        if (isalnum((uint8_t)byte) || byte == '_' || byte == '-') return false;
        if (turn_name_size(format, (Text){&byte, 1})) format->name_enders[count++] = byte;
    }
    return true;
}

// An id that follows the arguments as a member of the call's JSON, as in `, "id": "…"`.
static Text find_id_member(const char *markup) {
    const char *id = markup && *markup == ',' ? strstr(markup, "\"" HOLE_ID "\"") : NULL;
    return id && id - markup < MAX_ID_MEMBER_BYTES ? (Text){markup, (size_t)(id + 3 - markup)}
                                                   : TEXT("");
}

// Some templates show that id only in calls that have been answered.
static void split_id_member(Deriver *deriver, const ArgumentEdges *edges, Parts *parts,
                            CallFormat *format) {
    Text member = find_id_member(parts->tail);
    if (member.size && (!parts->link || text_starts_with(text_of(parts->link), member))) {
        parts->tail += member.size;
        if (parts->link) parts->link += member.size;
    } else {
        TurnSample sample = {SAMPLE_BEFORE_RESULT, .call_count = 1, .arguments = TEXT_ARGUMENT};
        Text rest = after_arguments(render_sample(deriver, sample), MARK_TOOL "a", edges);
        member = find_id_member(keep_part(deriver, cut_before(rest, "}")));
    }
    if (member.size) format->id_member = keep_markup(deriver, member);
}

static void split_tail(Deriver *deriver, const Parts *parts, CallFormat *format) {
    Text after = text_of(parts->tail);
    if (parts->link) after = turn_trim_end(shared_start(deriver, after, text_of(parts->link)));
    format->after_arguments = keep_markup(deriver, after);
    format->between = parts->link ? parts->link + after.size : NULL;
    format->end = parts->tail + after.size;
    // Where each call has the whole head, what follows the last may be one more way to end a turn.
    bool repeats_head =
        !parts->link || text_is(turn_trim_start(text_of(format->between)), parts->head);
    format->may_omit_end = parts->may_omit_end || repeats_head;
    Text untagged = turn_trim_end(without_end(after, last_marker(deriver, after)));
    if (repeats_head && !format->only_at_start && *turn_untagged_start(format) &&
        untagged.size < after.size && (untagged.size || format->syntax != ARGUMENTS_PARAMETERS))
        format->untagged_end = keep_markup(deriver, untagged);
}

static bool derive_format(Deriver *deriver, ArgumentSyntax syntax, CallFormat *format) {
    *format = (CallFormat){.has_short_ids = deriver->sampler->has_short_ids};
    ArgumentEdges edges;
    Parts parts;
    if (!derive_arguments(deriver, syntax, format, &edges) ||
        !find_parts(deriver, &edges, &parts) || !split_head(deriver, parts.head, format) ||
        !find_name_enders(&parts, format))
        return false;
    split_middle(deriver, parts.middle, format);
    if (syntax == ARGUMENTS_JSON) split_id_member(deriver, &edges, &parts, format);
    split_tail(deriver, &parts, format);
    return !deriver->failed && verify_calls(deriver, format);
}

void derive_calls(Deriver *deriver) {
    static const ArgumentSyntax syntaxes[] = {ARGUMENTS_JSON, ARGUMENTS_DELIMITED,
                                              ARGUMENTS_PARAMETERS};
    CallFormat *format = ARENA_NEW(deriver->arena, CallFormat, 1);
    deriver->failed |= !format;
    for (size_t i = 0; format && i < COUNT_OF(syntaxes) && !deriver->format->calls; i++)
        if (derive_format(deriver, syntaxes[i], format)) deriver->format->calls = format;
}
