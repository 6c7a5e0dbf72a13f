#include "engine/steps/draft_runner.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/common.h"

// A smaller model is less sure than the larger one, and agrees with it more if it draws cooler.
#define DRAFT_MODEL_COOLING 0.6f

enum { REMEMBERED_GUESSES = 32 }; // of one generation

bool draft_runner_create(DraftRunner *runner, const ServedModel *served, Scheduler *scheduler,
                         Error *error) {
    *runner = (DraftRunner){served, scheduler, served->info->drafter};
    if (!runner->kind) return true;
    size_t count = (size_t)scheduler->parallel;
    runner->streams = calloc(count, sizeof(DraftStream));
    runner->tokens = calloc((size_t)scheduler->capacity.row_count, sizeof(int32_t));
    bool ok = runner->streams && runner->tokens &&
              repeat_scratch_create(&runner->scratch, served->vocabulary.size,
                                    served->info->context_size);
    for (DraftBatch *own = runner->batches; own < runner->batches + 2; own++) {
        *own =
            (DraftBatch){{calloc(count, sizeof(Run)), .samples = calloc(count, sizeof(Sample)),
                          .first_op = served->model->main->program.second_pass_op, .is_new = true},
                         calloc(count, sizeof(DraftStream *))};
        ok = ok && own->batch.runs && own->batch.samples && own->streams;
    }
    return ok || error_memory(error);
}

void draft_runner_destroy(DraftRunner *runner) {
    for (DraftBatch *own = runner->batches; own < runner->batches + 2; own++) {
        free(own->batch.runs);
        free(own->batch.samples);
        free(own->streams);
    }
    free(runner->streams);
    free(runner->tokens);
    repeat_scratch_free(&runner->scratch);
    buffer_free(&runner->adjustments);
}

// Whether a row takes the token after its own position.
static bool takes_next_token(DraftKind kind) {
    return draft_is_head(kind) && draft_has_own_kv(kind);
}

// ---- What pays ----

static bool has_temperature(const Generation *generation) {
    return generation->sequence.sampling.temperature > 0;
}

Terms draft_runner_terms(const DraftRunner *runner, const Sequence *sequence, double rate) {
    return (Terms){rate, costs_token_seconds(&runner->costs), costs_row_seconds(&runner->costs),
                   sequence->states.page_count ? sequence_pending_count(sequence) : 0};
}

double draft_runner_rate(const DraftRunner *runner, const Generation *generation) {
    return tally_rate(&generation->guesses.tally,
                      calibration_rate(&runner->calibrations[has_temperature(generation)]));
}

// What guess `index` would save, whether it is known yet or not.
static double guess_gain(const DraftRunner *runner, const Generation *generation, int index) {
    const Guesses *guesses = &generation->guesses;
    const Calibration *calibration = &runner->calibrations[has_temperature(generation)];
    Terms terms =
        draft_runner_terms(runner, &generation->sequence, draft_runner_rate(runner, generation));
    double before = 1, own = 1;
    for (int i = 0; i <= index; i++) {
        before *= own;
        own = i < guesses->count ? calibration_chance(calibration, guesses->confidences[i])
                                 : terms.rate;
    }
    return terms_gain(&terms, index, before, own);
}

int draft_runner_worthwhile_count(const DraftRunner *runner, const Generation *generation) {
    int count = MIN(generation->guesses.count, runner->served->drafts.least_count);
    while (count < generation->guesses.count && guess_gain(runner, generation, count) > 0) count++;
    return count;
}

void draft_runner_judge(DraftRunner *runner, Generation *generation) {
    Guesses *guesses = &generation->guesses;
    Sequence *sequence = &generation->sequence;
    int known_count = MIN(guesses->count, sequence->token_count - guesses->start);
    for (int i = 0; i < known_count; i++) {
        bool is_hit = sequence->tokens[guesses->start + i] == guesses->tokens[i];
        tally_add(&guesses->tally, is_hit, REMEMBERED_GUESSES);
        calibration_add(&runner->calibrations[has_temperature(generation)], guesses->confidences[i],
                        is_hit);
        if (!is_hit) break;
        // To make its next guess, a draft model has computed this one. It needs the last token's
        // row again, since that makes the first guess of the next draft.
        if (runner->kind == DRAFT_MODEL && i + 1 < known_count) sequence->followed_count++;
    }
    guesses->count = 0;
}

// ---- Batches ----

static DraftBatch *next_batch(DraftRunner *runner) {
    return &runner->batches[runner->submitted_count % 2];
}

