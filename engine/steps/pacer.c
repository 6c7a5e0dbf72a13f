#include "engine/steps/pacer.h"

#include "base/common.h"

// The least keeps a prompt moving, however deep it is.
enum { FIRST_ROWS = 16, LEAST_ROWS = 4 };
// Streams come, go and get deeper, so a plain step's time holds for only so many others.
enum { TRUSTED_STEPS = 48 };
// Kernels work on whole tiles of rows.
enum { LONE_ROW_MULTIPLE = 16 };

// A step that was held up counts for little.
void pacer_note_plain(Pacer *pacer, double seconds) {
    double usual = pacer->usual_seconds;
    if (!pacer->trusted_count && !pacer->trial_seconds) {
        pacer->trial_seconds = seconds;
        return;
    }
    pacer->usual_seconds = pacer->trusted_count ? usual + (MIN(seconds, 2 * usual) - usual) / 8
                                                : MIN(seconds, pacer->trial_seconds);
    pacer->trusted_count = TRUSTED_STEPS;
    pacer->trial_seconds = 0;
}

// Rows shrink at once, and grow with care. A short prompt says nothing against more of them.
void pacer_note_prompt(Pacer *pacer, int prompt_row_count, double seconds) {
    if (!pacer->trusted_count) return;
    double fitting = prompt_row_count * PACER_GAPS * pacer->usual_seconds / seconds;
    double rows = pacer_rows(pacer);
    if (fitting < prompt_row_count) {
        pacer->rows = MAX(fitting, LEAST_ROWS);
    } else if (fitting > rows) {
        pacer->rows = MAX(pacer->rows, rows) + MIN((fitting - rows) / 2, rows);
    }
    pacer->trusted_count--;
}

void pacer_note_lone(Pacer *pacer, int prompt_row_count, double seconds) {
    double fitting = prompt_row_count * PACER_LONE_SECONDS / seconds;
    if (fitting < prompt_row_count || fitting > pacer->lone_rows)
        pacer->lone_rows = MIN(fitting, INT16_MAX);
    pacer->trusted_count = 0;
    pacer->trial_seconds = 0;
}

void pacer_note_other(Pacer *pacer) {
    pacer->trusted_count = MAX(0, pacer->trusted_count - 1);
    pacer->trial_seconds = 0;
}

int pacer_rows(const Pacer *pacer) {
    return !pacer->trusted_count ? 0 : pacer->rows ? (int)pacer->rows : FIRST_ROWS;
}

double pacer_tower_seconds(const Pacer *pacer, bool has_streams) {
    return has_streams ? (PACER_GAPS - 1) * pacer->usual_seconds : PACER_LONE_SECONDS;
}

// At a tower's pace, a window ends about when the next is encoded, and hardly two share a step. So
// the encoder gets more time until there are enough to share the reading of the weights.
double pacer_sound_seconds(const Pacer *pacer, int stream_count) {
    enum { ENOUGH_STREAMS = 8, HURRIED_STEPS = 8 };
    if (!stream_count || stream_count >= ENOUGH_STREAMS)
        return pacer_tower_seconds(pacer, stream_count > 0);
    return MIN(HURRIED_STEPS * pacer->usual_seconds, PACER_LONE_SECONDS);
}

int pacer_lone_rows(const Pacer *pacer, int least, int most) {
    int rows = (int)pacer->lone_rows / LONE_ROW_MULTIPLE * LONE_ROW_MULTIPLE;
    return MIN(MAX(rows, least), most);
}
