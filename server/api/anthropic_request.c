#include "base/common.h"
#include "server/api/anthropic.h"
#include "server/api/fields.h"
#include "server/api/openai.h"
#include "server/api/options.h"
#include "server/api/parts.h"
#include "server/api/thinking.h"
#include "server/api/transcript.h"

// Where a run of blocks stands in the conversation.
typedef struct {
    Transcript *transcript;
    Text role;
    PartPlace of_parts;
} Place;

// ---- Content ----

// Claude Code opens its system prompt with a line that changes each time. Were it kept, no request
// could start from another's pages.
static Text without_billing_header(Text text) {
    if (!text_starts_with(text, TEXT("x-anthropic-billing-header:"))) return text;
    const char *end = memchr(text.data, '\n', text.size);
    return end ? text_slice(text, (size_t)(end + 1 - text.data), text.size) : TEXT("");
}

static void add_text(const Place *place, Text text) {
    bool is_system = text_is(place->role, "system");
    if (is_system) text = without_billing_header(text);
    if (is_system && !text.size) return;
    transcript_speak(place->transcript, place->role);
    transcript_add_text(place->transcript, text);
}

// The field `key`: a string, or blocks.
static void read_content(const Place *place, const Fields *owner, const char *key,
                         void (*read_block)(const Place *place, const Fields *block)) {
    const Json *content = json_get(owner->object, key);
    if (json_is(content, JSON_STRING)) {
        add_text(place, content->text);
    } else if (json_is(content, JSON_ARRAY)) {
        for (size_t i = 0; i < content->count && fields_ok(owner); i++) {
            Fields block = fields_item(owner, content, i);
            read_block(place, &block);
        }
    } else if (content) {
        fields_refuse(owner, key, "invalid_type", "must be a string or an array of blocks");
    }
}

// A block that stands for text: in the system prompt, a message or a tool's result.
static void read_plain_block(const Place *place, const Fields *block) {
    Text type = json_text(json_get(block->object, "type"));
    Text source_type = json_text(json_get(json_get(block->object, "source"), "type"));
    if (text_is(type, "search_result")) {
        add_text(place, json_text(fields_get(block, "title", JSON_STRING)));
        add_text(place, json_text(fields_get(block, "source", JSON_STRING)));
        read_content(place, block, "content", read_plain_block);
    } else if (text_is(type, "document") && text_is(source_type, "text")) {
        Fields source = fields_object(block, "source");
        add_text(place, json_text(fields_require(&source, "data", JSON_STRING)));
    } else if (text_is(type, "document") && text_is(source_type, "content")) {
        Fields source = fields_object(block, "source");
        read_content(place, &source, "content", read_plain_block);
    } else {
        add_text(place, parts_read_text(block, place->of_parts, place->transcript->pictures));
    }
}

static void read_thinking_block(const Place *place, const Fields *block) {
    Text thinking = json_text(fields_require(block, "thinking", JSON_STRING));
    transcript_add_reasoning(place->transcript, thinking);
}

static void read_tool_use(const Place *place, const Fields *block) {
    Text id = json_text(fields_require(block, "id", JSON_STRING));
    Text name = json_text(fields_require(block, "name", JSON_STRING));
    const Json *input = fields_require(block, "input", JSON_OBJECT);
    if (input) transcript_add_call(place->transcript, id, name, *input);
}

static void read_tool_result(const Place *place, const Fields *block) {
    const Place result = {place->transcript, TEXT("tool"), PART_IS_RESULT};
    transcript_answer(place->transcript,
                      json_text(fields_require(block, "tool_use_id", JSON_STRING)));
    if (fields_bool(block, "is_error", false)) add_text(&result, TEXT("Error:"));
    read_content(&result, block, "content", read_plain_block);
}

// What only Anthropic's servers can read: hidden thinking, and the work of their own tools.
static bool is_left_out(Text type) {
    return text_is(type, "redacted_thinking") || text_ends_with(type, TEXT("_tool_use")) ||
           text_ends_with(type, TEXT("_tool_result"));
}

static void read_message_block(const Place *place, const Fields *block) {
    static const struct {
        const char *type, *role;
        void (*read)(const Place *place, const Fields *block);
    } kinds[] = {
        {"thinking", "assistant", read_thinking_block},
        {"tool_use", "assistant", read_tool_use},
        {"tool_result", "user", read_tool_result},
    };

    Text type = json_text(fields_require(block, "type", JSON_STRING));
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!text_is(type, kinds[i].type)) continue;
        if (!text_is(place->role, kinds[i].role)) {
            fields_refuse(block, "type", "invalid_value", "is '%s', which needs the role '%s'",
                          kinds[i].type, kinds[i].role);
        }
        kinds[i].read(place, block);
        return;
    }
    if (!is_left_out(type)) read_plain_block(place, block);
}

