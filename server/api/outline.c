// A template may put anything anywhere, so the places are found by rendering the conversation with
// a mark at the start of each part: the nonce, and the part's number. The marks are then taken out.
#include "server/api/outline.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/common.h"
#include "server/api/conversation.h"

enum { NUMBER_DIGITS = 7 }; // a body has at most 2^20 items

// A tool, or a message's thought, content or call. It reaches as far as the next part.
typedef struct {
    CacheMiss place; // with the offset of its mark
    uint64_t hash;   // of what the client has sent for it
    size_t start;    // in the text; SIZE_MAX until its mark is found
} OutlinePart;

typedef struct {
    Text nonce;
    const PictureList *pictures;
    Arena arena;
    ApiError error;
    Buffer parts; // OutlinePart, by number
} Marking;

// ---- Pictures ----

// A marker is random, so it is replaced by as much of its picture's digest.
static void spell_digests(const PictureList *pictures, char *data, size_t size) {
    Text text = {data, size};
    for (Marker marker = picture_list_find(pictures, text, 0); marker.picture;
         marker = picture_list_find(pictures, text, marker.start + MARKER_BYTES)) {
        const uint8_t *digest = marker.picture->picture.digest;
        for (size_t i = 0; i < MARKER_BYTES; i++)
            data[marker.start + i] = (char)('a' + (digest[i / 2] >> i % 2 * 4 & 15));
    }
}

// ---- Marking ----

static uint64_t hash_json(const Json *json, uint64_t seed) {
    uint64_t hash = XXH3_64bits_withSeed(json->key.data, json->key.size, seed + json->kind);
    hash = XXH3_64bits_withSeed(json->text.data, json->text.size, hash + json->boolean);
    for (size_t i = 0; i < json->count; i++) hash = hash_json(&json->items[i], hash);
    return hash;
}

// Marks the string `key` of `owner`, after the blanks that a template might trim. The part is
// `whole`, or else that string.
static void mark_member(Marking *marking, Json *owner, const char *key, const Json *whole,
                        CacheMiss place) {
    Text text = json_text(json_get(owner, key)), words = text_trim(text);
    if (!words.size) return;
    size_t lead = (size_t)(words.data - text.data), mark_size = marking->nonce.size + NUMBER_DIGITS;
    char *marked = ARENA_NEW(&marking->arena, char, text.size + mark_size + 1);
    if (!marked) {
        api_error_memory(&marking->error);
        return;
    }
    char *mark = mempcpy(marked, text.data, lead), *rest = mark + mark_size;
    snprintf(mark, mark_size + 1, "%.*s%0*zu", TEXT_ARGS(marking->nonce), NUMBER_DIGITS,
             BUFFER_COUNT(&marking->parts, OutlinePart));
    memcpy(rest, words.data, text.size - lead);
    spell_digests(marking->pictures, rest, text.size - lead);
    place.offset = (int64_t)lead;
    OutlinePart part = {place, whole ? hash_json(whole, 0) : XXH3_64bits(rest, text.size - lead),
                        SIZE_MAX};
    buffer_append(&marking->parts, &part, sizeof part);
    api_set_member(&marking->arena, owner, key,
                   (Json){JSON_STRING, .text = {marked, text.size + mark_size}}, &marking->error);
}

static const Json *copy_list(Marking *marking, const Json *list, Json **items) {
    return api_copy_list(&marking->arena, list->items, list->count, items, &marking->error);
}

// Tools and calls are marked in their function's name. Tools are counted in `place`.
static const Json *mark_functions(Marking *marking, const Json *list, CacheMiss place) {
    Json *items;
    const Json *copy = list ? copy_list(marking, list, &items) : NULL;
    for (size_t i = 0; copy && i < copy->count; i++) {
        const Json *given = json_get(&items[i], "function");
        if (!given) continue;
        Json function = *given;
        if (place.kind == MISS_IN_TOOL) place.index = i;
        mark_member(marking, &function, "name", given, place);
        api_set_member(&marking->arena, &items[i], "function", function, &marking->error);
    }
    return copy;
}

static const Json *mark_messages(Marking *marking, const Json *list) {
    Json *items;
    const Json *copy = copy_list(marking, list, &items);
    for (size_t i = 0; copy && i < copy->count; i++) {
        CacheMiss place = {MISS_IN_MESSAGE, i, "reasoning_content"};
        mark_member(marking, &items[i], place.field, NULL, place);
        place.field = "content";
        mark_member(marking, &items[i], place.field, NULL, place);
        place.field = "tool_calls";
        const Json *calls = mark_functions(marking, json_get(&items[i], place.field), place);
        if (calls) api_set_member(&marking->arena, &items[i], place.field, *calls, &marking->error);
    }
    return copy;
}

