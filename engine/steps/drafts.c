#include "engine/steps/drafts.h"

#include "base/common.h"

// Between two steps, masks may take as long as the last step did, and at least this long.
#define LEAST_MASK_SECONDS 0.0005

static int draft_room(const Scheduler *scheduler, const Generation *generation) {
    const Sequence *sequence = &generation->sequence;
    if (!generation->served->speculates || !sequence->running || sequence->is_paused ||
        !generation->progress.generated_count)
        return 0;
    return MAX(0, MIN(DRAFT_STEP_ROWS - scheduler->running_count,
                      sequence->token_capacity - sequence->token_count - 1));
}

int drafts_count(const Scheduler *scheduler, Generation *generation) {
    const Sequence *sequence = &generation->sequence;
    int room = draft_room(scheduler, generation);
    if (!room) return 0;
    int count = drafter_follow(&generation->drafter, sequence->tokens, sequence->token_count);
    return MIN(count, room);
}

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

// The masks of drafts get what is left of half the time.
static void drafts_offer_to(Drafts *drafts, const Scheduler *scheduler, Generation *generation) {
    Sequence *sequence = &generation->sequence;
    sequence->draft_count = drafts_count(scheduler, generation);
    drafter_write(&generation->drafter, sequence->tokens, sequence->draft_count);
    Draft draft = {sequence->tokens, sequence->token_count, sequence->draft_count,
                   draft_room(scheduler, generation)};
    if (!generation->grammar_drafter.matcher || !draft.most) return;
    double left_seconds =
        drafts->allowed_seconds / 2 - MAX(drafts->spent_seconds, generation->group->mask_seconds);
    double start_seconds = clock_seconds();
    sequence->draft_count =
        grammar_drafter_draft(&generation->grammar_drafter, generation->steering.matcher,
                              generation->steering.allowed, draft, start_seconds + left_seconds);
    drafts_charge(drafts, generation, start_seconds);
}

void drafts_offer(Drafts *drafts, const Scheduler *scheduler) {
    bool has_prompt = scheduler_reads_prompt(scheduler);
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) {
        sequence->draft_count = 0;
        if (!has_prompt) drafts_offer_to(drafts, scheduler, (Generation *)sequence);
    }
}
