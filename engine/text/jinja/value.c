#include "engine/text/jinja/value.h"

#include "engine/text/jinja/strings.h"

static Value from_json_number(const Json *json, bool from_user) {
    int64_t integer;
    bool is_whole = !json->text.data || !strpbrk(json->text.data, ".eE");
    if (is_whole && json_integer(json, &integer)) return jinja_integer(integer, from_user);
    Value number = jinja_float(json->number, from_user);
    if (is_whole) number.digits = json->text;
    return number;
}

Value jinja_from_json(Jinja *jinja, const Json *json, bool from_user) {
    Value value = JINJA_NONE;
    switch (json ? json->kind : JSON_NULL) {
    case JSON_NULL: break;
    case JSON_BOOL: value = jinja_boolean(json->boolean); break;
    case JSON_NUMBER: return from_json_number(json, from_user);
    case JSON_STRING: return jinja_string(json->text, from_user);
    case JSON_ARRAY: {
        Value *items = JINJA_NEW(jinja, Value, json->count);
        for (size_t i = 0; i < json->count; i++)
            items[i] = jinja_from_json(jinja, &json->items[i], from_user);
        value = (Value){.kind = VALUE_LIST, .items = items, .count = json->count};
        break;
    }
    case JSON_OBJECT:
        value = jinja_dict(jinja);
        for (size_t i = 0; i < json->count; i++)
            jinja_dict_put(jinja, value.dict, jinja_string(json->items[i].key, from_user),
                           jinja_from_json(jinja, &json->items[i], from_user));
    }
    value.from_user = from_user;
    return value;
}

const char *jinja_kind_name(ValueKind kind) {
    static const char *const names[] = {
        [VALUE_NONE] = "none",
        [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_BOOLEAN] = "a boolean",
        [VALUE_INTEGER] = "an integer",
        [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_GENERATOR] = "a generator",
        [VALUE_RANGE] = "a range",
        [VALUE_DICT] = "a dict",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",
        [VALUE_MACRO] = "a macro",
        [VALUE_BUILTIN] = "a function",
    };
    return names[kind];
}

void jinja_mismatch(Jinja *jinja, const char *expected, Value found) {
    if (found.kind == VALUE_UNDEFINED && found.text.size)
        jinja_fail(jinja, "'%.*s' is undefined", TEXT_ARGS(found.text));
    jinja_fail(jinja, "expected %s but found %s", expected, jinja_kind_name(found.kind));
}

Value jinja_expect(Jinja *jinja, Value value, ValueKind kind) {
    if (value.kind != kind) jinja_mismatch(jinja, jinja_kind_name(kind), value);
    return value;
}

int64_t jinja_expect_integer(Jinja *jinja, Value value) {
    if (!jinja_is_whole(value)) jinja_mismatch(jinja, "an integer", value);
    return value.integer;
}

static size_t range_length(Value value) {
    __int128 span = (__int128)value.range.stop - value.range.start, step = value.range.step;
    if (!span || (span > 0) != (step > 0)) return 0;
    return (size_t)((span - (step > 0 ? 1 : -1)) / step + 1);
}

bool jinja_truth(Value value) {
    switch (value.kind) {
    case VALUE_NONE:
    case VALUE_UNDEFINED: return false;
    case VALUE_BOOLEAN:
    case VALUE_INTEGER: return value.integer;
    case VALUE_FLOAT: return value.real != 0;
    case VALUE_STRING: return value.text.size;
    case VALUE_LIST:
    case VALUE_TUPLE: return value.count;
    case VALUE_RANGE: return range_length(value);
    case VALUE_DICT: return value.dict->count;
    default: return true;
    }
}

// The first index at which two sequences differ or one of them ends.
static size_t common_length(Jinja *jinja, Value a, Value b) {
    size_t index = 0, count = MIN(jinja_length(jinja, a), jinja_length(jinja, b));
    jinja_enter(jinja);
    while (index < count && jinja_equal(jinja, jinja_item(a, index), jinja_item(b, index))) index++;
    jinja_leave(jinja);
    return index;
}

static bool dicts_equal(Jinja *jinja, const Dict *a, const Dict *b) {
    bool equal = a->count == b->count;
    jinja_enter(jinja);
    for (size_t i = 0; equal && i < a->count; i++) {
        const Value *other = jinja_dict_find(jinja, b, a->keys[i]);
        equal = other && jinja_equal(jinja, a->values[i], *other);
    }
    jinja_leave(jinja);
    return equal;
}

