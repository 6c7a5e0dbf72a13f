// The settings of a LoRA adapter, from its GGUF file or from PEFT's adapter_config.json.
#pragma once

#include "base/json.h"

typedef struct {
    double alpha;    // over the rank, it scales the adapter's product; 0 for no scale
    bool takes_root; // of that rank
} AdapterSettings;

// Each refuses the variants of LoRA that compute something else.
bool adapter_settings_read_gguf(AdapterSettings *settings, const Json *metadata, Error *error);
bool adapter_settings_read_folder(AdapterSettings *settings, const Json *config, Error *error);
