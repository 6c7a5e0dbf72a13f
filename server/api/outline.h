// An outline: a prompt's text, and where each message and tool starts in it. Comparing two says
// where the later one has parted from the earlier. It never changes once made, so any thread may
// read it.
#pragma once

#include "server/api/prompt.h"

// Start from zeroes.
typedef struct {
    Buffer text;
    Buffer parts; // OutlinePart, in the order of the text
} Outline;

// For a conversation, or one prompt that is text. `nonce` is a word that no client can know. False
// if the query has neither, or the template refuses. Either way, call outline_free.
bool outline_make(Outline *outline, const Prompter *prompter, const Query *query, Text nonce);
void outline_free(Outline *outline);

// The bytes at the start of their texts that are the same.
size_t outline_shared_bytes(const Outline *earlier, const Outline *later);
// Fills all of `miss` but its count of tokens.
void outline_find_parting(const Outline *earlier, const Outline *later, CacheMiss *miss);
