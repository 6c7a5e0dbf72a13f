// /v1/rerank, also in the shape of Text Embeddings Inference (TEI), and vLLM's /v2/rerank.
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "base/common.h"
#include "server/api/scorer.h"

typedef struct {
    size_t index;
    Text text;
    ScoredPair pair;
    double score;
} Document;

typedef struct {
    bool is_tei, shows_documents, squashes;
    size_t count, most_count;
    Document documents[];
} ReplyOptions;

static bool read_documents(Scorer *scorer, const Fields *body, const Json *list,
                           ReplyOptions *reply_options) {
    for (size_t i = 0; fields_ok(body) && i < list->count; i++) {
        const Fields field = {NULL, body->error, body, list->key.data, true, i};
        const Json *text = json_get(&list->items[i], "text") ?: &list->items[i];
        if (text->kind != JSON_STRING)
            return fields_refuse(&field, NULL, "invalid_type",
                                 "must be a string, or an object with one as its 'text'");
        Document *document = &reply_options->documents[i];
        *document = (Document){i, reply_options->shows_documents ? text->text : (Text){0}};
        if (!arena_keep(scorer->inputs->arena, &document->text))
            return api_error_memory(body->error);
        scorer_add_document(scorer, &field, text->text, &document->pair);
    }
    return fields_ok(body);
}

// `shows_documents` is for a body that does not say.
static bool read_body(Inputs *inputs, const Fields *body, bool shows_documents) {
    bool is_tei = json_get(body->object, "texts") && !json_get(body->object, "documents");
    const char *key = is_tei ? "texts" : "documents";
    const Json *list = fields_require(body, key, JSON_ARRAY);
    if (!list || !inputs_start(inputs, body, key, list->count)) return false;
    ReplyOptions *reply_options = inputs->reply_options =
        arena_allocate(inputs->arena, 1, sizeof *reply_options + list->count * sizeof(Document));
    if (!reply_options) return api_error_memory(body->error);
    reply_options->is_tei = is_tei;
    reply_options->shows_documents = is_tei
                                         ? fields_bool(body, "return_text", false)
                                         : fields_bool(body, "return_documents", shows_documents);
    reply_options->squashes = scorer_read_squashing(inputs, body);
    reply_options->count = list->count;
    reply_options->most_count = (size_t)(fields_limit(body, "top_n", 0, 0) ?: INT_MAX);

    Text query = json_text(fields_require(body, "query", JSON_STRING));
    Scorer scorer = scorer_create(inputs, body);
    bool ok = scorer_set_query(&scorer, &(Fields){NULL, body->error, body, "query"}, query) &&
              read_documents(&scorer, body, list, reply_options);
    scorer_free(&scorer);
    return ok;
}

static bool rerank_read(Inputs *inputs, const Json *json, ApiError *error) {
    return read_body(inputs, &(Fields){json, error}, false);
}

static bool rerank_v2_read(Inputs *inputs, const Json *json, ApiError *error) {
    return read_body(inputs, &(Fields){json, error}, true);
}

// The best first, and the earlier of equals.
static int document_compare(const void *left, const void *right) {
    const Document *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : (a->index > b->index) - (a->index < b->index);
}

static void write_result(const ReplyOptions *reply_options, const Document *document, Buffer *out) {
    bool is_tei = reply_options->is_tei;
    buffer_printf(out, "{\"index\":%zu,\"%s\":%.9g", document->index,
                  is_tei ? "score" : "relevance_score",
                  reply_options->squashes ? scorer_squash(document->score) : document->score);
    if (reply_options->shows_documents) {
        buffer_append_text(out, is_tei ? TEXT(",\"text\":") : TEXT(",\"document\":{\"text\":"));
        json_print(json_create_text(document->text), out);
        if (!is_tei) buffer_append_text(out, TEXT("}"));
    }
    buffer_append_text(out, TEXT("}"));
}

// TEI's reply is the bare list.
static void rerank_write(const Inputs *inputs, float *readouts, Buffer *out) {
    ReplyOptions *reply_options = inputs->reply_options;
    Document *documents = reply_options->documents;
    for (size_t i = 0; i < reply_options->count; i++)
        documents[i].score = scorer_raw_score(inputs, readouts, documents[i].pair);
    qsort(documents, reply_options->count, sizeof(Document), document_compare);
    if (!reply_options->is_tei)
        buffer_printf(out, "{\"id\":\"rerank-%016" PRIx64 "\",\"results\":", inputs->id);
    buffer_append_text(out, TEXT("["));
    for (size_t i = 0; i < MIN(reply_options->count, reply_options->most_count); i++) {
        if (i) buffer_append_text(out, TEXT(","));
        write_result(reply_options, &documents[i], out);
    }
    if (reply_options->is_tei) {
        buffer_append_text(out, TEXT("]"));
    } else {
        inputs_write_end(inputs, out);
    }
}

// The arena has the documents that it repeats.
static size_t rerank_reply_bytes(const Inputs *inputs) {
    return inputs->count * INPUTS_ITEM_BYTES + inputs->arena->used_bytes;
}

const InputsRoute RERANK_ROUTE = {READOUT_SCORE, rerank_read, rerank_write, rerank_reply_bytes};
const InputsRoute RERANK_V2_ROUTE = {READOUT_SCORE, rerank_v2_read, rerank_write,
                                     rerank_reply_bytes, .takes_embedder = true};
