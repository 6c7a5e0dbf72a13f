// The machine's limits, as all workers together reach them: the best of a few short trials.
//
// Cores differ in their pace, and in a step the quick ones take over work from the slow. So a trial
// ends for all workers when the first is done, and counts what each did until then.
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/cpu/state.h"

enum {
    READ_BYTES = 1 << 30, // more than any processor's caches hold
    HUGE_PAGE_BYTES = 2 << 20,
    PIECE_COUNT = 64, // of a worker's share
    PIECE_ITERATIONS = 30000,
    TRIAL_COUNT = 5,
};

typedef struct Trial Trial;
// Returns the amount that it did.
typedef uint64_t TrialPiece(const Trial *trial, int worker, int piece);

struct Trial {
    const Cpu *cpu;
    TrialPiece *run_piece;
    char *memory;
    size_t piece_bytes;
    bool is_one_stream; // or several: processors differ in which they read faster
    uint64_t (*loop)(int iteration_count);
    atomic_bool is_over;
    _Atomic uint64_t amount;
};

static char *piece_memory(const Trial *trial, int worker, int piece) {
    return trial->memory + (worker * PIECE_COUNT + piece) * trial->piece_bytes;
}

static void fill_job(void *context, int worker) {
    Trial *trial = context;
    memset(piece_memory(trial, worker, 0), 1, PIECE_COUNT * trial->piece_bytes);
}

static uint64_t read_piece(const Trial *trial, int worker, int piece) {
    trial->cpu->kernels.read_memory(piece_memory(trial, worker, piece), trial->piece_bytes,
                                    trial->is_one_stream);
    return trial->piece_bytes;
}

static uint64_t loop_piece(const Trial *trial, int worker, int piece) {
    (void)worker, (void)piece;
    return trial->loop(PIECE_ITERATIONS);
}

static void trial_job(void *context, int worker) {
    Trial *trial = context;
    workers_barrier(trial->cpu->pool);
    uint64_t amount = 0;
    for (int piece = 0; piece < PIECE_COUNT && !trial->is_over; piece++)
        amount += trial->run_piece(trial, worker, piece);
    trial->is_over = true;
    trial->amount += amount;
}

static double best_rate(Trial *trial, TrialPiece *run_piece) {
    double best = 0;
    trial->run_piece = run_piece;
    for (int i = 0; i < TRIAL_COUNT; i++) {
        trial->amount = 0;
        trial->is_over = false;
        double start = clock_seconds();
        workers_run(trial->cpu->pool, trial_job, trial);
        double rate = (double)trial->amount / (clock_seconds() - start);
        best = MAX(best, rate);
    }
    return best;
}

bool cpu_measure(Device *device, DeviceLimits *limits, Error *error) {
    const Cpu *cpu = (Cpu *)device;
    size_t piece_bytes = (size_t)READ_BYTES / cpu->worker_count / PIECE_COUNT / 4096 * 4096;
    Trial trial = {.cpu = cpu, .piece_bytes = piece_bytes};
    trial.memory = aligned_alloc(HUGE_PAGE_BYTES, READ_BYTES);
    if (!trial.memory) return error_memory(error);
    madvise(trial.memory, READ_BYTES, MADV_HUGEPAGE); // as the weights are
    workers_run(cpu->pool, fill_job, &trial);
    double by_several = best_rate(&trial, read_piece);
    trial.is_one_stream = true;
    double by_one = best_rate(&trial, read_piece);
    limits->read_bytes_per_second = MAX(by_several, by_one);
    free(trial.memory);
    trial.loop = cpu->kernels.loop_int8;
    limits->int8_multiply_adds_per_second = best_rate(&trial, loop_piece);
    trial.loop = cpu->kernels.loop_floats;
    limits->float_multiply_adds_per_second = best_rate(&trial, loop_piece);
    return true;
}
