// Writes what was decoded into a transcript, as segments and words. One thread at a time.
#pragma once

#include "engine/speech/decoding.h"
#include "engine/speech/transcription.h"

// Decodings must come in the order of the recording. Words are added if it has `token_ends`.
bool segments_append(Transcript *transcript, const Decoding *decoding, const Speech *speech,
                     const Tokenizer *tokenizer, Error *error);
