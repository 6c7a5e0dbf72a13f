#include "engine/generation/generation.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/requests/sampling_fields.h"

// ---- Submitting ----

static bool request_check_purpose(const Request *request, const ServedModel *served, Error *error) {
    const char *lacking =
        request->wants_readout       ? (served->info->readout.kind ? NULL : "embeddings")
        : request->sound.spectrogram ? (model_hears(served->model) ? NULL : "transcripts")
                                     : (served->info->generates ? NULL : "tokens");
    return !lacking || error_set(error, ERROR_UNSUPPORTED, "the model gives no %s", lacking);
}

static bool request_check(const Request *request, const EngineInfo *info, Error *error) {
    if (request->adapter < 0 || request->adapter > info->adapter_count)
        return error_set(error, ERROR_INVALID, "the model has no adapter %d", request->adapter);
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
    if (request->sampling.top_count < 0 || request->sampling.top_count > SAMPLE_MAX_TOP)
        return error_set(error, ERROR_INVALID, "a sample lists at most %d tokens", SAMPLE_MAX_TOP);
    return sampling_fields_check(request, error);
}

static PageName request_root(const Request *request, ServedModel *served) {
    PageName root = {0};
    memcpy(root.bytes, &request->adapter, sizeof request->adapter);
    root = name_with_salt(&root, request->cache_salt);
    if (!served->no_prefix_cache) return root;
    // With a root of its own it shares nothing, and still finds its pages after a preemption.
    uint64_t number = served->request_count++;
    return name_with_salt(&root, (Text){(const char *)&number, sizeof number});
}

// The last position up to `most` that follows an end token, or 0. Messages end in those.
static int find_message_end(const Sequence *sequence, const Tokenizer *tokenizer, int most) {
    int end = tokenizer ? MAX(most, 0) : 0;
    while (end && !tokenizer_is_end(tokenizer, sequence->tokens[end - 1])) end--;
    return end;
}

// Where later prompts are likely to part from this one.
static void mark_prompt(Sequence *sequence, size_t turn_start, const Tokenizer *tokenizer) {
    int *marks = sequence->states.marks, last = sequence->token_count - 1;
    marks[MARK_PROMPT_END] = last;
    marks[MARK_LAST_MESSAGE_END] = find_message_end(sequence, tokenizer, last);
    if (!turn_start) { // nobody edits a tool's result
        marks[MARK_LAST_MESSAGE_START] =
            find_message_end(sequence, tokenizer, marks[MARK_LAST_MESSAGE_END] - 1);
        return;
    }
    // Where the turn's first prompt has left a snapshot.
    int start = (int)MIN(turn_start, (size_t)last),
        end = find_message_end(sequence, tokenizer, start);
    marks[MARK_TURN_START] = start - end < PAGE_TOKENS ? end : start;
}

static bool generation_fill(Generation *generation, ServedModel *served, const Request *request,
                            Error *error) {
    int prompt_size = (int)request->prompt_size, room = served->info->context_size - prompt_size;
    int max_tokens = request->max_tokens < 0 ? room : MIN(request->max_tokens, room);
    generation->served = served;
    generation->submit_seconds = clock_seconds();
    generation->progress.stop_index = generation->news.stop_index = -1;
    generation->request = (Request){.prompt_size = request->prompt_size,
                                    .picture_count = request->picture_count,
                                    .max_tokens = max_tokens,
                                    .min_tokens = request->min_tokens,
                                    .choice = request->choice,
                                    .unread_limit_bytes = request->unread_limit_bytes,
                                    .work_start_seconds = request->work_start_seconds,
                                    .skips_cache = request->skips_cache,
                                    .waits_for_store = request->waits_for_store,
                                    .wants_readout = request->wants_readout,
                                    .stop_token_count = request->stop_token_count,
                                    .spelled_token_count = request->spelled_token_count,
                                    .lines = request->lines,
                                    .ignore_eos = request->ignore_eos,
                                    .report_prompt = request->report_prompt,
                                    .notify = request->notify,
                                    .inspect_logits = request->inspect_logits,
                                    .context = request->context};
    const Vocabulary *vocabulary = &served->vocabulary;
    RequestGroup *group = generation->group =
        request->sibling ? request_group_retain(request->sibling->group)
                         : request_group_create(request, vocabulary->tokenizer, error);
    if (!group) return false;
    Request lasting = *request;
    lasting.max_tokens = max_tokens;
    lasting.biases = group->biases;
    lasting.dry.breakers = group->breakers;
    generation->chain = chain_plan(&lasting);

    Sequence *sequence = &generation->sequence;
    generation->root = request_root(request, served);
    if (!generation_take_sound(generation, request, error) ||
        !sequence_create(sequence, request->prompt, prompt_size, prompt_size + max_tokens,
                         served->cache, &generation->root, error)) {
        return false;
    }
    if (!generation_place_pictures(generation, request, error)) return false;
    sequence->is_whole = served->info->is_encoder;
    sequence->is_private = request->skips_cache;
    sequence->adapter = request->adapter;
    sequence->wants_scores = request->sound.wants_scores;
    sequence->second_part = served->model->main->tells_parts_apart ? (int)request->second_part : 0;
    sequence->pooling_start = (int)MIN(request->pooling_start, request->prompt_size - 1);
    if (served->info->forgets && !served->no_prefix_cache)
        mark_prompt(sequence, request->turn_start, served->vocabulary.tokenizer);
    uint64_t state = request->seed;
    sequence->seed = random_next(&state) + (uint64_t)request->choice;
    sequence->sampling = lasting.sampling;
    sequence->sampling.logprobs |= request->score_prompt;
    if (request->score_prompt ||
        (request->wants_readout && served->info->readout.kind == READOUT_TOKEN_VECTORS))
        sequence->wanted_position = 0;
    sequence->caller_id = request->caller;
    sequence->priority = request->priority;
    sequence->siblings = &group->siblings;
    sequence->takes_turns = request->wants_readout;
    if (served->speculates &&
        !ngram_drafter_create(&generation->ngram_drafter, sequence->token_capacity, error))
        return false;
    return steering_create(&generation->steering, &lasting, &group->bans, vocabulary, error) &&
           (!served->speculates || !request->grammar.size ||
            grammar_drafter_create(&generation->grammar_drafter, vocabulary->tokenizer,
                                   vocabulary->grammars, vocabulary->size, request->grammar,
                                   error)) &&
           detokenizer_create(&generation->detokenizer, group->stops, error);
}

