#include <limits.h>

#include "base/common.h"
#include "server/api/ollama.h"
#include "server/api/openai.h"

bool ollama_is_empty(const Dialect *dialect, const Json *body) {
    if (dialect == &OLLAMA_GENERATE && json_text(json_get(body, "suffix")).size) return false;
    const Json *given = json_get(body, dialect == &OLLAMA_CHAT ? "messages" : "prompt");
    JsonKind kind = dialect == &OLLAMA_CHAT ? JSON_ARRAY : JSON_STRING;
    return !given || (given->kind == kind && !given->count && !json_text(given).size);
}

// ---- Fields of both routes ----

// -1 unless `text` is the spelling of one.
static int32_t control_token_of(const Tokenizer *tokenizer, Text text) {
    Buffer ids = {0};
    TokenizerInput input = {text, .parse_control = true, .continues = true};
    bool is_one =
        tokenizer_encode(tokenizer, &input, &ids, &(Error){0}) && BUFFER_COUNT(&ids, int32_t) == 1;
    int32_t token = is_one ? *BUFFER_ITEMS(&ids, int32_t) : -1;
    buffer_free(&ids);
    return is_one && tokenizer_is_control(tokenizer, token) ? token : -1;
}

bool ollama_add_stop_tokens(Query *query, Arena *arena, ApiError *error) {
    Request *request = &query->request;
    if (!query->tokenizer || !request->stop_count) return true;
    int32_t *tokens = ARENA_NEW(arena, int32_t, request->stop_token_count + request->stop_count);
    if (!tokens) return api_error_memory(error);
    for (size_t i = 0; i < request->stop_token_count; i++) tokens[i] = request->stop_tokens[i];
    request->stop_tokens = tokens;
    for (size_t i = 0; i < request->stop_count; i++) {
        int32_t token = control_token_of(query->tokenizer, request->stops[i]);
        if (token >= 0 && !tokenizer_is_end(query->tokenizer, token))
            tokens[request->stop_token_count++] = token;
    }
    return true;
}

// Those on loading a model, such as num_ctx and num_gpu, are the server's to choose. Ollama itself
// passes over Mirostat, which its clients still send.
static void read_options(const Fields *body, Arena *arena, Query *query) {
    Fields options = fields_object(body, "options");
    Json kept = options.object ? *options.object : (Json){JSON_OBJECT};
    api_set_member(arena, &kept, "mirostat", (Json){JSON_NULL}, body->error);
    options.object = &kept;
    Request *request = &query->request;
    options_read_sampling(&options, arena, query);
    if (options_read_stops(&options, "stop", arena, request))
        ollama_add_stop_tokens(query, arena, body->error);
    if (json_get(&kept, "num_predict")) {
        int count = fields_limit(&options, "num_predict", INT_MIN, 0);
        request->max_tokens = count > 0 ? count : OPTIONS_NO_LIMIT;
    }
}

static void read_format(const Fields *body, TurnRules *rules) {
    const Json *format = json_get(body->object, "format");
    if (json_is(format, JSON_OBJECT)) {
        rules->response = RESPONSE_JSON_SCHEMA;
        rules->schema = format;
    } else if (text_is(json_text(format), "json")) {
        rules->response = RESPONSE_JSON_OBJECT;
    } else if (format && (format->kind != JSON_STRING || format->text.size)) {
        fields_refuse(body, "format", "invalid_value", "must be \"json\" or a JSON schema");
    }
}

static void read_common(const Fields *body, Arena *arena, Query *query) {
    Sampling *sampling = &query->request.sampling;
    read_options(body, arena, query);
    read_format(body, &query->rules);
    options_read_template(body, arena, query);
    query->stream = fields_bool(body, "stream", true);
    query->truncates = fields_bool(body, "truncate", true);
    query->requested_model = json_text(json_get(body->object, "model"));
    sampling->logprobs = fields_bool(body, "logprobs", false);
    sampling->top_count = fields_integer(body, "top_logprobs", 0, SAMPLE_MAX_TOP, 0);
    if (!sampling->logprobs) sampling->top_count = 0;
}

// ---- /api/chat ----

bool ollama_read_chat(const Json *json, Arena *arena, Query *query, ApiError *error) {
    Json translated = ollama_translate_chat(&(Fields){json, error}, arena);
    const Fields body = {&translated, error};
    if (!fields_ok(&body)) return false;
    query->add_generation_prompt = true;
    query->messages = openai_read_messages(&body, &query->pictures, arena);
    openai_read_tools(&body, arena, query);
    read_common(&body, arena, query);
    return fields_ok(&body);
}

// ---- /api/generate ----

static bool is_given(const Fields *body, const char *key) {
    const Json *value = json_get(body->object, key);
    return value && (value->count || json_text(value).size);
}

// A prompt that no template touches: `raw`, or the text before a `suffix`.
static void read_raw_prompt(const Fields *body, Text suffix, Arena *arena, Query *query) {
    static const char *const excluded_keys[] = {"images", "system", "template", "context"};
    // Code editors send a system prompt with a suffix, and Ollama passes it over.
    for (size_t i = 0; i < (suffix.size ? 1 : COUNT_OF(excluded_keys)); i++) {
        if (is_given(body, excluded_keys[i]))
            fields_refuse(body, excluded_keys[i], "invalid_value", "cannot be combined with '%s'",
                          suffix.size ? "suffix" : "raw");
    }
    RawPrompt *prompt = ARENA_NEW(arena, RawPrompt, 1);
    Infill *infill = ARENA_NEW(arena, Infill, 1);
    if (!prompt || !infill) {
        api_error_memory(body->error);
        return;
    }
    *infill = (Infill){suffix, .field = "suffix"};
    *prompt = (RawPrompt){.text = json_text(fields_get(body, "prompt", JSON_STRING)),
                          .infill = suffix.size ? infill : NULL};
    query->prompts = prompt;
}

// A conversation of one turn.
static void read_turn(const Fields *body, Arena *arena, Query *query) {
    const Json *system = fields_get(body, "system", JSON_STRING);
    const Json *prompt = fields_require(body, "prompt", JSON_STRING);
    const Json *images = fields_get(body, "images", JSON_ARRAY);
    const Json *context = fields_get(body, "context", JSON_ARRAY);
    if (!fields_ok(body)) return;
    Json items[2], list = {JSON_ARRAY, .key = TEXT("messages"), .items = items};
    if (json_text(system).size)
        items[list.count++] =
            ollama_create_message(TEXT("system"), system->text, arena, body->error);
    Json *user = &items[list.count++];
    *user = ollama_create_message(TEXT("user"), prompt->text, arena, body->error);
    if (images) api_set_member(arena, user, "images", *images, body->error);
    Json chat = {JSON_OBJECT, .count = 1, .items = &list};
    query->add_generation_prompt = true;
    query->messages = openai_read_messages(&(Fields){&chat, body->error}, &query->pictures, arena);
    query->go_template = json_text(fields_get(body, "template", JSON_STRING));
    query->reports_token_ids = true; // as the next request's context
    if (context)
        query->earlier_tokens = (TokenList){
            options_read_tokens(body, "context", context, arena, query), context->count};
}

bool ollama_read_generate(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {json, error};
    bool is_raw = fields_bool(&body, "raw", false);
    Text suffix = json_text(fields_get(&body, "suffix", JSON_STRING));
    if (is_raw || suffix.size) {
        read_raw_prompt(&body, is_raw ? TEXT("") : suffix, arena, query);
    } else {
        read_turn(&body, arena, query);
    }
    read_common(&body, arena, query);
    return fields_ok(&body);
}
