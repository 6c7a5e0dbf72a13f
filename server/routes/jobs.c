#include "server/routes/jobs.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/cancel.h"
#include "base/common.h"

enum {
    QUICK_MS = 25, // of processor time, so that a busy machine makes no job seem slow
    WATCH_MS = 5,
    // malloc keeps what is freed, for each thread apart. It is made to give that back whenever this
    // share of the requests' memory has been freed.
    TRIM_SHARE = 16,
    // Larger blocks go straight back to the system. Left to itself, malloc raises this to 32 MiB,
    // and then keeps twice as much for each thread, which no trim gives back.
    MAPPED_BLOCK_BYTES = 4 << 20,
};

static void jobs_start_waiting(Jobs *jobs);

// ---- On the pool ----

static double seconds_on(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void job_run(uv_work_t *work) {
    Job *job = work->data;
    if (job->end == JOB_REFUSED) return;
    if (!pthread_getcpuclockid(pthread_self(), &job->clock)) {
        job->start_seconds = seconds_on(job->clock);
        job->has_clock = true;
    }
    cancel_watch(&job->must_stop);
    job->run(job->context);
    cancel_watch(NULL);
    if (job->must_stop) job->end = JOB_STOPPED;
    if (job->trims) malloc_trim(0);
}

// ---- On the loop ----

// One of the jobs that run, or NULL if the lane is idle.
static const Job *lane_any_running(const JobLane *lane) {
    for (int i = 0; i < JOBS_LANE_THREADS; i++) {
        if (lane->running[i]) return lane->running[i];
    }
    return NULL;
}

static void jobs_on_watch(uv_timer_t *watch) {
    Jobs *jobs = watch->data;
    const JobLane *lane = &jobs->lanes[LANE_QUICK];
    for (int i = 0; i < JOBS_LANE_THREADS; i++) {
        Job *job = lane->running[i];
        if (job && job->may_repeat && job->has_clock &&
            seconds_on(job->clock) - job->start_seconds > QUICK_MS * 1e-3)
            job->must_stop = true;
    }
    if (!lane_any_running(lane)) uv_timer_stop(watch);
}

// The place of `job` among those that run, or a free one for NULL. NULL if there is none.
static Job **lane_find(JobLane *lane, const Job *job) {
    for (int i = 0; i < JOBS_LANE_THREADS; i++) {
        if (lane->running[i] == job) return &lane->running[i];
    }
    return NULL;
}

static void job_on_end(uv_work_t *work, int status) {
    (void)status;
    Job *job = work->data;
    Jobs *jobs = job->jobs;
    *lane_find(&jobs->lanes[job->lane], job) = NULL;
    jobs->running_count--;
    jobs->stopped_count += job->end == JOB_STOPPED;
    job->is_running = job->memory->is_in_use = false;
    job->on_end(job->context, job->end);
    jobs_start_waiting(jobs);
}

static void job_start(Job *job) {
    Claim *memory = job->memory;
    Quota *quota = memory->quota;
    job->end = claim_ask(memory, memory->amount + job->work_bytes) ? JOB_DONE : JOB_REFUSED;
    job->is_running = memory->is_in_use = true;
    job->trims =
        job->end == JOB_DONE && quota->returned + job->work_bytes > quota->limit / TRIM_SHARE;
    if (job->trims) quota->returned = 0;
    uv_timer_t *watch = &job->jobs->watch;
    uv_queue_work(watch->loop, &job->work, job_run, job_on_end);
    if (job->lane == LANE_QUICK && !uv_is_active((uv_handle_t *)watch))
        uv_timer_start(watch, jobs_on_watch, WATCH_MS, WATCH_MS);
}

// Where memory is short, a job first waits for what the others in its lane will give back.
static bool lane_is_ready(const JobLane *lane, const Job *job) {
    return !lane_any_running(lane) ||
           claim_fits(job->memory, job->memory->amount + job->work_bytes);
}

static bool lane_has_caller(const JobLane *lane, uint64_t caller) {
    const Job *job;
    TAILQ_FOREACH (job, &lane->waiting, link) {
        if (job->memory->caller == caller) return true;
    }
    for (int i = 0; i < JOBS_LANE_THREADS; i++) {
        if (lane->running[i] && lane->running[i]->memory->caller == caller) return true;
    }
    return false;
}

// A caller with slow jobs may well have more of them, so it gets only one of the quick threads.
static Job *jobs_find_next(const Jobs *jobs, const JobLane *lane) {
    Job *job = TAILQ_FIRST(&lane->waiting);
    const Job *other = lane_any_running(lane);
    if (!job || !other || other->lane != LANE_QUICK) return job;
    uint64_t caller = other->memory->caller;
    if (!lane_has_caller(&jobs->lanes[LANE_SLOW], caller)) return job;
    while (job && job->memory->caller == caller) job = TAILQ_NEXT(job, link);
    return job;
}

static void jobs_start_waiting(Jobs *jobs) {
    for (JobLane *lane = jobs->lanes; lane < jobs->lanes + LANE_COUNT; lane++) {
        Job *job, **place;
        while ((place = lane_find(lane, NULL)) && (job = jobs_find_next(jobs, lane)) &&
               lane_is_ready(lane, job)) {
            TAILQ_REMOVE(&lane->waiting, job, link);
            jobs->waiting_count--;
            jobs->running_count++;
            lane->turn = MAX(lane->turn, job->turn);
            *place = job;
            job_start(job);
        }
    }
}

// A caller has one job in each turn: this one's is the turn after that of its last.
static uint64_t lane_next_turn(const JobLane *lane, uint64_t caller) {
    const Job *job;
    TAILQ_FOREACH_REVERSE (job, &lane->waiting, JobList, link) {
        if (job->memory->caller == caller) return MAX(job->turn, lane->turn) + 1;
    }
    return lane->turn + 1;
}

void jobs_add(Jobs *jobs, Job *job) {
    JobLane *lane = &jobs->lanes[job->lane];
    job->jobs = jobs;
    job->next_lane = job->lane;
    job->work.data = job;
    job->must_stop = job->has_clock = false;
    job->turn = job->continues ? lane->turn : lane_next_turn(lane, job->memory->caller);
    Job *later = TAILQ_FIRST(&lane->waiting);
    while (later && later->turn <= job->turn) later = TAILQ_NEXT(later, link);
    if (later) {
        TAILQ_INSERT_BEFORE(later, job, link);
    } else {
        TAILQ_INSERT_TAIL(&lane->waiting, job, link);
    }
    jobs->waiting_count++;
    jobs_start_waiting(jobs);
}

bool jobs_lane_has_thread(Jobs *jobs, Lane lane) {
    return lane_find(&jobs->lanes[lane], NULL) != NULL;
}

bool job_stop(Job *job) {
    job->must_stop = true;
    if (job->is_running) return false;
    TAILQ_REMOVE(&job->jobs->lanes[job->lane].waiting, job, link);
    job->jobs->waiting_count--;
    return true;
}

void job_move(Job *job, Lane lane) {
    job->next_lane = lane;
    job->must_stop = true;
}

void jobs_size_pool(void) {
    _Static_assert(LANE_COUNT * JOBS_LANE_THREADS == 16,
                   "the pool has a thread for each job that runs");
    setenv("UV_THREADPOOL_SIZE", "16", true);
}

void jobs_init(Jobs *jobs, uv_loop_t *loop) {
    mallopt(M_MMAP_THRESHOLD, MAPPED_BLOCK_BYTES);
    mallopt(M_TRIM_THRESHOLD, MAPPED_BLOCK_BYTES);
    *jobs = (Jobs){0};
    for (int i = 0; i < LANE_COUNT; i++) TAILQ_INIT(&jobs->lanes[i].waiting);
    uv_timer_init(loop, &jobs->watch);
    jobs->watch.data = jobs;
}
