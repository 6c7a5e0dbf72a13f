#include <stdio.h>

#include "base/common.h"
#include "server/api/blocks.h"
#include "server/api/custom_tools.h"
#include "server/api/openai.h"
#include "server/api/responses.h"

// ---- Output items ----

typedef enum {
    ITEM_REASONING = BLOCK_REASONING,
    ITEM_MESSAGE = BLOCK_TEXT,
    ITEM_FUNCTION_CALL = BLOCK_CALL,
    ITEM_CUSTOM_CALL,
} ItemKind;

static const struct {
    const char *type, *id_prefix;
    const char *stem; // of the types of its events, and the type of its part if it has one
    const char *key;  // of its text
} ITEM_NAMES[] = {
    [ITEM_REASONING] = {"reasoning", "rs", "reasoning_text", "text"},
    [ITEM_MESSAGE] = {"message", "msg", "output_text", "text"},
    [ITEM_FUNCTION_CALL] = {"function_call", "fc", "function_call_arguments", "arguments"},
    [ITEM_CUSTOM_CALL] = {"custom_tool_call", "ctc", "custom_tool_call_input", "input"},
};

typedef struct {
    Block block;
    ItemKind kind;
    ResponsesTool tool; // of a call
    char id[RESPONSES_ITEM_ID_BYTES];
} Item;

// A reply's `state`.
typedef struct {
    size_t opened_count, event_count;
    Item item; // the open one; each event brings its `block` anew
    bool is_stored;
} Stream;

static Item item_of(const Reply *reply, const Block *block) {
    Item item = {*block, .kind = (ItemKind)block->kind};
    if (block->call) item.tool = responses_find_tool(reply->query, buffer_text(&block->call->name));
    if (item.tool.is_custom) item.kind = ITEM_CUSTOM_CALL;
    responses_name_item(item.id, ITEM_NAMES[item.kind].id_prefix, text_of(reply->id), true,
                        block->index);
    return item;
}

static void add_text(cJSON *tree, const char *key, const Item *item) {
    json_add(tree, text_of(key),
             item->kind == ITEM_CUSTOM_CALL ? custom_create_input(item->block.text)
                                            : json_create_text(item->block.text));
}

static cJSON *create_part(const Item *item) {
    cJSON *part = blocks_create_typed(ITEM_NAMES[item->kind].stem);
    add_text(part, "text", item);
    if (item->kind == ITEM_MESSAGE) {
        cJSON_AddArrayToObject(part, "annotations");
        cJSON_AddArrayToObject(part, "logprobs");
    }
    return part;
}

// An item is complete once another follows it, or the answer has ended by itself.
static const char *item_status(const Reply *reply, const Item *item) {
    Ending ending = reply->choices->ending;
    bool is_last = item->block.index + 1 == blocks_count(reply);
    return is_last && (ending == ENDING_NONE || ending == ENDING_LENGTH) ? "incomplete"
                                                                         : "completed";
}

static cJSON *create_item(const Reply *reply, const Item *item, bool is_new) {
    cJSON *tree = blocks_create_typed(ITEM_NAMES[item->kind].type);
    cJSON_AddStringToObject(tree, "id", item->id);
    cJSON_AddStringToObject(tree, "status", is_new ? "in_progress" : item_status(reply, item));
    if (item->block.call) {
        json_add_text(tree, "call_id", text_of(item->block.call->id));
        if (item->tool.namespace.size) json_add_text(tree, "namespace", item->tool.namespace);
        json_add_text(tree, "name", item->tool.name);
        add_text(tree, ITEM_NAMES[item->kind].key, item);
        return tree;
    }
    if (item->kind == ITEM_MESSAGE) cJSON_AddStringToObject(tree, "role", "assistant");
    if (item->kind == ITEM_REASONING) cJSON_AddArrayToObject(tree, "summary");
    cJSON *content = cJSON_AddArrayToObject(tree, "content");
    if (!is_new) api_append(content, create_part(item));
    return tree;
}

bool responses_print_output(const Reply *reply, size_t index, char id[RESPONSES_ITEM_ID_BYTES],
                            Buffer *out) {
    if (index >= blocks_count(reply)) return false;
    Block block = blocks_get(reply, index);
    Item item = item_of(reply, &block);
    memcpy(id, item.id, sizeof item.id);
    cJSON *tree = create_item(reply, &item, false);
    cJSON_DeleteItemFromObjectCaseSensitive(tree, "id");
    json_print(tree, out);
    return true;
}

// ---- The response ----

