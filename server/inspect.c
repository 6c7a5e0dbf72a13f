#include "server/inspect.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/api/fields.h"
#include "server/api/openai.h"
#include "server/call.h"

enum { MAX_TOKENS = 1 << 20 };

static bool read_body(Text body, Arena *arena, Fields *fields, ApiError *error) {
    Error cause;
    *fields = (Fields){.object = json_parse(arena, body, &cause), .error = error};
    if (json_is(fields->object, JSON_OBJECT)) return true;
    return api_error_set(error, STATUS_BAD_REQUEST, "invalid_json", "%s",
                         fields->object ? "the body must be a JSON object" : cause.message);
}

static bool read_chat(const Slot *slot, const Fields *fields, Arena *arena, Query *query) {
    *query = query_create(&slot->defaults, 0, engine_info(slot->engine)->vocabulary_size);
    query->body = fields->object;
    return OPENAI_CHAT.read(fields->object, arena, query, fields->error);
}

// ---- /apply-template ----

bool inspect_template(const Slot *slot, Text body, Arena *arena, Buffer *out, ApiError *error) {
    Prompter prompter = slot_prompter(slot);
    Fields fields;
    Query query;
    Text prompt;
    if (!read_body(body, arena, &fields, error) || !read_chat(slot, &fields, arena, &query) ||
        !prompt_render(&prompter, &query, arena, &prompt, error))
        return false;
    cJSON *reply = cJSON_CreateObject();
    json_add_text(reply, "prompt", prompt);
    json_print(reply, out);
    return true;
}

// ---- /tokenize ----

// A piece that is only part of a character is a list of its bytes.
static void write_piece(Text piece, Buffer *out) {
    Buffer valid = {0};
    buffer_append_utf8(&valid, piece);
    if (text_equal(buffer_text(&valid), piece)) {
        json_print(json_create_text(piece), out);
    } else {
        for (size_t i = 0; i < piece.size; i++)
            buffer_printf(out, "%c%d", i ? ',' : '[', (uint8_t)piece.data[i]);
        buffer_printf(out, "]");
    }
    buffer_free(&valid);
}

// Printed directly, since a tree would take twenty times the memory.
static void write_tokens(const Slot *slot, const Buffer *tokens, bool with_pieces, Buffer *out) {
    size_t count = BUFFER_COUNT(tokens, int32_t);
    buffer_printf(out, "{\"tokens\":[");
    for (size_t i = 0; i < count; i++) {
        int32_t token = BUFFER_ITEMS(tokens, int32_t)[i];
        buffer_printf(out, with_pieces ? "%s{\"id\":%d,\"piece\":" : "%s%d", i ? "," : "", token);
        if (!with_pieces) continue;
        write_piece(tokenizer_piece(slot->tokenizer, token), out);
        buffer_printf(out, "}");
    }
    buffer_printf(out, "],\"count\":%zu,\"max_model_len\":%d}", count,
                  engine_info(slot->engine)->context_size);
}

static bool encode_text(const Slot *slot, const Fields *fields, const char *key, Buffer *tokens) {
    // vLLM's clients say `prompt`, and expect special tokens unless they decline them.
    bool add_special = fields_bool(fields, "add_special_tokens", !strcmp(key, "prompt"));
    TokenizerInput input = {
        .text = json_text(fields_require(fields, key, JSON_STRING)),
        .parse_control = fields_bool(fields, "parse_special", true),
        .add_special = fields_bool(fields, "add_special", add_special),
    };
    Error cause;
    return fields_ok(fields) && (tokenizer_encode(slot->tokenizer, &input, tokens, &cause) ||
                                 api_error_from(fields->error, &cause, key));
}

static bool encode_chat(const Slot *slot, const Fields *fields, Arena *arena, Buffer *tokens) {
    Prompter prompter = slot_prompter(slot);
    Query query;
    return read_chat(slot, fields, arena, &query) &&
           prompt_build(&prompter, &query, 0, arena, tokens, fields->error);
}

bool inspect_tokenize(const Slot *slot, Text body, Arena *arena, Buffer *out, ApiError *error) {
    Fields fields;
    if (!read_body(body, arena, &fields, error)) return false;
    bool is_chat = json_get(fields.object, "messages");
    const char *key = is_chat                             ? "messages"
                      : json_get(fields.object, "prompt") ? "prompt"
                                                          : "content";
    bool with_pieces = fields_bool(&fields, "with_pieces", false);
    Buffer tokens = {0};
    bool ok = fields_ok(&fields) && (is_chat ? encode_chat(slot, &fields, arena, &tokens)
                                             : encode_text(slot, &fields, key, &tokens));
    if (ok && BUFFER_COUNT(&tokens, int32_t) > MAX_TOKENS) {
        ok = fields_refuse(&fields, key, "invalid_value", "has %zu tokens, and the limit is %d",
                           BUFFER_COUNT(&tokens, int32_t), MAX_TOKENS);
    }
    if (ok) write_tokens(slot, &tokens, with_pieces, out);
    buffer_free(&tokens);
    return ok;
}

// ---- /detokenize ----

