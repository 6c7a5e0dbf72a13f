#include "base/json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/common.h"

enum { JSON_FILE_LIMIT_BYTES = 256 << 20 };

// cJSON's strings end at a NUL, so inside cJSON a NUL is this pair, which valid UTF-8 never holds.
#define NUL_STAND_IN "\xc0\x80"

// cJSON leaves out what it has no memory for, and says nothing. So this thread's next json_print
// fails, rather than print a tree that lacks a part.
static _Thread_local bool has_lost_part;

static void *json_allocate(size_t size) {
    void *block = malloc(size);
    has_lost_part |= !block;
    return block;
}

__attribute__((constructor)) static void json_watch_allocations(void) {
    cJSON_InitHooks(&(cJSON_Hooks){json_allocate, free});
}

// ---- Reading ----

// The code unit of a \uXXXX escape at `at`, or -1.
static long json_escaped_unit(const char *at) {
    if (at[0] != '\\' || at[1] != 'u') return -1;
    char digits[5] = {0};
    for (int i = 0; i < 4; i++) {
        if (!isxdigit((unsigned char)at[2 + i])) return -1;
        digits[i] = at[2 + i];
    }
    return strtol(digits, NULL, 16);
}

// Copies the string that starts at `at` in a form that cJSON reads whole. Returns its end.
static const char *json_prepare_string(const char *at, Buffer *out) {
    const char *clean = at++;
    while (*(at += strcspn(at, "\"\\")) == '\\' && at[1]) {
        long unit = json_escaped_unit(at);
        if (unit >> 10 == 0x36 && json_escaped_unit(at + 6) >> 10 == 0x37) {
            at += 12;
        } else if (unit == 0 || unit >> 11 == 0x1b) {
            buffer_append(out, clean, (size_t)(at - clean));
            buffer_append_text(out, unit ? TEXT("\xef\xbf\xbd") : TEXT(NUL_STAND_IN));
            clean = at += 6;
        } else if (unit < 0 && at[1] == 'u') { // cJSON would read it as a NUL: make it refuse
            buffer_append(out, clean, (size_t)(at - clean));
            buffer_append_text(out, TEXT("\\?"));
            clean = at += 2;
        } else {
            at += 2;
        }
    }
    at += *at != '\0';
    buffer_append(out, clean, (size_t)(at - clean));
    return at;
}

// The length of the word at `at` if it is how Python writes a number that is not finite; or 0.
static size_t json_non_finite_size(const char *at) {
    static const char *const WORDS[] = {"Infinity", "-Infinity", "NaN"};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        if (*at == *WORDS[i] && !strncmp(at, WORDS[i], strlen(WORDS[i]))) return strlen(WORDS[i]);
    }
    return 0;
}

// The pass before cJSON: mends strings, bounds the depth, and lists each number's spelling.
static bool json_prepare(Text source, bool takes_non_finite, Buffer *out, Buffer *numbers,
                         Error *error) {
    int depth = 0;
    for (const char *at = source.data; at < source.data + source.size;) {
        size_t size = 1;
        if (*at == '"') {
            at = json_prepare_string(at, out);
            continue;
        }
        size_t word_size = takes_non_finite ? json_non_finite_size(at) : 0;
        if (word_size) { // cJSON gets a 0 with spaces around it, so that columns stay the same
            buffer_append(numbers, &(Text){at, word_size}, sizeof(Text));
            buffer_printf(out, "%-*s", (int)word_size, " 0");
            at += word_size;
            continue;
        }
        if (*at == '\0')
            return error_set(error, ERROR_INVALID, "invalid JSON: it holds a NUL byte");
        if (*at == '-' || isdigit((unsigned char)*at)) {
            size = strspn(at, "0123456789+-.eE");
            buffer_append(numbers, &(Text){at, size}, sizeof(Text));
        } else if (isspace((unsigned char)*at)) {
            size += strspn(at + 1, " \t\r\n");
        }
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        if (depth > JSON_MAX_DEPTH) {
            return error_set(error, ERROR_INVALID, "the JSON nests deeper than %d levels",
                             JSON_MAX_DEPTH);
        }
        buffer_append(out, at, size);
        at += size;
    }
    return (!out->failed && !numbers->failed) || error_memory(error);
}

static bool json_copy_string(Arena *arena, const char *string, Text *text) {
    char *copy = arena_allocate(arena, strlen(string) + 1, 1);
    if (!copy) return false;
    size_t size = 0;
    for (; *string; string++) {
        bool is_nul = *string == NUL_STAND_IN[0];
        copy[size++] = (char)(is_nul ? 0 : *string);
        string += is_nul;
    }
    *text = (Text){copy, size};
    return true;
}

static bool json_convert(Arena *arena, const cJSON *node, const Text **next_number, Json *json) {
    if (node->string && !json_copy_string(arena, node->string, &json->key)) return false;
    if (cJSON_IsString(node)) {
        json->kind = JSON_STRING;
        return json_copy_string(arena, node->valuestring, &json->text);
    }
    if (cJSON_IsNumber(node)) {
        Text spelling = *(*next_number)++;
        json->kind = JSON_NUMBER;
        json->number =
            json_non_finite_size(spelling.data) ? strtod(spelling.data, NULL) : node->valuedouble;
        json->text = (Text){arena_copy(arena, spelling), spelling.size};
        return json->text.data != NULL;
    }
    if (!cJSON_IsArray(node) && !cJSON_IsObject(node)) {
        json->kind = cJSON_IsBool(node) ? JSON_BOOL : JSON_NULL;
        json->boolean = cJSON_IsTrue(node);
        return true;
    }
    json->kind = cJSON_IsArray(node) ? JSON_ARRAY : JSON_OBJECT;
    json->count = (size_t)cJSON_GetArraySize(node);
    Json *item = ARENA_NEW(arena, Json, json->count);
    if (!item) return false;
    json->items = item;
    for (const cJSON *child = node->child; child; child = child->next) {
        if (!json_convert(arena, child, next_number, item++)) return false;
    }
    return true;
}

