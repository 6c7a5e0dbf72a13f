// Whisper's languages, and their tokens. Pure functions, for any thread.
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "engine/model/config/speech.h"

typedef struct {
    const char *code, *name; // "de" and "german"
} Language;

// `name` is a code, a tag such as "pt-BR" or an English name, in any case. A model that knows only
// English gives 0 for that. A language that the model lacks is ERROR_INVALID.
bool language_find(const Speech *speech, Text name, int32_t *token, Error *error);
// English for 0.
Language language_of(const Speech *speech, int32_t token);
