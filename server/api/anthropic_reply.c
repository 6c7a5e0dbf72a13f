#include "server/api/anthropic.h"
#include "server/api/blocks.h"

// Nothing is signed, but some clients do not send back thinking whose signature is empty.
static const char SIGNATURE[] = "unsigned";

static const struct {
    const char *type, *delta_type, *delta_key;
} BLOCK_NAMES[] = {
    [BLOCK_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [BLOCK_TEXT] = {"text", "text_delta", "text"},
    [BLOCK_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

// ---- Errors ----

static const char *error_type(Status status) {
    switch (status) {
    case STATUS_UNAUTHORIZED: return "authentication_error";
    case STATUS_FORBIDDEN: return "permission_error";
    case STATUS_NOT_FOUND: return "not_found_error";
    case STATUS_TOO_LARGE: return "request_too_large";
    case STATUS_BUSY: return "rate_limit_error";
    case STATUS_SERVER_ERROR: return "api_error";
    case STATUS_UNAVAILABLE: return "overloaded_error";
    default: return "invalid_request_error";
    }
}

static cJSON *create_error(const ApiError *error) {
    Error cause = error->cause;
    // Claude Code shortens its conversation when it sees these words.
    if (!strcmp(error->code, "context_length_exceeded")) error_prefix(&cause, "prompt is too long");
    cJSON *tree = blocks_create_typed("error"),
          *body = blocks_create_typed(error_type(error->status));
    json_add_text(body, "message", text_of(cause.message));
    json_add(tree, TEXT("error"), body);
    return tree;
}

static void write_error(const ApiError *error, Buffer *out) {
    json_print(create_error(error), out);
}

// ---- Messages ----

// Arguments that were cut short are no object, and give an empty one.
static cJSON *create_input(Text arguments) {
    Arena arena = {0};
    Error ignored;
    bool is_whole = json_is(json_parse(&arena, arguments, &ignored), JSON_OBJECT);
    arena_free(&arena);
    return is_whole ? cJSON_CreateRaw(arguments.data) : cJSON_CreateObject();
}

static cJSON *create_block(const Block *block, Text text) {
    cJSON *tree = blocks_create_typed(BLOCK_NAMES[block->kind].type);
    if (block->kind == BLOCK_CALL) {
        json_add_text(tree, "id", text_of(block->call->id));
        json_add_text(tree, "name", buffer_text(&block->call->name));
        json_add(tree, TEXT("input"), create_input(text));
    } else {
        json_add_text(tree, BLOCK_NAMES[block->kind].type, text);
    }
    if (block->kind == BLOCK_REASONING)
        cJSON_AddStringToObject(tree, "signature", text.size ? SIGNATURE : "");
    return tree;
}

static void add_ending(cJSON *tree, const Choice *choice) {
    static const char *const reasons[] = {[ENDING_STOP] = "end_turn",
                                          [ENDING_STOP_TEXT] = "stop_sequence",
                                          [ENDING_TOOL_CALLS] = "tool_use",
                                          [ENDING_LENGTH] = "max_tokens"};
    json_add(tree, TEXT("stop_reason"),
             choice->ending ? cJSON_CreateString(reasons[choice->ending]) : cJSON_CreateNull());
    json_add(tree, TEXT("stop_sequence"),
             choice->ending == ENDING_STOP_TEXT ? json_create_text(choice->stop)
                                                : cJSON_CreateNull());
}

// Here the three counts of input add up to the prompt.
static void add_usage(cJSON *tree, const Usage *counts) {
    cJSON *usage = cJSON_AddObjectToObject(tree, "usage");
    cJSON_AddNumberToObject(usage, "input_tokens",
                            (double)(counts->prompt_count - counts->cached_count));
    cJSON_AddNumberToObject(usage, "cache_creation_input_tokens", 0);
    cJSON_AddNumberToObject(usage, "cache_read_input_tokens", (double)counts->cached_count);
    cJSON_AddNumberToObject(usage, "output_tokens", (double)counts->generated_count);
    cJSON_AddNumberToObject(cJSON_AddObjectToObject(usage, "output_tokens_details"),
                            "thinking_tokens", (double)counts->reasoning_count);
}

static cJSON *create_message(const Reply *reply) {
    cJSON *message = blocks_create_typed("message");
    cJSON_AddStringToObject(message, "id", reply->id);
    cJSON_AddStringToObject(message, "role", "assistant");
    json_add_text(message, "model", text_of(reply->model));
    cJSON *content = cJSON_AddArrayToObject(message, "content");
    for (size_t i = 0; i < blocks_count(reply); i++) {
        Block block = blocks_get(reply, i);
        api_append(content, create_block(&block, block.text));
    }
    add_ending(message, reply->choices);
    add_usage(message, &reply->usage);
    return message;
}

static void write_message(const Reply *reply, Buffer *out) {
    json_print(create_message(reply), out);
}

static void write_count(const Reply *reply, Buffer *out) {
    buffer_printf(out, "{\"input_tokens\":%zu}", reply->usage.prompt_count);
}

// ---- Streams ----

static cJSON *create_block_event(const char *type, const Block *block) {
    cJSON *event = blocks_create_typed(type);
    cJSON_AddNumberToObject(event, "index", (double)block->index);
    return event;
}

static void write_delta(const Block *block, const char *type, const char *key, Text text,
                        Buffer *out) {
    cJSON *event = create_block_event("content_block_delta", block);
    cJSON *delta = blocks_create_typed(type);
    json_add_text(delta, key, text);
    json_add(event, TEXT("delta"), delta);
    blocks_write_sse(event, out);
}

static void open_block(const Reply *reply, const Block *block, Buffer *out) {
    (void)reply;
    cJSON *event = create_block_event("content_block_start", block);
    json_add(event, TEXT("content_block"), create_block(block, TEXT("")));
    blocks_write_sse(event, out);
}

static void add_to_block(const Reply *reply, const Block *block, Text text, Buffer *out) {
    (void)reply;
    write_delta(block, BLOCK_NAMES[block->kind].delta_type, BLOCK_NAMES[block->kind].delta_key,
                text, out);
}

static void close_block(const Reply *reply, const Block *block, Buffer *out) {
    (void)reply;
    if (block->kind == BLOCK_REASONING)
        write_delta(block, "signature_delta", "signature", text_of(SIGNATURE), out);
    blocks_write_sse(create_block_event("content_block_stop", block), out);
}

static void write_start(const Reply *reply, Buffer *out) {
    cJSON *event = blocks_create_typed("message_start");
    json_add(event, TEXT("message"), create_message(reply));
    blocks_write_sse(event, out);
}

static void write_end(const Reply *reply, Buffer *out) {
    cJSON *event = blocks_create_typed("message_delta");
    add_ending(cJSON_AddObjectToObject(event, "delta"), reply->choices);
    add_usage(event, &reply->usage);
    blocks_write_sse(event, out);
    blocks_write_sse(blocks_create_typed("message_stop"), out);
}

static void write_event(const Reply *reply, const Event *event, Buffer *out) {
    static const BlockWriter writer = {open_block, add_to_block, close_block};
    switch (event->kind) {
    case EVENT_START: write_start(reply, out); break;
    case EVENT_END: write_end(reply, out); break;
    case EVENT_ERROR: blocks_write_sse(create_error(event->error), out); break;
    default: blocks_write(&writer, reply, event, reply->state, out);
    }
}

const Dialect ANTHROPIC_MESSAGES = {
    .id_prefix = "msg_",
    .call_id_prefix = "toolu_",
    .state_size = sizeof(size_t), // the blocks opened so far
    .read = anthropic_read_messages,
    .write_event = write_event,
    .write_whole = write_message,
    .write_error = write_error,
};

const Dialect ANTHROPIC_COUNT = {
    .id_prefix = "count_",
    .read = anthropic_read_count,
    .write_whole = write_count,
    .write_error = write_error,
};
