// /v1/embeddings. The reply is printed directly, since a tree would take sixteen times the memory.
#include <math.h>
#include <nettle/base64.h>

#include "base/common.h"
#include "server/api/inputs.h"

typedef struct {
    int width;
    bool is_base64, normalizes;
} ReplyOptions;

// What the clients of Cohere, Voyage, NVIDIA and Jina call a text's purpose, and the names that
// models have for its prompt.
static const struct {
    const char *words, *names;
} PURPOSES[] = {
    {"query|search_query|retrieval.query", "query|search_query"},
    {"document|passage|search_document|retrieval.passage",
     "document|passage|corpus|search_document"},
    {"classification", "classification|Classification"},
    {"clustering|separation", "clustering|Clustering"},
    {"text-matching", "STS"},
};

static bool has_any_prompt(const Json *named) {
    for (size_t i = 0; named && i < named->count; i++) {
        if (json_text(&named->items[i]).size) return true;
    }
    return false;
}

// Clients send these by habit, so a model that has no prompt for the purpose takes none.
static Text prompt_for_purpose(const Json *named, const Fields *body, const char *key) {
    Text word = json_text(fields_get(body, key, JSON_STRING));
    if (!word.size) return (Text){0};
    Text prompt = json_text(json_get(named, word.data));
    for (size_t i = 0; i < COUNT_OF(PURPOSES); i++) {
        if (!text_is_listed(word, PURPOSES[i].words, '|')) continue;
        for (size_t k = 0; !prompt.size && k < named->count; k++) {
            if (text_is_listed(named->items[k].key, PURPOSES[i].names, '|'))
                prompt = json_text(&named->items[k]);
        }
        return prompt;
    }
    if (!json_get(named, word.data))
        fields_refuse(body, key, "invalid_value",
                      "must be 'query', 'document', 'classification', 'clustering', or the name of "
                      "one of the model's prompts");
    return prompt;
}

// Its data is NULL if the body asks for none.
static Text read_prompt(const Inputs *inputs, const Fields *body) {
    Text prompt = inputs_named_prompt(inputs, body);
    if (prompt.data || !has_any_prompt(inputs->prompts->named)) return prompt;
    prompt = prompt_for_purpose(inputs->prompts->named, body, "input_type");
    return prompt.data ? prompt : prompt_for_purpose(inputs->prompts->named, body, "task");
}

// A text that starts with one of the model's prompts does not get the default one too.
static bool add_text(Inputs *inputs, const Fields *field, Text prompt, Text text) {
    if (prompt.data) return inputs_add_text(inputs, field, prompt, text);
    Text usual = inputs->prompts->usual;
    Text own = usual.size ? task_prompts_find_start(inputs->prompts, text) : usual;
    return inputs_add_text(inputs, field, own.size ? own : usual,
                           text_slice(text, own.size, text.size));
}

static bool add_input(Inputs *inputs, const Fields *field, Text prompt, const Json *given) {
    if (given->kind == JSON_STRING) return add_text(inputs, field, prompt, given->text);
    if (given->kind == JSON_ARRAY && prompt.size)
        return fields_refuse(field, NULL, "invalid_type", "must be a string to take a prompt");
    if (given->kind == JSON_ARRAY) return inputs_add_ids(inputs, field, given);
    return fields_refuse(field, NULL, "invalid_type",
                         "must be a string or an array of token ids, not %s",
                         json_kind_name(given->kind));
}

// The texts are under `key`, and their vectors get a length of 1 if `normalizes` or the body says
// so.
static bool read_request(Inputs *inputs, const Json *json, const char *key, bool normalizes,
                         ApiError *error) {
    static const char *const FORMATS_OF_REPLY[] = {"float", "base64"};
    const Fields body = {json, error};
    const Readout *readout = &inputs->info->readout;
    ReplyOptions *reply_options = inputs->reply_options = ARENA_NEW(inputs->arena, ReplyOptions, 1);
    if (!reply_options) return api_error_memory(error);
    int usual_width = MIN(readout->usual_width ?: readout->width, readout->width);
    reply_options->width = fields_integer(&body, "dimensions", 1, readout->width, usual_width);
    reply_options->is_base64 =
        fields_keyword(&body, "encoding_format", FORMATS_OF_REPLY, COUNT_OF(FORMATS_OF_REPLY));
    reply_options->normalizes = fields_bool(&body, "normalize", normalizes);
    fields_refuse_unsupported(
        &body,
        (Unsupported[]){{"embd_normalize", reply_options->normalizes ? 2 : -1},
                        {"embed_dtype", .neutral_words = {"float32"}}},
        2);
    const Json *given = json_get(json, key);
    if (!given) return fields_refuse(&body, key, "missing_required_parameter", "is required");
    bool is_list = given->kind == JSON_ARRAY && given->count && !fields_holds_id(given);
    size_t count = is_list ? given->count : 1;
    Text prompt = read_prompt(inputs, &body);
    bool ok = inputs_start(inputs, &body, key, count);
    for (size_t i = 0; ok && i < count; i++)
        ok = add_input(inputs, &(Fields){NULL, error, &body, key, is_list, i}, prompt,
                       is_list ? &given->items[i] : given);
    return ok;
}

