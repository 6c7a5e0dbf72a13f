#include <math.h>

#include "server/api/custom_tools.h"
#include "server/api/openai.h"

// ---- Errors and models ----

void openai_add_error_counts(cJSON *body, const ApiError *error) {
    if (!error->context_size) return;
    cJSON_AddNumberToObject(body, "n_prompt_tokens", (double)error->prompt_count);
    cJSON_AddNumberToObject(body, "n_ctx", error->context_size);
}

static cJSON *create_error(const ApiError *error) {
    cJSON *tree = cJSON_CreateObject(), *body = cJSON_AddObjectToObject(tree, "error");
    json_add_text(body, "message", text_of(error->cause.message));
    const char *type =
        error->status == STATUS_UNAUTHORIZED ? "authentication_error" : "invalid_request_error";
    cJSON_AddStringToObject(body, "type",
                            error->status >= STATUS_SERVER_ERROR ? "server_error" : type);
    json_add(body, TEXT("param"),
             *error->param ? cJSON_CreateString(error->param) : cJSON_CreateNull());
    cJSON_AddStringToObject(body, "code", error->code);
    openai_add_error_counts(body, error);
    return tree;
}

static void write_error(const ApiError *error, Buffer *out) {
    json_print(create_error(error), out);
}

cJSON *openai_model(const char *name, int64_t created, const EngineInfo *info) {
    cJSON *model = cJSON_CreateObject();
    json_add_text(model, "id", text_of(name));
    cJSON_AddStringToObject(model, "object", "model");
    cJSON_AddNumberToObject(model, "created", (double)created);
    cJSON_AddStringToObject(model, "owned_by", "pagoda");
    if (!info) return model;
    cJSON_AddNumberToObject(model, "max_model_len", info->context_size);
    cJSON *meta = cJSON_AddObjectToObject(model, "meta");
    cJSON_AddNumberToObject(meta, "n_ctx", info->context_size);
    cJSON_AddNumberToObject(meta, "n_ctx_train", info->trained_context_size);
    cJSON_AddNumberToObject(meta, "n_vocab", info->vocabulary_size);
    cJSON_AddNumberToObject(meta, "n_params", (double)info->parameter_count);
    cJSON_AddNumberToObject(meta, "size", (double)info->weight_bytes);
    return model;
}

// ---- Choices ----

static bool is_chat(const Reply *reply) {
    return reply->query->messages != NULL;
}

// As one string, which takes a tenth of a tree's memory.
cJSON *openai_create_token_ids(TokenList ids) {
    Buffer text = {0};
    buffer_append_text(&text, TEXT("["));
    for (size_t i = 0; i < ids.count; i++) buffer_printf(&text, "%s%d", i ? "," : "", ids.items[i]);
    buffer_append_text(&text, TEXT("]"));
    cJSON *list = text.failed ? NULL : cJSON_CreateRaw(text.data);
    buffer_free(&text);
    return list;
}

// What vLLM tells of a prompt. Chat has it in the reply, and completions in each choice.
static void add_prompt(cJSON *tree, const Reply *reply, const Choice *choice) {
    if (reply->query->reports_token_ids)
        json_add(tree, TEXT("prompt_token_ids"), openai_create_token_ids(choice->prompt));
    if (reply->query->has_prompt_logprobs)
        json_add(tree, TEXT("prompt_logprobs"), openai_create_prompt_logprobs(reply, choice));
}

static cJSON *create_choice(const Reply *reply, const Event *event, Ending ending) {
    static const char *const reasons[] = {[ENDING_STOP] = "stop",
                                          [ENDING_STOP_TEXT] = "stop",
                                          [ENDING_TOOL_CALLS] = "tool_calls",
                                          [ENDING_LENGTH] = "length"};
    cJSON *choice = cJSON_CreateObject();
    cJSON_AddNumberToObject(choice, "index", (double)event->choice);
    if (!is_chat(reply)) json_add_text(choice, "text", event->text);
    json_add(choice, TEXT("logprobs"), openai_create_logprobs(reply, event));
    if (reply->query->reports_token_ids)
        json_add(choice, TEXT("token_ids"), openai_create_token_ids(event->token_ids));
    json_add(choice, TEXT("finish_reason"),
             ending ? cJSON_CreateString(reasons[ending]) : cJSON_CreateNull());
    return choice;
}

