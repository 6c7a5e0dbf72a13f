// Any input item has a stored form that is JSON, and that gives the same conversation. Any id that
// names a place is that place's name, but for its spelling.
#include <stdlib.h>

#include "server/api/responses.h"

// Prints the conversation of a body with this one item. False if it is refused.
static bool print_conversation(const Json *item, Arena *arena, Buffer *out) {
    const Json input = {JSON_ARRAY, .key = TEXT("input"), .count = 1, .items = item};
    Query query = query_create(&(Defaults){0}, 0, 256);
    ApiError error = {0};
    if (!responses_read(&(Json){JSON_OBJECT, .count = 1, .items = &input}, arena, &query, &error))
        return false;
    responses_print(query.messages, out);
    return true;
}

static void check_item(const Json *item, bool has_null, Arena *arena) {
    Buffer printed = {0}, original = {0}, again = {0};
    responses_print_input(item, &printed);

    Error error;
    const Json *stored = json_parse(arena, buffer_text(&printed), &error);
    if (!stored && !strstr(error.message, "nests deeper")) abort();
    // Nulls are left out, which shows if one overrides an earlier member of the same name.
    if (stored && !has_null && print_conversation(item, arena, &original) &&
        (!print_conversation(stored, arena, &again) ||
         !text_equal(buffer_text(&original), buffer_text(&again))))
        abort();
    buffer_free(&printed);
    buffer_free(&original);
    buffer_free(&again);
}

static void check_id(Text id) {
    ItemPlace place, again;
    if (memchr(id.data, 0, id.size) || !responses_locate_item(id, &place)) return;
    char name[RESPONSES_ITEM_ID_BYTES];
    responses_name_item(name, "item", text_of(place.response_id), place.is_output, place.position);
    if (!responses_locate_item(text_of(name), &again) || again.position != place.position ||
        again.is_output != place.is_output || strcmp(again.response_id, place.response_id) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Arena arena = {0};
    const Json *item = json_parse(&arena, (Text){(const char *)data, size}, &(Error){0});
    if (item && !responses_is_reference(item))
        check_item(item, memmem(data, size, "null", 4), &arena);
    check_id(json_text(json_get(item, "id")));
    arena_free(&arena);
    return 0;
}
