// What the engine's thread works out between two steps: grammars' masks, and drafts.
#include "base/common.h"
#include "engine/state.h"

// Between two steps, masks may take as long as the last step did, and at least this long.
#define LEAST_MASK_SECONDS 0.0005

typedef struct {
    double allowed_seconds, spent_seconds;
} MaskTime;

static int draft_room(const Generation *generation) {
    const Engine *engine = generation->engine;
    const Sequence *sequence = &generation->sequence;
    if (!engine->speculates || !sequence->running || sequence->is_paused ||
        !generation->progress.generated_count)
        return 0;
    return MAX(0, MIN(DRAFT_STEP_ROWS - engine->scheduler.running_count,
                      sequence->token_capacity - sequence->token_count - 1));
}

int guesses_count(Generation *generation) {
    const Sequence *sequence = &generation->sequence;
    int room = draft_room(generation);
    if (!room) return 0;
    int count = drafter_follow(&generation->drafter, sequence->tokens, sequence->token_count);
    return MIN(count, room);
}

// Takes the lock back after work on masks.
static void budget_charge(MaskTime *budget, Generation *generation, double start_seconds) {
    double seconds = clock_seconds() - start_seconds;
    pthread_mutex_lock(&generation->engine->lock);
    generation->family->mask_seconds += seconds;
    budget->spent_seconds += seconds;
}

static void find_mask(Generation *generation, MaskTime *budget) {
    pthread_mutex_unlock(&generation->engine->lock);
    double start_seconds = clock_seconds();
    bool ok = steering_find_mask(&generation->steering, &generation->progress.error);
    budget_charge(budget, generation, start_seconds);
    generation->sequence.is_paused = !ok;
    if (ok) return;
    generation->progress.finish = FINISH_ERROR;
    if (!generation->released) loop_deliver(generation->engine, generation, &(Run){0}, 0);
}

// Each running sequence earns its family an equal part of the time for masks. A family that is a
// whole step's time in debt gets no mask, and its sequences sit steps out; so do all that come
// after twice that time.
static bool find_masks(const Scheduler *scheduler, MaskTime *budget) {
    bool has_worked = false;
    for (Sequence *sequence = TAILQ_FIRST(&scheduler->sequences), *next; sequence;
         sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        Generation *generation = (Generation *)sequence;
        double *debt_seconds = &generation->family->mask_seconds;
        if (sequence->running)
            *debt_seconds =
                MAX(0, *debt_seconds - budget->allowed_seconds / scheduler->running_count);
        sequence->is_paused = steering_lacks_mask(&generation->steering);
        if (!sequence->is_paused || *debt_seconds >= budget->allowed_seconds ||
            budget->spent_seconds >= 2 * budget->allowed_seconds)
            continue;
        find_mask(generation, budget);
        has_worked = true;
    }
    return has_worked;
}

// The masks of drafts get what is left of half the time.
static void offer_draft(Generation *generation, bool is_beside_prompt, MaskTime *budget) {
    Sequence *sequence = &generation->sequence;
    sequence->draft_count = is_beside_prompt ? 0 : guesses_count(generation);
    drafter_write(&generation->drafter, sequence->tokens, sequence->draft_count);
    Draft draft = {sequence->tokens, sequence->token_count, sequence->draft_count,
                   draft_room(generation)};
    if (!generation->scout.matcher || !draft.most || is_beside_prompt) return;
    double left_seconds =
        budget->allowed_seconds / 2 - MAX(budget->spent_seconds, generation->family->mask_seconds);
    pthread_mutex_unlock(&generation->engine->lock);
    double start_seconds = clock_seconds();
    sequence->draft_count =
        scout_draft(&generation->scout, generation->steering.matcher, generation->steering.allowed,
                    draft, start_seconds + left_seconds);
    budget_charge(budget, generation, start_seconds);
}

bool guesses_prepare(Engine *engine) {
    MaskTime budget = {MAX(engine->step_seconds, LEAST_MASK_SECONDS)};
    bool has_worked = find_masks(&engine->scheduler, &budget);
    bool has_prompt = scheduler_reads_prompt(&engine->scheduler);
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &engine->scheduler.sequences, link)
        offer_draft((Generation *)sequence, has_prompt, &budget);
    return has_worked;
}
