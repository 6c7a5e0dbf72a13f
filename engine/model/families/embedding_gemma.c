// EmbeddingGemma: Gemma 3 that looks both ways, with two dense modules after the pooling.
#include "base/log.h"
#include "engine/model/families/gemma.h"

static bool looks_both_ways(const Checkpoint *checkpoint) {
    return json_true(json_get(checkpoint->metadata, "use_bidirectional_attention"));
}

static void read_embedding_gemma(const Reader *reader, ModelConfig *config) {
    read_gemma3(reader, config);
    center_windows(config);
}

static void embedding_gemma_encoder(Builder *b) {
    read_out(b, gemma3_layers(b), classify);
    // llama.cpp's converter leaves them out unless it is asked.
    if (builder_ok(b) && b->readout->kind == READOUT_EMBEDDING && !has_tensor(b, "dense_2"))
        log_warning("%s has no dense modules, so its vectors are not those of the published "
                    "EmbeddingGemma",
                    b->config->checkpoint->path);
}

// Folders go by Gemma 3's name.
const Architecture EMBEDDING_GEMMA[] = {
    {.name = "gemma-embedding",
     .gguf = &ANY_GGUF,
     .folder = &GEMMA3_FOLDER,
     .read = read_embedding_gemma,
     .encoder = embedding_gemma_encoder},
    {.name = "gemma-embedding",
     .other_name = "gemma3_text",
     .claims = looks_both_ways,
     .gguf = &ANY_GGUF,
     .folder = &GEMMA3_FOLDER,
     .read = read_embedding_gemma,
     .encoder = embedding_gemma_encoder},
    {0},
};
