// Sampling without sorting.
//
// Each token's weight becomes an integer mass, so that sums are exact in any order. The cuts for
// top-k and top-p are found by radix selection on the logits, in a few passes.
#include <float.h>
#include <math.h>

#include "kernels/cpu/state.h"

#define MASS_OF_LIKELIEST 0x1p38f // leaves room for 2^25 tokens in 63 bits

enum { DIGIT_BITS = 11 };

typedef struct {
    uint32_t rank; // lower for a likelier token
    int32_t token;
    int64_t mass;
} Candidate;

// Always in the order of their tokens.
typedef struct {
    Candidate *items;
    int count;
    int64_t mass;
} Candidates;

size_t cpu_sample_scratch_bytes(int vocabulary_size) {
    return ROUND_UP((size_t)vocabulary_size, PANEL_ROWS) * (2 * sizeof(float) + sizeof(Candidate));
}

static uint32_t rank_of(float logit) {
    uint32_t bits;
    logit += 0.0f; // -0 ranks as 0
    memcpy(&bits, &logit, sizeof bits);
    return bits >> 31 ? bits : bits ^ 0x7fffffffu;
}

// Keeps the fewest likeliest candidates whose masses, or whose number, add up to `wanted`.
static void keep_likeliest(Candidates *candidates, bool by_mass, int64_t wanted) {
    Candidate *items = candidates->items, *end = items + candidates->count;
    uint32_t cut = 0;
    for (int known = 32, shift; known > 0; known = shift) {
        shift = MAX(0, known - DIGIT_BITS);
        uint64_t range = (uint64_t)1 << known;
        int64_t shares[1 << DIGIT_BITS] = {0};
        for (const Candidate *item = items; item < end; item++) {
            uint32_t past_cut = item->rank - cut;
            if (past_cut < range) shares[past_cut >> shift] += by_mass ? item->mass : 1;
        }
        uint32_t digit = 0;
        while (shares[digit] < wanted) wanted -= shares[digit++];
        cut += digit << shift;
    }
    *candidates = (Candidates){items, 0, 0};
    for (const Candidate *item = items; item < end; item++) {
        if (item->rank > cut || (item->rank == cut && wanted <= 0)) continue;
        if (item->rank == cut) wanted -= by_mass ? item->mass : 1;
        candidates->mass += item->mass;
        items[candidates->count++] = *item;
    }
}

static void keep_heavy(Candidates *candidates, int64_t least_mass) {
    Candidate *items = candidates->items, *end = items + candidates->count;
    *candidates = (Candidates){items, 0, 0};
    for (const Candidate *item = items; item < end; item++) {
        if (item->mass < least_mass) continue;
        candidates->mass += item->mass;
        items[candidates->count++] = *item;
    }
}

static int32_t draw(const float *logits, const float *weights, int count, const Row *row,
                    Candidate *items) {
    const Sampling *sampling = &row->run->sampling;
    Candidates candidates = {items, 0, 0};
    for (int token = 0; token < count; token++) {
        int64_t mass = (int64_t)(weights[token] * MASS_OF_LIKELIEST);
        items[candidates.count] = (Candidate){rank_of(logits[token]), token, mass};
        candidates.count += mass > 0;
        candidates.mass += mass;
    }
    if (sampling->top_k > 0 && sampling->top_k < candidates.count) {
        keep_likeliest(&candidates, false, sampling->top_k);
    }
    if (sampling->top_p < 1) {
        int64_t wanted = (int64_t)ceil((double)candidates.mass * sampling->top_p);
        keep_likeliest(&candidates, true, MAX(1, wanted));
    }
    if (sampling->min_p > 0)
        keep_heavy(&candidates, (int64_t)(sampling->min_p * MASS_OF_LIKELIEST));
    int64_t left = (int64_t)(row_random(row) * (double)candidates.mass);
    int picked = 0;
    while (picked < candidates.count - 1 && (left -= items[picked].mass) >= 0) picked++;
    return items[picked].token;
}

