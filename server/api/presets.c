#include "server/api/presets.h"

#define SYSTEM_ROLES "system|developer"

static bool message_create(Text role, Text content, Arena *arena, Json *message, ApiError *error) {
    Json *members;
    const Json *object = api_create_list(arena, JSON_OBJECT, 2, &members, error);
    if (!object) return false;
    members[0] = (Json){JSON_STRING, .key = TEXT("role"), .text = role};
    members[1] = (Json){JSON_STRING, .key = TEXT("content"), .text = content};
    *message = *object;
    return true;
}

// The order is: the system messages that open the conversation, the model's messages, the rest.
static bool presets_add_messages(const CatalogEntry *entry, Query *query, Arena *arena,
                                 ApiError *error) {
    const Json *given = query->messages;
    bool adds_system = entry->system.size;
    size_t opening_count = 0, preset_count = entry->messages ? entry->messages->count : 0;
    for (size_t i = 0; i < given->count; i++) {
        if (!api_has_role(&given->items[i], SYSTEM_ROLES)) continue;
        adds_system = false;
        opening_count += opening_count == i;
    }
    Json *next;
    query->messages =
        api_create_list(arena, JSON_ARRAY, adds_system + preset_count + given->count, &next, error);
    if (!query->messages ||
        (adds_system && !message_create(TEXT("system"), entry->system, arena, next++, error)))
        return false;
    for (size_t i = 0; i < opening_count; i++) *next++ = given->items[i];
    for (size_t i = 0; i < preset_count; i++) {
        const Json *preset = &entry->messages->items[i];
        if (!message_create(json_text(json_get(preset, "role")),
                            json_text(json_get(preset, "content")), arena, next++, error))
            return false;
    }
    for (size_t i = opening_count; i < given->count; i++) *next++ = given->items[i];
    return true;
}

// -1 unless `text` is the spelling of one.
static int32_t control_token_of(const Tokenizer *tokenizer, Text text) {
    Buffer ids = {0};
    TokenizerInput input = {text, .parse_control = true, .continues = true};
    bool is_one =
        tokenizer_encode(tokenizer, &input, &ids, &(Error){0}) && BUFFER_COUNT(&ids, int32_t) == 1;
    int32_t token = is_one ? *BUFFER_ITEMS(&ids, int32_t) : -1;
    buffer_free(&ids);
    return is_one && tokenizer_is_control(tokenizer, token) ? token : -1;
}

// Most of Ollama's stops spell control tokens, which an answer's text does not show.
static bool presets_add_stops(const Json *stops, const Tokenizer *tokenizer, Request *request,
                              Arena *arena, ApiError *error) {
    Text *texts = ARENA_NEW(arena, Text, stops->count);
    int32_t *tokens = ARENA_NEW(arena, int32_t, request->stop_token_count + stops->count);
    if (!texts || !tokens) return api_error_memory(error);
    for (size_t i = 0; i < request->stop_token_count; i++) tokens[i] = request->stop_tokens[i];
    request->stops = texts;
    request->stop_tokens = tokens;
    for (size_t i = 0; i < stops->count; i++) {
        Text stop = stops->items[i].text;
        int32_t token = control_token_of(tokenizer, stop);
        if (token < 0 && stop.size) texts[request->stop_count++] = stop;
        if (token >= 0 && !tokenizer_is_end(tokenizer, token))
            tokens[request->stop_token_count++] = token;
    }
    return true;
}

bool presets_apply(const CatalogEntry *entry, const Tokenizer *tokenizer, Query *query,
                   Arena *arena, ApiError *error) {
    bool adds_messages =
        query->messages && query->messages->count && (entry->system.size || entry->messages);
    bool adds_stops = entry->stops && entry->stops->count && !query->request.stops;
    return (!adds_messages || presets_add_messages(entry, query, arena, error)) &&
           (!adds_stops ||
            presets_add_stops(entry->stops, tokenizer, &query->request, arena, error));
}
