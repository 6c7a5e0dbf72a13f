// What a model gives for a whole text, beside tokens or in their place: as its files say.
#pragma once

#include "engine/model/config/config.h"

typedef enum { READOUT_NONE, READOUT_EMBEDDING, READOUT_SCORE } ReadoutKind;

typedef struct {
    ReadoutKind kind;
    Pooling pooling;
    bool normalizes; // an embedding is scaled to length 1
    bool squashes;   // a score goes through the sigmoid
    int width;
    int usual_length; // the most tokens that it is meant for; 0 if its files do not say
    int usual_width;  // the same for the numbers of an embedding
    // If its files name a default prompt: that, and then its others. Each ends with a NUL.
    char prompts[2048];
    Error obstacle; // with READOUT_NONE: why
} Readout;

// Fills all but the width. `asked` is a word of --pooling, or NULL. An encoder that would have no
// readout is refused.
bool readout_read(Readout *readout, const ModelConfig *config, const char *asked, bool has_score,
                  Error *error);
// What goes before a text to embed: the default prompt, unless the text starts with one already.
Text readout_prompt_for(const Readout *readout, Text text);

// For file_kinds.c. Each returns the way of pooling that the files name, unless one is `asked`.
int readout_read_gguf(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                      int asked);
int readout_read_folder(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                        int asked);
