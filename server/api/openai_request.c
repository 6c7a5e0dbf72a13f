#include "base/common.h"
#include "server/api/conversation.h"
#include "server/api/openai.h"

enum { COMPLETION_DEFAULT_TOKENS = 16 };

static const Unsupported UNSUPPORTED[] = {
    // OpenAI
    {"function_call", .neutral_words = {"none", "auto"}},
    {"modalities", .neutral_words = {"text"}},
    {.name = "functions"},
    {.name = "audio"},
    {.name = "moderation"},
    {.name = "web_search_options"},
    // llama-server
    {.name = "grammar_lazy"},
    {.name = "reasoning_budget_message"},
    // vLLM
    {"include_reasoning", .neutral_bool = true},
    {.name = "chat_template"},
    {.name = "documents"},
    {.name = "prompt_embeds"},
    {.name = "return_tokens_as_token_ids"},
};

// ---- Fields of both dialects ----

static void read_choice_count(const Fields *body, Query *query) {
    query->choice_count = fields_integer(body, "n", 1, QUERY_MAX_CHOICES, 1);
    if (query->prompt_count * query->choice_count > QUERY_MAX_CHOICES) {
        fields_refuse(body, "prompt", "invalid_value", "times 'n' may make at most %d answers",
                      QUERY_MAX_CHOICES);
    }
    if (fields_limit(body, "best_of", 0, 0) > query->choice_count)
        fields_refuse(body, "best_of", "unsupported_parameter", "is not supported above 'n'");
}

void openai_read_reports(const Fields *body, Query *query) {
    query->request.report_prompt = fields_bool(body, "return_progress", false) && query->stream;
    query->timings_per_token = json_true(json_get(body->object, "timings_per_token"));
}

// llama-server's way to ask for log probabilities.
static void read_n_probs(const Fields *body, Query *query) {
    Sampling *sampling = &query->request.sampling;
    sampling->top_count = fields_integer(body, "n_probs", 0, SAMPLE_MAX_TOP, 0);
    sampling->logprobs = query->has_n_probs = sampling->top_count > 0;
    query->request.reports_final_probabilities =
        fields_bool(body, "post_sampling_probs", false) && query->has_n_probs;
}

void openai_read_common(const Fields *body, int min_tokens, Arena *arena, Query *query) {
    // Of these, the last that is there counts.
    static const char *const limit_keys[] = {"n_predict", "max_tokens", "max_completion_tokens"};
    Request *request = &query->request;
    fields_refuse_unsupported(body, UNSUPPORTED, COUNT_OF(UNSUPPORTED));
    fields_get(body, "model", JSON_STRING);
    options_read_sampling(body, arena, query);
    options_read_stops(body, "stop", arena, request);
    for (size_t i = 0; i < COUNT_OF(limit_keys); i++)
        request->max_tokens =
            options_read_limit(body, limit_keys[i], min_tokens, request->max_tokens);
    read_choice_count(body, query);
    openai_read_format(body, arena, &query->rules);

    Fields stream_options = fields_object(body, "stream_options");
    query->include_usage = fields_bool(&stream_options, "include_usage", false);
    openai_read_reports(body, query);
    read_n_probs(body, query);
}

// Streams and prompts with pictures have none. Clients send them a 0 by habit, which is let pass.
static void read_prompt_logprobs(const Fields *body, Query *query) {
    const char *key = "prompt_logprobs";
    if (!json_get(body->object, key)) return;
    query->prompt_top_count = fields_integer(body, key, 0, SAMPLE_MAX_TOP, 0);
    if (!query->stream && !query->pictures.count) {
        query->has_prompt_logprobs = query->request.score_prompt = true;
    } else if (query->prompt_top_count) {
        fields_refuse(body, key, "unsupported_parameter", "is not supported with %s",
                      query->stream ? "'stream'" : "pictures");
    }
}

// What else a reply is to hold.
static void read_reply_options(const Fields *body, Query *query) {
    read_prompt_logprobs(body, query);
    query->reports_token_ids = fields_bool(body, "return_token_ids", false);
    query->is_verbose = json_true(json_get(body->object, "verbose"));
}

// ---- Chat ----

// A prefill follows the generation prompt, which vLLM's clients turn off to ask for one.
static void read_conversation(const Fields *body, Arena *arena, Query *query) {
    const char *key = "continue_final_message";
    bool continues = fields_bool(body, key, false);
    query->add_generation_prompt = fields_bool(body, "add_generation_prompt", true) || continues;
    query->opens_new_turn =
        fields_bool(body, "add_generation_prompt", query->opens_new_turn) && !continues;
    query->messages = openai_read_messages(body, &query->pictures, arena);
    if (continues && query->messages && !conversation_prefill(query)) {
        fields_refuse(body, key, "invalid_value",
                      "needs the last of several messages to be the assistant's, without calls");
    }
}

