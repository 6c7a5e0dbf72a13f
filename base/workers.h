// The pool of CPU threads that runs steps and loads. One serves the whole process.
//
// A job is one function that every worker runs once, the calling thread being worker 0. Inside a
// job the workers meet at barriers, where they spin; between jobs they sleep. Any thread may start
// a job, and jobs from different threads take turns in the order of their coming.
#pragma once

#include "base/error.h"

enum { WORKERS_MAX = 512 };

typedef struct Workers Workers;
typedef void WorkersJob(void *context, int worker);

// Physical cores that this process may run on, capped by its container's CPU quota.
int workers_default_count(void);

Workers *workers_create(int count, Error *error);
void workers_destroy(Workers *workers);
int workers_count(const Workers *workers);

// Returns when every worker has finished `job`.
void workers_run(Workers *workers, WorkersJob *job, void *context);
// Inside a job: returns when every worker has called it.
void workers_barrier(Workers *workers);
