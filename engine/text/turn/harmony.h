// The Harmony format of gpt-oss, in which an answer is a row of messages with a header each:
//
//   <|channel|>analysis<|message|>THINKING<|end|>
//   <|start|>assistant<|channel|>commentary<|message|>CONTENT BEFORE A CALL<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS
//   <|start|>assistant<|channel|>final<|message|>CONTENT
//
// The prompt has the first "<|start|>assistant", and an end token follows the last message. The
// recipient may also come before the channel. Any thread may call this.
#pragma once

#include "base/text.h"

#define HARMONY_START "<|start|>"
#define HARMONY_CHANNEL "<|channel|>"
#define HARMONY_CONSTRAIN "<|constrain|>"
#define HARMONY_MESSAGE "<|message|>"
#define HARMONY_END "<|end|>"
#define HARMONY_TO_FUNCTION "to=functions."
#define HARMONY_NEXT HARMONY_END HARMONY_START "assistant"

// It borrows from the text.
typedef struct {
    size_t size;
    bool is_analysis;
    Text function; // that the message is for, or empty
} HarmonyHeader;

// Reads the header that `text` starts with. False if that takes more text. A header that goes wrong
// ends there, and what follows is the message; so text without any has a header of size 0.
bool harmony_read_header(Text text, HarmonyHeader *header);
