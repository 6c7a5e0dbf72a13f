// Puts a conversation's pictures into its prompt. Any thread may call these.
//
// A template that knows pictures gets them as parts of a message, and writes the model's own mark
// for each. Where it does not, a picture's marker goes through it as text. Either then becomes the
// tokens that the model's processor would give.
#pragma once

#include "engine/text/chat.h"
#include "server/api/api.h"

// The caller starts from zeroes, and frees it with marked_prompt_free.
typedef struct {
    ChatPrompt prompt;
    Buffer marked; // a `const ListedPicture *` for each of the template's marks, in order
} MarkedPrompt;

// What a prompt's pictures are made with. Without any, `tower` may be NULL.
typedef struct {
    const Tower *tower;
    const PictureList *list;
    Arena *arena;
} PictureWriter;

bool picture_prompt_render(const PictureWriter *writer, const ChatTemplate *chat,
                           const ChatInput *input, MarkedPrompt *marked, Error *error);
void marked_prompt_free(MarkedPrompt *marked);

// Its text, with the model's mark in the place of each marker.
void picture_prompt_spell(const PictureWriter *writer, const MarkedPrompt *marked, Buffer *text);
// As tokenizer_encode, for the prompt's text in `input`. It gives `request` its pictures.
bool picture_prompt_encode(const PictureWriter *writer, const MarkedPrompt *marked,
                           const Tokenizer *tokenizer, const TokenizerInput *input,
                           int32_t vocabulary_size, Buffer *tokens, Request *request, Error *error);
