// The machine's limits, as all workers together reach them: the best of a few short trials.
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/cpu/state.h"

enum {
    READ_BYTES = 1 << 30, // more than any processor's caches hold
    LOOP_ITERATIONS = 2000000,
    TRIAL_COUNT = 5,
};

typedef struct {
    const Cpu *cpu;
    char *memory;
    size_t share_bytes;
    bool is_one_stream; // or several: processors differ in which they read faster
    uint64_t (*loop)(int iteration_count);
    _Atomic uint64_t amount;
} Trial;

static void fill_job(void *context, int worker) {
    Trial *trial = context;
    memset(trial->memory + worker * trial->share_bytes, 1, trial->share_bytes);
}

static void read_job(void *context, int worker) {
    Trial *trial = context;
    trial->cpu->kernels.read_memory(trial->memory + worker * trial->share_bytes, trial->share_bytes,
                                    trial->is_one_stream);
    trial->amount += trial->share_bytes;
}

static void loop_job(void *context, int worker) {
    (void)worker;
    Trial *trial = context;
    trial->amount += trial->loop(LOOP_ITERATIONS);
}

static double best_rate(Trial *trial, WorkersJob *job) {
    double best = 0;
    for (int i = 0; i < TRIAL_COUNT; i++) {
        trial->amount = 0;
        double start = clock_seconds();
        workers_run(trial->cpu->pool, job, trial);
        double rate = (double)trial->amount / (clock_seconds() - start);
        best = MAX(best, rate);
    }
    return best;
}

bool cpu_measure(Device *device, DeviceLimits *limits, Error *error) {
    const Cpu *cpu = (Cpu *)device;
    Trial trial = {.cpu = cpu, .share_bytes = (size_t)READ_BYTES / cpu->worker_count / 4096 * 4096};
    trial.memory = aligned_alloc(4096, READ_BYTES);
    if (!trial.memory) return error_memory(error);
    madvise(trial.memory, READ_BYTES, MADV_HUGEPAGE); // as the weights are
    workers_run(cpu->pool, fill_job, &trial);
    double by_several = best_rate(&trial, read_job);
    trial.is_one_stream = true;
    double by_one = best_rate(&trial, read_job);
    limits->read_bytes_per_second = MAX(by_several, by_one);
    free(trial.memory);
    trial.loop = cpu->kernels.loop_int8;
    limits->int8_multiply_adds_per_second = best_rate(&trial, loop_job);
    trial.loop = cpu->kernels.loop_floats;
    limits->float_multiply_adds_per_second = best_rate(&trial, loop_job);
    return true;
}
