// Ollama's /api/embed, and the older /api/embeddings. Both read their inputs as /v1/embeddings
// does.
#include "base/common.h"
#include "server/api/inputs.h"
#include "server/api/ollama.h"

// Ollama cuts a long input unless it is told not to, and takes an empty one as none.
static bool read_inputs(Inputs *inputs, const Json *json, const char *key, bool normalizes,
                        ApiError *error) {
    const Fields body = {json, error};
    const Json *given = json_get(json, key);
    if (!json_is(given, JSON_ARRAY) || !normalizes) fields_get(&body, key, JSON_STRING);
    Text name = json_text(json_get(json, "model"));
    if (name.size && !(inputs->model = arena_copy(inputs->arena, name))) api_error_memory(error);
    if (!fields_ok(&body) || !given || (!given->count && !given->text.size))
        return fields_ok(&body);
    Json members[] = {
        *given,
        {JSON_BOOL, fields_bool(&body, "truncate", true), .key = TEXT("truncate")},
        {JSON_BOOL, normalizes, .key = TEXT("normalize")},
        json_get(json, "dimensions") ? *json_get(json, "dimensions") : (Json){JSON_NULL},
    };
    members[0].key = TEXT("input");
    // It also takes 0, or more than the model has, for all of them.
    const Json *width = &members[COUNT_OF(members) - 1];
    bool has_width = width->kind != JSON_NUMBER ||
                     (width->number > 0 && width->number <= inputs->info->readout.width);
    Json translated = {JSON_OBJECT, .count = COUNT_OF(members) - !has_width, .items = members};
    return fields_ok(&body) && EMBEDDINGS_ROUTE.read(inputs, &translated, error);
}

static bool embed_read(Inputs *inputs, const Json *body, ApiError *error) {
    return read_inputs(inputs, body, "input", true, error);
}

static void embed_write(const Inputs *inputs, float *readouts, Buffer *out) {
    buffer_printf(out, "{\"model\":");
    json_print(json_create_text(text_of(inputs->model)), out);
    buffer_printf(out, ",\"embeddings\":[");
    for (size_t i = 0; i < inputs->count; i++) {
        buffer_printf(out, "%s", i ? "," : "");
        embeddings_write_vector(inputs, readouts, i, out);
    }
    buffer_printf(out, "],\"total_duration\":%.0f,\"prompt_eval_count\":%zu}",
                  (clock_seconds() - inputs->start_seconds) * 1e9, inputs_token_count(inputs));
}

// Its vector is not normalized.
static bool old_embed_read(Inputs *inputs, const Json *body, ApiError *error) {
    return read_inputs(inputs, body, "prompt", false, error);
}

static void old_embed_write(const Inputs *inputs, float *readouts, Buffer *out) {
    buffer_printf(out, "{\"embedding\":%s", inputs->count ? "" : "[]");
    if (inputs->count) embeddings_write_vector(inputs, readouts, 0, out);
    buffer_printf(out, "}");
}

static size_t reply_bytes(const Inputs *inputs) {
    return inputs->count ? EMBEDDINGS_ROUTE.reply_bytes(inputs) : 0;
}

const InputsRoute OLLAMA_EMBED_ROUTE = {READOUT_EMBEDDING, embed_read, embed_write, reply_bytes};
const InputsRoute OLLAMA_EMBEDDINGS_ROUTE = {READOUT_EMBEDDING, old_embed_read, old_embed_write,
                                             reply_bytes};
