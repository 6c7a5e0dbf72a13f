#include "engine/steps/drafts.h"

#include <math.h>

#include "base/common.h"

// Between two steps, masks may take as long as the last step did, and at least this long.
#define LEAST_MASK_SECONDS 0.0005

// An n-gram draft is made only once its source has come true, so it mostly holds.
#define PRIOR_NGRAM_RATE 0.8
enum { REMEMBERED_NGRAMS = 32 };

// ---- Masks ----

static void drafts_charge(Drafts *drafts, Generation *generation, double start_seconds) {
    double seconds = clock_seconds() - start_seconds;
    generation->group->mask_seconds += seconds;
    drafts->spent_seconds += seconds;
}

static void drafts_find_mask(Drafts *drafts, Generation *generation) {
    double start_seconds = clock_seconds();
    bool ok = steering_find_mask(&generation->steering, &generation->progress.error);
    drafts_charge(drafts, generation, start_seconds);
    generation->sequence.is_paused = !ok;
    if (!ok) generation->progress.finish = FINISH_ERROR;
}

// Each running sequence earns its group an equal part of the time for masks. A group that is a
// whole step's time in debt gets no mask, and its sequences sit steps out; so do all that come
// after twice that time. A mask makes a grammar grow, so a long queue gets none.
bool drafts_find_masks(Drafts *drafts, const Scheduler *scheduler) {
    drafts->allowed_seconds = MAX(drafts->step_seconds, LEAST_MASK_SECONDS);
    drafts->spent_seconds = 0;
    bool has_worked = false;
    int places_left = scheduler->parallel;
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) {
        Generation *generation = (Generation *)sequence;
        double *debt_seconds = &generation->group->mask_seconds;
        if (sequence->running)
            *debt_seconds =
                MAX(0, *debt_seconds - drafts->allowed_seconds / scheduler->running_count);
        sequence->is_paused = steering_lacks_mask(&generation->steering);
        if (places_left-- <= 0 || !sequence->is_paused ||
            *debt_seconds >= drafts->allowed_seconds ||
            drafts->spent_seconds >= 2 * drafts->allowed_seconds)
            continue;
        drafts_find_mask(drafts, generation);
        has_worked = true;
    }
    return has_worked;
}

// ---- Choosing ----

static int draft_room(const Scheduler *scheduler, const Generation *generation) {
    const Sequence *sequence = &generation->sequence;
    const ServedModel *served = generation->served;
    if (!served->speculates || !sequence->running || !generation->progress.generated_count)
        return 0;
    int most = MIN(served->drafts.most_count ?: MOST_DRAFT_TOKENS, MOST_DRAFT_TOKENS);
    return MAX(0, MIN(MIN(most, scheduler->draft_rows - scheduler->running_count),
                      sequence->token_capacity - sequence->token_count - 1));
}

// While few streams run, one token is drafted whatever it costs, so that the costs stay known.
static Payoff drafts_weigh_ngrams(const Drafts *drafts, const Scheduler *scheduler,
                                  Generation *generation, int room) {
    const Sequence *sequence = &generation->sequence;
    if (generation->served->drafts.no_ngrams) return (Payoff){0};
    int most = MIN(room, ngram_drafter_follow(&generation->ngram_drafter, sequence->tokens,
                                              sequence->token_count));
    Terms terms = draft_runner_terms(&drafts->runner, sequence,
                                     tally_rate(&generation->ngram_tally, PRIOR_NGRAM_RATE));
    Payoff payoff = terms_best(&terms, 0, most);
    if (scheduler->running_count < DRAFT_STEP_ROWS) payoff.count = MAX(payoff.count, MIN(most, 1));
    return payoff;
}

// All streams share the learned drafter's batches.
static Payoff drafts_weigh_learned(const Drafts *drafts, const Scheduler *scheduler,
                                   const Generation *generation, int room) {
    const DraftRunner *runner = &drafts->runner;
    if (!runner->kind) return (Payoff){0};
    if (generation->served->drafts.least_count) return (Payoff){room, INFINITY};
    // This keeps the step from overlapping with another, so that it is timed.
    if (!costs_hold_for(&runner->costs, scheduler->running_count)) return (Payoff){1};
    Terms terms =
        draft_runner_terms(runner, &generation->sequence, draft_runner_rate(runner, generation));
    Payoff payoff =
        terms_best(&terms, costs_pass_seconds(&runner->costs) / scheduler->running_count, room);
    payoff.count = MAX(payoff.count, costs_allow_probe(&runner->costs));
    return payoff;
}

typedef struct {
    int count;
    bool is_learned;
} Choice;

// How far the learned drafter goes is up to its confidence, so it asks for all the rows there are.
static Choice drafts_choose(const Drafts *drafts, const Scheduler *scheduler,
                            Generation *generation, bool may_learn) {
    int room = draft_room(scheduler, generation);
    if (!room) return (Choice){0};
    Payoff ngrams = drafts_weigh_ngrams(drafts, scheduler, generation, room);
    Payoff learned =
        may_learn ? drafts_weigh_learned(drafts, scheduler, generation, room) : (Payoff){0};
    bool is_learned =
        learned.count && (!ngrams.count || learned.gain_seconds > ngrams.gain_seconds);
    return (Choice){is_learned ? room : ngrams.count, is_learned};
}

