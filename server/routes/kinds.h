// The kinds of call, and what they share to prepare a body. The functions are for a call's job.
#pragma once

#include "server/routes/call.h"

extern const CallKind GENERATION_CALL; // in any dialect
extern const CallKind OLLAMA_CALL;     // the same, unless it only loads or unloads a model
// Those that make a readout of each input.
extern const CallKind EMBEDDING_CALL, UNVERSIONED_EMBEDDING_CALL, LLAMA_EMBEDDING_CALL,
    OLLAMA_EMBED_CALL, OLLAMA_EMBEDDINGS_CALL, RERANK_CALL, RERANK_V2_CALL, SCORE_CALL;
extern const CallKind TRANSCRIPTION_CALL, TRANSLATION_CALL; // of speech
// Those that show how a model's text and tokens relate, and need no wake.
extern const CallKind TEMPLATE_CALL, TOKENIZE_CALL, DETOKENIZE_CALL;

// Whether the model gives that readout or, for READOUT_NONE, tokens.
bool call_check_purpose(Call *call, ReadoutKind kind);
// The part of that check for routes that take any model of text.
bool call_check_not_speech(Call *call);
// Copies a request's salt to the arena, changed so that it shares pages only with its own key.
bool call_keep_salt(Call *call, Text *cache_salt);
// Reads a body in the call's dialect, over the model's defaults.
bool call_read_query(Call *call, const Json *body, Arena *scratch, uint64_t seed, Query *query);