static cJSON *create_copy(const Json *json) {
    if (!json || json->kind == JSON_NULL) return cJSON_CreateNull();
    if (json->kind == JSON_BOOL) return cJSON_CreateBool(json->boolean);
    if (json->kind == JSON_NUMBER) return cJSON_CreateNumber(json->number);
    if (json->kind == JSON_STRING) return json_create_text(json->text);
    cJSON *copy = json->kind == JSON_ARRAY ? cJSON_CreateArray() : cJSON_CreateObject();
    for (const Json *item = json->items; item < json->items + json->count; item++) {
        if (json->kind == JSON_ARRAY) {
            api_append(copy, create_copy(item));
        } else {
            json_add(copy, item->key, create_copy(item));
        }
    }
    return copy;
}

// Those that the model was offered.
static cJSON *create_tools(const Json *given) {
    static const char *const function_keys[] = {"parameters", "strict"}; // required in a reply
    cJSON *tools = cJSON_CreateArray();
    for (size_t i = 0; given && i < given->count; i++) {
        if (responses_is_hosted(&given->items[i])) continue;
        cJSON *tool = create_copy(&given->items[i]);
        bool is_function = text_is(json_text(json_get(&given->items[i], "type")), "function");
        for (size_t k = 0; is_function && k < COUNT_OF(function_keys); k++) {
            if (!cJSON_GetObjectItemCaseSensitive(tool, function_keys[k]))
                cJSON_AddNullToObject(tool, function_keys[k]);
        }
        api_append(tools, tool);
    }
    return tools;
}

// A response repeats the options of its request. They are kept as text, which is far smaller.
static bool read_with_options(const Json *body, Arena *arena, Query *query, ApiError *error) {
    static const struct {
        const char *key, *fallback;
    } repeated[] = {
        {"instructions", "null"},
        {"max_output_tokens", "null"},
        {"metadata", "{}"},
        {"parallel_tool_calls", "true"},
        {"reasoning", "null"},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"tool_choice", "\"auto\""},
        {"tools", "[]"},
        {"background", "false"},
        {"previous_response_id", "null"},
        {"truncation", "\"disabled\""},
    };
    Json *members;
    if (!responses_read(body, arena, query, error)) return false;
    query->repeated = api_create_list(arena, JSON_OBJECT, COUNT_OF(repeated), &members, error);
    for (size_t i = 0; query->repeated && i < COUNT_OF(repeated); i++) {
        const Json *given = json_get(body, repeated[i].key);
        Text key = text_of(repeated[i].key);
        members[i] = (Json){JSON_STRING, .key = key, .text = text_of(repeated[i].fallback)};
        if (!given) continue;
        Buffer printed = {0};
        json_print(text_is(key, "tools") ? create_tools(given) : create_copy(given), &printed);
        const char *copy = printed.failed ? NULL : arena_copy(arena, buffer_text(&printed));
        members[i].text = (Text){copy, printed.size};
        buffer_free(&printed);
        if (!copy) return api_error_memory(error);
    }
    return query->repeated != NULL;
}

static void add_options(cJSON *response, const Query *query) {
    for (size_t i = 0; i < query->repeated->count; i++) {
        const Json *member = &query->repeated->items[i];
        json_add(response, member->key, cJSON_CreateRaw(member->text.data));
    }
    api_add_float(response, "temperature", query->request.sampling.temperature);
    api_add_float(response, "top_p", query->request.sampling.top_p);
}

static void add_usage(cJSON *response, const Usage *counts) {
    cJSON *usage = cJSON_AddObjectToObject(response, "usage");
    cJSON_AddNumberToObject(usage, "input_tokens", (double)counts->prompt_count);
    cJSON *input = cJSON_AddObjectToObject(usage, "input_tokens_details");
    cJSON_AddNumberToObject(input, "cached_tokens", (double)counts->cached_count);
    cJSON_AddNumberToObject(input, "cache_write_tokens", 0);
    cJSON_AddNumberToObject(usage, "output_tokens", (double)counts->generated_count);
    cJSON_AddNumberToObject(cJSON_AddObjectToObject(usage, "output_tokens_details"),
                            "reasoning_tokens", (double)counts->reasoning_count);
    cJSON_AddNumberToObject(usage, "total_tokens",
                            (double)(counts->prompt_count + counts->generated_count));
}

static cJSON *create_failure(const ApiError *error) {
    if (!error) return cJSON_CreateNull();
    cJSON *failure = cJSON_CreateObject();
    cJSON_AddStringToObject(failure, "code", "server_error");
    json_add_text(failure, "message", text_of(error->cause.message));
    return failure;
}

static const char *response_status(const Reply *reply, const ApiError *error) {
    Ending ending = reply->choices->ending;
    if (error) return "failed";
    if (ending == ENDING_NONE) return "in_progress";
    return ending == ENDING_LENGTH ? "incomplete" : "completed";
}

