// Jobs: all work on a request that could hold the loop up. They run on libuv's pool, in lanes
// of two threads each, so that small ones never wait for large ones, text never for the decoding of
// pictures or sound, none of those for another host or the disk, and no request for spare work.
// Within a lane, callers take turns.
//
// For the loop's thread. While a job runs, its thread has what the job works on to itself.
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "server/http/quota.h"

typedef enum {
    LANE_QUICK,
    LANE_SLOW,
    LANE_MEDIA,
    LANE_SOUND,      // a recording's next windows, or the check of a short recording
    LANE_LONG_SOUND, // the check of a long one
    LANE_FETCH,
    LANE_ARCHIVE,
    LANE_SPARE,
    LANE_COUNT
} Lane;

enum { JOBS_LANE_THREADS = 2 };

typedef enum {
    JOB_DONE,
    JOB_STOPPED, // by job_stop or job_move, or for taking too long in the quick lane; its result is
                 // void
    JOB_REFUSED, // there was no memory for it, and it has not run
} JobEnd;

typedef struct Jobs Jobs;

// Its maker fills the first group.
typedef struct Job {
    void (*run)(void *context); // on the pool; see base/cancel.h
    void (*on_end)(void *context, JobEnd end);
    void *context;
    Claim *memory;     // its request's, which also tells the caller
    size_t work_bytes; // are added to that as it starts; `on_end` takes them off again
    Lane lane;
    bool may_repeat; // so it is stopped if it takes too long for the quick lane
    bool continues;  // its caller's last job, and so needs no turn of its own

    Jobs *jobs;
    TAILQ_ENTRY(Job) link;
    uint64_t turn;
    uv_work_t work;
    bool is_running, trims;
    JobEnd end;
    Lane next_lane; // that it has asked for, or its own
    atomic_bool must_stop, has_clock;
    clockid_t clock; // of its thread's processor time
    double start_seconds;
} Job;

typedef struct {
    TAILQ_HEAD(JobList, Job) waiting; // by turn
    Job *running[JOBS_LANE_THREADS];
    uint64_t turn; // the latest of the jobs that have started
} JobLane;

struct Jobs {
    uv_timer_t watch; // runs only while the quick lane does
    JobLane lanes[LANE_COUNT];
    size_t waiting_count, running_count;
    uint64_t stopped_count;
};

// Before the process has other threads.
void jobs_size_pool(void);
// The loop's owner closes the timer.
void jobs_init(Jobs *jobs, uv_loop_t *loop);
// `on_end` is called later, never from within this call.
void jobs_add(Jobs *jobs, Job *job);
// Whether a job that fits its memory would start at once.
bool jobs_lane_has_thread(Jobs *jobs, Lane lane);
// True if it had not started, and then `on_end` is not called.
bool job_stop(Job *job);
// From within the job: it is stopped, to start again in another lane.
void job_move(Job *job, Lane lane);
