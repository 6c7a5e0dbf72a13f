#include "server/routes/background.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "server/api/responses.h"
#include "server/routes/kinds.h"
#include "server/routes/lookup.h"

enum {
    DEFAULT_MEMORY_BYTES = 64 << 20,
    DEFAULT_DISK_BYTES = 1 << 30,
    RETRY_MS = 1000, // between tries to save a failure, and the least between sweeps
    MOST_SWEEP_WAIT_MS = 3600 * 1000, // a timer stands still while the machine is suspended
};

typedef enum {
    TASK_WAITING,  // for its turn to be resumed
    TASK_LOADING,  // its job reads the replay
    TASK_RESUMING, // its call has yet to save anything
    TASK_RUNNING,
    TASK_FAILING, // its job saves the failure
    TASK_STUCK,   // that could not be done, and is tried again
} TaskState;

struct Task {
    Calls *calls;
    TAILQ_ENTRY(Task) link;
    char id[48];
    TaskState state;
    Call *call;
    int64_t told_count; // of the events that its readers know of
    ApiError failure;
    bool is_stuck; // its failure could not be saved at least once

    Job job;
    Claim memory; // stays 0, and only tells the job's caller
    ApiError job_error;
    Caller caller;
    Arena arena;
    ArchiveReplay replay;
};

static Task *task_create(Calls *calls, const char *id, TaskState state) {
    Task *task = malloc(sizeof *task);
    if (!task) return NULL;
    *task = (Task){calls, .state = state, .memory = {&calls->quotas[LIMIT_MEMORY]}};
    snprintf(task->id, sizeof task->id, "%s", id);
    TAILQ_INSERT_TAIL(&calls->tasks, task, link);
    return task;
}

static void task_free(Task *task) {
    TAILQ_REMOVE(&task->calls->tasks, task, link);
    arena_free(&task->arena);
    free(task);
}

static Task *task_find(const Calls *calls, const char *id) {
    Task *task = TAILQ_FIRST(&calls->tasks);
    while (task && strcmp(task->id, id) != 0) task = TAILQ_NEXT(task, link);
    return task;
}

static void task_start_job(Task *task, TaskState state, void (*work)(void *),
                           void (*on_end)(void *, JobEnd)) {
    task->state = state;
    task->job_error = (ApiError){0};
    task->job = (Job){work, on_end, task, &task->memory, .lane = LANE_ARCHIVE};
    jobs_add(&task->calls->jobs, &task->job);
}

// ---- Failing ----

static void background_on_timer(uv_timer_t *timer);

static void job_fail(void *context) {
    Task *task = context;
    archive_fail(task->calls->archive, task->id, &task->failure, &task->job_error);
}

static void task_on_failed(void *context, JobEnd end) {
    (void)end;
    Task *task = context;
    Calls *calls = task->calls;
    if (task->job_error.status && !calls->is_stopping) {
        task->state = TASK_STUCK;
        task->is_stuck = true;
        lookups_tell(calls, task->id, &task->failure);
        if (uv_timer_get_due_in(&calls->sweep.timer) > RETRY_MS)
            uv_timer_start(&calls->sweep.timer, background_on_timer, RETRY_MS, 0);
    } else {
        lookups_tell(calls, task->id, NULL);
        task_free(task);
    }
}

static void task_fail(Task *task, const ApiError *failure) {
    task->failure = *failure;
    log_warning("%s has failed in the background: %s", task->id, failure->code);
    task_start_job(task, TASK_FAILING, job_fail, task_on_failed);
}

const ApiError *background_find_fault(const Calls *calls, const char *id) {
    const Task *task = task_find(calls, id);
    return task && task->is_stuck ? &task->failure : NULL;
}

// ---- Resuming ----

static void job_load(void *context) {
    Task *task = context;
    archive_read_replay(task->calls->archive, task->id, &task->arena, &task->caller, &task->replay,
                        &task->job_error);
}

static void task_on_loaded(void *context, JobEnd end) {
    (void)end;
    Task *task = context;
    Calls *calls = task->calls;
    if (calls->is_stopping) {
        task_free(task);
        return;
    }
    // Nobody could read it, or cancel it.
    if (!task->job_error.status && !guard_knows_caller(calls->guard, &task->caller)) {
        api_error_set(&task->job_error, STATUS_UNAUTHORIZED, "invalid_api_key",
                      "the response cannot go on after a restart: the server's API keys no longer "
                      "let its caller in");
    }
    Call *call = task->job_error.status
                     ? NULL
                     : call_create(calls, &task->caller, &OPENAI_RESPONSES, &GENERATION_CALL);
    if (!call) {
        if (!task->job_error.status) api_error_memory(&task->job_error);
        task_fail(task, &task->job_error);
        background_resume(calls);
        return;
    }
    log_info("resuming %s", task->id);
    task->state = TASK_RESUMING;
    task->call = call;
    call->task = task;
    call->recording = (Recording){.is_stored = true,
                                  .is_background = true,
                                  .arena = task->arena,
                                  .resumed_id = task->id,
                                  .replay = task->replay};
    task->arena = (Arena){0};
    buffer_append_text(&call->body, task->replay.body);
    call_begin(call);
}

// One at a time, as they once came: together their bodies might not fit the requests' memory.
void background_resume(Calls *calls) {
    Task *task = TAILQ_FIRST(&calls->tasks);
    while (task && task->state != TASK_WAITING) task = TAILQ_NEXT(task, link);
    if (task && !calls->is_stopping) task_start_job(task, TASK_LOADING, job_load, task_on_loaded);
}

// ---- Running ----

