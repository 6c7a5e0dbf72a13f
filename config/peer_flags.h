// The flags of a peer, llama-server or vLLM, that are no settings of pagoda's. With them its
// command lines start pagoda, or fail for a stated reason. The tables are constant, and any thread
// may read them.
#pragma once

#include "config/settings.h"

typedef enum {
    PEER_RENAMED,    // another spelling of a setting
    PEER_OPPOSITE,   // a switch that is on anyway; switching it off sets one of pagoda's
    PEER_TRANSLATED, // a function turns it into settings
    PEER_IGNORED,    // it tunes what pagoda does by itself, or does not have
    PEER_REFUSED,    // to ignore it would change answers, or weaken a guard
} PeerTreatment;

typedef enum { PEER_NO_VALUE, PEER_VALUE, PEER_OPTIONAL_VALUE, PEER_VALUES } PeerArity;

typedef struct {
    const char *names; // apart by spaces; one that ends in '*' stands for all that start so
    PeerTreatment treatment;
    PeerArity arity;
    const char *setting; // PEER_RENAMED and PEER_OPPOSITE: its flag
    const char *neutral; // PEER_REFUSED: values that ask for nothing, as in "0|-1", or NULL
    const char *advice;  // PEER_REFUSED: why, or what to do instead
    // PEER_TRANSLATED has one of these three. The last is flags and values with spaces between,
    // which any other flag overrides.
    bool (*translate)(const char *value, Settings *settings, Error *error);
    bool (*translate_member)(const Json *member, Settings *settings, Error *error); // of an object
    const char *defaults;
} PeerFlag;

// The first of `rows` that has the flag, or NULL.
const PeerFlag *peer_flag_find(const PeerFlag *rows, size_t count, Text flag);
// Notes the flag as ignored, or refuses it. `value` is empty if it has none.
bool peer_flag_pass_over(const char *peer, const PeerFlag *row, Text flag, const char *value,
                         Settings *settings, Error *error);
// Treats a flag of the command line as its row says.
bool peer_flag_apply(const char *peer, const PeerFlag *row, Text flag, const char *value,
                     Settings *settings, Error *error);
// Adds a name to those that the log lists as having no effect.
bool peer_flag_ignore(Text name, Settings *settings);
