#include "server/routes/forecasting.h"

#include <stdlib.h>

// Rendering and tokenizing take so many times the conversation's size.
enum { WORK_FACTOR = 8 };
// A job that runs cannot give its memory back. So it starts only if so many times as much would
// fit, which leaves enough for a next turn that comes at once.
enum { ROOM_FACTOR = 3 };

typedef struct {
    Slot *slot; // whose user it is
    const OpenModel *model;
    Generation *answered;
    Buffer prompt;
    NextTurn next;
    Claim memory;
    Job job;
} Forecasting;

// Where it is open whether the thought will come back, both ways are computed, and so the one
// without it must leave the thought's pages alone.
static void job_forecast(void *context) {
    const Forecasting *work = context;
    Prompter prompter = open_model_prompter(work->model);
    ThoughtFate fate = next_turn_thought_fate(&work->next);
    TokenList prompt = token_list_of(&work->prompt);
    Buffer with = {0}, without = {0};
    bool has_with = fate != THOUGHT_IS_DROPPED &&
                    next_turn_tokenize(&work->next, &prompter, prompt, true, &with);
    bool has_without = fate != THOUGHT_RETURNS &&
                       next_turn_tokenize(&work->next, &prompter, prompt, false, &without) &&
                       !(has_with && text_equal(buffer_text(&with), buffer_text(&without)));
    Engine *engine = work->model->engine;
    if (has_with) engine_precompute(engine, work->answered, token_list_of(&with), true);
    if (has_without) engine_precompute(engine, work->answered, token_list_of(&without), !has_with);
    buffer_free(&with);
    buffer_free(&without);
}

static void forecasting_end(void *context, JobEnd end) {
    (void)end;
    Forecasting *work = context;
    generation_release(work->answered);
    claim_set(&work->memory, 0);
    slot_leave(work->slot);
    next_turn_free(&work->next);
    buffer_free(&work->prompt);
    free(work);
}

void forecasting_start(Call *call, NextTurn *next, const Choice *choice, Buffer *prompt) {
    Calls *calls = call->calls;
    if (!next->query.messages || !jobs_lane_has_thread(&calls->jobs, LANE_SPARE) ||
        !next_turn_add_answer(next, choice))
        return;
    Claim memory = {&calls->quotas[LIMIT_MEMORY], caller_id(&call->caller)};
    size_t bytes = WORK_FACTOR * (next->arena.used_bytes + prompt->size);
    Forecasting *work = claim_fits(&memory, ROOM_FACTOR * bytes) ? malloc(sizeof *work) : NULL;
    if (!work) return;
    *work = (Forecasting){call->slot, call->model, call->generations[0], *prompt, *next, memory};
    work->job = (Job){job_forecast, forecasting_end, work, &work->memory, bytes, LANE_SPARE};
    call->model = NULL;
    call->generations[0] = NULL;
    *prompt = (Buffer){0};
    *next = (NextTurn){0};
    jobs_add(&calls->jobs, &work->job);
}