static void batch_clear(DraftBatch *own) {
    own->batch.run_count = own->batch.row_count = own->batch.output_count = 0;
}

// The token that the row at `position` takes, as far as the sequence or the guesses have it. One
// that the drafter does not know, or that has ended the answer, only makes for worse guesses.
static int32_t stream_token(const DraftRunner *runner, const DraftStream *stream, int position) {
    const Sequence *sequence = stream->sequence;
    int index = position - sequence->token_count;
    int32_t token = index < 0            ? sequence->tokens[position]
                    : stream->generation ? stream->generation->guesses.tokens[index]
                                         : 0;
    return token < runner->served->model->main->draft.vocabulary_size ? token : 0;
}

// Adds the rows that take the tokens from position `start` up to `end`. If `guesses`, the last one
// guesses the token at `end`.
static void batch_add_run(DraftRunner *runner, DraftStream *stream, int start, int end,
                          int recalled_row, bool guesses) {
    DraftBatch *own = next_batch(runner);
    Batch *batch = &own->batch;
    Run *run = &batch->runs[batch->run_count++];
    int32_t *tokens = runner->tokens + batch->row_count;
    bool is_assistant = runner->kind == DRAFT_ASSISTANT;
    *run = *stream->run;
    run->position =
        is_assistant ? stream->run->token_count - 1 : start - takes_next_token(runner->kind);
    run->row_count = end - start, run->output_count = guesses;
    assert(run->row_count > 0);
    run->draw_shift = start - run->position, run->recalled_row = recalled_row;
    run->tokens = tokens, run->token_start = run->position;
    run->causal = !is_assistant, run->ahead_count = is_assistant ? -1 : 0;
    if (runner->kind == DRAFT_MODEL) run->picture_count = 0;
    if (stream->asked_count) run->state_before = run->state_after;
    bool is_under_way = guesses && stream->asked_count > stream->generation->guesses.count;
    run->earlier_output = is_under_way ? 1 + stream->generation->guesses.feature_row : 0;
    run->token_count = is_under_way ? run->position : run->position + run->row_count;
    for (int i = 0; !is_under_way && i < run->row_count; i++)
        tokens[i] = stream_token(runner, stream, start + i);
    batch->row_count += run->row_count;
    if (!guesses) return;
    run->sampling.logprobs = true, run->sampling.top_count = 0;
    if (runner->kind == DRAFT_MODEL) run->sampling.temperature *= DRAFT_MODEL_COOLING;
    run->steers = &stream->steer;
    // The drafter leaves the hidden state for its next guess in the row of the output's number.
    stream->generation->guesses.feature_row = batch->output_count;
    stream->batch = runner->submitted_count;
    stream->asked_count++;
    own->streams[batch->output_count++] = stream;
}

static bool batch_submit(DraftRunner *runner, Error *error) {
    DraftBatch *own = next_batch(runner);
    own->is_usual = own->batch.row_count <= 2 * own->batch.output_count;
    if (!runner->device->functions->submit(runner->device, &own->batch, NULL, error)) return false;
    runner->submitted_count++;
    return true;
}

static void stream_take_guess(const DraftRunner *runner, DraftStream *stream,
                              const Sample *sample) {
    if (!stream->generation) return;
    const Vocabulary *vocabulary = &runner->served->vocabulary;
    Guesses *guesses = &stream->generation->guesses;
    bool is_token = sample->token >= 0 && sample->token < vocabulary->size;
    if (is_token) {
        guesses->tokens[guesses->count] = sample->token;
        guesses->confidences[guesses->count++] = expf(sample->logprob);
    }
    if (!is_token ||
        (vocabulary->tokenizer && tokenizer_is_end(vocabulary->tokenizer, sample->token)))
        stream->generation = NULL;
}

// `*start_seconds` is when the device began with the batch, and becomes when it ended.
static bool batch_collect(DraftRunner *runner, double *start_seconds, Error *error) {
    DraftBatch *own = &runner->batches[runner->collected_count++ % 2];
    Device *device = runner->device;
    bool ok = !device->functions->wait || device->functions->wait(device, &own->batch, error);
    double end_seconds = clock_seconds();
    if (own->batch.output_count)
        costs_note_pass(&runner->costs, end_seconds - *start_seconds, own->is_usual);
    *start_seconds = end_seconds;
    for (int i = 0; ok && i < own->batch.output_count; i++)
        stream_take_guess(runner, own->streams[i], &own->batch.samples[i]);
    batch_clear(own);
    return ok;
}

