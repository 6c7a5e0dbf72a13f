// RoPE: a model's frequencies, with the scalings that stretch them over a longer context.
#pragma once

#include "engine/model/config.h"
#include "engine/model/reader.h"

// Fills the config's pairing and rotations, once its sizes and window are known.
void rotation_read(const Reader *reader, const Checkpoint *checkpoint, int context_size,
                   ModelConfig *config);
