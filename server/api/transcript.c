#include "server/api/transcript.h"

#include "base/common.h"
#include "engine/text/grammar/interner.h"

static const Json ABSENT = {JSON_NULL};

static Json string(Text text) {
    return (Json){JSON_STRING, .text = text};
}

static Json string_if_any(Text text) {
    return text.size ? string(text) : ABSENT;
}

static Json member(const char *key, Json value) {
    value.key = text_of(key);
    return value;
}

// An array or an object, of those `items` that are not absent.
static Json collect(Transcript *transcript, JsonKind kind, const Json *items, size_t count) {
    Json *copies = ARENA_NEW(transcript->arena, Json, count);
    if (!copies) {
        api_error_memory(transcript->error);
        return ABSENT;
    }
    Json whole = {kind, .items = copies};
    for (size_t i = 0; i < count; i++) {
        if (items[i].kind != JSON_NULL) copies[whole.count++] = items[i];
    }
    return whole;
}

#define OBJECT(transcript, members) collect(transcript, JSON_OBJECT, members, COUNT_OF(members))

// These two move a buffer into the arena.
static Json take_array(Transcript *transcript, Buffer *items) {
    size_t count = BUFFER_COUNT(items, Json);
    Json array = count ? collect(transcript, JSON_ARRAY, BUFFER_ITEMS(items, Json), count) : ABSENT;
    if (items->failed) api_error_memory(transcript->error);
    buffer_free(items);
    return array;
}

static Text take_text(Transcript *transcript, Buffer *buffer) {
    Text text = {arena_copy(transcript->arena, buffer_text(buffer)), buffer->size};
    if (buffer->failed || !text.data) api_error_memory(transcript->error);
    buffer_free(buffer);
    return text.data ? text : TEXT("");
}

static void begin_message(Transcript *transcript, Text role, Text call_id) {
    Json members[] = {
        member("role", string(transcript->role)),
        member("content", string(take_text(transcript, &transcript->content))),
        member("reasoning_content", string_if_any(take_text(transcript, &transcript->reasoning))),
        member("tool_calls", take_array(transcript, &transcript->calls)),
        member("tool_call_id", string_if_any(transcript->call_id)),
    };
    if (transcript->role.size) {
        Json finished = OBJECT(transcript, members);
        buffer_append(&transcript->messages, &finished, sizeof finished);
    }
    transcript->role = role;
    transcript->call_id = call_id;
}

void transcript_speak(Transcript *transcript, Text role) {
    if (!text_equal(transcript->role, role)) begin_message(transcript, role, TEXT(""));
}

void transcript_answer(Transcript *transcript, Text call_id) {
    begin_message(transcript, TEXT("tool"), call_id);
}

static void append_line(const Transcript *transcript, Buffer *lines, Text line) {
    if (lines->size && line.size &&
        picture_list_needs_break(transcript->pictures, buffer_text(lines), line))
        buffer_append_text(lines, TEXT("\n"));
    buffer_append_text(lines, line);
}

void transcript_add_text(Transcript *transcript, Text text) {
    append_line(transcript, &transcript->content, text);
}

void transcript_add_reasoning(Transcript *transcript, Text text) {
    transcript_speak(transcript, TEXT("assistant"));
    append_line(transcript, &transcript->reasoning, text);
}

void transcript_add_call(Transcript *transcript, Text id, Text name, Json arguments) {
    transcript_speak(transcript, TEXT("assistant"));
    Json function[] = {member("name", string(name)), member("arguments", arguments)};
    Json members[] = {member("id", string(id)), member("type", string(TEXT("function"))),
                      member("function", OBJECT(transcript, function))};
    Json call = OBJECT(transcript, members);
    buffer_append(&transcript->calls, &call, sizeof call);
}

void transcript_add_tool(Transcript *transcript, Text name, Text description,
                         const Json *parameters, bool strict) {
    Json function[] = {
        member("name", string(name)),
        member("description", string_if_any(description)),
        member("parameters", parameters ? *parameters : ABSENT),
        member("strict", strict ? (Json){JSON_BOOL, .boolean = true} : ABSENT),
    };
    Json members[] = {member("type", string(TEXT("function"))),
                      member("function", OBJECT(transcript, function))};
    Json tool = OBJECT(transcript, members);
    buffer_append(&transcript->tools, &tool, sizeof tool);
}

void transcript_drop_redefined_tools(Transcript *transcript) {
    Json *tools = BUFFER_ITEMS(&transcript->tools, Json);
    Interner names = {0};
    for (size_t i = 0; i < BUFFER_COUNT(&transcript->tools, Json); i++) {
        Text name = json_text(json_get(json_get(&tools[i], "function"), "name"));
        tools[interner_add(&names, name.data, name.size)] = tools[i];
    }
    if (names.failed) api_error_memory(transcript->error);
    buffer_truncate(&transcript->tools, names.count * sizeof *tools);
    interner_free(&names);
}

static const Json *take_list(Transcript *transcript, Buffer *items) {
    Json array = take_array(transcript, items), *list = ARENA_NEW(transcript->arena, Json, 1);
    if (!list) api_error_memory(transcript->error);
    if (!list || !array.count) return NULL;
    *list = array;
    return list;
}

void transcript_finish(Transcript *transcript, Query *query) {
    begin_message(transcript, TEXT(""), TEXT(""));
    query->messages = take_list(transcript, &transcript->messages);
    query->rules.tools = take_list(transcript, &transcript->tools);
}
