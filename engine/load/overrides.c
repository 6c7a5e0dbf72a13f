#include "engine/load/overrides.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "engine/load/loader.h"

static Text take_item(Text *list) {
    *list = text_trim(*list);
    if (!text_starts_with(*list, TEXT("\""))) return text_trim(text_take_until(list, ','));
    *list = text_slice(*list, 1, list->size);
    Text item = text_take_until(list, '"');
    text_take_until(list, ',');
    return item;
}

// Makes a member of `item`, in the arena.
static bool parse_item(Arena *arena, Text item, Json *member, Error *error) {
    Text value = item, key = text_trim(text_take_until(&value, '='));
    Text type = text_trim(text_take_until(&value, ':'));
    *member = (Json){JSON_STRING, .key = {arena_copy(arena, key), key.size},
                     .text = {arena_copy(arena, value), value.size}};
    if (!member->key.data || !member->text.data) return error_memory(error);
    bool is_sound = text_is(type, "str");
    if (text_is(type, "bool")) {
        member->kind = JSON_BOOL;
        member->boolean = text_equal_in_any_case(value, TEXT("true"));
        is_sound = member->boolean || text_equal_in_any_case(value, TEXT("false"));
    } else if (text_is(type, "int") || text_is(type, "float")) {
        char *end;
        const char *digits = member->text.data;
        member->kind = JSON_NUMBER;
        member->number =
            text_is(type, "int") ? (double)strtoll(digits, &end, 10) : strtod(digits, &end);
        is_sound = value.size && !*end && isfinite(member->number);
    }
    return (is_sound && key.size) ||
           error_set(error, ERROR_INVALID,
                     "\"%.*s\" is not KEY=TYPE:VALUE, with a value of type int, float, bool or str",
                     TEXT_ARGS(item));
}

bool overrides_check(const char *list, Error *error) {
    Arena arena = {0};
    bool ok = true;
    for (Text rest = text_of(list); ok && rest.size;)
        ok = parse_item(&arena, take_item(&rest), &(Json){0}, error);
    arena_free(&arena);
    return ok;
}

// Gives `object` new members, of which the last is `member`.
static bool put_member(Arena *arena, Json *object, Json member, bool is_nested, Error *error) {
    Json *items = ARENA_NEW(arena, Json, object->count + 1);
    if (!items) return error_memory(error);
    Text rest = member.key, key = is_nested ? text_take_until(&rest, '.') : rest;
    const Json *old = NULL;
    size_t count = 0;
    for (const Json *item = object->items; item < object->items + object->count; item++) {
        if (text_equal(item->key, key)) {
            old = item;
        } else {
            items[count++] = *item;
        }
    }
    if (key.size < member.key.size) {
        if (!json_is(old, JSON_OBJECT))
            return error_set(
                error, ERROR_INVALID,
                "a folder takes the keys of its config.json, which has no object \"%.*s\"",
                TEXT_ARGS(key));
        Json inner = member;
        inner.key = rest;
        member = *old;
        if (!put_member(arena, &member, inner, true, error)) return false;
    } else if (!old) {
        log_warning("--override-kv adds %.*s, which the model does not have", TEXT_ARGS(key));
    }
    items[count++] = member;
    object->items = items;
    object->count = count;
    return true;
}

// A key may name the architecture as the file does, where the checkpoint has the standard name.
static bool standardize_key(Loader *loader, Text *key, Error *error) {
    Text rest = *key, first = text_take_until(&rest, '.');
    if (!first.size || !text_equal(first, loader->stored_architecture)) return true;
    Text standard = json_text(json_get(loader->checkpoint.metadata, "general.architecture"));
    const char *whole =
        arena_printf(&loader->arena, "%.*s.%.*s", TEXT_ARGS(standard), TEXT_ARGS(rest));
    if (whole) *key = text_of(whole);
    return whole || error_memory(error);
}

bool overrides_apply(Checkpoint *checkpoint, const char *list, Error *error) {
    Arena *arena = &((Loader *)checkpoint)->arena;
    Json *metadata = ARENA_NEW(arena, Json, 1);
    if (!metadata) return error_memory(error);
    *metadata = *checkpoint->metadata;
    for (Text rest = text_of(list); rest.size;) {
        Json member;
        if (!parse_item(arena, take_item(&rest), &member, error) ||
            !standardize_key((Loader *)checkpoint, &member.key, error) ||
            !put_member(arena, metadata, member, checkpoint->kind != CHECKPOINT_GGUF, error))
            return error_prefix(error, "--override-kv");
    }
    checkpoint->metadata = metadata;
    return true;
}
