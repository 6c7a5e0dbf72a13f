// The tags that a chat template marks a prompt's parts with, such as <tool_response> or [THINK].
//
// Many vocabularies have these as added tokens that are not control tokens, which a tokenizer
// matches anywhere. A user who typed one could then forge a part of the prompt. Other added tokens,
// such as runs of blanks or Gemma's <table>, are words like any other. Any thread may call this.
#pragma once

#include "engine/text/grammar/interner.h"

// Adds those that a template's source spells. False if memory runs out.
bool tags_collect(Interner *tags, Text source);
// Where `prompt` holds one of them, its bytes of ORIGIN_USER become ORIGIN_QUOTED.
void tags_mark_quoted(const Interner *tags, Text prompt, uint8_t *origins);
// The same for one marker of any shape, which must not be empty.
void tags_mark_marker(Text marker, Text prompt, uint8_t *origins);
