#include "engine/steps/runner.h"

#include "base/common.h"

bool runner_create(Runner *runner, Scheduler *scheduler, const ServedModel *served, Error *error) {
    *runner = (Runner){scheduler, .logits = served->model->main->logits};
    return chain_scratch_create(&runner->scratch, served->vocabulary.size,
                                served->info->context_size, error);
}

void runner_destroy(Runner *runner) {
    chain_scratch_free(&runner->scratch);
    buffer_free(&runner->steers);
}

// ---- Submitting ----

static int run_draw_count(const Run *run) {
    return run->output_count ? 1 + run_draft_count(run) : 0;
}

static bool runner_steer(Runner *runner, Step *step, Error *error) {
    Batch *batch = &step->batch;
    size_t steer_bytes = (1 + (size_t)batch->output_count) * sizeof(Steer), most = 0;
    for (int i = 0; i < batch->run_count; i++)
        most +=
            run_draw_count(&batch->runs[i]) * step_generation(step, i)->steering.most_adjustments;
    buffer_truncate(&runner->steers, 0);
    Steer *steer = buffer_extend(&runner->steers, steer_bytes + most * sizeof(Adjustment));
    if (!steer) {
        buffer_free(&runner->steers);
        return error_memory(error);
    }
    Adjustment *room = (Adjustment *)(runner->steers.data + steer_bytes);
    for (int i = 0; i < batch->run_count; i++) {
        Run *run = &batch->runs[i];
        Generation *generation = step_generation(step, i);
        Steering *steering = &generation->steering;
        run->steers = steer;
        repeats_settle(&steering->repeats, run->tokens, run->token_count);
        for (int k = 0; k < run_draw_count(run); k++, room += steer++->adjustment_count) {
            *steer = generation->chain.is_on_host
                         ? (Steer){0}
                         : steering_adjust(steering, STEERING_ALL, run->tokens,
                                           run->token_count + k, room, &runner->scratch.repeats);
            steer->allowed = k && steering->matcher
                                 ? grammar_drafter_mask(&generation->grammar_drafter, k - 1)
                                 : steering->allowed;
        }
    }
    return true;
}

bool runner_submit(Runner *runner, Step *step, Profile *profile, Error *error) {
    runner->submit_seconds = clock_seconds();
    for (int i = 0; i < step->batch.run_count; i++) {
        Progress *progress = &step_generation(step, i)->progress;
        if (!progress->start_seconds) progress->start_seconds = runner->submit_seconds;
    }
    return runner_steer(runner, step, error) &&
           runner->device->functions->submit(runner->device, &step->batch, profile, error);
}

// ---- Collecting ----

static int batch_row_index(const Batch *batch, const Row *row) {
    int index = row->position - row->run->position;
    for (const Run *run = batch->runs; run < row->run; run++) index += run->row_count;
    return index;
}

// Gives the generation the sample of one of its run's outputs. Where the host draws, that takes the
// place of the device's draw, so the rows of a draft that has failed cost it nothing.
static void runner_accept_row(Runner *runner, Generation *generation, const Row *row,
                              const Sample *sample, double seconds) {
    if (!generation_draws_on_host(generation) || sample->token < 0 || row_next_token(row) >= 0) {
        generation_accept(generation, row->position, sample, seconds);
        return;
    }
    Device *device = runner->device;
    int output = (int)(sample - runner->scheduler->step->batch.samples);
    if (!device->functions->read(device, runner->logits, output, runner->scratch.logits)) {
        error_set(&generation->progress.error, ERROR_DEVICE, "%s has faulted", device->name);
        generation->progress.finish = FINISH_ERROR;
        return;
    }
    if (generation->request.sound.spectrogram) {
        if (generation_hear(generation, row, runner->scratch.logits, seconds) &&
            row->run->wants_scores)
            generation_add_readout(generation, device,
                                   batch_row_index(&runner->scheduler->step->batch, row));
        return;
    }
    Sample drawn = *sample;
    chain_draw(&generation->chain, &generation->steering, row, row_steer(row).allowed,
               &runner->scratch, &drawn);
    generation_accept(generation, row->position, &drawn, seconds);
}

// A row of a draft counts if the sampler has picked that very token, and nothing else was added.
static void runner_accept_draft(Runner *runner, Generation *generation, const Run *run,
                                const Sample *samples, double seconds) {
    Sequence *sequence = &generation->sequence;
    int kept_count = 0;
    for (int position = run->token_count - 1;; position++, kept_count++) {
        bool is_last = kept_count == run_draft_count(run);
        int32_t drafted = is_last ? -1 : sequence->tokens[position + 1]; // which is now overwritten
        runner_accept_row(runner, generation, &(Row){run, position}, &samples[kept_count], seconds);
        if (generation->progress.finish || sequence->token_count != position + 2 ||
            sequence->tokens[position + 1] != drafted)
            break;
    }
    generation->kept_draft_count = kept_count;
    generation->progress.drafted_count += (size_t)run_draft_count(run);
    generation->progress.kept_draft_count += (size_t)kept_count;
}

static void runner_accept(Runner *runner, Generation *generation, const Run *run,
                          const Sample *samples, double seconds) {
    Progress *progress = &generation->progress;
    int end = run->position + run->row_count;
    progress->cached_count = (size_t)generation->sequence.cached_count;
    progress->computed_count =
        MAX(progress->computed_count, MIN((size_t)end, generation->request.prompt_size));
    if (run_draft_count(run)) {
        runner_accept_draft(runner, generation, run, samples, seconds);
        return;
    }
    int first_output = (int)(samples - runner->scheduler->step->batch.samples);
    for (int i = 0; i < run->output_count && !progress->finish; i++) {
        Row row = {run, end - run->output_count + i};
        if (generation->request.wants_readout) {
            generation_read_out(generation, runner->device, row.position, first_output + i,
                                seconds);
        } else {
            runner_accept_row(runner, generation, &row, &samples[i], seconds);
        }
    }
}

bool runner_collect(Runner *runner, double *seconds, Error *error) {
    Step *step = runner->scheduler->step;
    Device *device = runner->device;
    if (device->functions->wait && !device->functions->wait(device, &step->batch, error))
        return false;
    double end_seconds = clock_seconds();
    *seconds = end_seconds - runner->submit_seconds;
    const Sample *samples = step->batch.samples;
    for (int i = 0; i < step->batch.run_count; samples += step->batch.runs[i++].output_count) {
        Generation *generation = step_generation(step, i);
        if (generation)
            runner_accept(runner, generation, &step->batch.runs[i], samples, end_seconds);
    }
    return true;
}

void runner_commit(Runner *runner) {
    const Step *step = runner->scheduler->step;
    scheduler_commit(runner->scheduler);
    for (int i = 0; i < step->batch.run_count; i++) {
        Generation *generation = step_generation(step, i);
        if (generation && run_draft_count(&step->batch.runs[i]))
            scheduler_commit_draft(runner->scheduler, &generation->sequence, &step->batch.runs[i],
                                   generation->kept_draft_count);
    }
}
