// The calls for embeddings and rankings, in which the engine makes a readout of each input.
#include "base/common.h"
#include "server/api/inputs.h"
#include "server/routes/kinds.h"

typedef struct {
    const InputsRoute *route;
    Inputs inputs;
    size_t done_count;
    Progress progress; // which gathers the readouts of those that are done
} Retrieval;

static void retrieval_prepare(Call *call, const Json *body, Arena *scratch) {
    (void)scratch;
    const InputsRoute *route = call->kind->inputs_route;
    const OpenModel *model = call->model;
    const EngineInfo *info = engine_info(model->engine);
    if (route->unpooled && info->readout.kind == READOUT_TOKEN_VECTORS) route = route->unpooled;
    bool compares_vectors = route->takes_embedder && info->readout.kind == READOUT_EMBEDDING;
    if (!compares_vectors && !call_check_purpose(call, route->kind)) return;
    Retrieval *state = call->state = ARENA_NEW(&call->arena, Retrieval, 1);
    if (!state) {
        api_error_memory(&call->error);
        return;
    }
    Inputs *inputs = &state->inputs;
    state->route = route;
    *inputs = (Inputs){call->entry->name,
                       info,
                       model->tokenizer,
                       &call->arena,
                       &model->task_prompts,
                       model->chat,
                       .truncates = call->entry->settings.auto_truncate,
                       call->start_seconds,
                       .id = random_next(&(uint64_t){uv_hrtime()})};
    if (!route->read(inputs, body, &call->error) || !call_keep_salt(call, &inputs->cache_salt))
        return;
    call->generation_count = inputs->count;
    if (!inputs->count) call->kind->write(call);
}

static Request retrieval_request(const Call *call, size_t index) {
    const Retrieval *state = call->state;
    return inputs_request(&state->inputs, index);
}

static size_t retrieval_take(Call *call) {
    Retrieval *state = call->state;
    Progress *progress = &state->progress;
    for (; state->done_count < call->generation_count; state->done_count++) {
        Generation **generation = &call->generations[state->done_count];
        generation_take(*generation, progress);
        if (progress->finish == FINISH_ERROR) api_error_from(&call->error, &progress->error, "");
        if (!progress->finish || call->error.status) return 0;
        generation_release(*generation);
        *generation = NULL;
    }
    return state->route->reply_bytes(&state->inputs);
}

static void retrieval_write(Call *call) {
    Retrieval *state = call->state;
    state->route->write(&state->inputs, BUFFER_ITEMS(&state->progress.readout, float),
                        &call->output);
    call->is_complete = true;
}

// The readouts and the reply count from the start, so that no work is refused once it is done.
static size_t retrieval_held_bytes(const void *context) {
    const Retrieval *state = context;
    const Inputs *inputs = &state->inputs;
    size_t readout_bytes =
        inputs_readout_count(inputs) * (size_t)inputs->info->readout.width * sizeof(float);
    return inputs->tokens.size + inputs->places.size + inputs->scratch.capacity + readout_bytes +
           (state->done_count < inputs->count ? state->route->reply_bytes(inputs) : 0);
}

static void retrieval_describe(const void *context, Buffer *note) {
    const Retrieval *state = context;
    buffer_printf(note, "%zu inputs, %zu tokens", state->inputs.count,
                  inputs_token_count(&state->inputs));
}

static void retrieval_free(void *context) {
    Retrieval *state = context;
    inputs_free(&state->inputs);
    progress_free(&state->progress);
}

#define RETRIEVAL_CALL(route)                                                                      \
    {                                                                                              \
        retrieval_prepare, LIMIT_INPUTS, retrieval_request, retrieval_take, retrieval_write,       \
            .write_factor = 1, .held_bytes = retrieval_held_bytes, retrieval_describe,             \
            retrieval_free, .inputs_route = &(route)                                               \
    }

const CallKind EMBEDDING_CALL = RETRIEVAL_CALL(EMBEDDINGS_ROUTE);
const CallKind UNVERSIONED_EMBEDDING_CALL = RETRIEVAL_CALL(UNVERSIONED_EMBEDDINGS_ROUTE);
const CallKind LLAMA_EMBEDDING_CALL = RETRIEVAL_CALL(LLAMA_EMBEDDING_ROUTE);
const CallKind RERANK_CALL = RETRIEVAL_CALL(RERANK_ROUTE);
const CallKind RERANK_V2_CALL = RETRIEVAL_CALL(RERANK_V2_ROUTE);
const CallKind OLLAMA_EMBED_CALL = RETRIEVAL_CALL(OLLAMA_EMBED_ROUTE);
const CallKind OLLAMA_EMBEDDINGS_CALL = RETRIEVAL_CALL(OLLAMA_EMBEDDINGS_ROUTE);
const CallKind SCORE_CALL = RETRIEVAL_CALL(SCORE_ROUTE);