static bool join_pieces(const Tokenizer *tokenizer, const Fields *fields, Buffer *text) {
    const Json *ids = fields_require(fields, "tokens", JSON_ARRAY);
    for (size_t i = 0; ids && i < ids->count; i++) {
        int64_t id;
        if (!json_integer(&ids->items[i], &id) || id < 0 || id >= tokenizer_size(tokenizer))
            return fields_refuse(fields, "tokens", "invalid_value", "has no token id at index %zu",
                                 i);
        Text piece = tokenizer_piece(tokenizer, (int32_t)id);
        if (!i && tokenizer_adds_space(tokenizer) && text_starts_with(piece, TEXT(" ")))
            piece = text_slice(piece, 1, piece.size);
        buffer_append_text(text, piece);
        if (text->size > HTTP_MAX_BODY_BYTES) {
            return fields_refuse(fields, "tokens", "invalid_value", "spells more than %d bytes",
                                 HTTP_MAX_BODY_BYTES);
        }
    }
    return ids && (!text->failed || api_error_memory(fields->error));
}

bool inspect_detokenize(const Slot *slot, Text body, Arena *arena, Buffer *out, ApiError *error) {
    Fields fields;
    Buffer text = {0};
    bool ok =
        read_body(body, arena, &fields, error) && join_pieces(slot->tokenizer, &fields, &text);
    if (ok) {
        cJSON *reply = cJSON_CreateObject();
        json_add_text(reply, "content", buffer_text(&text));
        json_add_text(reply, "prompt", buffer_text(&text)); // vLLM's name
        json_print(reply, out);
    }
    buffer_free(&text);
    return ok;
}

// ---- /props ----

// Through six digits, so that 0.7 is not shown as 0.699999988.
static void add_float(cJSON *object, const char *key, float value) {
    char digits[32];
    snprintf(digits, sizeof digits, "%g", value);
    cJSON_AddRawToObject(object, key, digits);
}

static void describe_defaults(const Defaults *defaults, cJSON *params) {
    const Request *request = &defaults->request;
    int window = request->penalties.repetition_window;
    add_float(params, "temperature", request->sampling.temperature);
    cJSON_AddNumberToObject(params, "top_k", request->sampling.top_k);
    add_float(params, "top_p", request->sampling.top_p);
    add_float(params, "min_p", request->sampling.min_p);
    add_float(params, "repeat_penalty", request->penalties.repetition);
    cJSON_AddNumberToObject(params, "repeat_last_n", window ? window : -1);
    add_float(params, "presence_penalty", request->penalties.presence);
    add_float(params, "frequency_penalty", request->penalties.frequency);
    cJSON_AddNumberToObject(params, "seed", defaults->has_seed ? (double)request->seed : -1);
    cJSON_AddNumberToObject(params, "n_predict", request->max_tokens);
    cJSON_AddBoolToObject(params, "ignore_eos", request->ignore_eos);
}

cJSON *inspect_properties(const Slot *slot) {
    const EngineInfo *info = engine_info(slot->engine);
    const Tokenizer *tokenizer = slot->tokenizer;
    const Settings *settings = slot->settings;
    cJSON *reply = cJSON_CreateObject();
    cJSON *generation = cJSON_AddObjectToObject(reply, "default_generation_settings");
    cJSON_AddNumberToObject(generation, "n_ctx", info->context_size);
    describe_defaults(&slot->defaults, cJSON_AddObjectToObject(generation, "params"));
    cJSON_AddNumberToObject(reply, "total_slots", info->parallel);
    json_add_text(reply, "model_alias", text_of(slot->name));
    json_add_text(reply, "model_path",
                  text_of(settings->model ? settings->model : settings->hf_repo));
    json_add_text(reply, "chat_template", slot->chat ? chat_template_source(slot->chat) : TEXT(""));
    json_add_text(reply, "bos_token", tokenizer_piece(tokenizer, tokenizer_bos(tokenizer)));
    json_add_text(reply, "eos_token", tokenizer_piece(tokenizer, tokenizer_eos(tokenizer)));
    cJSON *modalities = cJSON_AddObjectToObject(reply, "modalities");
    cJSON_AddFalseToObject(modalities, "vision");
    cJSON_AddFalseToObject(modalities, "audio");
    cJSON_AddFalseToObject(reply, "is_sleeping");
    return reply;
}

// ---- On the pool ----

typedef struct {
    uv_work_t work;
    Exchange *exchange; // the loop's alone; NULL once the client has left
    const Slot *slot;
    Inspection *inspection;
    Buffer body, output;
    ApiError error;
} Job;

static void job_run(uv_work_t *work) {
    Job *job = work->data;
    Arena arena = {0};
    job->inspection(job->slot, buffer_text(&job->body), &arena, &job->output, &job->error);
    arena_free(&arena);
}

static void job_on_done(uv_work_t *work, int status) {
    (void)status;
    Job *job = work->data;
    if (job->exchange && job->error.status) {
        call_refuse(job->exchange, &OPENAI_CHAT, &job->error);
    } else if (job->exchange) {
        exchange_reply(job->exchange, STATUS_OK, &job->output);
    }
    buffer_free(&job->body);
    buffer_free(&job->output);
    free(job);
}

static void job_on_leave(void *context) {
    Job *job = context;
    job->exchange = NULL;
    uv_cancel((uv_req_t *)&job->work); // either way, job_on_done follows
}

void inspect_start(uv_loop_t *loop, const Slot *slot, Inspection *inspection, Exchange *exchange) {
    Job *job = malloc(sizeof *job);
    if (!job) {
        ApiError error;
        api_error_memory(&error);
        call_refuse(exchange, &OPENAI_CHAT, &error);
        return;
    }
    Buffer *body = &exchange_request(exchange)->body;
    *job = (Job){{.data = job}, exchange, slot, inspection, .body = *body};
    *body = (Buffer){0};
    exchange_hold(exchange, job_on_leave, job);
    uv_queue_work(loop, &job->work, job_run, job_on_done);
}
