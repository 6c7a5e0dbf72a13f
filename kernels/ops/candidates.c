#include "kernels/ops/candidates.h"

#include <math.h>

#include "base/common.h"

enum { DIGIT_BITS = 11 };

int64_t mass_share(int64_t mass, float share) {
    return MIN(MAX(1, (int64_t)ceil((double)mass * share)), mass);
}

// Radix selection finds the rank at which the cut falls.
void candidates_keep(Candidates *candidates, bool by_mass, int64_t wanted) {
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
