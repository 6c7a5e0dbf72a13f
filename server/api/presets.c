#include "server/api/presets.h"

#include "server/api/ollama.h"

#define SYSTEM_ROLES "system|developer"

// The order is: the system messages that open the conversation, the model's messages, the rest.
static bool presets_add_messages(const CatalogEntry *entry, Query *query, Arena *arena,
                                 ApiError *error) {
    const Json *given = query->messages;
    size_t opening_count = 0;
    while (opening_count < given->count && api_has_role(&given->items[opening_count], SYSTEM_ROLES))
        opening_count++;
    bool adds_system = entry->system.size && !opening_count;
    // Earlier tokens have had the model's messages already.
    size_t preset_count =
        entry->messages && !query->earlier_tokens.count ? entry->messages->count : 0;
    Json *next;
    query->messages =
        api_create_list(arena, JSON_ARRAY, adds_system + preset_count + given->count, &next, error);
    if (!query->messages) return false;
    if (adds_system) *next++ = ollama_create_message(TEXT("system"), entry->system, arena, error);
    for (size_t i = 0; i < opening_count; i++) *next++ = given->items[i];
    for (size_t i = 0; i < preset_count; i++) {
        const Json *preset = &entry->messages->items[i];
        *next++ = ollama_create_message(json_text(json_get(preset, "role")),
                                        json_text(json_get(preset, "content")), arena, error);
    }
    for (size_t i = opening_count; i < given->count; i++) *next++ = given->items[i];
    return !error->status;
}

static bool presets_add_stops(const Json *stops, Query *query, Arena *arena, ApiError *error) {
    Request *request = &query->request;
    Text *texts = ARENA_NEW(arena, Text, stops->count);
    if (!texts) return api_error_memory(error);
    request->stops = texts;
    for (size_t i = 0; i < stops->count; i++) {
        if (stops->items[i].text.size) texts[request->stop_count++] = stops->items[i].text;
    }
    return ollama_add_stop_tokens(query, arena, error);
}

bool presets_apply(const CatalogEntry *entry, Query *query, Arena *arena, ApiError *error) {
    bool adds_messages =
        query->messages && query->messages->count && (entry->system.size || entry->messages);
    bool adds_stops = entry->stops && entry->stops->count && !query->request.stops;
    return (!adds_messages || presets_add_messages(entry, query, arena, error)) &&
           (!adds_stops || presets_add_stops(entry->stops, query, arena, error));
}