// Clients of llama-server read one name, and those of vLLM the other.
static void add_reasoning(cJSON *message, Text reasoning) {
    json_add_text(message, "reasoning_content", reasoning);
    json_add_text(message, "reasoning", reasoning);
}

// Unless `is_new`, only more arguments. A custom tool's input is sent in one piece, when it is
// whole.
static cJSON *create_call(const Reply *reply, const ToolCall *call, bool is_new, Text arguments) {
    bool is_custom = openai_calls_custom(reply->query, buffer_text(&call->name));
    const char *type = is_custom ? "custom" : "function";
    cJSON *entry = cJSON_CreateObject(), *function = cJSON_AddObjectToObject(entry, type);
    if (is_new) {
        json_add_text(entry, "id", text_of(call->id));
        cJSON_AddStringToObject(entry, "type", type);
        json_add_text(function, "name", buffer_text(&call->name));
    }
    Text all = buffer_text(&call->arguments);
    if (is_custom) {
        json_add(function, TEXT(CUSTOM_INPUT_KEY),
                 custom_create_input(custom_ends_input(all, arguments) ? all : TEXT("")));
    } else {
        json_add_text(function, "arguments", arguments);
    }
    return entry;
}

static cJSON *create_message(const Reply *reply, const Choice *choice) {
    cJSON *message = cJSON_CreateObject();
    cJSON_AddStringToObject(message, "role", "assistant");
    json_add(message, TEXT("content"),
             choice->content.size || !choice->calls.size
                 ? json_create_text(buffer_text(&choice->content))
                 : cJSON_CreateNull());
    cJSON_AddNullToObject(message, "refusal");
    if (choice->reasoning.size) add_reasoning(message, buffer_text(&choice->reasoning));
    if (!choice->calls.size) return message;
    cJSON *list = cJSON_AddArrayToObject(message, "tool_calls");
    const ToolCall *calls = BUFFER_ITEMS(&choice->calls, ToolCall);
    for (size_t i = 0; i < BUFFER_COUNT(&choice->calls, ToolCall); i++)
        api_append(list, create_call(reply, &calls[i], true, buffer_text(&calls[i].arguments)));
    return message;
}

static cJSON *create_delta(const Reply *reply, const Event *event) {
    cJSON *delta = cJSON_CreateObject();
    if (event->kind == EVENT_START) cJSON_AddStringToObject(delta, "role", "assistant");
    if (event->kind == EVENT_START || event->kind == EVENT_TEXT)
        json_add_text(delta, "content", event->text);
    if (event->kind == EVENT_REASONING) add_reasoning(delta, event->text);
    if (event->call) {
        cJSON *call = create_call(reply, event->call, event->kind == EVENT_CALL, event->text);
        cJSON_AddNumberToObject(call, "index", (double)event->call_index);
        api_append(cJSON_AddArrayToObject(delta, "tool_calls"), call);
    }
    return delta;
}

// ---- Replies ----

// Takes `choices`.
static cJSON *create_reply(const Reply *reply, cJSON *choices) {
    const char *chat_object = reply->query->stream ? "chat.completion.chunk" : "chat.completion";
    cJSON *tree = cJSON_CreateObject();
    cJSON_AddStringToObject(tree, "id", reply->id);
    cJSON_AddStringToObject(tree, "object", is_chat(reply) ? chat_object : "text_completion");
    cJSON_AddNumberToObject(tree, "created", (double)reply->created);
    json_add_text(tree, "model", text_of(reply->model));
    cJSON_AddStringToObject(tree, "system_fingerprint", OPENAI_BUILD_NAME);
    json_add(tree, TEXT("choices"), choices);
    return tree;
}

