#include "base/common.h"
#include "server/api/fields.h"
#include "server/api/openai.h"
#include "server/api/options.h"
#include "server/api/parts.h"
#include "server/api/responses.h"
#include "server/api/thinking.h"

// ---- Input ----

// The field `key`: a string, or parts.
static void read_content(const Fields *item, const char *key, PartPlace place,
                         Transcript *transcript) {
    const Json *content = json_get(item->object, key);
    if (!json_is(content, JSON_ARRAY)) {
        transcript_add_text(transcript, json_text(fields_require(item, key, JSON_STRING)));
        return;
    }
    for (size_t i = 0; i < content->count && fields_ok(item); i++) {
        Fields part = fields_item(item, content, i);
        transcript_add_text(transcript, parts_read_text(&part, place, transcript->pictures));
    }
}

static void read_message(const Fields *item, PartPlace place, Transcript *transcript) {
    static const char *const roles[] = {"user", "assistant", "system", "developer"};
    fields_require(item, "role", JSON_STRING);
    transcript_speak(transcript,
                     text_of(roles[fields_keyword(item, "role", roles, COUNT_OF(roles))]));
    read_content(item, "content", place, transcript);
}

// The reasoning itself or, from a server that hid it, its summary.
static void read_reasoning(const Fields *item, Transcript *transcript) {
    const Json *parts = fields_get(item, "content", JSON_ARRAY);
    if (!parts || !parts->count) parts = fields_get(item, "summary", JSON_ARRAY);
    for (size_t i = 0; parts && i < parts->count && fields_ok(item); i++) {
        Fields part = fields_item(item, parts, i);
        transcript_add_reasoning(transcript, json_text(fields_require(&part, "text", JSON_STRING)));
    }
}

// As in web_search_call and shell_call_output. Such tools are left out, and so is their past work.
static bool is_hosted_work(Text type) {
    return text_ends_with(type, TEXT("_call")) || text_ends_with(type, TEXT("_output")) ||
           text_starts_with(type, TEXT("mcp_"));
}

static void read_item(const Fields *item, PartPlace place, Transcript *transcript) {
    Text type = json_text(fields_get(item, "type", JSON_STRING));
    if (!type.size || text_is(type, "message")) {
        read_message(item, place, transcript);
    } else if (text_is(type, "reasoning")) {
        read_reasoning(item, transcript);
    } else if (text_is(type, "function_call") || text_is(type, "custom_tool_call")) {
        responses_read_call(item, transcript);
    } else if (text_is(type, "function_call_output") || text_is(type, "custom_tool_call_output")) {
        transcript_answer(transcript, json_text(fields_require(item, "call_id", JSON_STRING)));
        read_content(item, "output", PART_IS_RESULT, transcript);
    } else if (!is_hosted_work(type) && !text_is(type, RESPONSES_TOOLS_ITEM)) {
        fields_refuse(item, "type", "unsupported_value", "is '%.*s', which is not supported",
                      TEXT_ARGS(type));
    }
}

static const Json *find_history(const Json *body) {
    const Json *history = json_get(body, RESPONSES_HISTORY_KEY);
    return json_text(json_get(body, "previous_response_id")).size && json_is(history, JSON_ARRAY)
               ? history
               : NULL;
}

static void read_input(const Fields *body, Transcript *transcript) {
    Text instructions = json_text(fields_get(body, "instructions", JSON_STRING));
    if (instructions.size) {
        transcript_speak(transcript, TEXT("system"));
        transcript_add_text(transcript, instructions);
    }
    const Json *input = json_get(body->object, "input"), *history = find_history(body->object);
    for (size_t i = 0; history && i < history->count && fields_ok(body); i++) {
        Fields item = fields_item(body, history, i);
        read_item(&item, PART_IS_HISTORY, transcript);
    }
    if (json_is(input, JSON_ARRAY)) {
        size_t history_count = parts_history_count(input);
        for (size_t i = 0; i < input->count && fields_ok(body); i++) {
            Fields item = fields_item(body, input, i);
            read_item(&item, parts_place(i, history_count), transcript);
        }
    } else if (json_is(input, JSON_STRING)) {
        transcript_speak(transcript, TEXT("user"));
        transcript_add_text(transcript, input->text);
    } else if (input) {
        fields_refuse(body, "input", "invalid_type", "must be a string or an array of items");
    }
}

// Tools that earlier turns have added still count, as they would in one long `input`.
static void read_tools(const Fields *body, Transcript *transcript, Query *query) {
    const Json *input = json_get(body->object, "input"), *history = find_history(body->object);
    size_t own_count = json_is(input, JSON_ARRAY) ? input->count : 0;
    Json whole = *body->object, *items;
    if (history) {
        Json *list = api_create_list(transcript->arena, JSON_ARRAY, own_count + history->count,
                                     &items, body->error);
        if (!list) return;
        for (size_t i = 0; i < list->count; i++)
            items[i] = i < history->count ? history->items[i] : input->items[i - history->count];
        api_set_member(transcript->arena, &whole, "input", *list, body->error);
    }
    responses_read_tools(&(Fields){&whole, body->error}, transcript, query);
}

// ---- Options ----

static void refuse_state(const Fields *body) {
    static const char *const keys[] = {"conversation", "prompt"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const Json *value = json_get(body->object, keys[i]);
        if (value && (value->kind != JSON_BOOL || value->boolean)) {
            fields_refuse(body, keys[i], "unsupported_parameter",
                          "is not supported; send it as 'input', or use 'previous_response_id'");
        }
    }
}

static void refuse_unsupported(const Fields *body) {
    static const Unsupported table[] = {
        {.name = "top_logprobs"}, {.name = "moderation"}, {.name = "context_management"}};
    const Json *include = fields_get(body, "include", JSON_ARRAY);
    fields_refuse_unsupported(body, table, COUNT_OF(table));
    for (size_t i = 0; include && i < include->count; i++) {
        if (!text_ends_with(json_text(&include->items[i]), TEXT(".logprobs"))) continue;
        fields_refuse(body, "include", "unsupported_value",
                      "asks for log probabilities, which /v1/chat/completions has instead");
    }
}

bool responses_read(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    Request *request = &query->request;
    refuse_state(&body);

    Transcript transcript = {arena, &query->pictures, error};
    read_input(&body, &transcript);
    read_tools(&body, &transcript, query);
    transcript_finish(&transcript, query);
    if (!query->messages)
        fields_refuse(&body, "input", "missing_required_parameter", "is required");
    const Json *input = json_get(json, "input");
    if (!json_is(input, JSON_STRING) && !(input && input->count))
        query->opens_new_turn = true; // a stored answer is no prefill
    query->rules.parallel = fields_bool(&body, "parallel_tool_calls", true);
    static const char *const truncations[] = {"disabled", "auto"};
    query->truncates = fields_keyword(&body, "truncation", truncations, COUNT_OF(truncations));
    fields_get(&body, "text", JSON_OBJECT);
    openai_read_format(&body, arena, &query->rules);

    if (!thinking_is_false(&body, "reasoning")) fields_get(&body, "reasoning", JSON_OBJECT);
    options_read_template(&body, arena, query);
    options_read_sampling(&body, arena, query);
    openai_read_reports(&body, query);
    refuse_unsupported(&body);
    request->max_tokens = options_read_limit(&body, "max_output_tokens", 1, request->max_tokens);
    fields_get(&body, "metadata", JSON_OBJECT); // which the reply repeats
    return fields_ok(&body);
}
