#include <math.h>

#include "base/common.h"
#include "server/api/llama.h"
#include "server/api/openai.h"
#include "server/api/parts.h"
#include "server/api/prompt.h"

enum { MAX_RESPONSE_FIELDS = 64, MAX_FILES = 1024 };
enum { SETTINGS_BYTES = 1024, SHOWN_BIAS_BYTES = 32 }; // about what they take of a reply

// llama-server's sampler "infill" drops the tokens that are less likely than this. Editors count on
// it, and so set no temperature.
static const float INFILL_MIN_P = 0.2f;

// ---- Fields of both routes ----

static const Json *read_response_fields(const Fields *body) {
    const char *key = "response_fields";
    const Json *paths = fields_get(body, key, JSON_ARRAY);
    bool ok = !paths || paths->count <= MAX_RESPONSE_FIELDS;
    for (size_t i = 0; ok && paths && i < paths->count; i++)
        ok = paths->items[i].kind == JSON_STRING;
    if (!ok) {
        fields_refuse(body, key, "invalid_value", "must be an array of at most %d strings",
                      MAX_RESPONSE_FIELDS);
    }
    return paths;
}

static size_t count_settings_bytes(const Request *request) {
    size_t bytes = SETTINGS_BYTES + request->bias_count * SHOWN_BIAS_BYTES;
    for (size_t i = 0; i < request->stop_count; i++) bytes += request->stops[i].size;
    return bytes;
}

static void read_common(const Fields *body, Arena *arena, Query *query) {
    Request *request = &query->request;
    openai_read_common(body, 0, arena, query);
    options_read_lines(body, request);
    query->choice_count = fields_integer(
        body, "n_cmpl", 1, QUERY_MAX_CHOICES / (int)query->prompt_count, query->choice_count);
    query->reports_token_ids = fields_bool(body, "return_tokens", false) || query->stream;
    query->is_verbose = true;
    int slot_id = fields_limit(body, "id_slot", -1, 0);
    query->slot_id = MAX(slot_id, 0);
    query->repeated = read_response_fields(body);
    query->settings_bytes = count_settings_bytes(request);
}

// ---- /infill ----

static void read_files(const Fields *body, Arena *arena, Infill *infill) {
    const char *key = "input_extra";
    const Json *given = fields_get(body, key, JSON_ARRAY);
    if (!given) return;
    if (given->count > MAX_FILES) {
        fields_refuse(body, key, "invalid_value", "may hold at most %d items", MAX_FILES);
        return;
    }
    InfillFile *files = ARENA_NEW(arena, InfillFile, given->count);
    if (!files) api_error_memory(body->error);
    for (size_t i = 0; files && i < given->count; i++) {
        Fields item = fields_item(body, given, i);
        files[infill->file_count++] =
            (InfillFile){json_text(fields_get(&item, "filename", JSON_STRING)),
                         json_text(fields_require(&item, "text", JSON_STRING))};
    }
    infill->files = files;
}

// `prompt` is the cursor's line, as far as it goes.
static void read_cursor(const Fields *body, Arena *arena, Query *query) {
    Text before = json_text(fields_require(body, "input_prefix", JSON_STRING));
    Text line = json_text(fields_get(body, "prompt", JSON_STRING));
    RawPrompt *prompt = ARENA_NEW(arena, RawPrompt, 1);
    Infill *infill = ARENA_NEW(arena, Infill, 1);
    char *prefix = ARENA_NEW(arena, char, before.size + line.size + 1);
    if (!prompt || !infill || !prefix) {
        api_error_memory(body->error);
        return;
    }
    memcpy(mempcpy(prefix, before.data, before.size), line.data, line.size);
    *infill = (Infill){json_text(fields_require(body, "input_suffix", JSON_STRING)),
                       .field = "input_suffix"};
    read_files(body, arena, infill);
    *prompt = (RawPrompt){.text = {prefix, before.size + line.size}, .infill = infill};
    query->prompts = prompt;
}

static void read_samplers(const Fields *body, Sampling *sampling) {
    const Json *names = json_get(body->object, "samplers");
    for (size_t i = 0; names && i < names->count; i++) {
        if (text_is(json_text(&names->items[i]), "infill")) sampling->min_p = INFILL_MIN_P;
    }
}

bool llama_read_infill(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    read_cursor(&body, arena, query);
    read_samplers(&body, &query->request.sampling);
    read_common(&body, arena, query);
    query->truncates = query->sums_counts = true;
    return fields_ok(&body);
}

// ---- /completion ----

static void add_part(const Fields *field, const Json *part, bool is_first, const Query *query,
                     Buffer *tokens) {
    int64_t id;
    Error cause;
    TokenizerInput input = {part->text, .parse_control = true, .add_special = is_first,
                            .is_unfinished = true, .token_limit = PROMPT_MAX_COUNTED_TOKENS};
    if (part->kind == JSON_STRING) {
        if (!tokenizer_encode(query->tokenizer, &input, tokens, &cause))
            api_error_from(field->error, &cause, "prompt");
    } else if (json_integer(part, &id) && id >= 0 && id < query->vocabulary_size) {
        buffer_append(tokens, &(int32_t){(int32_t)id}, sizeof(int32_t));
    } else {
        fields_refuse(field, NULL, "invalid_value",
                      "may hold only strings, and token ids from 0 to %d",
                      query->vocabulary_size - 1);
    }
    if (BUFFER_COUNT(tokens, int32_t) > PROMPT_MAX_COUNTED_TOKENS) {
        fields_refuse(field, NULL, "context_length_exceeded", "has more than %d tokens",
                      PROMPT_MAX_COUNTED_TOKENS);
    }
}