static void add_usage(cJSON *tree, const Usage *counts) {
    cJSON *usage = cJSON_AddObjectToObject(tree, "usage");
    cJSON_AddNumberToObject(usage, "prompt_tokens", (double)counts->prompt_count);
    cJSON_AddNumberToObject(usage, "completion_tokens", (double)counts->generated_count);
    cJSON_AddNumberToObject(usage, "total_tokens",
                            (double)(counts->prompt_count + counts->generated_count));
    cJSON_AddNumberToObject(cJSON_AddObjectToObject(usage, "prompt_tokens_details"),
                            "cached_tokens", (double)counts->cached_count);
    cJSON_AddNumberToObject(cJSON_AddObjectToObject(usage, "completion_tokens_details"),
                            "reasoning_tokens", (double)counts->reasoning_count);
}

static double rate(double count, double seconds) {
    return count > 0 && seconds > 0 ? count / seconds : 0;
}

static void add_miss(cJSON *timings, const CacheMiss *miss) {
    if (!miss->kind) return;
    cJSON *tree = cJSON_AddObjectToObject(timings, "cache_miss");
    cJSON_AddNumberToObject(tree, "shared_n", (double)miss->shared_count);
    if (miss->kind == MISS_IN_TOOL) cJSON_AddNumberToObject(tree, "tool", (double)miss->index);
    if (miss->kind == MISS_IN_MESSAGE) {
        cJSON_AddNumberToObject(tree, "message", (double)miss->index);
        cJSON_AddStringToObject(tree, "field", miss->field);
    }
    if (miss->kind != MISS_NO_PARTING)
        cJSON_AddNumberToObject(tree, "offset", (double)miss->offset);
}

void openai_add_timings(cJSON *tree, const Reply *reply) {
    const Usage *usage = &reply->usage;
    double computed = (double)(usage->prompt_count - usage->cached_count);
    double generated = (double)usage->generated_count;
    cJSON *timings = cJSON_AddObjectToObject(tree, "timings");
    cJSON_AddNumberToObject(timings, "cache_n", (double)usage->cached_count);
    cJSON_AddNumberToObject(timings, "prompt_n", computed);
    cJSON_AddNumberToObject(timings, "prompt_ms", usage->prompt_seconds * 1e3);
    cJSON_AddNumberToObject(timings, "prompt_per_second", rate(computed, usage->prompt_seconds));
    cJSON_AddNumberToObject(timings, "predicted_n", generated);
    cJSON_AddNumberToObject(timings, "predicted_ms", usage->generation_seconds * 1e3);
    // Each answer's first token comes out of the prompt's time.
    cJSON_AddNumberToObject(
        timings, "predicted_per_second",
        rate(generated - (double)reply->choice_count, usage->generation_seconds));
    if (usage->drafted_count) {
        cJSON_AddNumberToObject(timings, "draft_n", (double)usage->drafted_count);
        cJSON_AddNumberToObject(timings, "draft_n_accepted", (double)usage->kept_draft_count);
    }
    add_miss(timings, &reply->miss);
}

void openai_add_prompt_text(cJSON *tree, const Reply *reply, const Choice *choice) {
    TokenList prompt = choice->prompt;
    Buffer text = {0};
    for (size_t i = 0; i < prompt.count; i++)
        buffer_append_text(&text, tokenizer_piece(reply->tokenizer, prompt.items[i]));
    if (!text.failed) json_add_text(tree, "prompt", buffer_text(&text));
    buffer_free(&text);
}

// With the last chunk of a stream, or with a whole reply.
static void add_summary(cJSON *tree, const Reply *reply) {
    openai_add_timings(tree, reply);
    if (reply->query->is_verbose)
        openai_add_prompt_text(cJSON_AddObjectToObject(tree, "__verbose"), reply, reply->choices);
}

void openai_write_count(const Reply *reply, Buffer *out) {
    buffer_printf(out, "{\"object\":\"response.input_tokens\",\"input_tokens\":%zu}",
                  reply->usage.prompt_count);
}

static void write_whole(const Reply *reply, Buffer *out) {
    cJSON *choices = cJSON_CreateArray();
    for (size_t i = 0; i < reply->choice_count; i++) {
        const Choice *choice = &reply->choices[i];
        Event all = api_choice_event(reply, i);
        cJSON *entry = create_choice(reply, &all, choice->ending);
        if (is_chat(reply)) json_add(entry, TEXT("message"), create_message(reply, choice));
        if (!is_chat(reply)) add_prompt(entry, reply, choice);
        api_append(choices, entry);
    }
    cJSON *tree = create_reply(reply, choices);
    if (is_chat(reply)) add_prompt(tree, reply, reply->choices);
    add_usage(tree, &reply->usage);
    add_summary(tree, reply);
    json_print(tree, out);
}

