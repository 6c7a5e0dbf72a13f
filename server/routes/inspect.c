// The calls that show how a model's text and tokens relate.
#include "server/api/fields.h"
#include "server/routes/kinds.h"

// ---- /apply-template ----

static void template_prepare(Call *call, const Json *body, Arena *scratch) {
    if (!call_check_not_speech(call)) return;
    Prompter prompter = open_model_prompter(call->model);
    Query query;
    Text prompt;
    if (!call_read_query(call, body, scratch, 0, &query) ||
        !prompt_render(&prompter, &query, scratch, &prompt, &call->error))
        return;
    cJSON *reply = cJSON_CreateObject();
    json_add_text(reply, "prompt", prompt);
    json_print(reply, &call->output);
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
static void write_tokens(const OpenModel *model, const Buffer *tokens, bool with_pieces,
                         Buffer *out) {
    size_t count = BUFFER_COUNT(tokens, int32_t);
    buffer_printf(out, "{\"tokens\":[");
    for (size_t i = 0; i < count; i++) {
        int32_t token = BUFFER_ITEMS(tokens, int32_t)[i];
        buffer_printf(out, with_pieces ? "%s{\"id\":%d,\"piece\":" : "%s%d", i ? "," : "", token);
        if (!with_pieces) continue;
        write_piece(tokenizer_piece(model->tokenizer, token), out);
        buffer_printf(out, "}");
    }
    buffer_printf(out, "],\"count\":%zu,\"max_model_len\":%d}", count,
                  engine_info(model->engine)->context_size);
}

static bool encode_text(const OpenModel *model, const Fields *fields, const char *key,
                        Buffer *tokens) {
    // vLLM's clients say `prompt`, and expect special tokens unless they decline them.
    bool add_special = fields_bool(fields, "add_special_tokens", !strcmp(key, "prompt"));
    TokenizerInput input = {
        .text = json_text(fields_require(fields, key, JSON_STRING)),
        .parse_control = fields_bool(fields, "parse_special", true),
        .add_special = fields_bool(fields, "add_special", add_special),
        .token_limit = PROMPT_MAX_COUNTED_TOKENS,
    };
    Error cause;
    return fields_ok(fields) && (tokenizer_encode(model->tokenizer, &input, tokens, &cause) ||
                                 api_error_from(fields->error, &cause, key));
}

static bool encode_chat(Call *call, const Json *body, Arena *scratch, Buffer *tokens) {
    Prompter prompter = open_model_prompter(call->model);
    Query query;
    if (!call_read_query(call, body, scratch, 0, &query)) return false;
    query.count_only = true;
    return prompt_build(&prompter, &query, 0, scratch, tokens, &call->error);
}

static void tokenize_prepare(Call *call, const Json *body, Arena *scratch) {
    Fields fields = {body, &call->error};
    bool is_chat = json_get(fields.object, "messages");
    const char *key = json_get(fields.object, "prompt") ? "prompt" : "content";
    bool with_pieces = fields_bool(&fields, "with_pieces", false);
    Buffer tokens = {0};
    bool ok = fields_ok(&fields) && (is_chat ? encode_chat(call, body, scratch, &tokens)
                                             : encode_text(call->model, &fields, key, &tokens));
    if (ok) write_tokens(call->model, &tokens, with_pieces, &call->output);
    buffer_free(&tokens);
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
        if (text->size > CALL_MAX_TEXT_BYTES) {
            return fields_refuse(fields, "tokens", "invalid_value", "spells more than %d bytes",
                                 CALL_MAX_TEXT_BYTES);
        }
    }
    return ids && (!text->failed || api_error_memory(fields->error));
}

static void detokenize_prepare(Call *call, const Json *body, Arena *scratch) {
    (void)scratch;
    Buffer text = {0};
    if (join_pieces(call->model->tokenizer, &(Fields){body, &call->error}, &text)) {
        cJSON *reply = cJSON_CreateObject();
        json_add_text(reply, "content", buffer_text(&text));
        json_add_text(reply, "prompt", buffer_text(&text)); // vLLM's name
        json_print(reply, &call->output);
    }
    buffer_free(&text);
}

const CallKind TEMPLATE_CALL = {template_prepare};
const CallKind TOKENIZE_CALL = {tokenize_prepare};
const CallKind DETOKENIZE_CALL = {detokenize_prepare};
