// One request's way through the engine: its checks, its tokens, its end, and its caller's view of
// it.
#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/state.h"

static bool request_check(const Request *request, const EngineInfo *info, Error *error) {
    const Sampling *sampling = &request->sampling;
    if (!request->prompt_size) return error_set(error, ERROR_INVALID, "the prompt is empty");
    if (request->prompt_size + (request->max_tokens != 0) > (size_t)info->context_size) {
        return error_set(error, ERROR_CONTEXT_FULL,
                         "the prompt has %zu tokens, which leaves no room for an answer in the "
                         "context of %d tokens",
                         request->prompt_size, info->context_size);
    }
    for (size_t i = 0; i < request->prompt_size; i++) {
        if (request->prompt[i] >= 0 && request->prompt[i] < info->vocabulary_size) continue;
        return error_set(error, ERROR_INVALID,
                         "the prompt's token id %d is outside the vocabulary of %d tokens",
                         request->prompt[i], info->vocabulary_size);
    }
    if (!(sampling->temperature >= 0 && isfinite(sampling->temperature) && sampling->top_p >= 0 &&
          sampling->top_p <= 1 && sampling->min_p >= 0 && sampling->min_p <= 1 &&
          sampling->top_count >= 0 && sampling->top_count <= SAMPLE_MAX_TOP)) {
        return error_set(error, ERROR_INVALID, "a sampling setting is out of its range");
    }
    return true;
}

static PageName request_root(const Request *request, Engine *engine) {
    PageName root = name_with_salt(&engine->root, request->cache_salt);
    if (!engine->no_prefix_cache) return root;
    // With a root of its own it shares nothing, and still finds its pages after a preemption.
    uint64_t number = engine->request_count++;
    return name_with_salt(&root, (Text){(const char *)&number, sizeof number});
}

static bool generation_create(Generation *generation, Engine *engine, const Request *request,
                              Error *error) {
    int prompt_size = (int)request->prompt_size, room = engine->info.context_size - prompt_size;
    int max_tokens = request->max_tokens < 0 ? room : MIN(request->max_tokens, room);
    generation->engine = engine;
    generation->request = (Request){.prompt_size = request->prompt_size,
                                    .max_tokens = max_tokens,
                                    .ignore_eos = request->ignore_eos,
                                    .notify = request->notify,
                                    .inspect_logits = request->inspect_logits,
                                    .context = request->context};
    Sequence *sequence = &generation->sequence;
    PageName root = request_root(request, engine);
    if (!sequence_create(sequence, request->prompt, prompt_size, prompt_size + max_tokens,
                         engine->model.program.group_count, &root, error)) {
        return false;
    }
    uint64_t state = request->seed;
    sequence->seed = random_next(&state) + (uint64_t)request->choice;
    sequence->sampling = request->sampling;
    sequence->sampling.logprobs |= request->score_prompt;
    if (request->score_prompt) sequence->wanted_position = 0;
    return detokenizer_create(&generation->detokenizer, request->stops, request->stop_count, error);
}

Generation *engine_submit(Engine *engine, const Request *request, Error *error) {
    if (!request_check(request, &engine->info, error)) return NULL;
    Generation *generation = calloc(1, sizeof *generation);
    if (!generation) {
        error_memory(error);
        return NULL;
    }
    if (!generation_create(generation, engine, request, error)) {
        generation_free(generation);
        return NULL;
    }
    pthread_mutex_lock(&engine->lock);
    TAILQ_INSERT_TAIL(&engine->arrived, generation, link);
    engine->stats.waiting_count++;
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(&engine->lock);
    return generation;
}

static FinishReason generation_add_token(Generation *generation, int32_t token) {
    const Tokenizer *tokenizer = generation->engine->tokenizer;
    Progress *progress = &generation->progress;
    bool ends = tokenizer && !generation->request.ignore_eos && tokenizer_is_end(tokenizer, token);
    if (tokenizer && !ends && !tokenizer_is_control(tokenizer, token) &&
        detokenizer_add(&generation->detokenizer, tokenizer_piece(tokenizer, token),
                        &progress->text)) {
        return FINISH_STOP;
    }
    if (!ends && progress->generated_count < (size_t)generation->request.max_tokens) {
        sequence_append(&generation->sequence, token);
        return FINISH_NONE;
    }
    detokenizer_finish(&generation->detokenizer, &progress->text);
    return ends ? FINISH_STOP : FINISH_LENGTH;
}

static void progress_check_memory(Progress *progress) {
    if (!progress->text.failed && !progress->samples.failed && !progress->prompt_samples.failed)
        return;
    error_memory(&progress->error);
    progress->finish = FINISH_ERROR;
}

void generation_accept(Generation *generation, int position, const Sample *sample, double seconds) {
    Progress *progress = &generation->progress;
    if (sample->token == SAMPLE_FAILED) {
        error_set(&progress->error, ERROR_SYSTEM,
                  "the model's logits are not finite numbers; its weights may be damaged");
        progress->finish = FINISH_ERROR;
    } else if ((size_t)position + 1 < generation->request.prompt_size) {
        buffer_append(&progress->prompt_samples, sample, sizeof *sample);
    } else if (generation->request.max_tokens == 0) {
        progress->first_token_seconds = progress->last_token_seconds = seconds;
        progress->finish = FINISH_LENGTH;
    } else {
        buffer_append(&progress->samples, sample, sizeof *sample);
        if (!progress->generated_count++) progress->first_token_seconds = seconds;
        progress->last_token_seconds = seconds;
        progress->finish = generation_add_token(generation, sample->token);
    }
    progress_check_memory(progress);
}

static Buffer move_bytes(Buffer to, Buffer *from) {
    if (from->size) buffer_append(&to, from->data, from->size);
    buffer_truncate(from, 0);
    return to;
}

void generation_take(Generation *generation, Progress *progress) {
    pthread_mutex_lock(&generation->engine->lock);
    Progress *news = &generation->progress, taken = *news;
    taken.text = move_bytes(progress->text, &news->text);
    taken.samples = move_bytes(progress->samples, &news->samples);
    taken.prompt_samples = move_bytes(progress->prompt_samples, &news->prompt_samples);
    pthread_mutex_unlock(&generation->engine->lock);
    *progress = taken;
    progress_check_memory(progress);
}

void generation_release(Generation *generation) {
    if (!generation) return;
    Engine *engine = generation->engine;
    pthread_mutex_lock(&engine->lock);
    bool in_use = generation->state == GENERATION_SCHEDULED;
    generation->released = true;
    if (in_use) TAILQ_INSERT_TAIL(&engine->cancelled, generation, link);
    if (generation->state == GENERATION_ARRIVED) {
        TAILQ_REMOVE(&engine->arrived, generation, link);
        engine->stats.waiting_count--;
    }
    pthread_mutex_unlock(&engine->lock);
    if (!in_use) generation_free(generation);
}

void generation_free(Generation *generation) {
    sequence_destroy(&generation->sequence);
    detokenizer_free(&generation->detokenizer);
    progress_free(&generation->progress);
    free(generation);
}

void progress_free(Progress *progress) {
    buffer_free(&progress->text);
    buffer_free(&progress->samples);
    buffer_free(&progress->prompt_samples);
}