static bool embeddings_read(Inputs *inputs, const Json *json, ApiError *error) {
    return read_request(inputs, json, "input", inputs->info->readout.normalizes, error);
}

static void normalize(float *values, int width) {
    double sum = 0;
    for (int i = 0; i < width; i++) sum += (double)values[i] * values[i];
    for (int i = 0; sum > 0 && i < width; i++) values[i] = (float)(values[i] / sqrt(sum));
}

static void write_base64(const float *values, int width, Buffer *out) {
    size_t size_bytes = width * sizeof *values;
    buffer_printf(out, "\"");
    char *text = buffer_extend(out, BASE64_ENCODE_RAW_LENGTH(size_bytes));
    if (text) base64_encode_raw(text, size_bytes, (const uint8_t *)values);
    buffer_printf(out, "\"");
}

// Nine digits tell any two floats apart.
static void write_floats(const float *values, int width, Buffer *out) {
    for (int i = 0; i < width; i++) buffer_printf(out, "%c%.9g", i ? ',' : '[', values[i]);
    buffer_printf(out, "]");
}

void embeddings_write_vector(const Inputs *inputs, float *readouts, size_t index, Buffer *out) {
    const ReplyOptions *reply_options = inputs->reply_options;
    float *values = readouts + index * (size_t)inputs->info->readout.width;
    if (reply_options->normalizes) normalize(values, reply_options->width);
    (reply_options->is_base64 ? write_base64 : write_floats)(values, reply_options->width, out);
}

static void embeddings_write(const Inputs *inputs, float *readouts, Buffer *out) {
    buffer_printf(out, "{\"data\":[");
    for (size_t i = 0; i < inputs->count; i++) {
        buffer_printf(out, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "",
                      i);
        embeddings_write_vector(inputs, readouts, i, out);
        buffer_printf(out, "}");
    }
    inputs_write_end(inputs, out);
}

static size_t embeddings_reply_bytes(const Inputs *inputs) {
    enum { PRINTED_FLOAT_BYTES = 16 };
    const ReplyOptions *reply_options = inputs->reply_options;
    size_t width = (size_t)reply_options->width;
    size_t vector_bytes = reply_options->is_base64 ? BASE64_ENCODE_RAW_LENGTH(width * sizeof(float))
                                                   : width * PRINTED_FLOAT_BYTES;
    return inputs->count * INPUTS_ITEM_BYTES +
           inputs_readout_count(inputs) * (vector_bytes + strlen("[],"));
}

const InputsRoute EMBEDDINGS_ROUTE = {READOUT_EMBEDDING, embeddings_read, embeddings_write,
                                      embeddings_reply_bytes};

// ---- llama-server's /embedding ----

static bool llama_embedding_read(Inputs *inputs, const Json *json, ApiError *error) {
    const Json *norm = json_get(json, "embd_normalize");
    return read_request(inputs, json, json_get(json, "input") ? "input" : "content",
                        !norm || norm->number != -1, error);
}

// There, `embd_normalize` applies only to pooled vectors.
static bool token_vectors_read(Inputs *inputs, const Json *json, ApiError *error) {
    if (!llama_embedding_read(inputs, json, error)) return false;
    ReplyOptions *reply_options = inputs->reply_options;
    reply_options->normalizes = json_true(json_get(json, "normalize"));
    return true;
}

// An embedding is a list of rows there, of which pooling leaves one.
static void llama_embedding_write(const Inputs *inputs, float *readouts, Buffer *out) {
    bool is_pooled = inputs->info->readout.kind != READOUT_TOKEN_VECTORS;
    buffer_printf(out, "[");
    for (size_t i = 0, row = 0; i < inputs->count; i++) {
        size_t row_count = is_pooled ? 1 : BUFFER_ITEMS(&inputs->places, InputPlace)[i].count;
        buffer_printf(out, "%s{\"index\":%zu,\"embedding\":[", i ? "," : "", i);
        for (size_t k = 0; k < row_count; k++) {
            if (k) buffer_printf(out, ",");
            embeddings_write_vector(inputs, readouts, row++, out);
        }
        buffer_printf(out, "]}");
    }
    buffer_printf(out, "]");
}

static const InputsRoute TOKEN_VECTORS_ROUTE = {READOUT_TOKEN_VECTORS, token_vectors_read,
                                                llama_embedding_write, embeddings_reply_bytes};
const InputsRoute LLAMA_EMBEDDING_ROUTE = {READOUT_EMBEDDING, llama_embedding_read,
                                           llama_embedding_write, embeddings_reply_bytes,
                                           .unpooled = &TOKEN_VECTORS_ROUTE};
// /embeddings is OpenAI's route without its "/v1", and also llama-server's other name for its own.
const InputsRoute UNVERSIONED_EMBEDDINGS_ROUTE = {READOUT_EMBEDDING, embeddings_read,
                                                  embeddings_write, embeddings_reply_bytes,
                                                  .unpooled = &TOKEN_VECTORS_ROUTE};
