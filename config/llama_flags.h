// llama-server's flags that are no settings of pagoda's, so that its command lines start pagoda or
// fail for a stated reason. A constant table, which any thread may read.
#pragma once

#include "config/settings.h"

typedef enum {
    LLAMA_RENAMED,  // another spelling of a setting
    LLAMA_OPPOSITE, // a switch that is on anyway; switching it off sets one of pagoda's
    LLAMA_IGNORED,  // it tunes what pagoda does by itself, or does not have
    LLAMA_REFUSED,  // to ignore it would change answers, or weaken a guard
} LlamaTreatment;

typedef enum { LLAMA_NO_VALUE, LLAMA_VALUE, LLAMA_OPTIONAL_VALUE } LlamaArity;

typedef struct {
    const char *names; // apart by spaces; one that ends in '*' stands for all that start so
    LlamaTreatment treatment;
    LlamaArity arity;
    const char *setting; // LLAMA_RENAMED and LLAMA_OPPOSITE: its flag
    const char *neutral; // LLAMA_REFUSED: values that ask for nothing, as in "0|-1", or NULL
    const char *advice;  // LLAMA_REFUSED: what to do instead, or NULL
} LlamaFlag;

// NULL if llama-server has no such flag.
const LlamaFlag *llama_flag_find(Text flag);
// Adds the flag to the settings' ignored ones, sets its opposite, or refuses it. `value` is empty
// if it has none. `model` is the settings of the section that has the flag, or else `settings`.
bool llama_flag_pass_over(const LlamaFlag *row, Text flag, const char *value, Settings *settings,
                          Settings *model, Error *error);
