// Dicts, which also hold namespaces and the variables of a scope.
#include <xxhash.h>

#include "engine/text/jinja/value.h"

enum { FIRST_CAPACITY = 4, LARGEST_UNHASHED_CAPACITY = 8 };

// Equal values have equal hashes, as 1, 1.0 and true do.
static uint64_t hash(Jinja *jinja, Value key) {
    if (key.kind == VALUE_STRING) {
        jinja_spend_bytes(jinja, key.text.size);
        return XXH3_64bits(key.text.data, key.text.size);
    }
    if (!jinja_is_number(key) || !jinja_truth(key)) return 0;
    double real = jinja_real(key);
    return XXH3_64bits(&real, sizeof real);
}

// Every variable is found this way, and most names differ in their size.
static bool same_key(Jinja *jinja, const Value *a, const Value *b) {
    if (a->kind == VALUE_STRING && b->kind == VALUE_STRING && a->text.size != b->text.size)
        return false;
    return jinja_equal(jinja, *a, *b);
}

// The slot that holds `key`, or the free one where it belongs.
static uint32_t *find_slot(Jinja *jinja, const Dict *dict, Value key) {
    for (uint64_t at = hash(jinja, key);; at++) {
        uint32_t *slot = &dict->slots[at & (2 * dict->capacity - 1)];
        if (!*slot || jinja_equal(jinja, dict->keys[*slot - 1], key)) return slot;
    }
}

static void grow(Jinja *jinja, Dict *dict) {
    Dict old = *dict;
    dict->capacity = MAX(FIRST_CAPACITY, 2 * old.capacity);
    dict->keys = JINJA_NEW(jinja, Value, dict->capacity);
    dict->values = JINJA_NEW(jinja, Value, dict->capacity);
    if (dict->capacity > LARGEST_UNHASHED_CAPACITY)
        dict->slots = JINJA_NEW(jinja, uint32_t, 2 * dict->capacity);
    for (size_t i = 0; i < old.count; i++) {
        dict->keys[i] = old.keys[i];
        dict->values[i] = old.values[i];
        if (dict->slots) *find_slot(jinja, dict, old.keys[i]) = (uint32_t)i + 1;
    }
}

Value jinja_dict(Jinja *jinja) {
    return (Value){.kind = VALUE_DICT, .dict = JINJA_NEW(jinja, Dict, 1)};
}

Value *jinja_dict_find(Jinja *jinja, const Dict *dict, Value key) {
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT) jinja_mismatch(jinja, "a key", key);
    if (dict->slots) {
        uint32_t position = *find_slot(jinja, dict, key);
        return position ? &dict->values[position - 1] : NULL;
    }
    for (size_t i = 0; i < dict->count; i++)
        if (same_key(jinja, &dict->keys[i], &key)) return &dict->values[i];
    return NULL;
}

void jinja_dict_put(Jinja *jinja, Dict *dict, Value key, Value value) {
    jinja_spend(jinja, 1);
    Value *place = jinja_dict_find(jinja, dict, key);
    if (place) {
        *place = value;
        return;
    }
    if (!dict->values || dict->count == dict->capacity) grow(jinja, dict);
    if (dict->slots) *find_slot(jinja, dict, key) = (uint32_t)dict->count + 1;
    dict->keys[dict->count] = key;
    dict->values[dict->count++] = value;
}

void jinja_dict_clear(Dict *dict) {
    // A table that is mostly empty would cost more to wipe than the entries cost to make.
    if (dict->slots && dict->count < dict->capacity / 8) *dict = (Dict){0};
    if (dict->slots) memset(dict->slots, 0, 2 * dict->capacity * sizeof *dict->slots);
    dict->count = 0;
}

Value jinja_dict_items(Jinja *jinja, Value dict) {
    size_t count = jinja_expect(jinja, dict, VALUE_DICT).dict->count;
    Value *items = JINJA_NEW(jinja, Value, count);
    for (size_t i = 0; i < count; i++) {
        items[i] = jinja_pair(jinja, dict.dict->keys[i], dict.dict->values[i]);
        items[i].from_user = dict.from_user;
    }
    return (Value){.kind = VALUE_LIST, .from_user = dict.from_user, .items = items, .count = count};
}
