#include <math.h>
#include <time.h>

#include "base/common.h"
#include "server/api/ollama.h"
#include "server/api/openai.h"

// ---- Lines ----

void ollama_write_line(cJSON *tree, Buffer *out) {
    json_print(tree, out);
    buffer_append_text(out, TEXT("\n"));
}

void ollama_write_error(const ApiError *error, Buffer *out) {
    cJSON *tree = cJSON_CreateObject();
    json_add_text(tree, "error", text_of(error->cause.message));
    ollama_write_line(tree, out);
}

void ollama_add_time(cJSON *tree, const char *key, time_t seconds) {
    char text[32];
    strftime(text, sizeof text, "%FT%TZ", gmtime_r(&seconds, &(struct tm){0}));
    cJSON_AddStringToObject(tree, key, text);
}

// Adds a duration in whole nanoseconds.
static void add_duration(cJSON *tree, const char *key, double seconds) {
    cJSON_AddNumberToObject(tree, key, round(fmax(seconds, 0) * 1e9));
}

// A chat has its text in a message, and /api/generate beside the other members.
static cJSON *create_line(bool is_chat, Text model, Text content, Text thinking, bool is_done) {
    cJSON *line = cJSON_CreateObject();
    json_add_text(line, "model", model);
    ollama_add_time(line, "created_at", time(NULL));
    cJSON *message = is_chat ? cJSON_AddObjectToObject(line, "message") : line;
    if (is_chat) cJSON_AddStringToObject(message, "role", "assistant");
    json_add_text(message, is_chat ? "content" : "response", content);
    if (thinking.size) json_add_text(message, "thinking", thinking);
    cJSON_AddBoolToObject(line, "done", is_done);
    return line;
}

void ollama_write_empty(const Dialect *dialect, Text model, const char *reason, Buffer *out) {
    cJSON *line = create_line(dialect == &OLLAMA_CHAT, model, TEXT(""), TEXT(""), true);
    cJSON_AddStringToObject(line, "done_reason", reason);
    ollama_write_line(line, out);
}

// ---- The parts of an answer ----

// Arguments are an object here, so a call that was cut short has no form, and is left out.
static cJSON *create_call(const ToolCall *call, size_t index, Buffer *out) {
    Arena arena = {0};
    Error cause = {0};
    Buffer line = {0};
    const Json *arguments = json_parse(&arena, buffer_text(&call->arguments), &cause);
    if (arguments) turn_append_json(&line, arguments);
    out->failed |= line.failed || cause.kind == ERROR_MEMORY;
    cJSON *tree = arguments ? cJSON_CreateObject() : NULL;
    cJSON_AddStringToObject(tree, "id", call->id);
    cJSON *function = cJSON_AddObjectToObject(tree, "function");
    cJSON_AddNumberToObject(function, "index", (double)index);
    json_add_text(function, "name", buffer_text(&call->name));
    cJSON_AddRawToObject(function, "arguments", buffer_text(&line).data);
    buffer_free(&line);
    arena_free(&arena);
    return tree;
}

static void add_calls(cJSON *line, const Choice *choice, Buffer *out) {
    cJSON *calls = NULL;
    for (size_t i = 0; i < BUFFER_COUNT(&choice->calls, ToolCall); i++) {
        cJSON *call = create_call(&BUFFER_ITEMS(&choice->calls, ToolCall)[i], i, out);
        if (!call) continue;
        calls = calls ?: cJSON_AddArrayToObject(cJSON_GetObjectItem(line, "message"), "tool_calls");
        api_append(calls, call);
    }
}

static void add_logprobs(cJSON *line, const Reply *reply, const Event *event) {
    if (event->token_count)
        json_add(line, TEXT("logprobs"), openai_create_scored_tokens(reply, event));
}

// The whole conversation, which the client may send back as the start of its next prompt.
static void add_context(cJSON *line, const Choice *choice, Buffer *out) {
    Buffer ids = {0};
    buffer_append(&ids, choice->prompt.items, choice->prompt.count * sizeof(int32_t));
    buffer_append_text(&ids, buffer_text(&choice->token_ids));
    out->failed |= ids.failed;
    json_add(line, TEXT("context"), openai_create_token_ids(token_list_of(&ids)));
    buffer_free(&ids);
}