Generation *generation_create(ServedModel *served, const Request *request, Error *error) {
    if (!request_check_purpose(request, served, error) ||
        !request_check(request, served->info, error))
        return NULL;
    Generation *generation = calloc(1, sizeof *generation);
    if (!generation) {
        error_memory(error);
        return NULL;
    }
    if (!generation_fill(generation, served, request, error)) {
        generation_free(generation);
        return NULL;
    }
    generation_measure(generation);
    return generation;
}

void generation_free(Generation *generation) {
    sequence_destroy(&generation->sequence);
    free(generation->sequence.pictures);
    free(generation->picture_names);
    free((void *)generation->request.sound.spectrogram);
    steering_free(&generation->steering);
    ngram_drafter_free(&generation->ngram_drafter);
    grammar_drafter_free(&generation->grammar_drafter);
    detokenizer_free(&generation->detokenizer);
    request_group_release(generation->group);
    progress_free(&generation->progress);
    progress_free(&generation->news);
    free(generation);
}

// ---- Memory ----

// What is set aside for tokens to come costs no memory until it is written.
void generation_measure(Generation *generation) {
    const Steering *steering = &generation->steering;
    const GrammarDrafter *ahead = &generation->grammar_drafter;
    const Detokenizer *detokenizer = &generation->detokenizer;
    generation->own_bytes = sizeof *generation + generation->sound_bytes +
                            sequence_bytes(&generation->sequence, generation->served->cache) +
                            steering->arena.used_bytes + matcher_own_bytes(steering->matcher) +
                            matcher_own_bytes(ahead->matcher) + ahead->masks.capacity +
                            ngram_drafter_bytes(&generation->ngram_drafter) +
                            detokenizer->held.capacity +
                            detokenizer->stops.count * sizeof *detokenizer->matched_sizes;
}

size_t generation_held_bytes(const Generation *generation) {
    const RequestGroup *group = generation->group;
    return generation->own_bytes + generation->unread_bytes +
           group->arena.used_bytes / (size_t)group->reference_count +
           matcher_shared_bytes(generation->steering.matcher) +
           matcher_shared_bytes(generation->grammar_drafter.matcher);
}

// ---- On the engine's thread ----

void generation_start(Generation *generation) {
    Error *error = &generation->progress.error;
    generation->has_started = true;
    if (!steering_start(&generation->steering, &generation->sequence, error)) {
        generation->progress.finish = FINISH_ERROR;
    }
}

static bool tokens_include(const int32_t *tokens, size_t count, int32_t token) {
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] == token) return true;
    }
    return false;
}

static bool generation_ends_at(Generation *generation, int32_t token) {
    const Tokenizer *tokenizer = generation->served->vocabulary.tokenizer;
    // Nothing can follow an end token in a grammar.
    bool ignores_end = generation->request.ignore_eos && !generation->steering.matcher;
    if (tokenizer && !ignores_end && tokenizer_is_end(tokenizer, token)) return true;
    return tokens_include(generation->group->stop_tokens, generation->request.stop_token_count,
                          token) &&
           steering_may_end(&generation->steering);
}