bool background_adopt(Call *call) {
    const Recording *recording = &call->recording;
    if (call->task) return true;
    Task *task = task_create(call->calls, recording->answer->reply.id, TASK_RUNNING);
    if (!task) return api_error_memory(&call->error);
    task->memory.caller = caller_id(&call->caller);
    claim_set(&call->claims[LIMIT_CONNECTIONS], 0);
    if (!lookup_follow(call->calls, call->exchange, &call->caller, task->id,
                       recording->client_streams)) {
        task_free(task);
        return api_error_memory(&call->error);
    }
    task->call = call;
    call->task = task;
    call->exchange = NULL;
    return true;
}

void background_note_save(Call *call) {
    Task *task = call->task;
    if (task->state == TASK_RESUMING) background_resume(task->calls);
    task->state = TASK_RUNNING;
    if (task->told_count != call->recording.saved_count) lookups_tell(task->calls, task->id, NULL);
    task->told_count = call->recording.saved_count;
}

static void task_log_end(const Task *task, const Call *call) {
    Buffer note = {0};
    if (call->state) call->kind->describe(call->state, &note);
    log_info("%s in the background: %s", call->is_complete ? "finished" : "stopped",
             note.size ? note.data : task->id);
    buffer_free(&note);
}

void background_note_end(Call *call) {
    Task *task = call->task;
    const Recording *recording = &call->recording;
    task->call = NULL;
    if (task->state == TASK_RESUMING) background_resume(task->calls);
    if (call->is_complete || call->is_abandoned) {
        task_log_end(task, call);
        lookups_tell(task->calls, task->id, NULL);
        task_free(task);
    } else if (recording->has_row || recording->resumed_id) {
        task_fail(task, &call->error);
    } else {
        lookups_tell(task->calls, task->id, &call->error);
        task_free(task);
    }
}

// One that is being loaded learns of it at its first save.
static void task_abandon(Task *task) {
    if (task->call) {
        call_abandon(task->call);
    } else if (task->state == TASK_WAITING || task->state == TASK_STUCK) {
        task_free(task);
    }
}

void background_abandon(Calls *calls, const char *id) {
    Task *task = task_find(calls, id);
    if (task) task_abandon(task);
    lookups_tell(calls, id, NULL);
}

// ---- Expiry ----

static void job_sweep(void *context) {
    Calls *calls = context;
    ApiError error = {0};
    if (archive_sweep(calls->archive, &calls->sweep.wait_ms, &error)) return;
    log_warning("cannot remove expired responses: %s", error.cause.message);
    calls->sweep.wait_ms = 60 * RETRY_MS;
}

// The timer also tries again to save the failures of stuck tasks.
static void background_on_swept(void *context, JobEnd end) {
    (void)end;
    Calls *calls = context;
    if (calls->is_stopping) return;
    int64_t wait_ms = MIN(MAX(calls->sweep.wait_ms, RETRY_MS), MOST_SWEEP_WAIT_MS);
    const Task *task;
    TAILQ_FOREACH (task, &calls->tasks, link) {
        if (task->is_stuck) wait_ms = RETRY_MS;
    }
    uv_timer_start(&calls->sweep.timer, background_on_timer, (uint64_t)wait_ms, 0);
}

static void background_on_timer(uv_timer_t *timer) {
    Calls *calls = timer->data;
    Task *task;
    TAILQ_FOREACH (task, &calls->tasks, link) {
        if (task->state == TASK_STUCK) task_start_job(task, TASK_FAILING, job_fail, task_on_failed);
    }
    calls->sweep.job =
        (Job){job_sweep, background_on_swept, calls, &calls->sweep.memory, .lane = LANE_ARCHIVE};
    jobs_add(&calls->jobs, &calls->sweep.job);
}

// ---- Starting and stopping ----

static bool background_list_tasks(Calls *calls, Error *error) {
    ApiError failure = {0};
    Buffer ids = {0};
    bool ok = archive_list_running(calls->archive, &ids, &failure) ||
              error_set(error, ERROR_SYSTEM, "cannot read the stored responses: %s",
                        failure.cause.message);
    for (Text rest = buffer_text(&ids); ok && rest.size;)
        ok = task_create(calls, text_take_until(&rest, '\0').data, TASK_WAITING) ||
             error_memory(error);
    buffer_free(&ids);
    return ok;
}

bool background_open(Calls *calls, const Settings *settings, const Guard *guard, Error *error) {
    ArchiveOptions options = {settings->state_dir, settings->responses_bytes,
                              settings->responses_seconds};
    if (options.limit_bytes == SETTING_AUTOMATIC_SIZE)
        options.limit_bytes = options.folder ? DEFAULT_DISK_BYTES : DEFAULT_MEMORY_BYTES;
    calls->guard = guard;
    calls->stores_responses = options.limit_bytes > 0;
    calls->archive = archive_open(&options, error);
    if (!calls->archive) return false;
    calls->sweep.memory = (Claim){&calls->quotas[LIMIT_MEMORY]};
    uv_timer_init(calls->jobs.watch.loop, &calls->sweep.timer);
    calls->sweep.timer.data = calls;
    calls->sweep.wait_ms = options.folder ? 0 : options.lifetime_seconds * INT64_C(1000);
    background_on_swept(calls, JOB_DONE);
    return background_list_tasks(calls, error);
}

void background_stop(Calls *calls) {
    if (!calls->archive) return;
    calls->is_stopping = true;
    uv_timer_stop(&calls->sweep.timer);
    for (Task *task = TAILQ_FIRST(&calls->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        task_abandon(task);
    }
}

void background_close(Calls *calls) {
    archive_close(calls->archive);
}