static void list_likeliest(const float *logits, int count, int wanted, float log_total,
                           Sample *sample) {
    TokenLogprob *top = sample->top;
    for (int token = 0; wanted > 0 && token < count; token++) {
        if (sample->top_count == wanted && logits[token] <= logits[top[wanted - 1].token]) continue;
        int place = sample->top_count < wanted ? sample->top_count++ : wanted - 1;
        for (; place > 0 && logits[token] > logits[top[place - 1].token]; place--)
            top[place] = top[place - 1];
        top[place] = (TokenLogprob){token, logits[token] - log_total};
    }
}

// A row of logits, with their weights at a temperature of 1 once `maximum` is known.
typedef struct {
    const CpuKernels *kernels;
    float *logits;
    int count, panel_count;
    float maximum;
    Lanes *scratch; // weights, steered logits, candidates
} Logits;

// Replaces the logits with a steered copy.
static void steer(Logits *row, const Run *run) {
    float *steered = (float *)(row->scratch + row->panel_count);
    memcpy(steered, row->logits, row->panel_count * sizeof(Lanes));
    for (int i = 0; i < run->adjustment_count; i++) {
        float *logit = &steered[run->adjustments[i].token];
        *logit = adjustment_apply(&run->adjustments[i], *logit);
    }
    if (run->allowed) row->kernels->mask((Lanes *)steered, run->allowed, row->panel_count);
    row->logits = steered;
    row->maximum = row->kernels->maximum((Lanes *)steered, 1, row->panel_count);
}

static int32_t pick(Logits logits, const Row *row) {
    const Run *run = row->run;
    bool steered = run->adjustment_count || run->allowed;
    if (steered) steer(&logits, run);
    if (logits.maximum == -INFINITY) return SAMPLE_NONE_ALLOWED;
    if (run->sampling.temperature == 0) {
        int32_t token = 0;
        while (logits.logits[token] != logits.maximum) token++;
        return token;
    }
    float factor = fminf(1 / run->sampling.temperature, FLT_MAX);
    if (steered || factor != 1) {
        logits.kernels->weigh((Lanes *)logits.logits, 1, logits.panel_count, logits.maximum, factor,
                              logits.scratch);
    }
    return draw(logits.logits, (float *)logits.scratch, logits.count, row,
                (Candidate *)(logits.scratch + 2 * logits.panel_count));
}

static void sample_row(const CpuWorker *worker, float *logits, int count, const Row *row,
                       Sample *sample) {
    const CpuKernels *kernels = worker->cpu->kernels;
    const Sampling *sampling = &row->run->sampling;
    int panel_count = DIVIDE_UP(count, PANEL_ROWS);
    for (int i = count; i < panel_count * PANEL_ROWS; i++) logits[i] = -INFINITY;

    *sample = (Sample){.token = SAMPLE_FAILED};
    float maximum = kernels->maximum((Lanes *)logits, 1, panel_count);
    float total = kernels->weigh((Lanes *)logits, 1, panel_count, maximum, 1, worker->scratch);
    if (isnan(total)) return;
    sample->token = row_next_token(row);
    if (sample->token < 0)
        sample->token =
            pick((Logits){kernels, logits, count, panel_count, maximum, worker->scratch}, row);
    if (!sampling->logprobs) return;
    float log_total = (float)(maximum + log((double)total));
    if (sample->token >= 0) sample->logprob = logits[sample->token] - log_total;
    list_likeliest(logits, count, sampling->top_count, log_total, sample);
}

void cpu_sample(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int output;
    for (Tasks tasks = tasks_begin(worker, row_count); tasks_next(&tasks, &output);) {
        sample_row(worker, cpu_row(cpu, op->input, output), cpu_width(cpu, op->input),
                   &cpu->rows[cpu->output_rows[output]], &cpu->batch->samples[output]);
    }
}