static void read_reasoning_format(const Fields *body, Query *query) {
    static const char *const words[] = {"auto", "deepseek", "deepseek-legacy", "none"};
    const char *key = "reasoning_format";
    if (json_text(fields_get(body, key, JSON_STRING)).size)
        query->thinking_place =
            thinking_place_of(words[fields_keyword(body, key, words, COUNT_OF(words))]);
}

bool openai_read_chat(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    Sampling *sampling = &query->request.sampling;
    read_conversation(&body, arena, query);
    openai_read_common(&body, 1, arena, query);
    static const Unsupported of_completions[] = {{.name = "echo"},
                                                 {.name = "suffix"},
                                                 {.name = "n_indent"},
                                                 {"t_max_predict_ms", .or_less = true}};
    fields_refuse_unsupported(&body, of_completions, COUNT_OF(of_completions));
    openai_read_tools(&body, arena, query);
    options_read_template(&body, arena, query);
    read_reasoning_format(&body, query);
    read_reply_options(&body, query);

    sampling->logprobs |= fields_bool(&body, "logprobs", false);
    sampling->top_count =
        fields_integer(&body, "top_logprobs", 0, SAMPLE_MAX_TOP, sampling->top_count);
    if (sampling->top_count && !sampling->logprobs)
        fields_refuse(&body, "top_logprobs", "invalid_value", "needs 'logprobs' to be true");
    return fields_ok(&body);
}

bool openai_read_chat_to_count(const Json *json, Arena *arena, Query *query, ApiError *error) {
    bool ok = openai_read_chat(json, arena, query, error);
    query->count_only = true;
    query->stream = query->has_prompt_logprobs = false;
    return ok;
}

// ---- Completions ----

static bool read_prompt(const Fields *body, const Json *given, Arena *arena, const Query *query,
                        RawPrompt *prompt) {
    if (given->kind == JSON_ARRAY) {
        prompt->tokens = options_read_tokens(body, "prompt", given, arena, query);
        prompt->token_count = given->count;
        return prompt->tokens != NULL;
    }
    prompt->text = json_text(given);
    return given->kind == JSON_STRING ||
           fields_refuse(body, "prompt", "invalid_type",
                         "must be a string, an array of token ids, or an array of either");
}

// An empty one asks for a plain completion, which every model can give.
static const Infill *read_suffix(const Fields *body, Arena *arena) {
    const char *key = "suffix";
    Text suffix = json_text(json_get(body->object, key));
    if (!suffix.size) {
        fields_refuse_unsupported(body, &(Unsupported){.name = key}, 1);
        return NULL;
    }
    if (json_true(json_get(body->object, "echo")))
        fields_refuse(body, key, "unsupported_parameter", "is not supported with 'echo'");
    Infill *infill = ARENA_NEW(arena, Infill, 1);
    if (!infill) {
        api_error_memory(body->error);
        return NULL;
    }
    *infill = (Infill){suffix, .field = key};
    return infill;
}

static bool read_prompts(const Fields *body, Arena *arena, Query *query) {
    const Json *given = json_get(body->object, "prompt");
    if (!given) return fields_refuse(body, "prompt", "missing_required_parameter", "is required");
    if (given->kind == JSON_ARRAY && given->count && given->items->kind != JSON_NUMBER) {
        query->prompt_count = given->count;
        given = given->items;
    }
    RawPrompt *prompts = ARENA_NEW(arena, RawPrompt, query->prompt_count);
    if (!prompts) return api_error_memory(body->error);
    query->prompts = prompts;
    const Infill *infill = read_suffix(body, arena);
    for (size_t i = 0; i < query->prompt_count; i++) {
        prompts[i].infill = infill;
        if (!read_prompt(body, &given[i], arena, query, &prompts[i])) return false;
    }
    return true;
}

bool openai_read_completion(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    Request *request = &query->request;
    if (!query->has_max_tokens) request->max_tokens = COMPLETION_DEFAULT_TOKENS;
    read_prompts(&body, arena, query);
    openai_read_common(&body, 0, arena, query);
    fields_refuse_unsupported(&body, &(Unsupported){"add_special_tokens", .neutral_bool = true}, 1);
    options_read_lines(&body, request);
    read_reply_options(&body, query);

    Sampling *sampling = &request->sampling;
    sampling->logprobs |= json_get(json, "logprobs") != NULL;
    sampling->top_count = fields_integer(&body, "logprobs", 0, SAMPLE_MAX_TOP, sampling->top_count);
    query->echo = fields_bool(&body, "echo", false);
    request->score_prompt |= query->echo && sampling->logprobs;
    return fields_ok(&body);
}
