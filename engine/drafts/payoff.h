// Whether drafting pays, from what recent steps took and how often recent guesses held.
//
// A drafted token is worth drafting while
//
//     (the chance that it and all before it hold) * token_seconds > row_seconds + pass_seconds
//
// All three times are measured, so they follow the device, the model and the crowd. A row costs
// more in a mixture, for example, where it brings its own experts.
//
// Start from zeroes. Pure arithmetic, for one thread at a time.
#pragma once

#include <stdbool.h>

// ---- Costs ----

// Steps of 1, 2 to 3, 4 to 7 streams and so on cost alike.
enum { CROWD_SIZES = 8 };

typedef struct {
    double seconds, token_count;        // sums over recent steps, with their drafting
    double plain_seconds, stream_count; // the same, as if they had had no drafts
    // A regression of each step's time less that of the one before, on its rows less theirs.
    double product_sum, square_sum;
    double last_seconds;
    int last_row_count, last_stream_count;
    // The part of a plain step that one batch through a learned drafter takes; 0 until it is known.
    double pass_shares[CROWD_SIZES];
    int idle_count; // steps since the last such batch
} DraftCosts;

// For a step without prompts, which gave `token_count` tokens.
void costs_note_step(DraftCosts *costs, int stream_count, int row_count, double step_seconds,
                     double drafting_seconds, int token_count);
// `is_usual` unless the batch also had rows to catch up with.
void costs_note_pass(DraftCosts *costs, double seconds, bool is_usual);

// Whether the last steps that were timed had about so many streams. The costs below are theirs.
bool costs_hold_for(const DraftCosts *costs, int stream_count);
// What one more token saves: the time that one takes now, with drafts or without if that is less. 0
// until a step has been timed.
double costs_token_seconds(const DraftCosts *costs);
// What one more batch through a learned drafter takes.
double costs_pass_seconds(const DraftCosts *costs);
// What one more row adds to a step.
double costs_row_seconds(const DraftCosts *costs);
// Whether a learned drafter that does not pay should guess once, to see if it does by now.
bool costs_allow_probe(const DraftCosts *costs);

// ---- Acceptance ----

// Recent guesses whose earlier ones had all held. Older ones count for less.
typedef struct {
    float hit_count, count;
} Tally;

void tally_add(Tally *tally, bool is_hit, int remembered_count);
// `prior` counts as several guesses, so that a few misses do not end the drafting.
double tally_rate(const Tally *tally, double prior);

enum { CONFIDENCE_BINS = 8 };

// How often a learned drafter's guesses hold, also by the probability that it gave them itself.
typedef struct {
    Tally all, bins[CONFIDENCE_BINS];
} Calibration;

void calibration_add(Calibration *calibration, float confidence, bool is_hit);
double calibration_rate(const Calibration *calibration);
double calibration_chance(const Calibration *calibration, float confidence);

// ---- Both ----

// The terms on which one stream drafts.
typedef struct {
    double rate; // the chance that a token yet to be guessed holds, if those before it do
    double token_seconds, row_seconds;
    // Of a recurrent model: the rows before the draft, which are computed again with what was kept
    // of it unless all was. Otherwise 0.
    int repeated_count;
} Terms;

// The time that token `index` of a draft saves, beyond what its row costs. Those before it hold
// with the chance `before`, and it does then with the chance `own`.
double terms_gain(const Terms *terms, int index, double before, double own);

typedef struct {
    int count;
    double gain_seconds;
} Payoff;

// Of the best draft of up to `most` tokens, each of which takes `guess_seconds` to guess.
Payoff terms_best(const Terms *terms, double guess_seconds, int most);
