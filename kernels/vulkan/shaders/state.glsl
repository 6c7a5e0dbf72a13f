// Where a recurrent state lies, as kernels/ops/recurrence.h draws it.
#ifndef STATE_GLSL
#define STATE_GLSL

#define PUSH RecurrencePush
#include "common.glsl"
#include "functions.glsl"

const int STRIP_LANES = 16, PAST_TAPS = 3, HISTORY_FLOATS = PAST_TAPS * STRIP_LANES;

GpuRun step_run(int index) {
    return Runs(push.dispatch.step + STEP.runs).at[index];
}

int recurrence_width() {
    return (2 * push.key_head_count + push.value_head_count) * push.head_size;
}

// One of the layer's strips. `table` is one of a run's two.
uint64_t strip_at(uint table, int strip) {
    int index = push.first_strip + strip;
    return Addresses(push.dispatch.step + table).at[index / push.page_strip_count] +
           uint(index % push.page_strip_count * push.head_size * STRIP_LANES * 4);
}

// The history of the channels from `index` * STRIP_LANES on.
uint64_t history_at(uint table, int index) {
    int per_strip = push.head_size / PAST_TAPS;
    return strip_at(table,
                    push.value_head_count * push.head_size / STRIP_LANES + index / per_strip) +
           uint(index % per_strip * HISTORY_FLOATS * 4);
}

#endif