// Returns the draft's length under the generation's grammar, if it has one. The masks of drafts get
// what is left of half the time.
static int drafts_apply_grammar(Drafts *drafts, Generation *generation, int count, int most) {
    if (!generation->grammar_drafter.matcher || !most) return count;
    const Sequence *sequence = &generation->sequence;
    double left_seconds =
        drafts->allowed_seconds / 2 - MAX(drafts->spent_seconds, generation->group->mask_seconds);
    double start_seconds = clock_seconds();
    count = grammar_drafter_draft(&generation->grammar_drafter, generation->steering.matcher,
                                  generation->steering.allowed,
                                  (Draft){sequence->tokens, sequence->token_count, count, most},
                                  start_seconds + left_seconds);
    drafts_charge(drafts, generation, start_seconds);
    return count;
}

void drafts_offer(Drafts *drafts, const Scheduler *scheduler) {
    bool has_prompt = scheduler_reads_prompt(scheduler);
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) {
        Generation *generation = (Generation *)sequence;
        bool may_draft = !has_prompt && !sequence->is_paused;
        Choice choice = may_draft
                            ? drafts_choose(drafts, scheduler, generation,
                                            draft_runner_is_ready(&drafts->runner, generation))
                            : (Choice){0};
        sequence->draft_count = choice.count;
        generation->guesses.is_wanted = choice.is_learned;
        generation->has_ngram_draft = choice.count && !choice.is_learned;
        if (!may_draft || choice.is_learned) continue;
        ngram_drafter_write(&generation->ngram_drafter, sequence->tokens, choice.count);
        sequence->draft_count = drafts_apply_grammar(drafts, generation, choice.count,
                                                     draft_room(scheduler, generation));
    }
}

bool drafts_guess(Drafts *drafts, Scheduler *scheduler, Error *error) {
    const Step *step = scheduler->step;
    double start_seconds = clock_seconds();
    if (!drafts->runner.kind) return true;
    if (!draft_runner_guess(&drafts->runner, error)) return false;
    for (int i = 0; i < step->batch.run_count; i++) {
        Generation *generation = (Generation *)step->sequences[i];
        Sequence *sequence = &generation->sequence;
        int most = run_draft_count(&step->batch.runs[i]);
        if (!most || !generation->guesses.is_wanted) continue;
        int count = draft_runner_worthwhile_count(&drafts->runner, generation);
        memcpy(sequence->tokens + sequence->token_count, generation->guesses.tokens,
               count * sizeof(int32_t));
        scheduler_cut_draft(scheduler, i, drafts_apply_grammar(drafts, generation, count, most));
    }
    drafts->guessing_seconds = clock_seconds() - start_seconds;
    return true;
}

bool drafts_allow_look_ahead(const Drafts *drafts, const Scheduler *scheduler) {
    const Step *step = scheduler->step;
    for (int i = 0; i < step->batch.run_count; i++) {
        Generation *generation = (Generation *)step->sequences[i];
        if (generation && drafts_choose(drafts, scheduler, generation, true).count) return false;
    }
    return !draft_runner_must_follow(&drafts->runner);
}

// ---- After a step ----

static void drafts_judge_ngrams(Generation *generation, int draft_count) {
    int kept_count = generation->kept_draft_count;
    ngram_drafter_judge(&generation->ngram_drafter, kept_count > 0);
    for (int i = 0; i < MIN(kept_count + 1, draft_count); i++)
        tally_add(&generation->ngram_tally, i < kept_count, REMEMBERED_NGRAMS);
}

bool drafts_follow(Drafts *drafts, const Scheduler *scheduler, Error *error) {
    const Step *step = scheduler->step;
    DraftRunner *runner = &drafts->runner;
    int token_count = step->stream_count;
    for (int i = 0; i < step->batch.run_count; i++) {
        Generation *generation = (Generation *)step->sequences[i];
        int draft_count = run_draft_count(&step->batch.runs[i]);
        if (!generation) continue;
        token_count += generation->kept_draft_count;
        if (draft_count && generation->has_ngram_draft)
            drafts_judge_ngrams(generation, draft_count);
        draft_runner_judge(runner, generation);
    }
    // The time of a step that overlaps with another says nothing.
    if (!step->prompt_row_count && !step->batch.runs->earlier_output &&
        !scheduler->ahead->batch.row_count)
        costs_note_step(&runner->costs, step->stream_count, step->batch.row_count,
                        drafts->step_seconds, drafts->guessing_seconds, token_count);
    runner->costs.idle_count += runner->costs.idle_count < INT32_MAX;
    drafts->guessing_seconds = 0;
    for (int i = 0; draft_is_head(runner->kind) && i < step->batch.run_count; i++) {
        Generation *generation = (Generation *)step->sequences[i];
        if (!generation) continue;
        generation->guesses.is_wanted =
            !generation->progress.finish &&
            drafts_choose(drafts, scheduler, generation, true).is_learned;
    }
    return draft_runner_follow(runner, false, error);
}