// The time of loading is all that went before the prompt's first step.
static void add_ending(cJSON *line, const Reply *reply, Buffer *out) {
    const Usage *usage = &reply->usage;
    const Choice *choice = reply->choices;
    double seconds = clock_seconds() - reply->start_seconds;
    cJSON_AddStringToObject(line, "done_reason",
                            choice->ending == ENDING_LENGTH ? "length" : "stop");
    if (reply->query->reports_token_ids) add_context(line, choice, out);
    add_duration(line, "total_duration", seconds);
    add_duration(line, "load_duration",
                 seconds - usage->prompt_seconds - usage->generation_seconds);
    cJSON_AddNumberToObject(line, "prompt_eval_count", (double)usage->prompt_count);
    add_duration(line, "prompt_eval_duration", usage->prompt_seconds);
    cJSON_AddNumberToObject(line, "eval_count", (double)usage->generated_count);
    // Clients divide by it. The first token's time is the prompt's, so it is reckoned like the
    // rest.
    double count = (double)usage->generated_count;
    add_duration(line, "eval_duration",
                 count > 1 ? usage->generation_seconds * count / (count - 1)
                           : usage->prompt_seconds);
}

// ---- Replies ----

static cJSON *create_reply_line(const Reply *reply, bool is_chat, Text content, Text thinking,
                                bool is_done) {
    Text model = reply->query->requested_model;
    return create_line(is_chat, model.size ? model : text_of(reply->model), content, thinking,
                       is_done);
}

// Calls are sent whole, once the answer has ended.
static void write_event(const Reply *reply, bool is_chat, const Event *event, Buffer *out) {
    EventKind kind = event->kind;
    if (kind == EVENT_ERROR) ollama_write_error(event->error, out);
    bool has_calls = kind == EVENT_FINISH && reply->choices->calls.size;
    bool has_text = (kind == EVENT_TEXT || kind == EVENT_REASONING) && event->text.size;
    if (!has_text && !event->token_count && !has_calls && kind != EVENT_END) return;
    cJSON *line =
        create_reply_line(reply, is_chat, kind == EVENT_TEXT ? event->text : TEXT(""),
                          kind == EVENT_REASONING ? event->text : TEXT(""), kind == EVENT_END);
    add_logprobs(line, reply, event);
    if (has_calls) add_calls(line, reply->choices, out);
    if (kind == EVENT_END) add_ending(line, reply, out);
    ollama_write_line(line, out);
}

static void write_whole(const Reply *reply, bool is_chat, Buffer *out) {
    const Choice *choice = reply->choices;
    cJSON *line = create_reply_line(reply, is_chat, buffer_text(&choice->content),
                                    buffer_text(&choice->reasoning), true);
    add_logprobs(line, reply,
                 &(Event){.tokens = BUFFER_ITEMS(&choice->tokens, ScoredToken),
                          BUFFER_COUNT(&choice->tokens, ScoredToken)});
    add_calls(line, choice, out);
    add_ending(line, reply, out);
    ollama_write_line(line, out);
}

static void write_chat_event(const Reply *reply, const Event *event, Buffer *out) {
    write_event(reply, true, event, out);
}

static void write_chat(const Reply *reply, Buffer *out) {
    write_whole(reply, true, out);
}

static void write_generate_event(const Reply *reply, const Event *event, Buffer *out) {
    write_event(reply, false, event, out);
}

static void write_generate(const Reply *reply, Buffer *out) {
    write_whole(reply, false, out);
}

const Dialect OLLAMA_CHAT = {"chat-",
                             "call_",
                             0,
                             ollama_read_chat,
                             write_chat_event,
                             write_chat,
                             ollama_write_error,
                             .streams_lines = true};
const Dialect OLLAMA_GENERATE = {"generate-",
                                 "call_",
                                 0,
                                 ollama_read_generate,
                                 write_generate_event,
                                 write_generate,
                                 ollama_write_error,
                                 .streams_lines = true};
