#include "engine/load/gguf.h"
#include "engine/load/ollama.h"
#include "tests/support/weight_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool read_gguf(Loader *loader, const WeightFile *file, Error *error) {
    return gguf_read(loader, file, &loader->checkpoint.metadata, error) &&
           ollama_translate(loader, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_weight_file(read_gguf, data, size);
    return 0;
}