static bool batch_run(DraftRunner *runner, Error *error) {
    double start_seconds = clock_seconds();
    return !next_batch(runner)->batch.row_count ||
           (batch_submit(runner, error) && batch_collect(runner, &start_seconds, error));
}

// Lists the step's runs. Those that guess are steered as their next token is.
static bool runner_list_streams(DraftRunner *runner, bool may_guess, Error *error) {
    const Step *step = runner->scheduler->step;
    size_t most = 0;
    runner->stream_count = step->batch.run_count;
    runner->submitted_count = runner->collected_count = 0;
    batch_clear(&runner->batches[0]), batch_clear(&runner->batches[1]);
    for (int i = 0; i < runner->stream_count; i++) {
        Generation *generation = may_guess ? (Generation *)step->sequences[i] : NULL;
        if (generation && !generation->guesses.is_wanted) generation = NULL;
        runner->streams[i] =
            (DraftStream){&step->batch.runs[i], step->sequences[i], generation, .batch = -1};
        most += generation ? generation->steering.most_adjustments : 0;
    }
    // A mask and the tokens of adjustments hold only for the model's own vocabulary.
    if (runner->served->model->main->draft.vocabulary_size != runner->served->vocabulary.size)
        return true;
    buffer_truncate(&runner->adjustments, 0);
    Adjustment *room = buffer_extend(&runner->adjustments, (1 + most) * sizeof *room);
    if (!room) {
        buffer_free(&runner->adjustments);
        return error_memory(error);
    }
    for (DraftStream *stream = runner->streams; stream < runner->streams + runner->stream_count;
         room += stream++->steer.adjustment_count) {
        if (!stream->generation) continue;
        const Steering *steering = &stream->generation->steering;
        stream->steer = steering_adjust(steering, STEERING_ALL, stream->sequence->tokens,
                                        stream->sequence->token_count, room, &runner->scratch);
        stream->steer.allowed = steering->allowed;
    }
    return true;
}

// ---- Following ----

// Has a draft model compute the sequence up to `end`, now or with the next batch.
static bool stream_catch_up(DraftRunner *runner, DraftStream *stream, int end, Error *error) {
    int *start = &stream->sequence->followed_count;
    while (*start < end) {
        int room = runner->scheduler->capacity.row_count - next_batch(runner)->batch.row_count;
        int count = MIN(end - *start, room);
        if (count) batch_add_run(runner, stream, *start, *start + count, 0, false);
        *start += count;
        if (*start < end && !batch_run(runner, error)) return false;
    }
    return true;
}

// One past the run's last row that counts.
static int run_kept_end(const Run *run, const Sequence *sequence) {
    return run_draft_count(run)
               ? run->token_count + ((const Generation *)sequence)->kept_draft_count
               : run->position + run->row_count;
}

bool draft_runner_must_follow(const DraftRunner *runner) {
    const Step *step = runner->scheduler->step;
    for (int i = 0; runner->kind == DRAFT_MODEL && i < step->batch.run_count; i++) {
        const Run *run = &step->batch.runs[i];
        if (step->sequences[i] &&
            sequence_must_follow(step->sequences[i], &runner->scheduler->cache,
                                 run->position + run->row_count))
            return true;
    }
    return takes_next_token(runner->kind);
}

bool draft_runner_follow(DraftRunner *runner, bool is_forecast, Error *error) {
    DraftKind kind = runner->kind;
    runner->step_count++;
    if (!kind || kind == DRAFT_SELF) return true;
    if (!runner_list_streams(runner, !is_forecast && takes_next_token(kind), error)) return false;
    for (int i = 0, first_row = 0; i < runner->stream_count;
         first_row += runner->streams[i++].run->row_count) {
        DraftStream *stream = &runner->streams[i];
        if (!stream->sequence) continue;
        int start = stream->run->position, end = run_kept_end(stream->run, stream->sequence);
        if (kind == DRAFT_MODEL) {
            if (sequence_must_follow(stream->sequence, &runner->scheduler->cache, end) &&
                !stream_catch_up(runner, stream, end, error))
                return false;
            continue;
        }
        bool is_at_end = end + 1 == stream->sequence->token_count;
        if (!is_forecast && is_at_end) {
            Guesses *guesses = &((Generation *)stream->sequence)->guesses;
            guesses->start = end + 1;
            guesses->feature_row = first_row + end - 1 - start;
            guesses->feature_step = runner->step_count;
        }
        if (!is_at_end) stream->generation = NULL;
        if (takes_next_token(kind))
            batch_add_run(runner, stream, start + 1, end + 1, first_row, stream->generation);
    }
    return batch_run(runner, error);
}

