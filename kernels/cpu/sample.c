// From a row of logits to a Sample: steering, the softmax and log probabilities.
#include <float.h>
#include <math.h>

#include "kernels/cpu/draw.h"
#include "kernels/cpu/state.h"

static CpuNeeds cpu_sample_needs(const Cpu *cpu, const Op *op) {
    return (CpuNeeds){ROUND_UP((size_t)cpu_width(cpu, op->input), PANEL_ROWS) * 2 * sizeof(float) +
                      draw_scratch_bytes(cpu_width(cpu, op->input))};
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
    Lanes *scratch; // weights, steered logits, the draw's
} Logits;

// Replaces the logits with a steered copy.
static void steer(Logits *row, Steer by) {
    float *steered = (float *)(row->scratch + row->panel_count);
    memcpy(steered, row->logits, row->panel_count * sizeof(Lanes));
    for (int i = 0; i < by.adjustment_count; i++) {
        float *logit = &steered[by.adjustments[i].token];
        *logit = adjustment_apply(&by.adjustments[i], *logit);
    }
    if (by.allowed) row->kernels->mask((Lanes *)steered, by.allowed, row->panel_count);
    row->logits = steered;
    row->maximum = row->kernels->maximum((Lanes *)steered, row->panel_count);
}

static int32_t pick(Logits logits, const Row *row) {
    const Run *run = row->run;
    Steer by = row_steer(row);
    bool steered = by.adjustment_count || by.allowed;
    if (steered) steer(&logits, by);
    if (logits.maximum == -INFINITY) return SAMPLE_NONE_ALLOWED;
    if (run->sampling.temperature == 0) {
        int32_t token = 0;
        while (logits.logits[token] != logits.maximum) token++;
        return token;
    }
    float factor = fminf(1 / run->sampling.temperature, FLT_MAX);
    if (steered || factor != 1) {
        logits.kernels->weigh((Lanes *)logits.logits, logits.panel_count, logits.maximum, factor,
                              logits.scratch);
    }
    return draw_token(logits.logits, (float *)logits.scratch, logits.count, &run->sampling,
                      row_random(row), logits.scratch + 2 * logits.panel_count);
}

static void sample_row(const CpuWorker *worker, float *logits, int count, const Row *row,
                       Sample *sample) {
    const CpuKernels *kernels = &worker->cpu->kernels;
    const Sampling *sampling = &row->run->sampling;
    int panel_count = DIVIDE_UP(count, PANEL_ROWS);
    for (int i = count; i < panel_count * PANEL_ROWS; i++) logits[i] = -INFINITY;

    *sample = (Sample){.token = SAMPLE_FAILED};
    float maximum = kernels->maximum((Lanes *)logits, panel_count);
    float total = kernels->weigh((Lanes *)logits, panel_count, maximum, 1, worker->scratch);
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

static void cpu_sample(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int output;
    for (Tasks tasks = tasks_begin(worker, row_count); tasks_next(&tasks, &output);) {
        sample_row(worker, cpu_row(cpu, op->input, output), cpu_width(cpu, op->input),
                   &cpu->rows[cpu->output_rows[output]], &cpu->batch->samples[output]);
    }
}

const CpuOp CPU_SAMPLE = {.compute = cpu_sample, .needs = cpu_sample_needs};