bool jinja_equal(Jinja *jinja, Value a, Value b) {
    jinja_spend(jinja, 1);
    if (jinja_is_whole(a) && jinja_is_whole(b)) return a.integer == b.integer;
    if (jinja_is_number(a) && jinja_is_number(b)) return jinja_real(a) == jinja_real(b);
    if (a.kind != b.kind) return false;
    switch (a.kind) {
    case VALUE_STRING: return a.text.size == b.text.size && jinja_compare(jinja, a, b) == 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE: {
        size_t count = jinja_length(jinja, a);
        return count == jinja_length(jinja, b) && common_length(jinja, a, b) == count;
    }
    case VALUE_GENERATOR: return a.items == b.items;
    case VALUE_DICT: return a.dict == b.dict || dicts_equal(jinja, a.dict, b.dict);
    case VALUE_NAMESPACE: return a.dict == b.dict;
    case VALUE_LOOP: return a.loop == b.loop;
    case VALUE_MACRO: return a.macro.node == b.macro.node;
    case VALUE_BUILTIN: return a.builtin == b.builtin;
    default: return true;
    }
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int jinja_compare(Jinja *jinja, Value a, Value b) {
    if (jinja_is_whole(a) && jinja_is_whole(b)) return ORDER(a.integer, b.integer);
    if (jinja_is_number(a) && jinja_is_number(b)) return ORDER(jinja_real(a), jinja_real(b));
    if (!jinja_is_number(a) && !jinja_is_list(a) && a.kind != VALUE_STRING)
        jinja_mismatch(jinja, "a value that has an order", a);
    jinja_expect(jinja, b, a.kind);
    if (a.kind == VALUE_STRING) {
        size_t size = MIN(a.text.size, b.text.size);
        jinja_spend(jinja, size / JINJA_BYTES_PER_STEP);
        int order = memcmp(a.text.data, b.text.data, size);
        return order ? order : ORDER(a.text.size, b.text.size);
    }
    size_t index = common_length(jinja, a, b);
    if (index == MIN(a.count, b.count)) return ORDER(a.count, b.count);
    jinja_enter(jinja);
    int order = jinja_compare(jinja, a.items[index], b.items[index]);
    jinja_leave(jinja);
    return order;
}

size_t jinja_length(Jinja *jinja, Value value) {
    switch (value.kind) {
    case VALUE_UNDEFINED: return 0;
    case VALUE_STRING: return jinja_count_characters(jinja, value.text);
    case VALUE_LIST:
    case VALUE_TUPLE: return value.count;
    case VALUE_RANGE: return range_length(value);
    case VALUE_DICT: return value.dict->count;
    default: jinja_mismatch(jinja, "a value that has a length", value);
    }
}

Value jinja_iterate(Jinja *jinja, Value value) {
    Value list = {.kind = VALUE_LIST, .from_user = value.from_user};
    switch (value.kind) {
    case VALUE_UNDEFINED: return list;
    case VALUE_RANGE: return value;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_GENERATOR: value.kind = VALUE_LIST; return value;
    case VALUE_DICT:
        list.items = value.dict->keys;
        list.count = value.dict->count;
        return list;
    case VALUE_STRING:
        for (size_t at = 0, end; at < value.text.size; at = end) {
            end = jinja_character_end(value.text, at);
            jinja_push(jinja, &list, jinja_substring(value, at, end));
        }
        return list;
    default: jinja_mismatch(jinja, "something to loop over", value);
    }
}

Value jinja_item(Value sequence, size_t index) {
    if (sequence.kind != VALUE_RANGE) return sequence.items[index];
    uint64_t offset = index * (uint64_t)sequence.range.step; // may wrap, though the sum fits
    return jinja_integer((int64_t)((uint64_t)sequence.range.start + offset), sequence.from_user);
}

void jinja_push(Jinja *jinja, Value *list, Value item) {
    Store *store = list->store;
    if (!store || store->count == store->capacity ||
        list->items + list->count != (Value *)store->data + store->count) {
        store = JINJA_NEW(jinja, Store, 1);
        store->count = list->count;
        store->capacity = 2 * list->count + 2;
        store->data = JINJA_NEW(jinja, Value, store->capacity);
        if (list->count) memcpy(store->data, list->items, list->count * sizeof(Value));
        list->items = store->data;
        list->store = store;
    }
    ((Value *)store->data)[store->count++] = item;
    list->count++;
}

Value jinja_pair(Jinja *jinja, Value first, Value second) {
    Value *items = JINJA_NEW(jinja, Value, 2);
    items[0] = first;
    items[1] = second;
    return (Value){.kind = VALUE_TUPLE, .items = items, .count = 2};
}

// Not qsort, which is not stable and must not be left by a jump.
static void merge_sort(Jinja *jinja, Value *pairs, Value *spare, size_t count, int direction) {
    if (count < 2) return;
    size_t half = count / 2;
    merge_sort(jinja, pairs, spare, half, direction);
    merge_sort(jinja, pairs + half, spare, count - half, direction);
    jinja_spend(jinja, count);
    memcpy(spare, pairs, half * sizeof(Value));
    for (size_t left = 0, right = half, to = 0; left < half; to++) {
        int order =
            right < count ? jinja_compare(jinja, pairs[right].items[0], spare[left].items[0]) : 0;
        pairs[to] = ORDER(order, 0) * direction < 0 ? pairs[right++] : spare[left++];
    }
}

Value jinja_sort(Jinja *jinja, Value pairs, bool reverse) {
    Value *items = JINJA_NEW(jinja, Value, pairs.count);
    for (size_t i = 0; i < pairs.count; i++) items[i] = pairs.items[i];
    merge_sort(jinja, items, JINJA_NEW(jinja, Value, pairs.count / 2), pairs.count,
               reverse ? -1 : 1);
    for (size_t i = 0; i < pairs.count; i++) items[i] = items[i].items[1];
    return (Value){.kind = VALUE_LIST, .items = items, .count = pairs.count};
}
