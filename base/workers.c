#include "base/workers.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/machine.h"

// Steps follow each other within microseconds, so a worker spins this long before it sleeps.
#define LINGER_SECONDS 300e-6
// A longer wait suggests that the awaited thread has no processor: offer it this one.
enum { SPINS_BEFORE_YIELD = 1000 };

// What workers spin on has cache lines of its own.
struct Workers {
    int count, started_count;
    pthread_t *threads;
    pthread_mutex_t lock; // for the tickets, and for sleeping on `wake`
    pthread_cond_t wake, turn;
    // A plain mutex would let a model that steps without pause keep the others out.
    uint64_t next_ticket, served_ticket;
    WorkersJob *job; // NULL tells the workers to end
    void *context;
    atomic_int next_worker;
    _Alignas(64) atomic_uint job_number;
    _Alignas(64) atomic_int arrived_count;
    _Alignas(64) atomic_uint barrier_number;
};

static void workers_pause(unsigned spins) {
    if (spins > SPINS_BEFORE_YIELD) sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static void workers_await_job(Workers *workers, unsigned finished_number) {
    double deadline = clock_seconds() + LINGER_SECONDS;
    for (unsigned spins = 0; clock_seconds() < deadline; spins++) {
        if (workers->job_number != finished_number) return;
        workers_pause(spins);
    }
    pthread_mutex_lock(&workers->lock);
    while (workers->job_number == finished_number)
        pthread_cond_wait(&workers->wake, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
}

static void *workers_thread(void *argument) {
    Workers *workers = argument;
    int worker = ++workers->next_worker;
    pthread_setname_np(pthread_self(), "pagoda-worker");
    for (unsigned finished_number = 0;; finished_number++) {
        workers_await_job(workers, finished_number);
        if (!workers->job) return NULL;
        workers->job(workers->context, worker);
        workers_barrier(workers);
    }
}

static void workers_announce(Workers *workers, WorkersJob *job, void *context) {
    workers->job = job;
    workers->context = context;
    pthread_mutex_lock(&workers->lock);
    workers->job_number++;
    pthread_cond_broadcast(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
}

int workers_default_count(void) {
    return machine_core_count("");
}

Workers *workers_create(int count, Error *error) {
    if (count < 1 || count > WORKERS_MAX) {
        error_set(error, ERROR_INVALID, "the thread count must be from 1 to %d", WORKERS_MAX);
        return NULL;
    }
    Workers *workers = aligned_alloc(_Alignof(Workers), sizeof *workers);
    pthread_t *threads = calloc((size_t)count, sizeof *threads);
    if (!workers || !threads) {
        free(workers);
        free(threads);
        error_memory(error);
        return NULL;
    }
    *workers = (Workers){.count = count,
                         .threads = threads,
                         .turn = PTHREAD_COND_INITIALIZER,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .wake = PTHREAD_COND_INITIALIZER};
    for (; workers->started_count < count - 1; workers->started_count++) {
        errno = pthread_create(&threads[workers->started_count], NULL, workers_thread, workers);
        if (errno) {
            error_errno(error, "cannot start %d threads", count);
            workers_destroy(workers);
            return NULL;
        }
    }
    return workers;
}

void workers_destroy(Workers *workers) {
    if (!workers) return;
    workers_announce(workers, NULL, NULL);
    for (int i = 0; i < workers->started_count; i++) pthread_join(workers->threads[i], NULL);
    free(workers->threads);
    free(workers);
}

int workers_count(const Workers *workers) {
    return workers->count;
}

void workers_run(Workers *workers, WorkersJob *job, void *context) {
    pthread_mutex_lock(&workers->lock);
    for (uint64_t ticket = workers->next_ticket++; ticket != workers->served_ticket;)
        pthread_cond_wait(&workers->turn, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
    workers_announce(workers, job, context);
    job(context, 0);
    workers_barrier(workers);
    pthread_mutex_lock(&workers->lock);
    workers->served_ticket++;
    pthread_cond_broadcast(&workers->turn);
    pthread_mutex_unlock(&workers->lock);
}

void workers_barrier(Workers *workers) {
    unsigned number = workers->barrier_number;
    if (++workers->arrived_count == workers->count) {
        atomic_store_explicit(&workers->arrived_count, 0, memory_order_relaxed);
        atomic_store_explicit(&workers->barrier_number, number + 1, memory_order_release);
        return;
    }
    for (unsigned spins = 0; workers->barrier_number == number; spins++) workers_pause(spins);
}