// ---- Guessing ----

bool draft_runner_is_ready(const DraftRunner *runner, const Generation *generation) {
    const Guesses *guesses = &generation->guesses;
    return !draft_is_head(runner->kind) || (guesses->feature_step == runner->step_count &&
                                            guesses->start == generation->sequence.token_count &&
                                            (guesses->count || !takes_next_token(runner->kind)));
}

// What the stream's next guess would save; 0 if it makes no more.
static double stream_gain(const DraftRunner *runner, const DraftStream *stream) {
    if (!stream->generation || stream->asked_count >= run_draft_count(stream->run) ||
        stream->batch != runner->submitted_count - 1)
        return 0;
    if (stream->asked_count < runner->served->drafts.least_count) return INFINITY;
    if (!costs_hold_for(&runner->costs, runner->stream_count)) return 0;
    if (!stream->asked_count && costs_allow_probe(&runner->costs)) return INFINITY;
    return fmax(0, guess_gain(runner, stream->generation, stream->asked_count));
}

// The position of the first token that the stream's next run takes.
static int stream_start(const DraftRunner *runner, const DraftStream *stream) {
    int last = stream->run->token_count - 1;
    if (stream->asked_count || draft_is_head(runner->kind)) return last + stream->asked_count;
    return runner->kind == DRAFT_SELF ? stream->run->position : stream->sequence->followed_count;
}

// Fills the next batch with one more guess for each stream that gains, if together they pay for it.
static bool runner_plan_guesses(DraftRunner *runner) {
    DraftStream *end = runner->streams + runner->stream_count;
    double gain_seconds = 0;
    for (DraftStream *stream = runner->streams; stream < end; stream++)
        gain_seconds += stream_gain(runner, stream);
    if (gain_seconds <= costs_pass_seconds(&runner->costs)) return false;
    for (DraftStream *stream = runner->streams; stream < end; stream++) {
        if (stream_gain(runner, stream) == 0) continue;
        if (stream->asked_count) stream->steer.allowed = NULL;
        int token_count = stream->run->token_count;
        batch_add_run(runner, stream, stream_start(runner, stream),
                      token_count + stream->asked_count, stream->generation->guesses.feature_row,
                      true);
        if (runner->kind == DRAFT_MODEL) stream->sequence->followed_count = token_count;
    }
    return true;
}

// Leaves each stream as if it had been in the last batch. If a draft model's first batch would have
// too many rows, it catches up first.
static bool runner_start_guessing(DraftRunner *runner, Error *error) {
    DraftStream *end = runner->streams + runner->stream_count;
    int row_count = 0;
    for (DraftStream *stream = runner->streams; stream < end; stream++) {
        if (!run_draft_count(stream->run)) stream->generation = NULL;
        if (!stream->generation) continue;
        Guesses *guesses = &stream->generation->guesses;
        if (!takes_next_token(runner->kind)) guesses->count = 0;
        guesses->start = stream->run->token_count;
        stream->asked_count = guesses->count;
        row_count += guesses->start - stream_start(runner, stream);
    }
    bool is_far = runner->kind == DRAFT_MODEL && row_count > runner->scheduler->capacity.row_count;
    for (DraftStream *stream = runner->streams; is_far && stream < end; stream++) {
        if (stream->generation &&
            !stream_catch_up(runner, stream, stream->run->token_count - 1, error))
            return false;
    }
    if (!batch_run(runner, error)) return false;
    for (DraftStream *stream = runner->streams; stream < end; stream++)
        stream->batch = runner->submitted_count - 1;
    return true;
}

bool draft_runner_guess(DraftRunner *runner, Error *error) {
    if (!runner_list_streams(runner, true, error) || !runner_start_guessing(runner, error))
        return false;
    int most_under_way = runner->device->functions->wait ? 2 : 1;
    double start_seconds = clock_seconds();
    for (bool ok = true;;) {
        while (ok && runner->submitted_count - runner->collected_count < most_under_way &&
               runner_plan_guesses(runner))
            ok = batch_submit(runner, error);
        if (runner->collected_count == runner->submitted_count) return ok;
        ok = batch_collect(runner, &start_seconds, ok ? error : &(Error){0}) && ok;
    }
}