static cJSON *create_response(const Reply *reply, const ApiError *error) {
    Ending ending = error ? ENDING_NONE : reply->choices->ending;
    cJSON *response = cJSON_CreateObject();
    cJSON_AddStringToObject(response, "id", reply->id);
    cJSON_AddStringToObject(response, "object", "response");
    cJSON_AddNumberToObject(response, "created_at", (double)reply->created);
    json_add_text(response, "model", text_of(reply->model));
    cJSON_AddStringToObject(response, "status", response_status(reply, error));
    json_add(response, TEXT("error"), create_failure(error));
    cJSON_AddRawToObject(response, "incomplete_details",
                         ending == ENDING_LENGTH ? "{\"reason\":\"max_output_tokens\"}" : "null");
    cJSON *output = cJSON_AddArrayToObject(response, "output");
    for (size_t i = 0; i < blocks_count(reply); i++) {
        Block block = blocks_get(reply, i);
        Item item = item_of(reply, &block);
        api_append(output, create_item(reply, &item, false));
    }
    if (ending) add_usage(response, &reply->usage);
    cJSON_AddBoolToObject(response, "store", ((const Stream *)reply->state)->is_stored);
    add_options(response, reply->query);
    return response;
}

void responses_print_object(const Reply *reply, Buffer *out) {
    json_print(create_response(reply, NULL), out);
}

void responses_mark_stored(Reply *reply, bool is_stored) {
    ((Stream *)reply->state)->is_stored = is_stored;
}

static void write_whole(const Reply *reply, Buffer *out) {
    if (!((const Stream *)reply->state)->is_stored) responses_print_object(reply, out);
}

// Only strings come before the status, and a quote in those is escaped.
void responses_write_stopped(Text object, const ApiError *failure, Buffer *out) {
    Text old = TEXT("\"status\":\"in_progress\",\"error\":null");
    const char *found = memmem(object.data, object.size, old.data, old.size);
    size_t start = found ? (size_t)(found - object.data) : object.size;
    buffer_append(out, object.data, start);
    if (!found) return;
    buffer_printf(out, "\"status\":\"%s\",\"error\":", failure ? "failed" : "cancelled");
    json_print(create_failure(failure), out);
    buffer_append_text(out, text_slice(object, start + old.size, object.size));
}

// ---- Streams ----

// Its type is "response.STEM" and then `ending`. Events are written in the order of their creation.
static cJSON *create_event(const Reply *reply, const char *stem, const char *ending) {
    Stream *stream = reply->state;
    char type[64];
    snprintf(type, sizeof type, "response.%s%s", stem, ending);
    cJSON *event = blocks_create_typed(type);
    cJSON_AddNumberToObject(event, "sequence_number", (double)stream->event_count++);
    return event;
}

static void write_response(const Reply *reply, const char *stem, const ApiError *error,
                           Buffer *out) {
    cJSON *event = create_event(reply, stem, "");
    json_add(event, TEXT("response"), create_response(reply, error));
    if (reply->query->timings_per_token && reply->choices->ending) openai_add_timings(event, reply);
    blocks_write_sse(event, out);
}

static void write_progress(const Reply *reply, const PromptProgress *counts, Buffer *out) {
    cJSON *event = create_event(reply, "in_progress", "");
    json_add(event, TEXT("response"), create_response(reply, NULL));
    openai_add_progress(event, counts);
    blocks_write_sse(event, out);
}

static void write_item(const Reply *reply, const Item *item, bool is_new, Buffer *out) {
    cJSON *event = create_event(reply, "output_item", is_new ? ".added" : ".done");
    cJSON_AddNumberToObject(event, "output_index", (double)item->block.index);
    json_add(event, TEXT("item"), create_item(reply, item, is_new));
    blocks_write_sse(event, out);
}

// About what is inside an item.
static cJSON *create_inner_event(const Reply *reply, const Item *item, const char *stem,
                                 const char *ending) {
    cJSON *event = create_event(reply, stem, ending);
    cJSON_AddStringToObject(event, "item_id", item->id);
    cJSON_AddNumberToObject(event, "output_index", (double)item->block.index);
    if (!item->block.call) cJSON_AddNumberToObject(event, "content_index", 0);
    return event;
}

static void write_part(const Reply *reply, const Item *item, const char *ending, Buffer *out) {
    if (item->block.call) return;
    cJSON *event = create_inner_event(reply, item, "content_part", ending);
    json_add(event, TEXT("part"), create_part(item));
    blocks_write_sse(event, out);
}

// With all of the item's text under `key`.
static void write_text(const Reply *reply, const Item *item, const char *ending, const char *key,
                       Buffer *out) {
    cJSON *event = create_inner_event(reply, item, ITEM_NAMES[item->kind].stem, ending);
    add_text(event, key, item);
    if (item->kind == ITEM_MESSAGE) cJSON_AddArrayToObject(event, "logprobs");
    if (item->kind == ITEM_FUNCTION_CALL) json_add_text(event, "name", item->tool.name);
    if (reply->query->timings_per_token) openai_add_timings(event, reply);
    blocks_write_sse(event, out);
}

