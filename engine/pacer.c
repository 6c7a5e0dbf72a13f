#include "engine/pacer.h"

#include "base/common.h"

// The least keeps a prompt moving, however deep it is.
enum { FIRST_ROWS = 16, LEAST_ROWS = 4 };

void pacer_note(Pacer *pacer, int prompt_row_count, double seconds) {
    double usual = pacer->usual_seconds;
    if (!prompt_row_count) { // one that was held up counts for little
        pacer->usual_seconds = usual ? usual + (MIN(seconds, 2 * usual) - usual) / 8 : seconds;
        return;
    }
    if (!usual) return;
    // Rows shrink at once, and grow with care. A short prompt says nothing against more of them.
    double fitting = prompt_row_count * PACER_GAPS * usual / seconds, rows = pacer_rows(pacer);
    if (fitting < prompt_row_count) {
        pacer->rows = MAX(fitting, LEAST_ROWS);
    } else if (fitting > rows) {
        pacer->rows = MAX(pacer->rows, rows) + MIN((fitting - rows) / 2, rows);
    }
}

int pacer_rows(const Pacer *pacer) {
    return pacer->rows ? (int)pacer->rows : FIRST_ROWS;
}