static void read_messages(const Fields *body, Transcript *transcript) {
    static const char *const roles[] = {"user", "assistant", "system"};
    const Json *messages = fields_require(body, "messages", JSON_ARRAY);
    if (!messages) return;
    if (!messages->count) fields_refuse(body, "messages", "invalid_value", "must not be empty");
    size_t history_count = parts_history_count(messages);
    for (size_t i = 0; i < messages->count && fields_ok(body); i++) {
        Fields message = fields_item(body, messages, i);
        fields_require(&message, "role", JSON_STRING);
        const char *role = roles[fields_keyword(&message, "role", roles, COUNT_OF(roles))];
        if (!json_get(message.object, "content"))
            fields_refuse(&message, "content", "missing_required_parameter", "is required");
        const Place place = {transcript, text_of(role), parts_place(i, history_count)};
        read_content(&place, &message, "content", read_message_block);
    }
}

// ---- Tools and options ----

// A tool with a type of its own, such as web_search_20250305, is one that only Anthropic's models
// know, and is left out.
static void read_tools(const Fields *body, Transcript *transcript) {
    const Json *tools = fields_get(body, "tools", JSON_ARRAY);
    for (size_t i = 0; tools && i < tools->count && fields_ok(body); i++) {
        Fields tool = fields_item(body, tools, i);
        const Json *type = fields_get(&tool, "type", JSON_STRING);
        if (type && !text_is(type->text, "custom")) continue;
        Text name = json_text(fields_require(&tool, "name", JSON_STRING));
        Text description = json_text(fields_get(&tool, "description", JSON_STRING));
        const Json *schema = fields_require(&tool, "input_schema", JSON_OBJECT);
        transcript_add_tool(transcript, name, description, schema,
                            fields_bool(&tool, "strict", false));
    }
}

static void read_tool_choice(const Fields *body, TurnRules *rules) {
    static const char *const types[] = {[TOOL_CHOICE_AUTO] = "auto",
                                        [TOOL_CHOICE_NONE] = "none",
                                        [TOOL_CHOICE_REQUIRED] = "any",
                                        [TOOL_CHOICE_NAMED] = "tool"};
    Fields choice = fields_object(body, "tool_choice");
    rules->tool_choice = fields_keyword(&choice, "type", types, COUNT_OF(types));
    if (rules->tool_choice == TOOL_CHOICE_NAMED)
        rules->tool_name = json_text(fields_require(&choice, "name", JSON_STRING));
    rules->parallel = !fields_bool(&choice, "disable_parallel_tool_use", false);
}

// Thinking is off unless it is asked for: a client that did not ask takes the first block for text.
static void read_thinking(const Fields *body, Query *query) {
    enum { DISABLED };
    static const char *const types[] = {"disabled", "enabled", "adaptive", "between_tools"};
    if (thinking_is_false(body, "thinking")) return;
    Fields thinking = fields_object(body, "thinking");
    int type = fields_keyword(&thinking, "type", types, COUNT_OF(types));
    query->thinking = type == DISABLED ? THINKING_OFF : THINKING_ON;
}

// All that decides the prompt.
static void read_prompt(const Fields *body, Arena *arena, Query *query) {
    Transcript transcript = {arena, &query->pictures, body->error};
    read_content(&(Place){&transcript, TEXT("system"), PART_IS_HISTORY}, body, "system",
                 read_plain_block);
    read_messages(body, &transcript);
    read_tools(body, &transcript);
    transcript_finish(&transcript, query);
    if (!query->messages) fields_refuse(body, "messages", "invalid_value", "has no content");

    Fields output = fields_object(body, "output_config");
    read_tool_choice(body, &query->rules);
    openai_read_format(body, arena, &query->rules);
    read_thinking(body, query);
    thinking_read_effort(&output, "effort", query);
    options_read_template(body, arena, query);
}

bool anthropic_read_messages(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    Request *request = &query->request;
    read_prompt(&body, arena, query);
    options_read_sampling(&body, arena, query);
    options_read_stops(&body, "stop_sequences", arena, request);
    request->max_tokens = options_read_limit(&body, "max_tokens", 1, request->max_tokens);
    return fields_ok(&body);
}

bool anthropic_read_count(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    read_prompt(&body, arena, query);
    query->count_only = true;
    return fields_ok(&body);
}