static Item *current_item(const Reply *reply, const Block *block, Text text) {
    Stream *stream = reply->state;
    stream->item.block = *block;
    stream->item.block.text = text;
    return &stream->item;
}

static void open_item(const Reply *reply, const Block *block, Buffer *out) {
    Stream *stream = reply->state;
    stream->item = item_of(reply, block);
    const Item *item = current_item(reply, block, TEXT(""));
    write_item(reply, item, true, out);
    write_part(reply, item, ".added", out);
}

// A custom tool's input is inside a JSON string, and is sent in one piece when that is whole.
static void add_to_item(const Reply *reply, const Block *block, Text text, Buffer *out) {
    const Item *item = current_item(reply, block, text);
    if (item->kind != ITEM_CUSTOM_CALL) write_text(reply, item, ".delta", "delta", out);
}

static void close_item(const Reply *reply, const Block *block, Buffer *out) {
    const Item *item = current_item(reply, block, block->text);
    if (item->kind == ITEM_CUSTOM_CALL) write_text(reply, item, ".delta", "delta", out);
    write_text(reply, item, ".done", ITEM_NAMES[item->kind].key, out);
    write_part(reply, item, ".done", out);
    write_item(reply, item, false, out);
}

static void write_event(const Reply *reply, const Event *event, Buffer *out) {
    static const BlockWriter writer = {open_item, add_to_item, close_item};
    Stream *stream = reply->state;
    if (event->kind == EVENT_END && stream->is_stored) return;
    if (event->kind == EVENT_ERROR) stream->is_stored = false;
    if (event->kind == EVENT_START) write_response(reply, "created", NULL, out);
    if (event->kind == EVENT_START || event->kind == EVENT_END || event->kind == EVENT_ERROR) {
        write_response(reply, response_status(reply, event->error), event->error, out);
    } else if (event->kind == EVENT_PROGRESS) {
        write_progress(reply, &event->progress, out);
    } else {
        blocks_write(&writer, reply, event, &stream->opened_count, out);
    }
}

void responses_write_end(const Reply *reply, Buffer *out) {
    if (reply->query->stream) {
        write_response(reply, response_status(reply, NULL), NULL, out);
    } else {
        responses_print_object(reply, out);
    }
}

int64_t responses_event_count(const Reply *reply) {
    return (int64_t)((const Stream *)reply->state)->event_count;
}

Text responses_take_event(Text *events) {
    const char *end = memmem(events->data, events->size, "\n\n", 2);
    Text event = {events->data, end ? (size_t)(end + 2 - events->data) : events->size};
    *events = text_slice(*events, event.size, events->size);
    return event;
}

void responses_write_failed(Text object, int64_t sequence, Buffer *out) {
    cJSON *event = blocks_create_typed("response.failed");
    cJSON_AddNumberToObject(event, "sequence_number", (double)sequence);
    cJSON_AddRawToObject(event, "response", object.data);
    blocks_write_sse(event, out);
}

void responses_write_error_event(const ApiError *error, int64_t sequence, Buffer *out) {
    cJSON *event = blocks_create_typed("error");
    cJSON_AddNumberToObject(event, "sequence_number", (double)sequence);
    cJSON_AddStringToObject(event, "code", error->code);
    json_add_text(event, "message", text_of(error->cause.message));
    cJSON_AddNullToObject(event, "param");
    blocks_write_sse(event, out);
}

// What goes wrong after the body is read is blamed on a field of the chat dialect.
static void write_error(const ApiError *error, Buffer *out) {
    ApiError own = *error;
    if (!strcmp(own.param, "messages")) snprintf(own.param, sizeof own.param, "input");
    if (!strcmp(own.param, "response_format")) snprintf(own.param, sizeof own.param, "text.format");
    OPENAI_CHAT.write_error(&own, out);
}

const Dialect OPENAI_RESPONSES = {
    .id_prefix = "resp_",
    .call_id_prefix = "call_",
    .state_size = sizeof(Stream),
    .read = read_with_options,
    .write_event = write_event,
    .write_whole = write_whole,
    .write_error = write_error,
};

// ---- Counting ----

static bool read_to_count(const Json *body, Arena *arena, Query *query, ApiError *error) {
    bool ok = responses_read(body, arena, query, error);
    query->count_only = true;
    query->stream = false;
    return ok;
}

const Dialect OPENAI_INPUT_TOKENS = {
    .id_prefix = "count_",
    .read = read_to_count,
    .write_whole = openai_write_count,
    .write_error = write_error,
};