// Token ids and strings, as in [1, "Hello", 13]. Only a string at the start may get a BOS.
static void read_parts(const Fields *field, const Json *parts, Arena *arena, const Query *query,
                       RawPrompt *prompt) {
    Buffer tokens = {0};
    for (size_t i = 0; i < parts->count && fields_ok(field); i++)
        add_part(field, &parts->items[i], i == 0, query, &tokens);
    prompt->tokens = (const int32_t *)arena_copy(arena, buffer_text(&tokens));
    prompt->token_count = BUFFER_COUNT(&tokens, int32_t);
    if (tokens.failed || !prompt->tokens) api_error_memory(field->error);
    buffer_free(&tokens);
}

// Returns `text` with each picture's own marker in the place of LLAMA_MEDIA_MARKER.
static Text place_pictures(const Fields *prompt, const Json *files, Text text,
                           PictureList *pictures) {
    const Text mark = TEXT(LLAMA_MEDIA_MARKER);
    Buffer marked = {0};
    size_t count = 0;
    for (const char *at; (at = memmem(text.data, text.size, mark.data, mark.size)); count++) {
        size_t start = (size_t)(at - text.data);
        buffer_append_text(&marked, text_slice(text, 0, start));
        text = text_slice(text, start + mark.size, text.size);
        if (count >= files->count) continue;
        Fields item = {NULL, prompt->error, prompt, "multimodal_data", true, count};
        Text file = json_text(&files->items[count]);
        if (!file.size) fields_refuse(&item, NULL, "invalid_type", "must be a picture in base64");
        pictures->spelled_bytes += file.size;
        buffer_append_text(&marked, parts_add_picture(&item, file, false, pictures));
    }
    if (count != files->count) {
        fields_refuse(prompt, "prompt_string", "invalid_value",
                      "must have " LLAMA_MEDIA_MARKER " once for each of the %zu pictures, and has "
                      "it %zu times",
                      files->count, count);
    }
    buffer_append_text(&marked, text);
    Text kept = {arena_copy(pictures->arena, buffer_text(&marked)), marked.size};
    if (marked.failed || !kept.data) api_error_memory(prompt->error);
    buffer_free(&marked);
    return kept;
}

// {"prompt_string": ..., "multimodal_data": [...]}
static Text read_text_with_pictures(const Fields *prompt, Query *query) {
    const char *key = "multimodal_data";
    Text text = json_text(fields_require(prompt, "prompt_string", JSON_STRING));
    const Json *files = fields_get(prompt, key, JSON_ARRAY);
    if (!files || !files->count) return text;
    if (!query->pictures.arena) {
        fields_refuse(prompt, key, "unsupported_value", "is given, but this model reads only text");
    } else if (query->prompt_count > 1) {
        fields_refuse(prompt, key, "unsupported_value", "needs a request with only one prompt");
    }
    return fields_ok(prompt) ? place_pictures(prompt, files, text, &query->pictures) : text;
}

static void read_prompt(const Fields *field, Arena *arena, Query *query, RawPrompt *prompt) {
    const Json *given = field->object;
    if (given->kind == JSON_STRING) {
        prompt->text = given->text;
    } else if (given->kind == JSON_ARRAY) {
        read_parts(field, given, arena, query, prompt);
    } else if (given->kind == JSON_OBJECT) {
        prompt->text = read_text_with_pictures(field, query);
    } else {
        fields_refuse(field, NULL, "invalid_type",
                      "must be a string, an array of token ids and strings, or an object with a "
                      "'prompt_string'");
    }
}

static bool read_prompts(const Fields *body, Arena *arena, Query *query) {
    const char *key = "prompt";
    const Json *given = json_get(body->object, key);
    if (!given) return fields_refuse(body, key, "missing_required_parameter", "is required");
    bool is_list = given->kind == JSON_ARRAY && given->count && !fields_holds_id(given);
    if (is_list && given->count > QUERY_MAX_CHOICES) {
        return fields_refuse(body, key, "invalid_value", "may hold at most %d prompts",
                             QUERY_MAX_CHOICES);
    }
    query->prompt_count = is_list ? given->count : 1;
    RawPrompt *prompts = ARENA_NEW(arena, RawPrompt, query->prompt_count);
    if (!prompts) return api_error_memory(body->error);
    query->prompts = prompts;
    for (size_t i = 0; i < query->prompt_count && fields_ok(body); i++) {
        Fields field = {is_list ? &given->items[i] : given, body->error, body, key, is_list, i};
        read_prompt(&field, arena, query, &prompts[i]);
    }
    return fields_ok(body);
}

// For llama-server, to ignore the end tokens is never to pick one.
static void ban_end_tokens(const Fields *body, Arena *arena, Query *query) {
    Request *request = &query->request;
    Buffer biases = {0};
    buffer_append(&biases, request->biases, request->bias_count * sizeof(TokenBias));
    for (int32_t token = 0; token < query->vocabulary_size; token++) {
        if (tokenizer_is_end(query->tokenizer, token))
            buffer_append(&biases, &(TokenBias){token, -INFINITY}, sizeof(TokenBias));
    }
    request->biases = (const TokenBias *)arena_copy(arena, buffer_text(&biases));
    request->bias_count = BUFFER_COUNT(&biases, TokenBias);
    if (biases.failed || !request->biases) api_error_memory(body->error);
    buffer_free(&biases);
}

bool llama_read_completion(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    if (!read_prompts(&body, arena, query)) return false;
    read_common(&body, arena, query);
    fields_refuse_unsupported(&body, &(Unsupported){.name = "image_data"}, 1);
    // Only an end token can close a format.
    if (fields_ok(&body) && query->request.ignore_eos && query->rules.response == RESPONSE_TEXT)
        ban_end_tokens(&body, arena, query);
    return fields_ok(&body);
}
