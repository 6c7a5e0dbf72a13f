#include "engine/text/effort.h"

#include <limits.h>
#include <stdlib.h>

#include "base/common.h"

enum { LEVEL_OFF };

// "Off" is far from the rest, so that a little thinking does not become none.
static const struct {
    const char *word;
    int level;
} EFFORTS[] = {
    {"disable", LEVEL_OFF}, {"disabled", LEVEL_OFF}, {"off", LEVEL_OFF}, {"no_think", LEVEL_OFF},
    {"none", LEVEL_OFF},    {"minimal", 11},         {"low", 12},        {"medium", 13},
    {"high", 14},           {"xhigh", 15},           {"max", 16},        {"ultra", 17}};

static size_t find_effort(Text word) {
    size_t index = 0;
    while (index < COUNT_OF(EFFORTS) && !text_equal_in_any_case(word, text_of(EFFORTS[index].word)))
        index++;
    return index;
}

const char *effort_word(size_t index) {
    return index < COUNT_OF(EFFORTS) ? EFFORTS[index].word : NULL;
}

EffortSet effort_set_of(Text word) {
    size_t index = find_effort(word);
    return index < COUNT_OF(EFFORTS) ? 1u << index : 0;
}

bool effort_is_off(Text word) {
    size_t index = find_effort(word);
    return index < COUNT_OF(EFFORTS) && EFFORTS[index].level == LEVEL_OFF;
}

Text effort_nearest(EffortSet taken, Text word) {
    size_t wanted = find_effort(word);
    int least_distance = INT_MAX;
    for (size_t i = 0; wanted < COUNT_OF(EFFORTS) && i < COUNT_OF(EFFORTS); i++) {
        int distance = abs(EFFORTS[i].level - EFFORTS[wanted].level);
        if (!(taken >> i & 1) || distance > least_distance) continue;
        least_distance = distance;
        word = text_of(EFFORTS[i].word);
    }
    return word;
}
