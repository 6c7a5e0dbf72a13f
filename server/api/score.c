// vLLM's /v1/score.
#include <inttypes.h>
#include <time.h>

#include "base/common.h"
#include "server/api/scorer.h"

typedef struct {
    bool squashes;
    size_t count;
    ScoredPair pairs[];
} ReplyOptions;

// A field that is a string or an array of them.
typedef struct {
    const char *key;
    bool is_list;
    const Json *items;
    size_t count;
} Texts;

// From the first of `keys` that the body has.
static Texts read_texts(const Fields *body, const char *const *keys, size_t key_count) {
    for (size_t i = 0; i < key_count; i++) {
        const Json *given = json_get(body->object, keys[i]);
        if (!given) continue;
        if (given->kind != JSON_ARRAY) return (Texts){keys[i], false, given, 1};
        if (!given->count) fields_refuse(body, keys[i], "invalid_value", "must not be empty");
        return (Texts){keys[i], true, given->items, given->count};
    }
    fields_refuse(body, keys[0], "missing_required_parameter", "is required");
    return (Texts){keys[0]};
}

// Sets `field` to where it is in the body.
static Text text_at(const Texts *texts, size_t index, const Fields *body, Fields *field) {
    *field = (Fields){NULL, body->error, body, texts->key, texts->is_list, index};
    if (texts->items[index].kind != JSON_STRING)
        fields_refuse(field, NULL, "invalid_type", "must be a string");
    return json_text(&texts->items[index]);
}

static bool read_pairs(Inputs *inputs, const Fields *body, const Texts *queries,
                       const Texts *documents, ScoredPair *pairs) {
    Scorer scorer = scorer_create(inputs, body);
    for (size_t i = 0; i < documents->count && fields_ok(body); i++) {
        Fields field;
        if (i < queries->count)
            scorer_set_query(&scorer, &field, text_at(queries, i, body, &field));
        Text document = text_at(documents, i, body, &field);
        if (fields_ok(body)) scorer_add_document(&scorer, &field, document, &pairs[i]);
    }
    scorer_free(&scorer);
    return fields_ok(body);
}

static bool score_read(Inputs *inputs, const Json *json, ApiError *error) {
    static const char *const query_keys[] = {"queries", "text_1", "data_1"};
    static const char *const document_keys[] = {"documents", "items", "text_2", "data_2"};
    const Fields body = {json, error};
    Texts queries = read_texts(&body, query_keys, COUNT_OF(query_keys));
    Texts documents = read_texts(&body, document_keys, COUNT_OF(document_keys));
    if (queries.count != 1 && queries.count != documents.count) {
        fields_refuse(&body, queries.key, "invalid_value",
                      "has %zu texts, but needs one, or one for each of the %zu in '%s'",
                      queries.count, documents.count, documents.key);
    }
    if (!inputs_start(inputs, &body, documents.key, documents.count)) return false;
    ReplyOptions *reply_options = inputs->reply_options = arena_allocate(
        inputs->arena, 1, sizeof *reply_options + documents.count * sizeof(ScoredPair));
    if (!reply_options) return api_error_memory(error);
    reply_options->squashes = scorer_read_squashing(inputs, &body);
    reply_options->count = documents.count;
    return read_pairs(inputs, &body, &queries, &documents, reply_options->pairs);
}

static void score_write(const Inputs *inputs, float *readouts, Buffer *out) {
    const ReplyOptions *reply_options = inputs->reply_options;
    buffer_printf(out, "{\"id\":\"score-%016" PRIx64 "\",\"created\":%" PRId64 ",\"data\":[",
                  inputs->id, (int64_t)time(NULL));
    for (size_t i = 0; i < reply_options->count; i++) {
        double score = scorer_raw_score(inputs, readouts, reply_options->pairs[i]);
        buffer_printf(out, "%s{\"index\":%zu,\"object\":\"score\",\"score\":%.9g}", i ? "," : "", i,
                      reply_options->squashes ? scorer_squash(score) : score);
    }
    inputs_write_end(inputs, out);
}

static size_t score_reply_bytes(const Inputs *inputs) {
    return inputs->count * INPUTS_ITEM_BYTES;
}

const InputsRoute SCORE_ROUTE = {READOUT_SCORE, score_read, score_write, score_reply_bytes,
                                 .takes_embedder = true};
