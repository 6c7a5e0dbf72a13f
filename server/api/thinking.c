#include "server/api/thinking.h"

#include "base/common.h"
#include "engine/text/effort.h"
#include "server/api/options.h"

enum { MAX_EFFORT_BYTES = 32 };

void thinking_read_effort(const Fields *fields, const char *key, Query *query) {
    const Json *effort = fields_get(fields, key, JSON_STRING);
    if (!effort || text_is(effort->text, "auto") || text_is(effort->text, "default")) return;
    if (effort->text.size > MAX_EFFORT_BYTES)
        fields_refuse(fields, key, "invalid_value", "must be a word such as 'none' or 'high'");
    query->reasoning_effort = effort->text;
    if (effort_is_off(effort->text)) query->thinking = THINKING_OFF;
}

// true or false, or a word for either, or an effort. Other values are not this server's to judge.
static void read_switch(const Fields *fields, const char *key, Query *query) {
    const Json *value = json_get(fields->object, key);
    Text word = json_text(value);
    if (json_true(value) || text_is(word, "enabled") || text_is(word, "on") ||
        text_is(word, "true")) {
        query->thinking = THINKING_ON;
    } else if (json_is(value, JSON_BOOL) || text_is(word, "false") || effort_is_off(word)) {
        query->thinking = THINKING_OFF;
    } else if (effort_set_of(word)) {
        query->reasoning_effort = word;
    }
}

static void read_budget(const Fields *fields, const char *key, Query *query) {
    query->thinking_budget = options_read_limit(fields, key, 0, query->thinking_budget);
}

// OpenRouter's and Responses' `reasoning`, and Anthropic's, DeepSeek's and GLM's `thinking`.
static void read_object(const Fields *body, const char *key, Query *query) {
    if (!json_is(json_get(body->object, key), JSON_OBJECT)) return;
    Fields object = fields_object(body, key);
    read_switch(&object, "type", query);
    read_switch(&object, "enabled", query);
    thinking_read_effort(&object, "effort", query);
    read_budget(&object, "max_tokens", query);
    read_budget(&object, "budget_tokens", query);
}

void thinking_read(const Fields *body, Query *query) {
    // The first two are objects more often. `think` is Ollama's, and the last Qwen's.
    static const char *const switch_keys[] = {"reasoning", "thinking", "think", "enable_thinking"};
    // Qwen's name, llama-server's three, and vLLM's.
    static const char *const budget_keys[] = {"thinking_budget", "thinking_budget_tokens",
                                              "reasoning_budget", "reasoning_budget_tokens",
                                              "thinking_token_budget"};
    for (size_t i = 0; i < COUNT_OF(switch_keys); i++) read_switch(body, switch_keys[i], query);
    read_object(body, "reasoning", query);
    read_object(body, "thinking", query);
    thinking_read_effort(body, "reasoning_effort", query);
    if (json_true(json_get(body->object, "disable_reasoning"))) query->thinking = THINKING_OFF;
    for (size_t i = 0; i < COUNT_OF(budget_keys); i++) read_budget(body, budget_keys[i], query);

    Fields variables = fields_object(body, "chat_template_kwargs");
    const Json *budget = json_get(variables.object, "thinking_budget");
    if (effort_is_off(json_text(json_get(variables.object, "reasoning_effort"))) ||
        (json_is(budget, JSON_NUMBER) && budget->number == 0))
        query->thinking = THINKING_OFF;
    read_switch(&variables, "thinking", query);
    if (fields_get(&variables, "enable_thinking", JSON_BOOL))
        read_switch(&variables, "enable_thinking", query);
}

bool thinking_is_false(const Fields *body, const char *key) {
    const Json *value = json_get(body->object, key);
    return json_is(value, JSON_BOOL) && !value->boolean;
}
