#include "engine/pacer.h"

#include "base/common.h"

// The least keeps a prompt moving, however deep it is.
enum { FIRST_ROWS = 16, LEAST_ROWS = 4 };
// Streams come, go and get deeper, so a plain step's time holds for only so many others.
enum { TRUSTED_STEPS = 48 };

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

void pacer_note_other(Pacer *pacer, int stream_count) {
    pacer->trusted_count = stream_count ? MAX(0, pacer->trusted_count - 1) : 0;
    pacer->trial_seconds = 0;
}

int pacer_rows(const Pacer *pacer) {
    return !pacer->trusted_count ? 0 : pacer->rows ? (int)pacer->rows : FIRST_ROWS;
}
