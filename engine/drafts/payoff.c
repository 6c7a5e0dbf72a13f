#include "engine/drafts/payoff.h"

#include <math.h>

#include "base/common.h"

// What is left of a step's weight in the sums after each further step.
#define STEP_DECAY 0.96
// Until rows have been timed, one is taken to cost this part of a step, or half of its own part
// if that is less.
#define PRIOR_ROW_SHARE 0.04
// Probes may take this part of the time, but come at least every so many steps.
#define PROBE_SHARE 0.005
enum { MOST_IDLE_STEPS = 256 };

#define PRIOR_RATE 0.8
enum { PRIOR_COUNT = 8, REMEMBERED_COUNT = 128 };

// ---- Costs ----

// A step that was held up counts as one that took twice as long as its rows explain.
void costs_note_step(DraftCosts *costs, int stream_count, int row_count, double step_seconds,
                     double drafting_seconds, int token_count) {
    double kept = STEP_DECAY;
    if (stream_count == costs->last_stream_count) {
        int more_rows = row_count - costs->last_row_count;
        double growth = fmax(1, (double)row_count / costs->last_row_count);
        step_seconds = fmin(step_seconds, 2 * growth * costs->last_seconds);
        // No row costs less than nothing, or more than its part of the whole step.
        double most_seconds =
            fmin(step_seconds, costs->last_seconds) / MIN(row_count, costs->last_row_count);
        if (more_rows) {
            double slope = (step_seconds - costs->last_seconds) / more_rows;
            costs->product_sum +=
                fmax(-most_seconds, fmin(slope, most_seconds)) * more_rows * more_rows;
            costs->square_sum += more_rows * more_rows;
        }
    } else { // the more streams have come or gone, the less earlier steps say
        double part = (double)MIN(stream_count, costs->last_stream_count) /
                      MAX(stream_count, costs->last_stream_count);
        kept *= pow(part, 8);
    }
    costs->product_sum *= kept, costs->square_sum *= kept;
    costs->seconds =
        costs->seconds * kept + step_seconds + fmin(drafting_seconds, 8 * step_seconds);
    costs->token_count = costs->token_count * kept + token_count;
    costs->last_seconds = step_seconds;
    costs->last_row_count = row_count, costs->last_stream_count = stream_count;
    double row_seconds = fmin(costs_row_seconds(costs), step_seconds / row_count);
    costs->plain_seconds =
        costs->plain_seconds * kept + step_seconds - (row_count - stream_count) * row_seconds;
    costs->stream_count = costs->stream_count * kept + stream_count;
}

static double plain_step_seconds(const DraftCosts *costs) {
    return costs->stream_count
               ? costs->plain_seconds / costs->stream_count * costs->last_stream_count
               : 0;
}

static int crowd_size(int stream_count) {
    return MIN(31 - __builtin_clz((unsigned)stream_count | 1), CROWD_SIZES - 1);
}

// The first batch after a pause is slow, and is the only one of a probe. So quicker ones count
// more.
void costs_note_pass(DraftCosts *costs, double seconds, bool is_usual) {
    costs->idle_count = 0;
    if (!plain_step_seconds(costs)) return;
    double *usual = &costs->pass_shares[crowd_size(costs->last_stream_count)];
    double share = seconds / plain_step_seconds(costs);
    if (!*usual || share < *usual * 0.75) {
        *usual = share;
    } else if (is_usual || share < *usual) {
        *usual += (fmin(share, 1.25 * *usual) - *usual) / 4;
    }
}

bool costs_hold_for(const DraftCosts *costs, int stream_count) {
    return costs->token_count && crowd_size(stream_count) == crowd_size(costs->last_stream_count);
}

static double pass_share(const DraftCosts *costs) {
    return costs->pass_shares[crowd_size(costs->last_stream_count)];
}

double costs_pass_seconds(const DraftCosts *costs) {
    return pass_share(costs) * plain_step_seconds(costs);
}

double costs_token_seconds(const DraftCosts *costs) {
    if (!costs->token_count) return 0;
    return fmin(costs->seconds / costs->token_count, costs->plain_seconds / costs->stream_count);
}

double costs_row_seconds(const DraftCosts *costs) {
    double prior_seconds =
        costs->last_seconds * fmin(PRIOR_ROW_SHARE, 0.5 / MAX(1, costs->last_row_count));
    return fmax(0, (costs->product_sum + prior_seconds) / (costs->square_sum + 1));
}

bool costs_allow_probe(const DraftCosts *costs) {
    return costs->idle_count >= MOST_IDLE_STEPS ||
           costs->idle_count * PROBE_SHARE >= pass_share(costs);
}

// ---- Acceptance ----

void tally_add(Tally *tally, bool is_hit, int remembered_count) {
    float kept = 1 - 1.0f / (float)remembered_count;
    *tally = (Tally){tally->hit_count * kept + (float)is_hit, tally->count * kept + 1};
}

double tally_rate(const Tally *tally, double prior) {
    return (tally->hit_count + PRIOR_COUNT * prior) / (tally->count + PRIOR_COUNT);
}

static int confidence_bin(float confidence) {
    return confidence > 0 ? (int)fminf(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1) : 0;
}

void calibration_add(Calibration *calibration, float confidence, bool is_hit) {
    tally_add(&calibration->all, is_hit, REMEMBERED_COUNT);
    tally_add(&calibration->bins[confidence_bin(confidence)], is_hit, REMEMBERED_COUNT);
}

double calibration_rate(const Calibration *calibration) {
    return tally_rate(&calibration->all, PRIOR_RATE);
}

double calibration_chance(const Calibration *calibration, float confidence) {
    return tally_rate(&calibration->bins[confidence_bin(confidence)],
                      calibration_rate(calibration));
}

// ---- Both ----

double terms_gain(const Terms *terms, int index, double before, double own) {
    double repeated_count =
        terms->repeated_count ? before * (1 - own) * (terms->repeated_count + index) : 0;
    return before * own * terms->token_seconds - (1 + repeated_count) * terms->row_seconds;
}

Payoff terms_best(const Terms *terms, double guess_seconds, int most) {
    Payoff best = {0};
    for (double before = 1; best.count < most; before *= terms->rate, best.count++) {
        double gain_seconds = terms_gain(terms, best.count, before, terms->rate) - guess_seconds;
        if (gain_seconds <= 0) break;
        best.gain_seconds += gain_seconds;
    }
    return best;
}