static void json_syntax_error(Text source, const char *fault, Error *error) {
    size_t line = 1, column = 1;
    for (const char *at = source.data; at < fault; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + 1;
    }
    error_set(error, ERROR_INVALID, "invalid JSON at line %zu, column %zu", line, column);
}

static const Json *json_read(Arena *arena, Text source, bool takes_non_finite, Error *error) {
    Buffer valid = {0}, prepared = {0}, numbers = {0};
    cJSON *tree = NULL;
    Json *json = NULL;

    buffer_append_utf8(&valid, text_without_byte_order_mark(source));
    prepared.failed = valid.failed;
    if (!json_prepare(buffer_text(&valid), takes_non_finite, &prepared, &numbers, error)) goto done;

    Text text = buffer_text(&prepared);
    const char *fault = text.data;
    errno = 0; // cJSON reports a failed allocation as it does a fault in the text
    bool had_lost_part = has_lost_part;
    tree = cJSON_ParseWithLengthOpts(text.data, text.size + 1, &fault, true);
    has_lost_part = had_lost_part;
    if (!tree) {
        if (errno == ENOMEM) {
            error_memory(error);
        } else {
            json_syntax_error(text, fault, error);
        }
        goto done;
    }
    const Text *next_number = BUFFER_ITEMS(&numbers, Text);
    json = ARENA_NEW(arena, Json, 1);
    if (!json || !json_convert(arena, tree, &next_number, json)) {
        json = NULL;
        error_memory(error);
    }
done:
    cJSON_Delete(tree);
    buffer_free(&valid);
    buffer_free(&prepared);
    buffer_free(&numbers);
    return json;
}

const Json *json_parse(Arena *arena, Text source, Error *error) {
    return json_read(arena, source, false, error);
}

const Json *json_parse_file(Arena *arena, const char *path, Error *error) {
    Buffer source = {0};
    const Json *json = NULL;
    if (buffer_read_file(&source, path, JSON_FILE_LIMIT_BYTES, error)) {
        json = json_read(arena, buffer_text(&source), true, error);
        if (!json) error_prefix(error, "%s", path);
    }
    buffer_free(&source);
    return json;
}

bool json_keep(Arena *arena, Json *json) {
    if (!arena_keep(arena, &json->key) || !arena_keep(arena, &json->text)) return false;
    if (!json->count) return true;
    Json *items = ARENA_NEW(arena, Json, json->count);
    if (!items) return false;
    json->items = memcpy(items, json->items, json->count * sizeof *items);
    for (size_t i = 0; i < json->count; i++) {
        if (!json_keep(arena, &items[i])) return false;
    }
    return true;
}

const Json *json_get(const Json *object, const char *key) {
    if (!json_is(object, JSON_OBJECT)) return NULL;
    for (size_t i = object->count; i-- > 0;) {
        const Json *member = &object->items[i];
        if (text_is(member->key, key)) return member->kind == JSON_NULL ? NULL : member;
    }
    return NULL;
}

bool json_integer(const Json *json, int64_t *value) {
    if (!json_is(json, JSON_NUMBER) || !isfinite(json->number)) return false;
    if (json->text.data && !strpbrk(json->text.data, ".eE")) {
        errno = 0;
        *value = strtoll(json->text.data, NULL, 10);
        return errno == 0;
    }
    if (!(fabs(json->number) < 0x1p63) || json->number != trunc(json->number)) return false;
    *value = (int64_t)json->number;
    return true;
}

const char *json_kind_name(JsonKind kind) {
    static const char *const names[] = {"null",     "true or false", "a number",
                                        "a string", "an array",      "an object"};
    return names[kind];
}

// ---- Writing ----

static void json_append_replacing(Buffer *out, Text text, Text old, Text new) {
    const char *found;
    while (text.size && (found = memmem(text.data, text.size, old.data, old.size))) {
        size_t size = (size_t)(found - text.data);
        buffer_append(out, text.data, size);
        buffer_append_text(out, new);
        text = text_slice(text, size + old.size, text.size);
    }
    buffer_append_text(out, text);
}

// `text` as a C string for cJSON. The caller frees it.
static char *json_encode(Text text) {
    Buffer valid = {0}, encoded = {0};
    buffer_append_utf8(&valid, text);
    json_append_replacing(&encoded, buffer_text(&valid), TEXT("\0"), TEXT(NUL_STAND_IN));
    if (valid.failed || encoded.failed) buffer_free(&encoded);
    buffer_free(&valid);
    has_lost_part |= !encoded.data;
    return encoded.data;
}

cJSON *json_create_text(Text text) {
    char *encoded = json_encode(text);
    cJSON *string = encoded ? cJSON_CreateString(encoded) : NULL;
    free(encoded);
    return string;
}

void json_add_text(cJSON *object, const char *key, Text text) {
    json_add(object, text_of(key), json_create_text(text));
}

void json_add(cJSON *object, Text key, cJSON *value) {
    char *encoded = json_encode(key);
    if (!cJSON_AddItemToObject(object, encoded, value)) cJSON_Delete(value);
    free(encoded);
}

void json_print(cJSON *tree, Buffer *out) {
    char *printed = has_lost_part ? NULL : cJSON_PrintUnformatted(tree);
    has_lost_part = false;
    if (printed) {
        json_append_replacing(out, text_of(printed), TEXT(NUL_STAND_IN), TEXT("\\u0000"));
    } else {
        out->failed = true;
    }
    cJSON_free(printed);
    cJSON_Delete(tree);
}
