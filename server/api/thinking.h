// Reads whether and how much a request wants the model to think. Every server and gateway spells
// that in its own way, and a client sends the spelling that it knows to any route. A fault is kept
// in the fields' error.
#pragma once

#include "server/api/fields.h"

// The word in the field `key`, for a dialect that has a place of its own for it.
void thinking_read_effort(const Fields *fields, const char *key, Query *query);
// All the common spellings. They change only what they name, and the template's variables beat the
// rest.
void thinking_read(const Fields *body, Query *query);
// Whether `false` stands where a dialect has an object. thinking_read takes that for off.
bool thinking_is_false(const Fields *body, const char *key);
