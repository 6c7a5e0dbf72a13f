// What a model gives for a whole text, beside tokens or in their place: as its files say.
#pragma once

#include "engine/load/modules.h"
#include "engine/model/config/config.h"

typedef enum {
    READOUT_NONE,
    READOUT_EMBEDDING,
    READOUT_SCORE,
    READOUT_TOKEN_VECTORS, // nothing is pooled: every row is an output
} ReadoutKind;

// What a module with weights does to the pooled vector: function(matrix · x + bias), or a layer
// norm.
typedef struct {
    bool is_norm;
    Function function;
} Projection;

// A score that is one logit less another, as those of "yes" and "no".
typedef struct {
    int count;   // of the rows: 0 for no such score, or 1 if nothing is taken away
    int rows[2]; // of the classifier or, if the model has none, of the output matrix
} Verdict;

typedef struct {
    ReadoutKind kind;
    Pooling pooling;
    Projection projections[MAX_MODULES];
    int projection_count;   // that the files list; GGUF only has their tensors
    bool projects_to_score; // and not to an embedding
    Verdict verdict;
    bool normalizes; // an embedding is scaled to length 1
    bool squashes;   // a score goes through the sigmoid
    int width;
    int usual_length; // the most tokens that it is meant for; 0 if its files do not say
    int usual_width;  // the same for the numbers of an embedding
    Error obstacle;   // with READOUT_NONE: why
} Readout;

// Fills all but the width. `asked` is a word of --pooling, and `classifier` the model's tensor
// cls.output; either may be NULL. An encoder that would have no readout is refused.
bool readout_read(Readout *readout, const ModelConfig *config, const char *asked,
                  const Tensor *classifier, Error *error);

// For file_kinds.c. Each returns the way of pooling that the files name, unless one is `asked`.
int readout_read_gguf(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                      int asked);
int readout_read_folder(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                        int asked);