// ---- Streams ----

void openai_add_progress(cJSON *chunk, const PromptProgress *counts) {
    cJSON *progress = cJSON_AddObjectToObject(chunk, "prompt_progress");
    cJSON_AddNumberToObject(progress, "total", (double)counts->total_count);
    cJSON_AddNumberToObject(progress, "cache", (double)counts->cached_count);
    cJSON_AddNumberToObject(progress, "processed", (double)counts->done_count);
    cJSON_AddNumberToObject(progress, "time_ms", round(counts->seconds * 1e3));
}

// A reply's `state`.
typedef struct {
    bool has_told_prompt[QUERY_MAX_CHOICES];
} Stream;

static void add_prompt_once(cJSON *tree, const Reply *reply, size_t choice) {
    Stream *stream = reply->state;
    if (!stream->has_told_prompt[choice]) add_prompt(tree, reply, &reply->choices[choice]);
    stream->has_told_prompt[choice] = true;
}

static bool all_have_ended(const Reply *reply) {
    for (size_t i = 0; i < reply->choice_count; i++) {
        if (!reply->choices[i].ending) return false;
    }
    return true;
}

static void write_chunk(const Reply *reply, const Event *event, Buffer *out) {
    cJSON *choices = cJSON_CreateArray();
    cJSON *choice = create_choice(reply, event, reply->choices[event->choice].ending);
    if (is_chat(reply)) json_add(choice, TEXT("delta"), create_delta(reply, event));
    if (!is_chat(reply)) add_prompt_once(choice, reply, event->choice);
    api_append(choices, choice);
    cJSON *chunk = create_reply(reply, choices);
    if (event->kind == EVENT_PROGRESS) openai_add_progress(chunk, &event->progress);
    if (is_chat(reply)) add_prompt_once(chunk, reply, 0);
    if (reply->query->include_usage) cJSON_AddNullToObject(chunk, "usage");
    if (!reply->query->include_usage && all_have_ended(reply)) {
        add_summary(chunk, reply);
    } else if (reply->query->timings_per_token && event->kind != EVENT_START) {
        openai_add_timings(chunk, reply);
    }
    api_write_sse(NULL, chunk, out);
}

static void write_end(const Reply *reply, Buffer *out) {
    if (reply->query->include_usage) {
        cJSON *chunk = create_reply(reply, cJSON_CreateArray());
        add_usage(chunk, &reply->usage);
        add_summary(chunk, reply);
        api_write_sse(NULL, chunk, out);
    }
    buffer_append_text(out, TEXT("data: [DONE]\n\n"));
}

static void write_event(const Reply *reply, const Event *event, Buffer *out) {
    if (event->kind == EVENT_ERROR) {
        api_write_sse(NULL, create_error(event->error), out);
    } else if (event->kind == EVENT_END) {
        write_end(reply, out);
    } else if (event->kind != EVENT_START) {
        write_chunk(reply, event, out);
    } else if (is_chat(reply)) {
        for (size_t i = 0; i < reply->choice_count; i++)
            write_chunk(reply, &(Event){EVENT_START, i, .text = TEXT("")}, out);
    }
}

const Dialect OPENAI_CHAT = {
    .id_prefix = "chatcmpl-",
    .call_id_prefix = "call_",
    .state_size = sizeof(Stream),
    .read = openai_read_chat,
    .write_event = write_event,
    .write_whole = write_whole,
    .write_error = write_error,
    .has_thinking_place = true,
};

const Dialect OPENAI_CHAT_COUNT = {
    .id_prefix = "count_",
    .read = openai_read_chat_to_count,
    .write_whole = openai_write_count,
    .write_error = write_error,
};

const Dialect OPENAI_COMPLETIONS = {
    .id_prefix = "cmpl-",
    .state_size = sizeof(Stream),
    .read = openai_read_completion,
    .write_event = write_event,
    .write_whole = write_whole,
    .write_error = write_error,
};