// ---- Making ----

// A part that the template shows twice starts where it shows it first.
static void take_marks_out(Outline *outline, Marking *marking, Text text) {
    Text nonce = marking->nonce;
    for (const char *mark; (mark = memmem(text.data, text.size, nonce.data, nonce.size));) {
        buffer_append(&outline->text, text.data, (size_t)(mark - text.data));
        text = text_slice(text, (size_t)(mark - text.data) + nonce.size, text.size);
        char digits[NUMBER_DIGITS + 1] = {0};
        memcpy(digits, text.data, MIN(text.size, NUMBER_DIGITS));
        text = text_slice(text, MIN(text.size, NUMBER_DIGITS), text.size);
        size_t number = strtoul(digits, NULL, 10);
        if (number >= BUFFER_COUNT(&marking->parts, OutlinePart)) continue;
        OutlinePart *part = &BUFFER_ITEMS(&marking->parts, OutlinePart)[number];
        if (part->start != SIZE_MAX) continue;
        part->start = outline->text.size;
        buffer_append(&outline->parts, part, sizeof *part);
    }
    buffer_append_text(&outline->text, text);
}

bool outline_make(Outline *outline, const Prompter *prompter, const Query *query, Text nonce) {
    if (!query->messages) {
        if (query->prompt_count == 1 && !query->prompts[0].infill)
            buffer_append_text(&outline->text, query->prompts[0].text);
        return outline->text.size > 0;
    }
    Marking marking = {nonce, &query->pictures};
    Query marked = *query;
    marked.pictures = (PictureList){0};
    marked.rules.tools = mark_functions(&marking, query->rules.tools, (CacheMiss){MISS_IN_TOOL});
    marked.messages = mark_messages(&marking, query->messages);
    Text text;
    bool ok = !marking.error.status && !marking.parts.failed &&
              prompt_render(prompter, &marked, &marking.arena, &text, &marking.error);
    if (ok) take_marks_out(outline, &marking, text);
    buffer_free(&marking.parts);
    arena_free(&marking.arena);
    return ok && !outline->text.failed && !outline->parts.failed;
}

void outline_free(Outline *outline) {
    buffer_free(&outline->text);
    buffer_free(&outline->parts);
}

// ---- Comparing ----

size_t outline_shared_bytes(const Outline *earlier, const Outline *later) {
    enum { BLOCK = 4096 };
    const char *left = earlier->text.data, *right = later->text.data;
    size_t most = MIN(earlier->text.size, later->text.size), at = 0;
    while (at + BLOCK <= most && !memcmp(left + at, right + at, BLOCK)) at += BLOCK;
    while (at < most && left[at] == right[at]) at++;
    return at;
}

static const OutlinePart *outline_part(const Outline *outline, size_t index) {
    return index < BUFFER_COUNT(&outline->parts, OutlinePart)
               ? &BUFFER_ITEMS(&outline->parts, OutlinePart)[index]
               : NULL;
}

void outline_find_parting(const Outline *earlier, const Outline *later, CacheMiss *miss) {
    Text text = buffer_text(&later->text);
    size_t at = outline_shared_bytes(earlier, later), index = 0;
    if (at == MIN(earlier->text.size, text.size)) {
        *miss = (CacheMiss){MISS_NO_PARTING};
        return;
    }
    while (at && byte_continues_character(text.data[at])) at--;

    // The part that has that place, unless it is as it was: then the template has gone on
    // differently, because of the next one.
    while (outline_part(later, index) && outline_part(later, index)->start <= at) index++;
    const OutlinePart *old = index ? outline_part(earlier, index - 1) : NULL;
    if (index && (!old || old->hash != outline_part(later, index - 1)->hash)) index--;
    const OutlinePart *part = outline_part(later, index);
    old = outline_part(earlier, index);
    if (old && old->place.kind == MISS_IN_TOOL && (!part || part->place.kind != MISS_IN_TOOL)) {
        *miss = (CacheMiss){MISS_IN_TOOL, old->place.index}; // which is gone
    } else if (!part) {
        *miss = (CacheMiss){MISS_IN_TEXT,
                            .offset = (int64_t)text_character_count(text_slice(text, 0, at))};
    } else {
        *miss = part->place;
        int64_t count = (int64_t)text_character_count(
            text_slice(text, MIN(at, part->start), MAX(at, part->start)));
        miss->offset = at < part->start ? -count : miss->offset + count;
    }
}