static Text generation_piece(const Generation *generation, int32_t token) {
    const Tokenizer *tokenizer = generation->served->vocabulary.tokenizer;
    if (!tokenizer) return TEXT("");
    bool silent = tokenizer_is_control(tokenizer, token) &&
                  !tokens_include(generation->group->spelled_tokens,
                                  generation->request.spelled_token_count, token);
    return silent ? TEXT("") : tokenizer_piece(tokenizer, token);
}

// Adds the text of a token that the steering is past. Returns the index of a stop, or -1.
static int generation_add_text(Generation *generation, Text piece, bool may_stop) {
    Steering *steering = &generation->steering;
    Buffer *out = &generation->progress.text;
    size_t thought_size = MIN(steering->thought_size, piece.size);
    if (thought_size)
        detokenizer_add(&generation->detokenizer, text_slice(piece, 0, thought_size), STOPPABLE_NO,
                        out);
    Stoppable stoppable = STOPPABLE_NO;
    if (may_stop && steering_may_stop(steering))
        stoppable =
            steering->thinking_state == THINKING_AHEAD ? STOPPABLE_UNDECIDED : STOPPABLE_YES;
    return detokenizer_add(&generation->detokenizer, text_slice(piece, thought_size, piece.size),
                           stoppable, out);
}

// A token that was `forced` is in the sequence already, and the steering is past it.
static FinishReason generation_add_token(Generation *generation, int32_t token, bool forced) {
    Progress *progress = &generation->progress;
    Steering *steering = &generation->steering;
    Detokenizer *detokenizer = &generation->detokenizer;
    if (!forced && generation_ends_at(generation, token)) {
        detokenizer_finish(detokenizer, &progress->text);
        return FINISH_STOP;
    }
    bool may_stop = !forced && detokenizer->stops.count &&
                    (int)progress->generated_count > generation->request.min_tokens &&
                    steering_may_stop(steering);
    if (!forced && !steering_advance(steering, token, &progress->error)) return FINISH_ERROR;
    Text piece = generation_piece(generation, token);
    bool is_cut = line_limit_cut(&generation->request.lines, &piece,
                                 progress->last_token_seconds - progress->first_token_seconds);
    progress->stop_index = generation_add_text(generation, piece, may_stop);
    if (progress->stop_index >= 0) return FINISH_STOP;
    if (is_cut || progress->generated_count == (size_t)generation->request.max_tokens) {
        detokenizer_finish(detokenizer, &progress->text);
        return FINISH_LENGTH;
    }
    if (forced) return FINISH_NONE;
    sequence_append(&generation->sequence, token);
    if (detokenizer->unfinished.size) return FINISH_NONE; // thinking is not closed in mid-character
    return steering_close_thinking(steering, &generation->sequence, &progress->error)
               ? FINISH_NONE
               : FINISH_ERROR;
}

bool generation_add_sample(Generation *generation, const Sample *sample, double seconds) {
    Progress *progress = &generation->progress;
    if (sample->token == SAMPLE_NONE_ALLOWED) {
        progress->finish = FINISH_ERROR;
        return error_set(&progress->error, ERROR_INVALID,
                         "the biases ban every token that could come next");
    }
    buffer_append(&progress->samples, sample, sizeof *sample);
    if (!progress->generated_count++) progress->first_token_seconds = seconds;
    progress->last_token_seconds = seconds;
    return true;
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
    } else if (generation_add_sample(generation, sample, seconds)) {
        bool forced = position + 1 < generation->sequence.token_count;
        progress->finish = generation_add_token(generation, sample->token, forced);
    }
}

bool generation_add_readout(Generation *generation, Device *device, int row) {
    const Model *model = generation->served->model;
    Progress *progress = &generation->progress;
    float *values = buffer_extend(&progress->readout, model->readout.width * sizeof(float));
    bool ok = values ? device->functions->read(device, model->main->readout, row, values) ||
                           error_set(&progress->error, ERROR_DEVICE, "%s has faulted", device->name)
                     : error_memory(&progress->error);
    for (int i = 0; ok && i < model->readout.width; i++)
        ok = isfinite(values[i]) ||
             error_set(&progress->error, ERROR_SYSTEM,
                       "the model's results are not finite numbers; its weights may be damaged");
    if (!ok) progress->finish = FINISH_ERROR;
    return ok;
}

void generation_read_out(Generation *generation, Device *device, int position, int output,
                         double seconds) {
    Progress *progress = &generation->progress;
    bool ok = generation_add_readout(generation, device, output);
    if (ok && (size_t)position + 1 < generation->request.prompt_size) return;
    progress->first_token_seconds = progress->last_token_seconds = seconds;
    if (ok) progress->finish = FINISH_LENGTH;
}
