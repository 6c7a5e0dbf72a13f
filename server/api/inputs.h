// The inputs of a request for embeddings or a ranking, as tokens. inputs.c makes those, and
// embeddings.c, rerank.c and score.c read a route's body and write its reply. One thread at a time.
#pragma once

#include "engine/text/chat.h"
#include "server/api/fields.h"
#include "server/api/task_prompts.h"

enum { INPUTS_MAX_COUNT = 2048 };
enum { INPUTS_ITEM_BYTES = 64 }; // of a reply for each input, beside its vector or its document

// Where an input lies among the tokens of all. The last two are as a request has them.
typedef struct {
    size_t start, count;
    size_t second_part, pooling_start;
} InputPlace;

// The caller fills the first group, and the rest starts as zeroes.
typedef struct {
    const char *model;
    const EngineInfo *info;
    const Tokenizer *tokenizer;
    Arena *arena;
    const TaskPrompts *prompts;
    const ChatTemplate *chat; // or NULL
    bool truncates;           // a long input is cut, and not refused; the body may change this
    double start_seconds;     // when the request came, by clock_seconds
    uint64_t id;              // random bits, for a reply that has an id

    size_t most_tokens; // of one input
    Text cache_salt;    // the one thing that it borrows from the body
    int priority;
    void *reply_options; // the route's own, for its reply

    size_t count;
    Buffer tokens, places; // of all inputs, and where each lies
    Buffer scratch;
} Inputs;

typedef struct InputsRoute {
    ReadoutKind kind;
    bool (*read)(Inputs *inputs, const Json *body, ApiError *error);
    // It may change the readouts, which come one after another.
    void (*write)(const Inputs *inputs, float *readouts, Buffer *out);
    size_t (*reply_bytes)(const Inputs *inputs); // about how many that will be
    bool takes_embedder;                         // too, though its `kind` is READOUT_SCORE
    const struct InputsRoute *unpooled; // takes its place for READOUT_TOKEN_VECTORS; or NULL
} InputsRoute;

extern const InputsRoute EMBEDDINGS_ROUTE, RERANK_ROUTE, RERANK_V2_ROUTE, SCORE_ROUTE;
extern const InputsRoute OLLAMA_EMBED_ROUTE, OLLAMA_EMBEDDINGS_ROUTE, LLAMA_EMBEDDING_ROUTE;
extern const InputsRoute UNVERSIONED_EMBEDDINGS_ROUTE;

// All of it but the adapter, the caller, the sibling and the callbacks.
Request inputs_request(const Inputs *inputs, size_t index);
void inputs_free(Inputs *inputs);

static inline size_t inputs_token_count(const Inputs *inputs) {
    return BUFFER_COUNT(&inputs->tokens, int32_t);
}

static inline size_t inputs_readout_count(const Inputs *inputs) {
    return inputs->info->readout.kind == READOUT_TOKEN_VECTORS ? inputs_token_count(inputs)
                                                               : inputs->count;
}

// ---- For the routes. Those that fail keep the fault in the error of `field`, which they name.
// ----

// Reads the fields that all have, for `count` inputs under `key`.
bool inputs_start(Inputs *inputs, const Fields *body, const char *key, size_t count);
// The model's prompt that the body's `prompt_name` names. Without that field, its data is NULL.
Text inputs_named_prompt(const Inputs *inputs, const Fields *body);
// Tokens without their frame, as far as an input can use them. They last until the next call.
bool inputs_encode(Inputs *inputs, const Fields *field, TokenizerInput input, TokenList *tokens);
// The same for a text after its prompt.
bool inputs_encode_prompted(Inputs *inputs, const Fields *field, Text prompt, TokenizerInput input,
                            TokenList *tokens);
// Makes an input of the tokens from the place's start on. There were `whole_count` before any cut.
bool inputs_close_one(Inputs *inputs, const Fields *field, InputPlace place, size_t whole_count);
bool inputs_add_text(Inputs *inputs, const Fields *field, Text prompt, Text text);
bool inputs_add_pair(Inputs *inputs, const Fields *field, TokenList first, Text second);
// They must bring the model's frame, which tells them from another tokenizer's ids. Texts may
// stand among them.
bool inputs_add_ids(Inputs *inputs, const Fields *field, const Json *ids);
// One readout's vector, as the body that EMBEDDINGS_ROUTE has read asks for it.
void embeddings_write_vector(const Inputs *inputs, float *readouts, size_t index, Buffer *out);
// Ends a reply's list and the reply.
void inputs_write_end(const Inputs *inputs, Buffer *out);
