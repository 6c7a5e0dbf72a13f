// The one place that tells GGUF files from folders. What differs between them by family is in the
// family's two conventions, and what differs for all families is behind these functions.
#pragma once

#include "engine/model/config/adapter_settings.h"
#include "engine/model/config/readout.h"
#include "engine/model/config/rotation.h"

typedef struct {
    const char *architecture_key;
    bool prefixes_keys; // with the architecture's name
    // `whole` has all keys, and `text_part` those of the text model. They may be the same.
    void (*read_tying)(const Reader *whole, const Reader *text_part, ModelConfig *config);
    void (*read_rotations)(const Reader *reader, ModelConfig *config, const Rope *usual);
    int (*read_pooling)(Readout *readout, const Checkpoint *checkpoint, const Reader *reader,
                        int asked);
    // Of a LoRA adapter: its settings, and what stands around a matrix's name in those of A and B.
    bool (*read_adapter)(AdapterSettings *settings, const Json *metadata, Error *error);
    const char *adapter_start, *adapter_endings[2];
} FileKind;

const FileKind *file_kind(const Checkpoint *checkpoint);
const Convention *file_convention(const Checkpoint *checkpoint, const Architecture *architecture);
